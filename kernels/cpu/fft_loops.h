// An in-place decimation-in-frequency FFT. Each lane is an independent transform, so butterflies
// need no shuffles; the data is transposed into that layout before and out of it afterwards.
#ifndef BANDSAW_KERNELS_CPU_FFT_LOOPS_H
#define BANDSAW_KERNELS_CPU_FFT_LOOPS_H

#include "vectors.h"

#define SMALL_RADIX 16

INLINE void butterfly2(split_complex *a, split_complex *b) {
    const split_complex sum = add(*a, *b);
    *b = subtract(*a, *b);
    *a = sum;
}

INLINE void butterfly4(split_complex *a, split_complex *b, split_complex *c, split_complex *d) {
    butterfly2(a, c);
    butterfly2(b, d);
    const split_complex bin1 = subtract_times_j(*c, *d);
    *d = add_times_j(*c, *d);
    *c = subtract(*a, *b);
    *a = add(*a, *b);
    *b = bin1;
}

INLINE void butterfly8(const split_complex x[8], split_complex bins[8]) {
    split_complex even[] = {x[0], x[2], x[4], x[6]};
    split_complex odd[] = {x[1], x[3], x[5], x[7]};
    butterfly4(&even[0], &even[1], &even[2], &even[3]);
    butterfly4(&odd[0], &odd[1], &odd[2], &odd[3]);
    const split_complex eighth = scale(subtract_times_j(odd[1], odd[1]), (float)M_SQRT1_2);
    const split_complex minus_three_eighths = scale(add_times_j(odd[3], odd[3]), (float)M_SQRT1_2);
    bins[0] = add(even[0], odd[0]);
    bins[4] = subtract(even[0], odd[0]);
    bins[1] = add(even[1], eighth);
    bins[5] = subtract(even[1], eighth);
    bins[2] = subtract_times_j(even[2], odd[2]);
    bins[6] = add_times_j(even[2], odd[2]);
    bins[3] = subtract(even[3], minus_three_eighths);
    bins[7] = add(even[3], minus_three_eighths);
}

INLINE void butterfly16(split_complex x[16], split_complex bins[16]) {
    static const float cosine = 0.92387953F, sine = 0.38268343F, half = (float)M_SQRT1_2;
    UNROLLED for (int i = 0; i < 4; i++) {
        butterfly4(&x[i], &x[i + 4], &x[i + 8], &x[i + 12]);
    }
    x[5] = rotate(x[5], &(saw_cf32){cosine, -sine});
    x[6] = scale(subtract_times_j(x[6], x[6]), half);
    x[7] = rotate(x[7], &(saw_cf32){sine, -cosine});
    x[9] = scale(subtract_times_j(x[9], x[9]), half);
    x[10] = (split_complex){x[10].im, -x[10].re};
    x[11] = scale(add_times_j(x[11], x[11]), -half);
    x[13] = rotate(x[13], &(saw_cf32){sine, -cosine});
    x[14] = scale(add_times_j(x[14], x[14]), -half);
    x[15] = rotate(x[15], &(saw_cf32){-cosine, sine});
    UNROLLED for (int i = 0; i < 4; i++) {
        butterfly4(&x[4 * i], &x[4 * i + 1], &x[4 * i + 2], &x[4 * i + 3]);
        UNROLLED for (int k = 0; k < 4; k++) {
            bins[i + 4 * k] = x[4 * i + k];
        }
    }
}

// Bins k and radix - k share the sums and differences of mirrored samples. Overwrites `x`.
INLINE void butterfly_odd(size_t radix, const saw_cf32 *roots, split_complex *x,
                          split_complex *bins) {
    const size_t half = radix / 2;
    split_complex total = x[0];
    for (size_t j = 1; j <= half; j++) {
        butterfly2(&x[j], &x[radix - j]);
        total = add(total, x[j]);
    }
    bins[0] = total;
    for (size_t k = 1; k <= half; k++, roots += half) {
        split_complex cosines = add(x[0], scale(x[1], roots[0].re));
        split_complex sines = scale(x[radix - 1], roots[0].im);
        for (size_t j = 2; j <= half; j++) {
            cosines = add(cosines, scale(x[j], roots[j - 1].re));
            sines = add(sines, scale(x[radix - j], roots[j - 1].im));
        }
        bins[k] = add_times_j(cosines, sines);
        bins[radix - k] = subtract_times_j(cosines, sines);
    }
}

// For a long row, the first pass reads directly from the input and the last pass writes directly to
// the output.
typedef enum pass_io { IN_PLACE, FROM_ROW, TO_ROW } pass_io;

typedef struct pass_state {
    split_complex *data;
    size_t size;
    const saw_cf32 *input;
    size_t input_stride;
    saw_cf32 *output, *unordered_bins;
    const int32_t *targets;
    saw_prefetch_state prefetch;
} pass_state;

