// Test signals as functions of the position alone, for both devices.
#ifndef BANDSAW_KERNELS_PORTABLE_SIGNAL_GENERATOR_H
#define BANDSAW_KERNELS_PORTABLE_SIGNAL_GENERATOR_H

#ifndef __CUDACC_RTC__
#include "kernels/portable/sample_codec.h"
#endif

enum { SAW_NOISE, SAW_TONE, SAW_CHIRP };

typedef struct saw_signal {
    uint64_t key;          // the initial state of the noise generator
    uint64_t increment;    // of the phase, at position 0
    uint64_t acceleration; // half of the growth of `increment` per frame
    float amplitude;
} saw_signal;

typedef struct saw_signal_arguments {
    saw_signal signal;
    uint64_t position;
    size_t width, sample_count;
    void *output;
    unsigned long long *clipped_count;
} saw_signal_arguments;

// Returns element `index` of the SplitMix64 sequence that starts from `key`.
SAW_INLINE uint64_t saw_generate_random_bits(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15UL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9UL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebUL;
    return bits ^ bits >> 31;
}

// logf is a library call on the CPU, which would prevent vectorisation.
SAW_INLINE float saw_compute_logarithm(float x) {
    saw_bits bits;
    bits.single = x;
    const int32_t exponent = (int32_t)(bits.word - 0x3f3504f3U) >> 23; // mantissa 0.71 to 1.41
    bits.word -= (uint32_t)exponent << 23;
    const float s = (bits.single - 1) / (bits.single + 1);
    const float s_squared = s * s;
    return (float)exponent * 0.69314718F +
           2 * s * (1 + s_squared * (1.F / 3 + s_squared * (1.F / 5 + s_squared * (1.F / 7))));
}

// Gaussian, by the Box-Muller transform. `index` counts the samples of all columns.
SAW_INLINE saw_cf32 saw_generate_noise_sample(saw_signal signal, uint64_t index) {
    const uint64_t bits = saw_generate_random_bits(signal.key, index);
    const float uniform = ((float)(int32_t)(bits & 0x7fffffff) + 0.5F) * (1.F / 2147483648.F);
    return saw_scale(saw_phasor(bits), signal.amplitude * sqrtf(-saw_compute_logarithm(uniform)));
}

// A tone is a chirp whose `acceleration` is 0.
SAW_INLINE saw_cf32 saw_generate_chirp_sample(saw_signal signal, uint64_t position) {
    const uint64_t phase = position * (signal.increment + position * signal.acceleration);
    return saw_scale(saw_phasor(phase), signal.amplitude);
}

#endif
