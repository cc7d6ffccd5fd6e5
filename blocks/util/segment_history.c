#include "blocks/util/segment_history.h"

#include <glib.h>
#include <string.h>

static void append_segment(saw_segment_history *history, const saw_segment *segment) {
    saw_segment_record next = {*segment};
    if (history->count) {
        // The position jumps only within a gap.
        saw_segment_record *last = &history->items[history->count - 1];
        if (!segment->starts_at_label && segment->is_lost == last->segment.is_lost) {
            last->segment.frames = segment->position + segment->frames - last->segment.position;
            return;
        }
        next.stored_frames =
            last->stored_frames + (last->segment.is_lost ? 0 : last->segment.frames);
        next.retune_count =
            last->retune_count + (segment->frequency_offset != last->segment.frequency_offset);
    }
    if (history->count == history->capacity) {
        history->capacity = 2 * history->count + 16;
        history->items = g_renew(saw_segment_record, history->items, history->capacity);
    }
    history->items[history->count++] = next;
}

void saw_record_segments(saw_segment_history *history, const saw_io *io) {
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        append_segment(history, &segments.items[i]);
        history->end = segments.items[i].position + segments.items[i].frames;
    }
}

const saw_segment_record *saw_find_segment_record(const saw_segment_history *history,
                                                  uint64_t position) {
    size_t low = 0;
    for (size_t high = history->count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        *(history->items[middle].segment.position <= position ? &low : &high) = middle;
    }
    return &history->items[low];
}

void saw_discard_segment_records(saw_segment_history *history, uint64_t position) {
    if (history->count > 1) {
        const saw_segment_record *first = saw_find_segment_record(history, position);
        history->count -= (size_t)(first - history->items);
        memmove(history->items, first, history->count * sizeof *first);
    }
}
