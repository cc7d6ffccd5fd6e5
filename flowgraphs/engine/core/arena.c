#include "flowgraphs/engine/core/arena.h"

#include <stdlib.h>

#define ALIGNMENT 64

typedef struct saw_cleanup {
    void (*release)(void *);
    void *resource;
    int device;
    struct saw_cleanup *next;
} saw_cleanup;

int saw_defer(saw_graph *graph, void (*release)(void *), void *resource, int device) {
    if (!resource) {
        return saw_fail_at(graph, SAW_NO_LOCATION, "out of memory");
    }
    saw_cleanup *cleanup = g_new(saw_cleanup, 1);
    pthread_mutex_lock(&graph->context_mutex);
    *cleanup = (saw_cleanup){release, resource, device, graph->cleanups};
    graph->cleanups = cleanup;
    pthread_mutex_unlock(&graph->context_mutex);
    return 0;
}

void saw_release_all(saw_graph *graph) {
    while (graph->cleanups) {
        saw_cleanup *cleanup = graph->cleanups;
        graph->cleanups = cleanup->next;
        if (cleanup->device == SAW_ON_CPU || !graph->select_gpu(cleanup->device)) {
            cleanup->release(cleanup->resource);
        }
        g_free(cleanup);
    }
}

// Unlike aligned_alloc and memset, calloc leaves a large block untouched until it is used. Unlike
// g_malloc, it does not abort when memory runs out.
static void *allocate(saw_graph *graph, saw_node *node, size_t count, size_t size) {
    size_t bytes = 0;
    const bool is_too_large = !g_size_checked_mul(&bytes, count, size) || bytes > PTRDIFF_MAX / 2;
    char *memory = is_too_large ? NULL : calloc(1, bytes + ALIGNMENT);
    if (!memory && node) {
        saw_fail(node, "cannot allocate %.0f MiB of memory; use smaller sizes or fewer threads",
                 ceil((double)count * (double)size / (1 << 20)));
    }
    if (saw_defer(graph, free, memory, SAW_ON_CPU) != 0) {
        return NULL;
    }
    return memory + (ALIGNMENT - (uintptr_t)memory % ALIGNMENT);
}

void *saw_graph_alloc(saw_graph *graph, size_t count, size_t size) {
    return allocate(graph, NULL, count, size);
}

void *saw_alloc(saw_node *node, size_t count, size_t size) {
    void *memory = allocate(node->graph, node, count, size);
    if (memory) {
        pthread_mutex_lock(&node->graph->context_mutex);
        node->graph->host_bytes += count * size;
        pthread_mutex_unlock(&node->graph->context_mutex);
    }
    return memory;
}

char *saw_graph_vformat(saw_graph *graph, const char *format, va_list arguments) {
    char *text = g_strdup_vprintf(format, arguments);
    return saw_defer(graph, g_free, text, SAW_ON_CPU) == 0 ? text : NULL;
}

char *saw_graph_format(saw_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = saw_graph_vformat(graph, format, arguments);
    va_end(arguments);
    return text;
}

char *saw_format_string(saw_node *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = saw_graph_vformat(node->graph, format, arguments);
    va_end(arguments);
    return text;
}
