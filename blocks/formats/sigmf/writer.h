// Writes SigMF metadata.
#ifndef BANDSAW_FORMATS_SIGMF_WRITER_H
#define BANDSAW_FORMATS_SIGMF_WRITER_H

#include "blocks/formats/writer_state.h"
#include "blocks/util/segment_history.h"

// Writes the metadata, with one capture.
int saw_begin_sigmf(saw_writer *writer);
// Starts a capture at the next frame to be written, which is the first of `segment`.
int saw_add_sigmf_capture(saw_writer *writer, const saw_segment *segment);
// Removes the padding that is reserved for further captures.
int saw_end_sigmf(saw_writer *writer);

// Writes complete metadata for a dataset that exists already, without opening the writer.
// `history` describes the stream that starts `skipped_frames` frames into that dataset. A further
// call overwrites the file.
int saw_write_sigmf_metadata(saw_writer *writer, const saw_segment_history *history,
                             uint64_t skipped_frames);

#endif
