// Derives the length of a node's outputs from that of its inputs.
#include "flowgraphs/engine/plan/plan.h"

static saw_length compute_block_length(const saw_node *node, saw_length input) {
    const saw_setup *setup = &node->setup;
    if (input.frames == 0) {
        return (saw_length){0, 0};
    }
    saw_length output = {saw_rescale_up(input.frames + setup->tail, setup->produce, setup->consume),
                         input.time_domain_frames};
    if (node->block->compute_length) {
        node->block->compute_length(node->state, input, &output);
    }
    if (!saw_find_axis(&setup->outputs[0], SAW_AXIS_BIN)) {
        output.time_domain_frames = output.frames;
    }
    return output;
}

saw_length saw_compute_output_length(const saw_node *node, saw_length input) {
    if (!node->members) {
        return compute_block_length(node, input);
    }
    for (const saw_node *member = node->members; member; member = member->next_member) {
        input = compute_block_length(member, input);
    }
    return input;
}
