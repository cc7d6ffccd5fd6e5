// The life cycle of a graph: create, start, wait, free.
#include "flowgraphs/engine/api/state.h"
#include "flowgraphs/engine/runtime/lifecycle.h"
#include "flowgraphs/engine/runtime/runtime.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <internal/clock.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

const char *saw_version(void) {
    return SAW_VERSION;
}

int saw_get_abi_version(void) {
    return SAW_ABI_VERSION;
}

// Unlike g_get_num_processors in GLib 2.74, this respects the affinity mask.
static size_t count_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
}

static void free_staging_graph(void *graph) {
    saw_graph_free(graph);
}

saw_graph *saw_graph_new(const saw_options *options) {
    saw_graph *graph = g_new0(saw_graph, 1);
    saw_api_state *api = graph->api = g_new0(saw_api_state, 1);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&graph->context_mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_init(&api->start_mutex, NULL);
    pthread_mutex_init(&api->join_mutex, NULL);
    pthread_mutex_init(&api->change_mutex, NULL);
    api->staging_graphs = g_ptr_array_new_with_free_func(free_staging_graph);
    graph->registered_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    graph->param_labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    graph->stop_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (graph->stop_descriptor < 0) {
        saw_fail_at(graph, SAW_NO_LOCATION, "out of file descriptors");
    }

    graph->options = options ? *options : (saw_options){0};
    if (graph->options.device) {
        graph->options.device = saw_graph_format(graph, "%s", graph->options.device);
    }
    const int threads = graph->options.threads;
    if (threads < 0 || threads > SAW_MAX_THREADS) {
        saw_fail_at(graph, SAW_NO_LOCATION, "threads: %d is out of range; specify 1 to %d", threads,
                    SAW_MAX_THREADS);
    }
    graph->thread_count = threads > 0 ? (size_t)threads : MIN(count_cores(), SAW_MAX_THREADS);
    return graph;
}

const saw_stream *saw_graph_stream(saw_graph *graph, const char *name) {
    const saw_node *node = saw_graph_plan(graph) == SAW_OK ? saw_find_user_node(graph, name) : NULL;
    if (!node) {
        return NULL;
    }
    return saw_is_sink(node) ? &node->inputs[0].edge->stream : &node->outputs[0]->stream;
}

saw_graph *saw_graph_of(const saw_node *node) {
    return node->graph;
}

static void start_graph(saw_graph *graph) {
    graph->has_started = true;
    if (saw_create_runtime(graph) || saw_start_nodes(graph)) {
        saw_stop_nodes(graph);
        return;
    }
    saw_fill_periodic_rings(graph);
    saw_start_executors(graph);
    graph->api->is_running = true;
}

saw_status saw_graph_start(saw_graph *graph) {
    if (graph->is_dry_run) {
        return saw_graph_refuse(graph, "a graph that has been described cannot be started");
    }
    if (graph->options.borrows) {
        return saw_graph_refuse(graph, "a graph that borrows buffers runs by saw_graph_process");
    }
    pthread_mutex_lock(&graph->api->start_mutex);
    if (saw_graph_plan(graph) == SAW_OK && !graph->has_started) {
        start_graph(graph);
    }
    pthread_mutex_unlock(&graph->api->start_mutex);
    return graph->status;
}

// A shard that was stopped would shift everything after it when the shards are joined.
static void check_shard_complete(saw_graph *graph) {
    SAW_FOR_EACH_SOURCE(node, graph) {
        const saw_edge *edge = node->outputs[0];
        if (graph->options.shards && edge->runtime->length.frames < edge->stream.frames) {
            saw_fail_at(graph, SAW_NO_LOCATION,
                        "shard %zu of %zu was stopped before its end; run it again",
                        graph->options.shard, graph->options.shards);
        }
    }
}

static void join_graph(saw_graph *graph) {
    pthread_mutex_lock(&graph->api->join_mutex);
    if (!graph->api->is_joined) {
        saw_join_executors(graph);
        check_shard_complete(graph);
        graph->api->is_joined = true;
    }
    pthread_mutex_unlock(&graph->api->join_mutex);
}

saw_status saw_graph_wait(saw_graph *graph, int milliseconds) {
    if (!graph->api->is_running) {
        return graph->status;
    }
    saw_runtime *runtime = graph->runtime;
    struct pollfd descriptors[] = {{runtime->done_descriptor, POLLIN},
                                   {graph->stop_descriptor, POLLIN}};
    const double deadline = saw_get_monotonic_time() + 1e-3 * milliseconds;
    while (!graph->api->is_joined) {
        const int timeout =
            milliseconds < 0 ? -1 : (int)fmax(0, 1e3 * (deadline - saw_get_monotonic_time()));
        const int ready_count = poll(descriptors, 2, timeout);
        if (ready_count == 0) {
            return SAW_RUNNING;
        }
        if (ready_count > 0 && descriptors[0].revents) {
            join_graph(graph);
        } else if (ready_count > 0) {
            // A signal handler cannot lock the mutex, so an idle graph is notified of the stop
            // here.
            descriptors[1].fd = -1;
            pthread_mutex_lock(&runtime->mutex);
            saw_update_scheduler(graph);
            pthread_mutex_unlock(&runtime->mutex);
        }
    }
    return graph->status;
}

saw_status saw_graph_run(saw_graph *graph) {
    saw_graph_start(graph);
    return saw_graph_wait(graph, -1);
}

void saw_graph_free(saw_graph *graph) {
    if (!graph) {
        return;
    }
    saw_api_state *api = graph->api;
    if (api->is_running && graph->runtime->has_application_nodes) {
        saw_fail_at(graph, SAW_NO_LOCATION, "the graph was freed"); // nothing will pull its output
    }
    saw_graph_stop(graph);
    saw_graph_wait(graph, -1);
    if (api->zero_copy) {
        saw_close_zero_copy(graph);
    }
    for (saw_node *node = graph->created_nodes; node; node = node->next_created) {
        if (node->is_configured && node->block->destroy) {
            node->block->destroy(node->state);
        }
        g_free(node->plan_description);
    }
    g_ptr_array_unref(api->staging_graphs);
    saw_release_all(graph);
    g_hash_table_unref(graph->registered_paths);
    g_hash_table_unref(graph->param_labels);
    close(graph->stop_descriptor);
    pthread_mutex_destroy(&api->change_mutex);
    pthread_mutex_destroy(&api->join_mutex);
    pthread_mutex_destroy(&api->start_mutex);
    pthread_mutex_destroy(&graph->context_mutex);
    g_free(api);
    g_free(graph);
}
