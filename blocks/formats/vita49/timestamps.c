#include "blocks/formats/vita49/timestamps.h"

#include <bandsaw/block.h>

#include <math.h>

enum { OUTLIER_ISOLATION_INTERVALS = 256, MIN_UTC_WINDOW_PACKETS = 32 };
static const double decay_factor = 63.0 / 64, max_drift = 2e-4;
static const double max_jitter_packets = 2, max_error_packets = 8, max_bias_packets = 0.064;
// Timestamps with this granularity can appear exact for thousands of packets.
static const double assumed_granularity_seconds = 1.1e-6;

static const double utc_window_seconds = 1, max_utc_offset = 0.02, max_utc_drift = 0.002;

void saw_vita_record_timestamp_error(saw_vita_timestamp_quality *quality, double error,
                                     double packet_size) {
    if (fabs(error) > 1.5 * quality->jitter + packet_size / 2) {
        const bool is_isolated = !quality->outlier_countdown;
        quality->outlier_countdown = OUTLIER_ISOLATION_INTERVALS;
        if (is_isolated) {
            return;
        }
        error = copysign(fmin(fabs(error), max_error_packets * packet_size), error);
    } else if (quality->outlier_countdown) {
        quality->outlier_countdown--;
    }
    quality->interval_count++;
    quality->jitter *= decay_factor;
    if (fabs(error) > quality->jitter) {
        quality->jitter = fabs(error);
    }
    quality->bias = quality->bias * decay_factor + error;
    // Avoid subnormal arithmetic when the timestamps are exact.
    if (quality->jitter < 1e-9) {
        quality->jitter = quality->bias = 0;
    }
    if (saw_vita_are_timestamps_usable(quality, packet_size)) {
        quality->drift_sum += error;
        quality->span += packet_size;
    } else {
        quality->drift_sum = quality->span = 0;
    }
}

bool saw_vita_are_timestamps_usable(const saw_vita_timestamp_quality *quality, double packet_size) {
    return quality->jitter < max_jitter_packets * packet_size &&
           fabs(quality->bias) <= 3 * quality->jitter + max_bias_packets * packet_size;
}

double saw_vita_remove_drift(const saw_vita_timestamp_quality *quality, double interval) {
    const double drift = fabs(quality->drift_sum);
    const bool is_significant = drift > 2 * quality->jitter && drift < max_drift * quality->span;
    return is_significant ? interval / (1 + quality->drift_sum / quality->span) : interval;
}

double saw_vita_get_timestamp_tolerance(const saw_vita_timestamp_quality *quality, double interval,
                                        double packet_size, double rate) {
    const double granularity = fmin(1 + assumed_granularity_seconds * rate, packet_size / 4);
    const double drift_error = fmin(3 * quality->jitter / (quality->span + 1), max_drift);
    return granularity + 1.5 * quality->jitter + drift_error * fabs(interval);
}

static int64_t set_anchor(saw_vita_utc_tracker *tracker, uint64_t position, int64_t time_ns) {
    *tracker = (saw_vita_utc_tracker){.is_started = true,
                                      .anchor_position = position,
                                      .window_position = position,
                                      .anchor_time_ns = time_ns,
                                      .step_position = tracker->step_position};
    return time_ns;
}

int64_t saw_vita_track_utc(saw_vita_utc_tracker *tracker, uint64_t position, double rate,
                           int64_t time_ns, saw_vita_time_event event) {
    if (time_ns == SAW_NO_TIME) {
        return SAW_NO_TIME;
    }
    if (!tracker->is_started || event == SAW_VITA_TIME_AFTER_GAP) {
        return set_anchor(tracker, position, time_ns);
    }
    const double window_size = utc_window_seconds * rate;
    if (event == SAW_VITA_TIME_STEPPED &&
        (!tracker->step_position || (double)(position - tracker->step_position) >= window_size)) {
        tracker->step_position = position;
        return set_anchor(tracker, position, time_ns);
    }
    const double offset = 1e-9 * (double)(time_ns - tracker->anchor_time_ns) -
                          (double)(position - tracker->anchor_position) / rate;
    tracker->min_offset = offset < tracker->min_offset ? offset : tracker->min_offset;
    tracker->max_offset = offset > tracker->max_offset ? offset : tracker->max_offset;
    const double elapsed_seconds = (double)(position - tracker->window_position) / rate;
    if (++tracker->window_packet_count < MIN_UTC_WINDOW_PACKETS ||
        elapsed_seconds < utc_window_seconds) {
        return SAW_NO_TIME;
    }
    // Correct only an offset that all timestamps of the window share, and that is stable. The
    // offset of frozen or wrongly scaled timestamps changes from one window to the next.
    const double common_offset = fmax(tracker->min_offset, fmin(tracker->max_offset, 0));
    if (fabs(common_offset) > max_utc_offset &&
        fabs(tracker->min_offset - tracker->previous_min_offset) <
            max_utc_drift * elapsed_seconds &&
        fabs(offset - common_offset) < utc_window_seconds) {
        return set_anchor(tracker, position, time_ns - llround(1e9 * (offset - common_offset)));
    }
    tracker->window_position = position;
    tracker->window_packet_count = 0;
    tracker->previous_min_offset = tracker->min_offset;
    tracker->min_offset = tracker->max_offset = offset;
    return SAW_NO_TIME;
}
