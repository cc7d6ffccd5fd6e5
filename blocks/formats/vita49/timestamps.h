// Measures the quality of a sender's timestamps, and derives the UTC of its samples from them.
#ifndef BANDSAW_FORMATS_VITA49_TIMESTAMPS_H
#define BANDSAW_FORMATS_VITA49_TIMESTAMPS_H

#include <stdbool.h>
#include <stdint.h>

// Statistics of the timestamp error: the interval between the timestamps of two consecutive packets
// minus the sample count of the first. Errors are in samples.
typedef struct saw_vita_timestamp_quality {
    uint64_t interval_count;
    double jitter;              // decaying peak of the absolute error
    double bias;                // decaying sum of the errors, in which jitter cancels
    double drift_sum, span;     // sums of the errors and of the sample counts, without outliers
    unsigned outlier_countdown; // intervals until an outlier counts as isolated again
} saw_vita_timestamp_quality;

// An isolated outlier is a step of the sender's clock, and does not affect the statistics.
void saw_vita_record_timestamp_error(saw_vita_timestamp_quality *quality, double error,
                                     double packet_size);
// Returns false if the timestamps are frozen, at the wrong scale, or too coarse to order packets.
bool saw_vita_are_timestamps_usable(const saw_vita_timestamp_quality *quality, double packet_size);
// Converts `interval` from the timestamp clock to the sample clock.
double saw_vita_remove_drift(const saw_vita_timestamp_quality *quality, double interval);
// Returns the largest plausible error of `interval`.
double saw_vita_get_timestamp_tolerance(const saw_vita_timestamp_quality *quality, double interval,
                                        double packet_size, double rate);

// Decides when the UTC of a stream is corrected. Each correction starts a SigMF capture.
typedef struct saw_vita_utc_tracker {
    bool is_started;
    uint64_t anchor_position, window_position;
    int64_t anchor_time_ns;
    uint64_t window_packet_count;
    double min_offset, max_offset; // seconds, of the window's timestamps relative to the anchor
    double previous_min_offset;
    uint64_t step_position; // of the last clock step that was applied, or 0
} saw_vita_utc_tracker;

typedef enum saw_vita_time_event {
    SAW_VITA_TIME_CONTINUOUS,
    SAW_VITA_TIME_AFTER_GAP, // a usable timestamp follows a gap
    SAW_VITA_TIME_STEPPED,   // the sender's clock was set
} saw_vita_time_event;

// Returns the corrected UTC of the sample at `position`, or SAW_NO_TIME if no correction is
// required. `time_ns` is its timestamp, or SAW_NO_TIME.
int64_t saw_vita_track_utc(saw_vita_utc_tracker *tracker, uint64_t position, double rate,
                           int64_t time_ns, saw_vita_time_event event);

#endif
