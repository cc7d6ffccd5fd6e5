// Assigns each node to a device and configures it, from the sources on.
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/plan/plan.h"

// The approximate throughput of one block on one core, and the time that a GPU takes to start.
#define CORE_SAMPLES_PER_SECOND 300e6
#define GPU_START_SECONDS 0.8
#define MAX_NODES (8 * SAW_MAX_BLOCKS)

// Returns true if the estimated CPU time exceeds GPU_START_SECONDS, or if the live sources need
// over half of the CPU's threads.
static bool should_use_gpu(const saw_graph *graph) {
    double block_count = 0, sample_count = 0, live_rate = 0;
    SAW_FOR_EACH_NODE(node, graph) {
        if (node->requested_device >= 0) {
            return true;
        }
        if (!saw_is_source(node)) {
            block_count += node->block->runs_on_gpu && !saw_is_sink(node);
            continue;
        }
        const saw_stream *stream = &node->outputs[0]->stream;
        if (stream->frames != SAW_UNKNOWN_LENGTH) {
            sample_count += (double)stream->frames * (double)stream->width;
        } else if (stream->pacing == SAW_PACING_LIVE) {
            live_rate += stream->rate * (double)stream->width;
        }
    }
    sample_count /= (double)MAX(graph->options.shards, 1);
    const double throughput = CORE_SAMPLES_PER_SECOND * (double)graph->thread_count;
    return block_count * sample_count > GPU_START_SECONDS * throughput ||
           block_count * live_rate > throughput / 2;
}

static int choose_graph_device(saw_graph *graph) {
    const char *requested = graph->options.device ? graph->options.device : "auto";
    if (!saw_parse_device(requested, &graph->device)) {
        return saw_fail_at(graph, SAW_NO_LOCATION,
                           "device: '%.80s' is not one of auto|cpu|cuda|cuda:N", requested);
    }
    if (graph->device == SAW_ANY_DEVICE) {
        int gpu = 0;
        SAW_FOR_EACH_NODE(node, graph) {
            gpu = node->requested_device >= 0 ? node->requested_device : gpu;
        }
        graph->device = should_use_gpu(graph) && !saw_open_gpu(graph, gpu) ? gpu : SAW_ON_CPU;
        return 0;
    }
    const saw_error_message message =
        graph->device == SAW_ON_CPU ? NULL : saw_open_gpu(graph, graph->device);
    return message ? saw_fail_at(graph, SAW_NO_LOCATION, "cannot use %s: %s; or use the CPU",
                                 requested, message)
                   : 0;
}

static int assign_device(saw_node *node) {
    saw_graph *graph = node->graph;
    if (saw_is_application_node(node) && graph->options.borrows) {
        node->device = graph->device;
        return 0;
    }
    if (node->requested_device != SAW_ANY_DEVICE) {
        node->device = node->requested_device;
    } else if (!node->block->runs_on_gpu) {
        node->device = SAW_ON_CPU;
    } else {
        node->device = saw_is_sink(node) ? node->inputs[0].edge->writer->device : graph->device;
    }
    if (node->device == SAW_ON_CPU) {
        return 0;
    }
    if (!node->block->runs_on_gpu) {
        return saw_fail_param(node, "device", "%s runs on the CPU only; remove 'device'",
                              node->block->type);
    }
    const saw_error_message message = saw_open_gpu(graph, node->device);
    return message ? saw_fail_param(node, "device", "cannot use cuda:%d: %s", node->device, message)
                   : 0;
}

// The choice of device depends on the sources' streams, so a source on a GPU is configured twice.
static int reconfigure_source(saw_node *node) {
    if (node->device == SAW_ON_CPU) {
        return 0;
    }
    if (node->block->destroy) {
        node->block->destroy(node->state);
    }
    node->is_configured = false;
    g_clear_pointer(&node->plan_description, g_free);
    return saw_configure_node(node);
}

int saw_configure_graph(saw_graph *graph) {
    SAW_FOR_EACH_SOURCE(node, graph) {
        if (saw_configure_node(node) != 0) {
            return -1;
        }
    }
    if (choose_graph_device(graph) != 0) {
        return -1;
    }
    size_t node_count = 0;
    SAW_FOR_EACH_NODE(node, graph) {
        if (++node_count > MAX_NODES) {
            return saw_fail(node, "it expands to more than %d blocks", MAX_NODES);
        }
        if (assign_device(node) != 0 ||
            (saw_is_source(node) ? reconfigure_source(node) : saw_configure_node(node)) != 0) {
            return -1;
        }
    }
    return 0;
}
