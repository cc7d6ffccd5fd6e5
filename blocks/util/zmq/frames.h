// Sends and receives the frames of a multipart ZeroMQ message.
#ifndef BANDSAW_UTIL_ZMQ_FRAMES_H
#define BANDSAW_UTIL_ZMQ_FRAMES_H

#include "blocks/util/byte_reader.h"

#include <zmq.h>

enum { SAW_ZMQ_MAX_FRAMES = 3 };

typedef struct saw_zmq_frames {
    zmq_msg_t frames[SAW_ZMQ_MAX_FRAMES];
    size_t count;
} saw_zmq_frames;

// Sends all frames, or sends none and returns -1 with errno set.
int saw_zmq_send_frames(void *socket, saw_zmq_frames *message, int flags);
// Returns the message's frame count, or -1 with errno set. Excess frames overwrite the last one.
int saw_zmq_receive_frames(void *socket, saw_zmq_frames *message, int flags);
void saw_zmq_close_frames(saw_zmq_frames *message);

static inline saw_bytes saw_zmq_get_bytes(zmq_msg_t *frame) {
    return (saw_bytes){zmq_msg_data(frame), zmq_msg_size(frame)};
}

#endif
