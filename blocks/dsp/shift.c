// Shifts every channel in frequency.
#include "blocks/ops/standard_stages.h"

#include <bandsaw/metadata.h>

typedef struct shift {
    double offset;
} shift;

// The absolute frequency of a signal is unchanged, so the centres move by -offset.
static int shift_centres(saw_node *node, saw_stream *stream, double offset) {
    stream->centre -= offset;
    if (!stream->frequencies) {
        return 0;
    }
    double *frequencies = saw_alloc(node, stream->width, sizeof *frequencies);
    for (size_t column = 0; frequencies && column < stream->width; column++) {
        frequencies[column] = stream->frequencies[column] - offset;
    }
    stream->frequencies = frequencies;
    return frequencies ? 0 : -1;
}

static int configure(void *state, saw_setup *setup) {
    const shift *self = state;
    saw_stream *output = &setup->outputs[0];
    if (fabs(self->offset) > output->rate / 2) {
        const saw_label nyquist = saw_format_number(output->rate / 2);
        return saw_fail_param(setup->node, "offset",
                              "`offset` %s exceeds half the rate: use -%s to %s",
                              saw_format_number(self->offset).text, nyquist.text, nyquist.text);
    }
    output->type = SAW_CF32;
    setup->stateless = true;
    // The frequency of an audio column is that of its station, which does not change.
    if (!saw_is_audio(output) && shift_centres(setup->node, output, self->offset)) {
        return -1;
    }
    return saw_add_shift(setup, self->offset);
}

static const saw_param params[] = {
    {"offset", SAW_PARAM_NUMBER, offsetof(shift, offset),
     "Frequency shift in Hz: -25k moves a signal at +25 kHz to the centre", .required = true},
    {0},
};

static const saw_block block = {
    .type = "shift",
    .help = "Shifts every channel in frequency, without phase drift",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(shift),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
