// The synthesizer's CPU loops before and after the inverse FFTs.
#ifndef BANDSAW_KERNELS_CPU_SYNTHESIS_H
#define BANDSAW_KERNELS_CPU_SYNTHESIS_H

#include "kernels/portable/synthesis.h"

// Copies each input column to its element of `rows`, and zeroes the other elements.
void saw_scatter_channels(saw_synthesis_arguments arguments);
// Applies the polyphase filter to the transformed `rows`, and writes `output`.
void saw_unfold_rows(saw_synthesis_arguments arguments);

#endif
