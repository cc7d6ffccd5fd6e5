// Level measurement on the CPU. A vector holds adjacent columns or, if there is one column,
// adjacent frames.
#include "blocks/ops/level.h"

#include <string.h>

enum { VECTOR_FLOATS = 16 };

SAW_INLINE float get_weighted_level(saw_level_mode mode, const saw_level_span *span, size_t frame,
                                    size_t index) {
    return span->weights[frame] *
           saw_compute_level(mode, saw_level_load(mode, span->measured, index));
}

SAW_INLINE void measure_along(saw_level_mode mode, const saw_level_span *span, size_t window) {
    const size_t start = window * span->step;
    double total = 0;
    size_t frame = 0;
    while (frame + VECTOR_FLOATS <= span->length) {
        float partial_sums[VECTOR_FLOATS] = {0};
        for (size_t n = 0; n < SAW_LEVEL_PARTIAL_SUM_TERMS && frame + VECTOR_FLOATS <= span->length;
             n++) {
            for (size_t i = 0; i < VECTOR_FLOATS; i++) {
                partial_sums[i] += get_weighted_level(mode, span, frame + i, start + frame + i);
            }
            frame += VECTOR_FLOATS;
        }
        for (size_t i = 0; i < VECTOR_FLOATS; i++) {
            total += partial_sums[i];
        }
    }
    for (; frame < span->length; frame++) {
        total += get_weighted_level(mode, span, frame, start + frame);
    }
    span->levels[window] = (float)total;
}

SAW_INLINE void measure_across(saw_level_mode mode, const saw_level_span *span, size_t window,
                               float *partial_sums) {
    const size_t width = span->width;
    float *total = span->levels + window * width;
    memset(total, 0, width * sizeof *total);
    for (size_t first = 0; first < span->length; first += SAW_LEVEL_PARTIAL_SUM_TERMS) {
        memset(partial_sums, 0, width * sizeof *partial_sums);
        for (size_t frame = first;
             frame < first + SAW_LEVEL_PARTIAL_SUM_TERMS && frame < span->length; frame++) {
            const size_t start = (window * span->step + frame) * width;
            SAW_INDEPENDENT for (size_t i = 0; i < width; i++) {
                partial_sums[i] += get_weighted_level(mode, span, frame, start + i);
            }
        }
        SAW_INDEPENDENT for (size_t i = 0; i < width; i++) {
            total[i] += partial_sums[i];
        }
    }
}

SAW_INLINE void find_peaks(const saw_level_span *span, size_t window, float *peaks) {
    memset(peaks, 0, span->width * sizeof *peaks);
    for (size_t peak_window = window; peak_window <= window + span->hold; peak_window++) {
        SAW_INDEPENDENT for (size_t i = 0; i < span->width; i++) {
            peaks[i] = saw_get_max_level(peaks[i], span->levels[peak_window * span->width + i]);
        }
    }
}

SAW_INLINE void apply_levels(saw_level_mode mode, const saw_level_span *span, size_t step,
                             const float *start_levels, const float *end_levels) {
    const float ramp_step = 1 / (float)span->step;
    const int frame_count = (int)span->step;
    if (span->width == 1) {
        SAW_INDEPENDENT for (int frame = 0; frame < frame_count; frame++) {
            saw_apply_level(mode, span, step * span->step + frame, *start_levels, *end_levels,
                            (float)frame * ramp_step);
        }
        return;
    }
    for (int frame = 0; frame < frame_count; frame++) {
        const size_t start = (step * span->step + frame) * span->width;
        SAW_INDEPENDENT for (size_t i = 0; i < span->width; i++) {
            saw_apply_level(mode, span, start + i, start_levels[i], end_levels[i],
                            (float)frame * ramp_step);
        }
    }
}

// Each step is applied right after its window is measured, while its frames are in the cache.
SAW_INLINE void process_steps(saw_level_mode mode, const saw_level_span *span,
                              size_t history_windows, size_t step_count) {
    float *start_levels = span->levels + (history_windows + step_count) * span->width;
    float *end_levels = start_levels + span->width;
    for (size_t window = 0; window < history_windows + step_count; window++) {
        if (span->width == 1) {
            measure_along(mode, span, window);
        } else {
            measure_across(mode, span, window, start_levels);
        }
        if (window >= history_windows) {
            find_peaks(span, window - history_windows, start_levels);
            find_peaks(span, window - span->hold, end_levels);
            apply_levels(mode, span, window - history_windows, start_levels, end_levels);
        }
    }
}

// Specialises the loops for each mode.
SAW_VECTORISED static void dispatch_mode(const saw_level *level, saw_level_span span,
                                         size_t step_count) {
    switch (level->mode) {
    case SAW_LEVEL_GATE:
        process_steps(SAW_LEVEL_GATE, &span, level->past_window_count, step_count);
        break;
    case SAW_LEVEL_REAL_GATE:
        process_steps(SAW_LEVEL_REAL_GATE, &span, level->past_window_count, step_count);
        break;
    case SAW_LEVEL_ENVELOPE:
        process_steps(SAW_LEVEL_ENVELOPE, &span, level->past_window_count, step_count);
        break;
    case SAW_LEVEL_MODULATION:
        process_steps(SAW_LEVEL_MODULATION, &span, level->past_window_count, step_count);
        break;
    case SAW_LEVEL_AGC:
        process_steps(SAW_LEVEL_AGC, &span, level->past_window_count, step_count);
    }
}

void saw_run_level_on_cpu(const saw_level *level, saw_level_span span, size_t step_count) {
    dispatch_mode(level, span, step_count);
}
