// The graph's first error, its log, and its stop flag.
#ifndef BANDSAW_ENGINE_CORE_ERROR_H
#define BANDSAW_ENGINE_CORE_ERROR_H

#include "flowgraphs/engine/core/model.h"

#include <stdarg.h>

// These record the error unless the graph has one, stop the graph, and return -1. `name` is that of
// a block or a parameter, or NULL.
int saw_record_error(saw_graph *graph, saw_location location, const char *name, const char *format,
                     va_list arguments);
int saw_fail_at(saw_graph *graph, saw_location location, const char *format, ...) SAW_PRINTF(3);
// Follows a block's callback that returned `result`. Returns -1 if the graph has an error.
int saw_check_call(saw_node *node, int result);

#endif
