// Plans channels at any centres and bandwidths, by overlap-save on one shared forward FFT.
#ifndef BANDSAW_OPS_TUNER_PLAN_H
#define BANDSAW_OPS_TUNER_PLAN_H

#include "blocks/ops/channel_slots.h"
#include "kernels/portable/tuner.h"

#include <bandsaw/block.h>
#include <bandsaw/metadata.h>

typedef struct saw_tuner_plan {
    // Set by the caller.
    const char *param; // the parameter that specifies the bandwidths, for error messages
    size_t count;
    const double *frequencies, *bandwidths; // in Hz
    double min_bandwidth;                   // or 0 for the minimum of `bandwidths`
    saw_channel_slots slots;                // the caller sets only `max_count`
    saw_channel_allocator *allocator;       // NULL unless channels are created on demand
    double passband, stopband;              // in bandwidths
    double rate;
    bool is_rate_exact; // otherwise the plan may choose a slightly higher rate

    // Set by saw_expand_to_tuner.
    saw_stream input;
    size_t up, down; // output rate / input rate = up / down
    size_t overlap;  // of consecutive rows, in input samples
    saw_tuner_layout layout;
} saw_tuner_plan;

// Completes `plan`, which must live as long as the graph, and expands the block of `setup` to the
// tuner's parts. `running` is NULL, except in a live change, which reuses its row layout.
int saw_expand_to_tuner(const saw_setup *setup, saw_tuner_plan *plan,
                        const saw_tuner_plan *running);

// Returns the kernel parameters of one channel. `bandwidth` must be at least `min_bandwidth`.
saw_tuner_channel saw_plan_tuner_channel(const saw_tuner_plan *plan, double frequency,
                                         double bandwidth);

#endif
