// Two-dimensional FFTs of consecutive images in a stream.

#include <bandsaw/composite.h>
#include <bandsaw/fft.h>
#include <bandsaw/length.h>
#include <internal/integer.h>

#define MAX_IMAGE_SAMPLES ((size_t)1 << 28)
#define STRIP_COLUMNS 8 // columns per cache line

typedef struct fft2d {
    int64_t rows, columns;
    bool inverse;
    size_t frames_per_image; // of the input
    saw_fft *plan;           // of images on a GPU, of rows on the CPU
    saw_fft *column_plan;
    saw_cf32 *strips; // two buffers per thread
} fft2d;

static size_t count_image_samples(const fft2d *self) {
    return (size_t)self->rows * (size_t)self->columns;
}

static int check_shape(const fft2d *self, const saw_setup *setup) {
    const size_t width = setup->inputs[0].width;
    const size_t sample_count = count_image_samples(self);
    if (sample_count > MAX_IMAGE_SAMPLES) {
        return saw_fail_param(
            setup->node, "rows",
            "an image of %ld x %ld is over the limit of %zu samples: use at most %zu rows",
            self->rows, self->columns, MAX_IMAGE_SAMPLES,
            MAX_IMAGE_SAMPLES / (size_t)self->columns);
    }
    if (width != 1 && width != (size_t)self->columns && width != sample_count) {
        return saw_fail_param(setup->node, "columns",
                              "input frames of %zu samples are neither a row of %ld nor an image: "
                              "set `columns` to %zu",
                              width, self->columns, width);
    }
    return 0;
}

// The FFT libraries do not normalise. As a separate block, the scaling fuses with preceding stages.
static int expand_inverse(const fft2d *self, saw_node *node) {
    if (saw_set_part_param(saw_add_part(node, "multiply"), "scale", "%s",
                           saw_format_number(1 / (double)count_image_samples(self)).text)) {
        return -1;
    }
    return saw_add_internal_part(node, "fft2d", self);
}

static int configure(void *state, saw_setup *setup) {
    fft2d *self = state;
    const size_t width = setup->inputs[0].width;
    if (saw_get_init_data(setup->node)) {
        *self = *(const fft2d *)saw_get_init_data(setup->node);
    }
    if (!self->rows || (!self->columns && width == 1)) {
        return saw_fail(setup->node, "requires the shape of an image: set `rows` and `columns`");
    }
    self->columns = self->columns ? self->columns : (int64_t)width;
    if (check_shape(self, setup)) {
        return -1;
    }
    if (self->inverse && !saw_get_init_data(setup->node)) {
        return expand_inverse(self, setup->node);
    }
    setup->consume = self->frames_per_image = count_image_samples(self) / width;
    setup->produce = (size_t)self->rows;
    setup->stateless = true;
    setup->inputs[0].type = SAW_CF32;
    saw_stream *output = &setup->outputs[0];
    output->type = SAW_CF32;
    saw_set_single_axis(output, SAW_AXIS_GENERIC, (size_t)self->columns);
    output->frequencies = output->bandwidths = NULL;
    // Each output frame of an image depends on all of its input frames.
    setup->tail = setup->consume - 1;
    return 0;
}

static void compute_length(const void *state, saw_length input, saw_length *output) {
    const fft2d *self = state;
    output->frames =
        saw_divide_round_up(input.frames, self->frames_per_image) * (uint64_t)self->rows;
}

static int start(void *state, const saw_setup *setup) {
    fft2d *self = state;
    saw_node *node = setup->node;
    const size_t rows = (size_t)self->rows;
    const size_t columns = (size_t)self->columns;
    if (setup->on_gpu) {
        self->plan =
            saw_fft_plan(node, (saw_fft_shape){columns, rows, setup->max_steps, self->inverse});
        return self->plan ? 0 : -1;
    }
    const size_t strip_columns = saw_min_size(columns, STRIP_COLUMNS);
    self->plan = saw_fft_plan(node, (saw_fft_shape){columns, 0, rows, self->inverse});
    self->column_plan = saw_fft_plan(node, (saw_fft_shape){rows, 0, strip_columns, self->inverse});
    self->strips =
        saw_alloc(node, 2 * setup->thread_count * strip_columns * rows, sizeof *self->strips);
    return self->plan && self->column_plan && self->strips ? 0 : -1;
}

// An estimated 2-D FFTW plan transforms the columns in place, with a cache miss on each access.
// Gathering a strip of columns first is several times faster.
static int transform_columns(const fft2d *self, const saw_io *io, saw_cf32 *image) {
    const size_t rows = (size_t)self->rows;
    const size_t columns = (size_t)self->columns;
    const size_t strip_samples = saw_min_size(columns, STRIP_COLUMNS) * rows;
    saw_cf32 *gathered = self->strips + 2 * io->thread_index * strip_samples;
    saw_cf32 *bins = gathered + strip_samples;
    for (size_t first_column = 0; first_column < columns; first_column += STRIP_COLUMNS) {
        const size_t column_count = saw_min_size(columns - first_column, STRIP_COLUMNS);
        for (size_t row = 0; row < rows; row++) {
            for (size_t i = 0; i < column_count; i++) {
                gathered[i * rows + row] = image[row * columns + first_column + i];
            }
        }
        if (saw_fft_run(io, self->column_plan, gathered, bins, column_count)) {
            return -1;
        }
        for (size_t row = 0; row < rows; row++) {
            for (size_t i = 0; i < column_count; i++) {
                image[row * columns + first_column + i] = bins[i * rows + row];
            }
        }
    }
    return 0;
}

static int work(void *state, saw_io *io) {
    const fft2d *self = state;
    const saw_cf32 *input = io->inputs[0].data;
    saw_cf32 *output = io->outputs[0].data;
    if (!self->column_plan) {
        return saw_fft_run(io, self->plan, input, output, io->steps);
    }
    for (size_t offset = 0; offset < io->steps * count_image_samples(self);
         offset += count_image_samples(self)) {
        if (saw_fft_run(io, self->plan, input + offset, output + offset, (size_t)self->rows) ||
            transform_columns(self, io, output + offset)) {
            return -1;
        }
    }
    return 0;
}

static const saw_param params[] = {
    {"rows", SAW_PARAM_INTEGER, offsetof(fft2d, rows), "Rows per image", NULL, 1, SAW_MAX_WIDTH},
    {"columns", SAW_PARAM_INTEGER, offsetof(fft2d, columns),
     "Samples per row; by default the input's number of channels", NULL, 1, SAW_MAX_WIDTH},
    {"inverse", SAW_PARAM_BOOL, offsetof(fft2d, inverse),
     "Compute the inverse transform, divided by the size of the image", "false"},
    {0},
};

static const saw_block block = {
    .type = "fft2d",
    .help = "Splits a stream into images and outputs the 2-D spectrum of each, one row per frame",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(fft2d),
    .runs_on_gpu = true,
    .configure = configure,
    .compute_length = compute_length,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
