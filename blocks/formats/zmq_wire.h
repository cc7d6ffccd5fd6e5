// The wire formats of samples over ZeroMQ: bandsaw's, and those of GNU Radio's standard blocks.
#ifndef BANDSAW_FORMATS_ZMQ_WIRE_H
#define BANDSAW_FORMATS_ZMQ_WIRE_H

#include "blocks/formats/gnuradio_tags.h"

#include <bandsaw/block.h>

typedef enum saw_wire { SAW_WIRE_BANDSAW, SAW_WIRE_GNURADIO, SAW_WIRE_GNURADIO_TAGS } saw_wire;
#define SAW_WIRE_CHOICES "bandsaw|gnuradio|gnuradio-tags"

enum {
    SAW_MAX_TOPIC_LENGTH = 63,
    SAW_MAX_WIRE_FRAMES = 3,
    SAW_MAX_WIRE_HEADER_BYTES = 512, // bytes, without the list of frequencies
};

// The fields of the JSON header. Of these, GNU Radio's formats carry only `start`, `rate`,
// `frequency` and `time_ns`, in the tag header.
typedef struct saw_wire_header {
    saw_type type;
    double rate, frequency; // NaN if absent
    uint64_t start;
    int64_t time_ns;
    size_t channel_count; // per frame; 0 on the topic of a single channel
    size_t topic_count;   // of the sender, or 0
    bool is_end;
    bool is_relative;  // `frequency` is an offset from an unknown centre
    bool is_estimated; // the length of the gap before this message comes from the clock
    bool is_lossless;  // the sender waits for its slowest receiver
    bool is_gated;     // omitted samples are silence, not a loss
    bool is_audio;
    bool is_aborted; // with `is_end`: the sender failed, so the stream is truncated
} saw_wire_header;

// Returns the length of `text`. `frequencies` is NULL, or a JSON array whose length `text` must
// hold in addition to SAW_MAX_WIRE_HEADER_BYTES.
size_t saw_write_wire_header(char *text, const saw_wire_header *header, const char *frequencies);

// A received message. Its members point into the frames.
typedef struct saw_wire_message {
    saw_wire wire; // the detected format; SAW_WIRE_GNURADIO has no signature, and is the fallback
    saw_wire_header header;
    saw_bytes topic, json, tags, samples;
} saw_wire_message;

// Returns NULL, or an error message.
const char *saw_parse_wire_message(const saw_bytes *frames, size_t frame_count,
                                   saw_wire_message *message);

// Writes `header.channels` centre frequencies. Returns false unless the header lists that many.
bool saw_parse_wire_frequencies(const saw_wire_message *message, double *frequencies);

#endif
