// The sending socket: tracks peers and subscriptions, blocks or drops when a queue is full, and
// drains the queues at the end of the stream.
#ifndef BANDSAW_IO_ZMQ_SENDER_H
#define BANDSAW_IO_ZMQ_SENDER_H

#include "blocks/io/zmq/message.h"

typedef struct saw_zmq_subscription {
    GList entry; // in `subscriptions`
    bool has_logged_rejection;
    char prefix[SAW_MAX_TOPIC_LENGTH + 1];
} saw_zmq_subscription;

typedef struct saw_zmq_sender {
    // Set by the sink.
    saw_zmq_socket *link;
    saw_zmq_protocol protocol;
    bool is_lossless, requires_peers;
    bool is_streaming; // the wait for the first subscribers is over

    saw_zmq_in_flight in_flight;
    void *socket;       // that messages are sent to: the link's, or the input of the reply queue
    void *queue_output; // of the reply queue
    pthread_t reply_thread;
    bool has_reply_thread, is_drained;

    GQueue subscriptions; // of saw_zmq_subscription, oldest first
    // Owns the subscriptions; NULL unless the sender is open. Peers choose the keys, and could make
    // them collide in a GHashTable.
    GTree *subscriptions_by_prefix;
    uint64_t change_count; // of peers and subscriptions
} saw_zmq_sender;

int saw_zmq_sender_open(saw_zmq_sender *sender, int queue_length);
// Processes new peers and subscriptions. Fails if `requires_peers` and the last one has left.
int saw_zmq_sender_update(saw_zmq_sender *sender);
// Waits for such a change until `deadline`, or only briefly if the graph is stopping.
int saw_zmq_sender_wait(saw_zmq_sender *sender, double deadline);
bool saw_zmq_is_subscribed(const saw_zmq_sender *sender, const char *topic);

// If `is_owned`, takes ownership of `samples`, which are from malloc. Otherwise ZeroMQ may
// reference them until saw_zmq_wait_for_release returns.
int saw_zmq_send_message(saw_zmq_sender *sender, const saw_zmq_message *message, saw_bytes samples,
                         bool is_owned);
int saw_zmq_wait_for_release(saw_zmq_sender *sender);
// Waits until the peers have received all messages.
int saw_zmq_sender_drain(saw_zmq_sender *sender);
// Discards the queued messages, and closes the link.
void saw_zmq_sender_close(saw_zmq_sender *sender);

#endif
