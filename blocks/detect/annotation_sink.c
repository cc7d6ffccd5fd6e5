// Writes SigMF metadata for a stream, with an annotation for each signal. SigMF requires the
// annotations to be sorted by their start, so they are written in stop().
#include "blocks/formats/recording_writer.h"
#include "blocks/ops/detections.h"
#include "blocks/util/segment_history.h"

#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct annotation_sink {
    const char *path;

    uint64_t skipped_frames; // that the recording stores before frame 0
    saw_writer writer;
    saw_segment_history history;
    GArray *detections; // of saw_detection
} annotation_sink;

// Converts a stream time to an index into the recording's file, which omits the gaps.
static uint64_t get_sample_index(const annotation_sink *sink, double seconds) {
    const uint64_t position = (uint64_t)llround(seconds * sink->writer.rate);
    const saw_segment_record *record = saw_find_segment_record(&sink->history, position);
    const saw_segment *segment = &record->segment;
    const uint64_t offset =
        segment->is_lost ? 0 : MIN(position - segment->position, segment->frames);
    return sink->skipped_frames + record->stored_frames + offset;
}

static json_t *create_annotation(const annotation_sink *sink, const saw_detection *signal) {
    const uint64_t first = get_sample_index(sink, signal->start);
    const uint64_t end = get_sample_index(sink, signal->start + signal->duration);
    return json_pack("{sI sI sf sf so ss}", "core:sample_start", (json_int_t)first,
                     "core:sample_count", (json_int_t)(end - first), "core:freq_lower_edge",
                     signal->frequency - signal->bandwidth / 2, "core:freq_upper_edge",
                     signal->frequency + signal->bandwidth / 2, "core:label",
                     json_sprintf("%.0f dB", signal->snr_db), "core:generator",
                     "bandsaw " SAW_VERSION);
}

// Serialises one annotation at a time, since a JSON tree needs ten times the memory of its text.
// Returns NULL when out of memory.
static char *format_annotations(const annotation_sink *sink) {
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) {
        return NULL;
    }
    bool has_failed = false;
    for (size_t i = 0; !has_failed && i < sink->detections->len; i++) {
        json_t *annotation =
            create_annotation(sink, &g_array_index(sink->detections, saw_detection, i));
        has_failed =
            fputs(i ? ",\n    " : "\n    ", stream) < 0 || json_dumpf(annotation, stream, 0);
        json_decref(annotation);
    }
    if (fclose(stream) || has_failed) {
        free(text);
        return NULL;
    }
    return text;
}

static int write_metadata(annotation_sink *sink) {
    saw_writer *writer = &sink->writer;
    writer->global = json_pack("{sb}", "core:metadata_only", true);
    writer->annotations = format_annotations(sink);
    const int status = writer->global && writer->annotations
                           ? saw_write_sigmf_metadata(writer, &sink->history, sink->skipped_frames)
                           : saw_fail(writer->node, "out of memory while writing %s", sink->path);
    json_decref(writer->global);
    free(writer->annotations);
    return status;
}

static int configure(void *state, saw_setup *setup) {
    annotation_sink *sink = state;
    const saw_stream *stream = &setup->inputs[0];
    if (saw_check_signal_inputs(setup)) {
        return -1;
    }
    if (!saw_is_one_of(saw_get_extension(sink->path), "sigmf-meta")) {
        return saw_fail_param(setup->node, "path", "`path` is '%s', but must end in .sigmf-meta",
                              sink->path);
    }
    sink->skipped_frames = saw_get_recording_extent(stream).skipped_frames;
    const bool is_multichannel = stream->width > 1;
    const double frequency = is_multichannel ? stream->centre : saw_get_column_frequency(stream, 0);
    sink->writer = (saw_writer){
        .node = setup->node,
        .kind = SAW_FILE_SIGMF,
        .meta_path = sink->path,
        .type = stream->type,
        .channels = stream->width,
        .rate = stream->rate,
        .frequency = stream->has_frequency ? frequency : NAN,
        .column_frequencies = is_multichannel && stream->has_frequency ? stream->frequencies : NULL,
        .time_ns = stream->time_ns};
    return saw_register_output_path(setup->node, sink->path, true);
}

static int start(void *state, const saw_setup *setup) {
    annotation_sink *sink = state;
    sink->detections = g_array_new(false, false, sizeof(saw_detection));
    g_autofree char *directory = g_path_get_dirname(sink->path);
    return saw_create_directories(setup->node, directory) ? -1 : write_metadata(sink);
}

static int work(void *state, saw_io *io) {
    annotation_sink *sink = state;
    saw_append_detections(sink->detections, io);
    saw_record_segments(&sink->history, io);
    return 0;
}

// Orders by start, then by frequency.
static int compare_detections(const void *left, const void *right) {
    const saw_detection *a = left;
    const saw_detection *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->frequency > b->frequency) - (a->frequency < b->frequency);
}

static int stop(void *state, G_GNUC_UNUSED saw_node *node) {
    annotation_sink *sink = state;
    if (!sink->history.count) {
        return 0;
    }
    g_array_sort(sink->detections, compare_detections);
    return write_metadata(sink);
}

static void destroy(void *state) {
    annotation_sink *sink = state;
    g_free(sink->history.items);
    g_clear_pointer(&sink->detections, g_array_unref);
}

static const saw_param params[] = {
    {"path", SAW_PARAM_PATH, offsetof(annotation_sink, path),
     "NAME.sigmf-meta; missing directories are created", .required = true},
    {0},
};

static const saw_block block = {
    .type = "annotation_sink",
    .help = "Writes SigMF metadata for its input, with an annotation for each signal from detect",
    .inputs = {"in", "signals"},
    .params = params,
    .state_size = sizeof(annotation_sink),
    .accepts_packets = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
