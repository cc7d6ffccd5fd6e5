// Gaps, time labels, retunes and channel changes. Call these with the runtime's mutex held.
#ifndef BANDSAW_ENGINE_RUNTIME_EVENTS_H
#define BANDSAW_ENGINE_RUNTIME_EVENTS_H

#include "flowgraphs/engine/runtime/state.h"

// event_queue.c -----------------------------------------------------------------------------------

void saw_init_port_events(saw_port_events *events, int64_t time_ns);
void saw_clear_port_events(saw_port_events *events);
// Gaps that touch are merged. Returns the event as it is stored.
saw_event saw_enqueue_event(saw_port_events *events, saw_event event);
// Returns the first event that has not been consumed, or NULL.
const saw_event *saw_peek_event(const saw_event_queue *queue);
// Returns the first gap that ends after `position`, or NULL.
const saw_event *saw_find_gap(const saw_port_events *events, uint64_t position);
// Keeps a gap that ends exactly at `position`, since it may still grow.
void saw_drop_past_gaps(saw_port_events *events, uint64_t position);

// events.c ----------------------------------------------------------------------------------------

// As saw_post_gap.
void saw_add_gap(saw_node *source, uint64_t position, uint64_t frames, bool is_estimated);
// Gives the node's columns new `frequencies`, from the next frame that it claims.
void saw_post_channels(saw_node *node, const double *frequencies);
// Returns the Hz by which the source has been retuned.
double saw_get_source_frequency_offset(saw_node *source);

// segments.c --------------------------------------------------------------------------------------

bool saw_receives_segments(const saw_node *node);
// Follows the claim of the batch's input spans.
void saw_split_into_segments(saw_node *node, saw_batch *batch);
// The clear function for an array of saw_segment.
void saw_clear_segment(void *segment);

// column_mask.c -----------------------------------------------------------------------------------

// Makes a download copy all columns from now on. Does nothing for any other node.
void saw_unmask_columns(saw_node *node);

#endif
