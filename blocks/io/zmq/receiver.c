#include "blocks/io/zmq/receiver.h"

#include "blocks/util/timeline.h"

#include <stdio.h>

// The queue is short, since the kernel and the sender also queue, and a message may be large.
enum { QUEUE_LENGTH = 32, ITEMS_PER_REQUEST = 1 << 18 };
static const double mismatch_timeout = 1.5, reconnect_timeout = 0.5; // seconds

static int open_socket(saw_zmq_receiver *receiver) {
    saw_zmq_socket *link = receiver->link;
    // A DEALER uses the protocol of REQ, but can repeat a request after the sender has restarted.
    static const int types[] = {ZMQ_SUB, ZMQ_PULL, ZMQ_DEALER};
    const char *topic = receiver->protocol.topic ? receiver->protocol.topic : "";
    if (saw_zmq_socket_open(link, types[receiver->protocol.pattern], QUEUE_LENGTH)) {
        return -1;
    }
    if (receiver->protocol.pattern == SAW_ZMQ_PUBLISH &&
        zmq_setsockopt(link->socket, ZMQ_SUBSCRIBE, topic, strlen(topic))) {
        return saw_zmq_socket_fail(link, "subscribe at");
    }
    return 0;
}

int saw_zmq_receiver_open(saw_zmq_receiver *receiver) {
    receiver->mismatch_deadline = receiver->sender_loss_time = INFINITY;
    return open_socket(receiver);
}

// A topic is untrusted input, and error messages print it to the terminal.
static void sanitise_topic(char text[SAW_MAX_TOPIC_LENGTH + 1], saw_bytes topic) {
    const size_t length = MIN(topic.size, SAW_MAX_TOPIC_LENGTH);
    for (size_t i = 0; i < length; i++) {
        text[i] = (char)(g_ascii_isprint(topic.data[i]) ? topic.data[i] : '?');
    }
    text[length] = 0;
}

// ZeroMQ matches by prefix, which would mix ch10 into ch1. Only a trailing slash may be omitted.
static bool matches_topic(const char *requested_topic, saw_bytes topic) {
    const size_t length = strlen(requested_topic);
    return (topic.size == length || (topic.size == length + 1 && topic.data[length] == '/')) &&
           !memcmp(topic.data, requested_topic, length);
}

// Returns NULL, or an error message.
static const char *validate_message(const saw_zmq_receiver *receiver,
                                    const saw_wire_message *message) {
    static const char *const wire_errors[] = {
        "the message has a JSON header; set `wire` to bandsaw",
        "the message has no header, as from GNU Radio without tags; set `wire` to gnuradio",
        "the message has GNU Radio's tag header; set `wire` to gnuradio-tags",
    };
    if (message->wire != (saw_wire)receiver->protocol.wire) {
        return wire_errors[message->wire];
    }
    saw_stream stream = {.type = receiver->type, .width = receiver->width};
    if (message->wire == SAW_WIRE_BANDSAW) {
        const saw_stream declared = {.type = message->header.type,
                                     .width = MAX(message->header.channel_count, 1)};
        if ((stream.type && stream.type != declared.type) ||
            (stream.width && stream.width != declared.width)) {
            return "the header's datatype or channels differs from the stream's; check `format` "
                   "and `channels`";
        }
        stream = declared;
    }
    if (message->samples.size % saw_get_frame_bytes(&stream)) {
        return "the size is not a multiple of the frame size; check `format` and `channels`";
    }
    return NULL;
}

static void reject_message(saw_zmq_receiver *receiver, const char *error, size_t bytes) {
    saw_increment_counter(receiver->link->node, "malformed_messages", 1);
    if (receiver->first_error) {
        return;
    }
    saw_label size = {""};
    if (bytes) {
        (void)snprintf(size.text, sizeof size.text, " of %zu bytes", bytes);
    }
    saw_log(receiver->link->node, SAW_LOG_WARNING, "skipped a malformed message%s: %s", size.text,
            error);
    receiver->first_error = error;
    if (!receiver->has_received) {
        receiver->mismatch_deadline = saw_get_monotonic_time() + mismatch_timeout;
    }
}

int saw_zmq_check_mismatch(const saw_zmq_receiver *receiver) {
    if (receiver->has_received || !receiver->first_error) {
        return 0;
    }
    return saw_fail(receiver->link->node, "all messages from %s are malformed: %s",
                    receiver->link->endpoint, receiver->first_error);
}

// A retune renames the only topic, but the sample index then continues.
static int track_topic(saw_zmq_receiver *receiver, const saw_wire_message *message) {
    char topic[SAW_MAX_TOPIC_LENGTH + 1];
    sanitise_topic(topic, message->topic);
    const bool is_continuation =
        message->wire != SAW_WIRE_GNURADIO && message->header.start >= receiver->next_index;
    const bool is_other_topic =
        receiver->has_received && strcmp(topic, receiver->topic) != 0 && !is_continuation;
    if (!receiver->protocol.topic && (is_other_topic || message->header.topic_count > 1)) {
        return saw_fail(receiver->link->node,
                        "%s has several topics, such as %s; select one with `topic` or `channel`, "
                        "or set split to false in the sender",
                        receiver->link->endpoint, topic);
    }
    memcpy(receiver->topic, topic, sizeof topic);
    return 0;
}

