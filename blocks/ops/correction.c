#include "blocks/ops/correction.h"

#include <bandsaw/metadata.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>

enum {
    GPU_THREADS = SAW_IQ_PAIRS,
    GPU_WARPS = GPU_THREADS / 32,
    MIN_STEP_FRAMES = SAW_IQ_SPARSE_FFTS * SAW_SEGMENT_FRAMES,
    MAX_STEP_FRAMES = 1 << 15,  // a step stays in the CPU's L2 cache between the passes
    MAX_STEP_SAMPLES = 1 << 22, // over all columns
    MIN_DC_MEMORY_STEPS = 2,
    MAX_DC_MEMORY_STEPS = 16,
};

static const double max_live_step_seconds = 0.02;
static const double dc_memory_seconds = 0.1;

// The output of a step is delayed until the step is complete, which only matters in real time.
static size_t choose_step_frames(const saw_stream *input) {
    double max_frames = (double)MAX_STEP_SAMPLES / (double)input->width;
    if (input->pacing != SAW_PACING_LOSSLESS) {
        max_frames = fmin(max_frames, max_live_step_seconds * input->rate);
    }
    size_t frames = MAX_STEP_FRAMES;
    while (frames > MIN_STEP_FRAMES && (double)frames > max_frames) {
        frames /= 2;
    }
    return frames;
}

int saw_configure_correction(saw_correction *correction, saw_setup *setup) {
    saw_stream *input = &setup->inputs[0];
#define DIFFERS_FROM(candidate) input->type != (candidate) &&
    if (SAW_EACH_CORRECTION_TYPE(DIFFERS_FROM) true) {
        input->type = SAW_CF32;
    }
    correction->input_type = input->type;
    correction->width = input->width;
    const size_t step_frames = correction->step_frames = choose_step_frames(input);
    const double dc_steps =
        fmin(fmax(ceil(dc_memory_seconds * input->rate / (double)step_frames), MIN_DC_MEMORY_STEPS),
             MAX_DC_MEMORY_STEPS);
    correction->arguments.segment_count = (uint32_t)(step_frames / SAW_SEGMENT_FRAMES);
    correction->arguments.dc_memory_steps = (int64_t)dc_steps;

    setup->outputs[0].type = SAW_CF32;
    setup->consume = setup->produce = step_frames;
    setup->lookahead = 0; // gaps, time labels and retunes keep their positions
    // A shard starts with dense steps, which must have left the memory before its first output.
    setup->state_frames =
        step_frames * (correction->corrects_iq
                           ? SAW_IQ_MEMORY_STEPS + SAW_IQ_DENSE_STEPS + SAW_IQ_KEY_INTERVAL
                           : (size_t)dc_steps);
    saw_request_segments(setup->node);
    saw_log(setup->node, SAW_LOG_PLAN, "steps of %zu frames", step_frames);
    return 0;
}

static int compile_kernels(saw_correction *correction, saw_node *node) {
    static const char codec[] = {
#include "kernels/portable/sample_codec.h.inc"
    };
    static const char header[] = {
#include "kernels/portable/correction.h.inc"
    };
    static const char kernels[] = {
#include "kernels/cuda/correction.cu.inc"
    };
    const char *source = saw_format_string(
        node,
        "constexpr int THREADS = %d, INPUT_TYPE = %d;\n"
        "constexpr uint32_t WIDTH = %zu, STEP_FRAMES = %zu;\n"
        "constexpr bool REMOVES_DC = %d, CORRECTS_IQ = %d;\n%s%s%s",
        GPU_THREADS, correction->input_type, correction->width, correction->step_frames,
        correction->removes_dc, correction->corrects_iq, codec, header, kernels);
    const struct {
        saw_kernel **kernel;
        const char *name;
    } entries[] = {{&correction->measure, "measure_segments"},
                   {&correction->estimate, "estimate_coefficients"},
                   {&correction->correct, "correct_segments"},
                   {&correction->analyse, "analyse_steps"}};
    const size_t count = sizeof entries / sizeof *entries - !correction->corrects_iq;
    for (size_t i = 0; source && i < count; i++) {
        *entries[i].kernel =
            saw_kernel_compile(node, (saw_kernel_spec){source, entries[i].name, GPU_THREADS});
        if (!*entries[i].kernel) {
            return -1;
        }
    }
    return source ? 0 : -1;
}

