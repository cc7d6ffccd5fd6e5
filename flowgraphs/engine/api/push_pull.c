// Copies samples from and to the calling program, whose thread does the work of its nodes.
#include "flowgraphs/engine/api/state.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <string.h>

// Starts the graph if necessary.
static saw_node *find_application_node(saw_graph *graph, const char *name, bool is_source) {
    if ((graph->api->is_running ? graph->status : saw_graph_start(graph)) != SAW_OK) {
        return NULL;
    }
    SAW_FOR_EACH_NODE(node, graph) {
        if (saw_is_application_node(node) && saw_is_source(node) == is_source &&
            strcmp(node->name, name) == 0) {
            return node;
        }
    }
    saw_fail_at(graph, SAW_NO_LOCATION, "the graph has no block '%.80s' that the program %s", name,
                is_source ? "pushes into" : "pulls from");
    return NULL;
}

static saw_task find_copy_task(const saw_node *node, size_t frames) {
    const size_t max_steps = MIN(frames, node->setup.max_steps);
    if (saw_count_active_batches(node) == node->runtime->batch_capacity) {
        return SAW_NO_TASK;
    }
    return saw_is_source(node) ? saw_find_source_work(node, max_steps)
                               : saw_find_transform_work(node, max_steps, SIZE_MAX);
}

// Returns the frames copied: 0 if none is available and waiting is not allowed or cannot help.
static size_t copy_batch(saw_node *node, char *data, size_t frames, bool may_wait) {
    saw_runtime *runtime = node->graph->runtime;
    saw_task task;
    while (!(task = find_copy_task(node, frames)).type) {
        if (!may_wait || runtime->is_idle || runtime->is_complete ||
            node->runtime->policy->is_done(node)) {
            return 0;
        }
        runtime->observer_count++;
        pthread_cond_wait(&runtime->progress, &runtime->mutex);
        runtime->observer_count--;
    }
    saw_batch *batch = saw_claim_batch(node, task);
    pthread_mutex_unlock(&runtime->mutex);
    if (saw_is_source(node)) {
        memcpy(batch->io.outputs[0].data, data,
               task.count * saw_get_frame_bytes(node->setup.outputs));
    } else {
        memcpy(data, batch->io.inputs[0].data,
               task.count * saw_get_frame_bytes(node->setup.inputs));
    }
    pthread_mutex_lock(&runtime->mutex);
    saw_complete_batch(batch);
    saw_update_scheduler(node->graph);
    return task.count;
}

static int64_t copy_frames(saw_graph *graph, const char *name, char *data, size_t frames,
                           bool is_push) {
    saw_node *node = find_application_node(graph, name, is_push);
    if (!node) {
        return -1;
    }
    const saw_stream *stream = is_push ? node->setup.outputs : node->setup.inputs;
    size_t copied = 0;
    pthread_mutex_lock(&graph->runtime->mutex);
    if (is_push && saw_has_ended(node->outputs[0]) && !saw_is_stopping(node)) {
        saw_fail(node, "samples were pushed after the end of its stream");
    }
    for (size_t count = 1; count && copied < frames && graph->status == SAW_OK; copied += count) {
        // A pull returns what it has, instead of waiting for more from a live source.
        const bool may_wait = is_push || copied == 0 || stream->pacing == SAW_PACING_LOSSLESS;
        count = copy_batch(node, data + copied * saw_get_frame_bytes(stream), frames - copied,
                           may_wait);
    }
    saw_update_scheduler(graph);
    pthread_mutex_unlock(&graph->runtime->mutex);
    return graph->status == SAW_OK ? (int64_t)copied : -1;
}

int64_t saw_graph_push(saw_graph *graph, const char *name, const void *data, size_t frames) {
    return copy_frames(graph, name, (char *)data, frames, true);
}

int64_t saw_graph_pull(saw_graph *graph, const char *name, void *data, size_t frames) {
    return copy_frames(graph, name, data, frames, false);
}

saw_status saw_graph_finish(saw_graph *graph, const char *name) {
    saw_node *node = find_application_node(graph, name, true);
    if (node) {
        pthread_mutex_lock(&graph->runtime->mutex);
        if (!saw_has_ended(node->outputs[0])) {
            saw_end_outputs(node, saw_get_read_position(node));
        }
        graph->runtime->is_idle = false;
        saw_update_scheduler(graph);
        pthread_mutex_unlock(&graph->runtime->mutex);
    }
    return graph->status;
}
