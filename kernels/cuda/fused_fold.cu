// The polyphase fold. Element i of row r is the sum of taps[r HOP - n] x[n] over n = i modulo SIZE.

#if COMPLEX_TAPS
typedef saw_cf32 Tap;
SAW_INLINE saw_cf32 add_product(saw_cf32 sum, Tap tap, saw_cf32 x) {
    return saw_complex(fmaf(-tap.im, x.im, fmaf(tap.re, x.re, sum.re)),
                       fmaf(tap.im, x.re, fmaf(tap.re, x.im, sum.im)));
}
#else
typedef float Tap;
SAW_INLINE saw_cf32 add_product(saw_cf32 sum, Tap tap, saw_cf32 x) {
    constexpr bool is_real = Input::COMPONENT_COUNT == 1 && !HAS_MAPS_BEFORE_LOAD;
    return saw_complex(fmaf(tap, x.re, sum.re), is_real ? 0 : fmaf(tap, x.im, sum.im));
}
#endif

#if !IS_SLIDING

// For any hop and tap count: each element reads all of its samples and taps.
SAW_INLINE saw_cf32 fold_element(const Arguments &a, uint32_t row, uint32_t column) {
    constexpr int PARTIAL_SUM_TERMS = 128; // partial sums limit the rounding error
    const int first_tap = (row * HOP + a.rotation + SIZE - column) % SIZE;
    const Tap *taps = (const Tap *)a.taps + SIZE + first_tap;
    const int newest = row * HOP - first_tap;
    saw_cf32 total = {0, 0};
    for (int first = 0; first < DEPTH; first += PARTIAL_SUM_TERMS) {
        saw_cf32 sum = {0, 0};
#pragma unroll 8
        for (int p = first; p < min(first + PARTIAL_SUM_TERMS, DEPTH); p++) {
            sum = add_product(sum, taps[p * SIZE], read_sample(a, newest - p * SIZE));
        }
        total = saw_add(total, sum);
    }
    return total;
}

#else

// If HOP divides SIZE, a thread owns one branch: every SIZE-th sample, with fixed taps. In each
// iteration it reads NEW_SAMPLE_COUNT samples and slides its window over them to produce
// ROWS_PER_ITERATION rows.
constexpr int PHASE_COUNT = SIZE / HOP, NEW_SAMPLE_COUNT = ROWS_PER_ITERATION / PHASE_COUNT;
// In phases after the first, some branches have received one more sample than the others.
constexpr int EXTRA_SAMPLES = PHASE_COUNT > 1, WINDOW_LENGTH = DEPTH - 1 + EXTRA_SAMPLES;

struct Branch {
    int next;        // index of its next input sample
    uint32_t column; // of the output row
    const Tap *first_tap;
    Tap taps[PHASE_COUNT][DEPTH + 1];
    Input new_samples[NEW_SAMPLE_COUNT];
    saw_cf32 window[WINDOW_LENGTH + 1];
    saw_cf32 *shared_window; // replaces `window` if HAS_WINDOW_IN_SHARED_MEMORY
};

SAW_INLINE saw_cf32 &get_window_sample(Branch &branch, int i) {
    return HAS_WINDOW_IN_SHARED_MEMORY ? branch.shared_window[i * THREADS] : branch.window[i];
}

SAW_INLINE void read_taps(Branch &branch) {
#pragma unroll
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
#pragma unroll
        for (int p = phase == 0; p <= DEPTH; p++) {
            branch.taps[phase][p] = branch.first_tap[phase * HOP + p * SIZE];
        }
    }
}

// Memory past the end of the span may hold NaN, which a zero tap would not cancel.
SAW_INLINE bool is_in_span(const Arguments &a, int first, int step) {
    return step * SIZE < (int)(a.row_count * HOP) - first;
}

SAW_INLINE Input read_stored(const Arguments &a, int first, int step) {
    return is_in_span(a, first, step) ? ((const Input *)a.input + first)[step * SIZE] : Input{};
}

SAW_INLINE void read_new_samples(const Arguments &a, Branch &branch) {
#pragma unroll
    for (int i = 0; i < NEW_SAMPLE_COUNT; i++) {
        branch.new_samples[i] = read_stored(a, branch.next, i);
    }
}

// Prefetches the next iteration's samples into registers or into L2 while the FFTs run.
SAW_INLINE void prefetch_samples(const Arguments &a, Branch &branch) {
    if (PREFETCHES_TO_REGISTERS) {
        read_new_samples(a, branch);
        return;
    }
    constexpr int THREADS_PER_SECTOR = sizeof(Input) * SIZE < 32 ? SIZE : 32 / sizeof(Input);
#pragma unroll
    for (int i = 0; i < NEW_SAMPLE_COUNT; i += THREADS_PER_SECTOR) {
        const int step = i + threadIdx.x % THREADS_PER_SECTOR;
        if (step < NEW_SAMPLE_COUNT && is_in_span(a, branch.next, step)) {
            const Input *sample = (const Input *)a.input + branch.next + step * SIZE;
            asm volatile("prefetch.global.L2 [%0];" ::"l"(sample));
        }
    }
}

// Branch 0 is treated as branch SIZE, so that the first phase of every branch has DEPTH taps.
SAW_INLINE void init_branch(const Arguments &a, Branch &branch, uint32_t index, uint32_t row) {
    const int offset = index == 0 ? SIZE : index;
    const int oldest = row * HOP + offset - DEPTH * SIZE;
    branch.next = oldest + WINDOW_LENGTH * SIZE;
    branch.column = (index + a.rotation) % SIZE;
    branch.first_tap = (const Tap *)a.taps + (SIZE - offset);
    if (HAS_TAPS_IN_REGISTERS) {
        read_taps(branch);
    }
    if (PREFETCHES_TO_REGISTERS) {
        read_new_samples(a, branch);
    }
#pragma unroll
    for (int i = 0; i < WINDOW_LENGTH; i++) {
        get_window_sample(branch, i) =
            decode_sample(a, read_stored(a, oldest, i), oldest + i * SIZE);
    }
}

SAW_INLINE void fold_iteration(const Arguments &a, Branch &branch, saw_cf32 *sums) {
    if (!PREFETCHES_TO_REGISTERS) {
        read_new_samples(a, branch);
    }
    if (!HAS_TAPS_IN_REGISTERS) {
        read_taps(branch);
    }
#pragma unroll
    for (int row = 0; row < ROWS_PER_ITERATION; row++) {
        sums[row] = saw_complex(0, 0);
    }
#pragma unroll
    for (int i = -WINDOW_LENGTH; i < NEW_SAMPLE_COUNT; i++) {
        const saw_cf32 x = i < 0 ? get_window_sample(branch, WINDOW_LENGTH + i)
                                 : decode_sample(a, branch.new_samples[i], branch.next + i * SIZE);
        if (WINDOW_LENGTH + i >= NEW_SAMPLE_COUNT) {
            get_window_sample(branch, WINDOW_LENGTH + i - NEW_SAMPLE_COUNT) = x;
        }
#pragma unroll
        for (int row = 0; row < ROWS_PER_ITERATION; row++) {
            const int phase = row % PHASE_COUNT, p = row / PHASE_COUNT + DEPTH - WINDOW_LENGTH - i;
            if (p >= (phase == 0) && p <= DEPTH) {
                sums[row] = add_product(sums[row], branch.taps[phase][p], x);
            }
        }
    }
    branch.next += NEW_SAMPLE_COUNT * SIZE;
}

#endif
