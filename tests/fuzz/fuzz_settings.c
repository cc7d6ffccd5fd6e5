// The parameters of blocks that compute, with their lists of channels: planned, and run if small.
// Each line is a block's type or a NAME=VALUE for the last block, which at first is the source.
#include "flowgraphs/engine/runtime/state.h"
#include "tests/fuzz/support.h"

#include <stdio.h>
#include <string.h>

static bool is_processing_block(saw_graph *graph, const char *type) {
    const saw_block *const *block = saw_graph_block_types(graph);
    while (*block && strcmp((*block)->type, type) != 0) {
        block++;
    }
    return *block && (*block)->inputs[0] && (*block)->outputs[0];
}

static void append_block(saw_graph *graph, const char *type, saw_label *last, int number) {
    const saw_label previous = *last;
    char chain[2 * sizeof last->text + sizeof " -> "];
    snprintf(last->text, sizeof last->text, "b%d", number);
    snprintf(chain, sizeof chain, "%s -> %s", previous.text, last->text);
    saw_graph_add(graph, last->text, type);
    saw_graph_connect(graph, chain);
}

static bool is_small(const saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        const saw_edge *edge = node->outputs[0];
        const double history = (double)node->setup.history * (double)node->setup.inputs[0].width;
        if (edge && (edge->ring_bytes > 1 << 20 || history > 1e4 ||
                     (edge->stream.type != SAW_PACKETS &&
                      (double)edge->stream.frames * (double)edge->stream.width > 1e5))) {
            return false;
        }
    }
    return true;
}

static void check_run(saw_graph *graph) {
    if (saw_graph_run(graph) != SAW_OK) {
        REQUIRE(strstr(saw_graph_error(graph), "memory"));
        return;
    }
    const saw_edge *last = graph->last_node->inputs[0].edge;
    REQUIRE(last->stream.type == SAW_PACKETS ||
            last->runtime->length.frames == last->stream.frames);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = fuzz_copy_text(data, size);
    saw_graph *graph = fuzz_new_graph();
    saw_label last = {"in"};
    int count = 0;
    saw_graph_add(graph, last.text, "signal_source");
    saw_graph_set(graph, last.text, "samples", "300");
    for (char *rest = text, *line; (line = strtok_r(rest, "\n", &rest));) {
        char *value = strchr(line, '=');
        if (value && !strchr(value, '/')) { // a path would lead out of the directory
            *value = '\0';
            saw_graph_set(graph, last.text, line, value + 1);
        } else if (is_processing_block(graph, line)) {
            append_block(graph, line, &last, count++);
        }
    }
    append_block(graph, "null_sink", &last, count);
    const saw_stream *stream = saw_graph_stream(graph, last.text);
    if (stream) {
        REQUIRE(isfinite(stream->rate) && isfinite(saw_get_column_frequency(stream, 0)));
    }
    if (stream && is_small(graph)) {
        check_run(graph);
    }
    fuzz_free_graph(graph);
    free(text);
    return 0;
}
