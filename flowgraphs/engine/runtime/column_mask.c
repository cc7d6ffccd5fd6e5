// Lets a sink limit a download to the columns that it reads.
#include "flowgraphs/engine/runtime/events.h"

#include <bandsaw/sink.h>

uint64_t saw_set_column_mask(saw_node *node, const bool *mask) {
    const saw_edge *edge = node->inputs[0].edge;
    const saw_node *download = edge->writer;
    if (!download->column_mask) {
        return 0;
    }
    pthread_mutex_lock(&node->graph->runtime->mutex);
    const saw_node_state *state = download->runtime;
    for (size_t column = 0; column < edge->stream.width && !state->is_unmasked; column++) {
        atomic_store_explicit(&download->column_mask[column], mask[column], memory_order_relaxed);
    }
    const uint64_t position =
        state->is_unmasked ? state->unmasked_position : saw_get_write_position(edge);
    pthread_mutex_unlock(&node->graph->runtime->mutex);
    return position;
}

// A sink is notified of a new channel only after its first samples have been downloaded.
void saw_unmask_columns(saw_node *node) {
    if (!node->column_mask || node->runtime->is_unmasked) {
        return;
    }
    const saw_edge *edge = node->outputs[0];
    for (size_t column = 0; column < edge->stream.width; column++) {
        atomic_store_explicit(&node->column_mask[column], true, memory_order_relaxed);
    }
    node->runtime->is_unmasked = true;
    node->runtime->unmasked_position = saw_get_write_position(edge);
}
