// What the planner does to the shape and the metadata of a stream.
#ifndef BANDSAW_ENGINE_CORE_STREAM_H
#define BANDSAW_ENGINE_CORE_STREAM_H

#include "flowgraphs/engine/core/model.h"

// Derives the axes of an `output` whose width the block has set directly. `input` is the stream
// that it was copied from. Returns -1 if the shape is invalid.
int saw_complete_shape(saw_node *node, saw_stream *output, const saw_stream *input);
// Removes each entry that `node` has inherited from `input` and whose dependency has changed.
int saw_invalidate_metadata(saw_node *node, saw_stream *output, const saw_stream *input);
// Follows the first input of each writer up to a source.
const saw_edge *saw_find_source_edge(const saw_edge *edge);

#endif