static int start_image_estimator(saw_correction *correction, const saw_setup *setup,
                                 size_t ring_entries) {
    saw_node *node = setup->node;
    saw_cf32 window[SAW_SEGMENT_FRAMES];
    for (size_t i = 0; i < SAW_SEGMENT_FRAMES; i++) {
        window[i].re = window[i].im =
            (float)(0.5 - 0.5 * cos(2 * M_PI * (double)i / SAW_SEGMENT_FRAMES));
    }
    saw_correction_arguments *arguments = &correction->arguments;
    if (!(arguments->window = saw_device_copy(node, window, sizeof window)) ||
        !(arguments->iq_steps = saw_device_alloc(node, ring_entries, sizeof(saw_iq_step)))) {
        return -1;
    }
    if (setup->on_gpu) {
        return 0;
    }
    if (saw_row_fft_plan(&correction->fft, node, SAW_SEGMENT_FRAMES, false, NULL)) {
        return -1;
    }
    const size_t samples = (size_t)2 * SAW_SEGMENT_FRAMES + correction->fft.scratch_samples;
    correction->fft_rows = saw_alloc(node, samples, sizeof(saw_cf32));
    return correction->fft_rows ? 0 : -1;
}

int saw_start_correction(void *state, const saw_setup *setup) {
    saw_correction *correction = state;
    saw_correction_arguments *arguments = &correction->arguments;
    saw_node *node = setup->node;
    size_t ring_steps = 1;
    while (ring_steps < setup->state_frames / correction->step_frames + setup->max_steps) {
        ring_steps *= 2;
    }
    const size_t ring_entries = ring_steps * correction->width;
    arguments->ring_mask = (int64_t)ring_steps - 1;
    arguments->moments =
        saw_device_alloc(node, ring_entries * arguments->segment_count, sizeof(saw_moments));
    arguments->coefficients = saw_device_alloc(node, ring_entries, sizeof(saw_coefficients));
    if (!arguments->moments || !arguments->coefficients ||
        (correction->corrects_iq && start_image_estimator(correction, setup, ring_entries))) {
        return -1;
    }
    if (setup->on_gpu) {
        return compile_kernels(correction, node);
    }
    correction->simd = saw_select_simd_kernels(SAW_MAX_LANES);
    if (correction->width > 1) {
        correction->column_samples = saw_alloc(node, 2 * correction->step_frames, sizeof(saw_cf32));
        return correction->column_samples ? 0 : -1;
    }
    return 0;
}

static int launch_analysis(const saw_correction *correction, const saw_io *io, size_t blocks) {
    saw_correction_arguments key_arguments = correction->arguments;
    key_arguments.is_key_pass = true;
    if (saw_kernel_launch(io, correction->analyse, blocks, &key_arguments)) {
        return -1;
    }
    return saw_kernel_launch(io, correction->analyse, blocks, &correction->arguments);
}

static int correct_on_gpu(const saw_correction *correction, const saw_io *io) {
    const saw_correction_arguments *arguments = &correction->arguments;
    const size_t column_steps = (size_t)arguments->count * correction->width;
    const size_t segment_blocks =
        saw_divide_round_up(column_steps * arguments->segment_count, GPU_WARPS);
    if (saw_kernel_launch(io, correction->measure, segment_blocks, arguments) ||
        (correction->analyse && launch_analysis(correction, io, column_steps)) ||
        saw_kernel_launch(io, correction->estimate, saw_divide_round_up(column_steps, GPU_WARPS),
                          arguments)) {
        return -1;
    }
    return saw_kernel_launch(io, correction->correct, segment_blocks, arguments);
}

// Processes the steps of `io` from `arguments.first` up to `end`.
static int process_steps(saw_correction *correction, const saw_io *io, int64_t end) {
    saw_correction_arguments *arguments = &correction->arguments;
    const size_t offset =
        ((uint64_t)arguments->first * correction->step_frames - io->inputs[0].position) *
        correction->width;
    arguments->input =
        (const char *)io->inputs[0].data + offset * saw_sample_bytes(correction->input_type);
    arguments->output = (saw_cf32 *)io->outputs[0].data + offset;
    arguments->count = end - arguments->first;
    if (!correction->measure) {
        saw_correct_on_cpu(correction);
    } else if (correct_on_gpu(correction, io)) {
        return -1;
    }
    arguments->first = end;
    return 0;
}

int saw_run_correction(void *state, saw_io *io) {
    saw_correction *correction = state;
    saw_correction_arguments *arguments = &correction->arguments;
    const int64_t first = (int64_t)(io->inputs[0].position / correction->step_frames);
    if (first != arguments->first) {
        arguments->first = arguments->first_valid = first;
    }
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        const saw_segment *segment = &segments.items[i];
        if (segment->frequency_offset == correction->frequency_offset && !segment->frequencies) {
            continue;
        }
        // The estimates restart with the first step that lies entirely after the retune.
        const int64_t step =
            (int64_t)saw_divide_round_up(segment->position, correction->step_frames);
        if (process_steps(correction, io, step)) {
            return -1;
        }
        arguments->first_valid = step;
        correction->frequency_offset = segment->frequency_offset;
    }
    return process_steps(correction, io, first + (int64_t)io->steps);
}