// Returns 1 if `received` is a valid message of the topic, 0 if it is skipped, or -1.
static int accept_message(saw_zmq_receiver *receiver, size_t frame_count) {
    saw_bytes frames[SAW_MAX_WIRE_FRAMES] = {0};
    for (size_t i = 0; i < receiver->received.count; i++) {
        frames[i] = saw_zmq_get_bytes(&receiver->received.frames[i]);
    }
    const saw_bytes last_frame = frames[receiver->received.count - 1];
    if (frame_count == 1 && last_frame.size == 0) {
        return 0;
    }
    saw_wire_message message;
    const char *error = saw_parse_wire_message(frames, frame_count, &message);
    if (!error && receiver->protocol.topic &&
        !matches_topic(receiver->protocol.topic, message.topic)) {
        sanitise_topic(receiver->ignored_topic, message.topic);
        return 0;
    }
    if (error || (error = validate_message(receiver, &message))) {
        reject_message(receiver, error, last_frame.size);
        return 0;
    }
    if (track_topic(receiver, &message)) {
        return -1;
    }
    if (message.wire == SAW_WIRE_BANDSAW) {
        receiver->type = message.header.type;
        receiver->width = MAX(message.header.channel_count, 1);
    }
    receiver->next_index =
        message.header.start +
        message.samples.size / (receiver->width * saw_sample_bytes(receiver->type));
    receiver->message = message;
    receiver->has_received = true;
    receiver->is_truncated = message.header.is_end && message.header.is_aborted;
    receiver->mismatch_deadline = INFINITY;
    return 1;
}

static int send_request(const saw_zmq_receiver *receiver) {
    const uint32_t item_count = GUINT32_TO_LE(ITEMS_PER_REQUEST);
    void *socket = receiver->link->socket;
    const bool is_sent = zmq_send(socket, "", 0, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
                         zmq_send(socket, &item_count, sizeof item_count, ZMQ_DONTWAIT) >= 0;
    return is_sent || errno == EAGAIN ? 0 : -1; // EAGAIN: no peer; a handshake triggers a request
}

// Returns the frame count, or -1 with errno set.
static int try_receive_frames(saw_zmq_receiver *receiver) {
    void *socket = receiver->link->socket;
    if (receiver->protocol.pattern != SAW_ZMQ_REQUEST) {
        return saw_zmq_receive_frames(socket, &receiver->received, ZMQ_DONTWAIT);
    }
    char delimiter;
    if (zmq_recv(socket, &delimiter, 0, ZMQ_DONTWAIT) < 0) {
        return -1;
    }
    const int frame_count = saw_zmq_receive_frames(socket, &receiver->received, ZMQ_DONTWAIT);
    return send_request(receiver) ? -1 : frame_count;
}

// Requires an empty receive queue.
static int maintain_connection(saw_zmq_receiver *receiver) {
    saw_zmq_socket *link = receiver->link;
    for (; receiver->protocol.pattern == SAW_ZMQ_REQUEST &&
           receiver->initial_request_count < link->handshake_count;
         receiver->initial_request_count++) {
        if (send_request(receiver)) {
            return saw_zmq_socket_fail(link, "send a request to");
        }
    }
    if (link->peer_count) {
        receiver->sender_loss_time = INFINITY;
    } else if (receiver->has_received && receiver->message.header.is_lossless &&
               isinf(receiver->sender_loss_time)) {
        receiver->sender_loss_time = saw_get_monotonic_time();
    }
    receiver->is_truncated =
        saw_get_monotonic_time() > receiver->sender_loss_time + reconnect_timeout;
    // After an oversized message or a rejected handshake, ZeroMQ never reconnects the socket.
    if (!link->disconnect_time ||
        saw_get_monotonic_time() < link->disconnect_time + reconnect_timeout) {
        return 0;
    }
    link->disconnect_time = 0;
    if (!link->has_failed_handshake) {
        reject_message(receiver,
                       "the message exceeds 64 MiB, or the peer's type does not match `socket`", 0);
    }
    saw_zmq_socket_close(link);
    return open_socket(receiver);
}

static int poll_socket(saw_zmq_receiver *receiver, double deadline) {
    saw_zmq_socket *link = receiver->link;
    if (maintain_connection(receiver)) {
        return -1;
    }
    if (receiver->is_truncated) {
        return 0;
    }
    const double maintenance_deadline =
        reconnect_timeout +
        fmin(receiver->sender_loss_time, link->disconnect_time ? link->disconnect_time : INFINITY);
    zmq_pollitem_t items[] = {
        {link->monitor, .events = ZMQ_POLLIN},
        {link->socket, .events = ZMQ_POLLIN},
        {.fd = saw_get_stop_descriptor(link->node), .events = ZMQ_POLLIN},
    };
    if (zmq_poll(items, 3, saw_get_milliseconds_until(fmin(deadline, maintenance_deadline))) < 0 &&
        errno != EINTR) {
        return saw_zmq_socket_fail(link, "wait at");
    }
    if (items[0].revents) {
        saw_zmq_socket_process_events(link);
    }
    return 0;
}

int saw_zmq_receive_message(saw_zmq_receiver *receiver, double deadline) {
    while (!saw_is_stopping(receiver->link->node) && !receiver->is_truncated) {
        const int frame_count = try_receive_frames(receiver);
        if (frame_count < 0 && errno != EAGAIN && errno != EINTR) {
            return saw_zmq_socket_fail(receiver->link, "receive from");
        }
        const int status = frame_count > 0 ? accept_message(receiver, (size_t)frame_count) : 0;
        if (status) {
            return status;
        }
        const double now = saw_get_monotonic_time();
        if (now >= receiver->mismatch_deadline) {
            return saw_zmq_check_mismatch(receiver);
        }
        if (now >= deadline) {
            return 0;
        }
        if (frame_count < 0 && poll_socket(receiver, fmin(deadline, receiver->mismatch_deadline))) {
            return -1;
        }
    }
    return 0;
}

void saw_zmq_receiver_close(saw_zmq_receiver *receiver) {
    saw_zmq_close_frames(&receiver->received);
    if (receiver->link) {
        saw_zmq_socket_close(receiver->link);
    }
}
