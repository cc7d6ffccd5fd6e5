// Keeps a controlled node in step with its controller. At the start and at each retune, the node
// waits until the controller has had a call of work(), so that no requested frame passes unseen.
#include "flowgraphs/engine/runtime/events.h"
#include "flowgraphs/engine/runtime/tasks.h"

static saw_node *get_controlled_node(const saw_node *controller) {
    return saw_get_executing_node(saw_get_last_part(controller->controlled));
}

// The only marks of a controlled node are retunes.
static uint64_t count_steps_to_retune(const saw_node *node) {
    const saw_event *retune = saw_peek_event(&node->runtime->events->marks);
    const size_t consume = node->setup.consume;
    const uint64_t step =
        node->runtime->claimed_steps + node->inputs[0].edge->runtime->origin / consume;
    return retune ? MAX(retune->position / consume, step) - step : UINT64_MAX;
}

static saw_task find_controlled_task(const saw_node *node) {
    const saw_node_state *controller = node->runtime->controller->runtime;
    const bool is_released = controller->barrier_batch_index &&
                             controller->committed_batches >= controller->barrier_batch_index;
    return saw_find_transform_task(
        node, is_released ? MIN(node->setup.max_steps, count_steps_to_retune(node)) : 0);
}

static void claim_barrier_call(saw_node *controller, saw_batch *batch) {
    saw_node_state *state = controller->runtime;
    const saw_node *controlled = get_controlled_node(controller);
    saw_event_queue *retunes = &controlled->runtime->events->marks;
    while (count_steps_to_retune(controlled) == 0) {
        state->barrier_frequency_offset = saw_peek_event(retunes)->frequency_offset;
        retunes->first++;
    }
    state->barrier_batch_index = state->claimed_batches;
    saw_claim_transform_work(controller, batch);
}

static saw_task find_controller_task(const saw_node *node) {
    static const saw_task_type barrier_task = {claim_barrier_call, saw_call_work,
                                               saw_commit_transform_work};
    if (node->runtime->barrier_batch_index &&
        count_steps_to_retune(get_controlled_node(node)) > 0) {
        return saw_find_transform_task(node, node->setup.max_steps);
    }
    return saw_count_active_batches(node) ? SAW_NO_TASK : (saw_task){&barrier_task};
}

static const saw_node_policy controlled_policy = {find_controlled_task, saw_has_read_all_steps,
                                                  .has_nonlocal_dependency = true};
static const saw_node_policy controller_policy = {find_controller_task, saw_has_read_all_steps,
                                                  .has_nonlocal_dependency = true};

void saw_set_up_barrier(saw_node *controller) {
    saw_node_state *controlled = get_controlled_node(controller)->runtime;
    controlled->controller = controller;
    controlled->policy = &controlled_policy;
    controller->runtime->policy = &controller_policy;
}

double saw_get_barrier_frequency_offset(const saw_node *controller) {
    return controller->runtime->barrier_frequency_offset;
}
