// The inverse of the fft block: converts spectra to a time-domain stream.
#include "blocks/ops/standard_stages.h"

#include <bandsaw/length.h>
#include <bandsaw/metadata.h>

typedef struct ifft {
    bool follows_fft; // otherwise the input is stored spectra, without overlap or padding
} ifft;

static int configure(void *state, saw_setup *setup) {
    ifft *self = state;
    saw_node *node = setup->node;
    const size_t size = setup->inputs[0].width;
    const saw_stream *input = &setup->inputs[0];
    const saw_stft *stft = saw_get_stft(input);
    if (!stft && saw_find_axis(input, SAW_AXIS_BIN) && !saw_get_power_spectrum(input)) {
        return saw_fail(
            node, "a block after the fft has filtered, resampled or shifted the sequence of "
                  "spectra, so the transform cannot be inverted; move that block after the ifft");
    }
    const saw_stft framing = stft ? *stft : (saw_stft){0};
    self->follows_fft = stft != NULL;
    if (!self->follows_fft && size == 1) {
        return saw_fail(node, "requires spectra, but its input has a width of 1: insert an fft "
                              "before it, or set the source's `channels` to the number of bins");
    }
    saw_stream *output = &setup->outputs[0];
    output->type = SAW_CF32;
    saw_set_shape(output, NULL, 0);
    output->frequencies = output->bandwidths = NULL;
    setup->produce = size - framing.overlap;
    setup->stateless = true;
    const int64_t shift_bins = framing.is_shifted ? -(int64_t)(size / 2) : 0;
    // Scale first if possible: an IFFT that directly precedes the keep stage stores only the
    // retained samples.
    const double factor = 1 / (double)size;
    if ((!shift_bins && saw_add_scale(node, size, factor)) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_IFFT, .size = size}) ||
        (shift_bins && saw_add_window(node, size, SAW_WINDOW_NONE, factor, shift_bins))) {
        return -1;
    }
    return saw_add_keep_from(node, size, framing.overlap, 1);
}

static void compute_length(const void *state, saw_length input, saw_length *output) {
    const ifft *self = state;
    if (self->follows_fft && input.time_domain_frames < output->frames) {
        output->frames = input.time_domain_frames;
    }
    output->time_domain_frames = output->frames;
}

static const saw_param params[] = {{0}};

static const saw_block block = {
    .type = "ifft",
    .help = "Converts spectra to a time-domain stream, and discards the overlap",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(ifft),
    .runs_on_gpu = true,
    .configure = configure,
    .compute_length = compute_length,
};
SAW_EXPORT_BLOCKS(&block);
