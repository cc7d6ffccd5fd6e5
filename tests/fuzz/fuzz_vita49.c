// Parses, reorders and unpacks VITA 49 datagrams. Each is preceded by its size in two bytes and by
// one byte that encodes the time since the previous arrival.
#include "blocks/formats/vita49/reorder_buffer.h"
#include "tests/fuzz/support.h"

static void unpack_ready_packets(saw_vita_queue *queue, double drain_time) {
    saw_vita_output output;
    while ((output = saw_vita_dequeue(queue, drain_time)).slot) {
        const saw_vita_packet *packet = &output.slot->packet;
        const size_t count = output.sample_count;
        void *samples = malloc(count * saw_sample_bytes(saw_vita_get_sample_type(queue->format)));
        saw_vita_unpack_samples(packet, queue->format, 0, count, samples);
        saw_vita_unpack_samples(packet, queue->format, count / 2, count - count / 2, samples);
        free(samples);
        REQUIRE(output.gap_length <= (uint64_t)1 << 53);
    }
    REQUIRE(queue->length < SAW_VITA_QUEUE_CAPACITY);
    REQUIRE(!queue->length || (isfinite(output.deadline) && output.deadline > drain_time));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static saw_vita_slot slots[SAW_VITA_QUEUE_CAPACITY];
    saw_vita_queue queue = {.format = {16}, .rate = 1e6};
    for (size_t i = 0; i < SAW_VITA_QUEUE_CAPACITY; i++) {
        queue.slots[i] = &slots[i];
    }
    double now = 0;
    for (saw_byte_reader reader = {{data, size}}; reader.remaining.size;) {
        const uint64_t datagram_size = saw_read_big_endian(&reader, 2);
        now += 1e-6 * exp2((double)saw_read_big_endian(&reader, 1) / 8);
        const saw_bytes datagram = saw_read_bytes(&reader, datagram_size);
        saw_vita_slot *slot = queue.slots[queue.length];
        saw_vita_packet *packet = &slot->packet;
        if (saw_parse_vita_packet(datagram, packet)) {
            continue;
        }
        if (packet->kind == SAW_VITA_CONTEXT && !queue.sequence_number) {
            queue.format = packet->format.bits ? packet->format : queue.format;
            queue.rate = isnan(packet->rate) ? queue.rate : packet->rate;
        } else if (packet->payload_bits) {
            REQUIRE(packet->payload.data + packet->payload.size <= datagram.data + datagram.size);
            slot->arrival_time = now;
            saw_vita_enqueue(&queue, queue.length);
            unpack_ready_packets(&queue, now);
        }
    }
    unpack_ready_packets(&queue, INFINITY);
    return 0;
}
