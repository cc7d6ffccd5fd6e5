// Filter design. Frequencies are in cycles per sample, and attenuations in dB.
#ifndef BANDSAW_OPS_FILTER_DESIGN_H
#define BANDSAW_OPS_FILTER_DESIGN_H

#include <bandsaw/sample.h>

// Outside this range, Kaiser's formulas or single precision are too inaccurate.
#define SAW_MIN_ATTENUATION 20
#define SAW_MAX_ATTENUATION 120

typedef struct saw_taps {
    const void *values; // float, or saw_cf32 if `is_complex`
    size_t count;
    bool is_complex;
} saw_taps;

SAW_INLINE saw_cf32 saw_get_tap(saw_taps taps, size_t index) {
    return taps.is_complex ? ((const saw_cf32 *)taps.values)[index]
                           : saw_complex(((const float *)taps.values)[index], 0);
}

// Returns the power-weighted mean group delay in samples: (count - 1) / 2 for linear phase.
double saw_get_group_delay(saw_taps taps);

// Returns the product of tap count and transition width at which a Kaiser low-pass is guaranteed to
// reach `attenuation`.
double saw_get_kaiser_product(double attenuation);
// The inverse of saw_get_kaiser_product.
double saw_get_kaiser_attenuation(double product);

// Designs a low-pass with unit gain at 0 Hz and its transition band centred on `cutoff`.
void saw_design_kaiser_lowpass(float *taps, size_t count, double cutoff, double attenuation);
// Returns the stopband edge of that filter.
double saw_get_kaiser_stop_edge(size_t count, double cutoff, double attenuation);

typedef enum saw_window {
    SAW_WINDOW_NONE,
    SAW_WINDOW_HANN,
    SAW_WINDOW_HAMMING,
    SAW_WINDOW_BLACKMAN,
    SAW_WINDOW_BLACKMAN_HARRIS,
    SAW_WINDOW_FLAT_TOP,
} saw_window;
#define SAW_WINDOW_CHOICES "none|hann|hamming|blackman|blackmanharris|flattop"

// Computes the periodic form of `window`, like scipy.signal.get_window.
void saw_fill_window(float *weights, size_t size, saw_window window);

// Returns the phase increment per sample, in the units of saw_phasor.
uint64_t saw_compute_phase_increment(double frequency, double rate);
// Likewise, for a phase that is computed from the position in a stream.
saw_oscillator saw_create_oscillator(double frequency, double rate);

// Returns the smallest `min` times a power of two that is at least the lesser of `value` and `max`.
size_t saw_round_up_to_power_of_two(double value, size_t min, size_t max);

#endif
