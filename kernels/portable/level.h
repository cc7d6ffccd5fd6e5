// Per-sample level measurement, gating and scaling, for both devices. `mode` must be a compile-time
// constant at each call.
#ifndef BANDSAW_KERNELS_PORTABLE_LEVEL_H
#define BANDSAW_KERNELS_PORTABLE_LEVEL_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

typedef enum saw_level_mode {
    SAW_LEVEL_GATE,       // complex samples pass while the power exceeds a threshold
    SAW_LEVEL_REAL_GATE,  // the same for real samples
    SAW_LEVEL_ENVELOPE,   // the magnitude minus the carrier level
    SAW_LEVEL_MODULATION, // that difference divided by the carrier level
    SAW_LEVEL_AGC,        // real samples divided by their level
} saw_level_mode;

// The kernel arguments for one call of work().
typedef struct saw_level_span {
    const float *measured; // the oldest frame of the first window
    const float *input;    // the input frame of the first output frame
    float *output;
    float *levels; // [window][column]
    const float *weights;
    size_t width, step, length, hold; // as in saw_level
    float threshold;
    bool is_squelched;    // exact zeros are preserved
    bool is_measure_pass; // the first of the GPU's two passes
} saw_level_span;

SAW_INLINE bool saw_is_gate(saw_level_mode mode) {
    return mode == SAW_LEVEL_GATE || mode == SAW_LEVEL_REAL_GATE;
}

SAW_INLINE bool saw_is_level_input_complex(saw_level_mode mode) {
    return mode != SAW_LEVEL_REAL_GATE && mode != SAW_LEVEL_AGC;
}

SAW_INLINE saw_cf32 saw_level_load(saw_level_mode mode, const float *samples, size_t index) {
    if (!saw_is_level_input_complex(mode)) {
        return saw_complex(samples[index], 0);
    }
    const saw_cf32 *sample = (const saw_cf32 *)samples + index;
    return saw_complex(sample->re, sample->im);
}

SAW_INLINE float saw_compute_level(saw_level_mode mode, saw_cf32 x) {
    return saw_is_gate(mode)       ? saw_power(x)
           : mode == SAW_LEVEL_AGC ? fabsf(x.re)
                                   : sqrtf(saw_power(x));
}

// Ignores a `level` that is NaN.
SAW_INLINE float saw_get_max_level(float peak, float level) {
    return level > peak ? level : peak;
}

// Clamps to +-`limit`: an impulse too short to raise the level would far exceed full scale.
SAW_INLINE float saw_normalise_by_level(float value, float level, float limit) {
    const float ratio = level > 0 ? value / level : 0;
    return ratio > limit ? limit : ratio < -limit ? -limit : ratio;
}

SAW_INLINE float saw_compute_audio_sample(saw_level_mode mode, saw_cf32 x, float level,
                                          bool is_squelched) {
    if (mode == SAW_LEVEL_AGC) {
        return saw_normalise_by_level(0.159154943F * x.re, level,
                                      0.99F); // a tone peaks at a quarter
    }
    const float magnitude = saw_compute_level(mode, x);
    const float envelope = is_squelched && magnitude == 0 ? 0 : magnitude - level;
    // Full modulation maps to 0.5. The limit leaves headroom for the audio filter's overshoot.
    return mode == SAW_LEVEL_ENVELOPE ? envelope
                                      : saw_normalise_by_level(0.5F * envelope, level, 0.7F);
}

// Computes output `index`. Its level is interpolated from `before` to `after` by `fraction`.
SAW_INLINE void saw_apply_level(saw_level_mode mode, const saw_level_span *span, size_t index,
                                float before, float after, float fraction) {
    if (!saw_is_gate(mode)) {
        span->output[index] =
            saw_compute_audio_sample(mode, saw_level_load(mode, span->input, index),
                                     before + (after - before) * fraction, span->is_squelched);
        return;
    }
    const saw_cf32 x = saw_level_load(mode, span->input, index);
    const bool is_open = after > span->threshold;
    if (mode == SAW_LEVEL_GATE) {
        saw_cf32 *output = (saw_cf32 *)span->output + index;
        output->re = is_open ? x.re : 0;
        output->im = is_open ? x.im : 0;
    } else {
        span->output[index] = is_open ? x.re : 0;
    }
}

#endif
