#include "flowgraphs/engine/core/arena.h"

#include <string.h>

saw_node *saw_create_node(saw_graph *graph, const saw_block *block, const char *name,
                          saw_location location) {
    saw_node *node = saw_graph_alloc(graph, 1, sizeof *node);
    saw_input *inputs = saw_graph_alloc(graph, 1, sizeof *inputs);
    saw_edge **outputs = (saw_edge **)saw_graph_alloc(graph, 1, sizeof *outputs);
    if (!node || !inputs || !outputs) {
        return NULL;
    }
    *node = (saw_node){.graph = graph,
                       .next_created = graph->created_nodes,
                       .name = name,
                       .location = location,
                       .block = block,
                       .requested_device = SAW_ANY_DEVICE,
                       .device = SAW_ON_CPU,
                       .setup = {.node = node},
                       .inputs = inputs,
                       .outputs = outputs};
    return graph->created_nodes = node;
}

// Returns an array for `new_count` elements and a zeroed one after them. Capacities are powers of
// two, so the array is often `items` itself.
static void *grow_array(saw_graph *graph, void *items, size_t count, size_t new_count,
                        size_t size) {
    const unsigned bit_count = g_bit_storage(new_count);
    if (count && g_bit_storage(count) == bit_count) {
        return items;
    }
    void *grown = saw_graph_alloc(graph, (size_t)1 << bit_count, size);
    return grown ? memcpy(grown, items, count * size) : NULL;
}

int saw_grow_inputs(saw_node *node, size_t count) {
    count = MAX(count, node->setup.input_count);
    saw_input *inputs =
        grow_array(node->graph, node->inputs, node->setup.input_count, count, sizeof *inputs);
    if (!inputs) {
        return -1;
    }
    node->inputs = inputs;
    node->setup.input_count = count;
    return 0;
}

int saw_add_input(saw_node *node, saw_edge *edge) {
    if (saw_grow_inputs(node, node->setup.input_count + 1)) {
        return -1;
    }
    node->inputs[node->setup.input_count - 1].edge = edge;
    return 0;
}

saw_edge *saw_add_output(saw_node *node, saw_edge *edge) {
    const size_t count = node->setup.output_count;
    saw_edge **outputs = (saw_edge **)grow_array(node->graph, (void *)node->outputs, count,
                                                 count + 1, sizeof *outputs);
    edge = edge ? edge : saw_graph_alloc(node->graph, 1, sizeof *edge);
    if (!outputs || !edge) {
        return NULL;
    }
    edge->writer = node;
    node->outputs = outputs;
    return outputs[node->setup.output_count++] = edge;
}

int saw_create_setup_streams(saw_node *node) {
    saw_setup *setup = &node->setup;
    // A block may read the elements of unconnected optional inputs, which are zeroed.
    setup->inputs =
        saw_alloc(node, MAX(setup->input_count, SAW_MAX_PORT_NAMES), sizeof(saw_stream));
    setup->outputs = saw_alloc(node, setup->output_count + 1, sizeof(saw_stream));
    if (!setup->inputs || !setup->outputs) {
        return -1;
    }
    for (size_t port = 0; port < setup->input_count; port++) {
        setup->inputs[port] = node->inputs[port].edge->stream;
    }
    for (size_t port = 0; port < setup->output_count; port++) {
        setup->outputs[port] = node->outputs[port]->stream;
    }
    return 0;
}

void saw_insert_node(saw_node *node, saw_node *before) {
    saw_graph *graph = node->graph;
    node->next = before;
    node->previous = before ? before->previous : graph->last_node;
    *(node->previous ? &node->previous->next : &graph->nodes) = node;
    *(before ? &before->previous : &graph->last_node) = node;
}

void saw_remove_node(saw_node *node) {
    *(node->previous ? &node->previous->next : &node->graph->nodes) = node->next;
    *(node->next ? &node->next->previous : &node->graph->last_node) = node->previous;
}

void saw_link_readers(saw_graph *graph) {
    graph->edge_count = 0;
    SAW_FOR_EACH_NODE(node, graph) {
        for (size_t port = 0; port < node->setup.output_count; port++) {
            node->outputs[port]->readers = NULL;
            node->outputs[port]->index = graph->edge_count++;
        }
        for (size_t port = 0; port < node->setup.input_count; port++) {
            saw_input *input = &node->inputs[port];
            input->node = node;
            input->next_reader = input->edge->readers;
            input->edge->readers = input;
        }
    }
}

// Nodes that planning adds take the name of a user's block, and are created after it.
saw_node *saw_find_user_node(const saw_graph *graph, const char *name) {
    saw_node *oldest = NULL;
    for (saw_node *node = graph->created_nodes; node; node = node->next_created) {
        oldest = strcmp(node->name, name) == 0 ? node : oldest;
    }
    return oldest;
}
