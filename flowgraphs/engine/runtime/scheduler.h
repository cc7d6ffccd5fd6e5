// The scheduler: threads, ready sets and the life cycle of a batch. It knows no kind of node or
// task; tasks.h has those. Call these with the runtime's mutex held, unless noted.
#ifndef BANDSAW_ENGINE_RUNTIME_SCHEDULER_H
#define BANDSAW_ENGINE_RUNTIME_SCHEDULER_H

#include "flowgraphs/engine/runtime/state.h"

// ready_set.c -------------------------------------------------------------------------------------

// Marks a node that has advanced, its writers and its readers.
void saw_mark_neighbours_ready(const saw_node *node);
void saw_mark_all_ready(const saw_graph *graph);
// Returns one of the executor's nodes that has a `task`, or NULL.
saw_node *saw_find_ready_node(saw_executor *executor, saw_task *task);

// batch.c -----------------------------------------------------------------------------------------

// Returns SAW_NO_TASK while all the node's batches are in use.
saw_task saw_find_task(const saw_node *node);
saw_batch *saw_claim_batch(saw_node *node, saw_task task);
// Commits the batch, once all earlier batches of its node are complete.
void saw_complete_batch(saw_batch *batch);

// scheduler.c -------------------------------------------------------------------------------------

// Follows every change of state: wakes the threads that can proceed, and detects the end.
void saw_update_scheduler(saw_graph *graph);
// Executes and completes one task on the calling thread, before the executors have started.
void saw_run_task_now(saw_node *node, saw_task task);
// Call these two without the mutex.
int saw_start_executors(saw_graph *graph);
void saw_join_executors(saw_graph *graph);

#endif
