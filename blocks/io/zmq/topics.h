// Names the topics of a stream, matches them with the subscriptions, and sends their segments.
#ifndef BANDSAW_IO_ZMQ_TOPICS_H
#define BANDSAW_IO_ZMQ_TOPICS_H

#include "blocks/io/zmq/topic_state.h"

#include <bandsaw/sink.h>

int saw_zmq_topics_start(saw_zmq_topics *topics, saw_node *node);
// Applies changes of the subscriptions.
int saw_zmq_topics_update(saw_zmq_topics *topics);
int saw_zmq_send_segment(saw_zmq_topics *topics, const saw_span *span, const saw_segment *segment);
// Ensures that the topic `name` gets an end message, even if no column has that name at the end.
void saw_zmq_queue_end_message(saw_zmq_topics *topics, const char *name, double frequency);
// Sends the buffered samples, and the end message of each topic.
int saw_zmq_topics_finish(saw_zmq_topics *topics);
void saw_zmq_topics_free(saw_zmq_topics *topics);

#endif
