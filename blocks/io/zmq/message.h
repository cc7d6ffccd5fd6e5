// Encodes an outgoing message in any wire format, and counts the buffers that ZeroMQ references.
#ifndef BANDSAW_IO_ZMQ_MESSAGE_H
#define BANDSAW_IO_ZMQ_MESSAGE_H

#include "blocks/io/zmq/protocol.h"

#include <stdatomic.h>

// A message without its samples.
typedef struct saw_zmq_message {
    char topic[SAW_MAX_TOPIC_LENGTH + 1]; // empty for no topic frame
    saw_wire_header header;
    const char *frequencies; // a JSON array for a stream that is not split, or NULL
    bool has_tags;           // for SAW_WIRE_GNURADIO_TAGS
} saw_zmq_message;

typedef enum saw_zmq_ownership {
    SAW_ZMQ_COPY,
    SAW_ZMQ_ZERO_COPY, // the caller must not modify the samples until `zero_copy_count` is 0
    SAW_ZMQ_OWNED,     // the samples are from malloc, and the callee frees them, also on failure
} saw_zmq_ownership;

typedef struct saw_zmq_in_flight {
    atomic_size_t count, zero_copy_count; // buffers that ZeroMQ has not released
    int release_event;                    // an eventfd, written when `zero_copy_count` reaches 0
} saw_zmq_in_flight;

// Initialises `frame` with `samples`. Returns nonzero if out of memory.
int saw_zmq_init_frame(zmq_msg_t *frame, saw_zmq_in_flight *in_flight, saw_bytes samples,
                       saw_zmq_ownership ownership);

// Returns nonzero if out of memory. The caller closes `encoded` in either case.
int saw_zmq_encode_message(saw_zmq_frames *encoded, saw_zmq_in_flight *in_flight, saw_wire wire,
                           const saw_zmq_message *message, saw_bytes samples,
                           saw_zmq_ownership ownership);

#endif
