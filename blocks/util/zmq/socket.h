// A ZeroMQ socket at the parameter `address`, with its CURVE keys and its connection state.
#ifndef BANDSAW_UTIL_ZMQ_SOCKET_H
#define BANDSAW_UTIL_ZMQ_SOCKET_H

#include "blocks/util/zmq/curve.h"

enum { SAW_ZMQ_MAX_PEERS = 1024, SAW_ZMQ_MAX_MESSAGE_BYTES = 64 << 20 };

typedef struct saw_zmq_socket {
    // Set by the block.
    const char *address, *key_file, *peer_keys_file;
    bool binds;
    size_t max_message_bytes; // bytes per received frame; 0 for the default of the socket type

    saw_node *node;
    const char *endpoint; // `address` in ZeroMQ's syntax
    bool is_exposed;      // reachable from other hosts
    saw_zmq_curve curve;
    void *context, *socket, *monitor;

    // Updated from the events of `monitor`.
    int connections[SAW_ZMQ_MAX_PEERS]; // descriptors
    size_t connection_count;
    size_t peer_count;        // connections that have completed the handshake
    uint64_t handshake_count; // successful handshakes so far
    double disconnect_time;   // of a connection that ZeroMQ has not retried since, or 0
    bool has_failed_handshake;
} saw_zmq_socket;

// For a block whose state has the member `link`.
// clang-format off
#define SAW_ZMQ_ADDRESS_PARAM(state)                                                               \
    {"address", SAW_PARAM_STRING, offsetof(state, link.address),                                   \
     "tcp://HOST:PORT, ipc://PATH, or a port on loopback", .required = true}
#define SAW_ZMQ_KEY_PARAMS(state)                                                                  \
    {"key", SAW_PARAM_PATH, offsetof(state, link.key_file),                                        \
     "file with the local secret CURVE key"},                                                      \
    {"peer_keys", SAW_PARAM_PATH, offsetof(state, link.peer_keys_file),                            \
     "file with the public CURVE key of each trusted peer"}
// clang-format on

// Validates the address and reads the keys. Opens no socket.
int saw_zmq_socket_configure(saw_zmq_socket *link, saw_node *node);
// Binds or connects a socket of ZeroMQ's `type` that queues `queue_length` messages per peer.
int saw_zmq_socket_open(saw_zmq_socket *link, int type, int queue_length);
// Processes the pending connection events. Call it when `monitor` is readable.
void saw_zmq_socket_process_events(saw_zmq_socket *link);
// Returns true if the kernel's send queue of each connection is empty.
bool saw_zmq_socket_is_flushed(const saw_zmq_socket *link);
// Records "cannot <action> <endpoint>" with errno as the graph's error, and returns -1.
int saw_zmq_socket_fail(const saw_zmq_socket *link, const char *action);
void saw_zmq_socket_close(saw_zmq_socket *link);

#endif
