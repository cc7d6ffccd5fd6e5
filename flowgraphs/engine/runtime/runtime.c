#include "flowgraphs/engine/runtime/runtime.h"

#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/runtime/events.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <bandsaw/sink.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define GPU_BATCH_CAPACITY 4

// Executors ---------------------------------------------------------------------------------------

static void destroy_executor(void *resource) {
    saw_executor *executor = resource;
    pthread_cond_destroy(&executor->condition);
    g_ptr_array_unref(executor->nodes);
}

static saw_executor *add_executor(saw_runtime *runtime, saw_node *node, saw_node *blocking_node) {
    saw_graph *graph = node->graph;
    const bool is_gpu = node->device != SAW_ON_CPU;
    const size_t thread_count = is_gpu || blocking_node ? 1 : graph->thread_count;
    saw_executor *executor = saw_alloc(node, 1, sizeof *executor);
    pthread_t *threads = saw_alloc(node, thread_count, sizeof *threads);
    if (!executor || !threads) {
        return NULL;
    }
    *executor = (saw_executor){.graph = graph,
                               .next = runtime->executors,
                               .device = node->device,
                               .kind = node->kind,
                               .blocking_node = blocking_node,
                               .nodes = g_ptr_array_new(),
                               .thread_count = thread_count,
                               .threads = threads};
    pthread_cond_init(&executor->condition, NULL);
    saw_defer(graph, destroy_executor, executor, SAW_ON_CPU);
    if (is_gpu &&
        (saw_check_gpu(node, graph->cuda->stream_new(&executor->cuda_stream)) ||
         saw_defer(graph, graph->cuda->stream_free, executor->cuda_stream, node->device))) {
        return NULL;
    }
    return runtime->executors = executor;
}

static saw_executor *find_executor(saw_runtime *runtime, saw_node *node) {
    if (node->setup.blocking && node->device == SAW_ON_CPU) {
        return add_executor(runtime, node, node);
    }
    for (saw_executor *executor = runtime->executors; executor; executor = executor->next) {
        if (!executor->blocking_node && executor->device == node->device &&
            executor->kind == node->kind) {
            return executor;
        }
    }
    return add_executor(runtime, node, NULL);
}

// Nodes -------------------------------------------------------------------------------------------

static size_t choose_batch_capacity(const saw_node *node) {
    // The end of one batch must be known before the next is claimed.
    if (saw_get_packet_output(node) || (saw_is_source(node) && !node->setup.stateless)) {
        return 1;
    }
    if (node->device != SAW_ON_CPU) {
        return GPU_BATCH_CAPACITY;
    }
    const size_t thread_count = node->setup.thread_count;
    return thread_count < node->graph->thread_count ? thread_count : 2 * thread_count - 1;
}

static const saw_node_policy *choose_policy(const saw_node *node) {
    if (saw_is_source(node)) {
        return &saw_source_policy;
    }
    const bool reads_packets =
        node->inputs[node->setup.input_count - 1].edge->stream.type == SAW_PACKETS;
    return (reads_packets || saw_get_packet_output(node)) && !saw_is_application_node(node)
               ? &saw_packet_policy
               : &saw_transform_policy;
}

static void unref_array(void *array) {
    g_array_unref(array);
}

static int init_batch(saw_node *node, saw_batch *batch) {
    saw_graph *graph = node->graph;
    const saw_setup *setup = &node->setup;
    // A block may read the spans of unconnected optional inputs, which are zeroed.
    batch->input_spans =
        saw_alloc(node, MAX(setup->input_count, SAW_MAX_PORT_NAMES), sizeof(saw_span));
    batch->output_ends = saw_alloc(node, setup->output_count, sizeof(uint64_t));
    batch->io = (saw_io){.node = node,
                         .inputs = batch->input_spans,
                         .outputs = saw_alloc(node, setup->output_count + 1, sizeof(saw_span)),
                         .cuda_stream = node->runtime->executor->cuda_stream};
    if (saw_receives_segments(node)) {
        batch->segments = (GArray **)saw_alloc(node, setup->input_count, sizeof(GArray *));
    }
    for (size_t port = 0; batch->segments && port < saw_count_stepped_inputs(node); port++) {
        batch->segments[port] = g_array_new(false, false, sizeof(saw_segment));
        g_array_set_clear_func(batch->segments[port], saw_clear_segment);
        saw_defer(graph, unref_array, batch->segments[port], SAW_ON_CPU);
    }
    if (node->device != SAW_ON_CPU &&
        saw_check_gpu(node, graph->cuda->event_new(&batch->cuda_event)) == 0) {
        saw_defer(graph, graph->cuda->event_free, batch->cuda_event, node->device);
    }
    return graph->status == SAW_OK ? 0 : -1;
}

