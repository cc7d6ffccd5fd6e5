// CURVE encryption for a ZeroMQ socket. The end that binds is the server.
#ifndef BANDSAW_UTIL_ZMQ_CURVE_H
#define BANDSAW_UTIL_ZMQ_CURVE_H

#include <bandsaw/block.h>

#include <pthread.h>
#include <zmq.h>

typedef struct saw_curve_key {
    uint8_t bytes[32];
} saw_curve_key;

typedef struct saw_zmq_curve {
    bool is_enabled, is_server;
    saw_curve_key secret_key, *trusted_keys;
    size_t trusted_count;
    void *zap_socket; // receives ZeroMQ's requests to authenticate a client
    pthread_t zap_thread;
} saw_zmq_curve;

// Reads the files of the parameters `key` and `peer_keys`; if both are NULL, CURVE is disabled.
int saw_zmq_curve_load(saw_zmq_curve *curve, saw_node *node, const char *key_file,
                       const char *peer_keys_file, bool is_server);
// Call before binding or connecting. On failure, returns nonzero with errno set.
int saw_zmq_curve_apply(saw_zmq_curve *curve, void *context, void *socket);
// Call after the context has been terminated.
void saw_zmq_curve_release(saw_zmq_curve *curve);

static inline int saw_zmq_set_option(void *socket, int option, int value) {
    return zmq_setsockopt(socket, option, &value, sizeof value);
}

#endif
