#include "blocks/io/zmq/message.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

// ZeroMQ calls this function and the next from its I/O thread.
static void free_samples(void *samples, void *context) {
    saw_zmq_in_flight *in_flight = context;
    free(samples);
    in_flight->count--;
}

static void release_zero_copy_samples(void *samples, void *context) {
    (void)samples;
    saw_zmq_in_flight *in_flight = context;
    in_flight->count--;
    if (--in_flight->zero_copy_count == 0) {
        (void)eventfd_write(in_flight->release_event, 1); // fails only if already readable
    }
}

static saw_bytes concatenate_bytes(saw_bytes head, saw_bytes tail) {
    uint8_t *result = malloc(head.size + tail.size);
    if (result) {
        memcpy(mempcpy(result, head.data, head.size), tail.data, tail.size);
    }
    return (saw_bytes){result, head.size + tail.size};
}

int saw_zmq_init_frame(zmq_msg_t *frame, saw_zmq_in_flight *in_flight, saw_bytes samples,
                       saw_zmq_ownership ownership) {
    zmq_msg_init(frame);
    if (samples.size == 0) {
        return 0;
    }
    if (ownership == SAW_ZMQ_COPY) {
        samples = concatenate_bytes(samples, (saw_bytes){samples.data, 0});
    }
    if (!samples.data) {
        return -1;
    }
    zmq_free_fn *release =
        ownership == SAW_ZMQ_ZERO_COPY ? release_zero_copy_samples : free_samples;
    in_flight->count++;
    in_flight->zero_copy_count += ownership == SAW_ZMQ_ZERO_COPY;
    if (!zmq_msg_init_data(frame, (void *)samples.data, samples.size, release, in_flight)) {
        return 0;
    }
    release((void *)samples.data, in_flight);
    zmq_msg_init(frame);
    return -1;
}

static int append_text_frame(saw_zmq_frames *encoded, const char *text, size_t length) {
    zmq_msg_t *frame = &encoded->frames[encoded->count];
    if (zmq_msg_init_size(frame, length)) {
        return -1;
    }
    memcpy(zmq_msg_data(frame), text, length);
    encoded->count++;
    return 0;
}

static int append_json_frame(saw_zmq_frames *encoded, const saw_zmq_message *message) {
    char *text = malloc(SAW_MAX_WIRE_HEADER_BYTES +
                        (message->frequencies ? strlen(message->frequencies) : 0));
    const bool has_failed = !text || append_text_frame(encoded, text,
                                                       saw_write_wire_header(text, &message->header,
                                                                             message->frequencies));
    free(text);
    return has_failed;
}

static saw_bytes prepend_tag_header(const saw_zmq_message *message, saw_bytes samples) {
    const saw_wire_header *header = &message->header;
    const saw_radio_tags tags = {header->rate, header->frequency, header->time_ns};
    uint8_t head[SAW_MAX_TAG_HEADER_BYTES];
    const size_t size =
        saw_write_tag_header(head, header->start, message->has_tags ? tags : SAW_NO_RADIO_TAGS);
    return concatenate_bytes((saw_bytes){head, size}, samples);
}

int saw_zmq_encode_message(saw_zmq_frames *encoded, saw_zmq_in_flight *in_flight, saw_wire wire,
                           const saw_zmq_message *message, saw_bytes samples,
                           saw_zmq_ownership ownership) {
    encoded->count = 0;
    const bool has_failed =
        (*message->topic && append_text_frame(encoded, message->topic, strlen(message->topic))) ||
        (wire == SAW_WIRE_BANDSAW && append_json_frame(encoded, message));
    if (wire == SAW_WIRE_GNURADIO_TAGS) {
        const saw_bytes result = prepend_tag_header(message, samples);
        if (ownership == SAW_ZMQ_OWNED) {
            free((void *)samples.data);
        }
        samples = result;
        ownership = SAW_ZMQ_OWNED;
    }
    return saw_zmq_init_frame(&encoded->frames[encoded->count++], in_flight, samples, ownership) ||
           has_failed;
}
