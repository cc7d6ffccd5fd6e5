// Skips the interior of a long gap that all sources share. Once zeros have filled every history,
// all streams can advance together by whole periods. A period is a whole number of steps of every
// node.
#include "flowgraphs/engine/runtime/events.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#define MIN_SKIPPED_FRAMES ((uint64_t)1 << 22)
#define MAX_PERIOD_FRAMES ((uint64_t)1 << 44)

// Planning ----------------------------------------------------------------------------------------

// A node's stepped inputs and then its outputs, as one sequence.
typedef struct stepped_port {
    saw_edge *edge;
    size_t step_frames; // 0 for packets, which do not take part
} stepped_port;

static size_t count_ports(const saw_node *node) {
    return saw_count_stepped_inputs(node) + node->setup.output_count;
}

static stepped_port get_port(const saw_node *node, size_t index) {
    const size_t input_count = saw_count_stepped_inputs(node);
    saw_edge *edge =
        index < input_count ? node->inputs[index].edge : node->outputs[index - input_count];
    const size_t step_frames = index < input_count   ? node->setup.consume
                               : saw_is_source(node) ? 1
                                                     : node->setup.produce;
    const bool has_packets = edge->stream.type == SAW_PACKETS ||
                             (input_count && node->inputs[0].edge->stream.type == SAW_PACKETS);
    return (stepped_port){edge, has_packets ? 0 : step_frames};
}

// Returns false if the period would become too long.
static bool lengthen_period(const saw_graph *graph, uint64_t factor) {
    bool fits = true;
    SAW_FOR_EACH_NODE(node, graph) {
        for (size_t port = 0; port < node->setup.output_count; port++) {
            saw_edge_state *edge = node->outputs[port]->runtime;
            edge->frames_per_period = saw_rescale_up(edge->frames_per_period, factor, 1);
            fits &= edge->frames_per_period <= MAX_PERIOD_FRAMES;
        }
    }
    return fits;
}

// Extends the period from one of the node's edges to its others. Returns the number of changes, or
// -1 if the period becomes too long.
static int extend_period(const saw_node *node) {
    stepped_port known = {0};
    for (size_t i = 0; i < count_ports(node) && !known.edge; i++) {
        const stepped_port port = get_port(node, i);
        known = port.step_frames && port.edge->runtime->frames_per_period ? port : known;
    }
    if (!known.edge) {
        return 0;
    }
    const uint64_t *known_frames = &known.edge->runtime->frames_per_period;
    const uint64_t factor = known.step_frames / saw_gcd(known.step_frames, *known_frames);
    if (factor > 1 && !lengthen_period(node->graph, factor)) {
        return -1;
    }
    int change_count = 0;
    for (size_t i = 0; i < count_ports(node); i++) {
        const stepped_port port = get_port(node, i);
        uint64_t *frames = &port.edge->runtime->frames_per_period;
        if (port.step_frames && *frames == 0) {
            *frames = saw_rescale_up(*known_frames / known.step_frames, port.step_frames, 1);
            if (*frames > MAX_PERIOD_FRAMES) {
                return -1;
            }
            change_count++;
        }
    }
    return change_count;
}

// Returns false if the period becomes too long.
static bool propagate_period(const saw_graph *graph) {
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        SAW_FOR_EACH_NODE(node, graph) {
            const int change_count = extend_period(node);
            if (change_count < 0) {
                return false;
            }
            has_changed |= change_count > 0;
        }
    }
    return true;
}

void saw_plan_gap_skips(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    // A source that is not connected to the first one starts with the same period.
    SAW_FOR_EACH_SOURCE(source, graph) {
        const saw_edge *edge = source->outputs[0];
        if (edge->runtime->frames_per_period == 0 && edge->stream.type != SAW_PACKETS) {
            edge->runtime->frames_per_period =
                MAX(graph->nodes->outputs[0]->runtime->frames_per_period, 1);
            if (!propagate_period(graph)) {
                return;
            }
        }
    }
    runtime->can_skip_gaps = true;
    SAW_FOR_EACH_NODE(node, graph) {
        const saw_setup *setup = &node->setup;
        if (saw_is_source(node)) {
            runtime->can_skip_gaps &= node->outputs[0]->runtime->frames_per_period > 0;
        } else if (node->inputs[0].edge->stream.type != SAW_PACKETS) {
            // A program that pulls receives no positions, so it needs every zero.
            runtime->can_skip_gaps &= !saw_is_application_node(node);
            runtime->settling_seconds +=
                (double)(setup->history + setup->state_frames + 2 * setup->consume) /
                node->inputs[0].edge->stream.rate;
        }
    }
}

