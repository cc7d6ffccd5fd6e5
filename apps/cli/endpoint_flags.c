// The source and sink blocks for INPUT and OUTPUT on the command line.
#include "apps/cli/command.h"

#include <string.h>

typedef struct endpoint_kind {
    const char *scheme, *type, *param;
    bool keeps_scheme;
} endpoint_kind;

// The last entry matches any text.
static const endpoint_kind sources[] = {
    {"soapy:", "soapy_source", "args"},        {"rtl_tcp://", "rtl_tcp_source", "address"},
    {"vita49://", "vita49_source", "address"}, {"tcp://", "zmq_source", "address", true},
    {"ipc://", "zmq_source", "address", true}, {"", "file_source", "path"},
};

static const endpoint_kind sinks[] = {
    {"tcp://", "zmq_sink", "address", true},
    {"ipc://", "zmq_sink", "address", true},
    {"", "file_sink", "path"},
};

const saw_flag_group saw_input_flags = {
    .title = "Input (a file, a FIFO, -, soapy:ARGS, rtl_tcp://HOST:PORT, vita49://ADDRESS:PORT, "
             "tcp://, ipc://)",
    .flags =
        (const saw_flag[]){
            {"live", NULL, "The pipe is live, as from a radio: never apply back pressure"},
            {"lossless", NULL, "The pipe accepts back pressure: never drop samples"},
            {0},
        },
    .block_types = "file_source pick soapy_source rtl_tcp_source vita49_source zmq_source",
    .hidden_params = "path args address pace",
    .prefix = "in-",
    .unprefixed_params =
        "format rate freq start count skip duration gain antenna bandwidth ppm realtime "
        "reconnect",
};

const saw_flag_group saw_correction_flags = {
    .title = "Receiver corrections",
    .flags =
        (const saw_flag[]){
            {"dc-removal", NULL, "Remove the receiver's DC offset from the input"},
            {"iq-correction", NULL, "Cancel the image that the receiver's IQ imbalance causes"},
            {"swap-iq", NULL, "Exchange I and Q, for an input whose spectrum is mirrored"},
            {0},
        },
};

const saw_flag_group saw_output_flags = {
    .title = "Output",
    .flags =
        (const saw_flag[]){
            {"out", "OUTPUT",
             "DIR/ for a recording per channel, NAME.sigmf-meta, NAME.cf32 or - for whole frames, "
             "tcp://... or ipc://... for ZeroMQ. May be repeated",
             .is_repeatable = true},
            {0},
        },
    .block_types = "file_sink zmq_sink",
    .hidden_params = "path address",
    .prefix = "out-",
    .unprefixed_params = "wire socket subscribers",
};

static const endpoint_kind *find_endpoint(const endpoint_kind *kind, const char *text) {
    while (!g_str_has_prefix(text, kind->scheme)) {
        kind++;
    }
    return kind;
}

static saw_status add_endpoint(saw_job *job, const char *name, const endpoint_kind *kinds,
                               const char *text, const saw_flag_group *group) {
    const endpoint_kind *kind = find_endpoint(kinds, text);
    const size_t scheme_length = strcspn(text, ":/");
    if (!*kind->scheme && !strncmp(text + scheme_length, "://", 3)) {
        saw_graph_at(job->graph, "%s", text);
        return saw_graph_refuse(job->graph, "unknown address scheme; specify a file or one of %s",
                                kinds == sinks ? "tcp://, ipc://"
                                               : "soapy:, rtl_tcp://, vita49://, tcp://, ipc://");
    }
    const saw_status status = saw_add_block(job, name, kind->type, group);
    saw_graph_set_label(job->graph, name, kind->param, kinds == sinks ? "--out" : "INPUT");
    const char *value = text + (kind->keeps_scheme ? 0 : strlen(kind->scheme));
    // A scheme alone leaves the parameter unset: `soapy:` is the first radio.
    return *kind->scheme && !*value ? status : saw_graph_set(job->graph, name, kind->param, value);
}

