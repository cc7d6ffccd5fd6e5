// Replaces a composite block by the chain of its parts.
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/core/registry.h"
#include "flowgraphs/engine/plan/plan.h"

#include <bandsaw/composite.h>

saw_node *saw_add_part(saw_node *node, const char *type) {
    const saw_block *block = saw_find_block_type(node->graph, type);
    if (node->setup.input_count != 1 || node->setup.output_count > 1) {
        saw_fail(node, "only a block with one input and at most one output can have parts");
        return NULL;
    }
    if (!block || !block->inputs[0]) {
        saw_fail(node, "its part '%s' is not a block type with an input", type);
        return NULL;
    }
    saw_node **link = &node->parts;
    while (*link) {
        link = &(*link)->next;
    }
    return *link = saw_create_node(node->graph, block, node->name, node->location);
}

int saw_set_part_param(saw_node *part, const char *param, const char *format, ...) {
    if (!part) {
        return -1;
    }
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *value = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return saw_add_setting(part->graph, part->block, &part->settings,
                           (saw_setting){param, value, part->location});
}

int saw_add_internal_part(saw_node *node, const char *type, const void *init_data) {
    saw_node *part = saw_add_part(node, type);
    if (part) {
        part->init_data = init_data;
    }
    return part ? 0 : -1;
}

int saw_expand_node(saw_node *node) {
    saw_node *const successor = node->next;
    saw_edge *edge = node->inputs[0].edge;
    node->parts->plan_description = g_steal_pointer(&node->plan_description);
    for (saw_node *part = node->parts, *next_part; part; part = next_part) {
        next_part = part->next;
        const bool needs_output = next_part || !saw_is_sink(node);
        if (needs_output != (part->block->outputs[0] != NULL) || part->block->outputs[1]) {
            return saw_fail(node, "its part '%s' must have %s output", part->block->type,
                            needs_output ? "one" : "no");
        }
        part->requested_device = part->block->runs_on_gpu ? node->requested_device : SAW_ANY_DEVICE;
        if (saw_add_input(part, edge) ||
            (needs_output && !(edge = saw_add_output(part, next_part ? NULL : node->outputs[0])))) {
            return -1;
        }
        saw_insert_node(part, successor);
        node->last_part = part;
    }
    saw_remove_node(node);
    return 0;
}
