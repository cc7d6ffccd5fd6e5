// Rational resampling: the choice of the ratio, and the design of the filter.
#ifndef BANDSAW_OPS_RESAMPLER_H
#define BANDSAW_OPS_RESAMPLER_H

#include "blocks/ops/fir.h"

#include <bandsaw/length.h>

// The specification of the filter. Frequencies are in Hz.
typedef struct saw_passband {
    double low, high; // the taps are real if low = -high
    double transition;
    double deemphasis; // time constant, in seconds
} saw_passband;

// Sets `up` and `down` for the parameter `rate`, or fails.
int saw_choose_ratio(const saw_setup *setup, double rate, saw_fir *fir);
// Returns the lower of the input rate and the output rate.
double saw_get_lower_rate(const saw_setup *setup, const saw_fir *fir);
// Returns a passband to 0.4 of that rate, with the stopband from 0.5.
saw_passband saw_get_max_passband(const saw_setup *setup, const saw_fir *fir);

// Sets `taps`. Requires `up` and `down`.
int saw_design_resampler(const saw_setup *setup, saw_passband band, saw_fir *fir);
// Describes the block and its output. Requires `taps`, `up` and `down`.
int saw_configure_resampler(saw_setup *setup, saw_fir *fir);

// Descriptor callbacks for a block whose state starts with a saw_fir.
void saw_resampler_compute_length(const void *state, saw_length input, saw_length *output);
int saw_resampler_start(void *state, const saw_setup *setup);
int saw_resampler_work(void *state, saw_io *io);

#endif
