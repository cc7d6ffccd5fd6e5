// Schedules a node that reads or writes packets. A packet input that is the node's only input
// advances in steps of one byte. A side input is read whole, and limits the steps of the others.
#include "flowgraphs/engine/core/error.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <bandsaw/packet.h>

uint64_t *saw_get_packet_byte_counter(const saw_io *io) {
    return io->node->runtime ? io->node->runtime->packet_byte_count : NULL;
}

// The seconds of the stream that the packets written to `edge` describe completely.
// NOLINTNEXTLINE(misc-no-recursion): no deeper than the graph is long
static long double get_watermark(const saw_edge *edge) {
    const saw_node *writer = edge->writer;
    const saw_edge *input = writer->inputs[0].edge;
    if (edge->runtime->written >= edge->runtime->length.frames || saw_is_source(writer)) {
        return INFINITY;
    }
    const uint64_t steps = writer->runtime->committed_steps;
    if (input->stream.type != SAW_PACKETS) {
        return (long double)(steps * writer->setup.consume + input->runtime->origin) /
               input->stream.rate;
    }
    const long double upstream = steps == input->runtime->written ? get_watermark(input) : 0;
    // The end counts only after the writer's final call.
    return isinf(upstream) ? edge->runtime->watermark : MAX(edge->runtime->watermark, upstream);
}

static void claim_work(saw_node *node, saw_batch *batch) {
    saw_node_state *state = node->runtime;
    const saw_edge *first = node->inputs[0].edge, *side = saw_get_side_input(node);
    saw_claim_transform_work(node, batch);
    batch->watermark = 0;
    if (side) {
        batch->input_spans[node->setup.input_count - 1] = saw_get_span(
            side, state->claimed_side_bytes, side->runtime->written - state->claimed_side_bytes, 0);
        state->claimed_side_bytes = side->runtime->written;
    } else if (first->stream.type == SAW_PACKETS &&
               state->claimed_steps == first->runtime->written && !isinf(get_watermark(first))) {
        batch->watermark = get_watermark(first);
    }
}

static void claim_final_call(saw_node *node, saw_batch *batch) {
    claim_work(node, batch);
    batch->io.end_of_stream = true;
}

void saw_commit_packets(saw_node *node, saw_batch *batch) {
    const saw_edge *edge = saw_get_packet_output(node);
    const saw_node_traits *traits = &node->traits;
    if (!edge) {
        return;
    }
    const uint64_t byte_count = *node->runtime->packet_byte_count;
    const size_t limit = batch->task.count * traits->packet_step_bytes + traits->packet_call_bytes;
    if (byte_count > limit) {
        saw_fail(node, "it wrote %lu bytes of packets, but declared at most %zu", byte_count,
                 limit);
    }
    edge->runtime->claimed += byte_count;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        batch->output_ends[port] = node->outputs[port]->runtime->claimed;
    }
    if (batch->io.end_of_stream) {
        saw_end_outputs(node, edge->runtime->claimed);
    }
}

static void commit_work(saw_node *node, saw_batch *batch) {
    saw_commit_packets(node, batch);
    saw_commit_transform_work(node, batch);
    if (saw_get_side_input(node)) {
        node->runtime->committed_side_bytes +=
            batch->input_spans[node->setup.input_count - 1].frames;
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        saw_edge_state *output = node->outputs[port]->runtime;
        output->watermark = MAX(output->watermark, batch->watermark);
    }
}

static bool has_read_everything(const saw_node *node) {
    const saw_edge *side = saw_get_side_input(node);
    return saw_has_read_all_steps(node) &&
           (!side || node->runtime->committed_side_bytes == side->runtime->length.frames);
}

// The number of further steps that the side input's packets describe.
static size_t count_described_steps(const saw_node *node, const saw_edge *side) {
    const saw_edge *input = node->inputs[0].edge;
    const long double frames =
        get_watermark(side) * input->stream.rate + 0.5L - input->runtime->origin;
    const long double steps = frames / node->setup.consume - node->runtime->claimed_steps;
    return (size_t)CLAMP(steps, 0, node->setup.max_steps);
}

static saw_task find_task(const saw_node *node) {
    static const saw_task_type work_task = {claim_work, saw_execute_transform_work, commit_work};
    static const saw_task_type final_task = {claim_final_call, saw_execute_transform_work,
                                             commit_work};
    const saw_edge *side = saw_get_side_input(node), *output = saw_get_packet_output(node);
    const bool has_space =
        !output || saw_count_free_frames(output) >= node->traits.packet_call_bytes;
    if (has_read_everything(node)) {
        if (saw_count_active_batches(node)) {
            return SAW_NO_TASK;
        }
        return output && !saw_has_ended(output) && has_space ? (saw_task){&final_task}
                                                             : saw_find_padding_task(node);
    }
    const size_t max_steps = node->setup.max_steps;
    const size_t limit = side ? count_described_steps(node, side) : max_steps;
    const size_t steps = saw_find_transform_work(node, max_steps, limit).count;
    // Packets are read even without a step, or their writer could wait for space for ever.
    const bool has_side_packets =
        side && side->runtime->written > node->runtime->claimed_side_bytes;
    return steps || (has_side_packets && has_space) ? (saw_task){&work_task, steps} : SAW_NO_TASK;
}

static bool is_done(const saw_node *node) {
    const saw_edge *output = saw_get_packet_output(node);
    return has_read_everything(node) && (!output || saw_has_ended(output));
}

const saw_node_policy saw_packet_policy = {find_task, is_done, .has_nonlocal_dependency = true};
