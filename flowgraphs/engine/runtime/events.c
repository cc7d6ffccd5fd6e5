// Propagates events. An event's position in each later stream follows from integer arithmetic, so
// it is delivered to all nodes that need it as soon as it is posted.
#include "flowgraphs/engine/runtime/events.h"

#include <bandsaw/source.h>
#include <internal/clock.h>

#define MAX_POSITION ((uint64_t)1 << 62)

// The first output frame that depends on the input from `position` on.
static uint64_t find_first_affected(const saw_setup *setup, uint64_t position) {
    return saw_rescale_up(position - MIN(position, setup->lookahead), setup->produce,
                          setup->consume);
}

// The first output frame that depends on no input before `position`, given the block's `memory`.
static uint64_t find_first_unaffected(const saw_setup *setup, uint64_t position, size_t memory) {
    return saw_rescale_up(position ? position + memory : 0, setup->produce, setup->consume);
}

static saw_event map_through_block(const saw_setup *setup, saw_event event) {
    const uint64_t position = event.position;
    event.end = find_first_affected(setup, event.end);
    // The tail applies to zeros. Another channel's samples may have an effect for the whole
    // history.
    event.valid_from =
        find_first_unaffected(setup, event.valid_from, MAX(setup->tail, setup->history));
    if (event.kind == SAW_EVENT_GAP) {
        event.position = find_first_unaffected(setup, position, setup->tail);
        return event;
    }
    event.position = event.end;
    const long double shift =
        (long double)event.position * setup->consume / setup->produce - position - setup->delay;
    event.time_ns = saw_advance_time(event.time_ns, shift, setup->inputs[0].rate);
    return event;
}

static saw_event map_through_node(const saw_node *node, saw_event event) {
    for (const saw_node *member = node->members; member; member = member->next_member) {
        event = map_through_block(&member->setup, event);
    }
    return node->members ? event : map_through_block(&node->setup, event);
}

static bool handles_event(const saw_node *node, saw_event_kind kind) {
    switch (kind) {
    case SAW_EVENT_GAP_ONSET:
        return saw_get_packet_output(node);
    case SAW_EVENT_CHANNELS:
        return saw_is_sink(node) || node->traits.requests_segments;
    default:
        return saw_receives_segments(node) ||
               (kind == SAW_EVENT_RETUNE && node->runtime->controller);
    }
}

static void deliver_event(saw_node *node, size_t port, saw_event event) {
    if (event.kind == SAW_EVENT_CHANNELS) {
        saw_unmask_columns(node);
    }
    if (handles_event(node, event.kind)) {
        const size_t width = node->inputs[port].edge->stream.width;
        event.frequencies = g_memdup2(event.frequencies, width * sizeof *event.frequencies);
        saw_enqueue_event(&node->runtime->events[port], event);
    }
}

static void attach_to_outputs(saw_node *node, saw_event event) {
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        if (edge->stream.type == SAW_PACKETS ||
            (event.kind == SAW_EVENT_GAP && event.position >= event.end)) {
            continue;
        }
        // The statistics count a source's samples over all its columns.
        if (event.end > MAX_POSITION / (saw_is_source(node) ? edge->stream.width : 1)) {
            saw_fail(node, "a gap takes its output past 2^62 samples; start after the gap");
            return;
        }
        edge->runtime->event = event;
        edge->runtime->event_serial = node->graph->runtime->event_serial;
    }
}

