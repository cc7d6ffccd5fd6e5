// y[t] = W x[t]. A thread block computes a tile of frames and outputs, and sums over the inputs in
// slices: it prefetches the next slice into shared memory while it multiplies the current one. The
// host defines INPUTS, OUTPUTS, CHUNK_INPUTS (per launch), DEPTH (inputs per slice), THREADS_X and
// THREADS_Y (threads along outputs and frames), THREAD_OUTPUTS and THREAD_FRAMES (per thread),
// MIN_RESIDENT_BLOCKS and TENSOR_CORES.

#define THREADS (THREADS_X * THREADS_Y)
#define TILE_OUTPUTS (THREADS_X * THREAD_OUTPUTS)
#define TILE_FRAMES (THREADS_Y * THREAD_FRAMES)
#define OUTPUT_TILE_COUNT ((OUTPUTS + TILE_OUTPUTS - 1) / TILE_OUTPUTS)
#define PITCH (DEPTH | 2) // an odd number of pairs, which avoids bank conflicts between rows
#define STAGE_SAMPLES ((TILE_FRAMES + TILE_OUTPUTS) * PITCH)

struct Arguments {
    const saw_cf32 *input, *weights;
    saw_cf32 *output;
    uint32_t frame_count;
    uint32_t first_input, end_input; // if first_input > 0, the sum is added to the output
};

struct __align__(16) Pair {
    saw_cf32 sample[2];
};

SAW_INLINE void start_copy(saw_cf32 *to, const saw_cf32 *from) {
#if __CUDA_ARCH__ >= 800
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(address), "l"(from));
#else
    *to = *from;
#endif
}

SAW_INLINE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// Copies ROWS x DEPTH values from a matrix of width INPUTS, zero-padded beyond `row_count` x
// `column_count`.
template <uint32_t ROWS>
SAW_INLINE void fetch_rows(saw_cf32 *to, const saw_cf32 *from, uint32_t row_count,
                           uint32_t column_count) {
    const uint32_t column = threadIdx.x % DEPTH, first = threadIdx.x / DEPTH;
    to += first * PITCH + column;
    from += (size_t)first * INPUTS + column;
#pragma unroll
    for (uint32_t row = 0; row < ROWS; row += THREADS / DEPTH) {
        if (ROWS % (THREADS / DEPTH) && first + row >= ROWS) {
            break;
        }
        if (first + row < row_count && column < column_count) {
            start_copy(to + row * PITCH, from + (size_t)row * INPUTS);
        } else {
            to[row * PITCH] = saw_complex(0, 0);
        }
    }
}

SAW_INLINE void fetch_slice(const Arguments &arguments, saw_cf32 *stage, uint32_t tile,
                            uint32_t input) {
    const uint32_t frame = tile / OUTPUT_TILE_COUNT * TILE_FRAMES;
    const uint32_t output = tile % OUTPUT_TILE_COUNT * TILE_OUTPUTS;
    if (frame < arguments.frame_count) {
        const uint32_t column_count = arguments.end_input - input;
        fetch_rows<TILE_FRAMES>(stage, arguments.input + (size_t)frame * INPUTS + input,
                                arguments.frame_count - frame, column_count);
        fetch_rows<TILE_OUTPUTS>(stage + TILE_FRAMES * PITCH,
                                 arguments.weights + (size_t)output * INPUTS + input,
                                 OUTPUTS - output, column_count);
    }
}

#if TENSOR_CORES
// Tensor cores use 11 significant bits of a factor. Each factor is therefore split into a high and
// a low part, and all partial products except low x low are summed.
struct Split {
    uint32_t high, low;
};

SAW_INLINE Split split_float(float value) {
    const uint32_t high = (__float_as_uint(value) + 0x1000) & ~0x1fff;
    return {high, __float_as_uint(value - __uint_as_float(high))};
}

// Adds the product of 16 frames x 8 inputs and 8 inputs x 8 outputs, distributed over a warp.
template <uint32_t Split::*X_PART, uint32_t Split::*WEIGHT_PART>
SAW_INLINE void add_tile(float (&sum)[4], const Split (&x)[4], const Split (&weight)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(x[0].*X_PART), "r"(x[1].*X_PART), "r"(x[2].*X_PART), "r"(x[3].*X_PART),
          "r"(weight[0].*WEIGHT_PART), "r"(weight[1].*WEIGHT_PART));
}

// Computes a b + c d. Tensor cores round towards zero, so the sum starts at 0, small terms first.
SAW_INLINE void sum_two_products(float (&sum)[4], const Split (&a)[4], const Split (&b)[2],
                                 const Split (&c)[4], const Split (&d)[2]) {
    add_tile<&Split::low, &Split::high>(sum, a, b);
    add_tile<&Split::high, &Split::low>(sum, a, b);
    add_tile<&Split::low, &Split::high>(sum, c, d);
    add_tile<&Split::high, &Split::low>(sum, c, d);
    add_tile<&Split::high, &Split::high>(sum, a, b);
    add_tile<&Split::high, &Split::high>(sum, c, d);
}

// Accumulates two frames and all outputs of a thread, over one input pair from each of 4 threads.
SAW_INLINE void multiply_pairs(saw_cf32 (*sums)[THREAD_OUTPUTS], Pair first, Pair second,
                               const Pair *weights) {
    Split re[4], im[4], negated_im[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        const saw_cf32 x = (i % 2 ? second : first).sample[i / 2];
        re[i] = split_float(x.re);
        im[i] = split_float(x.im);
        negated_im[i] = split_float(-x.im);
    }
#pragma unroll
    for (uint32_t j = 0; j < THREAD_OUTPUTS; j += 2) {
        const Pair weight = weights[j * THREADS_X * PITCH / 2];
        const Split weight_re[] = {split_float(weight.sample[0].re),
                                   split_float(weight.sample[1].re)};
        const Split weight_im[] = {split_float(weight.sample[0].im),
                                   split_float(weight.sample[1].im)};
        float sum_re[4] = {}, sum_im[4] = {};
        sum_two_products(sum_re, re, weight_re, negated_im, weight_im);
        sum_two_products(sum_im, re, weight_im, im, weight_re);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            sums[i / 2][j + i % 2].re += sum_re[i];
            sums[i / 2][j + i % 2].im += sum_im[i];
        }
    }
}

