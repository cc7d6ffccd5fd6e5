// sample_codec.h and correction.h are prepended. The host defines THREADS, INPUT_TYPE, WIDTH,
// STEP_FRAMES, REMOVES_DC and CORRECTS_IQ.
typedef saw_correction_arguments Arguments;

constexpr int WARP = 32, WARPS = THREADS / WARP;
constexpr uint32_t SEGMENTS = STEP_FRAMES / SAW_SEGMENT_FRAMES;
constexpr int COMPONENT_BYTES = INPUT_TYPE & SAW_COMPONENT_BYTES;
static_assert(THREADS == SAW_IQ_PAIRS, "a thread computes one butterfly and one pair of bins");

template <int BYTES> struct Stored;
template <> struct Stored<1> { typedef uchar2 Type; };
template <> struct Stored<2> { typedef ushort2 Type; };
template <> struct Stored<4> { typedef uint2 Type; };

// One column of one step.
struct Samples {
    const Stored<COMPONENT_BYTES>::Type *first;

    __device__ Samples(const Arguments &a, size_t column, int64_t step)
        : first((const Stored<COMPONENT_BYTES>::Type *)a.input +
                (size_t)(step - a.first) * STEP_FRAMES * WIDTH + column) {
    }

    __device__ saw_cf32 operator[](uint32_t frame) const {
        const auto stored = first[(size_t)frame * WIDTH];
        return saw_complex(saw_decode(INPUT_TYPE, stored.x), saw_decode(INPUT_TYPE, stored.y));
    }
};

SAW_INLINE bool is_zero(saw_cf32 x) {
    return x.re == 0 && x.im == 0;
}

// The sample at `frame` must be zero.
__device__ __noinline__ bool is_in_gap(Samples samples, uint32_t frame) {
    uint32_t start = frame, end = frame + 1;
    while (start > 0 && end - start < SAW_MIN_GAP_FRAMES && is_zero(samples[start - 1])) {
        start--;
    }
    while (end < STEP_FRAMES && end - start < SAW_MIN_GAP_FRAMES && is_zero(samples[end])) {
        end++;
    }
    return saw_is_gap(start, end, STEP_FRAMES);
}

template <typename Value> SAW_INLINE Value sum_over_warp(Value value) {
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(~0U, value, distance);
    }
    return value;
}

// A warp processes one segment of one column. Lane i has the frames i, i + WARP, ...
struct Segment {
    static constexpr int LANE_FRAMES = SAW_SEGMENT_FRAMES / WARP;
    size_t column;
    int64_t step;
    uint32_t index, first_frame;
    saw_cf32 values[LANE_FRAMES];

    __device__ __forceinline__ Segment(const Arguments &a) {
        const size_t warp = (size_t)blockIdx.x * WARPS + threadIdx.x / WARP;
        column = warp % WIDTH;
        index = warp / WIDTH % SEGMENTS;
        step = a.first + warp / WIDTH / SEGMENTS;
        first_frame = index * SAW_SEGMENT_FRAMES + threadIdx.x % WARP;
    }

    __device__ __forceinline__ void load(const Arguments &a) {
        const Samples samples(a, column, step);
#pragma unroll
        for (int i = 0; i < LANE_FRAMES; i++) {
            values[i] = samples[first_frame + i * WARP];
        }
    }

    // Bit i is set if values[i] is in a gap.
    __device__ __forceinline__ uint32_t find_gaps(const Arguments &a) const {
        uint32_t zeros = 0;
#pragma unroll
        for (int i = 0; i < LANE_FRAMES; i++) {
            zeros |= (uint32_t)is_zero(values[i]) << i;
        }
        // A gap that overlaps the segment includes its first or last frame, or it includes a frame
        // of every lane in two consecutive rows of WARP frames.
        static_assert(SAW_MIN_GAP_FRAMES >= WARP, "a gap must span all lanes");
        uint32_t common_rows = zeros | zeros >> 1;
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            common_rows &= __shfl_xor_sync(~0U, common_rows, distance);
        }
        const uint32_t lane = threadIdx.x % WARP;
        const bool is_at_edge =
            (lane == 0 && zeros & 1) || (lane == WARP - 1 && zeros >> (LANE_FRAMES - 1));
        uint32_t gaps = 0;
        if (__any_sync(~0U, is_at_edge) || common_rows) {
            for (; zeros; zeros &= zeros - 1) {
                const int i = __ffs(zeros) - 1;
                gaps |= (uint32_t)is_in_gap(Samples(a, column, step), first_frame + i * WARP) << i;
            }
        }
        return gaps;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) measure_segments(const Arguments a) {
    Segment segment(a);
    if (segment.step >= a.first + a.count) {
        return;
    }
    segment.load(a);
    saw_moments sums = {};
#pragma unroll
    for (const saw_cf32 x : segment.values) {
        sums.sum = saw_add(sums.sum, x);
        if (CORRECTS_IQ) {
            sums.re_re += x.re * x.re;
            sums.im_im += x.im * x.im;
            sums.re_im += x.re * x.im;
        }
    }
    sums.sum = saw_complex(sum_over_warp(sums.sum.re), sum_over_warp(sums.sum.im));
    if (CORRECTS_IQ) {
        sums.re_re = sum_over_warp(sums.re_re);
        sums.im_im = sum_over_warp(sums.im_im);
        sums.re_im = sum_over_warp(sums.re_im);
    }
    const uint32_t gap_frames = sum_over_warp(__popc(segment.find_gaps(a)));
    sums.count = saw_are_moments_finite(&sums) ? SAW_SEGMENT_FRAMES - gap_frames : 0;
    if (threadIdx.x % WARP == 0) {
        saw_get_moments(&a, segment.column, segment.step)[segment.index] = sums;
    }
}

