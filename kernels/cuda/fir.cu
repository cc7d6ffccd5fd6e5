// A polyphase FIR over [time][column]. blocks/ops/fir.c defines the types and the constants.
//
// A step consumes DOWN frames and produces UP. A thread computes the same output of STEPS
// consecutive steps, in one column. Those outputs share their taps, and taps that are DOWN apart
// multiply the same inputs one step later. So the thread iterates over the taps with a stride of
// DOWN and a window of inputs in registers, and each load is used for STEPS products.
struct Arguments {
    const Sample *input;
    Sample *output;
    const Tap *taps; // [phase][delay]
    size_t step_count;
};

SAW_INLINE void accumulate(float &sum, float x, float tap) {
    sum += x * tap;
}

SAW_INLINE void accumulate(saw_cf32 &sum, saw_cf32 x, float tap) {
    sum.re += x.re * tap;
    sum.im += x.im * tap;
}

SAW_INLINE void accumulate(saw_cf32 &sum, saw_cf32 x, saw_cf32 tap) {
    accumulate(sum, x, tap.re);
    accumulate(sum, saw_complex(-x.im, x.re), tap.im);
}

SAW_INLINE float shuffle_xor(float value, int distance) {
    return __shfl_xor_sync(0xffffffff, value, distance);
}

SAW_INLINE saw_cf32 shuffle_xor(saw_cf32 value, int distance) {
    return saw_complex(shuffle_xor(value.re, distance), shuffle_xor(value.im, distance));
}

// Long sums are split into partial sums of this many terms, which limits the rounding error. Very
// long sums also use Kahan compensation.
constexpr int PARTIAL_SUM_TERMS = 64;
constexpr bool HAS_PARTIAL_SUMS = LENGTH > 2 * PARTIAL_SUM_TERMS *THREADS_PER_SUM;
constexpr bool IS_COMPENSATED = LENGTH > PARTIAL_SUM_TERMS *PARTIAL_SUM_TERMS *THREADS_PER_SUM;

struct Sums {
    Sample window[STEPS], partial[STEPS], total[STEPS];

    // Applies `tap_count` taps, at most STEPS. After STEPS taps the circular window is back in its
    // initial order.
    __device__ __forceinline__ void accumulate_taps(const Sample *input, const Tap *taps,
                                                    int tap_count) {
#pragma unroll
        for (int t = 0; t < STEPS; t++) {
            if (t < tap_count) {
                window[(STEPS - t) % STEPS] = input[-(int64_t)t * DOWN * COLUMNS];
                const Tap tap = taps[t * DOWN];
#pragma unroll
                for (int s = 0; s < STEPS; s++) {
                    accumulate(partial[s], window[(STEPS + s - t) % STEPS], tap);
                }
            }
        }
    }

    __device__ __forceinline__ void flush_partial_sums() {
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            Sample negated_increment = total[s];
            accumulate(total[s], partial[s], 1.F);
            if (IS_COMPENSATED) {
                accumulate(negated_increment, total[s], -1.F);
                accumulate(partial[s], negated_increment, 1.F);
            } else {
                partial[s] = Sample{};
            }
        }
    }
};

// Applies the taps of delay `first`, `first` + DOWN and so on. `input` is the frame for tap
// `first`.
SAW_INLINE void accumulate_branch(Sums &sums, const Sample *input, const Tap *taps, int first,
                                  int step_count, int &iteration_count) {
#pragma unroll
    for (int s = 1; s < STEPS; s++) {
        sums.window[s] = s < step_count ? input[(int64_t)s * DOWN * COLUMNS] : Sample{};
    }
    int remaining_taps = (LENGTH - first + DOWN - 1) / DOWN;
    for (taps += first; remaining_taps > 0; remaining_taps -= STEPS) {
        if (remaining_taps >= STEPS) {
            sums.accumulate_taps(input, taps, STEPS);
        } else {
            sums.accumulate_taps(input, taps, remaining_taps);
        }
        input -= (int64_t)STEPS * DOWN * COLUMNS;
        taps += STEPS * DOWN;
        if (HAS_PARTIAL_SUMS && ++iteration_count % (PARTIAL_SUM_TERMS / STEPS) == 0) {
            sums.flush_partial_sums();
        }
    }
}

extern "C" __global__ void fir(Arguments a) {
    const size_t thread = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    const int column = (int)(thread % COLUMNS);
    const int rank = (int)(thread / COLUMNS % THREADS_PER_SUM);
    const int64_t slot =
        (int64_t)(thread / COLUMNS / THREADS_PER_SUM % UP); // which output of a step
    const int64_t step = (int64_t)(thread / COLUMNS / THREADS_PER_SUM / UP) * STEPS;
    const int64_t remaining_steps = (int64_t)a.step_count - step;
    const int step_count = remaining_steps < STEPS ? (int)remaining_steps : STEPS;

    const Sample *newest = a.input + (step * DOWN + slot * DOWN / UP) * COLUMNS + column;
    const Tap *taps = a.taps + slot * DOWN % UP * LENGTH;
    Sums sums = {};
    int iteration_count = 0;
    // Threads past the end must not return early, since a shuffle needs the whole warp.
    for (int first = rank; first < DOWN && first < LENGTH && step_count > 0;
         first += THREADS_PER_SUM) {
        accumulate_branch(sums, newest - (int64_t)first * COLUMNS, taps, first, step_count,
                          iteration_count);
    }
    sums.flush_partial_sums();
#pragma unroll
    for (int s = 0; s < STEPS; s++) {
        for (int distance = 1; distance < THREADS_PER_SUM; distance *= 2) {
            accumulate(sums.total[s], shuffle_xor(sums.total[s], distance * COLUMNS), 1.F);
        }
        if (s < step_count && s % THREADS_PER_SUM == rank) {
            a.output[((step + s) * UP + slot) * COLUMNS + column] = sums.total[s];
        }
    }
}
