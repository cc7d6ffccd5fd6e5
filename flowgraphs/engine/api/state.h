// The state of the application interface.
#ifndef BANDSAW_ENGINE_API_STATE_H
#define BANDSAW_ENGINE_API_STATE_H

#include "flowgraphs/engine/core/arena.h"

typedef struct saw_api_state {
    pthread_mutex_t start_mutex, join_mutex;
    atomic_bool is_running, is_joined;

    pthread_mutex_t change_mutex; // one live change at a time; guards each node's `replacement`
    GPtrArray *staging_graphs;    // they own the replacement nodes

    struct saw_zero_copy_state *zero_copy;
} saw_api_state;

// zero_copy.c: waits for enqueued work, and stops the nodes.
void saw_close_zero_copy(saw_graph *graph);

#endif
