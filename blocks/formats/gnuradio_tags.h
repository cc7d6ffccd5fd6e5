// The header that GNU Radio's ZeroMQ blocks prepend to the samples if Pass Tags is set.
#ifndef BANDSAW_FORMATS_GNURADIO_TAGS_H
#define BANDSAW_FORMATS_GNURADIO_TAGS_H

#include "blocks/util/byte_reader.h"

#include <bandsaw/sample.h>

// The values of `rx_rate`, `rx_freq` and `rx_time` at one item: NaN or SAW_NO_TIME if absent.
typedef struct saw_radio_tags {
    double rate, frequency;
    int64_t time_ns;
} saw_radio_tags;

#define SAW_NO_RADIO_TAGS ((saw_radio_tags){NAN, NAN, SAW_NO_TIME})

enum { SAW_MAX_TAG_HEADER_BYTES = 128 };

// Writes the header of a message whose first item has `first_index`. Returns its size in bytes.
size_t saw_write_tag_header(uint8_t header[SAW_MAX_TAG_HEADER_BYTES], uint64_t first_index,
                            saw_radio_tags tags);

// Returns false unless `frame` starts with a complete, valid header.
bool saw_split_tag_header(saw_bytes frame, uint64_t *first_index, saw_bytes *tags,
                          saw_bytes *samples);

// Consumes the `tags` of items up to `index`, and returns their values. Sets `next_index` to the
// item of the first remaining radio tag, or to UINT64_MAX.
saw_radio_tags saw_read_radio_tags(saw_bytes *tags, uint64_t index, uint64_t *next_index);

#endif
