// Measures and reserves the spans of a batch, and calls the block with them.
#include "flowgraphs/engine/core/error.h"
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/runtime/tasks.h"

// A CUDA stream executes in order, so within one, what is enqueued counts as done.
static bool share_cuda_stream(const saw_node *writer, const saw_node *reader) {
    const saw_executor *executor = writer->runtime->executor;
    return executor == reader->runtime->executor && executor->cuda_stream;
}

size_t saw_count_free_frames(const saw_edge *edge) {
    const uint64_t claimed = edge->runtime->claimed;
    uint64_t used = 0;
    SAW_FOR_EACH_READER(input, edge) {
        const saw_node *reader = input->node;
        const saw_node_state *state = reader->runtime;
        const uint64_t steps =
            share_cuda_stream(edge->writer, reader) ? state->claimed_steps : state->committed_steps;
        if (edge == saw_get_side_input(reader)) {
            used = MAX(used, claimed - state->committed_side_bytes);
        } else if (steps != state->total_steps) {
            used = MAX(used, claimed - steps * reader->setup.consume + reader->setup.history);
        }
    }
    return edge->capacity - used;
}

size_t saw_count_writable_steps(const saw_node *node) {
    const saw_node_traits *traits = &node->traits;
    const saw_edge *packet_output = saw_get_packet_output(node);
    size_t steps = SIZE_MAX;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const size_t free_count = saw_count_free_frames(node->outputs[port]);
        if (node->outputs[port] != packet_output) {
            steps = MIN(steps, free_count / node->setup.produce);
        } else if (free_count < traits->packet_call_bytes) {
            return 0;
        } else if (traits->packet_step_bytes) {
            steps =
                MIN(steps, (free_count - traits->packet_call_bytes) / traits->packet_step_bytes);
        }
    }
    return steps;
}

uint64_t saw_count_readable_steps(const saw_node *node) {
    uint64_t steps = node->runtime->total_steps;
    for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
        const saw_edge *edge = node->inputs[port].edge;
        const uint64_t frames =
            share_cuda_stream(edge->writer, node) ? edge->runtime->claimed : edge->runtime->written;
        steps = MIN(steps, frames / node->setup.consume);
    }
    return steps - node->runtime->claimed_steps;
}

size_t saw_fit_steps(const saw_node *node, size_t steps, bool allows_partial) {
    const size_t writable_steps = saw_count_writable_steps(node);
    return writable_steps >= steps ? steps : allows_partial ? writable_steps : 0;
}

saw_span saw_get_span(const saw_edge *edge, uint64_t cursor, size_t frames, size_t history) {
    return (saw_span){saw_get_ring_address(edge, cursor, history), frames,
                      cursor + edge->runtime->origin};
}

void saw_prepare_call(saw_node *node, saw_batch *batch) {
    batch->io.steps = batch->task.count;
    batch->io.end_of_stream = batch->is_overrun = false;
    batch->block_state = node->runtime->block_state;
    batch->change_request = g_steal_pointer(&node->runtime->change_request);
}

void saw_claim_output_spans(saw_node *node, saw_batch *batch, bool is_length_known) {
    const size_t steps = batch->io.steps;
    const saw_edge *packet_output = saw_get_packet_output(node);
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        saw_edge_state *state = edge->runtime;
        const size_t frames = edge == packet_output ? steps * node->traits.packet_step_bytes +
                                                          node->traits.packet_call_bytes
                                                    : steps * node->setup.produce;
        batch->io.outputs[port] = saw_get_span(edge, state->claimed, frames, 0);
        if (is_length_known && edge != packet_output) {
            state->claimed += frames;
        }
        // The last step is written whole, and then truncated.
        if (saw_has_ended(edge) && steps) {
            state->claimed = MIN(state->claimed, saw_round_up(state->length.frames - state->origin,
                                                              edge->stream.tile_frames));
        }
    }
}

void saw_poison_outputs(saw_node *node, saw_batch *batch) {
    const bool is_enabled = node->graph->options.poison && node->kind == SAW_NODE_BLOCK;
    for (size_t port = 0; is_enabled && port < node->setup.output_count; port++) {
        const saw_span *span = &batch->io.outputs[port];
        saw_fill_poison(node->outputs[port], span->data, span->frames, batch->io.cuda_stream);
    }
}

void saw_call_work(saw_node *node, saw_batch *batch) {
    saw_change_request *request = batch->change_request;
    if (request) {
        saw_check_call(request->node, node->block->change(batch->block_state, request));
    }
    if (node->runtime->packet_byte_count) {
        *node->runtime->packet_byte_count = 0;
    }
    saw_check_call(node, node->block->work(batch->block_state, &batch->io));
}

// Padding -----------------------------------------------------------------------------------------

static void claim_padding(saw_node *node, saw_batch *batch) {
    const saw_edge *edge = node->outputs[batch->task.port];
    batch->io.outputs[batch->task.port] =
        saw_get_span(edge, edge->runtime->claimed, batch->task.count, 0);
    edge->runtime->claimed += batch->task.count;
}

static void write_padding(saw_node *node, saw_batch *batch) {
    const saw_span *span = &batch->io.outputs[batch->task.port];
    saw_fill_zeros(node->outputs[batch->task.port], span->data, span->frames,
                   batch->io.cuda_stream);
}

// A port whose ring is full must not delay the others: its reader may be waiting for them.
saw_task saw_find_padding_task(const saw_node *node) {
    static const saw_task_type padding_task = {claim_padding, write_padding};
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        const uint64_t position = saw_get_write_position(edge), end = edge->runtime->padding_end;
        const size_t max_frames = node->setup.max_steps * node->setup.produce;
        const size_t frames =
            position < end ? MIN(MIN(end - position, max_frames), saw_count_free_frames(edge)) : 0;
        if (frames) {
            return (saw_task){&padding_task, frames, port};
        }
    }
    return SAW_NO_TASK;
}
