// Applies flags to the parameters of blocks, and registers them as the labels of these parameters.
// The first label of a parameter is also the default for blocks that have none of their own.
#include "apps/cli/command.h"

void saw_locate_at_flag(saw_graph *graph, const char *flag) {
    g_autofree char *location = flag ? g_strconcat("--", flag, NULL) : NULL;
    saw_graph_at_argument(graph, location ? location : "");
}

static void set_flag_label(saw_graph *graph, const char *flag, const char *name,
                           const char *param) {
    g_autofree char *label = g_strconcat("--", flag, NULL);
    saw_graph_set_label(graph, name, param, label);
}

// `device` is omitted because it is also a parameter of every block in a flowgraph file.
void saw_label_options(const saw_job *job) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    for (size_t i = 0; i < flags->len; i++) {
        const char *flag = g_array_index(flags, saw_flag_entry, i).name;
        if (saw_has_word("force shard threads no-fuse batch capability", flag)) {
            g_autofree char *option = g_strdelimit(g_strdup(flag), "-", '_');
            set_flag_label(job->graph, flag, NULL, option);
        }
    }
}

void saw_keep_param_name(saw_graph *graph, const char *name, const char *param) {
    g_autofree char *label = g_strconcat("`", param, "`", NULL);
    saw_graph_set_label(graph, name, param, label);
}

saw_status saw_bind_flag(saw_job *job, const char *flag, const char *name, const char *param,
                         const char *value) {
    set_flag_label(job->graph, flag, name, param);
    if (!value) {
        return SAW_OK;
    }
    saw_locate_at_flag(job->graph, flag);
    return saw_graph_set(job->graph, name, param, value);
}

// A message may suggest a parameter of a block that is not in the graph, such as pick's `column`.
static void label_remaining_params(const saw_job *job) {
    g_autoptr(GArray) flags = saw_list_flags(job);
    for (size_t i = 0; i < flags->len; i++) {
        const saw_flag_entry *entry = &g_array_index(flags, saw_flag_entry, i);
        if (entry->param && !entry->group->is_service) {
            set_flag_label(job->graph, entry->name, NULL, entry->param->name);
        }
    }
}

saw_status saw_add_block(saw_job *job, const char *name, const char *type,
                         const saw_flag_group *group) {
    saw_locate_at_flag(job->graph, NULL);
    saw_status status = saw_graph_add(job->graph, name, type);
    const saw_block *block = saw_find_block(job, type);
    if (block && group && group->is_service) {
        // Fix the defaults first, so that the service's labels apply only to the service.
        label_remaining_params(job);
        for (const saw_param *param = block->params; param && param->name; param++) {
            saw_keep_param_name(job->graph, NULL, param->name);
        }
    }
    for (const saw_param *param = block && group ? block->params : NULL; param && param->name;
         param++) {
        if (saw_has_word(group->hidden_params, param->name)) {
            continue;
        }
        const saw_flag_entry entry = saw_derive_flag(group, param);
        saw_argument *argument = saw_find_argument(job, entry.name);
        const saw_status bind_status =
            saw_bind_flag(job, entry.name, name, param->name, argument ? argument->value : NULL);
        if (argument) {
            argument->is_unconsumed = false;
            status = bind_status;
        }
    }
    saw_locate_at_flag(job->graph, NULL);
    return status;
}

saw_status saw_connect_blocks(saw_job *job, const char *from, const char *to) {
    g_autofree char *chain = g_strconcat(from, " -> ", to, NULL);
    return saw_graph_connect(job->graph, chain);
}

saw_status saw_finalise_flags(saw_job *job) {
    label_remaining_params(job);
    for (size_t i = 0; i < job->argument_count; i++) {
        if (job->arguments[i].is_unconsumed) {
            saw_locate_at_flag(job->graph, job->arguments[i].name);
            return saw_graph_refuse(
                job->graph,
                "this option does not apply with this input and these options; see --help");
        }
    }
    return *saw_graph_error(job->graph) ? SAW_REFUSED : SAW_OK;
}
