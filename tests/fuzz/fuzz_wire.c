// A ZeroMQ message, both as our JSON header and as GNU Radio's samples with tags.
#include "blocks/formats/zmq_wire.h"
#include "tests/fuzz/support.h"

#include <string.h>

static const char *parse_header(saw_bytes json, saw_wire_message *message) {
    return saw_parse_wire_message((saw_bytes[]){{0}, json, {0}}, 3, message);
}

static void check_header(const saw_wire_message *message) {
    saw_wire_header header = message->header;
    if (header.channel_count && header.channel_count < message->json.size) {
        double *frequencies = malloc(header.channel_count * sizeof *frequencies);
        (void)saw_parse_wire_frequencies(message, frequencies);
        free(frequencies);
    }
    header.frequency = isnan(header.frequency) ? 0 : header.frequency;
    char text[SAW_MAX_WIRE_HEADER_BYTES];
    const size_t length = saw_write_wire_header(text, &header, NULL);
    saw_wire_message reparsed;
    REQUIRE(!parse_header((saw_bytes){(const uint8_t *)text, length}, &reparsed));
    REQUIRE(reparsed.header.type == header.type && reparsed.header.rate == header.rate &&
            reparsed.header.start == header.start && reparsed.header.time_ns == header.time_ns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const saw_bytes frame = {data, size};
    saw_wire_message message;
    if (!parse_header(frame, &message)) {
        check_header(&message);
    }
    REQUIRE(!saw_parse_wire_message(&frame, 1, &message));
    REQUIRE(message.samples.data + message.samples.size == data + size);
    for (uint64_t index = message.header.start, next = 0; index != UINT64_MAX; index = next) {
        (void)saw_read_radio_tags(&message.tags, index, &next);
        REQUIRE(next > index);
    }
    return 0;
}