// Delivers the current event to each input that it reaches, and passes one on to the outputs. The
// first input determines the labels, and a gap on any input is a gap in the outputs.
static void forward_event(saw_node *node) {
    saw_event merged;
    bool has_event = false;
    for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
        const saw_edge_state *edge = node->inputs[port].edge->runtime;
        if (edge->event_serial != node->graph->runtime->event_serial) {
            continue;
        }
        const saw_event event = edge->event;
        deliver_event(node, port, event);
        const bool is_gap = event.kind == SAW_EVENT_GAP || event.kind == SAW_EVENT_GAP_ONSET;
        if (has_event && is_gap) {
            merged.position = MIN(merged.position, event.position);
            merged.end = event.kind == SAW_EVENT_GAP ? MAX(merged.end, event.end) : merged.position;
        } else if (port == 0 || is_gap) {
            merged = event;
            has_event = true;
        } else if (!has_event &&
                   (event.kind == SAW_EVENT_RETUNE || event.kind == SAW_EVENT_BOUNDARY)) {
            merged = (saw_event){SAW_EVENT_BOUNDARY, event.position, event.end};
            has_event = true;
        }
    }
    if (has_event) {
        attach_to_outputs(node, map_through_node(node, merged));
    }
}

// One pass in topological order, so the cost does not depend on the number of paths.
static void propagate_event(saw_node *origin, saw_event event) {
    origin->graph->runtime->event_serial++;
    attach_to_outputs(origin, event);
    for (saw_node *node = origin->next; node; node = node->next) {
        forward_event(node);
    }
}

void saw_add_gap(saw_node *source, uint64_t position, uint64_t frames, bool is_estimated) {
    if (position > MAX_POSITION || frames > MAX_POSITION - position) {
        saw_fail(source, "a gap of %lu samples goes past the last position, 2^62", frames);
    } else if (frames) {
        const saw_event gap = saw_enqueue_event(
            source->runtime->events,
            (saw_event){SAW_EVENT_GAP, position, position + frames, is_estimated});
        propagate_event(source, gap);
        // Only for a new gap, or onsets would accumulate while a sink is stalled.
        if (gap.position == position) {
            propagate_event(source, (saw_event){SAW_EVENT_GAP_ONSET, position, position});
        }
    }
}

void saw_post_gap(saw_node *node, uint64_t position, uint64_t frames, bool is_estimated) {
    pthread_mutex_lock(&node->graph->runtime->mutex);
    saw_add_gap(node, position, frames, is_estimated);
    pthread_mutex_unlock(&node->graph->runtime->mutex);
}

// A live source is at its latest retune. A recording posts its retunes long before it reaches them.
double saw_get_source_frequency_offset(saw_node *source) {
    const saw_edge *edge = source->outputs[0];
    const uint64_t position =
        edge->stream.pacing == SAW_PACING_LIVE ? UINT64_MAX : saw_get_write_position(edge);
    saw_port_events *events = source->runtime->events;
    for (const saw_event *retune;
         (retune = saw_peek_event(&events->marks)) && retune->position <= position;
         events->marks.first++) {
        events->frequency_offset = retune->frequency_offset;
    }
    return events->frequency_offset;
}

void saw_post_time(saw_node *node, uint64_t position, int64_t time_ns) {
    pthread_mutex_lock(&node->graph->runtime->mutex);
    propagate_event(node, (saw_event){SAW_EVENT_TIME, position, position, .time_ns = time_ns});
    pthread_mutex_unlock(&node->graph->runtime->mutex);
}

void saw_post_retune(saw_node *node, uint64_t position, double centre) {
    const saw_event retune = {SAW_EVENT_RETUNE, position, position,
                              .frequency_offset = centre - node->outputs[0]->stream.centre};
    pthread_mutex_lock(&node->graph->runtime->mutex);
    saw_enqueue_event(node->runtime->events, retune);
    saw_get_source_frequency_offset(node); // consumes the retunes that have passed
    propagate_event(node, retune);
    pthread_mutex_unlock(&node->graph->runtime->mutex);
}

void saw_post_channels(saw_node *node, const double *frequencies) {
    const uint64_t position = saw_get_write_position(node->outputs[0]);
    propagate_event(node, (saw_event){SAW_EVENT_CHANNELS, position, position,
                                      .frequencies = frequencies, .valid_from = position});
}
