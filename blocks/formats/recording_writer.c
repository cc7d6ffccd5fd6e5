#include "blocks/formats/recording_writer.h"

#include "blocks/util/sample_bytes.h"
#include "blocks/util/utc_time.h"

#include <internal/integer.h>
#include <inttypes.h>

enum { ZERO_BUFFER_BYTES = 1 << 16 };
// The metadata must stay within the reader's limits. The captures above MAX_GAP_CAPTURES are
// reserved for retunes and time labels.
enum { MAX_GAP_CAPTURES = 300000, MAX_CAPTURES = 350000 };

static int close_if_idle(saw_writer *writer) {
    return writer->closes_between_writes ? saw_output_close(&writer->data) : 0;
}

int saw_writer_open(saw_writer *writer) {
    if (saw_output_create(writer->node, writer->path, &writer->data)) {
        return -1;
    }
    if (writer->kind == SAW_FILE_SIGMF) {
        return saw_begin_sigmf(writer);
    }
    if (writer->kind == SAW_FILE_WAV && writer->data.is_seekable &&
        saw_write_wav_header(writer, 0)) {
        return -1;
    }
    return close_if_idle(writer);
}

// The header is updated before the samples, so that its length covers all that reached the disk.
static int update_wav_length(saw_writer *writer, uint64_t frames) {
    if (writer->kind != SAW_FILE_WAV) {
        return 0;
    }
    if (!writer->data.is_seekable) {
        return writer->header_bytes ? 0 : saw_write_wav_header(writer, SAW_UNKNOWN_LENGTH);
    }
    return saw_write_wav_header(writer, saw_count_written_frames(writer) + frames);
}

static int write_zeros(saw_writer *writer, uint64_t frames) {
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(frames, saw_get_writer_frame_bytes(writer), &bytes) ||
        bytes > INT64_MAX - writer->data.size) {
        return saw_fail(writer->node,
                        "%s: a gap of %" PRIu64
                        " samples exceeds the maximum file size; write SigMF",
                        writer->data.name, frames);
    }
    if (update_wav_length(writer, frames)) {
        return -1;
    }
    if (writer->data.is_seekable && !(writer->type & SAW_UNSIGNED)) {
        return saw_output_resize(&writer->data, writer->data.size + bytes);
    }
    uint8_t zeros[ZERO_BUFFER_BYTES];
    saw_fill_zero_samples(zeros, writer->type, sizeof zeros / saw_sample_bytes(writer->type));
    while (bytes) {
        const size_t chunk_bytes = saw_min_size(bytes, sizeof zeros);
        if (saw_is_stop_deadline_expired(writer->node)) {
            return saw_fail(writer->node, "stopped while filling a gap with zeros in %s",
                            writer->data.name);
        }
        if (saw_output_write(&writer->data, writer->data.size, zeros, chunk_bytes)) {
            return -1;
        }
        bytes -= chunk_bytes;
    }
    return 0;
}

static int record_discontinuity(saw_writer *writer, const saw_segment *segment) {
    if (writer->capture_count + 1 >= MAX_GAP_CAPTURES && !segment->starts_at_label) {
        const uint64_t missing_frames = segment->position - writer->position;
        saw_increment_counter(writer->node, "gaps_written_as_zeros", 1);
        writer->gap = (saw_segment){0};
        return write_zeros(writer, missing_frames);
    }
    if (++writer->capture_count == MAX_CAPTURES) {
        return saw_fail(writer->node,
                        "%s has reached the limit of %d captures; start a new recording",
                        writer->meta_path, MAX_CAPTURES);
    }
    return saw_add_sigmf_capture(writer, segment);
}

// Records what precedes the segment's samples: as a capture in SigMF, otherwise as zeros.
static int advance_to_segment(saw_writer *writer, const saw_segment *segment) {
    if (writer->kind != SAW_FILE_SIGMF) {
        const uint64_t end = segment->position + (segment->is_lost ? segment->frames : 0);
        const uint64_t missing_frames = end - writer->position;
        writer->position = end;
        return missing_frames ? write_zeros(writer, missing_frames) : 0;
    }
    if (segment->is_lost) {
        const bool is_estimated = writer->gap.is_estimated || segment->is_estimated;
        writer->gap = *segment;
        writer->gap.is_estimated = is_estimated;
        return 0;
    }
    const bool is_discontinuous = segment->starts_at_label || segment->position != writer->position;
    return is_discontinuous ? record_discontinuity(writer, segment) : 0;
}

int saw_writer_write(saw_writer *writer, const saw_segment *segment, struct iovec *iovecs,
                     int iovec_count) {
    if (advance_to_segment(writer, segment)) {
        return -1;
    }
    if (segment->is_lost) {
        return close_if_idle(writer);
    }
    const size_t frame_bytes = saw_get_writer_frame_bytes(writer);
    if (writer->max_frames < INT64_MAX / frame_bytes) {
        saw_output_reserve(&writer->data, segment->frames * frame_bytes,
                           writer->header_bytes + writer->max_frames * frame_bytes);
    }
    writer->position = segment->position + segment->frames;
    if (update_wav_length(writer, segment->frames) ||
        saw_output_append(&writer->data, iovecs, iovec_count)) {
        return -1;
    }
    return close_if_idle(writer);
}

// A capture without samples records a gap at the end of the stream.
static int finish_sigmf(saw_writer *writer) {
    saw_segment end = writer->gap;
    end.position += end.frames;
    end.time_ns = saw_advance_time(end.time_ns, (int64_t)end.frames, writer->rate);
    return end.is_lost && saw_add_sigmf_capture(writer, &end) ? -1 : saw_end_sigmf(writer);
}

// Cleans up after a failed write or a stop: removes a partial frame and reserved space, and
// corrects the length in a WAV header.
static int finish_file(saw_writer *writer) {
    if (writer->data.size < writer->header_bytes) {
        return -1;
    }
    const uint64_t frames = saw_count_written_frames(writer);
    const uint64_t bytes = frames * saw_get_writer_frame_bytes(writer);
    const uint64_t size = writer->header_bytes + bytes;
    if ((writer->data.size > size || writer->data.reserved > size) &&
        saw_output_resize(&writer->data, size)) {
        return -1;
    }
    if (writer->kind != SAW_FILE_WAV) {
        return 0;
    }
    if (saw_write_wav_header(writer, frames)) {
        return -1;
    }
    return bytes % 2 ? saw_output_resize(&writer->data, writer->data.size + 1) : 0;
}

// Opens a pipe even if nothing was written, since its reader waits for the open and the close.
static int finish_pipe(saw_writer *writer) {
    if (writer->data.size || saw_is_stopping(writer->node)) {
        return 0;
    }
    return update_wav_length(writer, 0) || saw_output_append(&writer->data, NULL, 0) ? -1 : 0;
}

int saw_writer_close(saw_writer *writer) {
    int status = writer->data.is_seekable ? finish_file(writer) : finish_pipe(writer);
    status |= writer->kind == SAW_FILE_SIGMF ? finish_sigmf(writer) : 0;
    return saw_output_close(&writer->data) | status;
}
