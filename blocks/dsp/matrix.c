// Multiplies every frame by a matrix: beamforming and mixing across channels.
#include "kernels/cpu/matrix.h"
#include "blocks/ops/taps_loader.h"

#include <bandsaw/metadata.h>
#include <internal/integer.h>

static const char kernel_source[] = {
#include "kernels/cuda/matrix.cu.inc"
};

// The partition of the product among GPU threads. matrix.cu defines the fields.
typedef struct tiling {
    size_t depth, threads_x, threads_y, thread_outputs, thread_frames, min_resident_blocks;
    bool uses_tensor_cores;
} tiling;

typedef struct matrix {
    const char *weights;
    int64_t outputs;

    size_t input_count;
    const saw_cf32 *table; // from start() on, on the block's device
    tiling tile;
    saw_kernel *kernel;
} matrix;

static int read_weights(matrix *self, saw_node *node) {
    saw_taps taps;
    if (saw_read_taps(node, "weights", self->weights, self->outputs ? (size_t)self->outputs : 1,
                      &taps)) {
        return -1;
    }
    const size_t row_count = taps.count / self->input_count;
    if (taps.count % self->input_count) {
        return saw_fail_param(node, "weights",
                              "`weights` has %zu values, which is not a multiple of the %zu input "
                              "channels: list %zu for each output",
                              taps.count, self->input_count, self->input_count);
    }
    if (self->outputs && (size_t)self->outputs != row_count) {
        return saw_fail_param(node, "outputs",
                              "%ld outputs of %zu channels require %zu weights, but `weights` has "
                              "%zu: set `outputs` to %zu, or change the weights",
                              self->outputs, self->input_count,
                              (size_t)self->outputs * self->input_count, taps.count, row_count);
    }
    saw_cf32 *table = saw_alloc(node, taps.count, sizeof *table);
    for (size_t i = 0; table && i < taps.count; i++) {
        table[i] = saw_get_tap(taps, i);
    }
    self->outputs = (int64_t)row_count;
    self->table = table;
    return table ? 0 : -1;
}

static int configure(void *state, saw_setup *setup) {
    matrix *self = state;
    const saw_stream *input = &setup->inputs[0];
    self->input_count = input->width;
    if (read_weights(self, setup->node)) {
        return -1;
    }
    saw_stream *output = &setup->outputs[0];
    output->type = setup->inputs[0].type = SAW_CF32;
    // A weighted sum of columns is neither one station's audio nor zero while a squelch is closed.
    if (saw_set_metadata_flag(setup->node, output, &saw_audio_key, false) ||
        saw_set_metadata_flag(setup->node, output, &saw_squelched_key, false)) {
        return -1;
    }
    // Only a square matrix preserves the axes and the frequency of each column.
    if ((size_t)self->outputs != input->width) {
        output->width = (size_t)self->outputs;
        if (saw_get_column_frequency(input, 0) ==
            saw_get_column_frequency(input, input->width - 1)) {
            output->centre = saw_get_column_frequency(input, 0);
        }
        output->frequencies = output->bandwidths = NULL;
    }
    setup->stateless = true;
    saw_log(setup->node, SAW_LOG_PLAN, "%ld x %zu weights", self->outputs, self->input_count);
    return 0;
}

// Full precision takes three tensor core products per multiplication, which is faster only on data
// centre GPUs. Small matrices are limited by memory bandwidth.
static bool should_use_tensor_cores(const saw_gpu *gpu, size_t input_count, size_t output_count) {
    const bool has_fast_tensor_cores =
        gpu->capability == 80 || gpu->capability == 90 || gpu->capability == 100;
    return has_fast_tensor_cores && input_count > 16 && output_count > 16;
}

