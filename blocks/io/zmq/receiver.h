// The receiving socket: returns the valid messages of one topic, and counts the malformed ones.
#ifndef BANDSAW_IO_ZMQ_RECEIVER_H
#define BANDSAW_IO_ZMQ_RECEIVER_H

#include "blocks/io/zmq/protocol.h"

typedef struct saw_zmq_receiver {
    // Set by the source. If `type` or `width` is 0, the first JSON header supplies it.
    saw_zmq_socket *link;
    saw_zmq_protocol protocol;
    saw_type type;
    size_t width;

    saw_zmq_frames received;
    saw_wire_message message; // valid until the next call of saw_zmq_receive_message
    bool has_received;        // a valid message
    char topic[SAW_MAX_TOPIC_LENGTH + 1];
    char ignored_topic[SAW_MAX_TOPIC_LENGTH + 1]; // the latest that differed from `protocol.topic`
    uint64_t next_index;                          // the expected `start` of the next message

    const char *first_error;  // why the first malformed message was rejected
    double mismatch_deadline; // the run fails if only malformed messages have arrived by then
    double sender_loss_time;  // when a lossless sender disconnected, or INFINITY
    bool is_truncated;        // the sender has failed or disconnected before the end of the stream
    uint64_t initial_request_count; // a REQ socket sends one after each handshake
} saw_zmq_receiver;

int saw_zmq_receiver_open(saw_zmq_receiver *receiver);
// Returns 1 with `message` set, 0 at `deadline` or on a stop, or -1.
int saw_zmq_receive_message(saw_zmq_receiver *receiver, double deadline);
// Fails if messages have arrived and all were malformed.
int saw_zmq_check_mismatch(const saw_zmq_receiver *receiver);
void saw_zmq_receiver_close(saw_zmq_receiver *receiver);

#endif
