// The `monitor` block: writes its input to the tap, and owns the HTTP server.
#include "blocks/services/monitor/monitor.h"

#include <bandsaw/metadata.h>

static int configure(void *state, saw_setup *setup) {
    saw_monitor *self = state;
    const saw_stream *input = &setup->inputs[0];
    self->node = setup->node;
    if (saw_find_axis(input, SAW_AXIS_BIN) || saw_get_power_spectrum(input)) {
        return saw_fail(self->node, "the input is a spectrum, but the monitor needs time-domain "
                                    "samples; connect it before the FFT");
    }
    if ((size_t)self->column >= input->width) {
        return saw_fail_param(self->node, "column",
                              "`column` is %zu, but the input has columns 0 to %zu",
                              (size_t)self->column, input->width - 1);
    }
    self->tap.stream = *input;
    self->tap.column = (size_t)self->column;
    return saw_resolve_listen_address(self);
}

static int start(void *state, const saw_setup *setup) {
    saw_monitor *self = state;
    return saw_start_tap(&self->tap, setup) ? -1 : saw_start_http_server(self);
}

static int work(void *state, saw_io *io) {
    return saw_write_tap(&((saw_monitor *)state)->tap, io);
}

static int stop(void *state, saw_node *node) {
    (void)node;
    ((saw_monitor *)state)->has_stream_ended = true;
    return 0;
}

// In stop(), the shutdown grace period would count towards the graph's run time.
static void destroy(void *state) {
    saw_stop_http_server(state);
}

static const saw_param params[] = {
    {"address", SAW_PARAM_STRING, offsetof(saw_monitor, address_text),
     "A port on loopback, or HOST:PORT; *:PORT accepts clients on all interfaces",
     .required = true},
    {"column", SAW_PARAM_INTEGER, offsetof(saw_monitor, column),
     "Index of the channel to show, if the stream has several", "0", 0, SAW_MAX_WIDTH - 1},
    {"max_rate", SAW_PARAM_NUMBER, offsetof(saw_monitor, tap.max_rate),
     "Above this sample rate, the page shows only snapshots and has no audio", "20M", 0, 1e12},
    {"threshold", SAW_PARAM_NUMBER, offsetof(saw_monitor, threshold),
     "Threshold of the page's signal detector, in dB above the noise floor; by default that of "
     "detect",
     NULL, 1, 100},
    {"hang", SAW_PARAM_SECONDS, offsetof(saw_monitor, hang),
     "Seconds below the threshold after which a detected signal ends", "0.1", 0, 3600},
    {0},
};

static const saw_block block = {
    .type = "monitor",
    .help = "Serves a web page with the spectrum, signals and audio of its input, and the graph's "
            "statistics",
    .inputs = {"in"},
    .params = params,
    .state_size = sizeof(saw_monitor),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