// THREADS_X is 4. The weights are permuted so that the sums have the layout that store_sums reads.
SAW_INLINE void multiply_slice(saw_cf32 (&sums)[THREAD_FRAMES][THREAD_OUTPUTS],
                               const saw_cf32 *stage) {
    const uint32_t group = threadIdx.x / THREADS_X;
    const uint32_t output = group % 8 / 2 + group % 2 * THREADS_X;
    const Pair *frames = (const Pair *)(stage + group * PITCH);
    const Pair *weights = (const Pair *)(stage + (TILE_FRAMES + output) * PITCH);
#pragma unroll 1 // unrolling would spill registers
    for (uint32_t iteration = 0; iteration < DEPTH / 8; iteration++) {
        const uint32_t pair = threadIdx.x % THREADS_X * (DEPTH / 8) + iteration;
#pragma unroll
        for (uint32_t i = 0; i < THREAD_FRAMES; i += 2) {
            multiply_pairs(sums + i, frames[i * THREADS_Y * PITCH / 2 + pair],
                           frames[(i + 1) * THREADS_Y * PITCH / 2 + pair], weights + pair);
        }
    }
}
#else
SAW_INLINE void add_product(saw_cf32 &sum, saw_cf32 x, saw_cf32 weight) {
    sum.re = fmaf(x.re, weight.re, sum.re);
    sum.im = fmaf(x.re, weight.im, sum.im);
    sum.re = fmaf(-x.im, weight.im, sum.re);
    sum.im = fmaf(x.im, weight.re, sum.im);
}

SAW_INLINE void multiply_slice(saw_cf32 (&sums)[THREAD_FRAMES][THREAD_OUTPUTS],
                               const saw_cf32 *stage) {
    const Pair *frames = (const Pair *)(stage + threadIdx.x / THREADS_X * PITCH);
    const Pair *weights = (const Pair *)(stage + (TILE_FRAMES + threadIdx.x % THREADS_X) * PITCH);
#pragma unroll
    for (uint32_t pair = 0; pair < DEPTH / 2; pair++) {
        Pair x[THREAD_FRAMES];
#pragma unroll
        for (uint32_t i = 0; i < THREAD_FRAMES; i++) {
            x[i] = frames[i * THREADS_Y * PITCH / 2 + pair];
        }
#pragma unroll
        for (uint32_t j = 0; j < THREAD_OUTPUTS; j++) {
            const Pair weight = weights[j * THREADS_X * PITCH / 2 + pair];
#pragma unroll
            for (uint32_t i = 0; i < 2 * THREAD_FRAMES; i++) {
                add_product(sums[i % THREAD_FRAMES][j],
                            x[i % THREAD_FRAMES].sample[i / THREAD_FRAMES],
                            weight.sample[i / THREAD_FRAMES]);
            }
        }
    }
}

#endif

SAW_INLINE void store_sums(const Arguments &arguments,
                           saw_cf32 (&sums)[THREAD_FRAMES][THREAD_OUTPUTS], uint32_t tile) {
    const uint32_t frame = tile / OUTPUT_TILE_COUNT * TILE_FRAMES + threadIdx.x / THREADS_X;
    const uint32_t output = tile % OUTPUT_TILE_COUNT * TILE_OUTPUTS + threadIdx.x % THREADS_X;
    saw_cf32 *first_output = arguments.output + (size_t)frame * OUTPUTS + output;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_FRAMES; i++) {
#pragma unroll
        for (uint32_t j = 0; j < THREAD_OUTPUTS; j++) {
            const saw_cf32 y = sums[i][j];
            if (frame + i * THREADS_Y < arguments.frame_count && output + j * THREADS_X < OUTPUTS) {
                saw_cf32 *to = first_output + (size_t)i * THREADS_Y * OUTPUTS + j * THREADS_X;
                *to = INPUTS > CHUNK_INPUTS && arguments.first_input ? saw_add(*to, y) : y;
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, MIN_RESIDENT_BLOCKS)
    multiply_matrix(const Arguments arguments) {
    extern __shared__ Pair shared[];
    saw_cf32 *stages = shared[0].sample;
    uint32_t stage = 0;
    fetch_slice(arguments, stages, blockIdx.x, arguments.first_input);
    for (uint32_t tile = blockIdx.x; tile / OUTPUT_TILE_COUNT * TILE_FRAMES < arguments.frame_count;
         tile += gridDim.x) {
        saw_cf32 sums[THREAD_FRAMES][THREAD_OUTPUTS] = {};
#pragma unroll 1
        for (uint32_t input = arguments.first_input; input < arguments.end_input; input += DEPTH) {
            const bool is_last = input + DEPTH >= arguments.end_input;
            wait_for_copies();
            fetch_slice(arguments, stages + (stage ^ 1) * STAGE_SAMPLES,
                        is_last ? tile + gridDim.x : tile,
                        is_last ? arguments.first_input : input + DEPTH);
            multiply_slice(sums, stages + stage * STAGE_SAMPLES);
            stage ^= 1;
        }
        store_sums(arguments, sums, tile);
    }
}
