// Prepares a live change next to the running graph. The block is configured again in a staging
// graph, which receives any error and owns the memory.
#ifndef BANDSAW_ENGINE_API_REPLACEMENT_H
#define BANDSAW_ENGINE_API_REPLACEMENT_H

#include "flowgraphs/engine/api/state.h"

// The nodes that stand in for a node after live changes. Either may be NULL.
typedef struct saw_replacement {
    const saw_node *latest; // has its current settings
    const saw_node *active; // has the state that does its work
} saw_replacement;

// These return `node` itself if it has no such replacement.
const saw_node *saw_get_latest_node(const saw_node *node);
const saw_node *saw_get_active_node(const saw_node *node);

saw_graph *saw_create_staging_graph(const saw_graph *graph);
// Returns a node with the settings of `node` and the changed one first, or NULL.
saw_node *saw_create_replacement(saw_graph *staging, const saw_node *node, const char *param,
                                 const char *value);
// Configures and starts `replacement`. Returns the node that is to do the work, or NULL.
saw_node *saw_start_replacement(saw_node *replacement, const saw_node *node,
                                double frequency_offset);

#endif
