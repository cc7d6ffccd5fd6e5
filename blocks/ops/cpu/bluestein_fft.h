// FFTs of any size, as a convolution with a chirp (Bluestein's algorithm).
#ifndef BANDSAW_OPS_CPU_BLUESTEIN_FFT_H
#define BANDSAW_OPS_CPU_BLUESTEIN_FFT_H

#include "blocks/ops/cpu/row_fft.h"

typedef struct saw_bluestein_fft {
    size_t size;
    saw_row_fft forward, backward;
    const saw_cf32 *chirp, *response, *kept_chirp;
    size_t scratch_samples;
} saw_bluestein_fft;

// The parameters are those of saw_row_fft_plan and saw_row_fft_run.
int saw_bluestein_fft_plan(saw_bluestein_fft *fft, saw_node *node, size_t size, bool inverse,
                           const saw_stage *keep);
void saw_bluestein_fft_run(const saw_bluestein_fft *fft, saw_row_set input, saw_row_set output,
                           saw_cf32 *scratch, saw_prefetch_state *prefetch);

#endif
