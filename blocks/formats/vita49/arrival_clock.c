#include "blocks/formats/vita49/arrival_clock.h"

#include <stdbool.h>

// A sender that paces itself with sleeps can be slower than its rate by several percent.
static const double max_pacing_error = 0.06, max_pacing_interval = 0.01;
static const double lead_decay_seconds = 1, uncertainty_per_lead = 8, min_uncertainty = 0.002,
                    max_uncertainty = 0.5;
static const double significant_decrease = 0.001;

void saw_vita_record_arrival(saw_vita_arrival_clock *clock, double rate, uint64_t end_position,
                             uint64_t sample_count, double arrival_time) {
    saw_sample_clock *sample_clock = &clock->sample_clock;
    if (!sample_clock->rate) {
        *sample_clock = saw_create_sample_clock(rate);
        saw_update_sample_clock(sample_clock, end_position, arrival_time);
    }
    const saw_sample_clock previous = *sample_clock;
    // The pause before a burst or an outage must not raise the epoch at the higher limit.
    const bool is_paced = arrival_time - previous.update_time <
                          fmax(max_pacing_interval, 2 * (double)sample_count / rate);
    sample_clock->max_drift = is_paced ? max_pacing_error : SAW_MAX_CLOCK_DRIFT;
    saw_update_sample_clock(sample_clock, end_position, arrival_time);
    clock->recent_lead /=
        1 + (sample_clock->update_time - previous.update_time) / lead_decay_seconds;
    clock->recent_lead += previous.epoch - sample_clock->epoch;
}

double saw_vita_get_delay_uncertainty(const saw_vita_arrival_clock *clock) {
    return fmin(min_uncertainty + uncertainty_per_lead * fmax(clock->recent_lead, 0),
                max_uncertainty);
}

saw_vita_delay_filter saw_vita_create_delay_filter(double convergence_seconds) {
    return (saw_vita_delay_filter){convergence_seconds, INFINITY, INFINITY, INFINITY};
}

void saw_vita_update_delay_filter(saw_vita_delay_filter *filter, double arrival_time,
                                  double delay) {
    filter->min_delay = fmin(filter->min_delay, delay);
    if (delay < filter->reference_delay - significant_decrease) {
        filter->reference_delay = delay;
        filter->convergence_time = arrival_time + filter->convergence_seconds;
    }
}
