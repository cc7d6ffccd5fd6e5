// The blocks that copy frames between the host and a GPU.
#include "flowgraphs/engine/device/device.h"

// A copy has a fixed cost of about this many bytes, so shorter runs of masked columns are copied.
#define MIN_SKIPPED_BYTES 65536

static int copy_columns(const saw_io *io, size_t first, size_t count) {
    saw_node *node = io->node;
    const saw_stream *stream = &node->setup.inputs[0];
    const size_t column_bytes = stream->tile_frames * saw_sample_bytes(stream->type);
    const saw_stripes stripes = {count * column_bytes, io->steps, stream->width * column_bytes};
    return saw_check_gpu(node,
                         node->graph->cuda->copy((char *)io->outputs[0].data + first * column_bytes,
                                                 (char *)io->inputs[0].data + first * column_bytes,
                                                 stripes, io->cuda_stream));
}

static int transfer_frames(void *state, saw_io *io) {
    (void)state;
    const saw_stream *stream = &io->node->setup.inputs[0];
    const atomic_bool *mask = io->node->column_mask;
    if (!mask) {
        return saw_copy(io, io->outputs[0].data, io->inputs[0].data,
                        io->inputs[0].frames * saw_get_frame_bytes(stream));
    }
    const size_t max_copied_columns =
        MIN_SKIPPED_BYTES / io->inputs[0].frames / saw_sample_bytes(stream->type);
    size_t first = 0;
    size_t end = 0;
    for (size_t column = 0; column < stream->width; column++) {
        if (!atomic_load_explicit(&mask[column], memory_order_relaxed)) {
            continue;
        }
        if (end == 0 || column - end > max_copied_columns) {
            if (end && copy_columns(io, first, end - first) != 0) {
                return -1;
            }
            first = column;
        }
        end = column + 1;
    }
    return end ? copy_columns(io, first, end - first) : 0;
}

const saw_block saw_upload_block = {
    .type = "upload", .work = transfer_frames, .accepts_packets = true};
const saw_block saw_download_block = {
    .type = "download", .work = transfer_frames, .accepts_packets = true};
