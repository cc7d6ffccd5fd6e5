// The kinds of nodes and tasks, and the operations on spans that they share. Call these with the
// runtime's mutex held, unless noted.
#ifndef BANDSAW_ENGINE_RUNTIME_TASKS_H
#define BANDSAW_ENGINE_RUNTIME_TASKS_H

#include "flowgraphs/engine/runtime/state.h"

// source_tasks.c ----------------------------------------------------------------------------------

extern const saw_node_policy saw_source_policy;
// Returns a call of work() with up to `max_steps` steps, if the source has space for one.
saw_task saw_find_source_work(const saw_node *source, size_t max_steps);
// The position at which the source reads next: after the gap, if zeros for one are pending.
uint64_t saw_get_read_position(const saw_node *source);
// Fills the rings of the periodic sources. Call it without the mutex, before the executors start.
void saw_fill_periodic_rings(saw_graph *graph);

// transform_tasks.c: nodes with inputs, including sinks -------------------------------------------

extern const saw_node_policy saw_transform_policy;
// Returns a call of work() if the node has input and space for one. A full batch has `max_steps`
// steps. Input beyond `step_limit` steps counts as unavailable.
saw_task saw_find_transform_work(const saw_node *node, size_t max_steps, size_t step_limit);
// Likewise, or else the padding after the end of the node's outputs.
saw_task saw_find_transform_task(const saw_node *node, size_t max_steps);
// The phases of that call, for the task types that extend it.
void saw_claim_transform_work(saw_node *node, saw_batch *batch);
void saw_execute_transform_work(saw_node *node, saw_batch *batch);
void saw_commit_transform_work(saw_node *node, saw_batch *batch);
bool saw_has_read_all_steps(const saw_node *node);

// packet_tasks.c: nodes with a packet input or output ---------------------------------------------

extern const saw_node_policy saw_packet_policy;
// Publishes the bytes that work() has written to the packet output, if the node has one.
void saw_commit_packets(saw_node *node, saw_batch *batch);

// barrier.c: see saw_attach_controller ------------------------------------------------------------

// Sets the policies of `controller` and of the node that it controls.
void saw_set_up_barrier(saw_node *controller);

// spans.c -----------------------------------------------------------------------------------------

size_t saw_count_free_frames(const saw_edge *edge);
size_t saw_count_writable_steps(const saw_node *node);
uint64_t saw_count_readable_steps(const saw_node *node);
// Returns `steps` if the outputs have space for them; else what fits if `allows_partial`, or 0.
size_t saw_fit_steps(const saw_node *node, size_t steps, bool allows_partial);
saw_span saw_get_span(const saw_edge *edge, uint64_t cursor, size_t frames, size_t history);
// Prepares a call of work() with `batch->task.count` steps, without spans.
void saw_prepare_call(saw_node *node, saw_batch *batch);
// Sets the output spans. If `is_length_known`, also advances the cursors past them.
void saw_claim_output_spans(saw_node *node, saw_batch *batch, bool is_length_known);
// These two run without the mutex. The first calls change(), if a change is pending, and work().
void saw_call_work(saw_node *node, saw_batch *batch);
void saw_poison_outputs(saw_node *node, saw_batch *batch);
// Returns the zeros that the readers of an ended output need to flush their tails.
saw_task saw_find_padding_task(const saw_node *node);

// end_of_stream.c ---------------------------------------------------------------------------------

// Ends all outputs of a source, or the packet output of another node, at `position`.
void saw_end_outputs(saw_node *node, uint64_t position);
// For a commit: fails a reader of the outputs if `batch` goes beyond the end of its other input.
void saw_check_reader_lengths(const saw_node *node, const saw_batch *batch);

// gap_skip.c --------------------------------------------------------------------------------------

void saw_plan_gap_skips(saw_graph *graph);
// For a source in a gap: returns the task that skips it, or else lowers `frame_count` to the zeros
// that precede the skip.
saw_task saw_find_skip_task(const saw_node *source, uint64_t *frame_count);

#endif
