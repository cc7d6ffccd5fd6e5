// Distinguishes a receiver's DC offset from a station in the channels that contain the receiver's
// centre frequency, for both devices. docs/guides/corrections.md describes the rules.
#ifndef BANDSAW_KERNELS_PORTABLE_DC_GATE_H
#define BANDSAW_KERNELS_PORTABLE_DC_GATE_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

enum { SAW_DC_COLUMNS_PER_PASS = 16, SAW_DC_BASELINE_RUNS = 4 };

// The passes over the windows of a batch, in order. Each reads the results of the previous one.
typedef enum saw_dc_pass {
    SAW_DC_MEASURE,
    SAW_DC_CLASSIFY,
    SAW_DC_DECIDE,
    SAW_DC_MUTE,
    SAW_DC_PASS_COUNT,
} saw_dc_pass;

// The class of the `run_windows` consecutive windows that end with a given one.
typedef enum saw_dc_run { SAW_DC_MIXED, SAW_DC_STEADY, SAW_DC_MODULATED } saw_dc_run;

// Statistics of one squelch window, after mixing the receiver's centre frequency to 0 Hz.
typedef struct saw_dc_window {
    saw_cf32 mean;
    float power;
    float variance;
    saw_dc_run run;
    bool is_collinear; // the samples vary along one axis, as with AM or low-deviation FM
    bool is_offset;    // the window contains only noise and the DC offset
} saw_dc_window;

typedef struct saw_dc_column {
    size_t index;
    saw_oscillator mixer;
    saw_dc_window *windows; // a ring, indexed by the window's number in the stream
} saw_dc_column;

// Window indices count from the start of the stream.
typedef struct saw_dc_arguments {
    const saw_cf32 *input; // the first frame of window `first`
    saw_cf32 *output;
    int64_t first, count;
    int64_t first_valid;    // earlier windows precede a retune, or were not measured
    int64_t first_baseline; // earlier windows may contain the offset from before a retune
    int64_t run_windows, memory_windows, hang_windows, ring_mask;
    size_t window_frames, width;
    float threshold, limit; // powers
    saw_dc_pass pass;
    saw_dc_column columns[SAW_DC_COLUMNS_PER_PASS];
} saw_dc_arguments;

typedef struct saw_dc_sums {
    double re, im, re_re, im_im, re_im;
} saw_dc_sums;

SAW_INLINE saw_dc_window *saw_get_dc_window(const saw_dc_arguments *arguments,
                                            const saw_dc_column *column, int64_t window) {
    return &column->windows[window & arguments->ring_mask];
}

SAW_INLINE size_t saw_get_dc_sample_index(const saw_dc_arguments *arguments,
                                          const saw_dc_column *column, int64_t window,
                                          size_t frame) {
    const size_t first_frame = (size_t)(window - arguments->first) * arguments->window_frames;
    return (first_frame + frame) * arguments->width + column->index;
}

// Sums every `stride`-th frame of the window, from `first_frame` on.
SAW_INLINE saw_dc_sums saw_sum_dc_window(const saw_dc_arguments *arguments,
                                         const saw_dc_column *column, int64_t window,
                                         size_t first_frame, size_t stride) {
    saw_dc_sums sums = {0, 0, 0, 0, 0};
    for (size_t frame = first_frame; frame < arguments->window_frames; frame += stride) {
        saw_cf32 x = arguments->input[saw_get_dc_sample_index(arguments, column, window, frame)];
        if (column->mixer.increment) {
            const uint64_t position = (uint64_t)window * arguments->window_frames + frame;
            x = saw_mul(x, saw_phasor(saw_phase_at(column->mixer, position)));
        }
        const double re = x.re, im = x.im;
        sums.re += re;
        sums.im += im;
        sums.re_re += re * re;
        sums.im_im += im * im;
        sums.re_im += re * im;
    }
    return sums;
}

