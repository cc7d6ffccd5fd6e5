// Chooses each node's batch and each ring's capacity.
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/plan/plan.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define CPU_BATCH_BYTES (256 * KIB) // input and output stay in L2
#define IO_BATCH_BYTES (1 * MIB)    // amortises a system call and a context switch
#define BUS_BATCH_BYTES (8 * MIB)   // amortises the setup of a transfer
#define GPU_TOTAL_BATCH_BYTES (512 * MIB)
#define GPU_TOTAL_BUS_BATCH_BYTES (160 * MIB) // less, since these rings hold several batches
#define CPU_OVERLAP_BYTES (32 * MIB)          // of one ring, to keep threads busy,
#define CPU_TOTAL_OVERLAP_BYTES (64 * MIB)    // and of all
#define CPU_ROW_GROUP ((size_t)16)            // rows that the SIMD loops process together
#define MIN_CONCURRENT_CALLS 16
#define LIVE_SECONDS 0.5      // that a live source's ring buffers,
#define LIVE_BYTES (64 * MIB) // within this
#define MAX_RING_BYTES ((size_t)64 << 30)

static size_t get_step_bytes(const saw_node *node) {
    size_t bytes = 1;
    for (size_t port = 0; port < node->setup.input_count; port++) {
        const size_t frame_bytes = saw_get_frame_bytes(&node->inputs[port].edge->stream);
        bytes = MAX(bytes, saw_rescale_up(node->setup.consume, frame_bytes, 1));
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        const size_t frames = edge == saw_get_packet_output(node) ? node->traits.packet_step_bytes
                                                                  : node->setup.produce;
        bytes = MAX(bytes, saw_rescale_up(frames, saw_get_frame_bytes(&edge->stream), 1));
    }
    return bytes;
}

static size_t choose_gpu_batch_bytes(const saw_graph *graph) {
    size_t ring_count = 0;
    bool crosses_bus = false;
    SAW_FOR_EACH_NODE(node, graph) {
        crosses_bus |= node->kind != SAW_NODE_BLOCK;
        if (node->device != SAW_ON_CPU && node->kind == SAW_NODE_BLOCK && !node->traits.period &&
            !saw_is_application_node(node)) {
            ring_count += node->setup.output_count;
        }
    }
    ring_count = MAX(ring_count, 1);
    return crosses_bus ? GPU_TOTAL_BUS_BATCH_BYTES / MAX(ring_count, 2)
                       : GPU_TOTAL_BATCH_BYTES / ring_count;
}

static size_t choose_batch_bytes(const saw_node *node, size_t gpu_batch_bytes) {
    if (node->kind != SAW_NODE_BLOCK) {
        return BUS_BATCH_BYTES;
    }
    if (node->device != SAW_ON_CPU) {
        return gpu_batch_bytes;
    }
    const saw_edge *edge = saw_is_source(node) ? node->outputs[0] : node->inputs[0].edge;
    if (edge->is_pinned) {
        return node->traits.period || node->setup.output_count == 0 ? BUS_BATCH_BYTES
                                                                    : IO_BATCH_BYTES;
    }
    return node->setup.blocking && !saw_is_source(node) ? IO_BATCH_BYTES : CPU_BATCH_BYTES;
}

static size_t count_batch_frames(const saw_edge *edge) {
    const saw_setup *setup = &edge->writer->setup;
    return edge == saw_get_packet_output(edge->writer)
               ? setup->max_steps * edge->writer->traits.packet_step_bytes +
                     edge->writer->traits.packet_call_bytes
               : setup->max_steps * setup->produce;
}

// A short stream needs no large batches, but the zeros that flush a long tail use them too.
static uint64_t count_useful_frames(const saw_edge *edge) {
    return MAX(edge->stream.frames, 32 * KIB / saw_get_frame_bytes(&edge->stream));
}

// Returns the option `batch`, or 0. A transfer still takes a whole step of the block on the GPU.
static size_t get_requested_batch(const saw_node *node) {
    const size_t requested_frames = node->graph->options.batch;
    if (requested_frames == 0 || node->kind == SAW_NODE_BLOCK) {
        return requested_frames;
    }
    return MAX(requested_frames, node->kind == SAW_NODE_UPLOAD
                                     ? node->outputs[0]->readers->node->setup.consume
                                     : node->inputs[0].edge->writer->setup.produce);
}

