// A UDP socket that receives datagrams in batches, with the kernel's receive timestamps.
#ifndef BANDSAW_IO_VITA49_SOCKET_H
#define BANDSAW_IO_VITA49_SOCKET_H

#include "blocks/formats/vita49/reorder_buffer.h"
#include "blocks/util/socket.h"

enum {
    SAW_VITA_BATCH_SIZE = 64,
    SAW_VITA_SLOT_BYTES = 65536 + 64, // holds any datagram; the 64 avoid cache set aliasing
};

// Times are in seconds on CLOCK_MONOTONIC.
typedef struct saw_vita_socket {
    saw_node *node;
    int descriptor;
    double clock_offset; // CLOCK_MONOTONIC - CLOCK_REALTIME
    double last_arrival_time;
    double drain_time; // all datagrams that arrived before it have been received
} saw_vita_socket;

int saw_vita_open_socket(saw_vita_socket *receiver, saw_node *node, saw_net_address address);
// Logs a warning if the receive buffer is too small for `byte_rate`.
void saw_vita_check_socket_buffer(const saw_vita_socket *receiver, double byte_rate);
// Receives up to `max_count` <= SAW_VITA_BATCH_SIZE datagrams into `slots` without blocking, and
// sets their `arrival_time` and `sizes`. Returns the count, or -1 on failure.
int saw_vita_receive_batch(saw_vita_socket *receiver, saw_vita_slot *const *slots, size_t max_count,
                           size_t *sizes);

#endif
