// The plan and the statistics as JSON.
#include "flowgraphs/engine/api/replacement.h"
#include "flowgraphs/engine/core/counters.h"
#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/runtime/lifecycle.h"
#include "flowgraphs/engine/runtime/state.h"

#include <bandsaw/metadata.h>
#include <internal/clock.h>
#include <jansson.h>

static json_t *build_count(uint64_t count) {
    return count > INT64_MAX ? json_null() : json_integer((json_int_t)count);
}

static json_t *build_device(int device) {
    return device == SAW_ON_CPU ? json_string("cpu") : json_sprintf("cuda:%d", device);
}

static json_t *build_string(const char *text) {
    g_autofree char *valid_text = g_utf8_make_valid(text, -1);
    return json_string(valid_text);
}

static json_t *build_common_fields(const saw_graph *graph) {
    int device = SAW_ON_CPU;
    int kind_counts[SAW_NODE_KIND_COUNT] = {0};
    SAW_FOR_EACH_NODE(node, graph) {
        device = MAX(device, node->device);
        kind_counts[node->kind]++;
    }
    return json_pack("{s:o, s:s, s:i, s:i, s:i}", "device", build_device(device), "device_name",
                     device == SAW_ON_CPU ? "CPU" : graph->gpus[device]->name, "threads",
                     (int)graph->thread_count, "uploads", kind_counts[SAW_NODE_UPLOAD], "downloads",
                     kind_counts[SAW_NODE_DOWNLOAD]);
}

