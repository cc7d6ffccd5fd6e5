// The direct FIR on the CPU. Complex taps run as two real filters a and b, combined as a + jb.
//
// Wide frames, and streams of any width whose rate does not change, are summed across: a vector
// holds adjacent floats, all multiplied by the same tap. Narrow frames are summed along: a vector
// holds one or more frames, and the table repeats each tap for all floats of a frame.
#include "blocks/ops/fir.h"
#include "kernels/cpu/simd_dispatch.h"

enum { SCRATCH_FLOATS = 1 << 12 }; // in addition to the space that depends on the filter length

struct saw_cpu_fir {
    const saw_simd_kernels *simd;
    saw_fir_arguments strip, flat; // without input and output; flat.taps is NULL if unused
    size_t window_frames;          // input frames per output of a strip
    float *scratch;
    size_t scratch_frames; // per thread, including one vector of padding
};

// The layout is [phase][filter][frame, oldest first][repeat].
static int lay_out_taps(const saw_fir *fir, saw_node *node, size_t window_frames,
                        size_t repeat_count, saw_fir_arguments *arguments) {
    const size_t filter_count = fir->taps.is_complex ? 2 : 1;
    arguments->filter_floats = window_frames * repeat_count;
    float *table =
        saw_alloc(node, fir->up * filter_count, arguments->filter_floats * sizeof *table);
    arguments->taps = table;
    for (size_t filter = 0; table && filter < fir->up * filter_count; filter++) {
        for (size_t i = 0; i < arguments->filter_floats; i++) {
            const saw_cf32 tap =
                saw_get_fir_tap(fir, filter / filter_count, window_frames - 1 - i / repeat_count);
            *table++ = filter % filter_count ? tap.im : tap.re;
        }
    }
    return table ? 0 : -1;
}

static saw_fir_arguments plan_strips(const saw_fir *fir, size_t lane_count) {
    const bool sums_across = fir->frame_floats >= SAW_FIR_STRIP * lane_count;
    size_t stride = sums_across ? SAW_FIR_STRIP * lane_count : 1;
    while (stride < saw_min_size(fir->frame_floats, lane_count)) {
        stride *= 2;
    }
    return (saw_fir_arguments){.sums_across = sums_across,
                               .complex_taps = fir->taps.is_complex,
                               .up = fir->up,
                               .down = fir->down,
                               .stride = stride,
                               .advance = stride,
                               .width = fir->frame_floats};
}

int saw_cpu_fir_start(saw_fir *fir, const saw_setup *setup) {
    saw_node *node = setup->node;
    saw_cpu_fir *cpu = fir->cpu = saw_alloc(node, 1, sizeof *cpu);
    if (!cpu) {
        return -1;
    }
    cpu->simd = saw_select_simd_kernels(SAW_MAX_LANES);
    const size_t lane_count = cpu->simd->lane_count;
    cpu->strip = cpu->flat = plan_strips(fir, lane_count);
    const size_t stride = cpu->strip.stride;
    cpu->window_frames = saw_round_up(fir->phase_length, saw_divide_round_up(lane_count, stride));
    if (fir->up == 1 && fir->down == 1 && !cpu->strip.sums_across) {
        cpu->flat.sums_across = true;
        cpu->flat.stride = fir->frame_floats;
        cpu->flat.advance = cpu->flat.width = SAW_FIR_STRIP * lane_count;
        if (lay_out_taps(fir, node, fir->phase_length, 1, &cpu->flat)) {
            return -1;
        }
    }
    // With several filter lengths per chunk, the history is a minor part of each copy.
    cpu->scratch_frames =
        saw_round_up(3 * cpu->window_frames + SCRATCH_FLOATS / stride, lane_count);
    cpu->scratch =
        saw_alloc(node, setup->thread_count * cpu->scratch_frames, stride * sizeof(float));
    if (!cpu->scratch) {
        return -1;
    }
    return lay_out_taps(fir, node, cpu->window_frames, cpu->strip.sums_across ? 1 : stride,
                        &cpu->strip);
}

// Copies one strip of columns to the scratch buffer, chunk by chunk, and filters it there. In the
// input, frames whose stride is a power of two would map to a few cache sets.
static void filter_in_strips(const saw_fir *fir, const saw_io *io) {
    const saw_cpu_fir *cpu = fir->cpu;
    saw_fir_arguments arguments = cpu->strip;
    const size_t output_count = io->steps * fir->up;
    const size_t free_frames = cpu->scratch_frames - SAW_MAX_LANES - cpu->window_frames;
    const size_t outputs_per_chunk = 1 + free_frames * fir->up / fir->down;
    const float *oldest =
        (const float *)io->inputs[0].data - (cpu->window_frames - 1) * fir->frame_floats;
    float *scratch = cpu->scratch + io->thread_index * cpu->scratch_frames * arguments.stride;
    for (size_t first = 0; first < output_count; first += outputs_per_chunk) {
        arguments.output_count = saw_min_size(outputs_per_chunk, output_count - first);
        arguments.phase = first * fir->down % fir->up;
        const size_t start = first * fir->down / fir->up;
        const size_t frame_count =
            (first + arguments.output_count - 1) * fir->down / fir->up - start + cpu->window_frames;
        for (size_t offset = 0; offset < fir->frame_floats; offset += arguments.stride) {
            const size_t first_float =
                offset ? saw_clamp_vector_start(offset, arguments.stride, fir->frame_floats) : 0;
            arguments.input = oldest + start * fir->frame_floats + first_float;
            arguments.output =
                (float *)io->outputs[0].data + first * fir->frame_floats + first_float;
            if (fir->frame_floats != arguments.stride) {
                cpu->simd->gather_frames(scratch, arguments.stride, arguments.input,
                                         fir->frame_floats, frame_count);
                arguments.input = scratch;
            }
            cpu->simd->run_fir(&arguments);
        }
    }
}

// If up == down == 1, a strip may cross frame boundaries.
static void filter_flat(const saw_fir *fir, const saw_io *io, size_t first, size_t strip_count) {
    saw_fir_arguments arguments = fir->cpu->flat;
    arguments.input =
        (const float *)io->inputs[0].data + first - (fir->phase_length - 1) * fir->frame_floats;
    arguments.output = (float *)io->outputs[0].data + first;
    arguments.output_count = strip_count;
    fir->cpu->simd->run_fir(&arguments);
}

void saw_cpu_fir_work(const saw_fir *fir, const saw_io *io) {
    const saw_fir_arguments *flat = &fir->cpu->flat;
    const size_t float_count = io->steps * fir->frame_floats;
    if (!flat->taps || float_count < flat->width) {
        filter_in_strips(fir, io);
        return;
    }
    filter_flat(fir, io, 0, float_count / flat->width);
    filter_flat(fir, io, float_count - flat->width, float_count % flat->width != 0);
}
