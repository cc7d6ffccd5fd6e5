// bandsaw run
#include "apps/cli/command.h"

#include <string.h>

static const saw_flag_group playback_flags = {
    .title = "Input",
    .flags = (const saw_flag[]){{"realtime", NULL, "Play each recording at its sample rate"}, {0}},
};

static void enable_realtime_playback(saw_graph *graph) {
    saw_locate_at_flag(graph, "realtime");
    size_t recording_count = 0;
    const saw_block *block;
    const char *name;
    for (size_t i = 0; (name = saw_graph_block(graph, i, &block)); i++) {
        if (!strcmp(block->type, "file_source")) {
            saw_graph_set(graph, name, "realtime", "true");
            recording_count++;
        }
    }
    if (!recording_count) {
        saw_graph_refuse(graph, "the flowgraph has no file_source to play; remove this option");
    }
}

static saw_status run_flowgraph(saw_job *job) {
    saw_load_flowgraph(job);
    saw_graph_set_label(job->graph, NULL, "realtime", "--realtime");
    if (saw_get_flag(job, "realtime")) {
        enable_realtime_playback(job->graph);
    }
    saw_add_services(job);
    return saw_run_job(job);
}

const saw_command saw_run_command = {
    .name = "run",
    .usage = "GRAPH.yaml [NAME=VALUE ...]",
    .summary = "Run a flowgraph",
    .details = "NAME=VALUE sets a variable of the flowgraph. With - the flowgraph is read from the "
               "standard input.",
    .min_operand_count = 1,
    .max_operand_count = SIZE_MAX,
    .groups = {&playback_flags, &saw_monitor_flags, &saw_control_flags, &saw_run_flags,
               &saw_engine_flags},
    .run = run_flowgraph,
};
