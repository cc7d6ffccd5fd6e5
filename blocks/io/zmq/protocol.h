// The parameters on which zmq_source and zmq_sink must agree.
#ifndef BANDSAW_IO_ZMQ_PROTOCOL_H
#define BANDSAW_IO_ZMQ_PROTOCOL_H

#include "blocks/formats/zmq_wire.h"
#include "blocks/util/zmq/frames.h"
#include "blocks/util/zmq/socket.h"

#include <glib.h>

_Static_assert((int)SAW_MAX_WIRE_FRAMES == SAW_ZMQ_MAX_FRAMES, "the frame limits must be equal");

// PUB and SUB, PUSH and PULL, REP and REQ
typedef enum saw_zmq_pattern { SAW_ZMQ_PUBLISH, SAW_ZMQ_PIPELINE, SAW_ZMQ_REQUEST } saw_zmq_pattern;

typedef struct saw_zmq_protocol {
    int pattern, wire; // saw_zmq_pattern, saw_wire
    const char *topic; // the only topic, or NULL
} saw_zmq_protocol;

// For a block whose state has the members `link` and `protocol`.
// clang-format off
#define SAW_ZMQ_STREAM_PARAMS(state, socket_choices, default_socket, default_bind)                 \
    SAW_ZMQ_ADDRESS_PARAM(state),                                                                  \
    {"socket", SAW_PARAM_CHOICE, offsetof(state, protocol.pattern), "socket type", default_socket, \
     .choices = (socket_choices)},                                                                 \
    {"wire", SAW_PARAM_CHOICE, offsetof(state, protocol.wire), "message format", "bandsaw",        \
     .choices = SAW_WIRE_CHOICES},                                                                 \
    {"bind", SAW_PARAM_BOOL, offsetof(state, link.binds),                                          \
     "listen at the address instead of connecting to it", default_bind},                           \
    SAW_ZMQ_KEY_PARAMS(state)
// clang-format on

static inline int saw_zmq_check_topic(saw_node *node, const char *topic) {
    if (topic && (!*topic || strlen(topic) > SAW_MAX_TOPIC_LENGTH)) {
        return saw_fail_param(node, "topic", "`topic` has %zu bytes; specify 1 to %d",
                              strlen(topic), SAW_MAX_TOPIC_LENGTH);
    }
    return 0;
}

// A GCompareDataFunc.
static inline int saw_zmq_compare_topics(const void *left, const void *right, void *unused) {
    (void)unused;
    return strcmp(left, right);
}

// Writes "ch/<name>/".
static inline void saw_zmq_format_channel_topic(char topic[SAW_MAX_TOPIC_LENGTH + 1],
                                                const char *name) {
    stpcpy(stpcpy(stpcpy(topic, "ch/"), name), "/");
}

#endif
