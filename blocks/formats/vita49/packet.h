// VITA 49 signal data and context packets, of which DIFI is a profile.
#ifndef BANDSAW_FORMATS_VITA49_PACKET_H
#define BANDSAW_FORMATS_VITA49_PACKET_H

#include "blocks/util/byte_reader.h"

#include <bandsaw/sample.h>

// The encoding of a payload. Components are packed without padding.
typedef struct saw_vita_format {
    unsigned bits; // per component: 4 to 16 for signed integers, 32 for floats, 0 if unknown
    bool is_real;
    bool is_little_endian; // applies to 16 and 32 bits; the standard requires big-endian
} saw_vita_format;

typedef struct saw_vita_timestamp {
    enum { SAW_VITA_NO_SECONDS, SAW_VITA_UTC, SAW_VITA_GPS, SAW_VITA_POSIX } epoch;
    enum { SAW_VITA_NO_FRACTION, SAW_VITA_SAMPLES, SAW_VITA_PICOSECONDS, SAW_VITA_FREE_COUNT } unit;
    uint32_t seconds;
    uint64_t fraction;
} saw_vita_timestamp;

typedef struct saw_vita_packet {
    enum { SAW_VITA_OTHER, SAW_VITA_DATA, SAW_VITA_CONTEXT } kind;
    uint32_t stream_id;
    unsigned count; // modulo 16
    saw_vita_timestamp timestamp;

    // Data
    saw_bytes payload;
    size_t payload_bits; // without the padding

    // Context
    double rate, frequency; // NaN if absent
    saw_vita_format format;
    uint32_t unsupported_format; // first word of an unsupported payload format field, or 0
    bool has_sample_loss;
} saw_vita_packet;

// Returns NULL on success, or an error message.
const char *saw_parse_vita_packet(saw_bytes datagram, saw_vita_packet *packet);

// Returns `end` - `start` in samples, or NaN if their types differ or have no fractional part.
double saw_vita_get_interval(saw_vita_timestamp start, saw_vita_timestamp end, double rate);
// Returns nanoseconds since 1970 UTC, or SAW_NO_TIME.
int64_t saw_vita_get_time_ns(saw_vita_timestamp timestamp, double rate);

// Returns the narrowest type that holds `format`. Unpacking scales to that type's full scale.
saw_type saw_vita_get_sample_type(saw_vita_format format);
size_t saw_vita_get_sample_count(const saw_vita_packet *packet, saw_vita_format format);
// Writes samples `first` to `first + count` of the payload to `output`, in that type.
void saw_vita_unpack_samples(const saw_vita_packet *packet, saw_vita_format format, size_t first,
                             size_t count, void *output);

#endif
