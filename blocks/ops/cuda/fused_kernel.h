// The host side of the fused kernel: its specification, its thread layout and its source.
#ifndef BANDSAW_OPS_CUDA_FUSED_KERNEL_H
#define BANDSAW_OPS_CUDA_FUSED_KERNEL_H

#include <bandsaw/block.h>

#define SAW_MAX_FUSED_FFT_PASSES 8 // of one FFT

// A sequence of stages in the form that stage.h specifies, and the values derived from it.
typedef struct saw_fused_spec {
    const saw_stage *stages;
    size_t stage_count;
    saw_type input_type, output_type;
    size_t size, hop; // of a row

    const saw_stage *load, *keep; // or NULL
    size_t depth;                 // taps per branch of the fold; 0 without a fold
    unsigned transform_count;
    size_t keep_count, keep_first, keep_stride; // with a stride of 0, a table lists the columns
} saw_fused_spec;

// Matches Pass in kernels/cuda/fused_fft.cu.
typedef struct saw_fused_fft_pass {
    unsigned radix, radix_product, padding, twiddle_offset;
} saw_fused_fft_pass;

typedef struct saw_fused_layout {
    unsigned thread_count, cluster_size, resident_blocks;
    unsigned group_count;        // thread groups per block, each with its own range of rows
    unsigned rows_per_iteration; // per group; in an elementwise kernel, elements per thread
    size_t shared_bytes;

    // A sliding fold holds its taps, its window and the next samples in registers, as far as they
    // fit.
    bool is_sliding, has_taps_in_registers, has_window_in_shared_memory, prefetches_to_registers;

    saw_fused_fft_pass passes[2 * SAW_MAX_FUSED_FFT_PASSES];
    unsigned pass_count; // of all transforms
    unsigned threads_per_row, concurrent_rows, point_count, pitch, twiddle_count;
    bool stores_from_tile;
} saw_fused_layout;

// `size` is the row size if no stage specifies one.
saw_fused_spec saw_describe_fused_kernel(const saw_stage *stages, size_t count, size_t size,
                                         saw_type input_type, saw_type output_type);

// Returns false if `spec` does not fit one kernel on `gpu`. Without transforms it always fits.
bool saw_choose_fused_layout(const saw_fused_spec *spec, const saw_gpu *gpu, unsigned max_cluster,
                             saw_fused_layout *layout);

// The caller frees the result with g_free.
char *saw_generate_fused_source(const saw_fused_spec *spec, const saw_fused_layout *layout);

#endif