INLINE void store_bin(pass_io io, const pass_state *state, size_t index, split_complex bin) {
    if (io == TO_ROW) {
        const int32_t target = state->targets[index];
        store_split(target < 0 ? state->unordered_bins + ~target : state->output + target, bin);
    } else {
        write_split(&state->data[index], bin);
    }
}

// `x` and `bins` are scratch arrays of `radix` elements. They stay in registers if `radix` is a
// small constant.
INLINE void apply_butterfly(size_t radix, pass_io io, const saw_simd_fft_pass *pass,
                            pass_state *state, size_t first, bool has_twiddles, split_complex *x,
                            split_complex *bins) {
    for (size_t i = 0, index = first; i < radix; i++, index += pass->span) {
        x[i] = io == FROM_ROW ? load_split(state->input + index * state->input_stride)
                              : read_split(&state->data[index]);
        if (i % 2 == 0) {
            prefetch_next(&state->prefetch);
        }
    }
    if (radix % 2) {
        butterfly_odd(radix, pass->roots, x, bins);
    } else if (radix == 16) {
        butterfly16(x, bins);
    } else if (radix == 8) {
        butterfly8(x, bins);
    } else {
        radix == 4 ? butterfly4(&x[0], &x[1], &x[2], &x[3]) : butterfly2(&x[0], &x[1]);
        bins = x;
    }
    for (size_t i = 0, index = first; i < radix; i++, index += pass->span) {
        store_bin(io, state, index,
                  i && has_twiddles ? rotate(bins[i], &pass->twiddles[i - 1]) : bins[i]);
    }
}

INLINE void run_pass(size_t radix, pass_io io, saw_simd_fft_pass pass, pass_state *shared_state,
                     split_complex *x, split_complex *bins) {
    pass_state state = *shared_state; // a local copy, which vector stores cannot alias
    if (io == TO_ROW || radix == 16 || pass.span == 1) {
        pass.span = 1;
        for (size_t block = 0; block < state.size; block += radix) {
            apply_butterfly(radix, io, &pass, &state, block, false, x, bins);
        }
    } else {
        const saw_cf32 *twiddles = pass.twiddles;
        for (size_t block = 0; block < state.size; block += radix * pass.span) {
            apply_butterfly(radix, io, &pass, &state, block, false, x, bins);
            pass.twiddles = twiddles;
            for (size_t i = 1; i < pass.span; i++) {
                apply_butterfly(radix, io, &pass, &state, block + i, true, x, bins);
                pass.twiddles += radix - 1;
            }
        }
    }
    shared_state->prefetch.next = state.prefetch.next;
    shared_state->prefetch.output = state.prefetch.output;
}

INLINE void run_small_pass(size_t radix, pass_io io, const saw_simd_fft_pass *pass,
                           pass_state *state) {
    split_complex x[SMALL_RADIX], bins[SMALL_RADIX];
    run_pass(radix, io, *pass, state, x, bins);
}

__attribute__((noinline)) TARGET static void
run_prime_pass(pass_io io, const saw_simd_fft_pass *pass, pass_state *state) {
    split_complex x[SAW_MAX_RADIX], bins[SAW_MAX_RADIX];
    if (pass->radix % 2 && pass->radix > 8) {
        run_pass(pass->radix, io, *pass, state, x, bins);
    }
}

INLINE void dispatch_pass(pass_io io, const saw_simd_fft_pass *pass, pass_state *state) {
    switch (pass->radix) {
#define SMALL_PASS(radix)                                                                          \
    case radix:                                                                                    \
        run_small_pass(radix, io, pass, state);                                                    \
        break;
        SMALL_PASS(2)
        SMALL_PASS(3)
        SMALL_PASS(4)
        SMALL_PASS(5)
        SMALL_PASS(7)
        SMALL_PASS(8)
        SMALL_PASS(16)
    default:
        run_prime_pass(io, pass, state);
    }
}

TARGET static void run_passes(const saw_simd_fft_pass *passes, size_t count, pass_state *state) {
    for (size_t i = 0; i < count; i++) {
        dispatch_pass(IN_PLACE, &passes[i], state);
    }
}

// If `row_count` is less than LANES, the last row is repeated in the remaining lanes.
INLINE void transform_row_group(const saw_row_fft_arguments *arguments, saw_row_set input,
                                saw_row_set output, size_t row_count, pass_state *state) {
    const size_t size = arguments->size, kept_count = arguments->kept_count;
    vector *components = (vector *)state->data;
    vector square[LANES];
    for (size_t offset = 0; offset < size; offset += LANES / 2) {
        const size_t start = saw_clamp_vector_start(offset, LANES / 2, size);
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            square[i] = load(input.first + saw_min_size(i, row_count - 1) * input.stride + start);
        }
        transpose(square);
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            components[2 * start + i] = square[i];
        }
    }
    run_passes(arguments->first.passes, arguments->first.pass_count, state);
    for (size_t offset = 0; offset < kept_count; offset += LANES / 2) {
        const size_t start = saw_clamp_vector_start(offset, LANES / 2, kept_count);
        const uint32_t *bin_indices = arguments->kept_indices + start;
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            square[i] = components[(size_t)2 * bin_indices[i / 2] + i % 2];
        }
        transpose(square);
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            store(output.first + saw_min_size(i, row_count - 1) * output.stride + start, square[i]);
        }
    }
}

