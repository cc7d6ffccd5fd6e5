// level.h is prepended. The host defines MODE, THREADS, LANES and PARTIAL_SUM_TERMS.
//
// A thread block processes one window, or one step, of LANES adjacent columns. The frames are
// partitioned among its ROWS rows of threads.
constexpr int ROWS = THREADS / LANES;

SAW_INLINE void measure_window(const saw_level_span &span, size_t window, size_t column, int row) {
    __shared__ float sums[THREADS];
    float total = 0;
    for (size_t first = row; first < span.length && column < span.width;
         first += PARTIAL_SUM_TERMS * ROWS) {
        const size_t end = first + PARTIAL_SUM_TERMS * ROWS < span.length
                               ? first + PARTIAL_SUM_TERMS * ROWS
                               : span.length;
        float partial_sum = 0;
#pragma unroll 4
        for (size_t frame = first; frame < end; frame += ROWS) {
            const size_t index = (window * span.step + frame) * span.width + column;
            partial_sum += span.weights[frame] *
                           saw_compute_level(MODE, saw_level_load(MODE, span.measured, index));
        }
        total += partial_sum;
    }
    sums[threadIdx.x] = total;
    for (int half = ROWS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (row < half) {
            sums[threadIdx.x] += sums[threadIdx.x + half * LANES];
        }
    }
    if (row == 0 && column < span.width) {
        span.levels[window * span.width + column] = sums[threadIdx.x];
    }
}

SAW_INLINE float find_peak_level(const saw_level_span &span, size_t window, size_t column) {
    float peak = 0;
    for (size_t i = 0; i <= span.hold; i++) {
        peak = saw_get_max_level(peak, span.levels[(window + i) * span.width + column]);
    }
    return peak;
}

SAW_INLINE void apply_levels(const saw_level_span &span, size_t step, size_t column, int row) {
    const float before = find_peak_level(span, step, column);
    const float after = saw_is_gate(MODE) ? before : find_peak_level(span, step + 1, column);
    const float fraction_per_frame = 1 / (float)span.step;
#pragma unroll 4
    for (size_t frame = row; frame < span.step; frame += ROWS) {
        saw_apply_level(MODE, &span, (step * span.step + frame) * span.width + column, before,
                        after, (float)frame * fraction_per_frame);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run_level_pass(const saw_level_span span) {
    const unsigned column_group_count = (unsigned)((span.width + LANES - 1) / LANES);
    const size_t column = blockIdx.x % column_group_count * LANES + threadIdx.x % LANES;
    if (span.is_measure_pass) {
        measure_window(span, blockIdx.x / column_group_count, column, threadIdx.x / LANES);
    } else if (column < span.width) {
        apply_levels(span, blockIdx.x / column_group_count, column, threadIdx.x / LANES);
    }
}
