// For blocks that need the gaps and labels of their inputs, or that write files.
#ifndef BANDSAW_SINK_H
#define BANDSAW_SINK_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

// A range of one input between two events.
typedef struct saw_segment {
    uint64_t position;
    size_t offset, frames;    // within the span
    bool is_lost;             // it is part of a gap, and its samples count as zeros
    bool is_estimated;        // the length of that gap comes from a clock
    bool starts_at_label;     // it starts at a time label or a retune
    bool starts_at_gap_onset; // with a packet output: at the first frame that a gap affects
    int64_t time_ns;          // of its first frame, or SAW_NO_TIME
    double frequency_offset;  // Hz to add to the stream's frequencies
    // NULL, unless the columns have these frequencies from here on. A column that has changed
    // contains traces of its previous channel before the position `valid_from`.
    const double *frequencies;
    uint64_t valid_from;
} saw_segment;

typedef struct saw_segment_list {
    const saw_segment *items;
    size_t count;
} saw_segment_list;

// The segments cover the span of input `port`, except for the zeros that pad the last step of a
// stream. Sinks and blocks with a packet output have them; other blocks must request them.
//
// A gap on any input of a block is a gap in its outputs. The outputs take their time and frequency
// from the first input, and a retune of another input starts a segment.
SAW_API saw_segment_list saw_get_segments(const saw_io *io, size_t port);
// For configure().
SAW_API void saw_request_segments(saw_node *node);

// Fails for a path that is an input, belongs to another sink, is not writable, or exists without
// the option `force`. Modifies nothing. A missing directory is allowed if `creates_directory`.
SAW_API int saw_register_output_path(saw_node *node, const char *path, bool creates_directory);

// For configure(): declares that the sink's outputs of all shards concatenate to the whole.
SAW_API void saw_allow_shards(saw_node *node);
// From start() on: the position of the sink's first segment, which is 0 except in a shard.
SAW_API uint64_t saw_get_first_position(const saw_node *node);

// For a sink with tiles: copies a mask of the columns that it reads, so that a download may omit
// the others. Returns the position from which the mask applies.
SAW_API uint64_t saw_set_column_mask(saw_node *node, const bool *mask);

SAW_END_DECLARATIONS

#endif