// If no output is ZeroMQ, --wire and --socket apply to the ZeroMQ input.
static void redirect_wire_flags_to_input(saw_job *job) {
    for (size_t i = 0; i < job->argument_count; i++) {
        if (!strcmp(job->arguments[i].name, "out") &&
            find_endpoint(sinks, job->arguments[i].value)->keeps_scheme) {
            return;
        }
    }
    for (size_t i = 0; i < job->argument_count; i++) {
        saw_argument *argument = &job->arguments[i];
        const char *input_flag = !strcmp(argument->name, "wire")     ? "in-wire"
                                 : !strcmp(argument->name, "socket") ? "in-socket"
                                                                     : NULL;
        if (input_flag && !saw_get_flag(job, input_flag)) {
            g_strlcpy(argument->name, input_flag, sizeof argument->name);
        }
    }
}

// A ZeroMQ source takes --in-channel itself, as the topic to subscribe to.
static void add_channel_selection(saw_job *job, const endpoint_kind *source) {
    job->input_block = "input";

    if (!saw_get_flag(job, "in-column") &&
        (source->keeps_scheme || !saw_get_flag(job, "in-channel"))) {
        return;
    }
    job->input_block = "pick";
    saw_add_block(job, "pick", "pick", &saw_input_flags);
    saw_graph_connect(job->graph, "input -> pick");
}

// Appends a block of `type`, with the same name, to `job->band` if `flag` is set.
static bool append_correction(saw_job *job, const char *flag, const char *type) {
    if (!saw_get_flag(job, flag)) {
        return false;
    }
    saw_locate_at_flag(job->graph, flag);
    saw_graph_add(job->graph, type, type);
    saw_connect_blocks(job, job->input_block, type);
    job->input_block = type;
    return true;
}

// The corrections commute with swap_iq, which comes last so that it fuses with the next block.
static void add_corrections(saw_job *job) {
    if (!append_correction(job, "iq-correction", "iq_correction")) {
        append_correction(job, "dc-removal", "dc_removal");
    } else {
        saw_bind_flag(job, "dc-removal", job->input_block, "dc_removal",
                      saw_get_flag(job, "dc-removal"));
    }
    append_correction(job, "swap-iq", "swap_iq");
    saw_locate_at_flag(job->graph, NULL);
}

saw_status saw_add_input_blocks(saw_job *job, const char *input) {
    const endpoint_kind *kind = find_endpoint(sources, input);
    if (kind->keeps_scheme) {
        redirect_wire_flags_to_input(job);
    }
    const saw_status status = add_endpoint(job, "input", sources, input, &saw_input_flags);
    saw_graph_set_label(job->graph, "input", "pace", "--live/--lossless");
    add_channel_selection(job, kind);
    add_corrections(job);
    const bool is_live = saw_get_flag(job, "live"), is_lossless = saw_get_flag(job, "lossless");
    if (!is_live && !is_lossless) {
        return status;
    }
    const char *pace = is_live ? "live" : "lossless";
    saw_locate_at_flag(job->graph, pace);
    if (is_live && is_lossless) {
        return saw_graph_refuse(job->graph,
                                "--live and --lossless are mutually exclusive; remove one");
    }
    if (*kind->scheme) {
        return saw_graph_refuse(job->graph, "this option applies only to a pipe; remove it");
    }
    return saw_graph_set(job->graph, "input", "pace", pace);
}

saw_status saw_add_outputs(saw_job *job, const char *from, const char *default_type) {
    saw_status status = SAW_OK;
    size_t output_count = 0;
    for (size_t i = 0; i < job->argument_count; i++) {
        if (strcmp(job->arguments[i].name, "out")) {
            continue;
        }
        char name[32];
        output_count++;
        snprintf(name, sizeof name, output_count > 1 ? "output%zu" : "output", output_count);
        add_endpoint(job, name, sinks, job->arguments[i].value, &saw_output_flags);
        status = saw_connect_blocks(job, from, name);
    }
    if (output_count > 0) {
        return status;
    }
    saw_add_block(job, "output", default_type, NULL);
    return saw_connect_blocks(job, from, "output");
}

saw_status saw_load_flowgraph(saw_job *job) {
    const char *path = strcmp(job->operands[0], "-") ? job->operands[0] : "/dev/stdin";
    return saw_graph_load(job->graph, path, job->operands + 1);
}
