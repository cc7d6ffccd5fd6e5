// The dispatch table of the inner loops, which are compiled once for each vector width, and their
// arguments.
#ifndef BANDSAW_KERNELS_CPU_SIMD_DISPATCH_H
#define BANDSAW_KERNELS_CPU_SIMD_DISPATCH_H

#include "kernels/portable/correction.h"
#include <internal/integer.h>

#include <bandsaw/stage.h>

enum { SAW_MIN_LANES = 4, SAW_MAX_LANES = 16, SAW_CACHE_LINE = 64 };

// Moves the last vector of an array of `length` back so that it stays in bounds. It then overlaps
// the previous vector.
static inline size_t saw_clamp_vector_start(size_t start, size_t lane_count, size_t length) {
    return saw_min_size(start, length - lane_count);
}

// Rows of samples in memory.
typedef struct saw_row_set {
    saw_cf32 *first;
    size_t stride, count;
} saw_row_set;

// The input of the next tile. The inner loops prefetch it `step` bytes at a time, so that the
// transfer overlaps with computation. Prefetching an unmapped address does not fault.
typedef struct saw_prefetch_state {
    uintptr_t next, step;
    uintptr_t output, output_end; // this tile's output, which another core may still have cached
} saw_prefetch_state;

// The fold ----------------------------------------------------------------------------------------

// The stored types that the fold reads without prior conversion.
#define SAW_EACH_FOLD_TYPE(X) X(SAW_CF32) X(SAW_CS16) X(SAW_CS8) X(SAW_CU8) X(SAW_F32) X(SAW_S16)

enum { SAW_MAX_GATHERED_HOPS = 128 };

// Sizes are in components. A strip is a group of adjacent branches that fills one vector.
typedef struct saw_fold_arguments {
    saw_type type;
    const char *window; // the oldest sample of the first row
    size_t width, hop;
    size_t rotation;    // the index in the first row of the first branch's output
    size_t depth;       // taps per branch
    bool is_half_hop;   // hop == width / 2, and both halves have the same strip offsets
    bool should_gather; // first copy adjacent strips; needs a hop of width or width / 2
    size_t strip_count;
    const uint32_t *strip_starts;
    // [strip][tap][lane]. Both components of a complex sample share a tap, so for a complex `type`
    // the odd lanes hold the next tap.
    const float *taps;
    size_t strip_tap_floats;
    saw_row_set rows; // each has one vector of padding before and after it
} saw_fold_arguments;

// The FFT -----------------------------------------------------------------------------------------

enum { SAW_MAX_RADIX = 127, SAW_MAX_SIMD_FFT_PASSES = 24 };

typedef struct saw_simd_fft_pass {
    size_t radix, span;       // a butterfly combines `radix` elements that are `span` apart
    const saw_cf32 *twiddles; // [span - 1][radix - 1]
    const saw_cf32 *roots;    // of an odd radix: [k - 1][j - 1], both up to radix / 2
} saw_simd_fft_pass;

// An in-place transform of `size` vectors, in which each lane is independent.
typedef struct saw_lane_fft {
    size_t size, pass_count;
    saw_simd_fft_pass passes[SAW_MAX_SIMD_FFT_PASSES];
    const uint32_t *bin_indices; // the element that holds each bin; reversed for an inverse FFT
} saw_lane_fft;

typedef struct saw_bin_copy {
    uint32_t from, to;
} saw_bin_copy;

typedef struct saw_row_fft_arguments {
    size_t size, kept_count;
    bool inverse;
    saw_lane_fft first;

    // Short rows are transformed in parallel, one per lane, and `first` is the whole transform.
    const uint32_t *kept_indices;

    // A long row is a matrix of first.size x second.size: its columns are transformed, then its
    // rows.
    saw_lane_fft second;
    const float *twiddles; // applied between `first` and `second`, in order of use
    // The output index of each vector of bins. A negative target stores the vector at index ~target
    // of a scratch row, from which `bin_copies` selects single bins.
    const int32_t *targets;
    const saw_bin_copy *bin_copies;
    size_t bin_copy_count;
} saw_row_fft_arguments;

// The direct FIR ----------------------------------------------------------------------------------

enum { SAW_FIR_STRIP = 4 }; // vectors that are summed in parallel

// Sizes are in floats.
typedef struct saw_fir_arguments {
    bool sums_across, complex_taps;
    size_t up, down;
    const float *taps;
    size_t filter_floats; // of one real filter for one phase
    const float *input;   // the oldest frame that contributes to the first output
    size_t stride;        // from the frame of one tap to that of the next
    size_t advance;       // input floats per frame of progress
    size_t phase;         // of the first output
    float *output;
    size_t width, output_count;
} saw_fir_arguments;

typedef struct saw_simd_kernels {
    size_t lane_count;                    // floats in a vector
    size_t fold_rows, half_hop_fold_rows; // rows that the fold holds in registers
    void (*run_fold)(const saw_fold_arguments *arguments, saw_prefetch_state *prefetch);
    void (*run_short_ffts)(const saw_row_fft_arguments *arguments, saw_row_set input,
                           saw_row_set output, void *scratch, saw_prefetch_state *prefetch);
    void (*run_long_fft)(const saw_row_fft_arguments *arguments, const saw_cf32 *input,
                         saw_cf32 *output, void *scratch, saw_prefetch_state *prefetch);
    // Converts the FFT of a real row, read as `half` complex samples, to the row's bins 0 to
    // `half`. `factors` holds (1 - j exp(-j pi k / half)) / 2.
    void (*unpack_real)(const saw_cf32 *input, saw_cf32 *output, const saw_cf32 *factors,
                        size_t half);
    void (*run_fir)(const saw_fir_arguments *arguments);
    // Copies the first `stride` floats of each frame of `width`. `to` needs one vector of padding.
    void (*gather_frames)(float *to, size_t stride, const float *from, size_t width,
                          size_t frame_count);
    // For one segment of the corrections. `moments->count` is left 0.
    void (*measure_segment)(saw_type type, const void *stored, bool with_squares,
                            saw_moments *moments);
    void (*correct_segment)(saw_type type, const void *stored, const saw_affine_map *map,
                            saw_cf32 *output);
} saw_simd_kernels;

extern const saw_simd_kernels saw_generic_kernels, saw_avx2_kernels, saw_avx512_kernels;

// Returns the widest kernels of at most `float_count` lanes that the processor supports, or NULL if
// `float_count` is below SAW_MIN_LANES.
const saw_simd_kernels *saw_select_simd_kernels(size_t float_count);

#endif
