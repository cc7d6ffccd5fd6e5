// Measures outages of a packet stream from the arrival times of its packets. Times are in seconds.
#ifndef BANDSAW_FORMATS_VITA49_ARRIVAL_CLOCK_H
#define BANDSAW_FORMATS_VITA49_ARRIVAL_CLOCK_H

#include "blocks/util/live/sample_clock.h"

// The delay of a packet is its latency on `sample_clock`.
typedef struct saw_vita_arrival_clock {
    saw_sample_clock sample_clock; // zero before the first arrival
    double recent_lead; // decaying sum of the decreases of its epoch, minus the increases
} saw_vita_arrival_clock;

void saw_vita_record_arrival(saw_vita_arrival_clock *clock, double rate, uint64_t end_position,
                             uint64_t sample_count, double arrival_time);
// Returns the uncertainty of a delay. It is large for a sender that runs faster than real time.
double saw_vita_get_delay_uncertainty(const saw_vita_arrival_clock *clock);

// Tracks the minimum delay after a pause. It returns to 0 if the packets were only queued, and
// converges to the length of the outage if packets were lost.
typedef struct saw_vita_delay_filter {
    double convergence_seconds; // for which `min_delay` must be stable
    double min_delay;
    double reference_delay;  // `min_delay` at its last significant decrease
    double convergence_time; // at which `min_delay` is final unless it decreases significantly
} saw_vita_delay_filter;

saw_vita_delay_filter saw_vita_create_delay_filter(double convergence_seconds);
void saw_vita_update_delay_filter(saw_vita_delay_filter *filter, double arrival_time, double delay);

#endif