TARGET static void run_short_ffts(const saw_row_fft_arguments *arguments, saw_row_set input,
                                  saw_row_set output, void *scratch, saw_prefetch_state *prefetch) {
    pass_state state = {scratch, arguments->size, .prefetch = *prefetch};
    for (; input.count >= LANES; input.count -= LANES) {
        transform_row_group(arguments, input, output, LANES, &state);
        input.first += LANES * input.stride;
        output.first += LANES * output.stride;
    }
    if (input.count) {
        transform_row_group(arguments, input, output, input.count, &state);
    }
    *prefetch = state.prefetch;
}

// Multiplies LANES elements by their twiddles and stores them transposed.
INLINE void twiddle_and_transpose(const split_complex *elements, const uint32_t *bin_indices,
                                  const split_complex *twiddles, split_complex *transposed) {
    vector square[LANES], imaginary[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        const split_complex x =
            multiply(read_split(&elements[bin_indices[i]]), read_split(&twiddles[i]));
        square[i] = x.re;
        imaginary[i] = x.im;
    }
    transpose(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        transposed[i].re = square[i];
    }
    transpose(imaginary);
    UNROLLED for (size_t i = 0; i < LANES; i++) {
        transposed[i].im = imaginary[i];
    }
}

// Writes `transposed` as [row / LANES][column].
INLINE void transform_columns(const saw_row_fft_arguments *arguments, const saw_cf32 *input,
                              split_complex *transposed, pass_state *state) {
    const size_t row_count = arguments->first.size, column_count = arguments->second.size;
    const split_complex *twiddles = (const split_complex *)arguments->twiddles;
    for (size_t offset = 0; offset < column_count; offset += LANES) {
        const size_t column = saw_clamp_vector_start(offset, LANES, column_count);
        state->input = input + column;
        dispatch_pass(FROM_ROW, arguments->first.passes, state);
        run_passes(arguments->first.passes + 1, arguments->first.pass_count - 1, state);
        for (size_t row = 0; row < row_count; row += LANES, twiddles += LANES) {
            twiddle_and_transpose(state->data,
                                  arguments->first.bin_indices +
                                      saw_clamp_vector_start(row, LANES, row_count),
                                  twiddles, transposed + row / LANES * column_count + column);
        }
    }
}

TARGET static void run_long_fft(const saw_row_fft_arguments *arguments, const saw_cf32 *input,
                                saw_cf32 *output, void *scratch, saw_prefetch_state *prefetch) {
    const size_t row_count = arguments->first.size, column_count = arguments->second.size;
    const size_t last = arguments->second.pass_count - 1;
    split_complex *transposed = (split_complex *)scratch + row_count;
    saw_cf32 *unordered_bins =
        (saw_cf32 *)(transposed + saw_divide_round_up(row_count, LANES) * column_count);
    pass_state state = {scratch,  row_count,      .input_stride = column_count,
                        output,   unordered_bins, arguments->targets,
                        *prefetch};
    transform_columns(arguments, input, transposed, &state);
    state.data = transposed;
    state.size = column_count;
    for (size_t row = 0; row < row_count;
         row += LANES, state.data += column_count, state.targets += column_count) {
        run_passes(arguments->second.passes, last, &state);
        dispatch_pass(TO_ROW, &arguments->second.passes[last], &state);
    }
    *prefetch = state.prefetch;
    for (const saw_bin_copy *copy = arguments->bin_copies, *end = copy + arguments->bin_copy_count;
         copy < end; copy++) {
        output[copy->to] = unordered_bins[copy->from];
    }
}

// Bin 0 is its own mirror image; index `half` would be out of bounds.
#define FIRST_THEN_REVERSED(i) ((i) ? 2 * LANES - (i) : 0)

TARGET static void unpack_real(const saw_cf32 *input, saw_cf32 *output, const saw_cf32 *factors,
                               size_t half) {
    for (size_t offset = 0; offset < half; offset += LANES) {
        const size_t bin = saw_clamp_vector_start(offset, LANES, half);
        const split_complex direct = load_split(input + bin);
        const split_complex opposite = load_split(input + (half - LANES - bin + (bin > 0)));
        const split_complex mirrored =
            bin ? (split_complex){SHUFFLE(opposite.re, opposite.re, REVERSED),
                                  -SHUFFLE(opposite.im, opposite.im, REVERSED)}
                : (split_complex){SHUFFLE(direct.re, opposite.re, FIRST_THEN_REVERSED),
                                  -SHUFFLE(direct.im, opposite.im, FIRST_THEN_REVERSED)};
        const split_complex difference = subtract(direct, mirrored);
        store_split(output + bin, add(mirrored, multiply(difference, load_split(factors + bin))));
    }
    output[half] = saw_complex(input->re - input->im, 0);
}

#endif
