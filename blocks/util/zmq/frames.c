#include "blocks/util/zmq/frames.h"

// ZeroMQ accepts a message with its first frame, so later frames can fail only with EINTR.
int saw_zmq_send_frames(void *socket, saw_zmq_frames *message, int flags) {
    for (size_t i = 0; i < message->count; i++) {
        while (zmq_msg_send(&message->frames[i], socket,
                            flags | (i + 1 < message->count ? ZMQ_SNDMORE : 0)) < 0) {
            if (errno != EINTR) {
                return -1;
            }
        }
    }
    return 0;
}

int saw_zmq_receive_frames(void *socket, saw_zmq_frames *message, int flags) {
    saw_zmq_close_frames(message);
    for (int frame_count = 1;; frame_count++) {
        if (message->count < SAW_ZMQ_MAX_FRAMES) {
            zmq_msg_init(&message->frames[message->count++]);
        }
        zmq_msg_t *frame = &message->frames[message->count - 1];
        while (zmq_msg_recv(frame, socket, flags) < 0) {
            if (errno != EINTR) {
                return -1;
            }
        }
        if (!zmq_msg_more(frame)) {
            return frame_count;
        }
    }
}

void saw_zmq_close_frames(saw_zmq_frames *message) {
    while (message->count) {
        zmq_msg_close(&message->frames[--message->count]);
    }
}
