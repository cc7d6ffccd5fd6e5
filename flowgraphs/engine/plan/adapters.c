// Inserts the implicit nodes: conversions, tiling, and transfers between the host and a GPU.
#include "flowgraphs/engine/core/registry.h"
#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/plan/plan.h"

// It has neither work() nor stages, so its fused node only converts the sample type.
static const saw_block conversion_block = {.type = "conversion", .runs_on_gpu = true};

// Inserts a node of `block` before the input `port` of `reader`.
static saw_node *insert_before_input(saw_node *reader, size_t port, const saw_block *block,
                                     int device) {
    saw_node *node = saw_create_node(reader->graph, block, reader->name, reader->location);
    if (!node || !saw_add_output(node, NULL) || saw_add_input(node, reader->inputs[port].edge)) {
        return NULL;
    }
    node->device = device;
    reader->inputs[port].edge = node->outputs[0];
    saw_insert_node(node, reader);
    return saw_configure_node(node) == 0 ? node : NULL;
}

static void set_tile_step(saw_node *node, size_t tile_frames) {
    node->setup.consume = node->setup.produce = tile_frames;
    node->setup.outputs[0].tile_frames = node->outputs[0]->stream.tile_frames = tile_frames;
    node->setup.stateless = true;
}

static int adapt_type(saw_node *reader, size_t port) {
    const saw_edge *edge = reader->inputs[port].edge;
    const saw_type input_type = edge->stream.type;
    const saw_type requested_type = reader->setup.inputs[port].type;
    if (input_type == requested_type) {
        return 0;
    }
    if (input_type == SAW_PACKETS || requested_type == SAW_PACKETS ||
        (input_type & ~requested_type & SAW_COMPLEX)) {
        return saw_fail(reader,
                        "it takes %s, which cannot be converted from the %s that %s outputs",
                        saw_format_type(requested_type).text, saw_format_type(input_type).text,
                        edge->writer->name);
    }
    // The narrower type crosses the bus.
    const bool is_narrowing = saw_sample_bytes(requested_type) <= saw_sample_bytes(input_type);
    saw_node *node = insert_before_input(reader, port, &conversion_block,
                                         is_narrowing ? edge->writer->device : reader->device);
    if (!node) {
        return -1;
    }
    node->setup.outputs[0].type = node->outputs[0]->stream.type = requested_type;
    return 0;
}

static int adapt_layout(saw_node *reader, size_t port) {
    const saw_edge *edge = reader->inputs[port].edge;
    const size_t tile_frames = reader->setup.inputs[port].tile_frames;
    if (tile_frames <= 1 || edge->stream.width == 1) {
        return 0;
    }
    const saw_block *tiling_block = saw_find_block_type(reader->graph, SAW_TILING_BLOCK_TYPE);
    saw_node *node = insert_before_input(reader, port, tiling_block, edge->writer->device);
    if (!node) {
        return -1;
    }
    set_tile_step(node, tile_frames);
    return 0;
}

int saw_insert_adapters(saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        for (size_t port = 0; port < node->setup.input_count; port++) {
            if (adapt_type(node, port) != 0 || adapt_layout(node, port) != 0) {
                return -1;
            }
        }
    }
    return 0;
}

static int add_column_mask(saw_node *node, size_t width) {
    node->column_mask = saw_alloc(node, width, sizeof *node->column_mask);
    for (size_t column = 0; node->column_mask && column < width; column++) {
        atomic_init(&node->column_mask[column], true);
    }
    return node->column_mask ? 0 : -1;
}

// Readers of one edge share its transfer. An edge with tiles has only the reader that requested
// them.
static int insert_transfer(saw_node *reader, size_t port, saw_node_kind kind, int device) {
    saw_edge *edge = reader->inputs[port].edge;
    for (saw_node *earlier = reader->previous; earlier; earlier = earlier->previous) {
        if (earlier->kind == kind && earlier->device == device && earlier->inputs[0].edge == edge) {
            reader->inputs[port].edge = earlier->outputs[0];
            return 0;
        }
    }
    saw_node *node = insert_before_input(
        reader, port, kind == SAW_NODE_UPLOAD ? &saw_upload_block : &saw_download_block, device);
    if (!node) {
        return -1;
    }
    node->kind = kind;
    set_tile_step(node, edge->stream.tile_frames);
    (kind == SAW_NODE_UPLOAD ? edge : node->outputs[0])->is_pinned = true;
    const bool is_maskable = kind == SAW_NODE_DOWNLOAD && edge->stream.tile_frames > 1;
    return is_maskable ? add_column_mask(node, edge->stream.width) : 0;
}

int saw_insert_transfers(saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        for (size_t port = 0; port < node->setup.input_count; port++) {
            const int from = node->inputs[port].edge->writer->device;
            const int to = port < saw_count_stepped_inputs(node) ? node->device : SAW_ON_CPU;
            if (from != to &&
                ((from != SAW_ON_CPU &&
                  insert_transfer(node, port, SAW_NODE_DOWNLOAD, from) != 0) ||
                 (to != SAW_ON_CPU && insert_transfer(node, port, SAW_NODE_UPLOAD, to) != 0))) {
                return -1;
            }
        }
    }
    saw_link_readers(graph);
    return 0;
}
