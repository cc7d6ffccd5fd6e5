#include "blocks/ops/filter_design.h"

#include <liquid/liquid.h>

// Kaiser's empirical formulas can miss the attenuation by a few dB, so designs add this margin.
static const double margin_db = 5;

double saw_get_group_delay(saw_taps taps) {
    const double middle = (double)(taps.count - 1) / 2;
    double energy = 0;
    double moment = 0;
    // Mirrored taps are paired, so that the moments of a symmetric filter cancel exactly.
    for (size_t i = 0; i < taps.count; i++) {
        const double power = saw_power(saw_get_tap(taps, i));
        energy += power;
        moment +=
            (power - saw_power(saw_get_tap(taps, taps.count - 1 - i))) * ((double)i - middle) / 2;
    }
    return isnormal(energy) ? middle + moment / energy : middle;
}

double saw_get_kaiser_product(double attenuation) {
    return (attenuation + margin_db - 7.95) / 14.36;
}

double saw_get_kaiser_attenuation(double product) {
    return 14.36 * product + 7.95 - margin_db;
}

// If the passband is narrower than the window's main lobe, the side lobes are not averaged out.
static bool is_narrower_than_main_lobe(size_t count, double cutoff, double attenuation) {
    return 2 * cutoff * (double)count < saw_get_kaiser_product(attenuation);
}

static double get_window_beta(size_t count, double cutoff, double attenuation) {
    if (is_narrower_than_main_lobe(count, cutoff, attenuation)) {
        return 0.12438 * (attenuation + margin_db + 6.3); // Kaiser and Schafer's fit for side lobes
    }
    return kaiser_beta_As((float)(attenuation + margin_db));
}

double saw_get_kaiser_stop_edge(size_t count, double cutoff, double attenuation) {
    if (is_narrower_than_main_lobe(count, cutoff, attenuation)) {
        const double lobe = hypot(get_window_beta(count, cutoff, attenuation) / M_PI, 1);
        return cutoff + lobe / (double)count;
    }
    return cutoff + saw_get_kaiser_product(attenuation) / 2 / (double)count;
}

// liquid-dsp takes 5 us per point of a window. The window is smooth, so cubic interpolation between
// a few knots is accurate to single precision.
enum { INTERVAL_COUNT = 128 };

// `position` is 0 at the edge of the window and INTERVAL_COUNT at its centre.
static double interpolate_window(const double *knots, double position) {
    const int first = position < 1 ? 0 : (int)position - 1;
    const double t = position - first;
    const double *y = knots + first;
    return (t - 2) * (t - 3) * (y[1] * t * 3 - y[0] * (t - 1)) * (1. / 6) +
           t * (t - 1) * (y[3] * (t - 2) - y[2] * (t - 3) * 3) * (1. / 6);
}

void saw_design_kaiser_lowpass(float *taps, size_t count, double cutoff, double attenuation) {
    const float beta = (float)get_window_beta(count, cutoff, attenuation);
    double knots[INTERVAL_COUNT + 3];
    // liquid-dsp's Kaiser window function has a different name and width in version 1.3.
    const float peak = liquid_besseli0f(beta);
    for (unsigned i = 0; i < INTERVAL_COUNT + 3; i++) {
        const float centre_offset = (float)i / INTERVAL_COUNT - 1;
        knots[i] = liquid_besseli0f(beta * sqrtf(1 - centre_offset * centre_offset)) / peak;
    }
    // The window extends half a sample past the outer taps, so its shape is independent of `count`.
    const double intervals_per_tap = 2. * INTERVAL_COUNT / (double)count;
    const double angle = 2 * M_PI * cutoff;
    const double step_cosine = cos(angle);
    const double step_sine = sin(angle);
    double time = count % 2 ? 0 : 0.5;
    double cosine = cos(angle * time);
    double sine = sin(angle * time);
    double sum = 0;
    for (size_t i = count / 2; i < count; i++) {
        const double window = interpolate_window(knots, INTERVAL_COUNT - time * intervals_per_tap);
        const double tap = window * (time > 0 ? sine / (angle * time) : 1);
        taps[i] = (float)tap;
        sum += time > 0 ? 2 * tap : tap;
        const double next_sine = sine * step_cosine + cosine * step_sine;
        cosine = cosine * step_cosine - sine * step_sine;
        sine = next_sine;
        time++;
    }
    const double gain = 1 / sum;
    for (size_t i = count / 2; i < count; i++) {
        taps[count - 1 - i] = taps[i] = (float)(taps[i] * gain);
    }
}

// The coefficients of liquid-dsp's Hamming and flat-top windows differ from NumPy's and SciPy's.
void saw_fill_window(float *weights, size_t size, saw_window window) {
    static const double cosines[][5] = {
        [SAW_WINDOW_HANN] = {0.5, -0.5},
        [SAW_WINDOW_HAMMING] = {0.54, -0.46},
        [SAW_WINDOW_BLACKMAN] = {0.42, -0.5, 0.08},
        [SAW_WINDOW_BLACKMAN_HARRIS] = {0.35875, -0.48829, 0.14128, -0.01168},
        [SAW_WINDOW_FLAT_TOP] = {0.21557895, -0.41663158, 0.277263158, -0.083578947, 0.006947368},
    };
    const double *a = cosines[window];
    for (size_t i = 0; i < size; i++) {
        if (window == SAW_WINDOW_NONE || size == 1) {
            weights[i] = 1;
            continue;
        }
        const double cos_x = cos(2 * M_PI * (double)i / (double)size);
        const double cos_2x = 2 * cos_x * cos_x - 1;
        weights[i] = (float)(a[0] + a[1] * cos_x + a[2] * cos_2x + a[3] * cos_x * (2 * cos_2x - 1) +
                             a[4] * (2 * cos_2x * cos_2x - 1));
    }
}

uint64_t saw_compute_phase_increment(double frequency, double rate) {
    const long double cycles = fmodl(fabs(frequency), rate) / rate;
    const uint64_t increment = (uint64_t)fminl(roundl(ldexpl(cycles, 64)), (long double)UINT64_MAX);
    return frequency < 0 ? -increment : increment;
}

saw_oscillator saw_create_oscillator(double frequency, double rate) {
    const uint64_t increment = saw_compute_phase_increment(frequency, rate);
    const uint64_t increment_per_2_32 =
        saw_compute_phase_increment(ldexp(fmod(frequency, rate), 32), rate);
    return (saw_oscillator){increment, increment_per_2_32 - (increment << 32)};
}

size_t saw_round_up_to_power_of_two(double value, size_t min, size_t max) {
    while (min < max && (double)min < value) {
        min *= 2;
    }
    return min;
}
