// Changes parameters while the graph runs: between two batches, and atomically.
#include "flowgraphs/engine/api/replacement.h"
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/plan/plan.h"
#include "flowgraphs/engine/runtime/events.h"

#include <internal/clock.h>
#include <string.h>

// A radio may be busy connecting for this long.
#define REQUEST_TIMEOUT_SECONDS 4.0
#define POLL_INTERVAL_NS 50000000

// One change in progress.
typedef struct change {
    saw_node *node, *replacement;
    double frequency_offset;
    uint64_t position; // the node's first output frame with the new value
    bool has_stream_ended;
} change;

static void wait_for_progress(saw_runtime *runtime) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + POLL_INTERVAL_NS) / 1000000000;
    deadline.tv_nsec = (deadline.tv_nsec + POLL_INTERVAL_NS) % 1000000000;
    runtime->observer_count++;
    pthread_cond_clockwait(&runtime->progress, &runtime->mutex, CLOCK_MONOTONIC, &deadline);
    runtime->observer_count--;
}

static void wait_for_claimed_batches(const saw_node *node) {
    for (const uint64_t count = node->runtime->claimed_batches;
         node->runtime->committed_batches < count;) {
        wait_for_progress(node->graph->runtime);
    }
}

static saw_replacement *get_replacement_record(saw_node *node) {
    if (!node->replacement) {
        node->replacement = g_new0(saw_replacement, 1);
        saw_defer(node->graph, g_free, node->replacement, SAW_ON_CPU);
    }
    return node->replacement;
}

// A block with change() applies the value itself, before its next batch.
static void request_change(change *pending) {
    saw_node *replacement = pending->replacement;
    saw_node_state *state = pending->node->runtime;
    saw_runtime *runtime = pending->node->graph->runtime;
    saw_change_request request = {replacement, replacement->settings->param, replacement->state};
    const double deadline = saw_get_monotonic_time() + REQUEST_TIMEOUT_SECONDS;
    pthread_mutex_lock(&runtime->mutex);
    state->change_request = &request;
    while (state->change_request && !runtime->is_complete && saw_get_monotonic_time() < deadline) {
        wait_for_progress(runtime);
    }
    if (!g_steal_pointer(&state->change_request)) {
        wait_for_claimed_batches(pending->node);
    } else if (!(pending->has_stream_ended = runtime->is_complete)) {
        saw_fail(replacement, "it has not run for %g s; try again", REQUEST_TIMEOUT_SECONDS);
    }
    pthread_mutex_unlock(&runtime->mutex);
    pending->position = request.position;
}

// Returns the first node from `node` on that needs the columns to stay at `frequencies`, or NULL.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the graph is long
static const saw_node *find_incompatible_consumer(const saw_node *node, const double *frequencies) {
    const saw_node *result = NULL;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        for (const saw_input *input = node->outputs[port]->readers; input && !result;
             input = input->next_reader) {
            result = saw_supports_dynamic_channels(input->node, frequencies)
                         ? find_incompatible_consumer(input->node, frequencies)
                         : input->node;
        }
    }
    return result;
}

static const double *get_output_frequencies(const saw_node *part) {
    return part->setup.outputs[0].frequencies;
}

// Returns the new frequencies of the part's columns, or NULL if they stay or cannot change.
static const double *check_new_channels(const change *pending, const saw_node *part) {
    const double *planned = get_output_frequencies(part);
    const double *previous = get_output_frequencies(saw_get_active_node(part));
    const double *next = get_output_frequencies(saw_get_last_part(pending->replacement));
    if (next == planned || next == pending->replacement->setup.inputs[0].frequencies ||
        (next && previous &&
         memcmp(previous, next, part->setup.outputs[0].width * sizeof *next) == 0)) {
        return NULL;
    }
    const saw_node *executing = saw_get_executing_node(part);
    const saw_node *consumer = get_output_frequencies(executing) == planned
                                   ? find_incompatible_consumer(executing, planned)
                                   : executing;
    if (consumer) {
        saw_fail(
            pending->replacement,
            "its channels cannot change, since they go to %s, which needs a fixed channel list",
            consumer->name);
    }
    return consumer ? NULL : next;
}

// The position in the part's output at which the next batch starts.
static uint64_t get_next_position(const saw_node *part) {
    const saw_node *executing = saw_get_executing_node(part);
    uint64_t position = executing->runtime->claimed_steps * executing->setup.consume +
                        executing->inputs[0].edge->runtime->origin;
    for (const saw_node *member = part->fused_node ? part->fused_node->members : part;;
         member = member->next_member) {
        position = position / member->setup.consume * member->setup.produce;
        if (member == part) {
            return position;
        }
    }
}

