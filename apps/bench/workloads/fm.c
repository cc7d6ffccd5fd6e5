// The job of `bandsaw bench` that demodulates every channel. With open=N, a squelch passes one
// channel in N. The audio has 16 bits, except on ZeroMQ.
#include "apps/bench/bench.h"

enum {
    TAPS_PER_DECIMATION = 54, // as in the filter that resample designs
    SQUELCH_WINDOW = 125,     // frames, as by default at 25 kS/s
    SQUELCH_HANG = 500,
    OPEN_CHECK_COUNT = 3, // samples of open channels to verify per window, on average
};

static size_t get_audio_decimation(const saw_bench *bench) {
    return saw_bench_get_count(bench, "audio_decimation");
}

static size_t count_audio_taps(const saw_bench *bench) {
    return get_audio_decimation(bench) > 1 ? get_audio_decimation(bench) * TAPS_PER_DECIMATION : 1;
}

// Random, small enough to avoid clipping, and exact in a few decimal digits.
static double get_audio_tap(const saw_bench *bench, size_t index) {
    return get_audio_decimation(bench) > 1 ? roundf(bench->taps[index % bench->tap_count] * 4) / 128
                                           : 1;
}

// The input is noise, so the closed channels are attenuated by 120 dB.
static double get_channel_gain(const saw_bench *bench, size_t column) {
    const size_t open_stride = saw_bench_get_count(bench, "open");
    return open_stride == 0 || column % open_stride == 0 ? 1 : 1e-6;
}

static saw_bench get_channelizer_job(const saw_bench *bench) {
    saw_bench channelizer_job = *bench;
    channelizer_job.consume /= get_audio_decimation(bench);
    return channelizer_job;
}

static void prepare(saw_bench *bench) {
    saw_bench_channelizer.prepare(bench);
    bench->history += count_audio_taps(bench) * bench->consume;
    bench->consume *= get_audio_decimation(bench);
    bench->check_count = OPEN_CHECK_COUNT * saw_bench_get_count(bench, "open");
}

static void set_list(const saw_bench *bench, saw_bench_chain *chain, const char *param,
                     size_t count, double (*get_value)(const saw_bench *, size_t)) {
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_string_append_printf(list, "%s%g", i ? "," : "", get_value(bench, i));
    }
    saw_bench_set_param(chain, param, "%s", list->str);
}

static void build(const saw_bench *bench, saw_bench_chain *chain) {
    const saw_bench channelizer_job = get_channelizer_job(bench);
    const double rate = SAW_BENCH_RATE / (double)channelizer_job.consume;
    const bool is_zmq_output = saw_bench_has_value(bench, "to", "zmq");
    saw_bench_channelizer.build(&channelizer_job, chain);
    if (saw_bench_get_number(bench, "open") > 0) {
        if (is_zmq_output) {
            saw_graph_refuse(chain->graph, "with open > 0 the squelch drops samples, but to=zmq "
                                           "counts every sample; use to=host");
        }
        saw_bench_append_block(chain, "multiply");
        set_list(bench, chain, "response", saw_bench_get_count(bench, "channels"),
                 get_channel_gain);
        saw_bench_append_block(chain, "squelch");
        saw_bench_set_param(chain, "threshold", "-35");
        saw_bench_set_param(chain, "window", "%g", SQUELCH_WINDOW / rate);
        saw_bench_set_param(chain, "hang", "%g", SQUELCH_HANG / rate);
    }
    saw_bench_append_block(chain, "fm_demod");
    if (get_audio_decimation(bench) > 1) {
        saw_bench_append_block(chain, "resample");
        saw_bench_set_param(chain, "rate", "%.17g", SAW_BENCH_RATE / (double)bench->consume);
        set_list(bench, chain, "taps", count_audio_taps(bench), get_audio_tap);
    }
    if (!is_zmq_output) {
        saw_bench_append_block(chain, "convert");
        saw_bench_set_param(chain, "format", "s16");
    }
}

static double complex compute_audio_sample(const saw_bench *bench, saw_bench_input input,
                                           uint64_t frame, size_t column) {
    if (get_channel_gain(bench, column) < 1) {
        return 0;
    }
    const saw_bench channelizer_job = get_channelizer_job(bench);
    const uint64_t newest = frame * get_audio_decimation(bench);
    double complex current =
        saw_bench_channelizer.reference(&channelizer_job, input, newest, column);
    double sum = 0;
    for (size_t i = 0; i < count_audio_taps(bench); i++) {
        const double complex previous =
            saw_bench_channelizer.reference(&channelizer_job, input, newest - i - 1, column);
        sum += get_audio_tap(bench, i) * carg(current * conj(previous)) / M_PI;
        current = previous;
    }
    return sum;
}

const saw_bench_kind saw_bench_fm = {
    .name = "fm",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("channels", "192", 8, 1 << 16),
                                  SAW_BENCH_NUMBER("oversample", "1", 1, 8),
                                  SAW_BENCH_INTEGER("taps_per_channel", "16", 1, 256),
                                  SAW_BENCH_INTEGER("open", "0", 0, 100),
                                  SAW_BENCH_INTEGER("audio_decimation", "1", 1, 16),
                                  {0}},
    .prepare = prepare,
    .build = build,
    .reference = compute_audio_sample,
};
