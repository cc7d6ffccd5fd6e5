// The mean of consecutive f32 frames: a part of the spectrum block. Its init data is the number of
// frames per mean, as an int64_t.
#include <bandsaw/composite.h>
#include <internal/integer.h>

enum {
    CHUNK_ROWS = 256, // rows per partial sum, which limits the rounding error
    GPU_THREADS = 256,
    CPU_COLUMNS = 256,
};

typedef struct average {
    size_t width, row_count;
    saw_kernel *kernel;
} average;

// Matches Arguments in average.cu.
typedef struct average_arguments {
    const float *input;
    float *output;
    size_t width, row_count, output_count;
} average_arguments;

static int configure(void *state, saw_setup *setup) {
    average *self = state;
    const int64_t *row_count = saw_get_init_data(setup->node);
    self->width = setup->inputs[0].width;
    self->row_count = setup->consume = (size_t)*row_count;
    setup->stateless = true;
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    static const char kernel_source[] = {
#include "kernels/cuda/average.cu.inc"
    };
    average *self = state;
    if (!setup->on_gpu) {
        return 0;
    }
    const char *source =
        saw_format_string(setup->node, "#define CHUNK_ROWS %d\n%s", CHUNK_ROWS, kernel_source);
    if (source) {
        self->kernel =
            saw_kernel_compile(setup->node, (saw_kernel_spec){source, "average_rows", GPU_THREADS});
    }
    return self->kernel ? 0 : -1;
}

SAW_VECTORISED static void average_columns(const average *self, const float *restrict input,
                                           float *restrict output, size_t column_count) {
    const float scale = 1 / (float)self->row_count;
    for (size_t first = 0; first < self->row_count; first += CHUNK_ROWS) {
        float sums[CPU_COLUMNS];
        for (size_t i = 0; i < column_count; i++) {
            sums[i] = input[first * self->width + i];
        }
        for (size_t row = first + 1; row < first + CHUNK_ROWS && row < self->row_count; row++) {
            for (size_t i = 0; i < column_count; i++) {
                sums[i] += input[row * self->width + i];
            }
        }
        for (size_t i = 0; i < column_count; i++) {
            output[i] = (first ? output[i] : 0) + sums[i] * scale;
        }
    }
}

static int work(void *state, saw_io *io) {
    const average *self = state;
    const size_t width = self->width;
    const average_arguments arguments = {io->inputs[0].data, io->outputs[0].data, width,
                                         self->row_count, io->steps * width};
    if (self->kernel) {
        return saw_kernel_launch(
            io, self->kernel, saw_divide_round_up(arguments.output_count, GPU_THREADS), &arguments);
    }
    for (size_t step = 0; step < io->steps; step++) {
        for (size_t column = 0; column < width; column += CPU_COLUMNS) {
            average_columns(self, arguments.input + step * self->row_count * width + column,
                            arguments.output + step * width + column,
                            saw_min_size(width - column, CPU_COLUMNS));
        }
    }
    return 0;
}

static const saw_block block = {
    .type = "average_rows",
    .help = "The mean of consecutive frames",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(average),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
