// Channels on demand: requests the subscribed channels from an upstream channel allocator.
#ifndef BANDSAW_IO_ZMQ_CHANNEL_REQUESTS_H
#define BANDSAW_IO_ZMQ_CHANNEL_REQUESTS_H

#include "blocks/io/zmq/topics.h"

#include <bandsaw/metadata.h>

typedef struct saw_zmq_channel_requests {
    const saw_channel_allocator *allocator; // if NULL, the functions below do nothing
    char *list;                             // the latest value of its parameter; from g_malloc
    size_t channel_count;                   // in `list`
    // The sender's and the barrier's values when `list` was built.
    uint64_t change_count;
    double frequency_offset;
} saw_zmq_channel_requests;

// For configure(): makes `node` the controller of `allocator`.
int saw_zmq_attach_allocator(saw_zmq_channel_requests *requests, saw_node *node);
// The oldest subscriptions take precedence.
void saw_zmq_update_channel_requests(saw_zmq_channel_requests *requests,
                                     const saw_zmq_topics *topics);
// Queues an end message for each subscribed channel, including those that were never allocated.
void saw_zmq_finish_channel_requests(const saw_zmq_channel_requests *requests,
                                     saw_zmq_topics *topics);

#endif
