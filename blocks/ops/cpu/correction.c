// The corrections on the CPU. Each step is measured and then corrected while it is in the cache.
#include "blocks/ops/correction.h"

#include "kernels/cpu/sample_conversion.h"

#include <string.h>

enum { PROBE_FRAMES = 4 };

// One column of one step, with contiguous samples.
typedef struct column_step {
    const saw_correction *correction;
    size_t column;
    int64_t step;
    saw_type type;
    const char *input;
    saw_cf32 *output;
} column_step;

typedef struct frame_range {
    uint32_t start, end;
} frame_range;

SAW_INLINE const char *get_frame(const column_step *chunk, size_t frame) {
    return chunk->input + frame * saw_sample_bytes(chunk->type);
}

// Whether `count` samples of a constant `type` are zero.
SAW_INLINE bool are_samples_zero(saw_type type, const char *stored, size_t count) {
    const size_t bytes = count * saw_sample_bytes(type);
    const size_t word_bytes = saw_min_size(bytes, sizeof(uint64_t));
    uint64_t bits = 0;
    for (size_t offset = 0; offset < bytes; offset += word_bytes) {
        uint64_t word = type == SAW_CU8 ? 0x8080808080808080 : 0;
        memcpy(&word, stored + offset, word_bytes);
        bits |= word;
    }
    return type == SAW_CU8    ? bits == 0x8080808080808080
           : type == SAW_CF32 ? (bits & 0x7fffffff7fffffff) == 0
                              : bits == 0;
}

// Returns the zeros around `frame`, none of which is before `min_start`.
SAW_INLINE frame_range extend_zeros(saw_type type, const column_step *chunk, uint32_t frame,
                                    uint32_t min_start) {
    frame_range zeros = {frame, frame};
    while (zeros.start > min_start &&
           are_samples_zero(type, get_frame(chunk, zeros.start - 1), 1)) {
        zeros.start--;
    }
    while (zeros.end < chunk->correction->step_frames &&
           are_samples_zero(type, get_frame(chunk, zeros.end), 1)) {
        zeros.end++;
    }
    return zeros;
}

SAW_INLINE frame_range find_gap_in_type(saw_type type, const column_step *chunk, uint32_t from) {
    enum { PROBE_STRIDE = SAW_MIN_GAP_FRAMES - PROBE_FRAMES + 1 };
    const uint32_t frames = (uint32_t)chunk->correction->step_frames;
    for (uint32_t frame = from; frame + PROBE_FRAMES <= frames; frame += PROBE_STRIDE) {
        if (frame == 0 ||
            are_samples_zero(type, chunk->input + frame * saw_sample_bytes(type), PROBE_FRAMES)) {
            const frame_range zeros = extend_zeros(type, chunk, frame, from);
            if (saw_is_gap(zeros.start, zeros.end, frames)) {
                return zeros;
            }
        }
    }
    return extend_zeros(type, chunk, frames, from);
}

// Returns the first gap that starts at or after `from`, or an empty range at the end of the step.
static frame_range find_gap(const column_step *chunk, uint32_t from) {
    switch (chunk->type) {
#define FIND_GAP(type)                                                                             \
    case type:                                                                                     \
        return find_gap_in_type(type, chunk, from);
        SAW_EACH_CORRECTION_TYPE(FIND_GAP)
    default:
        return (frame_range){0};
    }
}

// Returns whether the step has a gap.
static bool measure_step(const column_step *chunk) {
    const saw_correction *correction = chunk->correction;
    saw_moments *segments = saw_get_moments(&correction->arguments, chunk->column, chunk->step);
    for (size_t i = 0; i < correction->arguments.segment_count; i++) {
        correction->simd->measure_segment(chunk->type, get_frame(chunk, i * SAW_SEGMENT_FRAMES),
                                          correction->corrects_iq, &segments[i]);
        segments[i].count = saw_are_moments_finite(&segments[i]) ? SAW_SEGMENT_FRAMES : 0;
    }
    bool has_gap = false;
    for (frame_range gap = find_gap(chunk, 0); gap.start < gap.end;
         gap = find_gap(chunk, gap.end)) {
        has_gap = true;
        for (uint32_t frame = gap.start; frame < gap.end; frame++) {
            uint32_t *count = &segments[frame / SAW_SEGMENT_FRAMES].count;
            *count -= *count > 0;
        }
    }
    return has_gap;
}

