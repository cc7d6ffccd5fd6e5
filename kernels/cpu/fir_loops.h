// The direct FIR for one vector width. blocks/ops/cpu/fir.c explains summing across and along.
#ifndef BANDSAW_KERNELS_CPU_FIR_LOOPS_H
#define BANDSAW_KERNELS_CPU_FIR_LOOPS_H

#include "vectors.h"

#include <string.h>

// Long sums are split into partial sums of this many terms, which limits the rounding error.
enum { PARTIAL_SUM_TERMS = 64 };

#define PARTNER_1(i) ((i) ^ 1)
#define PARTNER_2(i) ((i) ^ 2)
#define PARTNER_4(i) (((i) ^ 4) % LANES)
#define PARTNER_8(i) (((i) ^ 8) % LANES)
#define SIGN_OF_TIMES_J(i) ((i) % 2 ? 1.F : -1.F)

// Kahan summation: `compensation` holds the rounding error of `total`.
INLINE void add_compensated(vector *total, vector *compensation, vector partial_sum) {
    const vector term = partial_sum + *compensation;
    const vector sum = *total + term;
    *compensation = term - (sum - *total);
    *total = sum;
}

INLINE vector add_interleaved_times_j(vector a, vector b) {
    return a + SHUFFLE(b, b, PARTNER_1) * (vector){EACH_LANE(SIGN_OF_TIMES_J)};
}

INLINE void sum_across(const saw_fir_arguments *arguments, const float *input, const float *taps,
                       vector total[SAW_FIR_STRIP]) {
    const size_t stride = arguments->stride;
    vector compensation[SAW_FIR_STRIP] = {0};
    for (size_t t = 0; t < arguments->filter_floats;) {
        const size_t end = saw_min_size(t + 2 * PARTIAL_SUM_TERMS, arguments->filter_floats);
        // Two sets of sums hide the latency of the additions.
        vector even[SAW_FIR_STRIP] = {0};
        vector odd[SAW_FIR_STRIP] = {0};
        for (; t + 1 < end; t += 2, input += 2 * stride) {
            UNROLLED for (size_t i = 0; i < SAW_FIR_STRIP; i++) {
                even[i] += taps[t] * load(input + i * LANES);
                odd[i] += taps[t + 1] * load(input + stride + i * LANES);
            }
        }
        UNROLLED for (size_t i = 0; i < SAW_FIR_STRIP; i++) {
            if (t < end) {
                even[i] += taps[t] * load(input + i * LANES);
            }
            add_compensated(&total[i], &compensation[i], even[i] + odd[i]);
        }
        t = end;
    }
}

INLINE void filter_across(const saw_fir_arguments *arguments, const float *input, const float *taps,
                          float *output) {
    vector real[SAW_FIR_STRIP] = {0};
    sum_across(arguments, input, taps, real);
    UNROLLED for (size_t i = 0; i < SAW_FIR_STRIP; i++) {
        store(output + i * LANES, real[i]);
    }
    if (arguments->complex_taps) {
        vector imaginary[SAW_FIR_STRIP] = {0};
        sum_across(arguments, input, taps + arguments->filter_floats, imaginary);
        UNROLLED for (size_t i = 0; i < SAW_FIR_STRIP; i++) {
            store(output + i * LANES,
                  add_interleaved_times_j(load(output + i * LANES), imaginary[i]));
        }
    }
}

INLINE vector sum_along(const float *input, const float *taps, size_t float_count) {
    const size_t iteration_floats = (size_t)4 * LANES;
    vector total = {0};
    vector compensation = {0};
    for (size_t t = 0; t < float_count;) {
        const size_t end = saw_min_size(t + PARTIAL_SUM_TERMS * iteration_floats, float_count);
        vector partial_sums[4] = {0};
        for (; t + iteration_floats <= end; t += iteration_floats) {
            UNROLLED for (size_t i = 0; i < 4; i++) {
                partial_sums[i] += load(taps + t + i * LANES) * load(input + t + i * LANES);
            }
        }
        for (; t < end; t += LANES) {
            partial_sums[0] += load(taps + t) * load(input + t);
        }
        add_compensated(&total, &compensation,
                        (partial_sums[0] + partial_sums[1]) + (partial_sums[2] + partial_sums[3]));
    }
    return total;
}

// The first `stride` lanes hold the output.
INLINE vector filter_along(const saw_fir_arguments *arguments, const float *input,
                           const float *taps) {
    vector sums = sum_along(input, taps, arguments->filter_floats);
    if (arguments->complex_taps) {
        sums = add_interleaved_times_j(
            sums, sum_along(input, taps + arguments->filter_floats, arguments->filter_floats));
    }
    if (LANES > 8 && arguments->stride <= 8) {
        sums += SHUFFLE(sums, sums, PARTNER_8);
    }
    if (LANES > 4 && arguments->stride <= 4) {
        sums += SHUFFLE(sums, sums, PARTNER_4);
    }
    if (arguments->stride <= 2) {
        sums += SHUFFLE(sums, sums, PARTNER_2);
    }
    if (arguments->stride == 1) {
        sums += SHUFFLE(sums, sums, PARTNER_1);
    }
    return sums;
}

// Stores a whole vector where it fits; the following frames overwrite the excess.
INLINE void copy_frame(float *to, const void *from, size_t width, size_t remaining_frames) {
    if (width * remaining_frames >= LANES) {
        store(to, load(from));
    } else {
        memcpy(to, from, width * sizeof *to);
    }
}

TARGET static void run_fir(const saw_fir_arguments *shared_arguments) {
    const saw_fir_arguments arguments = *shared_arguments;
    const size_t frame_step = arguments.down / arguments.up;
    const size_t phase_step = arguments.down % arguments.up;
    const size_t phase_floats = arguments.filter_floats * (arguments.complex_taps ? 2 : 1);
    const float *input = arguments.input;
    size_t phase = arguments.phase;
    for (size_t i = 0; i < arguments.output_count; i++) {
        const float *taps = arguments.taps + phase * phase_floats;
        float *output = arguments.output + i * arguments.width;
        if (arguments.sums_across) {
            filter_across(&arguments, input, taps, output);
        } else {
            const vector sums = filter_along(&arguments, input, taps);
            copy_frame(output, &sums, arguments.width, arguments.output_count - i);
        }
        phase += phase_step;
        const bool has_carry = phase >= arguments.up;
        phase -= has_carry ? arguments.up : 0;
        input += (frame_step + has_carry) * arguments.advance;
    }
}

TARGET static void gather_frames(float *to, size_t stride, const float *from, size_t width,
                                 size_t frame_count) {
    for (size_t frame = 0; frame < frame_count; frame++, to += stride, from += width) {
        if (stride > LANES) {
            memcpy(to, from, SAW_FIR_STRIP * sizeof(vector));
        } else {
            copy_frame(to, from, width, frame_count - frame);
        }
    }
}

#endif
