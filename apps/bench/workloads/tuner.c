// The job of `bandsaw bench` that tunes channels at arbitrary frequencies. Each bandwidth is half
// the channel rate, so a decimation of 2,400 corresponds to 12.5 kHz channels in 60 MS/s.
#include "apps/bench/bench.h"

// The filter of docs/reference/tuner.md, with its widths in cycles per output sample.
#define BANDWIDTH 0.5
#define TRANSITION_WIDTH (0.1 * BANDWIDTH)
#define BETA 13.0

static size_t get_delay_frames(void) {
    return (size_t)ceil(BETA / M_PI / TRANSITION_WIDTH);
}

static bool has_demodulator(const saw_bench *bench) {
    return saw_bench_has_value(bench, "demod", "fm");
}

// Returns an integer in Hz. The golden ratio spreads the channels over 90% of the band.
static double get_centre_frequency(const saw_bench *bench, size_t column) {
    const double band_fraction = 0.05 + 0.9 * fmod((double)column * 0.6180339887, 1);
    const bool is_complex = saw_bench_get_format(bench) & SAW_COMPLEX;
    return round(SAW_BENCH_RATE * (is_complex ? band_fraction - 0.5 : band_fraction / 2));
}

static void prepare(saw_bench *bench) {
    bench->consume = saw_bench_get_count(bench, "decimation");
    bench->history = (2 * get_delay_frames() + 1) * bench->consume;
}

static void build(const saw_bench *bench, saw_bench_chain *chain) {
    const size_t channel_count = saw_bench_get_count(bench, "channels");
    const double rate = SAW_BENCH_RATE / (double)bench->consume;
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < channel_count; i++) {
        g_string_append_printf(list, "%.0f:%.17g,", get_centre_frequency(bench, i),
                               BANDWIDTH * rate);
    }
    saw_bench_append_block(chain, "tuner");
    saw_bench_set_param(chain, "tune", "%s", list->str);
    saw_bench_set_param(chain, "rate", "%.17g", rate);
    if (has_demodulator(bench)) {
        saw_bench_append_block(chain, "fm_demod");
    }
}

// `time` counts output samples from the centre tap.
static double compute_impulse_response(double time) {
    const double angle = M_PI * (BANDWIDTH + TRANSITION_WIDTH) * time;
    const double complex root = csqrt(BETA * BETA - pow(M_PI * TRANSITION_WIDTH * time, 2));
    return (BANDWIDTH + TRANSITION_WIDTH) * (time == 0 ? 1 : sin(angle) / angle) *
           creal(csinh(root) / root) * BETA / sinh(BETA);
}

static double complex compute_tuned_sample(const saw_bench *bench, saw_bench_input input,
                                           uint64_t frame, size_t column) {
    const int64_t rate = (int64_t)SAW_BENCH_RATE;
    const int64_t frequency = (int64_t)get_centre_frequency(bench, column);
    const double decimation = (double)bench->consume;
    double complex sum = 0;
    for (size_t lag = 0; lag <= 2 * get_delay_frames() * bench->consume; lag++) {
        const uint64_t position = frame * bench->consume - lag;
        const double cycles = (double)((int64_t)position % rate * frequency % rate) / (double)rate;
        sum += input.samples[position - input.position] * cexp(-2 * I * M_PI * cycles) *
               compute_impulse_response((double)lag / decimation - (double)get_delay_frames());
    }
    return sum / decimation;
}

static double complex reference(const saw_bench *bench, saw_bench_input input, uint64_t frame,
                                size_t column) {
    const double complex sample = compute_tuned_sample(bench, input, frame, column);
    return has_demodulator(bench)
               ? carg(sample * conj(compute_tuned_sample(bench, input, frame - 1, column))) / M_PI
               : sample;
}

const saw_bench_kind saw_bench_tuner = {
    .name = "tuner",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("channels", "1000", 1, 1 << 16),
                                  SAW_BENCH_INTEGER("decimation", "4000", 16, 20000),
                                  SAW_BENCH_CHOICE("demod", "none", "none|fm"),
                                  {0}},
    .prepare = prepare,
    .build = build,
    .reference = reference,
};
