#include "tests/fuzz/support.h"

#include <bandsaw/metadata.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

enum { MAX_SAMPLES = 1 << 20, MAX_WIDTH = 64 };

void fuzz_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

char *fuzz_copy_text(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    REQUIRE(text);
    return text;
}

void fuzz_write_file(const char *name, const void *data, size_t size) {
    FILE *file = fopen(name, "wb");
    REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static void check_line(void *context, const char *line) {
    (void)context;
    for (; *line; line++) {
        REQUIRE((unsigned char)*line >= ' ');
    }
}

saw_graph *fuzz_new_graph(void) {
    saw_graph *graph =
        saw_graph_new(&(saw_options){.device = "cpu", .threads = 1, .on_note = check_line});
    REQUIRE(graph && *saw_graph_block_types(graph) && !*saw_graph_error(graph));
    return graph;
}

void fuzz_free_graph(saw_graph *graph) {
    check_line(NULL, saw_graph_error(graph));
    saw_graph_free(graph);
}

static void check_statistics(saw_graph *graph, const saw_stream *stream) {
    char *text = saw_graph_stats(graph);
    json_t *stats = text ? json_loads(text, 0, NULL) : NULL;
    REQUIRE(stats);
    const double lost = json_number_value(json_object_get(stats, "samples_lost"));
    REQUIRE(lost ==
            (double)((long double)saw_get_recording_extent(stream).lost_frames * stream->width));
    const double delivered = json_number_value(json_object_get(stats, "samples_in"));
    REQUIRE(stream->frames == SAW_UNKNOWN_LENGTH ||
            delivered == (double)((stream->frames - saw_get_recording_extent(stream).lost_frames) *
                                  stream->width));
    json_decref(stats);
    free(text);
}

void fuzz_read_recording(const char *path, const char *format) {
    saw_graph *graph = fuzz_new_graph();
    saw_graph_add(graph, "in", "file_source");
    saw_graph_set(graph, "in", "path", path);
    if (format) {
        saw_graph_set(graph, "in", "format", format);
    }
    saw_graph_add(graph, "out", "null_sink");
    saw_graph_connect(graph, "in -> out");
    const saw_stream *stream = saw_graph_stream(graph, "in");
    // Gaps cost time by the sample until they are long enough to be skipped.
    const bool is_quick =
        stream && stream->width <= MAX_WIDTH &&
        (stream->frames == SAW_UNKNOWN_LENGTH ||
         stream->frames - saw_get_recording_extent(stream).lost_frames <= MAX_SAMPLES);
    if (is_quick && saw_graph_run(graph) == SAW_OK) {
        check_statistics(graph, stream);
    }
    fuzz_free_graph(graph);
}
