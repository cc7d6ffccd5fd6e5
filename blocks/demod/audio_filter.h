// Shared by the demodulators: the input check, and the filter that band-limits, de-emphasises and
// resamples their audio.
#ifndef BANDSAW_DEMOD_AUDIO_FILTER_H
#define BANDSAW_DEMOD_AUDIO_FILTER_H

#include "blocks/ops/resampler.h"

// The parameters `rate` and `high`. A demodulator replaces an unset one by its own default, or
// leaves 0, which selects the input rate and the widest passband that the rates allow.
typedef struct saw_audio_params {
    double rate, high;
} saw_audio_params;

int saw_require_complex_input(const saw_setup *setup);

// Validates `audio`, and sets `*band` to the range from -high to high.
int saw_choose_audio_band(const saw_setup *setup, saw_audio_params audio, saw_passband *band);
// Adds the filter to the block's parts. Its output is marked as audio.
int saw_add_audio_filter(const saw_setup *setup, saw_audio_params audio, saw_passband band);
// Calls both functions for real audio, but omits a filter without effect. `deemphasis` is in
// seconds.
int saw_add_optional_audio_filter(const saw_setup *setup, saw_audio_params audio,
                                  double deemphasis);

#endif
