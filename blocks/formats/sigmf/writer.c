// The captures come last in the file, so that adding one is a single short write, independent of
// their count. SIGKILL can interrupt a write at a page boundary, so no such write crosses one, and
// the closing brackets move to another page only in a new file that replaces the old one.
#include "blocks/formats/sigmf/writer.h"

#include "blocks/formats/sigmf/sigmf.h"
#include "blocks/util/utc_time.h"

#include <internal/integer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLOSING "\n  ]\n}\n"
#define MIDDLE "],\n  \"captures\": [\n    "
#define SEPARATOR ",\n    "
enum {
    PAGE_BYTES = 4096,
    MAX_CAPTURE_BYTES = 256,
    SLOT_BYTES = sizeof SEPARATOR + MAX_CAPTURE_BYTES + sizeof CLOSING,
};

static int report_out_of_memory(const saw_writer *writer) {
    return saw_fail(writer->node, "out of memory while writing %s", writer->meta_path);
}

static int add_offsets(const saw_writer *writer, json_t *global) {
    json_t *offsets = json_array();
    int status = 0;
    for (size_t i = 0; i < writer->channels; i++) {
        status |= json_array_append_new(
            offsets, json_real(writer->column_frequencies[i] - writer->frequency));
    }
    return json_object_set_new(global, SAW_SIGMF_OFFSETS, offsets) | status;
}

// Returns the metadata up to the annotations, or NULL.
static char *format_opening(const saw_writer *writer) {
    const char *rate_key =
        writer->rate >= 1 && writer->rate <= 1e12 ? "core:sample_rate" : SAW_SIGMF_RATE;
    json_t *meta =
        json_pack("{s: {ss, sf, sI, ss, ss, s: [{ss, ss, sb}]}}", "global", "core:datatype",
                  saw_format_sigmf_type(writer->type).text, rate_key, writer->rate,
                  "core:num_channels", (json_int_t)writer->channels, "core:version", "1.2.5",
                  "core:recorder", "bandsaw " SAW_VERSION, "core:extensions", "name", "bandsaw",
                  "version", "1.0.0", "optional", true);
    json_t *global = json_object_get(meta, "global");
    const bool failed = !meta || (writer->global && json_object_update(global, writer->global)) ||
                        (writer->column_frequencies && add_offsets(writer, global));
    char *json = failed ? NULL : json_dumps(meta, JSON_INDENT(2));
    json_decref(meta);
    char *text = NULL;
    if (json && asprintf(&text, "%.*s,\n  \"annotations\": [", (int)(strlen(json) - strlen("\n}")),
                         json) < 0) {
        text = NULL;
    }
    free(json);
    return text;
}

// Writes the capture's JSON to `text` and returns its length, or 0 on failure.
static size_t format_capture(const saw_writer *writer, const saw_segment *segment,
                             uint64_t sample_start, char text[MAX_CAPTURE_BYTES]) {
    const bool has_time = segment->time_ns != SAW_NO_TIME;
    const saw_label time = saw_format_time(segment->time_ns);
    const double frequency = isnan(writer->frequency) && segment->frequency_offset != 0
                                 ? segment->frequency_offset
                                 : writer->frequency + segment->frequency_offset;
    json_t *capture =
        json_pack("{sI, sI, so*, ss*, so*}", "core:sample_start", (json_int_t)sample_start,
                  "core:global_index", (json_int_t)segment->position, "core:frequency",
                  isnan(frequency) ? NULL : json_real(frequency), "core:datetime",
                  has_time ? time.text : NULL, SAW_SIGMF_ESTIMATED,
                  writer->gap.is_estimated ? json_true() : NULL);
    const size_t length = capture ? json_dumpb(capture, text, MAX_CAPTURE_BYTES, 0) : 0;
    json_decref(capture);
    return length <= MAX_CAPTURE_BYTES ? length : 0;
}

// Returns the first offset from `offset` on at which any capture fits within one page.
static uint64_t find_slot(uint64_t offset) {
    const uint64_t free_bytes = PAGE_BYTES - offset % PAGE_BYTES;
    return free_bytes < SLOT_BYTES ? offset + free_bytes : offset;
}

