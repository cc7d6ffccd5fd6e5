// dc_gate.h is prepended, and the host defines THREADS. A block processes one window of one column.

SAW_INLINE double sum_over_block(double value) {
    __shared__ double partial_sums[THREADS];
    __syncthreads();
    partial_sums[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            partial_sums[threadIdx.x] += partial_sums[threadIdx.x + half];
        }
    }
    return threadIdx.x == 0 ? partial_sums[0] : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    run_dc_gate_pass(const __grid_constant__ saw_dc_arguments arguments) {
    const saw_dc_column *column = &arguments.columns[blockIdx.x / arguments.count];
    const int64_t window = arguments.first + blockIdx.x % arguments.count;
    if (arguments.pass == SAW_DC_MEASURE) {
        const saw_dc_sums partial =
            saw_sum_dc_window(&arguments, column, window, threadIdx.x, THREADS);
        const saw_dc_sums total = {sum_over_block(partial.re), sum_over_block(partial.im),
                                   sum_over_block(partial.re_re), sum_over_block(partial.im_im),
                                   sum_over_block(partial.re_im)};
        if (threadIdx.x == 0) {
            saw_store_dc_window(&arguments, column, window, total);
        }
    } else if (arguments.pass == SAW_DC_MUTE) {
        saw_mute_dc_window(&arguments, column, window, threadIdx.x, THREADS);
    } else if (threadIdx.x == 0 && arguments.pass == SAW_DC_CLASSIFY) {
        saw_classify_dc_run(&arguments, column, window);
    } else if (threadIdx.x == 0) {
        saw_decide_dc_window(&arguments, column, window);
    }
}
