// Propagates the end of a stream, so that every node knows its number of steps.
#include "flowgraphs/engine/plan/plan.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

// After a stop, and in a shard, the inputs end wherever they are.
static void check_input_length(saw_node *node, uint64_t reached_position) {
    const bool is_checked = !node->graph->options.shards && !saw_is_stopping(node);
    for (size_t port = 0; is_checked && port < saw_count_stepped_inputs(node); port++) {
        const saw_edge *edge = node->inputs[port].edge;
        if (reached_position > edge->runtime->length.frames) {
            saw_fail(node, "its inputs must be equally long, but %s ends first, after %lu frames",
                     edge->writer->name, edge->runtime->length.frames);
        }
    }
}

// The frames that `edge` is known to have, once its cursor `written` is published.
static uint64_t get_reached_position(const saw_edge *edge, uint64_t written) {
    return saw_has_ended(edge) ? edge->runtime->length.frames : written + edge->runtime->origin;
}

void saw_check_reader_lengths(const saw_node *node, const saw_batch *batch) {
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        SAW_FOR_EACH_READER(input, edge) {
            if (input->node->setup.input_count > 1 && edge->stream.type != SAW_PACKETS) {
                check_input_length(input->node,
                                   get_reached_position(edge, batch->output_ends[port]));
            }
        }
    }
}

// Sets the node's total steps and output lengths, if all its inputs have ended.
static void end_node(saw_node *node) {
    const saw_setup *setup = &node->setup;
    const saw_edge_state *first = node->inputs[0].edge->runtime;
    const size_t input_count = saw_count_stepped_inputs(node);
    saw_length input = first->length;
    uint64_t reached_position = 0;
    bool have_all_ended = true;
    for (size_t port = 0; port < input_count; port++) {
        const saw_edge *edge = node->inputs[port].edge;
        reached_position =
            MAX(reached_position, get_reached_position(edge, edge->runtime->written));
        have_all_ended &= saw_has_ended(edge);
        input = edge->runtime->length.frames < input.frames ? edge->runtime->length : input;
    }
    check_input_length(node, reached_position);
    if (!have_all_ended) {
        return;
    }

    const saw_length output = saw_compute_output_length(node, input);
    const uint64_t skew = first->origin % setup->consume; // a shard's tiles start anywhere
    const uint64_t steps = skew ? saw_rescale_up(input.frames - skew, 1, setup->consume)
                                : saw_rescale_up(output.frames, 1, setup->produce);
    node->runtime->total_steps =
        MAX(node->runtime->claimed_steps, steps - first->origin / setup->consume);
    for (size_t port = 0; port < input_count; port++) {
        saw_edge_state *edge = node->inputs[port].edge->runtime;
        edge->padding_end = MAX(edge->padding_end, steps * setup->consume + skew);
    }
    for (size_t port = 0; port < setup->output_count; port++) {
        if (node->outputs[port] != saw_get_packet_output(node)) {
            node->outputs[port]->runtime->length = output;
        }
    }
}

void saw_end_outputs(saw_node *node, uint64_t position) {
    for (size_t port = 0; port < node->setup.output_count; port++) {
        if (saw_is_source(node) || node->outputs[port]->stream.type == SAW_PACKETS) {
            node->outputs[port]->runtime->length = (saw_length){position, position};
        }
    }
    saw_mark_all_ready(node->graph);
    for (saw_node *later = node->next; later; later = later->next) {
        if (!saw_is_source(later) && later->runtime->total_steps == SAW_UNKNOWN_LENGTH) {
            end_node(later);
        }
    }
}
