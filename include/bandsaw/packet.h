// Ports of type SAW_PACKETS carry records of varying size. The records also compile as CUDA.
//
// A block has at most one packet output. After its last step it is called once more, with
// `end_of_stream` set and no steps.
//
// A block that sets `accepts_packets` may receive packets on its only input, or on its last input
// after sample inputs. In that case the packets describe those samples, which the engine delays
// until the packets' writer has advanced as far. work() receives all packets so far, in host memory
// on either device, with or without steps.
#ifndef BANDSAW_PACKET_H
#define BANDSAW_PACKET_H

#ifndef __CUDACC_RTC__
#include <bandsaw/block.h>
#endif

// The measured properties of a signal.
typedef struct saw_detection {
    double start, duration;      // in seconds from the start of the stream
    double frequency, bandwidth; // of 99% of its power, in Hz
    double snr_db;               // within that band, while it is on
    int64_t time_ns;             // of its start, or SAW_NO_TIME
} saw_detection;

// The header of a record. Its samples follow it, padded to a multiple of 16 bytes.
typedef struct SAW_ALIGNED(16) saw_packet {
    uint64_t id;          // of the signal or channel that it belongs to
    uint64_t start;       // of its first sample, counted at `rate` from the start of the stream
    int64_t time_ns;      // of its first sample, or SAW_NO_TIME
    double rate;          // samples per second, or 0 if this id has no samples
    double frequency;     // centre of the samples, in Hz
    saw_detection signal; // final in the last packet
    saw_type type;
    uint32_t samples;
    uint32_t last; // not 0 in the last packet of this id
} saw_packet;

// From the start of `packet` to the start of the next.
SAW_INLINE size_t saw_get_packet_bytes(const saw_packet *packet) {
    return sizeof *packet + (packet->samples * saw_sample_bytes(packet->type) + 15) / 16 * 16;
}

#ifndef __CUDACC_RTC__
SAW_BEGIN_DECLARATIONS

// NOLINTBEGIN(bugprone-macro-parentheses): `packet` is a declarator
#define SAW_FOR_EACH_PACKET(packet, span)                                                          \
    for (const saw_packet *packet = (const saw_packet *)(span).data;                               \
         (size_t)((const char *)packet - (const char *)(span).data) < (span).frames;               \
         packet = (const saw_packet *)((const char *)packet + saw_get_packet_bytes(packet)))
// NOLINTEND(bugprone-macro-parentheses)

// For configure(): one call of work() writes at most steps * `step_bytes` + `call_bytes`.
SAW_API void saw_set_packet_limits(saw_node *node, size_t step_bytes, size_t call_bytes);
// Returns where work(), or a kernel that it launches, stores the number of bytes written.
SAW_API uint64_t *saw_get_packet_byte_counter(const saw_io *io);

SAW_END_DECLARATIONS
#endif

#endif