SAW_INLINE void saw_store_dc_window(const saw_dc_arguments *arguments, const saw_dc_column *column,
                                    int64_t window, saw_dc_sums sums) {
    const double scale = 1 / (double)arguments->window_frames;
    const double re = sums.re * scale, im = sums.im * scale;
    const double re_variance = sums.re_re * scale - re * re;
    const double im_variance = sums.im_im * scale - im * im;
    const double covariance = sums.re_im * scale - re * im;
    const double variance = re_variance + im_variance;
    saw_dc_window *result = saw_get_dc_window(arguments, column, window);
    result->mean = saw_complex((float)re, (float)im);
    result->power = (float)((sums.re_re + sums.im_im) * scale);
    result->variance = (float)variance;
    // The magnitude of the pseudo-variance equals the variance if the samples lie on a line.
    result->is_collinear = hypot(re_variance - im_variance, 2 * covariance) > 0.75 * variance;
}

SAW_INLINE saw_dc_run saw_classify_dc_window(const saw_dc_arguments *arguments,
                                             const saw_dc_column *column, int64_t window) {
    const saw_dc_window *current = saw_get_dc_window(arguments, column, window);
    const saw_dc_window *previous =
        saw_get_dc_window(arguments, column, window - (window > arguments->first_valid));
    const float variation =
        current->variance + saw_power(saw_sub(current->mean, previous->mean)) / 2;
    // Noise is not collinear, so 30% AM on a carrier at the threshold can be recognised.
    if (variation > arguments->threshold ||
        (current->is_collinear && current->variance > arguments->threshold / 25)) {
        return SAW_DC_MODULATED;
    }
    // A gap has zero power, and a NaN fails the comparison.
    return variation <= arguments->threshold && current->power > 0 ? SAW_DC_STEADY : SAW_DC_MIXED;
}

// A run outlasts the transient that the offset causes in the channel filter at the edge of a gap.
SAW_INLINE void saw_classify_dc_run(const saw_dc_arguments *arguments, const saw_dc_column *column,
                                    int64_t window) {
    const int64_t start = window + 1 - arguments->run_windows;
    saw_dc_run run = start < arguments->first_valid
                         ? SAW_DC_MIXED
                         : saw_classify_dc_window(arguments, column, window);
    for (int64_t i = start; i < window && run != SAW_DC_MIXED; i++) {
        run = saw_classify_dc_window(arguments, column, i) == run ? run : SAW_DC_MIXED;
    }
    saw_get_dc_window(arguments, column, window)->run = run;
}

// Whether `window` contains the carrier of the station in `modulated`. AM has the same mean with
// and without modulation, and FM has the same power.
SAW_INLINE bool saw_has_same_carrier(const saw_dc_window *modulated, const saw_dc_window *window,
                                     float threshold) {
    const float distance = saw_power(saw_sub(window->mean, modulated->mean));
    return (modulated->is_collinear && distance < threshold / 2 + modulated->variance / 4) ||
           (modulated->variance > 0.45F * modulated->power &&
            window->power > modulated->power - 0.6F * modulated->variance);
}

// Summarises the latest modulated run in the memory. If there is none, the result matches no
// carrier. The power is averaged, since a carrier near the centre beats with the offset.
SAW_INLINE saw_dc_window saw_find_modulation(const saw_dc_arguments *arguments,
                                             const saw_dc_column *column, int64_t window) {
    saw_dc_window summary = {{0, 0}, 0, 0, SAW_DC_MIXED, false, false};
    for (int64_t end = window;
         end >= arguments->first_valid && window - end <= arguments->memory_windows;
         end -= arguments->run_windows) {
        if (saw_get_dc_window(arguments, column, end)->run != SAW_DC_MODULATED) {
            continue;
        }
        const int64_t start = end + 1 - arguments->run_windows;
        for (int64_t i = start; i <= end; i++) {
            const saw_dc_window *member = saw_get_dc_window(arguments, column, i);
            summary.power += member->power / (float)arguments->run_windows;
            summary.variance += member->variance / (float)arguments->run_windows;
        }
        // The last windows of the run may contain the end of the transmission.
        summary.mean = saw_get_dc_window(arguments, column, start)->mean;
        summary.is_collinear = saw_get_dc_window(arguments, column, start)->is_collinear;
        break;
    }
    return summary;
}

