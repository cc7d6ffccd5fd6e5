// Splits the input spans of a batch into segments at their events.
#include "flowgraphs/engine/runtime/events.h"

#include <bandsaw/sink.h>
#include <internal/clock.h>

bool saw_receives_segments(const saw_node *node) {
    return !saw_is_source(node) &&
           (saw_is_sink(node) || saw_get_packet_output(node) || node->traits.requests_segments);
}

saw_segment_list saw_get_segments(const saw_io *io, size_t port) {
    const saw_batch *batch = (const saw_batch *)io;
    const GArray *segments =
        batch->segments && port < io->node->setup.input_count ? batch->segments[port] : NULL;
    return segments ? (saw_segment_list){(const saw_segment *)segments->data, segments->len}
                    : (saw_segment_list){NULL, 0};
}

void saw_clear_segment(void *segment) {
    g_free((void *)((saw_segment *)segment)->frequencies);
}

// Applies the marks up to the start of `segment`.
static void apply_marks(saw_port_events *events, saw_segment *segment) {
    for (const saw_event *mark;
         (mark = saw_peek_event(&events->marks)) && mark->position <= segment->position;
         events->marks.first++) {
        if (mark->kind == SAW_EVENT_CHANNELS) {
            saw_clear_segment(segment);
            segment->frequencies = mark->frequencies;
            segment->valid_from = mark->valid_from;
            continue;
        }
        *(mark->kind == SAW_EVENT_GAP_ONSET ? &segment->starts_at_gap_onset
                                            : &segment->starts_at_label) = true;
        if (mark->kind == SAW_EVENT_TIME) {
            events->time_position = mark->position;
            events->time_ns = mark->time_ns;
        } else if (mark->kind == SAW_EVENT_RETUNE) {
            events->frequency_offset = mark->frequency_offset;
        }
    }
}

static saw_segment take_segment(saw_port_events *events, const saw_edge *edge,
                                saw_frame_range range) {
    saw_segment segment = {.position = range.first};
    apply_marks(events, &segment);
    saw_drop_past_gaps(events, range.first);
    const saw_event *gap = saw_find_gap(events, range.first),
                    *mark = saw_peek_event(&events->marks);
    if (gap) {
        segment.is_lost = gap->position <= range.first;
        segment.is_estimated = segment.is_lost && gap->is_estimated;
        range.end = MIN(range.end, segment.is_lost ? gap->end : gap->position);
    }
    segment.frames = (mark ? MIN(range.end, mark->position) : range.end) - range.first;
    segment.frequency_offset = events->frequency_offset;
    segment.time_ns =
        saw_advance_time(events->time_ns, range.first - events->time_position, edge->exact_rate);
    return segment;
}

// If the span has skipped past the end of the shard within a gap, its last frame must still be
// delivered.
static saw_frame_range limit_to_shard(saw_frame_range *remainder, saw_frame_range range) {
    const uint64_t first = MIN(range.first, MAX(remainder->end, 1) - 1);
    range = (saw_frame_range){MAX(first, remainder->first), MIN(range.end, remainder->end)};
    remainder->first = MAX(remainder->first, range.end);
    return range;
}

void saw_split_into_segments(saw_node *node, saw_batch *batch) {
    if (!batch->segments) {
        return;
    }
    const saw_span *span = &batch->input_spans[0]; // all stepped inputs are at one position
    saw_frame_range range = {span->position, span->position + span->frames};
    for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
        range.end = MIN(range.end, node->inputs[port].edge->runtime->length.frames);
    }
    if (node->graph->options.shards && saw_is_sink(node)) {
        range = limit_to_shard(&node->runtime->shard_remainder, range);
    }
    for (size_t port = 0; port < saw_count_stepped_inputs(node); port++) {
        GArray *segments = g_array_set_size(batch->segments[port], 0);
        for (uint64_t position = range.first; position < range.end;) {
            saw_segment segment =
                take_segment(&node->runtime->events[port], node->inputs[port].edge,
                             (saw_frame_range){position, range.end});
            segment.offset = position - MIN(position, span->position);
            g_array_append_val(segments, segment);
            position += segment.frames;
        }
    }
}
