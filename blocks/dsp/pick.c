// Selects one column of a stream, for the blocks that take a single channel.
#include <bandsaw/block.h>
#include <bandsaw/metadata.h>
#include <string.h>

typedef struct pick {
    int64_t column;
    double channel;

    double bandwidth;
    size_t sample_bytes, frame_bytes;
} pick;

static int find_column(pick *self, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    double nearest = INFINITY;
    size_t match_count = 0;
    for (size_t column = 0; column < input->width; column++) {
        const double frequency = saw_get_column_frequency(input, column);
        if (fabs(frequency - self->channel) < fabs(nearest - self->channel)) {
            nearest = frequency;
            self->column = (int64_t)column;
            match_count = 0;
        }
        match_count += frequency == nearest;
    }
    if (match_count > 1) {
        return saw_fail_param(
            setup->node, "channel",
            "%zu channels have the frequency %s: set `column` instead, from 0 to %zu", match_count,
            saw_format_number(nearest).text, input->width - 1);
    }
    if (fabs(nearest - self->channel) > 0.5) {
        return saw_fail_param(
            setup->node, "channel", "no channel is centred on %s: the nearest is %s, in column %ld",
            saw_format_number(self->channel).text, saw_format_number(nearest).text, self->column);
    }
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    pick *self = state;
    saw_node *node = setup->node;
    const saw_stream *input = &setup->inputs[0];
    if (saw_is_param_set(node, "column") == saw_is_param_set(node, "channel")) {
        return saw_fail(node, "set exactly one of `column` and `channel`");
    }
    if (saw_has_dynamic_channels(input)) {
        return saw_fail(
            node, "does not support a dynamic channel list; remove `max_channels` and `on_demand`");
    }
    if (saw_is_param_set(node, "channel") && find_column(self, setup)) {
        return -1;
    }
    if ((size_t)self->column >= input->width) {
        return saw_fail_param(node, "column", "`column` %ld is out of range: use 0 to %zu",
                              self->column, input->width - 1);
    }
    saw_stream *output = &setup->outputs[0];
    saw_set_shape(output, NULL, 0);
    output->centre = saw_get_column_frequency(input, (size_t)self->column);
    output->frequencies = NULL;
    if (input->bandwidths) {
        // A copy, since the engine would discard a pointer to the start of the input's table.
        self->bandwidth = input->bandwidths[self->column];
        output->bandwidths = &self->bandwidth;
    }
    self->sample_bytes = saw_get_frame_bytes(output);
    self->frame_bytes = saw_get_frame_bytes(input);
    setup->stateless = true;
    saw_log(node, SAW_LOG_PLAN, "column %ld of %zu", self->column, input->width);
    if (saw_set_metadata_flag(node, output, &saw_audio_key, saw_is_audio(input))) {
        return -1;
    }
    return saw_set_metadata_flag(node, output, &saw_squelched_key, saw_is_squelched(input));
}

SAW_INLINE void gather_column(const pick *self, const saw_io *io, size_t bytes) {
    const char *input = (const char *)io->inputs[0].data + (size_t)self->column * bytes;
    char *output = io->outputs[0].data;
    const size_t frame_count = io->outputs[0].frames, stride = self->frame_bytes;
    for (size_t frame = 0; frame < frame_count; frame++) {
        memcpy(output + frame * bytes, input + frame * stride, bytes);
    }
}

// A memcpy of constant size compiles to one instruction.
static int work(void *state, saw_io *io) {
    const pick *self = state;
    if (self->sample_bytes == 2) {
        gather_column(self, io, 2);
    } else if (self->sample_bytes == 4) {
        gather_column(self, io, 4);
    } else if (self->sample_bytes == 8) {
        gather_column(self, io, 8);
    } else {
        gather_column(self, io, self->sample_bytes);
    }
    return 0;
}

static const saw_param params[] = {
    {"column", SAW_PARAM_INTEGER, offsetof(pick, column), "Index of the channel to select, from 0",
     NULL, 0, SAW_MAX_WIDTH - 1},
    {"channel", SAW_PARAM_NUMBER, offsetof(pick, channel),
     "Centre frequency of the channel to select, in Hz", NULL, -1e12, 1e12},
    {0},
};

static const saw_block block = {
    .type = "pick",
    .help = "Selects one channel of a multichannel stream",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(pick),
    .configure = configure,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
