// Transposes a stream into tiles of [column][frame], for sinks that need contiguous channels.
#include "kernels/cpu/transpose.h"

#include <bandsaw/block.h>
#include <internal/integer.h>

#define GPU_SIDE 32
#define GPU_THREADS 256

static const char kernel_source[] = {
#include "kernels/cuda/transpose.cu.inc"
};

typedef struct tiles_state {
    saw_tile_shape shape;
    saw_kernel *kernel;
} tiles_state;

static int start(void *state, const saw_setup *setup) {
    tiles_state *self = state;
    self->shape.frame_count = setup->outputs[0].tile_frames;
    self->shape.column_count = setup->outputs[0].width;
    self->shape.sample_bytes = saw_sample_bytes(setup->outputs[0].type);
    if (!setup->on_gpu) {
        return 0;
    }
    static const char *const sample_types[] = {"uint8_t", "uint16_t", "uint32_t", "uint64_t",
                                               "uint4"};
    const char *source = saw_format_string(
        setup->node, "typedef %s Sample;\n#define SIDE %d\n#define THREADS %d\n%s",
        sample_types[__builtin_ctzl(self->shape.sample_bytes)], GPU_SIDE, GPU_THREADS,
        kernel_source);
    if (source) {
        self->kernel =
            saw_kernel_compile(setup->node, (saw_kernel_spec){source, "transpose", GPU_THREADS});
    }
    return self->kernel ? 0 : -1;
}

static int work(void *state, saw_io *io) {
    const tiles_state *self = state;
    if (self->kernel) {
        const struct {
            const void *input;
            void *output;
            uint32_t frame_count, column_count;
        } arguments = {io->inputs[0].data, io->outputs[0].data, (uint32_t)self->shape.frame_count,
                       (uint32_t)self->shape.column_count};
        const size_t square_count = saw_divide_round_up(self->shape.frame_count, GPU_SIDE) *
                                    saw_divide_round_up(self->shape.column_count, GPU_SIDE);
        return saw_kernel_launch(io, self->kernel, io->steps * square_count, &arguments);
    }
    const size_t tile_bytes =
        self->shape.frame_count * self->shape.column_count * self->shape.sample_bytes;
    for (size_t tile = 0; tile < io->steps; tile++) {
        saw_transpose_tile(&self->shape, (const char *)io->inputs[0].data + tile * tile_bytes,
                           (char *)io->outputs[0].data + tile * tile_bytes);
    }
    return 0;
}

static const saw_block tiles_block = {
    .type = "tiles",
    .help = "Makes each channel contiguous, a tile of frames at a time",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(tiles_state),
    .runs_on_gpu = true,
    .internal = true,
    .start = start,
    .work = work,
};

SAW_EXPORT_BLOCKS(&tiles_block);
