// The past segments of a stream, for blocks whose results refer to earlier positions.
#ifndef BANDSAW_UTIL_SEGMENT_HISTORY_H
#define BANDSAW_UTIL_SEGMENT_HISTORY_H

#include <bandsaw/block.h>
#include <bandsaw/sink.h>

// The range from one gap, time label or retune to the next.
typedef struct saw_segment_record {
    saw_segment segment;
    uint64_t stored_frames; // preceding frames that were not lost
    uint64_t retune_count;  // preceding retunes
} saw_segment_record;

typedef struct saw_segment_history {
    saw_segment_record *items; // the owner calls g_free()
    size_t count, capacity;
    uint64_t end; // position after the last record
} saw_segment_history;

// Appends the segments of input 0 in one call of work().
void saw_record_segments(saw_segment_history *history, const saw_io *io);
// Discards the records that end before `position`.
void saw_discard_segment_records(saw_segment_history *history, uint64_t position);
// Returns the record that contains `position`, or the nearest. `history` must not be empty.
const saw_segment_record *saw_find_segment_record(const saw_segment_history *history,
                                                  uint64_t position);

#endif
