// The graph as the planner sees it: nodes, ports and edges. What changes while the graph runs is in
// runtime/state.h, behind the `runtime` pointers.
#ifndef BANDSAW_ENGINE_CORE_MODEL_H
#define BANDSAW_ENGINE_CORE_MODEL_H

#include "flowgraphs/engine/core/description.h"

#include <bandsaw/length.h>
#include <glib.h>
#include <internal/integer.h>
#include <pthread.h>
#include <stdatomic.h>

// Any other device is the index of a GPU.
#define SAW_ON_CPU (-1)
#define SAW_ANY_DEVICE (-2)
#define SAW_MAX_GPUS 16
#define SAW_MAX_THREADS 256
#define SAW_MAX_PORTS 1024 // inputs, or outputs, of one node

#define SAW_FOR_EACH_NODE(node, graph)                                                             \
    for (saw_node * (node) = (graph)->nodes; (node); (node) = (node)->next)
// The sources are the first nodes of a sorted graph.
#define SAW_FOR_EACH_SOURCE(node, graph)                                                           \
    for (saw_node * (node) = (graph)->nodes; (node) && saw_is_source(node); (node) = (node)->next)
#define SAW_FOR_EACH_READER(input, edge)                                                           \
    for (const saw_input *(input) = (edge)->readers; (input); (input) = (input)->next_reader)

typedef struct saw_frame_range {
    uint64_t first, end;
} saw_frame_range;

// One output of a node, and its ring.
typedef struct saw_edge {
    saw_stream stream;
    long double exact_rate; // keeps times to the nanosecond where a double would not
    saw_node *writer;
    struct saw_input *readers;
    size_t index;
    saw_length planned_length;
    saw_frame_range shard_range; // the positions that a shard computes

    char *ring_base; // mapped twice
    size_t ring_bytes, capacity, history;
    bool is_pinned;

    struct saw_edge_state *runtime;
} saw_edge;

// One input of a node.
typedef struct saw_input {
    saw_edge *edge;
    saw_node *node;
    struct saw_input *next_reader;
} saw_input;

// What configure() declares through the optional headers.
typedef struct saw_node_traits {
    const saw_stage *stages;
    size_t stage_count;
    uint64_t period;
    size_t packet_step_bytes, packet_call_bytes;
    bool allows_shards, drains_on_stop, requests_segments, writes_files;
} saw_node_traits;

typedef enum saw_node_kind {
    SAW_NODE_BLOCK,
    SAW_NODE_UPLOAD,
    SAW_NODE_DOWNLOAD,
    SAW_NODE_KIND_COUNT
} saw_node_kind;

struct saw_node {
    saw_graph *graph;
    saw_node *next, *previous; // in topological order
    saw_node *next_created;    // all nodes, including those that planning has replaced
    const char *name;
    char *plan_description; // from g_malloc, or NULL
    saw_location location;
    const saw_block *block;
    saw_setting *settings;
    saw_setting *locked_params; // each value is the reason
    saw_node_kind kind;
    int requested_device, device;

    void *state;
    const void *init_data;
    saw_setup setup;
    saw_node_traits traits;
    bool is_configured, is_started;
    // As many as the setup counts. Each array has one more element, without an edge.
    saw_input *inputs;
    saw_edge **outputs;

    saw_node *parts, *last_part;       // of a composite block, chained by `next`
    saw_node *members, *next_member;   // of a fused node
    saw_node *fused_node;              // that this node is a member of
    saw_node *controller, *controlled; // see reconfigure.h
    atomic_bool *column_mask;          // of a download of tiles
    saw_frame_range shard_output;      // the positions that a shard's sink receives

    struct saw_counter *counters; // guarded by the graph's `context_mutex`
    struct saw_node_state *runtime;
    struct saw_replacement *replacement;
};

struct saw_graph {
    saw_options options;
    saw_description description;
    saw_location location; // of what is added next
    const saw_block **types;
    size_t type_count;

