// Compares the output of a timed run with the job's float64 reference.
#include "apps/bench/bench.h"

#include <stdlib.h>

// The number of samples verified per window is limited by MULTIPLICATION_BUDGET.
enum { MULTIPLICATION_BUDGET = 1 << 19, MIN_CHECK_COUNT = 2, MAX_CHECK_COUNT = 1024 };

void saw_bench_generate_noise(float *values, size_t count) {
    unsigned short seed[] = {1, 2, 3};
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(2 * erand48(seed) - 1);
    }
}

static double decode_component(saw_type type, const char *stored, size_t index) {
    switch (type & ~SAW_COMPLEX) {
    case SAW_U8:
        return (((const uint8_t *)stored)[index] - 128) / 128.;
    case SAW_S8:
        return ((const int8_t *)stored)[index] / 128.;
    case SAW_S16:
        return ((const int16_t *)stored)[index] / 32768.;
    default:
        return ((const float *)stored)[index];
    }
}

static double complex decode_sample(const saw_bench_probe *probe, size_t window, size_t index) {
    const saw_type type = probe->stream.type;
    index += window * probe->window_frames * probe->stream.width;
    if (!(type & SAW_COMPLEX)) {
        return decode_component(type, probe->captured, index);
    }
    return decode_component(type, probe->captured, 2 * index) +
           I * decode_component(type, probe->captured, 2 * index + 1);
}

double saw_bench_compute_error(const saw_bench *bench, const saw_bench_probe *input,
                               const saw_bench_probe *output) {
    const size_t window_samples = input->window_frames * bench->width;
    double complex *samples = malloc(window_samples * sizeof *samples);
    if (!samples) {
        return NAN;
    }
    const size_t width = output->stream.width;
    const size_t default_check_count =
        MIN_CHECK_COUNT + MULTIPLICATION_BUDGET / (bench->history + bench->lookahead + 1);
    const size_t check_count =
        MIN(bench->check_count ? bench->check_count : default_check_count, MAX_CHECK_COUNT);
    const double quantisation_error = output->stream.type == SAW_S16 ? 0.5 / 32768 : 0;
    unsigned short seed[] = {4, 5, 6};
    double error = 0;
    double power = 0;
    for (size_t window = 0; window < SAW_BENCH_WINDOW_COUNT; window++) {
        for (size_t i = 0; i < window_samples; i++) {
            samples[i] = decode_sample(input, window, i);
        }
        const saw_bench_input input_window = {samples, input->window_starts[window] * bench->width};
        for (size_t check = 0; check < check_count; check++) {
            const size_t index = (size_t)nrand48(seed) % (output->window_frames * width);
            const double complex expected = bench->kind->reference(
                bench, input_window, output->window_starts[window] + index / width, index % width);
            error += pow(
                fdim(cabs(decode_sample(output, window, index) - expected), quantisation_error), 2);
            power += pow(cabs(expected), 2);
        }
    }
    free(samples);
    return sqrt(error / power);
}
