// A sequence of stages, translated into the operations that the CPU applies to each tile of rows.
#ifndef BANDSAW_OPS_CPU_STAGE_PLAN_H
#define BANDSAW_OPS_CPU_STAGE_PLAN_H

#include "blocks/ops/cpu/bluestein_fft.h"
#include "blocks/ops/cpu/fold.h"

#include <bandsaw/fft.h>

typedef enum saw_operation_kind {
    SAW_OPERATION_MAP,
    SAW_OPERATION_FOLD,
    SAW_OPERATION_ROW_FFT,
    SAW_OPERATION_BLUESTEIN_FFT,
    SAW_OPERATION_LIBRARY_FFT,
    SAW_OPERATION_UNPACK_REAL,
    SAW_OPERATION_KEEP,
} saw_operation_kind;

typedef struct saw_operation {
    saw_operation_kind kind;
    const saw_stage *stage;
    size_t width, stride; // of the output rows
    saw_fold fold;
    saw_row_fft row_fft;
    saw_bluestein_fft bluestein_fft;
    saw_fft *library_fft;
    const saw_simd_kernels *simd; // for SAW_OPERATION_UNPACK_REAL
    const saw_cf32 *factors;      // for SAW_OPERATION_UNPACK_REAL
} saw_operation;

struct saw_cpu_stages {
    saw_type input_type, output_type;
    size_t consume;
    size_t step_samples, output_samples; // of one step
    size_t history_samples;              // samples before a step that its row reads
    size_t row_samples;                  // per step, at the input of the first operation

    // If the load stage cannot read the input directly, it is first converted and mapped into a
    // staging buffer. That holds a chunk of several tiles, which amortises the work on the history.
    saw_type loaded_type;
    bool needs_staging;
    const saw_stage *input_maps;
    size_t input_map_count;

    saw_operation *operations;
    size_t operation_count;
    size_t tile_steps, chunk_steps;

    // Per thread: the staging buffer, two tiles, and the operations' scratch memory.
    saw_cf32 *scratch;
    size_t chunk_samples, tile_samples, thread_samples;

    _Atomic size_t prefetch_step; // as calibrated by the previous call of work()
};

// Samples that may be written before a tile.
enum { SAW_TILE_MARGIN = SAW_MAX_LANES / 2 };

#endif
