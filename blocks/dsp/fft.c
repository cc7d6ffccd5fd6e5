// The short-time Fourier transform: the FFT of each overlapping row of a stream.
#include "blocks/ops/standard_stages.h"

#include <bandsaw/metadata.h>

typedef struct fft {
    int64_t size, overlap;
    int window;
    bool shift;
} fft;

static int describe_bins(const fft *self, saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    saw_stream *output = &setup->outputs[0];
    double *frequencies = saw_alloc(setup->node, (size_t)self->size, sizeof *frequencies);
    if (!frequencies) {
        return -1;
    }
    output->centre = saw_get_column_frequency(input, 0);
    const int64_t half = self->size / 2;
    for (int64_t column = 0; column < self->size; column++) {
        const int64_t bin = (self->shift ? column : (column + half) % self->size) - half;
        frequencies[column] = output->centre + (double)bin * input->rate / (double)self->size;
    }
    output->frequencies = frequencies;
    output->type = SAW_CF32;
    saw_set_single_axis(output, SAW_AXIS_BIN, (size_t)self->size);
    const saw_stft stft = {.hop = setup->consume,
                           .overlap = (size_t)self->overlap,
                           .is_shifted = self->shift,
                           .input_type = input->type};
    return saw_set_metadata(setup->node, output, &saw_stft_key, &stft);
}

static int configure(void *state, saw_setup *setup) {
    const fft *self = state;
    saw_node *node = setup->node;
    if (saw_require_single_channel(setup->node)) {
        return -1;
    }
    if (self->overlap >= self->size) {
        return saw_fail_param(node, "overlap",
                              "`overlap` %ld must be less than `size` %ld: use 0 to %ld",
                              self->overlap, self->size, self->size - 1);
    }
    const size_t size = (size_t)self->size;
    setup->history = setup->tail = (size_t)self->overlap;
    setup->consume = size - setup->history;
    setup->stateless = true;
    if (describe_bins(self, setup) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_ROWS, .size = size, .hop = setup->consume}) ||
        saw_add_window(node, size, self->window, 1, self->shift ? self->size / 2 : 0)) {
        return -1;
    }
    return saw_add_stage(node, (saw_stage){SAW_ROLE_FFT, .size = size});
}

static const saw_param params[] = {
    {"size", SAW_PARAM_INTEGER, offsetof(fft, size), "Samples per row", "1024", 1, SAW_MAX_WIDTH},
    {"overlap", SAW_PARAM_INTEGER, offsetof(fft, overlap),
     "Samples of overlap between consecutive rows", "0", 0, SAW_MAX_WIDTH - 1},
    {"window", SAW_PARAM_CHOICE, offsetof(fft, window), "Window that is applied to each row",
     "none", .choices = SAW_WINDOW_CHOICES},
    {"shift", SAW_PARAM_BOOL, offsetof(fft, shift),
     "Order the bins by frequency, with 0 Hz in the middle", "false"},
    {0},
};

static const saw_block block = {
    .type = "fft",
    .help = "Splits a stream into rows and outputs the spectrum of each",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(fft),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
