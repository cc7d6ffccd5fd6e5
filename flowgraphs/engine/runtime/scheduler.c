// Every thread runs the same loop under one mutex: claim a batch for its executor, execute it
// without the mutex, complete it. On a CUDA stream, executing only enqueues, and the thread waits
// for its oldest batch when it has nothing more to enqueue.
#include "flowgraphs/engine/runtime/scheduler.h"

#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/runtime/lifecycle.h"

#include <internal/clock.h>
#include <signal.h>
#include <sys/eventfd.h>

// Progress ----------------------------------------------------------------------------------------

// Returns true if an executor has a task. It skips the busy ones while a batch is active.
static bool wake_executors(const saw_runtime *runtime) {
    bool has_task = false;
    for (saw_executor *executor = runtime->executors; executor; executor = executor->next) {
        saw_task task;
        if ((executor->waiting_thread_count || runtime->active_batch_count == 0) &&
            saw_find_ready_node(executor, &task)) {
            pthread_cond_signal(&executor->condition);
            has_task = true;
        }
    }
    return has_task;
}

// The cause is a node with unread frames on one input that waits for another.
static void report_deadlock(saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        const uint64_t consumed = node->runtime->committed_steps * node->setup.consume;
        for (size_t port = 0; node->setup.input_count > 1 && port < saw_count_stepped_inputs(node);
             port++) {
            const saw_edge *edge = node->inputs[port].edge;
            if (edge->runtime->written >= consumed + node->setup.consume) {
                saw_fail(node,
                         "deadlock on edge %s -> %s: %lu frames wait for another input, ring "
                         "capacity %zu",
                         edge->writer->name, node->name, edge->runtime->written - consumed,
                         edge->capacity);
            }
        }
    }
    saw_fail_at(graph, SAW_NO_LOCATION, "deadlock: no block can proceed");
}

// No batch is active and no node has a task: the graph has ended, or needs partial batches.
static void handle_stall(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    runtime->is_complete = true;
    SAW_FOR_EACH_NODE(node, graph) {
        runtime->is_complete &= node->runtime->policy->is_done(node);
    }
    runtime->allows_partial_batches = true;
    saw_mark_all_ready(graph);
    if (!runtime->is_complete && !wake_executors(runtime)) {
        runtime->is_idle = true;
        if (!runtime->has_application_nodes) {
            report_deadlock(graph);
        }
    }
}

void saw_update_scheduler(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    if (graph->status == SAW_OK && !wake_executors(runtime) && runtime->active_batch_count == 0) {
        handle_stall(graph);
    }
    runtime->is_complete |= graph->status != SAW_OK;
    for (saw_executor *executor = runtime->executors; runtime->is_complete && executor;
         executor = executor->next) {
        pthread_cond_broadcast(&executor->condition);
    }
    if (runtime->observer_count) {
        pthread_cond_broadcast(&runtime->progress);
    }
}

// Execution ---------------------------------------------------------------------------------------

static void finish_batch(saw_executor *executor, saw_batch *batch) {
    const double now = saw_get_monotonic_time();
    const double start_time = executor->cuda_stream
                                  ? MAX(batch->start_time, executor->last_completion_time)
                                  : batch->start_time;
    batch->io.node->runtime->busy_seconds += now - start_time;
    executor->last_completion_time = now;
    saw_complete_batch(batch);
}

static void execute_batch(saw_executor *executor, saw_batch *batch, size_t thread_index) {
    saw_graph *graph = executor->graph;
    saw_node *node = batch->io.node;
    // A node that allows fewer calls than the executor has threads has one batch per call.
    batch->io.thread_index =
        node->setup.thread_count < executor->thread_count
            ? (size_t)(batch - node->runtime->batches) % node->setup.thread_count
            : thread_index;
    pthread_mutex_unlock(&graph->runtime->mutex);
    if (batch->task.type->execute) {
        batch->task.type->execute(node, batch);
    }
    if (executor->cuda_stream) {
        saw_check_gpu(node, graph->cuda->event_record(batch->cuda_event, executor->cuda_stream));
    }
    pthread_mutex_lock(&graph->runtime->mutex);
    if (executor->cuda_stream) {
        batch->next_in_stream = NULL;
        *(executor->oldest_batch ? &executor->newest_batch->next_in_stream
                                 : &executor->oldest_batch) = batch;
        executor->newest_batch = batch;
    } else {
        finish_batch(executor, batch);
    }
}

