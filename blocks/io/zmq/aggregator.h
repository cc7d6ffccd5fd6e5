// Aggregates the samples of each topic into messages that amortise the cost of sending.
#ifndef BANDSAW_IO_ZMQ_AGGREGATOR_H
#define BANDSAW_IO_ZMQ_AGGREGATOR_H

#include "blocks/io/zmq/topic_state.h"

// Consecutive samples of one topic: part of one tile, or without tiles at most one message.
typedef struct saw_zmq_chunk {
    const uint8_t *data;
    uint64_t position;
    size_t frame_count;
} saw_zmq_chunk;

// Returns the `tile_frames` to request for a stream that is split into topics.
size_t saw_zmq_choose_tile_frames(const saw_stream *stream);
// Returns the maximum frame count of a message while `subscribed_count` topics are subscribed.
size_t saw_zmq_choose_message_frames(const saw_zmq_topics *topics, size_t subscribed_count);
// Returns the number of messages to queue per peer.
int saw_zmq_choose_queue_length(const saw_zmq_topics *topics);

// Describes the next message of `column`, and resets the topic's pending tags and gap flag.
saw_zmq_message saw_zmq_create_message(saw_zmq_topics *topics, size_t column, uint64_t start,
                                       int64_t time_ns);
// Sends or buffers the samples, except those of a closed squelch.
int saw_zmq_send_chunk(saw_zmq_topics *topics, size_t column, saw_zmq_chunk chunk);
// Sends all buffered samples.
int saw_zmq_flush_topics(saw_zmq_topics *topics);

#endif
