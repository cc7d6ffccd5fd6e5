// FFTs of rows that output only the selected bins, in the selected order.
#ifndef BANDSAW_OPS_CPU_ROW_FFT_H
#define BANDSAW_OPS_CPU_ROW_FFT_H

#include "kernels/cpu/simd_dispatch.h"

#include <bandsaw/block.h>

typedef struct saw_row_fft {
    const saw_simd_kernels *simd;
    saw_row_fft_arguments arguments;
    size_t rows_per_call;
    size_t scratch_samples;
} saw_row_fft;

// Returns false if `size` is 1 or has a prime factor above SAW_MAX_RADIX.
bool saw_row_fft_supports_size(size_t size);
// `keep` is NULL to output all bins, or a KEEP stage whose `count` is at least 2.
int saw_row_fft_plan(saw_row_fft *fft, saw_node *node, size_t size, bool inverse,
                     const saw_stage *keep);
// Out of place. `scratch` is aligned to a cache line.
void saw_row_fft_run(const saw_row_fft *fft, saw_row_set input, saw_row_set output,
                     saw_cf32 *scratch, saw_prefetch_state *prefetch);

static inline size_t saw_get_kept_bin(const saw_stage *keep, size_t index) {
    return keep ? ((const uint32_t *)keep->table)[index] : index;
}

// exp(-2j pi numerator / denominator)
saw_cf32 saw_compute_root_of_unity(size_t numerator, size_t denominator);

#endif
