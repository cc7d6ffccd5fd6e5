// The blocks that --monitor and --control add to a subcommand's graph.
#include "apps/cli/command.h"

#include <string.h>

const saw_flag_group saw_monitor_flags = {
    .title = "Browser monitor",
    .flags =
        (const saw_flag[]){
            {"monitor", "PORT",
             "Serve the spectrum, signals, audio and statistics at http://127.0.0.1:PORT/. "
             "HOST:PORT "
             "listens on another address"},
            {"monitor-tap", "BLOCK", "Show this block's output (default the first source's)"},
            {0},
        },
    .block_types = "monitor",
    .hidden_params = "address",
    .prefix = "monitor-",
    .is_service = true,
};

const saw_flag_group saw_control_flags = {
    .title = "Control while running",
    .flags =
        (const saw_flag[]){
            {"control", "ADDRESS",
             "Accept requests from `bandsaw ctl` at a port on loopback, tcp://... or ipc://..."},
            {0},
        },
    .block_types = "control",
    .hidden_params = "address",
    .prefix = "control-",
    .is_service = true,
};

static const char *find_first_source(const saw_graph *graph) {
    const saw_block *block;
    const char *name;
    for (size_t i = 0; (name = saw_graph_block(graph, i, &block)) && block->inputs[0]; i++) {
    }
    return name;
}

static bool has_block(const saw_graph *graph, const char *block_name) {
    const saw_block *block;
    const char *name;
    for (size_t i = 0; (name = saw_graph_block(graph, i, &block)) && strcmp(name, block_name);
         i++) {
    }
    return name;
}

static void reject_group_flags(saw_job *job, const saw_flag_group *group) {
    for (size_t i = 0; i < job->argument_count; i++) {
        if (g_str_has_prefix(job->arguments[i].name, group->prefix)) {
            saw_locate_at_flag(job->graph, job->arguments[i].name);
            saw_graph_refuse(job->graph, "this option needs --%s %s", group->flags->name,
                             group->flags->placeholder);
        }
    }
}

// Adds the group's block if its first flag specifies an address. Returns the block's name, or "".
static saw_label add_service(saw_job *job, const saw_flag_group *group, const char *tapped_block) {
    const char *type = group->block_types;
    const char *address = saw_get_flag(job, type);
    tapped_block = tapped_block       ? tapped_block
                   : job->input_block ? job->input_block
                                      : find_first_source(job->graph);
    saw_label name = {""};
    if (!address) {
        reject_group_flags(job, group);
    }
    if (!address || !tapped_block) {
        return name; // planning reports a graph without a source
    }
    for (int number = 1; number == 1 || has_block(job->graph, name.text); number++) {
        snprintf(name.text, sizeof name.text, number > 1 ? "%s%d" : "%s", type, number);
    }
    saw_add_block(job, name.text, type, group);
    saw_bind_flag(job, type, name.text, "address", address);
    g_autofree char *tap_flag = g_strconcat(type, "-tap", NULL);
    saw_locate_at_flag(job->graph, tap_flag); // only a block that the user named can be missing
    saw_connect_blocks(job, tapped_block, name.text);
    return name;
}

void saw_add_services(saw_job *job) {
    saw_locate_at_flag(job->graph, "monitor");
    if (saw_get_flag(job, "monitor") && !saw_find_block(job, "monitor")) {
        saw_graph_refuse(job->graph, "this build has no monitor; install CivetWeb and rebuild");
    }
    const saw_label monitor =
        add_service(job, &saw_monitor_flags, saw_get_flag(job, "monitor-tap"));
    // The monitor shows the signals that `bandsaw scan` detects, so it defaults to that threshold.
    const char *threshold = saw_get_flag(job, "threshold");
    if (*monitor.text && threshold && !saw_get_flag(job, "monitor-threshold")) {
        saw_bind_flag(job, "threshold", monitor.text, "threshold", threshold);
    }
    add_service(job, &saw_control_flags, NULL);
}
