// The tuner's CPU loops before and after the inverse FFTs.
#ifndef BANDSAW_KERNELS_CPU_TUNER_H
#define BANDSAW_KERNELS_CPU_TUNER_H

#include "kernels/portable/tuner.h"

// Writes the `inverse_size` inputs of one channel's inverse FFT to `output`.
void saw_gather_bins(const saw_tuner_layout *layout, const saw_tuner_channel *channel,
                     const saw_cf32 *spectrum, saw_cf32 *output);
// Mixes the inverse FFTs of `count` adjacent channels in `scratch`, and interleaves them into
// `output`. `position` is the index of the row's first output frame.
void saw_mix_to_baseband(const saw_tuner_layout *layout, const saw_tuner_channel *channels,
                         size_t count, uint64_t position, saw_cf32 *scratch, saw_cf32 *output);

#endif