// A radix-2 FFT in place, whose input is in bit-reversed order.
SAW_INLINE void compute_fft(saw_cf32 *points) {
    for (int half = 1; half < SAW_SEGMENT_FRAMES; half *= 2) {
        const int k = threadIdx.x % half, index = (threadIdx.x - k) * 2 + k;
        saw_cf32 twiddle;
        sincospif(-(float)k / half, &twiddle.im, &twiddle.re);
        __syncthreads();
        const saw_cf32 even = points[index], odd = saw_mul(points[index + half], twiddle);
        points[index] = saw_add(even, odd);
        points[index + half] = saw_sub(even, odd);
    }
    __syncthreads();
}

// A block processes one column of one step.
extern "C" __global__ void __launch_bounds__(THREADS) analyse_steps(const Arguments a) {
    __shared__ saw_cf32 points[SAW_SEGMENT_FRAMES];
    __shared__ saw_iq_pair pairs[SAW_IQ_PAIRS];
    __shared__ saw_iq_band bands[SAW_IQ_BANDS];
    __shared__ float costs[SAW_IQ_BANDS];
    const size_t column = blockIdx.x % WIDTH;
    const int64_t step = a.first + blockIdx.x / WIDTH;
    const Samples samples(a, column, step);
    const int thread = threadIdx.x;
    if ((saw_get_key_step(&a, step) == step) != a.is_key_pass) {
        return;
    }
    if (!saw_needs_spectrum(&a, column, step)) {
        if (thread == 0) {
            saw_store_step_without_spectrum(&a, column, step);
        }
        return;
    }

    saw_iq_pair pair = {};
    uint32_t fft_count = 0;
    for (uint32_t index = 0; index < saw_count_ffts(&a, step); index++) {
        const int start = saw_find_fft_start(&a, column, step, index);
        if (start < 0) {
            continue;
        }
        const saw_cf32 mean = saw_get_fft_mean(&a, column, step, start);
        __syncthreads();
        for (uint32_t i = thread; i < SAW_SEGMENT_FRAMES; i += THREADS) {
            points[__brev(i) / (~0U / SAW_SEGMENT_FRAMES + 1)] =
                saw_scale(saw_sub(samples[start + i], mean), a.window[i].re);
        }
        compute_fft(points);
        saw_accumulate_pair(&pair, points[thread],
                            points[(SAW_SEGMENT_FRAMES - thread) % SAW_SEGMENT_FRAMES]);
        fft_count++;
    }
    pairs[thread] = pair;
    __syncthreads();
    if (thread < SAW_IQ_BANDS) {
        bands[thread].sums = saw_sum_band(pairs, thread);
    }
    __syncthreads();
    if (thread < SAW_IQ_BANDS) {
        saw_estimate_band(bands, thread, saw_sum_band_power(bands), fft_count);
    }
    __syncthreads();
    if (thread < SAW_IQ_BANDS) {
        float cost = 0;
        for (const saw_iq_band &band : bands) {
            cost += saw_get_band_cost(&band, bands[thread].estimate.image);
        }
        costs[thread] = cost;
    }
    __syncthreads();
    if (thread == 0) {
        saw_store_iq_step(&a, column, step, pairs, bands, costs);
    }
}

// A warp processes one column of one step.
extern "C" __global__ void __launch_bounds__(THREADS) estimate_coefficients(const Arguments a) {
    const size_t warp = (size_t)blockIdx.x * WARPS + threadIdx.x / WARP, column = warp % WIDTH;
    const int64_t step = a.first + warp / WIDTH;
    if (step >= a.first + a.count) {
        return;
    }
    saw_weighted_sum offset = {};
    if (REMOVES_DC) {
        offset = saw_sum_offset(&a, column, step, threadIdx.x % WARP, WARP);
        offset = {sum_over_warp(offset.re), sum_over_warp(offset.im), sum_over_warp(offset.weight)};
    }
    if (threadIdx.x % WARP == 0) {
        saw_store_coefficients(&a, column, step, offset, CORRECTS_IQ);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) correct_segments(const Arguments a) {
    Segment segment(a);
    if (segment.step >= a.first + a.count) {
        return;
    }
    segment.load(a);
    const saw_affine_map map = saw_get_affine_map(&a, segment.column, segment.step, segment.index);
    const bool has_gap =
        REMOVES_DC &&
        !saw_is_segment_complete(&saw_get_moments(&a, segment.column, segment.step)[segment.index]);
    const uint32_t gaps = has_gap ? segment.find_gaps(a) : 0;
    saw_cf32 *output =
        a.output + segment.column +
        ((size_t)(segment.step - a.first) * STEP_FRAMES + segment.first_frame) * WIDTH;
#pragma unroll
    for (int i = 0; i < Segment::LANE_FRAMES; i++) {
        const saw_cf32 x = segment.values[i];
        const saw_cf32 corrected = {
            SAW_CORRECT_COMPONENT(x.re, x.im, map.direct.re, map.crossed, map.bias.re),
            SAW_CORRECT_COMPONENT(x.im, x.re, map.direct.im, map.crossed, map.bias.im)};
        output[(size_t)i * WARP * WIDTH] = gaps >> i & 1 ? x : corrected;
    }
}
