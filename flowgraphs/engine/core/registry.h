// The block types that a graph knows: built-in ones, plugins, and the calling program's.
#ifndef BANDSAW_ENGINE_CORE_REGISTRY_H
#define BANDSAW_ENGINE_CORE_REGISTRY_H

#include "flowgraphs/engine/core/model.h"

// The reserved types that the planner instantiates. No plugin can replace a built-in type.
#define SAW_FUSED_BLOCK_TYPE "stages"
#define SAW_TILING_BLOCK_TYPE "tiles"

// Returns NULL for an unknown type.
const saw_block *saw_find_block_type(saw_graph *graph, const char *type);
// Returns the path of `name` in the library's module directory, or NULL after an error.
const char *saw_get_module_path(saw_graph *graph, const char *name);

#endif
