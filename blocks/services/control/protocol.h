// The requests and replies of the control socket.
#ifndef BANDSAW_SERVICES_CONTROL_PROTOCOL_H
#define BANDSAW_SERVICES_CONTROL_PROTOCOL_H

#include "blocks/util/byte_reader.h"

#include <bandsaw/graph.h>

#define SAW_MAX_CONTROL_MESSAGE_BYTES ((size_t)16 << 20)
#define SAW_CONTROL_QUEUE_LENGTH 16 // messages

// Executes `request`. Returns the reply as JSON, or NULL if out of memory. The caller frees it.
char *saw_handle_control_request(saw_graph *graph, saw_bytes request);

#endif