SAW_VECTORISED static void analyse_step(const column_step *chunk) {
    const saw_correction_arguments *arguments = &chunk->correction->arguments;
    if (!saw_needs_spectrum(arguments, chunk->column, chunk->step)) {
        saw_store_step_without_spectrum(arguments, chunk->column, chunk->step);
        return;
    }
    saw_cf32 *windowed = chunk->correction->fft_rows, *bins = windowed + SAW_SEGMENT_FRAMES;
    saw_iq_pair pairs[SAW_IQ_PAIRS] = {0};
    uint32_t fft_count = 0;
    for (uint32_t index = 0; index < saw_count_ffts(arguments, chunk->step); index++) {
        const int start = saw_find_fft_start(arguments, chunk->column, chunk->step, index);
        if (start < 0) {
            continue;
        }
        const saw_cf32 mean = saw_get_fft_mean(arguments, chunk->column, chunk->step, start);
        const saw_affine_map centring = {{1, 1}, saw_scale(mean, -1), 0};
        chunk->correction->simd->correct_segment(chunk->type, get_frame(chunk, start), &centring,
                                                 windowed);
        const saw_cf32 *window = arguments->window;
        SAW_INDEPENDENT for (size_t i = 0; i < SAW_SEGMENT_FRAMES; i++) {
            windowed[i].re *= window[i].re;
            windowed[i].im *= window[i].im;
        }
        saw_row_fft_run(&chunk->correction->fft, (saw_row_set){windowed, SAW_SEGMENT_FRAMES, 1},
                        (saw_row_set){bins, SAW_SEGMENT_FRAMES, 1}, bins + SAW_SEGMENT_FRAMES,
                        &(saw_prefetch_state){(uintptr_t)windowed});
        // The bins 0, -1, -2, ... replace the FFT's input.
        windowed[0] = bins[0];
        SAW_INDEPENDENT for (size_t k = 1; k < SAW_IQ_PAIRS; k++) {
            memcpy(&windowed[k], &bins[SAW_SEGMENT_FRAMES - k], sizeof *bins);
        }
        SAW_INDEPENDENT for (size_t k = 0; k < SAW_IQ_PAIRS; k++) {
            saw_accumulate_pair(&pairs[k], saw_load_sample(&bins[k]),
                                saw_load_sample(&windowed[k]));
        }
        fft_count++;
    }
    saw_iq_band bands[SAW_IQ_BANDS];
    for (int band = 0; band < SAW_IQ_BANDS; band++) {
        bands[band].sums = saw_sum_band(pairs, band);
    }
    const float total_power = saw_sum_band_power(bands);
    float image_re[SAW_IQ_BANDS], image_im[SAW_IQ_BANDS], costs[SAW_IQ_BANDS] = {0};
    for (int band = 0; band < SAW_IQ_BANDS; band++) {
        saw_estimate_band(bands, band, total_power, fft_count);
        image_re[band] = bands[band].estimate.image.re;
        image_im[band] = bands[band].estimate.image.im;
    }
    for (int band = 0; band < SAW_IQ_BANDS; band++) {
        for (int i = 0; i < SAW_IQ_BANDS; i++) {
            costs[i] += saw_get_band_cost(&bands[band], saw_complex(image_re[i], image_im[i]));
        }
    }
    saw_store_iq_step(arguments, chunk->column, chunk->step, pairs, bands, costs);
}

SAW_INLINE void correct_step(const column_step *chunk, bool has_gap) {
    const saw_correction *correction = chunk->correction;
    for (uint32_t segment = 0; segment < correction->arguments.segment_count; segment++) {
        const size_t frame = (size_t)segment * SAW_SEGMENT_FRAMES;
        const saw_affine_map map =
            saw_get_affine_map(&correction->arguments, chunk->column, chunk->step, segment);
        correction->simd->correct_segment(chunk->type, get_frame(chunk, frame), &map,
                                          chunk->output + frame);
    }
    if (!has_gap) {
        return;
    }
    for (frame_range gap = find_gap(chunk, 0); gap.start < gap.end;
         gap = find_gap(chunk, gap.end)) {
        memset(chunk->output + gap.start, 0, (gap.end - gap.start) * sizeof *chunk->output);
    }
}

SAW_VECTORISED static void process_column(const column_step *chunk) {
    const saw_correction *correction = chunk->correction;
    const bool has_gap = measure_step(chunk);
    if (correction->corrects_iq) {
        analyse_step(chunk);
    }
    const saw_weighted_sum offset =
        correction->removes_dc
            ? saw_sum_offset(&correction->arguments, chunk->column, chunk->step, 0, 1)
            : (saw_weighted_sum){0};
    saw_store_coefficients(&correction->arguments, chunk->column, chunk->step, offset,
                           correction->corrects_iq);
    correct_step(chunk, has_gap && correction->removes_dc);
}

// Copies each column of `frames` to contiguous memory, and its result back.
static void process_interleaved_columns(const column_step *frames) {
    const saw_correction *correction = frames->correction;
    const size_t width = correction->width, frame_count = correction->step_frames;
    saw_cf32 *input = correction->column_samples, *output = input + frame_count;
    saw_decode_samples(frames->type, frames->input, SAW_CF32, frames->output, frame_count * width);
    for (size_t column = 0; column < width; column++) {
        for (size_t frame = 0; frame < frame_count; frame++) {
            input[frame] = frames->output[frame * width + column];
        }
        const column_step chunk = {correction,          column, frames->step, SAW_CF32,
                                   (const char *)input, output};
        process_column(&chunk);
        for (size_t frame = 0; frame < frame_count; frame++) {
            frames->output[frame * width + column] = output[frame];
        }
    }
}

void saw_correct_on_cpu(const saw_correction *correction) {
    const saw_correction_arguments *arguments = &correction->arguments;
    const saw_type type = correction->input_type;
    for (int64_t i = 0; i < arguments->count; i++) {
        const size_t offset = (size_t)i * correction->step_frames * correction->width;
        const char *input = (const char *)arguments->input + offset * saw_sample_bytes(type);
        const column_step chunk = {correction, 0,     arguments->first + i,
                                   type,       input, arguments->output + offset};
        if (correction->width == 1) {
            process_column(&chunk);
        } else {
            process_interleaved_columns(&chunk);
        }
    }
}
