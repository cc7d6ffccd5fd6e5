#include "flowgraphs/engine/api/replacement.h"

#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/plan/plan.h"
#include "flowgraphs/engine/runtime/lifecycle.h"

#include <string.h>

#define NUMBER_LIST_CHARACTERS "0123456789+-.eEj, \t\r\n"

const saw_node *saw_get_latest_node(const saw_node *node) {
    return node->replacement && node->replacement->latest ? node->replacement->latest : node;
}

const saw_node *saw_get_active_node(const saw_node *node) {
    return node->replacement && node->replacement->active ? node->replacement->active : node;
}

saw_graph *saw_create_staging_graph(const saw_graph *graph) {
    saw_graph *staging = saw_graph_new(&graph->options);
    if (staging) {
        staging->is_staging = true;
        staging->types = graph->types;
        staging->cuda = graph->cuda;
        staging->select_gpu = graph->select_gpu;
        memcpy((void *)staging->gpus, (const void *)graph->gpus, sizeof graph->gpus);
        saw_graph_set_log_handler(staging, graph->log_handler, graph->log_context);
    }
    return staging;
}

static int check_param_is_live(saw_node *node, const char *name, const char *value) {
    const saw_param *param = saw_find_param(node->block, name);
    if (param && param->live) {
        return param->kind == SAW_PARAM_PATH && value[strspn(value, NUMBER_LIST_CHARACTERS)]
                   ? saw_fail(node, "a live change cannot name a file; list the values")
                   : 0;
    }
    g_autoptr(GString) names = g_string_new(NULL);
    for (param = node->block->params; param && param->name; param++) {
        if (param->live) {
            g_string_append_printf(names, "%s%s", names->len ? ", " : "", param->name);
        }
    }
    return saw_fail(node, "cannot change '%.80s' while running; its live parameters are: %s", name,
                    names->len ? names->str : "none");
}

saw_node *saw_create_replacement(saw_graph *staging, const saw_node *node, const char *param,
                                 const char *value) {
    saw_node *replacement = saw_create_node(staging, node->block, node->name, SAW_NO_LOCATION);
    if (!replacement || check_param_is_live(replacement, param, value)) {
        return NULL;
    }
    replacement->device = node->device;
    saw_add_setting(staging, node->block, &replacement->settings, (saw_setting){param, value});
    for (const saw_setting *old = saw_get_latest_node(node)->settings; old; old = old->next) {
        if (strcmp(old->param, param) != 0) {
            saw_add_setting(staging, node->block, &replacement->settings,
                            (saw_setting){old->param, old->value});
        }
    }
    return staging->status == SAW_OK && saw_apply_settings(replacement) == 0 ? replacement : NULL;
}

static bool is_interchangeable(const saw_node *running, const saw_node *replacement) {
    const saw_setup *a = &running->setup, *b = &replacement->setup;
    return running->block == replacement->block && saw_has_finite_memory(a) &&
           saw_has_finite_memory(b) && a->stateless == b->stateless && a->consume == b->consume &&
           a->produce == b->produce && a->history == b->history && a->tail == b->tail &&
           a->lookahead == b->lookahead &&
           !running->traits.stage_count == !replacement->traits.stage_count &&
           a->inputs[0].type == b->inputs[0].type && a->outputs[0].type == b->outputs[0].type &&
           a->outputs[0].width == b->outputs[0].width && a->outputs[0].rate == b->outputs[0].rate;
}

static int configure_replacement(saw_node *replacement, const saw_node *node,
                                 double frequency_offset) {
    const char *param = replacement->settings->param;
    if (node->setup.input_count != 1 || node->setup.output_count != 1) {
        return saw_fail(replacement, "only a block with one input and one output can be replaced");
    }
    replacement->setup.change =
        (saw_change){param, saw_get_latest_node(node)->state, frequency_offset};
    saw_insert_node(replacement, NULL);
    if (saw_add_input(replacement, node->inputs[0].edge) || !saw_add_output(replacement, NULL)) {
        return -1;
    }
    SAW_FOR_EACH_NODE(part, replacement->graph) {
        part->device = part->block->runs_on_gpu ? node->device : SAW_ON_CPU;
        if (saw_configure_node(part)) {
            return -1;
        }
    }
    return is_interchangeable(saw_get_last_part(node), saw_get_last_part(replacement))
               ? 0
               : saw_fail(replacement,
                          "cannot change '%s' while running: the output's length, rate or format "
                          "would change; restart the graph",
                          param);
}

// Returns a copy of the fused node of `part`, with the stages of `replacement` in place of its own.
static saw_node *rebuild_fused_node(const saw_node *part, const saw_node *replacement) {
    const saw_node *old = part->fused_node;
    saw_node *fused = saw_create_node(replacement->graph, old->block, old->name, SAW_NO_LOCATION);
    if (!fused || saw_apply_settings(fused)) {
        return NULL;
    }
    fused->device = old->device;
    fused->setup = old->setup;
    fused->setup.node = fused;
    for (const saw_node *member = old->members; member; member = member->next_member) {
        const saw_node_traits *traits =
            &(member == part ? replacement : saw_get_active_node(member))->traits;
        for (size_t i = 0; i < traits->stage_count; i++) {
            saw_add_stage(fused, traits->stages[i]);
        }
    }
    return fused->graph->status == SAW_OK ? fused : NULL;
}

saw_node *saw_start_replacement(saw_node *replacement, const saw_node *node,
                                double frequency_offset) {
    if (configure_replacement(replacement, node, frequency_offset)) {
        return NULL;
    }
    const saw_node *part = saw_get_last_part(node);
    saw_node *new_part = saw_get_last_part(replacement);
    saw_node *successor = part->fused_node ? rebuild_fused_node(part, new_part) : new_part;
    if (!successor) {
        return NULL;
    }
    successor->setup.max_steps = saw_get_executing_node(part)->setup.max_steps;
    successor->setup.thread_count = saw_get_executing_node(part)->setup.thread_count;
    return saw_start_node(successor) == 0 ? successor : NULL;
}