// Any other block is replaced from its next batch on.
static void replace_block(change *pending) {
    saw_runtime *runtime = pending->node->graph->runtime;
    saw_node *successor =
        saw_start_replacement(pending->replacement, pending->node, pending->frequency_offset);
    saw_node *part = saw_get_last_part(pending->node), *executing = saw_get_executing_node(part);
    const double *frequencies = successor ? check_new_channels(pending, part) : NULL;
    if (!successor || pending->replacement->graph->status != SAW_OK) {
        return;
    }
    saw_node_state *state = executing->runtime;
    pthread_mutex_lock(&runtime->mutex);
    void *previous_state = state->block_state;
    pending->has_stream_ended = runtime->is_complete || state->claimed_steps == state->total_steps;
    if (!pending->has_stream_ended) {
        pending->position = get_next_position(part);
        get_replacement_record(part)->active = saw_get_last_part(pending->replacement);
        get_replacement_record(executing)->active = successor;
        state->block_state = successor->state;
        if (frequencies) {
            saw_post_channels(executing, frequencies);
        }
        wait_for_claimed_batches(executing);
    }
    pthread_mutex_unlock(&runtime->mutex);
    if (!pending->has_stream_ended && executing->block->stop) {
        saw_check_call(executing, executing->block->stop(previous_state, executing));
    }
}

static void free_unused_staging_graphs(const saw_graph *graph) {
    GPtrArray *staging_graphs = graph->api->staging_graphs;
    for (size_t i = staging_graphs->len; i--;) {
        const saw_graph *staging = g_ptr_array_index(staging_graphs, i);
        bool is_used = false;
        for (const saw_node *node = graph->created_nodes; node; node = node->next_created) {
            is_used |= saw_get_latest_node(node)->graph == staging ||
                       saw_get_active_node(node)->graph == staging;
        }
        if (!is_used) {
            g_ptr_array_remove_index(staging_graphs, i);
        }
    }
}

SAW_PRINTF(2)
static saw_status reject_request(saw_answer *answer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(answer->refusal, sizeof answer->refusal, format, arguments);
    va_end(arguments);
    return SAW_REFUSED;
}

static saw_status apply_change(change *pending, const char *param, const char *value,
                               saw_answer *answer) {
    saw_node *node = pending->node;
    saw_api_state *api = node->graph->api;
    saw_graph *staging = saw_create_staging_graph(node->graph);
    if (!staging) {
        return reject_request(answer, "out of memory");
    }
    pthread_mutex_lock(&api->change_mutex);
    pending->replacement = saw_create_replacement(staging, node, param, value);
    if (pending->replacement) {
        (node->block->change ? request_change : replace_block)(pending);
    }
    if (pending->has_stream_ended) {
        saw_fail(pending->replacement, "the stream has ended");
    }
    const saw_status status =
        staging->status == SAW_OK ? SAW_OK : reject_request(answer, "%s", staging->error);
    if (status == SAW_OK) {
        get_replacement_record(node)->latest = pending->replacement;
        answer->position = pending->position;
    }
    g_ptr_array_add(api->staging_graphs, staging);
    free_unused_staging_graphs(node->graph);
    pthread_mutex_unlock(&api->change_mutex);
    return status;
}

static saw_node *find_running_node(saw_graph *graph, const char *name, saw_answer *answer) {
    *answer = (saw_answer){0};
    if (!graph->runtime || graph->status != SAW_OK) {
        reject_request(answer, "the graph is not running");
        return NULL;
    }
    saw_node *node = saw_find_user_node(graph, name);
    if (!node) {
        reject_request(answer, "no block is called '%.80s'", name);
    }
    return node;
}

static double get_input_frequency_offset(saw_node *node) {
    while (!saw_is_source(node)) {
        node = node->inputs[0].edge->writer;
    }
    pthread_mutex_lock(&node->graph->runtime->mutex);
    const double offset = saw_get_source_frequency_offset(node);
    pthread_mutex_unlock(&node->graph->runtime->mutex);
    return offset;
}

saw_status saw_graph_change(saw_graph *graph, const char *name, const char *param,
                            const char *value, saw_answer *answer) {
    saw_node *node = find_running_node(graph, name, answer);
    if (!node) {
        return SAW_REFUSED;
    }
    const saw_setting *lock = saw_find_setting(node->locked_params, param);
    if (lock) {
        return reject_request(answer, "%s: cannot change '%s': %s", name, param, lock->value);
    }
    return apply_change(&(change){node, .frequency_offset = get_input_frequency_offset(node)},
                        param, value, answer);
}

void saw_change_controlled_param(saw_node *controller, const char *param, const char *value) {
    change pending = {controller->controlled,
                      .frequency_offset = saw_get_barrier_frequency_offset(controller)};
    saw_answer answer;
    if (apply_change(&pending, param, value, &answer) != SAW_OK && !pending.has_stream_ended) {
        saw_log(controller, SAW_LOG_WARNING, "%s", answer.refusal);
    }
}

char *saw_graph_get(saw_graph *graph, const char *name, const char *param, saw_answer *answer) {
    const saw_node *node = find_running_node(graph, name, answer);
    const saw_param *declared = node ? saw_find_param(node->block, param) : NULL;
    if (!declared) {
        if (node) {
            reject_request(answer, "it has no parameter '%.80s'", param);
        }
        return NULL;
    }
    pthread_mutex_lock(&graph->api->change_mutex);
    const saw_setting *setting = saw_find_setting(saw_get_latest_node(node)->settings, param);
    const char *text = setting ? setting->value : declared->default_value;
    char *value = g_strdup(text ? text : "");
    pthread_mutex_unlock(&graph->api->change_mutex);
    return value;
}