static int begin_metadata(saw_writer *writer, uint64_t sample_start) {
    char capture[MAX_CAPTURE_BYTES], spaces[SLOT_BYTES];
    const saw_segment first = {
        writer->position,
        .time_ns = saw_advance_time(writer->time_ns, (int64_t)writer->position, writer->rate)};
    const size_t length = format_capture(writer, &first, sample_start, capture);
    char *opening = length ? format_opening(writer) : NULL;
    if (!opening) {
        return report_out_of_memory(writer);
    }
    char *annotations = writer->annotations ? writer->annotations : "";
    const size_t prefix_bytes = strlen(opening) + strlen(annotations) + strlen(MIDDLE);
    writer->capture_start = sample_start;
    writer->capture_offset = find_slot(prefix_bytes);
    writer->captures_end = writer->capture_offset + length;
    struct iovec iovecs[] = {
        {opening, strlen(opening)},
        {annotations, strlen(annotations)},
        {MIDDLE, strlen(MIDDLE)},
        {memset(spaces, ' ', sizeof spaces), writer->capture_offset - prefix_bytes},
        {capture, length},
        {CLOSING, strlen(CLOSING)}};
    const bool failed = saw_output_create(writer->node, writer->meta_path, &writer->meta) ||
                        saw_output_append(&writer->meta, iovecs, sizeof iovecs / sizeof *iovecs);
    free(opening);
    return saw_output_close(&writer->meta) || failed ? -1 : 0;
}

// Reserves space for further captures, as whitespace before the closing brackets.
static int set_padding(saw_writer *writer, size_t padding_bytes) {
    char *suffix = malloc(padding_bytes + sizeof CLOSING);
    if (!suffix) {
        return report_out_of_memory(writer);
    }
    memset(suffix, ' ', padding_bytes);
    memcpy(suffix + padding_bytes, CLOSING, sizeof CLOSING);
    const int status = saw_output_replace(&writer->meta, writer->captures_end, suffix,
                                          padding_bytes + strlen(CLOSING));
    free(suffix);
    return status;
}

// Writes `text` as the last element of the captures array.
static int write_last_capture(saw_writer *writer, uint64_t offset, const char *text,
                              size_t length) {
    saw_file_output *meta = &writer->meta;
    if (offset + strlen(CLOSING) > meta->size && set_padding(writer, offset)) {
        return -1;
    }
    char slot[SLOT_BYTES];
    memset(slot, ' ', sizeof slot);
    const uint64_t end = saw_max_size(offset + length, writer->captures_end);
    size_t bytes = end - offset;
    if (end + strlen(CLOSING) > meta->size) {
        // Extend the file with whitespace first, so that a full disk cannot truncate a capture.
        if (saw_output_write(meta, meta->size, slot, end + strlen(CLOSING) - meta->size)) {
            return -1;
        }
        bytes = (size_t)(stpcpy(slot + bytes, CLOSING) - slot);
    }
    memcpy(slot, text, length);
    writer->captures_end = end;
    return saw_output_write(meta, offset, slot, bytes);
}

static int add_capture(saw_writer *writer, const saw_segment *segment, uint64_t sample_start) {
    char text[sizeof SEPARATOR + MAX_CAPTURE_BYTES] = SEPARATOR;
    const size_t separator_bytes = strlen(SEPARATOR);
    const size_t length = format_capture(writer, segment, sample_start, text + separator_bytes);
    if (!length) {
        return report_out_of_memory(writer);
    }
    if (!writer->meta.is_seekable) {
        return saw_fail(writer->node, "%s cannot record gaps and times; write to a regular file",
                        writer->meta_path);
    }
    int status = 0;
    if (writer->capture_start == sample_start) { // the last capture is empty
        status = write_last_capture(writer, writer->capture_offset, text + separator_bytes, length);
    } else {
        const uint64_t offset = find_slot(writer->captures_end);
        status = write_last_capture(writer, offset, text, separator_bytes + length);
        if (status == 0) {
            writer->capture_offset = offset + separator_bytes;
            writer->capture_start = sample_start;
        }
    }
    writer->gap = (saw_segment){0};
    return saw_output_close(&writer->meta) | status;
}

int saw_begin_sigmf(saw_writer *writer) {
    return begin_metadata(writer, saw_count_written_frames(writer));
}

int saw_add_sigmf_capture(saw_writer *writer, const saw_segment *segment) {
    return add_capture(writer, segment, saw_count_written_frames(writer));
}

int saw_end_sigmf(saw_writer *writer) {
    return writer->meta.size > writer->captures_end + SLOT_BYTES ? set_padding(writer, 0) : 0;
}

int saw_write_sigmf_metadata(saw_writer *writer, const saw_segment_history *history,
                             uint64_t skipped_frames) {
    if (begin_metadata(writer, skipped_frames)) {
        return -1;
    }
    for (size_t i = 0; i < history->count; i++) {
        const saw_segment_record *record = &history->items[i];
        if (record->segment.is_lost) {
            writer->gap = record->segment;
        } else if (add_capture(writer, &record->segment, skipped_frames + record->stored_frames)) {
            return -1;
        }
    }
    writer->gap = (saw_segment){0};
    return saw_end_sigmf(writer);
}
