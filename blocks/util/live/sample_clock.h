// Relates the positions of a live stream to the host's monotonic clock.
//
// A frame cannot arrive before it is sampled, so the lower envelope of (arrival time - position /
// rate) estimates the time of frame 0. The latency of an arrival is its height above that envelope.
#ifndef BANDSAW_UTIL_LIVE_SAMPLE_CLOCK_H
#define BANDSAW_UTIL_LIVE_SAMPLE_CLOCK_H

#include <math.h>
#include <stdint.h>

// The default of `max_drift`, which covers the error of a crystal.
#define SAW_MAX_CLOCK_DRIFT 5e-4
// Limits how far one late arrival after a long pause can raise the envelope.
#define SAW_MAX_DRIFT_SECONDS 10.0

typedef struct saw_sample_clock {
    double rate;
    double max_drift;   // the largest relative error of `rate` that the envelope follows
    double epoch;       // monotonic time of frame 0; INFINITY before the first arrival
    double update_time; // arrival time of the latest update
} saw_sample_clock;

static inline saw_sample_clock saw_create_sample_clock(double rate) {
    return (saw_sample_clock){.rate = rate, .max_drift = SAW_MAX_CLOCK_DRIFT, .epoch = INFINITY};
}

// The fractional position that arrives at `time` with no latency. -INFINITY without an epoch.
static inline double saw_get_clock_position(const saw_sample_clock *clock, double time) {
    return (time - clock->epoch) * clock->rate;
}

// In seconds, for the frames before `end_position`.
static inline double saw_get_latency(const saw_sample_clock *clock, uint64_t end_position,
                                     double arrival_time) {
    return arrival_time - clock->epoch - (double)end_position / clock->rate;
}

// Records that all frames before `end_position` had arrived at `arrival_time`.
static inline void saw_update_sample_clock(saw_sample_clock *clock, uint64_t end_position,
                                           double arrival_time) {
    const double elapsed = fmin(fmax(arrival_time - clock->update_time, 0), SAW_MAX_DRIFT_SECONDS);
    clock->epoch = fmin(arrival_time - (double)end_position / clock->rate,
                        clock->epoch + clock->max_drift * elapsed);
    clock->update_time = fmax(clock->update_time, arrival_time);
}

#endif
