// The synthesizer's kernels before and after the inverse FFTs. The host defines THREADS, and
// prepends kernels/portable/synthesis.h.

extern "C" __global__ void __launch_bounds__(THREADS)
    scatter_channels(const saw_synthesis_arguments arguments) {
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    const uint32_t row = index / arguments.channels;
    if (row < arguments.steps + arguments.depth - 1) {
        arguments.rows[index] = saw_load_synthesis_bin(&arguments, row, index % arguments.channels);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    unfold_rows(const saw_synthesis_arguments arguments) {
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    const uint32_t step = index / arguments.hop;
    if (step >= arguments.steps) {
        return;
    }
    const saw_cf32 *oldest = arguments.rows + step * arguments.channels +
                             (arguments.rotation + index) % arguments.channels;
    const float *taps = arguments.taps + index % arguments.hop;
    saw_cf32 sum = saw_complex(0, 0);
#pragma unroll 8
    for (uint32_t age = 0; age < arguments.depth; age++) {
        const saw_cf32 x = oldest[(arguments.depth - 1 - age) * arguments.channels];
        sum = saw_add(sum, saw_scale(x, taps[age * arguments.hop]));
    }
    saw_store_synthesis_sample(&arguments, index, sum);
}
