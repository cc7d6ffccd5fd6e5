// Starts and stops the blocks of a graph. None of these needs the runtime or its mutex.
#ifndef BANDSAW_ENGINE_RUNTIME_LIFECYCLE_H
#define BANDSAW_ENGINE_RUNTIME_LIFECYCLE_H

#include "flowgraphs/engine/core/model.h"

int saw_start_node(saw_node *node);
// In a dry run, starts only the nodes that have no effect outside the graph.
int saw_start_nodes(saw_graph *graph);
// These do nothing for a node that is not started.
void saw_stop_node(saw_node *node);
void saw_stop_nodes(saw_graph *graph);

#endif
