// The list of workloads of `bandsaw bench`, and the graphs and references of the basic ones.
#include "apps/bench/bench.h"

enum { MAX_SIZE = 1 << 20, CIRCULAR_TAP_COUNT = 16 };

#define CHAIN_GAIN 1.0625

static double complex get_input_sample(saw_bench_input input, uint64_t position) {
    return input.samples[position - input.position];
}

static double complex compute_twiddle(uint64_t power, size_t size) {
    return cexp(-2 * I * M_PI * (double)(power % size) / (double)size);
}

// copy and chain ----------------------------------------------------------------------------------

static void build_copy(const saw_bench *bench, saw_bench_chain *chain) {
    (void)bench;
    saw_bench_append_block(chain, "bench_copy");
}

static void build_chain(const saw_bench *bench, saw_bench_chain *chain) {
    for (size_t i = 0; i < saw_bench_get_count(bench, "blocks"); i++) {
        saw_bench_append_block(chain, "multiply");
        saw_bench_set_param(chain, "scale", "%g", CHAIN_GAIN);
    }
}

static double complex compute_scaled_sample(const saw_bench *bench, saw_bench_input input,
                                            uint64_t frame, size_t column) {
    (void)column;
    return get_input_sample(input, frame) * pow(CHAIN_GAIN, saw_bench_get_number(bench, "blocks"));
}

static const saw_bench_kind copy_kind = {
    .name = "copy",
    .params = (const saw_param[]){{0}},
    .build = build_copy,
    .reference = compute_scaled_sample,
};

static const saw_bench_kind chain_kind = {
    .name = "chain",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("blocks", "10", 1, 100), {0}},
    .build = build_chain,
    .reference = compute_scaled_sample,
};

// channelizer -------------------------------------------------------------------------------------

static bool has_real_input(const saw_bench *bench) {
    return !(saw_bench_get_format(bench) & SAW_COMPLEX);
}

static void prepare_channelizer(saw_bench *bench) {
    const size_t channel_count = saw_bench_get_count(bench, "channels");
    const size_t default_decimation =
        (size_t)fmax(1, (double)channel_count / saw_bench_get_number(bench, "oversample"));
    bench->consume = saw_bench_get_count(bench, "decimation")
                         ? saw_bench_get_count(bench, "decimation")
                         : default_decimation;
    bench->tap_count = channel_count * saw_bench_get_count(bench, "taps_per_channel");
    bench->history = bench->tap_count - 1;
}

static void build_channelizer(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, "channelizer");
    saw_bench_set_param(chain, "channels", "%zu", saw_bench_get_count(bench, "channels"));
    saw_bench_set_param(chain, "decimation", "%zu", bench->consume);
    saw_bench_set_param(chain, "taps", "%s", bench->taps_path);
    if (saw_bench_get_count(bench, "keep")) {
        const double spacing = SAW_BENCH_RATE / saw_bench_get_number(bench, "channels");
        saw_bench_set_param(chain, "select", "%.3f..%.3f", -spacing / 2,
                            (saw_bench_get_number(bench, "keep") - 0.5) * spacing);
    }
}

static double complex compute_channel_sample(const saw_bench *bench, saw_bench_input input,
                                             uint64_t frame, size_t column) {
    const size_t channel_count = saw_bench_get_count(bench, "channels");
    const bool starts_at_centre = has_real_input(bench) || saw_bench_get_count(bench, "keep");
    const size_t k = starts_at_centre ? column : column + channel_count - channel_count / 2;
    const uint64_t newest = frame * bench->consume;
    double complex sum = 0;
    for (size_t branch = 0; branch < channel_count; branch++) {
        double complex filtered = 0;
        for (size_t i = branch; i < bench->tap_count; i += channel_count) {
            filtered += bench->taps[i] * get_input_sample(input, newest - i);
        }
        sum += filtered * compute_twiddle((newest - branch) % channel_count * k, channel_count);
    }
    return sum;
}

const saw_bench_kind saw_bench_channelizer = {
    .name = "channelizer",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("channels", "1024", 2, MAX_SIZE),
                                  SAW_BENCH_NUMBER("oversample", "1", 1, MAX_SIZE),
                                  SAW_BENCH_INTEGER("decimation", "0", 0, MAX_SIZE),
                                  SAW_BENCH_INTEGER("taps_per_channel", "16", 1, 1 << 16),
                                  SAW_BENCH_INTEGER("keep", "0", 0, MAX_SIZE),
                                  {0}},
    .prepare = prepare_channelizer,
    .build = build_channelizer,
    .reference = compute_channel_sample,
    .measure_liquid = saw_measure_liquid_channelizer,
    .has_fft = true,
};

