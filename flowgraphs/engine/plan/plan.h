// The planner. Its functions return 0, or -1 after recording the error.
#ifndef BANDSAW_ENGINE_PLAN_PLAN_H
#define BANDSAW_ENGINE_PLAN_PLAN_H

#include "flowgraphs/engine/core/arena.h"

// The passes, in the order in which saw_graph_plan runs them.
int saw_build_graph(saw_graph *graph);      // creates and sorts the nodes and edges
int saw_configure_graph(saw_graph *graph);  // assigns devices, expands parts, derives the streams
int saw_insert_adapters(saw_graph *graph);  // conversions and tiling
int saw_fuse_stages(saw_graph *graph);      // joins neighbours that consist of stages
int saw_insert_transfers(saw_graph *graph); // uploads and downloads
int saw_size_rings(saw_graph *graph);       // batch sizes and ring capacities
int saw_plan_shard(saw_graph *graph);       // the range that each edge must compute

// configure.c: calls the block's configure(), and then validates and publishes its outputs.
int saw_configure_node(saw_node *node);
// True if the node's consumers can follow a change of the input's columns, at `frequencies`.
bool saw_supports_dynamic_channels(const saw_node *node, const double *frequencies);

// expand.c: replaces a composite node by its parts, which follow it in the graph's order.
int saw_expand_node(saw_node *node);

// length.c: the length of the node's outputs, given that of its inputs.
saw_length saw_compute_output_length(const saw_node *node, saw_length input);

#endif
