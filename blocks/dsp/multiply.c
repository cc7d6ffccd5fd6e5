// Multiplies rows by a table, by the spectra of filters, or by the rows of a second stream.
#include "blocks/ops/standard_stages.h"
#include "blocks/ops/taps_loader.h"

#include <bandsaw/length.h>
#include <bandsaw/metadata.h>
#include <float.h>
#include <internal/integer.h>
#include <string.h>

enum { GPU_THREADS = 256 };

typedef struct multiply {
    const char *response, *taps;
    int64_t rows;
    bool circular;
    double scale;

    size_t tail_length; // samples that the filter's tail adds to the time-domain stream
    size_t width;
    saw_kernel *kernel;
} multiply;

// Matches Arguments in multiply.cu.
typedef struct product_arguments {
    const saw_cf32 *first, *second;
    saw_cf32 *output;
    size_t count;
    float scale;
} product_arguments;

static int configure_response(const multiply *self, saw_setup *setup) {
    saw_node *node = setup->node;
    saw_taps table;
    if (saw_read_taps(node, "response", self->response, (size_t)self->rows, &table)) {
        return -1;
    }
    if (table.count != (size_t)self->rows * self->width) {
        return saw_fail_param(
            node, "response",
            "`response` has %zu values, but %ld rows of width %zu require %zu: check `rows`",
            table.count, self->rows, self->width, (size_t)self->rows * self->width);
    }
    setup->outputs[0].type |= table.is_complex ? SAW_COMPLEX : 0;
    if (saw_add_weights(node, self->width, table)) {
        return -1;
    }
    return self->scale == 1 ? 0 : saw_add_scale(node, self->width, self->scale);
}

static int check_filters(const multiply *self, const saw_setup *setup, size_t count) {
    saw_node *node = setup->node;
    const saw_stft *stft = saw_get_stft(&setup->inputs[0]);
    const size_t row_count = (size_t)self->rows;
    if (count % row_count != 0) {
        return saw_fail_param(
            node, "taps", "%zu taps cannot be split into %zu filters of equal length: check `rows`",
            count, row_count);
    }
    const size_t length = count / row_count;
    if (length > self->width) {
        return saw_fail_param(node, "taps",
                              "%zu taps do not fit in rows of %zu: increase the fft's `size`",
                              length, self->width);
    }
    if (row_count > SAW_MAX_TAPS / self->width) {
        return saw_fail_param(node, "rows",
                              "%zu spectra of %zu bins are over the limit of %zu "
                              "values: use fewer rows",
                              row_count, self->width, SAW_MAX_TAPS);
    }
    if (!self->circular && stft->consumed_overlap + length - 1 > stft->overlap) {
        return saw_fail_param(node, "taps",
                              "%zu taps wrap around with an overlap of %zu: set the fft's "
                              "`overlap` to %zu, or set `circular`",
                              length, stft->overlap, stft->consumed_overlap + length - 1);
    }
    return 0;
}

static int shift_rows(saw_node *node, saw_cf32 *spectra, size_t row_count, size_t size) {
    const size_t half = size / 2;
    saw_cf32 *negative_bins = saw_alloc(node, half + 1, sizeof *negative_bins);
    if (!negative_bins) {
        return -1;
    }
    for (saw_cf32 *row = spectra; row < spectra + row_count * size; row += size) {
        memcpy(negative_bins, row + size - half, half * sizeof *row);
        memmove(row + half, row, (size - half) * sizeof *row);
        memcpy(row, negative_bins, half * sizeof *row);
    }
    return 0;
}

static int configure_taps(multiply *self, saw_setup *setup) {
    saw_node *node = setup->node;
    const saw_stft *stft = saw_get_stft(&setup->inputs[0]);
    if (!stft) {
        return saw_fail_param(node, "taps",
                              "`taps` requires the spectra of an fft, not filtered, resampled or "
                              "shifted since: insert an fft before this block, or use a filter");
    }
    const size_t row_count = (size_t)self->rows;
    saw_taps taps;
    if (saw_read_taps(node, "taps", self->taps, row_count, &taps) ||
        check_filters(self, setup, taps.count)) {
        return -1;
    }
    saw_cf32 *spectra = saw_transform_taps(node, taps, row_count, self->width, self->scale);
    if (!spectra || (stft->is_shifted && shift_rows(node, spectra, row_count, self->width))) {
        return -1;
    }
    if (!self->circular) {
        taps.count /= row_count;
        self->tail_length = taps.count - 1;
        saw_stft filtered = *stft;
        filtered.consumed_overlap += self->tail_length;
        if (saw_set_metadata(node, &setup->outputs[0], &saw_stft_key, &filtered)) {
            return -1;
        }
        setup->delay = saw_get_group_delay(taps) / (double)stft->hop;
    }
    setup->outputs[0].type = SAW_CF32;
    return saw_add_weights(node, self->width, (saw_taps){spectra, row_count * self->width, true});
}

