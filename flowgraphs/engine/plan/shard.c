// Restricts a planned graph to one shard. Each sink receives an equal part of its stream, so the
// boundaries do not depend on the device or the plan. The other nodes start early enough to fill
// every history, at the true positions in the stream.
#include "flowgraphs/engine/plan/plan.h"

static int check_node(saw_node *node) {
    const saw_setup *setup = &node->setup;
    const char *reason = NULL;
    if (saw_is_source(node)) {
        const bool is_seekable = setup->stateless && !node->traits.period;
        reason =
            is_seekable && setup->outputs[0].frames != SAW_UNKNOWN_LENGTH
                ? NULL
                : "it cannot seek within a known length; read a regular file, and not in real time";
    } else if (node->setup.output_count == 0) {
        reason = node->traits.allows_shards
                     ? NULL
                     : "its outputs could not be joined; write samples to a file, or run it whole";
    } else if (!saw_has_finite_memory(setup) || saw_get_packet_output(node)) {
        reason =
            "its output depends on all earlier samples; run it afterwards, on the joined shards";
    }
    return reason ? saw_fail(node, "the graph cannot be split into shards here: %s", reason) : 0;
}

// Tiles are large, and may start anywhere, so for them a step counts as one frame.
static size_t get_step_alignment(const saw_node *node, size_t step) {
    return node->setup.output_count == 0 || node->outputs[0]->stream.tile_frames > 1 ? 1 : step;
}

// Returns the frames that the sink needs. One frame is computed even for an empty range.
static saw_frame_range assign_output_range(saw_node *sink) {
    const saw_options *options = &sink->graph->options;
    const unsigned __int128 frames = sink->inputs[0].edge->stream.frames;
    const uint64_t first = (uint64_t)(frames * (options->shard - 1) / options->shards);
    const uint64_t end = (uint64_t)(frames * options->shard / options->shards);
    sink->shard_output = (saw_frame_range){first, end};
    return (saw_frame_range){first, MAX(end, first + 1)};
}

static saw_frame_range get_required_steps(const saw_node *node) {
    const size_t produce = get_step_alignment(node, node->setup.produce);
    saw_frame_range steps = {UINT64_MAX, 0};
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_frame_range frames = node->outputs[port]->shard_range;
        steps.first = MIN(steps.first, frames.first / produce);
        steps.end = MAX(steps.end, saw_rescale_up(frames.end, 1, produce));
    }
    return steps;
}

// A stream must start before its last frame, even if only its tail is required.
static void extend_input_ranges(const saw_node *node, saw_frame_range steps) {
    const saw_setup *setup = &node->setup;
    const size_t consume = get_step_alignment(node, setup->consume);
    const uint64_t first = steps.first * consume;
    const uint64_t lookback = setup->history + setup->state_frames;
    for (size_t port = 0; port < setup->input_count; port++) {
        saw_edge *edge = node->inputs[port].edge;
        const uint64_t last = MAX(edge->stream.frames, 1) - 1;
        const uint64_t from = MIN(first - MIN(first, lookback), last);
        edge->shard_range.first = edge->shard_range.end ? MIN(edge->shard_range.first, from) : from;
        edge->shard_range.end = MAX(edge->shard_range.end, saw_rescale_up(steps.end, consume, 1));
    }
}

static bool set_start(saw_edge *edge, uint64_t position) {
    const bool is_moved = edge->shard_range.first != position;
    edge->shard_range.first = position;
    return is_moved;
}

// Moves the starts of a node's edges back to one step of it. Returns whether any has moved.
static bool align_starts(const saw_node *node) {
    const saw_setup *setup = &node->setup;
    const size_t consume = get_step_alignment(node, setup->consume);
    uint64_t step = get_required_steps(node).first;
    for (size_t port = 0; port < setup->input_count; port++) {
        step = MIN(step, node->inputs[port].edge->shard_range.first / consume);
    }
    bool has_moved = false;
    for (size_t port = 0; port < setup->input_count; port++) {
        has_moved |= set_start(node->inputs[port].edge, step * consume);
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        has_moved |=
            set_start(node->outputs[port], step * get_step_alignment(node, setup->produce));
    }
    return has_moved;
}

int saw_plan_shard(saw_graph *graph) {
    const saw_options *options = &graph->options;
    if (options->shard == 0 && options->shards == 0) {
        return 0;
    }
    if (options->shard == 0 || options->shard > options->shards) {
        return saw_fail_at(graph, SAW_NO_LOCATION,
                           "there is no shard %zu of %zu; they count from 1", options->shard,
                           options->shards);
    }
    SAW_FOR_EACH_NODE(node, graph) {
        if (check_node(node) != 0) {
            return -1;
        }
    }
    for (saw_node *node = graph->last_node; node; node = node->previous) {
        extend_input_ranges(node, node->setup.output_count ? get_required_steps(node)
                                                           : assign_output_range(node));
        for (size_t port = 0; saw_is_source(node) && port < node->setup.output_count; port++) {
            saw_stream *stream = &node->outputs[port]->stream;
            stream->frames = MIN(stream->frames, saw_rescale_up(get_required_steps(node).end,
                                                                node->setup.produce, 1));
        }
    }
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        SAW_FOR_EACH_NODE(node, graph) {
            has_moved |= align_starts(node);
        }
    }
    return 0;
}
