// Claims and commits batches. Those of one node may complete in any order, and commit in theirs.
#include "flowgraphs/engine/runtime/scheduler.h"

#include <internal/clock.h>

saw_task saw_find_task(const saw_node *node) {
    return saw_count_active_batches(node) < node->runtime->batch_capacity
               ? node->runtime->policy->find_task(node)
               : SAW_NO_TASK;
}

saw_batch *saw_claim_batch(saw_node *node, saw_task task) {
    saw_node_state *state = node->runtime;
    saw_runtime *runtime = node->graph->runtime;
    saw_batch *batch = &state->batches[state->claimed_batches++ % state->batch_capacity];
    batch->task = task;
    batch->is_complete = false;
    batch->start_time = saw_get_monotonic_time();
    if (task.type->claim) {
        task.type->claim(node, batch);
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        batch->output_ends[port] = node->outputs[port]->runtime->claimed;
    }
    saw_mark_neighbours_ready(node);
    runtime->active_batch_count++;
    runtime->allows_partial_batches = runtime->is_idle = false;
    return batch;
}

static void commit_batch(saw_node *node, saw_batch *batch) {
    saw_runtime *runtime = node->graph->runtime;
    if (batch->task.type->commit) {
        batch->task.type->commit(node, batch);
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        node->outputs[port]->runtime->written = batch->output_ends[port];
        if (runtime->first_sample_time == 0 && batch->output_ends[port]) {
            runtime->first_sample_time =
                node->setup.blocking ? saw_get_monotonic_time() : batch->start_time;
        }
    }
}

void saw_complete_batch(saw_batch *batch) {
    saw_node *node = batch->io.node;
    saw_node_state *state = node->runtime;
    batch->is_complete = true;
    saw_mark_neighbours_ready(node);
    if (state->is_committing) {
        return; // that thread also commits this batch
    }
    state->is_committing = true;
    while (
        saw_count_active_batches(node) &&
        (batch = &state->batches[state->committed_batches % state->batch_capacity])->is_complete) {
        if (node->graph->status == SAW_OK) {
            commit_batch(node, batch);
        }
        state->committed_batches++;
        node->graph->runtime->active_batch_count--;
        if (node->block->work_in_order) {
            saw_mark_neighbours_ready(node); // other threads may have cleared the marks
        }
    }
    state->is_committing = false;
}