static size_t choose_steps(const saw_node *node, size_t gpu_batch_bytes) {
    const saw_setup *setup = &node->setup;
    const size_t requested_frames = get_requested_batch(node);
    size_t steps = choose_batch_bytes(node, gpu_batch_bytes) / get_step_bytes(node);
    if (saw_is_source(node)) {
        steps =
            MIN(steps, saw_rescale_up(count_useful_frames(node->outputs[0]), 1, setup->produce));
        return MAX(1, requested_frames ? MIN(steps, requested_frames / setup->produce) : steps);
    }
    const saw_edge *input = node->inputs[0].edge;
    if (input->stream.type == SAW_PACKETS) {
        return 2 * count_batch_frames(input); // all that the ring holds, so that no packet is split
    }
    // Only uploads and blocking sinks gain by waiting for more than their writer's batch.
    if (node->kind != SAW_NODE_UPLOAD && !setup->blocking) {
        steps = MIN(steps, count_batch_frames(input) / setup->consume);
    }
    // Every batch reads its history again.
    const size_t history_steps = setup->history / setup->consume;
    const size_t max_count =
        (setup->on_gpu ? gpu_batch_bytes : CPU_OVERLAP_BYTES / 4) / get_step_bytes(node);
    steps = MAX(steps, MIN(max_count, (setup->on_gpu ? 8 : 1) * history_steps));
    if (!setup->on_gpu && node->traits.stage_count && steps > 2 * CPU_ROW_GROUP) {
        steps -= steps % CPU_ROW_GROUP;
    }
    if (input->stream.frames != SAW_UNKNOWN_LENGTH) {
        steps = MIN(steps, count_useful_frames(input) / setup->consume + history_steps + 1);
    }
    return MAX(1, requested_frames ? MIN(steps, requested_frames / setup->consume) : steps);
}

// Each concurrent call has its own scratch memory, so their number is limited to what a ring can
// supply.
static size_t choose_thread_count(const saw_node *node) {
    const bool uses_pool = node->device == SAW_ON_CPU && node->setup.stateless &&
                           !node->setup.blocking && !saw_is_application_node(node) &&
                           !saw_get_packet_output(node);
    const size_t ring_call_count = CPU_OVERLAP_BYTES / get_step_bytes(node) / node->setup.max_steps;
    return uses_pool ? MIN(node->graph->thread_count, MAX(ring_call_count, MIN_CONCURRENT_CALLS))
                     : 1;
}

// Returns the frames beyond the minimum that let the writer and the reader work concurrently.
static size_t count_overlap_frames(const saw_edge *edge, const saw_node *reader, size_t max_bytes) {
    const saw_node *writer = edge->writer;
    const size_t write_frames = count_batch_frames(edge);
    const size_t read_frames = reader->setup.max_steps * reader->setup.consume;
    const size_t frame_bytes = saw_get_frame_bytes(&edge->stream);
    if (writer->kind != SAW_NODE_BLOCK || reader->kind != SAW_NODE_BLOCK) {
        const size_t batch = MAX(write_frames, read_frames);
        return batch * (batch * frame_bytes > 2 * BUS_BATCH_BYTES ? 2 : 3);
    }
    if (writer->device != SAW_ON_CPU) {
        return 0; // one stream runs both
    }
    if (edge->writer->graph->thread_count == 1 && !writer->setup.blocking &&
        !reader->setup.blocking) {
        return 0;
    }
    const size_t concurrent_frames =
        write_frames * writer->setup.thread_count + read_frames * reader->setup.thread_count;
    return MAX(MAX(write_frames, read_frames), MIN(concurrent_frames, max_bytes / frame_bytes));
}

// Returns one ring's maximum part of CPU_TOTAL_OVERLAP_BYTES.
static size_t choose_overlap_bytes(const saw_graph *graph) {
    size_t overlap_bytes = CPU_OVERLAP_BYTES;
    for (; overlap_bytes > CPU_OVERLAP_BYTES / 8; overlap_bytes -= overlap_bytes / 8) {
        size_t total = 0;
        SAW_FOR_EACH_NODE(node, graph) {
            for (size_t port = 0; port < node->setup.input_count; port++) {
                const saw_edge *edge = node->inputs[port].edge;
                const size_t frames = count_overlap_frames(edge, node, overlap_bytes);
                total += node->device == SAW_ON_CPU && !edge->is_pinned
                             ? frames * saw_get_frame_bytes(&edge->stream)
                             : 0;
            }
        }
        if (total <= CPU_TOTAL_OVERLAP_BYTES) {
            break;
        }
    }
    return overlap_bytes;
}

