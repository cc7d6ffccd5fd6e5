// Schedules a node that advances its inputs and outputs in steps.
#include "flowgraphs/engine/core/error.h"
#include "flowgraphs/engine/runtime/events.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <internal/clock.h>

void saw_claim_transform_work(saw_node *node, saw_batch *batch) {
    const saw_setup *setup = &node->setup;
    saw_node_state *state = node->runtime;
    saw_prepare_call(node, batch);
    for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
        batch->input_spans[port] =
            saw_get_span(node->inputs[port].edge, state->claimed_steps * setup->consume,
                         batch->io.steps * setup->consume, setup->history);
    }
    state->claimed_steps += batch->io.steps;
    saw_claim_output_spans(node, batch, true);
    saw_split_into_segments(node, batch);
}

void saw_execute_transform_work(saw_node *node, saw_batch *batch) {
    saw_poison_outputs(node, batch);
    saw_call_work(node, batch);
    // A CUDA stream executes its batches in order.
    if (node->block->work_in_order && batch->io.cuda_stream && node->graph->status == SAW_OK) {
        saw_check_call(node, node->block->work_in_order(batch->block_state, &batch->io));
    }
}

// On the CPU the commits provide the order, so no thread waits for an earlier batch.
static void call_work_in_order(saw_node *node, saw_batch *batch) {
    saw_update_scheduler(node->graph); // wakes the readers of the batches committed so far
    pthread_mutex_unlock(&node->graph->runtime->mutex);
    const double start_time = saw_get_monotonic_time();
    saw_check_call(node, node->block->work_in_order(batch->block_state, &batch->io));
    const double seconds = saw_get_monotonic_time() - start_time;
    pthread_mutex_lock(&node->graph->runtime->mutex);
    node->runtime->busy_seconds += seconds;
}

void saw_commit_transform_work(saw_node *node, saw_batch *batch) {
    if (node->block->work_in_order && !batch->io.cuda_stream) {
        call_work_in_order(node, batch);
    }
    node->runtime->committed_steps += batch->task.count;
    node->runtime->call_count++;
    saw_check_reader_lengths(node, batch);
}

// A partial batch is slower, so it is taken only where waiting for a full one cannot help.
saw_task saw_find_transform_work(const saw_node *node, size_t max_steps, size_t step_limit) {
    static const saw_task_type work_task = {saw_claim_transform_work, saw_execute_transform_work,
                                            saw_commit_transform_work};
    const saw_node_state *state = node->runtime;
    const saw_runtime *runtime = node->graph->runtime;
    const size_t readable_steps = MIN(MIN(max_steps, step_limit), saw_count_readable_steps(node));
    // A batch of packets must not end within one.
    const bool reads_packets = node->inputs[0].edge->stream.type == SAW_PACKETS;
    const bool is_ready = readable_steps == max_steps ||
                          state->claimed_steps + readable_steps == state->total_steps ||
                          runtime->is_low_latency || runtime->allows_partial_batches ||
                          reads_packets;
    const size_t steps = is_ready ? saw_fit_steps(node, readable_steps,
                                                  runtime->allows_partial_batches && !reads_packets)
                                  : 0;
    return steps ? (saw_task){&work_task, steps} : SAW_NO_TASK;
}

bool saw_has_read_all_steps(const saw_node *node) {
    return node->runtime->committed_steps == node->runtime->total_steps;
}

saw_task saw_find_transform_task(const saw_node *node, size_t max_steps) {
    if (saw_has_read_all_steps(node)) {
        return saw_count_active_batches(node) ? SAW_NO_TASK : saw_find_padding_task(node);
    }
    return saw_find_transform_work(node, max_steps, SIZE_MAX);
}

static saw_task find_task(const saw_node *node) {
    return saw_is_application_node(node) ? SAW_NO_TASK
                                         : saw_find_transform_task(node, node->setup.max_steps);
}

const saw_node_policy saw_transform_policy = {find_task, saw_has_read_all_steps};
