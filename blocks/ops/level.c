#include "blocks/ops/level.h"

#include "blocks/ops/filter_design.h"

#include <bandsaw/metadata.h>
#include <internal/integer.h>

enum {
    GPU_THREADS = 256,
    WARP_SIZE = 32,
    KAISER_WINDOW_STEPS = 4,
    MAX_HOLD_WINDOWS = 4096,
    MAX_HISTORY_SAMPLES = 1 << 27, // over all channels
};

// The Kaiser window's side-lobe attenuation in dB. Audio that leaks into the level causes
// distortion.
static const double kaiser_attenuation = 60;

int saw_configure_level(saw_level *level, saw_setup *setup, double step_seconds,
                        double hold_seconds) {
    saw_stream *input = &setup->inputs[0];
    const bool is_gate = saw_is_gate(level->mode);
    const double step = fmax(1, round(step_seconds * input->rate));
    const double hold = round(hold_seconds * input->rate / step);
    const double dependency_frames = step * (hold + (is_gate ? 1 : KAISER_WINDOW_STEPS + 1));
    if (hold > MAX_HOLD_WINDOWS) {
        return saw_fail_param(
            setup->node, "hang", "`hang` is %g s, which exceeds %d times `window`; use 0 to %g",
            hold_seconds, MAX_HOLD_WINDOWS, MAX_HOLD_WINDOWS * step / input->rate);
    }
    if (dependency_frames * (double)input->width > MAX_HISTORY_SAMPLES) {
        return saw_fail(
            setup->node,
            "the level measurement needs %.3g s of history, which exceeds the limit of %d samples; "
            "use a rate of at most %.0f, or fewer than %zu channels",
            dependency_frames / input->rate, MAX_HISTORY_SAMPLES,
            floor(MAX_HISTORY_SAMPLES * input->rate / dependency_frames / (double)input->width),
            input->width);
    }
    level->step = (size_t)step;
    level->hold = (size_t)hold;
    level->length = level->step * (is_gate ? 1 : KAISER_WINDOW_STEPS);
    level->past_window_count = level->hold + !is_gate;
    level->delay = is_gate ? 0 : level->length / 2;

    input->type = saw_is_level_input_complex(level->mode) ? SAW_CF32 : SAW_F32;
    level->input = *input;
    level->is_input_squelched = saw_is_squelched(input);
    setup->outputs[0].type = is_gate ? input->type : SAW_F32;
    setup->consume = setup->produce = level->step;
    setup->history = (size_t)dependency_frames - level->step;
    // Only the envelope modes map zeros to non-zero output, until the carrier level has decayed.
    setup->tail =
        is_gate || level->mode == SAW_LEVEL_AGC ? level->delay : (size_t)dependency_frames;
    setup->delay = (double)level->delay;
    setup->stateless = true;
    return 0;
}

static size_t count_lanes(size_t width) {
    size_t lane_count = 1;
    while (lane_count < width && lane_count < WARP_SIZE) {
        lane_count *= 2;
    }
    return lane_count;
}

static int compile_kernel(saw_level *level, saw_node *node) {
    static const char header[] = {
#include "kernels/portable/level.h.inc"
    };
    static const char kernel[] = {
#include "kernels/cuda/level.cu.inc"
    };
    const char *source =
        saw_format_string(node,
                          "#define MODE saw_level_mode(%d)\n"
                          "constexpr int THREADS = %d, LANES = %zu, PARTIAL_SUM_TERMS = %d;\n%s%s",
                          level->mode, GPU_THREADS, count_lanes(level->input.width),
                          SAW_LEVEL_PARTIAL_SUM_TERMS, header, kernel);
    if (source) {
        level->kernel =
            saw_kernel_compile(node, (saw_kernel_spec){source, "run_level_pass", GPU_THREADS});
    }
    return level->kernel ? 0 : -1;
}

int saw_start_level(void *state, const saw_setup *setup) {
    saw_level *level = state;
    saw_node *node = setup->node;
    float *weights = saw_alloc(node, level->length, sizeof *weights);
    if (!weights) {
        return -1;
    }
    if (saw_is_gate(level->mode)) {
        for (size_t i = 0; i < level->length; i++) {
            weights[i] = 1 / (float)level->length;
        }
    } else {
        // A low-pass with a cutoff near 0 equals its window function.
        saw_design_kaiser_lowpass(weights, level->length, 1e-15, kaiser_attenuation);
    }
    level->weights = saw_device_copy(node, weights, level->length * sizeof *weights);
    level->scratch_float_count =
        (level->past_window_count + setup->max_steps + 2) * level->input.width;
    level->scratch =
        saw_device_alloc(node, setup->thread_count * level->scratch_float_count, sizeof(float));
    if (!level->weights || !level->scratch) {
        return -1;
    }
    return setup->on_gpu ? compile_kernel(level, node) : 0;
}

int saw_run_level(void *state, saw_io *io) {
    const saw_level *level = state;
    const size_t width = level->input.width;
    const size_t floats_per_frame = saw_get_frame_bytes(&level->input) / sizeof(float);
    const float *input = io->inputs[0].data;
    saw_level_span span = {
        .measured = input - (level->past_window_count * level->step + level->length - level->step) *
                                floats_per_frame,
        .input = input - level->delay * floats_per_frame,
        .output = io->outputs[0].data,
        .levels = level->scratch + io->thread_index * level->scratch_float_count,
        .weights = level->weights,
        .width = width,
        .step = level->step,
        .length = level->length,
        .hold = level->hold,
        .threshold = level->threshold,
        .is_squelched = level->is_input_squelched,
        .is_measure_pass = true,
    };
    if (!level->kernel) {
        saw_run_level_on_cpu(level, span, io->steps);
        return 0;
    }
    const size_t column_group_count = saw_divide_round_up(width, count_lanes(width));
    if (saw_kernel_launch(io, level->kernel,
                          (level->past_window_count + io->steps) * column_group_count, &span)) {
        return -1;
    }
    span.is_measure_pass = false;
    return saw_kernel_launch(io, level->kernel, io->steps * column_group_count, &span);
}
