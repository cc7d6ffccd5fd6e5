// The same jobs in liquid-dsp, as the baseline on the CPU.
#include "apps/bench/bench.h"

#include <liquid/liquid.h>
#include <stdlib.h>

// The buffer fits in the caches, which favours liquid-dsp.
enum { BUFFER_SAMPLES = 1 << 16, INTERVAL_SAMPLES = 1 << 20, MIN_FILTER_BLOCK_SIZE = 512 };

typedef void step_function(void *object, float complex *input, float complex *output);

// Each step reads `consume` samples and writes at most `produce`.
static double time_steps(step_function *step, void *object, size_t consume, size_t produce) {
    const size_t buffer_step_count = BUFFER_SAMPLES / consume + 1;
    const size_t interval_step_count = INTERVAL_SAMPLES / consume + 1;
    float complex *input = malloc(buffer_step_count * (consume + produce) * sizeof *input);
    if (!input) {
        return 0;
    }
    float complex *output = input + buffer_step_count * consume;
    saw_bench_generate_noise((float *)input, 2 * buffer_step_count * consume);
    saw_bench_reading readings[SAW_BENCH_INTERVAL_COUNT + 1];
    for (size_t interval = 0; interval <= SAW_BENCH_INTERVAL_COUNT; interval++) {
        for (size_t i = 0, step_index = 0; i < interval_step_count; i++) {
            step(object, input + step_index * consume, output + step_index * produce);
            step_index = step_index + 1 < buffer_step_count ? step_index + 1 : 0;
        }
        readings[interval] = saw_bench_read_clocks(interval * interval_step_count * consume);
    }
    free(input);
    return saw_bench_compute_cpu_rate(readings, SAW_BENCH_INTERVAL_COUNT + 1);
}

static void run_critical_step(void *object, float complex *input, float complex *output) {
    firpfbch_crcf_analyzer_execute(object, input, output);
}

static void run_oversampled_step(void *object, float complex *input, float complex *output) {
    firpfbch2_crcf_execute(object, input, output);
}

static void run_filter_step(void *object, float complex *input, float complex *output) {
    fftfilt_crcf_execute(object, input, output);
}

double saw_measure_liquid_channelizer(const saw_bench *bench) {
    const unsigned channel_count = (unsigned)saw_bench_get_number(bench, "channels");
    const unsigned taps_per_channel = (unsigned)(bench->tap_count / channel_count);
    double rate = 0;
    if (bench->consume == channel_count) {
        firpfbch_crcf bank =
            firpfbch_crcf_create(LIQUID_ANALYZER, channel_count, taps_per_channel, bench->taps);
        rate = time_steps(run_critical_step, bank, channel_count, channel_count);
        firpfbch_crcf_destroy(bank);
    } else if (2 * bench->consume == channel_count && taps_per_channel % 2 == 0) {
        firpfbch2_crcf bank = firpfbch2_crcf_create(LIQUID_ANALYZER, channel_count,
                                                    taps_per_channel / 2, bench->taps);
        rate = time_steps(run_oversampled_step, bank, channel_count / 2, channel_count);
        firpfbch2_crcf_destroy(bank);
    }
    return rate;
}

double saw_measure_liquid_filter(const saw_bench *bench) {
    unsigned block_size = MIN_FILTER_BLOCK_SIZE;
    while (block_size + 1 < bench->tap_count) {
        block_size *= 2;
    }
    fftfilt_crcf filter = fftfilt_crcf_create(bench->taps, (unsigned)bench->tap_count, block_size);
    const double rate = time_steps(run_filter_step, filter, block_size, block_size);
    fftfilt_crcf_destroy(filter);
    return rate;
}