static tiling choose_tiling(const saw_gpu *gpu, size_t input_count, size_t output_count) {
    if (should_use_tensor_cores(gpu, input_count, output_count)) {
        const size_t tile_count = saw_divide_round_up(output_count, 64);
        return (tiling){.depth = 16,
                        .threads_x = 4,
                        .threads_y = 32,
                        .thread_outputs = 2 * saw_divide_round_up(output_count, tile_count * 8),
                        .thread_frames = 2,
                        .min_resident_blocks = 3,
                        .uses_tensor_cores = true};
    }
    const size_t threads_x = saw_round_up_to_power_of_two((double)output_count, 1, 8);
    const size_t tile_count = saw_divide_round_up(output_count, 8 * threads_x);
    const size_t thread_outputs = saw_divide_round_up(output_count, tile_count * threads_x);
    return (tiling){.depth = saw_round_up_to_power_of_two((double)input_count, 2, 16),
                    .threads_x = threads_x,
                    .threads_y = 128 / threads_x,
                    .thread_outputs = thread_outputs,
                    .thread_frames = saw_min_size(threads_x, 4),
                    .min_resident_blocks = 3};
}

static int start(void *state, const saw_setup *setup) {
    matrix *self = state;
    saw_node *node = setup->node;
    const size_t output_count = (size_t)self->outputs;
    if (!setup->on_gpu) {
        return 0;
    }
    const tiling tile = self->tile =
        choose_tiling(saw_get_gpu(node), self->input_count, output_count);
    self->table =
        saw_device_copy(node, self->table, output_count * self->input_count * sizeof(saw_cf32));
    const char *source = saw_format_string(
        node,
        "#define INPUTS %zu\n#define OUTPUTS %zu\n#define CHUNK_INPUTS %d\n#define DEPTH %zu\n"
        "#define THREADS_X %zu\n#define THREADS_Y %zu\n#define THREAD_OUTPUTS %zu\n"
        "#define THREAD_FRAMES %zu\n#define MIN_RESIDENT_BLOCKS %zu\n#define TENSOR_CORES %d\n%s",
        self->input_count, output_count, SAW_MATRIX_CHUNK_INPUTS, tile.depth, tile.threads_x,
        tile.threads_y, tile.thread_outputs, tile.thread_frames, tile.min_resident_blocks,
        tile.uses_tensor_cores, kernel_source);
    if (!self->table || !source) {
        return -1;
    }
    const size_t row_count =
        tile.threads_y * tile.thread_frames + tile.threads_x * tile.thread_outputs;
    self->kernel = saw_kernel_compile(
        node,
        (saw_kernel_spec){source, "multiply_matrix", (unsigned)(tile.threads_x * tile.threads_y),
                          .shared_bytes = 2 * row_count * (tile.depth | 2) * sizeof(saw_cf32)});
    return self->kernel ? 0 : -1;
}

static int launch_kernel(const matrix *self, const saw_io *io,
                         const saw_matrix_arguments *arguments) {
    const tiling *tile = &self->tile;
    const size_t tile_count =
        saw_divide_round_up(arguments->frame_count, tile->threads_y * tile->thread_frames) *
        saw_divide_round_up((size_t)self->outputs, tile->threads_x * tile->thread_outputs);
    return saw_kernel_launch(io, self->kernel,
                             saw_min_size(tile_count, saw_get_kernel_residency(self->kernel)),
                             arguments);
}

static int work(void *state, saw_io *io) {
    const matrix *self = state;
    saw_matrix_arguments arguments = {io->inputs[0].data, self->table, io->outputs[0].data,
                                      (uint32_t)io->steps};
    for (; arguments.first_input < self->input_count;
         arguments.first_input += SAW_MATRIX_CHUNK_INPUTS) {
        arguments.end_input = (uint32_t)saw_min_size(
            arguments.first_input + SAW_MATRIX_CHUNK_INPUTS, self->input_count);
        if (!self->kernel) {
            saw_multiply_matrix(&arguments, self->input_count, (size_t)self->outputs);
        } else if (launch_kernel(self, io, &arguments)) {
            return -1;
        }
    }
    return 0;
}

static const saw_param params[] = {
    {"weights", SAW_PARAM_PATH, offsetof(matrix, weights),
     "One row per output, with one weight per input channel: a file or a list", .required = true},
    {"outputs", SAW_PARAM_INTEGER, offsetof(matrix, outputs),
     "Number of rows; by default derived from the number of weights", NULL, 1, SAW_MAX_WIDTH},
    {0},
};

static const saw_block block = {
    .type = "matrix",
    .help = "Outputs weighted sums of the channels of each frame: beamforming and mixing",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(matrix),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
