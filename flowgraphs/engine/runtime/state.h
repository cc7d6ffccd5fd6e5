// Everything that changes while a graph runs. Unless noted, it is guarded by the runtime's `mutex`.
#ifndef BANDSAW_ENGINE_RUNTIME_STATE_H
#define BANDSAW_ENGINE_RUNTIME_STATE_H

#include "flowgraphs/engine/core/model.h"

#include <bandsaw/reconfigure.h>

typedef struct saw_batch saw_batch;
typedef struct saw_executor saw_executor;

// Events ------------------------------------------------------------------------------------------

typedef enum saw_event_kind {
    SAW_EVENT_GAP,
    SAW_EVENT_GAP_ONSET, // the first frame that a gap affects, even if no frame lies wholly in it
    SAW_EVENT_TIME,
    SAW_EVENT_RETUNE,
    SAW_EVENT_BOUNDARY, // a retune of an input other than the first, which changes no label
    SAW_EVENT_CHANNELS,
} saw_event_kind;

typedef struct saw_event {
    saw_event_kind kind;
    uint64_t position, end;
    bool is_estimated;
    int64_t time_ns;
    double frequency_offset;
    const double *frequencies; // a queued event owns a copy, which passes to its segment
    uint64_t valid_from;
} saw_event;

// Sorted by position. The elements before `first` have been consumed.
typedef struct saw_event_queue {
    GArray *events;
    size_t first;
} saw_event_queue;

// The pending events of one input, or of a source's outputs, and the labels in effect.
typedef struct saw_port_events {
    saw_event_queue gaps, marks;
    uint64_t time_position;
    int64_t time_ns;
    double frequency_offset;
} saw_port_events;

// Tasks and batches -------------------------------------------------------------------------------

// The three phases of one kind of task. Each function may be NULL.
typedef struct saw_task_type {
    void (*claim)(saw_node *node, saw_batch *batch);   // reserves the spans
    void (*execute)(saw_node *node, saw_batch *batch); // runs without the mutex
    void (*commit)(saw_node *node, saw_batch *batch);  // in the order of the claims
} saw_task_type;

typedef struct saw_task {
    const saw_task_type *type; // NULL if there is nothing to do
    size_t count;              // steps or frames, as the type defines
    size_t port;
} saw_task;
#define SAW_NO_TASK ((saw_task){NULL, 0, 0})

// How one kind of node is scheduled. Neither function changes any state.
typedef struct saw_node_policy {
    saw_task (*find_task)(const saw_node *node);
    bool (*is_done)(const saw_node *node);
    bool has_nonlocal_dependency; // it may become ready although no neighbour has advanced
} saw_node_policy;

// One task of one node, from its claim to its commit.
struct saw_batch {
    saw_io io; // first, so that the saw_io of work() converts to its batch
    saw_task task;
    void *block_state;
    saw_change_request *change_request;
    bool is_overrun;

    // One element per port.
    saw_span *input_spans;
    uint64_t *output_ends; // the cursors that the commit publishes
    GArray **segments;     // of saw_segment; NULL if the node receives none
    long double watermark; // of the packets that it reads

    double start_time;
    bool is_complete;
    void *cuda_event;
    saw_batch *next_in_stream;
};

// Edges and nodes ---------------------------------------------------------------------------------

// Cursors count the frames that have passed through the ring. A frame's position in the stream is
// its cursor plus `origin`.
typedef struct saw_edge_state {
    uint64_t claimed, written, origin;
    saw_length length;          // `frames` is SAW_UNKNOWN_LENGTH until the stream has ended
    uint64_t padding_end;       // the position up to which readers need zeros after the end
    long double watermark;      // see packet_tasks.c
    uint64_t frames_per_period; // see gap_skip.c
    // The event that is being propagated, if `event_serial` is the runtime's.
    saw_event event;
    uint64_t event_serial;
} saw_edge_state;

typedef struct saw_node_state {
    const saw_node_policy *policy;
    saw_executor *executor;
    size_t executor_index; // among that executor's nodes

    saw_batch *batches; // circular, and committed in order
    size_t batch_capacity;
    uint64_t claimed_batches, committed_batches;
    bool is_committing; // a thread is in the commit loop, where it may release the mutex
    uint64_t claimed_steps, committed_steps;
    uint64_t total_steps; // SAW_UNKNOWN_LENGTH until the inputs have ended

    void *block_state;                  // for the next batch; a live change may replace it
    saw_change_request *change_request; // for the next call of work()
    saw_port_events *events;            // per input; a source has one element

    void **discard_buffers;      // per output of a live source
    uint64_t periodic_fill_end;  // a periodic source writes no frame from this position on
    uint64_t *packet_byte_count; // see saw_get_packet_byte_counter
    uint64_t claimed_side_bytes, committed_side_bytes;
    const saw_node *controller; // of a node that waits at barriers
    // For a controller: the 1-based index of its batch at the latest barrier, or 0.
    uint64_t barrier_batch_index;
    double barrier_frequency_offset;
    // For a download: all columns are copied from `unmasked_position` on.
    bool is_unmasked;
    uint64_t unmasked_position;
    saw_frame_range shard_remainder; // the positions that a shard's sink has yet to receive

    uint64_t call_count;
    double busy_seconds;
} saw_node_state;

// Executors and the graph -------------------------------------------------------------------------

// Threads that serve a set of nodes: the CPU's pool, one blocking node, or one CUDA stream.
struct saw_executor {
    saw_graph *graph;
    saw_executor *next;
    int device;
    saw_node_kind kind;
    saw_node *blocking_node;
    GPtrArray *nodes;    // in topological order
    uint64_t *ready_set; // one bit per node that may have a task

    size_t thread_count, started_thread_count, serving_thread_count, waiting_thread_count;
    pthread_t *threads;
    pthread_cond_t condition;

    void *cuda_stream;
    saw_batch *oldest_batch, *newest_batch; // enqueued on that stream
    double last_completion_time;
};

typedef struct saw_runtime {
    pthread_mutex_t mutex;
    pthread_cond_t progress; // signalled after every batch while `observer_count` is not 0
    size_t observer_count;
    int done_descriptor; // readable once all threads have exited
    saw_executor *executors;
    size_t active_batch_count, live_thread_count;

    bool has_application_nodes;
    bool is_low_latency;         // a source may wait, so nodes take whatever it has delivered
    bool allows_partial_batches; // no full batch is possible at present
    bool is_idle;                // only the application can advance the graph
    bool is_complete;            // or failed

    uint64_t event_serial;
    bool can_skip_gaps;
    double settling_seconds; // see gap_skip.c

    uint64_t lost_sample_count, gap_count, estimated_gap_count;
    double first_sample_time, end_time; // on the monotonic clock, or 0
} saw_runtime;

SAW_INLINE bool saw_has_ended(const saw_edge *edge) {
    return edge->runtime->length.frames != SAW_UNKNOWN_LENGTH;
}

// The position of the next frame that the edge's writer will claim.
SAW_INLINE uint64_t saw_get_write_position(const saw_edge *edge) {
    return edge->runtime->claimed + edge->runtime->origin;
}

SAW_INLINE size_t saw_count_active_batches(const saw_node *node) {
    return node->runtime->claimed_batches - node->runtime->committed_batches;
}

#endif