static int configure_product(const multiply *self, saw_setup *setup) {
    const saw_stream *second = &setup->inputs[1];
    if (second->width != self->width) {
        return saw_fail(setup->node,
                        "its inputs must have equal widths, but have %zu and %zu samples per frame",
                        self->width, second->width);
    }
    const saw_stft *a = saw_get_stft(&setup->inputs[0]), *b = saw_get_stft(second);
    if (a && b && a->is_shifted != b->is_shifted) {
        return saw_fail(
            setup->node,
            "only one of its inputs is shifted: set the same `shift` on both fft blocks");
    }
    setup->inputs[0].type = setup->inputs[1].type = setup->outputs[0].type = SAW_CF32;
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    multiply *self = state;
    saw_node *node = setup->node;
    const bool has_table = self->response || self->taps;
    if ((self->response != NULL) + (self->taps != NULL) + (setup->input_count == 2) > 1) {
        return saw_fail(
            node, "accepts only one of `response`, `taps` and a second input: remove the others");
    }
    if (!has_table && self->rows != 1) {
        return saw_fail_param(node, "rows", "`rows` is %ld, which requires `response` or `taps`",
                              self->rows);
    }
    self->width = setup->inputs[0].width;
    setup->outputs[0].type = saw_float_type(setup->inputs[0].type);
    setup->stateless = true;
    if (has_table) {
        return self->taps ? configure_taps(self, setup) : configure_response(self, setup);
    }
    if (setup->input_count == 2) {
        return configure_product(self, setup);
    }
    if (!saw_is_param_set(node, "scale")) {
        return saw_fail(node, "has no multiplier: set `response`, `taps` or `scale`, or connect a "
                              "second input to port b");
    }
    return saw_add_scale(node, self->width, self->scale);
}

static void compute_length(const void *state, saw_length input, saw_length *output) {
    const multiply *self = state;
    output->time_domain_frames += input.time_domain_frames ? self->tail_length : 0;
}

static int start(void *state, const saw_setup *setup) {
    static const char source[] = {
#include "kernels/cuda/multiply.cu.inc"
    };
    multiply *self = state;
    if (!setup->on_gpu || setup->input_count == 1) {
        return 0;
    }
    self->kernel =
        saw_kernel_compile(setup->node, (saw_kernel_spec){source, "multiply_streams", GPU_THREADS});
    return self->kernel ? 0 : -1;
}

SAW_VECTORISED static void multiply_on_cpu(product_arguments arguments) {
    SAW_INDEPENDENT for (size_t i = 0; i < arguments.count; i++) {
        const saw_cf32 value =
            saw_mul(saw_load_sample(&arguments.first[i]), saw_load_sample(&arguments.second[i]));
        saw_store_sample(&arguments.output[i], saw_scale(value, arguments.scale));
    }
}

// Called only with two inputs. With one, the block runs as a stage.
static int work(void *state, saw_io *io) {
    const multiply *self = state;
    const product_arguments arguments = {io->inputs[0].data, io->inputs[1].data,
                                         io->outputs[0].data, io->steps * self->width,
                                         (float)self->scale};
    if (self->kernel) {
        const size_t block_count = saw_divide_round_up(arguments.count, GPU_THREADS);
        return saw_kernel_launch(io, self->kernel, block_count, &arguments);
    }
    multiply_on_cpu(arguments);
    return 0;
}

static const saw_param params[] = {
    {"response", SAW_PARAM_PATH, offsetof(multiply, response),
     "Spectra to multiply by: a taps file or a list"},
    {"taps", SAW_PARAM_PATH, offsetof(multiply, taps),
     "Filters whose spectra to multiply by: a taps file or a list"},
    {"rows", SAW_PARAM_INTEGER, offsetof(multiply, rows),
     "Number of consecutive spectra or filters in the table; frames cycle through them", "1", 1,
     SAW_MAX_TAPS},
    {"circular", SAW_PARAM_BOOL, offsetof(multiply, circular),
     "Allow circular convolution within each row", "false"},
    {"scale", SAW_PARAM_NUMBER, offsetof(multiply, scale), "Factor for every sample", "1", -FLT_MAX,
     FLT_MAX},
    {0},
};

static const saw_block block = {
    .type = "multiply",
    .help = "Multiplies each row by a response, by a filter's spectrum or by a second input",
    .inputs = {"a", "b"},
    .outputs = {"out"},
    .optional_input_count = 1,
    .params = params,
    .state_size = sizeof(multiply),
    .runs_on_gpu = true,
    .configure = configure,
    .compute_length = compute_length,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
