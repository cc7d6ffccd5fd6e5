// Conversions between times and frame positions.
#ifndef BANDSAW_UTIL_TIMELINE_H
#define BANDSAW_UTIL_TIMELINE_H

#include <bandsaw/block.h>

#include <internal/clock.h>

// For poll(): the time until `deadline`, rounded up, or -1 if that is infinite.
static inline int saw_get_milliseconds_until(double deadline) {
    if (isinf(deadline)) {
        return -1;
    }
    return (int)fmin(fmax(ceil(1e3 * (deadline - saw_get_monotonic_time())), 0), 1e9);
}

// If the parameter `seconds_param` is set, converts `seconds` to `frames`. Fails if its
// alternative, `frames_param`, is also set.
static inline int saw_convert_seconds_to_frames(saw_node *node, const char *seconds_param,
                                                double seconds, double rate,
                                                const char *frames_param, int64_t *frames) {
    if (!saw_is_param_set(node, seconds_param)) {
        return 0;
    }
    if (saw_is_param_set(node, frames_param)) {
        return saw_fail_param(node, seconds_param,
                              "`%s` (seconds) conflicts with `%s` (samples); keep one",
                              seconds_param, frames_param);
    }
    *frames = llround(fmin(fmax(seconds * rate, seconds > 0), 0x1p62));
    return 0;
}

// clang-format off
#define SAW_DURATION_PARAM(state, member)                                                          \
    {"duration", SAW_PARAM_SECONDS, offsetof(state, member),                                        \
     "maximum seconds to read, instead of count", .min = 1e-12, .max = 1e12}
// clang-format on

// The time of one frame, from which the times of later frames are derived.
typedef struct saw_timeline {
    double rate;
    uint64_t position;
    int64_t time_ns; // or SAW_NO_TIME
} saw_timeline;

static inline int64_t saw_get_timeline_time(saw_timeline timeline, uint64_t position) {
    return saw_advance_time(timeline.time_ns, position - timeline.position, timeline.rate);
}

// Returns the number of missing frames if the frame at `position` has the time `time_ns`: negative
// if it is early, 0 within the rounding error, and infinite if `timeline` has no time.
static inline double saw_count_missing_frames(saw_timeline timeline, uint64_t position,
                                              int64_t time_ns) {
    const int64_t expected_ns = saw_get_timeline_time(timeline, position);
    if (expected_ns == SAW_NO_TIME) {
        return INFINITY;
    }
    const long double delay_ns = (long double)time_ns - expected_ns;
    return fabsl(delay_ns) <= 2 ? 0 : round((double)delay_ns * 1e-9 * timeline.rate);
}

#endif
