// The state of a recording writer, which recording_writer.c shares with the code of each format.
#ifndef BANDSAW_FORMATS_WRITER_STATE_H
#define BANDSAW_FORMATS_WRITER_STATE_H

#include "blocks/formats/filename_metadata.h"
#include "blocks/util/file_output.h"

#include <bandsaw/sink.h>
#include <jansson.h>

typedef struct saw_writer {
    // Set by the caller.
    saw_node *node;
    saw_file_kind kind;    // raw, WAV or SigMF
    const char *path;      // of the samples; must outlive the writer
    const char *meta_path; // likewise, of the SigMF metadata
    saw_type type;
    size_t channels;
    double rate;
    double frequency;                 // or NAN
    const double *column_frequencies; // the frequency of each of several channels, or NULL
    int64_t time_ns;                  // of position 0, or SAW_NO_TIME
    uint64_t max_frames;              // or SAW_UNKNOWN_LENGTH
    json_t *global;                   // SigMF: additional fields of the global object, or NULL
    char *annotations;                // SigMF: the text between the brackets of that array, or NULL
    bool closes_between_writes;       // close the data file between calls
    uint64_t position;                // of the file's first frame; while writing, of the next frame

    // Private.
    saw_file_output data, meta;
    size_t header_bytes;
    saw_segment gap;         // SigMF: the last lost segment, until samples follow it
    uint64_t capture_start;  // SigMF: core:sample_start of the last capture
    uint64_t capture_offset; // SigMF: byte offset of the last capture in `meta`
    uint64_t captures_end;   // SigMF: byte offset of its end
    size_t capture_count;    // SigMF: without the first
} saw_writer;

SAW_INLINE size_t saw_get_writer_frame_bytes(const saw_writer *writer) {
    return writer->channels * saw_sample_bytes(writer->type);
}

SAW_INLINE uint64_t saw_count_written_frames(const saw_writer *writer) {
    return (writer->data.size - writer->header_bytes) / saw_get_writer_frame_bytes(writer);
}

#endif