// Two estimates of the idle channel, or NULLs. A weak carrier in antiphase with the offset lowers
// the power, so the weakest window alone is not reliable.
typedef struct saw_dc_baselines {
    const saw_dc_window *weakest, *oldest;
} saw_dc_baselines;

// Searches the windows that do not contain the carrier of `modulated` and whose mean is constant
// for several runs. The mean of a carrier that is a few Hz from the centre is not.
SAW_INLINE saw_dc_baselines saw_find_dc_baselines(const saw_dc_arguments *arguments,
                                                  const saw_dc_column *column, int64_t window,
                                                  const saw_dc_window *modulated) {
    saw_dc_baselines baselines = {0, 0};
    const saw_dc_window *candidate = 0;
    int constant_runs = 0;
    for (int64_t i = window;
         i >= arguments->first_baseline && window - i <= arguments->memory_windows;
         i -= arguments->run_windows) {
        const saw_dc_window *earlier = saw_get_dc_window(arguments, column, i);
        if (earlier->run != SAW_DC_STEADY) {
            candidate = 0;
        } else if (!candidate ||
                   saw_power(saw_sub(earlier->mean, candidate->mean)) > arguments->threshold / 4) {
            candidate = earlier;
            constant_runs = 1;
        } else if (++constant_runs == SAW_DC_BASELINE_RUNS &&
                   candidate->power <= arguments->limit &&
                   !saw_has_same_carrier(modulated, candidate, arguments->threshold)) {
            baselines.oldest = candidate;
            if (!baselines.weakest || candidate->power < baselines.weakest->power) {
                baselines.weakest = candidate;
            }
        }
    }
    return baselines;
}

// At the edge of a gap the mean differs from the baseline, but the power does not rise.
SAW_INLINE bool saw_exceeds_baseline(const saw_dc_window *window, const saw_dc_window *baseline,
                                     float threshold) {
    return window->variance + saw_power(saw_sub(window->mean, baseline->mean)) > threshold &&
           (window->run == SAW_DC_STEADY || window->power > 1.2F * baseline->power);
}

SAW_INLINE bool saw_contains_station(const saw_dc_arguments *arguments, const saw_dc_column *column,
                                     int64_t window) {
    const saw_dc_window *current = saw_get_dc_window(arguments, column, window);
    if (!(current->power <= arguments->limit)) {
        return true;
    }
    if (current->power <= arguments->threshold) {
        return false;
    }
    if (current->run == SAW_DC_MODULATED) {
        return true;
    }
    const saw_dc_window modulated = saw_find_modulation(arguments, column, window);
    if (saw_has_same_carrier(&modulated, current, arguments->threshold)) {
        return true;
    }
    const saw_dc_baselines baselines = saw_find_dc_baselines(arguments, column, window, &modulated);
    return baselines.weakest &&
           saw_exceeds_baseline(current, baselines.weakest, arguments->threshold) &&
           saw_exceeds_baseline(current, baselines.oldest, arguments->threshold);
}

SAW_INLINE void saw_decide_dc_window(const saw_dc_arguments *arguments, const saw_dc_column *column,
                                     int64_t window) {
    saw_get_dc_window(arguments, column, window)->is_offset =
        !saw_contains_station(arguments, column, window);
}

// Zeroes every `stride`-th output frame from `first_frame` on, unless a station has exceeded the
// threshold within the hang time.
SAW_INLINE void saw_mute_dc_window(const saw_dc_arguments *arguments, const saw_dc_column *column,
                                   int64_t window, size_t first_frame, size_t stride) {
    for (int64_t i = window; i >= arguments->first_valid && window - i <= arguments->hang_windows;
         i--) {
        const saw_dc_window *earlier = saw_get_dc_window(arguments, column, i);
        if (!earlier->is_offset && earlier->power > arguments->threshold) {
            return;
        }
    }
    for (size_t frame = first_frame; frame < arguments->window_frames; frame += stride) {
        arguments->output[saw_get_dc_sample_index(arguments, column, window, frame)] =
            saw_complex(0, 0);
    }
}

#endif
