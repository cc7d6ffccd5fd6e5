// Records the blocks, settings and connections that the user adds.
#include "flowgraphs/engine/core/arena.h"
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/core/registry.h"

#include <string.h>

#define MAX_NAME_LENGTH 100
#define MAX_CONNECTIONS ((size_t)SAW_MAX_BLOCKS * SAW_MAX_PORT_NAMES)

const char *saw_graph_block(const saw_graph *graph, size_t index, const saw_block **type) {
    const saw_block_spec *spec = graph->description.blocks;
    for (; spec && index; index--) {
        spec = spec->next;
    }
    *type = spec ? spec->block : NULL;
    return spec ? spec->name : NULL;
}

void saw_graph_at(saw_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    graph->location = (saw_location){saw_graph_vformat(graph, format, arguments), false};
    va_end(arguments);
}

void saw_graph_at_argument(saw_graph *graph, const char *argument) {
    graph->location = (saw_location){saw_graph_format(graph, "%s", argument), true};
}

static bool check_modifiable(saw_graph *graph) {
    if (graph->is_planned) {
        saw_graph_refuse(graph, "the graph has been planned and cannot be changed any more");
    }
    return graph->status == SAW_OK;
}

static bool is_valid_name(const char *name) {
    for (const char *character = name; *character; character++) {
        if ((unsigned char)*character <= ' ' || strchr(".<>$\x7f", *character)) {
            return false;
        }
    }
    return *name && strlen(name) <= MAX_NAME_LENGTH;
}

saw_status saw_graph_add(saw_graph *graph, const char *name, const char *type) {
    if (!check_modifiable(graph)) {
        return graph->status;
    }
    const saw_block *block = saw_find_block_type(graph, type);
    if (!block || block->internal) {
        return saw_graph_refuse(
            graph, "there is no block type '%.80s'; `bandsaw blocks` lists them", type);
    }
    if (!is_valid_name(name)) {
        return saw_graph_refuse(
            graph, "'%.80s' cannot name a block; use up to %d letters, digits, _ and -", name,
            MAX_NAME_LENGTH);
    }
    size_t count = 0;
    saw_block_spec **link = &graph->description.blocks;
    for (; *link; link = &(*link)->next, count++) {
        if (strcmp((*link)->name, name) == 0) {
            return saw_graph_refuse(graph, "two blocks are called '%s'; rename one", name);
        }
    }
    if (count == SAW_MAX_BLOCKS) {
        return saw_graph_refuse(graph, "a graph has at most %d blocks", SAW_MAX_BLOCKS);
    }
    const saw_block_spec new_spec = {saw_graph_format(graph, "%s", name), graph->location, block};
    *link = new_spec.name ? saw_graph_alloc(graph, 1, sizeof new_spec) : NULL;
    if (*link) {
        **link = new_spec;
    }
    return graph->status;
}

saw_status saw_graph_set(saw_graph *graph, const char *name, const char *param, const char *value) {
    if (!check_modifiable(graph)) {
        return graph->status;
    }
    saw_block_spec *spec = graph->description.blocks;
    while (spec && strcmp(spec->name, name) != 0) {
        spec = spec->next;
    }
    if (!spec) {
        return saw_graph_refuse(graph, "no block is called '%.80s'", name);
    }
    saw_add_setting(graph, spec->block, &spec->settings,
                    (saw_setting){param, value, graph->location});
    return graph->status;
}

saw_status saw_graph_connect(saw_graph *graph, const char *chain) {
    if (!check_modifiable(graph)) {
        return graph->status;
    }
    size_t count = 0;
    saw_connection_spec **link = &graph->description.connections;
    for (; *link; link = &(*link)->next) {
        count++;
    }
    if (count == MAX_CONNECTIONS) {
        return saw_graph_refuse(graph, "a graph has at most %zu connections", MAX_CONNECTIONS);
    }
    const saw_connection_spec new_spec = {saw_graph_format(graph, "%s", chain), graph->location};
    *link = new_spec.text ? saw_graph_alloc(graph, 1, sizeof new_spec) : NULL;
    if (*link) {
        **link = new_spec;
    }
    return graph->status;
}