// Either work() or one of its kernels writes the count, so on a GPU it is in mapped host memory.
static int create_packet_counter(saw_node *node) {
    saw_graph *graph = node->graph;
    if (node->device == SAW_ON_CPU) {
        node->runtime->packet_byte_count = saw_alloc(node, 1, sizeof(uint64_t));
        return node->runtime->packet_byte_count ? 0 : -1;
    }
    void *counter = NULL;
    if (saw_check_gpu(node, graph->cuda->alloc_mapped(sizeof(uint64_t), &counter))) {
        return -1;
    }
    node->runtime->packet_byte_count = counter;
    return saw_defer(graph, graph->cuda->free_mapped, counter, node->device);
}

static int create_discard_buffers(saw_node *node) {
    const saw_setup *setup = &node->setup;
    void **buffers = node->runtime->discard_buffers =
        (void **)saw_alloc(node, setup->output_count, sizeof *buffers);
    for (size_t port = 0; buffers && port < setup->output_count; port++) {
        buffers[port] = saw_alloc(node, setup->max_steps * setup->produce,
                                  saw_get_frame_bytes(&setup->outputs[port]));
    }
    return node->graph->status == SAW_OK ? 0 : -1;
}

static void clear_port_events(void *events) {
    saw_clear_port_events(events);
}

static int create_edge_state(saw_edge *edge) {
    edge->runtime = saw_alloc(edge->writer, 1, sizeof *edge->runtime);
    if (!edge->runtime) {
        return -1;
    }
    edge->runtime->origin = edge->shard_range.first;
    edge->runtime->length.frames = SAW_UNKNOWN_LENGTH;
    return saw_map_ring(edge);
}

static int create_node_state(saw_runtime *runtime, saw_node *node) {
    const saw_setup *setup = &node->setup;
    const size_t batch_capacity = choose_batch_capacity(node),
                 event_count = MAX(setup->input_count, 1);
    saw_node_state *state = saw_alloc(node, 1, sizeof *state);
    saw_batch *batches = saw_alloc(node, batch_capacity, sizeof *batches);
    saw_port_events *events = saw_alloc(node, event_count, sizeof *events);
    saw_executor *executor = saw_use_device(node) == 0 ? find_executor(runtime, node) : NULL;
    if (!state || !batches || !events || !executor) {
        return -1;
    }
    *state = (saw_node_state){.policy = choose_policy(node),
                              .executor = executor,
                              .executor_index = executor->nodes->len,
                              .batches = batches,
                              .batch_capacity = batch_capacity,
                              .total_steps = SAW_UNKNOWN_LENGTH,
                              .block_state = node->state,
                              .events = events,
                              .shard_remainder = node->shard_output};
    node->runtime = state;
    g_ptr_array_add(executor->nodes, node);
    for (size_t port = 0; port < event_count; port++) {
        const saw_edge *edge = node->inputs[port].edge;
        saw_init_port_events(&events[port], edge ? edge->stream.time_ns : SAW_NO_TIME);
        saw_defer(node->graph, clear_port_events, &events[port], SAW_ON_CPU);
    }
    for (size_t i = 0; i < batch_capacity; i++) {
        if (init_batch(node, &batches[i])) {
            return -1;
        }
    }
    for (size_t port = 0; port < setup->output_count; port++) {
        if (create_edge_state(node->outputs[port])) {
            return -1;
        }
    }
    if (node->controlled) {
        saw_set_up_barrier(node);
    }
    runtime->has_application_nodes |= saw_is_application_node(node);
    runtime->is_low_latency |=
        saw_is_source(node) && (setup->blocking || saw_is_application_node(node));
    if (saw_get_packet_output(node)) {
        return create_packet_counter(node);
    }
    const bool is_live =
        saw_is_source(node) && setup->blocking && setup->outputs[0].pacing == SAW_PACING_LIVE;
    return is_live ? create_discard_buffers(node) : 0;
}

// The graph ---------------------------------------------------------------------------------------

static void destroy_runtime(void *resource) {
    saw_runtime *runtime = resource;
    close(runtime->done_descriptor);
    pthread_cond_destroy(&runtime->progress);
    pthread_mutex_destroy(&runtime->mutex);
}

int saw_create_runtime(saw_graph *graph) {
    saw_runtime *runtime = saw_graph_alloc(graph, 1, sizeof *runtime);
    if (!runtime) {
        return -1;
    }
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP); // it is held only briefly
    pthread_mutex_init(&runtime->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_cond_init(&runtime->progress, NULL);
    runtime->done_descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    saw_defer(graph, destroy_runtime, runtime, SAW_ON_CPU);
    if (runtime->done_descriptor < 0) {
        return saw_fail_at(graph, SAW_NO_LOCATION, "out of file descriptors");
    }
    SAW_FOR_EACH_NODE(node, graph) {
        if (create_node_state(runtime, node)) {
            return -1;
        }
    }
    for (saw_executor *executor = runtime->executors; executor; executor = executor->next) {
        executor->ready_set =
            saw_graph_alloc(graph, executor->nodes->len / 64 + 1, sizeof(uint64_t));
        if (!executor->ready_set) {
            return -1;
        }
    }
    graph->runtime = runtime;
    saw_mark_all_ready(graph);
    saw_plan_gap_skips(graph);
    return 0;
}
