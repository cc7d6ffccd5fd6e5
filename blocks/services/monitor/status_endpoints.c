// /status, /channels and /metrics: the state and statistics of the monitored graph.
#include "blocks/services/monitor/monitor.h"

#include <string.h>

enum { MAX_LISTED_CHANNELS = 65536 };

// Returns NULL after sending an error response.
static json_t *load_stats(saw_http_request request) {
    g_autofree char *text = saw_graph_stats(saw_graph_of(request.monitor->node));
    json_t *stats = text ? json_loads(text, 0, NULL) : NULL;
    if (!stats) {
        saw_send_http_error(request, 503, "the graph is not running");
    }
    return stats;
}

// Returns the mode of the graph's own demodulator, or NULL for FM or if it has none.
static const char *find_demodulation_mode(saw_graph *graph) {
    const saw_block *block;
    const char *name;
    for (size_t i = 0; (name = saw_graph_block(graph, i, &block)); i++) {
        if (g_str_equal(block->type, "am_demod")) {
            return "am";
        }
        if (g_str_equal(block->type, "ssb_demod")) {
            g_autofree char *sideband = saw_graph_get(graph, name, "sideband", &(saw_answer){0});
            return sideband && !g_ascii_strcasecmp(sideband, "lower") ? "lsb" : "usb";
        }
    }
    return NULL;
}

void saw_serve_status(saw_http_request request) {
    const saw_stream_tap *tap = &request.monitor->tap;
    json_auto_t *status = load_stats(request);
    if (!status || !saw_send_http_header(request, "application/json")) {
        return;
    }
    json_object_set_new(
        status, "band",
        json_pack("{s:f, s:b, s:f, s:s, s:b, s:s*}", "centre",
                  saw_get_column_frequency(&tap->stream, tap->column) + tap->frequency_offset,
                  "has_frequency", tap->stream.has_frequency, "rate", tap->stream.rate, "format",
                  saw_format_type(tap->stream.type).text, "whole", (bool)tap->is_continuous, "mode",
                  find_demodulation_mode(saw_graph_of(request.monitor->node))));
    saw_send_json_line(request, json_incref(status));
}

void saw_serve_channels(saw_http_request request) {
    g_autofree char *text =
        saw_graph_channels(saw_graph_of(request.monitor->node), MAX_LISTED_CHANNELS);
    if (!text) {
        saw_send_http_error(request, 503, "the channel list is not available");
    } else if (saw_send_http_header(request, "application/json")) {
        saw_send_http_body(request, text, strlen(text));
    }
}

// Prometheus metrics ------------------------------------------------------------------------------

typedef struct metric_family {
    const char *name, *stats_key, *help;
} metric_family;

static const metric_family graph_metrics[] = {
    {"samples_in_total", "samples_in", "Samples from the sources."},
    {"samples_lost_total", "samples_lost", "Samples lost at the sources."},
    {"gaps_total", "gaps", "Ranges of lost samples."},
    {"gaps_estimated_total", "gaps_estimated", "Gaps whose length is estimated from the clock."},
    {"running_seconds", "seconds", "Time since the first sample."},
    {0},
};

static const metric_family block_metrics[] = {
    {"block_frames_in_total", "frames_in", "Frames that a block has read."},
    {"block_frames_out_total", "frames_out", "Frames that a block has written."},
    {"block_calls_total", "calls", "Batches that a block has processed."},
    {"block_seconds_total", "seconds", "Time that a block has spent computing or waiting for I/O."},
    {"block_rate_hertz", "rate", "Frame rate of a block's stream."},
    {"block_fill_ratio", "fill", "Occupied fraction of a block's output buffer."},
    {0},
};

static const metric_family events_metric = {"block_events_total", "counters",
                                            "A block's own counters, such as clipped samples."};

static void append_family_header(GString *body, const metric_family *family) {
    g_string_append_printf(body, "# HELP bandsaw_%s %s\n# TYPE bandsaw_%s %s\n", family->name,
                           family->help, family->name,
                           g_str_has_suffix(family->name, "_total") ? "counter" : "gauge");
}

static void append_label(GString *body, const char *name, const char *value) {
    g_autoptr(GString) escaped = g_string_new(value);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    g_string_replace(escaped, "\n", "\\n", 0);
    g_string_append_printf(body, ",%s=\"%s\"", name, escaped->str);
}

// Jansson formats numbers independently of the locale.
static void append_value(GString *body, const json_t *value) {
    g_autofree char *text =
        json_is_number(value) ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) : NULL;
    g_string_append_printf(body, " %s\n", text ? text : "NaN");
}

// The parts of a composite block have the same name, so only `index` makes each series unique.
static void append_series(GString *body, const metric_family *family, size_t index,
                          const json_t *block, const char *event, const json_t *value) {
    g_string_append_printf(body, "bandsaw_%s{index=\"%zu\"", family->name, index);
    append_label(body, "block", json_string_value(json_object_get(block, "name")));
    append_label(body, "type", json_string_value(json_object_get(block, "type")));
    append_label(body, "device", json_string_value(json_object_get(block, "device")));
    if (event) {
        append_label(body, "event", event);
    }
    g_string_append_c(body, '}');
    append_value(body, value);
}

static void append_metrics(GString *body, const json_t *stats) {
    for (const metric_family *family = graph_metrics; family->name; family++) {
        append_family_header(body, family);
        g_string_append_printf(body, "bandsaw_%s", family->name);
        append_value(body, json_object_get(stats, family->stats_key));
    }
    const json_t *blocks = json_object_get(stats, "blocks");
    size_t index;
    json_t *block, *count;
    for (const metric_family *family = block_metrics; family->name; family++) {
        append_family_header(body, family);
        json_array_foreach(blocks, index, block) {
            append_series(body, family, index, block, NULL,
                          json_object_get(block, family->stats_key));
        }
    }
    append_family_header(body, &events_metric);
    json_array_foreach(blocks, index, block) {
        const char *event;
        json_object_foreach(json_object_get(block, events_metric.stats_key), event, count) {
            append_series(body, &events_metric, index, block, event, count);
        }
    }
}

void saw_serve_metrics(saw_http_request request) {
    json_auto_t *stats = load_stats(request);
    if (stats && saw_send_http_header(request, "text/plain; version=0.0.4; charset=utf-8")) {
        g_autoptr(GString) body = g_string_new(NULL);
        append_metrics(body, stats);
        saw_send_http_body(request, body->str, body->len);
    }
}