static void wait_for_oldest_batch(saw_executor *executor) {
    saw_graph *graph = executor->graph;
    saw_batch *batch = executor->oldest_batch;
    executor->oldest_batch = batch->next_in_stream;
    pthread_mutex_unlock(&graph->runtime->mutex);
    saw_check_gpu(batch->io.node, graph->cuda->event_wait(batch->cuda_event));
    pthread_mutex_lock(&graph->runtime->mutex);
    finish_batch(executor, batch);
}

void saw_run_task_now(saw_node *node, saw_task task) {
    saw_executor *executor = node->runtime->executor;
    saw_use_device(node);
    execute_batch(executor, saw_claim_batch(node, task), 0);
    if (executor->oldest_batch) {
        wait_for_oldest_batch(executor);
    }
}

// Threads -----------------------------------------------------------------------------------------

// The last thread to exit stops the nodes.
static void exit_worker(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    pthread_mutex_lock(&runtime->mutex);
    const bool is_last = --runtime->live_thread_count == 0;
    pthread_mutex_unlock(&runtime->mutex);
    if (is_last) {
        saw_stop_nodes(graph);
        pthread_mutex_lock(&runtime->mutex);
        runtime->end_time = saw_get_monotonic_time();
        pthread_mutex_unlock(&runtime->mutex);
        eventfd_write(runtime->done_descriptor, 1);
    }
}

static void *run_worker(void *argument) {
    saw_executor *executor = argument;
    saw_graph *graph = executor->graph;
    saw_runtime *runtime = graph->runtime;
    saw_use_device(g_ptr_array_index(executor->nodes, 0));
    pthread_mutex_lock(&runtime->mutex);
    const size_t thread_index = executor->serving_thread_count++;
    for (;;) {
        saw_task task;
        saw_node *node = saw_find_ready_node(executor, &task);
        saw_batch *batch = node ? saw_claim_batch(node, task) : NULL;
        saw_update_scheduler(graph);
        if (batch) {
            execute_batch(executor, batch, thread_index);
        } else if (executor->oldest_batch) {
            wait_for_oldest_batch(executor);
        } else if (runtime->is_complete) {
            break;
        } else if (!saw_find_ready_node(executor, &task)) { // the update may allow partial batches
            executor->waiting_thread_count++;
            pthread_cond_wait(&executor->condition, &runtime->mutex);
            executor->waiting_thread_count--;
        }
    }
    pthread_mutex_unlock(&runtime->mutex);
    // Stopping may wait for a peer, so the blocking nodes stop concurrently.
    if (executor->blocking_node) {
        saw_stop_node(executor->blocking_node);
    }
    exit_worker(graph);
    return NULL;
}

// The calling thread counts as a worker meanwhile, so that none is the last before all have
// started.
int saw_start_executors(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    // Signals go to the program's own threads, and a closed pipe is an ordinary write error.
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_BLOCK, &all_signals, &previous_mask);
    pthread_mutex_lock(&runtime->mutex);
    runtime->live_thread_count = 1;
    for (saw_executor *executor = runtime->executors; executor; executor = executor->next) {
        while (executor->started_thread_count < executor->thread_count && graph->status == SAW_OK) {
            const int error = pthread_create(&executor->threads[executor->started_thread_count],
                                             NULL, run_worker, executor);
            if (error) {
                saw_fail_at(graph, SAW_NO_LOCATION, "cannot start a thread: %s", g_strerror(error));
            } else {
                executor->started_thread_count++;
                runtime->live_thread_count++;
            }
        }
    }
    pthread_mutex_unlock(&runtime->mutex);
    exit_worker(graph);
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    return graph->status == SAW_OK ? 0 : -1;
}

void saw_join_executors(saw_graph *graph) {
    for (saw_executor *executor = graph->runtime->executors; executor; executor = executor->next) {
        while (executor->started_thread_count) {
            pthread_join(executor->threads[--executor->started_thread_count], NULL);
        }
    }
}
