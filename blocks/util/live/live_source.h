// State that every live source shares: its position, its time labels and its gaps.
#ifndef BANDSAW_UTIL_LIVE_LIVE_SOURCE_H
#define BANDSAW_UTIL_LIVE_LIVE_SOURCE_H

#include "blocks/util/live/sample_clock.h"
#include "blocks/util/timeline.h"

// A time label is corrected when it differs from the host's UTC by more than this.
#define SAW_MAX_TIME_ERROR_NS 25000000

// Seconds without samples after which a sender counts as lost.
#define SAW_SILENCE_TIMEOUT 2.5

typedef struct saw_live_source {
    double rate, frequency, duration; // parameters
    int64_t count;

    saw_node *node;
    uint64_t position; // of the next frame to deliver
    saw_timeline timeline;
    saw_sample_clock clock;
    // On the monotonic clock; 0 before the first occurrence.
    double first_delivery_time, last_delivery_time, last_gap_time, last_writable_time;
    double reported_frequency; // the sender's latest value, or NaN
    double centre_frequency;
} saw_live_source;

// For a block whose state has the member `live`.
// clang-format off
#define SAW_LIVE_SOURCE_PARAMS(state, default_rate, is_tunable)                                    \
    {"rate", SAW_PARAM_NUMBER, offsetof(state, live.rate), "samples per second", default_rate,     \
     .min = 1e-6, .max = 1e12},                                                                    \
    {"freq", SAW_PARAM_NUMBER, offsetof(state, live.frequency), "centre frequency, in Hz",         \
     .min = -1e12, .max = 1e12, .live = (is_tunable)},                                             \
    {"count", SAW_PARAM_INTEGER, offsetof(state, live.count),                                      \
     "maximum samples to read per channel", .min = 1, .max = 0x1p62},                         \
    SAW_DURATION_PARAM(state, live.duration)
#define SAW_TIMEOUT_PARAM(state)                                                                   \
    {"timeout", SAW_PARAM_SECONDS, offsetof(state, timeout),                                        \
     "seconds to wait for the sender to report its format and rate", "60", .min = 0.001,           \
     .max = 1e9}
// clang-format on

// Returns the stream as far as the parameters describe it.
saw_stream saw_create_live_stream(saw_live_source *live, saw_node *node, saw_type type);
// Takes the sender's first `frequency`, which the parameter `freq` overrides.
void saw_set_initial_frequency(saw_live_source *live, saw_stream *stream, double frequency);
// The last call of configure().
int saw_configure_live_source(saw_live_source *live, saw_setup *setup, saw_stream stream);

// Returns `frame_count`, limited to what remains of the parameter `count`.
uint64_t saw_limit_frame_count(const saw_live_source *live, uint64_t frame_count);
// Follows an increase of `position` by frames that were written to the output.
void saw_record_delivery(saw_live_source *live);
// The last call of work().
void saw_finish_live_work(const saw_live_source *live, saw_io *io, size_t frame_count);
// Pauses briefly while the graph catches up with a burst: the zeros of a gap, or frames that arrive
// faster than the sample rate. Returns true if work() must return.
bool saw_apply_back_pressure(saw_live_source *live, saw_io *io);

// The functions below return true if they posted an event, after which work() must return.

bool saw_insert_gap(saw_live_source *live, uint64_t frame_count, bool is_estimated);
// Inserts a gap of the length that the sample clock implies, before `received_count` new frames.
bool saw_insert_estimated_gap(saw_live_source *live, size_t received_count);
// Sets the time of the next frame, unless it already has that time.
bool saw_set_live_time(saw_live_source *live, int64_t time_ns);
// For a sender without UTC timestamps: keeps the time labels within SAW_MAX_TIME_ERROR_NS of the
// host's UTC. The sample clock must have an epoch.
bool saw_follow_host_clock(saw_live_source *live);
// Posts a retune if the sender's `frequency` has changed.
bool saw_follow_frequency(saw_live_source *live, double frequency);

#endif