// Skipping ----------------------------------------------------------------------------------------

// Returns the periods, counted from the start of the shard, that lie within every source's next gap
// and are not yet written. One frame of each gap remains, so that sinks see where it ends.
static saw_frame_range find_skippable_periods(const saw_graph *graph) {
    saw_frame_range periods = {0, UINT64_MAX};
    SAW_FOR_EACH_SOURCE(source, graph) {
        const saw_edge *edge = source->outputs[0];
        const uint64_t position = saw_get_write_position(edge), base = edge->shard_range.first;
        const uint64_t period_frames = edge->runtime->frames_per_period;
        const saw_event *gap = saw_find_gap(source->runtime->events, position);
        if (!gap || gap->end > edge->runtime->length.frames) {
            return (saw_frame_range){0, 0};
        }
        const uint64_t settling_frames =
            (uint64_t)(graph->runtime->settling_seconds * edge->stream.rate);
        const uint64_t first = MAX(position, gap->position + settling_frames + 1);
        periods.first = MAX(periods.first, saw_divide_round_up(first - base, period_frames));
        periods.end = MIN(periods.end, (gap->end - 1 - base) / period_frames);
    }
    const uint64_t min_count =
        MIN_SKIPPED_FRAMES / graph->nodes->outputs[0]->runtime->frames_per_period + 1;
    return periods.end > periods.first && periods.end - periods.first >= min_count
               ? periods
               : (saw_frame_range){0, 0};
}

static uint64_t count_frames_before_period(const saw_node *source, uint64_t period) {
    const saw_edge *edge = source->outputs[0];
    return edge->shard_range.first + period * edge->runtime->frames_per_period -
           saw_get_write_position(edge);
}

// True if every source has reached `period`, and every other node has read all its input.
static bool is_drained(const saw_graph *graph, uint64_t period) {
    SAW_FOR_EACH_NODE(node, graph) {
        if (saw_is_source(node) && count_frames_before_period(node, period)) {
            return false;
        }
        for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
            if (node->runtime->committed_steps * node->setup.consume !=
                node->inputs[port].edge->runtime->claimed) {
                return false;
            }
        }
    }
    return true;
}

static void claim_skip(saw_node *source, saw_batch *batch) {
    const saw_graph *graph = source->graph;
    const uint64_t period_count = batch->task.count;
    SAW_FOR_EACH_NODE(node, graph) {
        if (!saw_is_source(node) && node->runtime->total_steps != SAW_UNKNOWN_LENGTH) {
            node->runtime->total_steps -= period_count *
                                          node->inputs[0].edge->runtime->frames_per_period /
                                          node->setup.consume;
        }
        for (size_t port = 0; port < node->setup.output_count; port++) {
            const saw_edge *edge = node->outputs[port];
            const uint64_t frames = period_count * edge->runtime->frames_per_period;
            edge->runtime->origin += frames;
            graph->runtime->lost_sample_count +=
                saw_is_source(node) ? frames * edge->stream.width : 0;
        }
    }
    saw_mark_all_ready(graph);
}

saw_task saw_find_skip_task(const saw_node *source, uint64_t *frame_count) {
    static const saw_task_type skip_task = {claim_skip};
    const saw_graph *graph = source->graph;
    const saw_frame_range periods =
        graph->runtime->can_skip_gaps ? find_skippable_periods(graph) : (saw_frame_range){0, 0};
    if (periods.end == 0) {
        return SAW_NO_TASK;
    }
    *frame_count = count_frames_before_period(source, periods.first);
    return *frame_count == 0 && is_drained(graph, periods.first)
               ? (saw_task){&skip_task, periods.end - periods.first}
               : SAW_NO_TASK;
}
