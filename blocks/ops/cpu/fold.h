// The FOLD stage on the CPU.
#ifndef BANDSAW_OPS_CPU_FOLD_H
#define BANDSAW_OPS_CPU_FOLD_H

#include "kernels/cpu/simd_dispatch.h"

#include <bandsaw/block.h>

typedef struct saw_fold {
    const saw_stage *stage;
    const saw_simd_kernels *simd; // NULL for rows of one sample
    saw_fold_arguments arguments;
    const float *imaginary_taps; // laid out like the real ones, or NULL
    size_t history_samples;      // samples before a step that its row reads
    size_t stride;               // of the output rows, in saw_cf32
    size_t rows_per_call;
    size_t scratch_per_row; // in saw_cf32
} saw_fold;

// Returns true if the fold reads samples of `type` without prior conversion.
bool saw_fold_supports_type(const saw_stage *stage, saw_type type);
// For a real `type`, the output rows hold floats.
int saw_fold_plan(saw_fold *fold, saw_node *node, const saw_stage *stage, saw_type type);
// `window` points `history_samples` before the step `step`. The fold may write up to SAW_MAX_LANES
// floats before and after each row, within the stride.
void saw_fold_run(const saw_fold *fold, const void *window, uint64_t step, saw_row_set rows,
                  saw_cf32 *scratch, saw_prefetch_state *prefetch);

#endif