static char *serialise_report(json_t *report) {
    char *text = json_dumps(report, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
    json_decref(report);
    return text;
}

static json_t *build_axes(const saw_stream *stream) {
    json_t *axes = json_array();
    for (size_t i = 0; i < stream->axis_count; i++) {
        json_array_append_new(axes, json_pack("{s:s, s:o}", "name",
                                              saw_get_axis_name(stream->axes[i].kind), "size",
                                              build_count(stream->axes[i].size)));
    }
    return axes;
}

static json_t *build_edge(const saw_edge *edge) {
    const saw_stream *stream = &edge->stream;
    const char *host_memory = edge->is_pinned ? "pinned" : "host";
    return json_pack("{s:s, s:o, s:o, s:f, s:o, s:o, s:s, s:o}", "format",
                     saw_format_type(stream->type).text, "width", build_count(stream->width),
                     "axes", build_axes(stream), "rate", stream->rate, "frames",
                     build_count(stream->frames), "tile", build_count(stream->tile_frames),
                     "memory", saw_get_ring_device(edge) == SAW_ON_CPU ? host_memory : "device",
                     "bytes", build_count(edge->ring_bytes));
}

static json_t *build_members(const saw_node *node) {
    json_t *members = json_array();
    for (const saw_node *member = node->members ? node->members : node; member;
         member = member->next_member) {
        json_array_append_new(members, json_pack("{s:o, s:s}", "name", build_string(member->name),
                                                 "type", member->block->type));
    }
    return members;
}

// Adds the indices of the edges that the node reads and writes.
static json_t *add_ports(json_t *json, const saw_node *node) {
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    for (size_t port = 0; port < node->setup.input_count; port++) {
        json_array_append_new(inputs, build_count(node->inputs[port].edge->index));
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        json_array_append_new(outputs, build_count(node->outputs[port]->index));
    }
    json_object_set_new(json, "inputs", inputs);
    json_object_set_new(json, "outputs", outputs);
    return json;
}

static json_t *build_node_plan(const saw_node *node) {
    const saw_setup *setup = &node->setup;
    const size_t batch = setup->max_steps * (saw_is_source(node) ? setup->produce : setup->consume);
    return json_pack("{s:o, s:s, s:o, s:o, s:o*, s:o}", "name", build_string(node->name), "kind",
                     node->kind == SAW_NODE_BLOCK ? "block" : node->block->type, "blocks",
                     build_members(node), "device", build_device(node->device), "how",
                     node->plan_description ? build_string(node->plan_description) : NULL, "batch",
                     build_count(batch));
}

char *saw_graph_describe(saw_graph *graph) {
    if (graph->has_started || graph->is_dry_run) {
        saw_graph_refuse(graph, "a graph can be described once, and only before it is started");
    }
    graph->is_dry_run = true;
    if (saw_graph_plan(graph) != SAW_OK || saw_start_nodes(graph) != 0) {
        return NULL;
    }
    json_t *nodes = json_array();
    json_t *edges = json_array();
    size_t host_bytes = graph->host_bytes;
    size_t device_bytes = graph->device_bytes;
    SAW_FOR_EACH_NODE(node, graph) {
        json_array_append_new(nodes, add_ports(build_node_plan(node), node));
        for (size_t port = 0; port < node->setup.output_count; port++) {
            const saw_edge *edge = node->outputs[port];
            json_array_append_new(edges, build_edge(edge));
            *(saw_get_ring_device(edge) == SAW_ON_CPU ? &host_bytes : &device_bytes) +=
                edge->ring_bytes;
        }
    }
    json_t *report = build_common_fields(graph);
    json_object_update_new(report,
                           json_pack("{s:o, s:o, s:o, s:o}", "host_bytes", build_count(host_bytes),
                                     "device_bytes", build_count(device_bytes), "nodes", nodes,
                                     "edges", edges));
    return serialise_report(report);
}

// The zeros after the end of a stream are not part of it.
static uint64_t count_stream_frames(const saw_edge *edge, uint64_t cursor) {
    return MIN(cursor + edge->runtime->origin, edge->runtime->length.frames) -
           edge->shard_range.first;
}

static double get_ring_fill(const saw_edge *edge) {
    uint64_t unread_frames = 0;
    SAW_FOR_EACH_READER(input, edge) {
        const uint64_t read_frames =
            input->node->runtime->committed_steps * input->node->setup.consume;
        unread_frames =
            MAX(unread_frames, edge->runtime->written - MIN(read_frames, edge->runtime->written));
    }
    return (double)unread_frames / (double)edge->capacity;
}

static json_t *build_node_stats(const saw_node *node) {
    const saw_edge *input = node->inputs[0].edge;
    const saw_edge *output = node->outputs[0];
    const saw_stream *stream = &(output ? output : input)->stream;
    json_t *counters = json_object();
    for (const saw_counter *counter = node->counters; counter; counter = counter->next) {
        json_object_set_new(counters, counter->name, build_count(counter->value));
    }
    const char *type = node->block->type;
    if (node->members) {
        type = node->members->next_member ? "fused" : node->members->block->type;
    }
    const uint64_t read_frames =
        saw_is_source(node)
            ? 0
            : count_stream_frames(input, node->runtime->committed_steps * node->setup.consume);
    return json_pack(
        "{s:o, s:s, s:o, s:o, s:o, s:o, s:f, s:o, s:s, s:o, s:f, s:f, s:o}", "name",
        build_string(node->name), "type", type, "blocks", build_members(node), "device",
        build_device(node->device), "frames_in", build_count(read_frames), "frames_out",
        build_count(output ? count_stream_frames(output, output->runtime->written) : 0), "rate",
        stream->rate, "width", build_count(stream->width), "format",
        saw_format_type(stream->type).text, "calls", build_count(node->runtime->call_count),
        "seconds", node->runtime->busy_seconds, "fill", output ? get_ring_fill(output) : 0.0,
        "counters", counters);
}

static const saw_stream *find_channels(const saw_graph *graph) {
    for (const saw_block_spec *spec = graph->description.blocks; spec; spec = spec->next) {
        const saw_node *node = saw_find_user_node(graph, spec->name);
        const saw_stream *output = &saw_get_active_node(saw_get_last_part(node))->setup.outputs[0];
        if (!saw_is_source(node) && node->setup.output_count && output->type != SAW_PACKETS &&
            (saw_get_filterbank(output) || output->bandwidths) &&
            output->frequencies != node->setup.inputs[0].frequencies) {
            return output;
        }
    }
    return NULL;
}

char *saw_graph_channels(saw_graph *graph, size_t max_count) {
    json_t *channels = json_array();
    pthread_mutex_lock(&graph->api->change_mutex);
    const saw_stream *stream = graph->runtime ? find_channels(graph) : NULL;
    for (size_t i = 0; stream && stream->width <= max_count && i < stream->width; i++) {
        const double bandwidth = saw_get_filterbank(stream) ? saw_get_filterbank(stream)->spacing
                                                            : stream->bandwidths[i];
        if (!isnan(saw_get_column_frequency(stream, i))) {
            json_array_append_new(
                channels, json_pack("[f, f]", saw_get_column_frequency(stream, i), bandwidth));
        }
    }
    pthread_mutex_unlock(&graph->api->change_mutex);
    return serialise_report(channels);
}

char *saw_graph_stats(saw_graph *graph) {
    if (!graph->runtime) {
        return NULL;
    }
    const saw_runtime *runtime = graph->runtime;
    json_t *blocks = json_array();
    uint64_t samples = 0;
    uint64_t expected = 0;
    pthread_mutex_lock(&graph->runtime->mutex);
    pthread_mutex_lock(&graph->context_mutex);
    SAW_FOR_EACH_NODE(node, graph) {
        json_array_append_new(blocks, add_ports(build_node_stats(node), node));
        for (size_t port = 0; saw_is_source(node) && port < node->setup.output_count; port++) {
            const saw_edge *edge = node->outputs[port];
            const uint64_t total = saw_rescale_up(edge->stream.frames - edge->shard_range.first,
                                                  edge->stream.width, 1);
            samples += count_stream_frames(edge, edge->runtime->written) * edge->stream.width;
            expected = total > UINT64_MAX - expected ? UINT64_MAX : expected + total;
        }
    }
    const double end = runtime->end_time != 0 ? runtime->end_time : saw_get_monotonic_time();
    json_t *stats = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:f, s:o}", "samples_in",
        build_count(samples - MIN(samples, runtime->lost_sample_count)), "samples_expected",
        build_count(expected), "samples_lost", build_count(runtime->lost_sample_count), "gaps",
        build_count(runtime->gap_count), "gaps_estimated",
        build_count(runtime->estimated_gap_count), "seconds",
        runtime->first_sample_time != 0 ? end - runtime->first_sample_time : 0.0, "blocks", blocks);
    pthread_mutex_unlock(&graph->context_mutex);
    pthread_mutex_unlock(&graph->runtime->mutex);
    json_t *report = build_common_fields(graph);
    json_object_update_new(report, stats);
    return serialise_report(report);
}
