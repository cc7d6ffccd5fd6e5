// Opens and selects GPUs. Functions that return int return 0, or -1 after recording the error.
#ifndef BANDSAW_ENGINE_DEVICE_DEVICE_H
#define BANDSAW_ENGINE_DEVICE_DEVICE_H

#include "flowgraphs/engine/core/arena.h"
#include "flowgraphs/engine/device/backend.h"

saw_error_message saw_open_gpu(saw_graph *graph, int device);
// Makes the node's device current on this thread.
int saw_use_device(saw_node *node);
// Records `message` as the node's error, unless it is NULL.
int saw_check_gpu(saw_node *node, saw_error_message message);

// Copy frames between the host and a GPU. A download omits the columns outside its `column_mask`.
extern const saw_block saw_upload_block, saw_download_block;

#endif