// filter ------------------------------------------------------------------------------------------

static void prepare_filter(saw_bench *bench) {
    bench->consume = saw_bench_get_count(bench, "decimation");
    bench->tap_count = saw_bench_get_count(bench, "taps");
    bench->history = bench->tap_count - 1;
}

static void build_filter(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, "filter");
    saw_bench_set_param(chain, "taps", "%s", bench->taps_path);
    saw_bench_set_param(chain, "decimation", "%zu", bench->consume);
}

static double complex compute_convolution(const saw_bench *bench, saw_bench_input input,
                                          uint64_t frame, size_t column) {
    (void)column;
    double complex sum = 0;
    for (size_t i = 0; i < bench->tap_count; i++) {
        sum += bench->taps[i] * get_input_sample(input, frame * bench->consume - i);
    }
    return sum;
}

static const saw_bench_kind filter_kind = {
    .name = "filter",
    .required_block = "filter",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("taps", "129", 1, MAX_SIZE),
                                  SAW_BENCH_INTEGER("decimation", "1", 1, 1 << 16),
                                  {0}},
    .prepare = prepare_filter,
    .build = build_filter,
    .reference = compute_convolution,
    .measure_liquid = saw_measure_liquid_filter,
    .has_fft = true,
};

// fft, and fft -> multiply -> ifft ----------------------------------------------------------------

static const saw_param fft_params[] = {SAW_BENCH_INTEGER("size", "1024", 2, MAX_SIZE), {0}};

static void prepare_fft(saw_bench *bench) {
    bench->consume = saw_bench_get_count(bench, "size");
    bench->lookahead = bench->consume - 1;
}

static void build_fft(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, "fft");
    saw_bench_set_param(chain, "size", "%zu", saw_bench_get_count(bench, "size"));
}

static double complex compute_fft_bin(const saw_bench *bench, saw_bench_input input, uint64_t frame,
                                      size_t column) {
    const size_t size = bench->consume;
    double complex sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += get_input_sample(input, frame * size + i) * compute_twiddle(i * column, size);
    }
    return sum;
}

static const saw_bench_kind fft_kind = {
    .name = "fft",
    .params = fft_params,
    .prepare = prepare_fft,
    .build = build_fft,
    .reference = compute_fft_bin,
    .has_fft = true,
};

static void prepare_convolution(saw_bench *bench) {
    const size_t size = saw_bench_get_count(bench, "size");
    bench->tap_count = size < CIRCULAR_TAP_COUNT ? size : CIRCULAR_TAP_COUNT;
    bench->history = bench->lookahead = size - 1;
}

static void build_convolution(const saw_bench *bench, saw_bench_chain *chain) {
    build_fft(bench, chain);
    saw_bench_append_block(chain, "multiply");
    saw_bench_set_param(chain, "taps", "%s", bench->taps_path);
    saw_bench_set_param(chain, "circular", "true");
    saw_bench_append_block(chain, "ifft");
}

static double complex compute_circular_convolution(const saw_bench *bench, saw_bench_input input,
                                                   uint64_t frame, size_t column) {
    (void)column;
    const size_t size = bench->lookahead + 1;
    const size_t row_offset = frame % size;
    double complex sum = 0;
    for (size_t i = 0; i < bench->tap_count; i++) {
        sum += bench->taps[i] *
               get_input_sample(input, frame - row_offset + (row_offset + size - i) % size);
    }
    return sum;
}

static const saw_bench_kind convolution_kind = {
    .name = "fft-multiply-ifft",
    .params = fft_params,
    .prepare = prepare_convolution,
    .build = build_convolution,
    .reference = compute_circular_convolution,
    .has_fft = true,
};

const saw_bench_kind *const saw_bench_kinds[] = {
    &copy_kind,
    &chain_kind,
    &saw_bench_channelizer,
    &saw_bench_fm,
    &filter_kind,
    &fft_kind,
    &convolution_kind,
    &saw_bench_tuner,
    &saw_bench_fft2d,
    &saw_bench_matrix,
    &saw_bench_scan,
    &saw_bench_correction,
    NULL,
};