// Where branches join, the faster one waits for at most a step of each node of the slower. With a
// side input of packets it waits for whole batches, since a branch through a GPU would otherwise
// stall. Returns seconds.
static double compute_join_delay(const saw_graph *graph) {
    double seconds = 0;
    double batch_seconds = 0;
    bool has_join = false;
    bool waits_for_packets = false;
    SAW_FOR_EACH_NODE(node, graph) {
        has_join |= node->setup.input_count > 1;
        waits_for_packets |= saw_get_side_input(node) != NULL;
        const saw_stream *input = saw_is_source(node) ? NULL : &node->inputs[0].edge->stream;
        if (input && input->type != SAW_PACKETS && node->setup.output_count) {
            const double step = (double)node->setup.consume / input->rate;
            seconds += step;
            batch_seconds += step * (double)node->setup.max_steps;
        }
    }
    return waits_for_packets ? batch_seconds : has_join ? seconds : 0;
}

static size_t choose_capacity(saw_edge *edge, double join_delay, size_t overlap_bytes) {
    const saw_stream *stream = &edge->stream;
    const size_t write_frames = count_batch_frames(edge);
    if (stream->type == SAW_PACKETS) {
        return edge->writer->kind == SAW_NODE_BLOCK ? 2 * write_frames : write_frames;
    }
    size_t capacity = 0;
    SAW_FOR_EACH_READER(input, edge) {
        const saw_setup *reader = &input->node->setup;
        const size_t read_frames = reader->max_steps * reader->consume;
        // The last step may be written whole and then truncated.
        const size_t spare_frames = MAX(edge->writer->setup.produce,
                                        count_overlap_frames(edge, input->node, overlap_bytes));
        capacity = MAX(capacity, write_frames + read_frames - saw_gcd(write_frames, read_frames) +
                                     spare_frames);
        edge->history = MAX(edge->history, reader->history);
    }
    // Branches start at an edge with several readers, or at a node with several outputs.
    if ((edge->readers && edge->readers->next_reader) || edge->writer->setup.output_count > 1) {
        capacity += (size_t)MIN(join_delay * stream->rate, (double)MAX_RING_BYTES);
    }
    if (saw_is_source(edge->writer) && stream->pacing == SAW_PACING_LIVE) {
        const size_t max_count = LIVE_BYTES / saw_get_frame_bytes(stream);
        capacity += (size_t)MIN(LIVE_SECONDS * stream->rate, (double)max_count);
    }
    return capacity + edge->history;
}

static int size_ring(saw_edge *edge, double join_delay, size_t overlap_bytes) {
    saw_node *writer = edge->writer;
    const size_t frame_bytes = saw_get_frame_bytes(&edge->stream);
    const size_t bytes =
        saw_rescale_up(choose_capacity(edge, join_delay, overlap_bytes), frame_bytes, 1);
    const size_t period = saw_rescale_up(writer->traits.period, frame_bytes, 1);
    if (bytes > MAX_RING_BYTES || period > MAX_RING_BYTES) {
        return saw_fail(writer, "its output would need a ring of more than %zu GiB",
                        MAX_RING_BYTES >> 30);
    }
    size_t unit = saw_get_ring_granularity(edge);
    if (period) {
        unit = saw_rescale_up(period, unit, saw_gcd(period, unit));
    }
    edge->ring_bytes = saw_round_up(bytes, unit);
    // Rounding up must not let more packets accumulate than a reader takes in one call.
    edge->capacity = edge->stream.type == SAW_PACKETS ? bytes : edge->ring_bytes / frame_bytes;
    return 0;
}

int saw_size_rings(saw_graph *graph) {
    const size_t gpu_batch_bytes = choose_gpu_batch_bytes(graph);
    SAW_FOR_EACH_NODE(node, graph) {
        if (get_step_bytes(node) > MAX_RING_BYTES || node->setup.history > MAX_RING_BYTES) {
            return saw_fail(node, "one step of it needs more than %zu GiB", MAX_RING_BYTES >> 30);
        }
        node->setup.max_steps = choose_steps(node, gpu_batch_bytes);
        node->setup.thread_count = choose_thread_count(node);
    }
    const double join_delay = compute_join_delay(graph);
    const size_t overlap_bytes = choose_overlap_bytes(graph);
    SAW_FOR_EACH_NODE(node, graph) {
        for (size_t port = 0; port < node->setup.output_count; port++) {
            if (size_ring(node->outputs[port], join_delay, overlap_bytes) != 0) {
                return -1;
            }
        }
    }
    return 0;
}
