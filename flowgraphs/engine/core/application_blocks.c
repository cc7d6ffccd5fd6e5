// The blocks that a program pushes into and pulls from. api/push_pull.c copies their samples.
#include "flowgraphs/engine/core/model.h"

typedef struct endpoint {
    saw_type format;
    double rate, freq;
    int64_t channels;
} endpoint;

static int configure_source(void *state, saw_setup *setup) {
    const endpoint *self = state;
    saw_stream *output = &setup->outputs[0];
    output->type = self->format;
    output->rate = self->rate;
    saw_set_shape(output, &(saw_axis){SAW_AXIS_CHANNEL, (size_t)self->channels},
                  self->channels > 1);
    output->centre = self->freq;
    output->has_frequency = saw_is_param_set(setup->node, "freq");
    return 0;
}

static int configure_sink(void *state, saw_setup *setup) {
    const endpoint *self = state;
    if (self->format != SAW_NO_TYPE) {
        setup->inputs[0].type = self->format;
    }
    return 0;
}

const saw_block saw_application_source = {
    .type = "app_source",
    .help = "Takes the samples that a program pushes with saw_graph_push",
    .outputs = {"out"},
    .params =
        (const saw_param[]){
            {"format", SAW_PARAM_TYPE, offsetof(endpoint, format), "sample format", "cf32"},
            {"rate", SAW_PARAM_NUMBER, offsetof(endpoint, rate), "samples per second", "1", 1e-6,
             1e12},
            {"freq", SAW_PARAM_NUMBER, offsetof(endpoint, freq), "centre frequency in Hz"},
            {"channels", SAW_PARAM_INTEGER, offsetof(endpoint, channels), "samples in a frame", "1",
             1, SAW_MAX_WIDTH},
            {0},
        },
    .state_size = sizeof(endpoint),
    .configure = configure_source,
};

const saw_block saw_application_sink = {
    .type = "app_sink",
    .help = "Holds the samples that a program pulls with saw_graph_pull",
    .inputs = {"in"},
    .params =
        (const saw_param[]){
            {"format", SAW_PARAM_TYPE, offsetof(endpoint, format),
             "sample format; by default that of its input"},
            {0},
        },
    .state_size = sizeof(endpoint),
    .accepts_packets = true,
    .configure = configure_sink,
};

SAW_EXPORT_BLOCKS(&saw_application_source, &saw_application_sink);
