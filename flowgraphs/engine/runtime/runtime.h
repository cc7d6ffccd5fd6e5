// Creates the runtime state of a planned graph.
#ifndef BANDSAW_ENGINE_RUNTIME_RUNTIME_H
#define BANDSAW_ENGINE_RUNTIME_RUNTIME_H

#include "flowgraphs/engine/core/model.h"

// Allocates the executors, batches and rings, which are released with the graph. Sets
// `graph->runtime` only on success.
int saw_create_runtime(saw_graph *graph);

#endif
