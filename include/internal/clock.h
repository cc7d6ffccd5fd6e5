// The host's clocks, and the time of a frame.
#ifndef BANDSAW_INTERNAL_CLOCK_H
#define BANDSAW_INTERNAL_CLOCK_H

#include <bandsaw/sample.h>

#include <time.h>

// In seconds. Safe in a signal handler.
static inline double saw_get_monotonic_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline int64_t saw_get_utc_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// Returns the time `frames` after `time_ns`, or SAW_NO_TIME if that is unknown or out of range.
static inline int64_t saw_advance_time(int64_t time_ns, long double frames, long double rate) {
    const long double result = (long double)time_ns + frames / rate * 1e9L;
    return time_ns != SAW_NO_TIME && fabsl(result) < 9.2e18L ? llroundl(result) : SAW_NO_TIME;
}

#endif