    // Guards the error, the arena, the registered paths and the counters. It is recursive.
    pthread_mutex_t context_mutex;
    _Atomic saw_status status;
    char error[1024];
    struct saw_cleanup *cleanups;
    GHashTable *registered_paths, *param_labels;
    saw_log_handler *log_handler;
    void *log_context;
    _Atomic int64_t stop_time_ns; // on the monotonic clock, or 0
    int stop_descriptor;

    saw_node *nodes, *last_node, *created_nodes;
    size_t edge_count, thread_count;
    int device;
    const struct saw_backend *cuda;
    const char *(*select_gpu)(int device); // the backend's, for releasing device resources
    struct saw_device_info *gpus[SAW_MAX_GPUS];
    size_t host_bytes, device_bytes;
    bool is_planned, is_dry_run, is_gpu_absent, is_staging;
    atomic_bool has_started; // errors from then on are failures, not rejections

    struct saw_runtime *runtime;
    struct saw_api_state *api;
};

// The nodes whose work the calling program does, through saw_graph_push and saw_graph_pull.
extern const saw_block saw_application_source, saw_application_sink;

SAW_INLINE bool saw_is_source(const saw_node *node) {
    return node->setup.input_count == 0;
}

SAW_INLINE bool saw_is_sink(const saw_node *node) {
    return node->setup.output_count == 0;
}

SAW_INLINE bool saw_is_application_node(const saw_node *node) {
    return node->block == &saw_application_source || node->block == &saw_application_sink;
}

// True if the output depends only on a bounded range of the input, and on the position.
SAW_INLINE bool saw_has_finite_memory(const saw_setup *setup) {
    return setup->stateless || setup->state_frames;
}

// The output whose length only work() knows, or NULL. A transfer copies packets as bytes.
SAW_INLINE saw_edge *saw_get_packet_output(const saw_node *node) {
    for (size_t port = 0; node->kind == SAW_NODE_BLOCK && port < node->setup.output_count; port++) {
        if (node->outputs[port]->stream.type == SAW_PACKETS) {
            return node->outputs[port];
        }
    }
    return NULL;
}

// The last of several inputs if it carries packets that describe the others, or NULL.
SAW_INLINE saw_edge *saw_get_side_input(const saw_node *node) {
    const size_t count = node->setup.input_count;
    saw_edge *edge = count > 1 ? node->inputs[count - 1].edge : NULL;
    return edge && edge->stream.type == SAW_PACKETS ? edge : NULL;
}

// The number of inputs that advance in steps.
SAW_INLINE size_t saw_count_stepped_inputs(const saw_node *node) {
    return node->setup.input_count - (saw_get_side_input(node) != NULL);
}

// The node that produces a block's output, before fusion.
SAW_INLINE saw_node *saw_get_last_part(const saw_node *node) {
    while (node->last_part) {
        node = node->last_part;
    }
    return node->setup.node;
}

SAW_INLINE saw_node *saw_get_executing_node(const saw_node *part) {
    return part->fused_node ? part->fused_node : part->setup.node;
}

// The node has no ports and is not yet in the graph's order. Returns NULL when out of memory.
saw_node *saw_create_node(saw_graph *graph, const saw_block *block, const char *name,
                          saw_location location);
// Increases the number of inputs to `count`. The new ones have no edge.
int saw_grow_inputs(saw_node *node, size_t count);
int saw_add_input(saw_node *node, saw_edge *edge);
// Adds `edge`, or a new one if that is NULL, and makes `node` its writer.
saw_edge *saw_add_output(saw_node *node, saw_edge *edge);
// Allocates the setup's streams, as copies of those of the node's edges.
int saw_create_setup_streams(saw_node *node);

// Inserts at the end if `before` is NULL.
void saw_insert_node(saw_node *node, saw_node *before);
// The node keeps its `next`, so a loop over the nodes may remove the current one.
void saw_remove_node(saw_node *node);
// Rebuilds each edge's list of readers.
void saw_link_readers(saw_graph *graph);
// Returns the node that the user added as `name`. It keeps its edges if planning replaced it.
saw_node *saw_find_user_node(const saw_graph *graph, const char *name);

#endif
