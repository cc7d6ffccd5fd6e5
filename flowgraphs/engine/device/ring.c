#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/device/device.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int saw_get_ring_device(const saw_edge *edge) {
    return edge->writer->kind == SAW_NODE_DOWNLOAD ? SAW_ON_CPU : edge->writer->device;
}

size_t saw_get_ring_granularity(const saw_edge *edge) {
    const int device = saw_get_ring_device(edge);
    return device == SAW_ON_CPU ? (size_t)sysconf(_SC_PAGESIZE)
                                : edge->writer->graph->gpus[device]->granularity;
}

void *saw_get_ring_address(const saw_edge *edge, uint64_t cursor, size_t history) {
    const size_t frame_bytes = saw_get_frame_bytes(&edge->stream);
    const size_t offset = cursor * frame_bytes % edge->ring_bytes;
    return edge->ring_base + offset + (offset < history * frame_bytes ? edge->ring_bytes : 0);
}

static int fill_stripes(const saw_edge *edge, char *data, int byte, saw_stripes stripes,
                        void *stream) {
    if (saw_get_ring_device(edge) != SAW_ON_CPU) {
        saw_node *writer = edge->writer;
        return saw_check_gpu(writer, writer->graph->cuda->fill(data, byte, stripes, stream));
    }
    for (size_t stripe = 0; stripe < stripes.count; stripe++) {
        memset(data + stripe * stripes.pitch, byte, stripes.bytes);
    }
    return 0;
}

// In an unsigned type, zero is half the range.
int saw_fill_zeros(const saw_edge *edge, void *data, size_t frames, void *stream) {
    const saw_type type = edge->stream.type;
    const size_t bytes = frames * saw_get_frame_bytes(&edge->stream);
    const size_t component_bytes = type & SAW_COMPONENT_BYTES;
    const bool is_unsigned = type & SAW_UNSIGNED;
    if (bytes == 0) {
        return 0;
    }
    const int result = fill_stripes(edge, data, is_unsigned && component_bytes == 1 ? 0x80 : 0,
                                    (saw_stripes){bytes, 1, bytes}, stream);
    if (result != 0 || !is_unsigned || component_bytes == 1) {
        return result;
    }
    char *highest_byte = (char *)data + (type & SAW_BIG_ENDIAN ? 0 : component_bytes - 1);
    return fill_stripes(edge, highest_byte, 0x80,
                        (saw_stripes){1, bytes / component_bytes, component_bytes}, stream);
}

int saw_fill_poison(const saw_edge *edge, void *data, size_t frames, void *stream) {
    const size_t bytes = frames * saw_get_frame_bytes(&edge->stream);
    const int byte = edge->stream.type & SAW_FLOAT ? 0xff : 0x5a;
    return bytes ? fill_stripes(edge, data, byte, (saw_stripes){bytes, 1, bytes}, stream) : 0;
}

static void unmap_host_ring(void *resource) {
    const saw_edge *edge = resource;
    munmap(edge->ring_base, 2 * edge->ring_bytes);
}

static void unmap_device_ring(void *resource) {
    const saw_edge *edge = resource;
    edge->writer->graph->cuda->ring_free(edge->ring_base, edge->ring_bytes);
}

static bool map_twice(char *base, size_t bytes) {
    const int file = memfd_create("bandsaw ring", MFD_CLOEXEC);
    if (file < 0) {
        return false;
    }
    bool is_mapped = ftruncate(file, (off_t)bytes) == 0;
    for (size_t half = 0; is_mapped && half < 2; half++) {
        is_mapped = mmap(base + half * bytes, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                         file, 0) != MAP_FAILED;
    }
    const int error_number = errno;
    close(file);
    errno = error_number;
    return is_mapped;
}

// `ulimit -f` limits a memfd like any file, but not shared memory that has no descriptor.
static bool map_twice_without_file(char *base, size_t bytes) {
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED;
    return mmap(base, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED &&
           mremap(base, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, base + bytes) != MAP_FAILED;
}

// The operating system limits pinned memory, and the limit cannot be queried. If pinning fails, the
// ring stays pageable and the driver stages its transfers.
static int pin_ring(saw_edge *edge) {
    saw_graph *graph = edge->writer->graph;
    saw_node *transfer = edge->writer;
    for (const saw_input *input = edge->readers; input; input = input->next_reader) {
        transfer = input->node->kind == SAW_NODE_UPLOAD ? input->node : transfer;
    }
    if (saw_use_device(transfer) != 0) {
        return -1;
    }
    const saw_error_message error_message = graph->cuda->pin(edge->ring_base, 2 * edge->ring_bytes);
    if (error_message) {
        saw_log(transfer, SAW_LOG_WARNING,
                "cuda:%d: %s; a ring of %zu KiB stays pageable, which slows transfers",
                transfer->device, error_message, edge->ring_bytes >> 10);
        edge->is_pinned = false;
        return 0;
    }
    return saw_defer(graph, graph->cuda->unpin, edge->ring_base, transfer->device);
}

static int map_host_ring(saw_edge *edge) {
    edge->ring_base =
        mmap(NULL, 2 * edge->ring_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (edge->ring_base == MAP_FAILED ||
        saw_defer(edge->writer->graph, unmap_host_ring, edge, SAW_ON_CPU) != 0 ||
        !(map_twice(edge->ring_base, edge->ring_bytes) ||
          (errno == EFBIG && map_twice_without_file(edge->ring_base, edge->ring_bytes)))) {
        return saw_fail(edge->writer, "cannot allocate %zu KiB of memory for its output: %s",
                        edge->ring_bytes >> 10, strerror(errno));
    }
    return edge->is_pinned ? pin_ring(edge) : 0;
}

static int map_device_ring(saw_edge *edge) {
    saw_node *writer = edge->writer;
    void *base = NULL;
    if (saw_use_device(writer) != 0 ||
        saw_check_gpu(writer,
                      writer->graph->cuda->ring_new(writer->device, edge->ring_bytes, &base))) {
        return -1;
    }
    edge->ring_base = base;
    return saw_defer(writer->graph, unmap_device_ring, edge, writer->device);
}

int saw_map_ring(saw_edge *edge) {
    const bool on_host = saw_get_ring_device(edge) == SAW_ON_CPU;
    if ((on_host ? map_host_ring(edge) : map_device_ring(edge)) != 0) {
        return -1;
    }
    char *history =
        edge->ring_base + edge->ring_bytes - edge->history * saw_get_frame_bytes(&edge->stream);
    if (saw_fill_zeros(edge, history, edge->history, NULL) != 0) {
        return -1;
    }
    return on_host ? 0 : saw_check_gpu(edge->writer, edge->writer->graph->cuda->stream_wait(NULL));
}
