// Memory and resources that are released with the graph. A function that returns NULL or -1 has
// recorded the error.
#ifndef BANDSAW_ENGINE_CORE_ARENA_H
#define BANDSAW_ENGINE_CORE_ARENA_H

#include "flowgraphs/engine/core/error.h"

// As saw_alloc and saw_format_string, without a node.
void *saw_graph_alloc(saw_graph *graph, size_t count, size_t size);
char *saw_graph_vformat(saw_graph *graph, const char *format, va_list arguments);
char *saw_graph_format(saw_graph *graph, const char *format, ...) SAW_PRINTF(2);

// Schedules release(resource), with `device` selected. A NULL `resource` is out of memory.
int saw_defer(saw_graph *graph, void (*release)(void *), void *resource, int device);
// Releases everything, in reverse order.
void saw_release_all(saw_graph *graph);

#endif
