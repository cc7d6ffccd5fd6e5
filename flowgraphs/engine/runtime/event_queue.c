// The sorted queues of a port's pending events.
#include "flowgraphs/engine/runtime/events.h"

static saw_event *get_event(const saw_event_queue *queue, size_t index) {
    return &g_array_index(queue->events, saw_event, index);
}

void saw_init_port_events(saw_port_events *events, int64_t time_ns) {
    *events = (saw_port_events){.gaps = {g_array_new(false, false, sizeof(saw_event))},
                                .marks = {g_array_new(false, false, sizeof(saw_event))},
                                .time_ns = time_ns};
}

void saw_clear_port_events(saw_port_events *events) {
    for (size_t i = events->marks.first; i < events->marks.events->len; i++) {
        g_free((void *)get_event(&events->marks, i)->frequencies);
    }
    g_array_unref(events->gaps.events);
    g_array_unref(events->marks.events);
}

saw_event saw_enqueue_event(saw_port_events *events, saw_event event) {
    const bool is_gap = event.kind == SAW_EVENT_GAP;
    saw_event_queue *queue = is_gap ? &events->gaps : &events->marks;
    if (queue->first > queue->events->len / 2) {
        g_array_remove_range(queue->events, 0, queue->first);
        queue->first = 0;
    }
    size_t end = queue->events->len;
    while (end > queue->first && get_event(queue, end - 1)->position > event.end) {
        end--;
    }
    size_t index = end;
    for (; is_gap && index > queue->first && get_event(queue, index - 1)->end >= event.position;
         index--) {
        const saw_event *touching = get_event(queue, index - 1);
        event.position = MIN(event.position, touching->position);
        event.end = MAX(event.end, touching->end);
        event.is_estimated |= touching->is_estimated;
    }
    if (index < end) {
        g_array_remove_range(queue->events, index, end - index);
    }
    g_array_insert_val(queue->events, index, event);
    return event;
}

const saw_event *saw_peek_event(const saw_event_queue *queue) {
    return queue->first < queue->events->len ? get_event(queue, queue->first) : NULL;
}

// Returns the index of the first gap that ends at or after `position`.
static size_t find_gap_index(const saw_event_queue *gaps, uint64_t position) {
    size_t index = gaps->first;
    while (index < gaps->events->len && get_event(gaps, index)->end < position) {
        index++;
    }
    return index;
}

const saw_event *saw_find_gap(const saw_port_events *events, uint64_t position) {
    const size_t index = find_gap_index(&events->gaps, position + 1);
    return index < events->gaps.events->len ? get_event(&events->gaps, index) : NULL;
}

void saw_drop_past_gaps(saw_port_events *events, uint64_t position) {
    events->gaps.first = find_gap_index(&events->gaps, position);
}
