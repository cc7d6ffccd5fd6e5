#include "blocks/io/zmq/sender.h"

#include "blocks/util/timeline.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    POLL_TIMEOUT_MS = 50,           // between deadline checks under back pressure
    MIN_ZERO_COPY_BYTES = 32 << 10, // below this, a copy costs less than waiting for the release
    LINGER_MS = 200,                // for ZeroMQ's I/O thread to finish its current write
};
static const double live_drain_timeout = 1; // seconds

// Replies -----------------------------------------------------------------------------------------
// Requests arrive independently of work(), so a thread serves them from a queue of messages.

static const char queue_endpoint[] = "inproc://replies";

typedef struct queued_message {
    saw_zmq_frames frames; // a saw_zmq_message, its samples, and optionally its frequencies
    saw_zmq_message message;
    saw_bytes samples; // not yet sent
} queued_message;

// A request of 4 bytes holds the maximum item count. Any other request sets no limit.
static size_t parse_requested_count(zmq_msg_t *request) {
    saw_byte_reader reader = {saw_zmq_get_bytes(request)};
    return reader.remaining.size == 4 ? saw_read_little_endian(&reader, 4) : UINT32_MAX;
}

static int send_reply(saw_zmq_sender *sender, queued_message *queued, size_t max_item_count) {
    if (!queued->frames.count) {
        if (saw_zmq_receive_frames(sender->queue_output, &queued->frames, 0) < 0) {
            return -1;
        }
        memcpy(&queued->message, zmq_msg_data(&queued->frames.frames[0]), sizeof queued->message);
        queued->samples = saw_zmq_get_bytes(&queued->frames.frames[1]);
        if (queued->message.frequencies) {
            queued->message.frequencies = zmq_msg_data(&queued->frames.frames[2]);
        }
    }
    saw_wire_header *header = &queued->message.header;
    const size_t item_bytes = saw_sample_bytes(header->type) * MAX(header->channel_count, 1);
    const size_t item_count = MIN(queued->samples.size / item_bytes, max_item_count);
    const saw_bytes reply_samples = {queued->samples.data, item_count * item_bytes};
    saw_zmq_message message = queued->message;
    message.header.is_end &= reply_samples.size == queued->samples.size;
    saw_zmq_frames encoded;
    const bool has_failed =
        saw_zmq_encode_message(&encoded, &sender->in_flight, (saw_wire)sender->protocol.wire,
                               &message, reply_samples, SAW_ZMQ_COPY) ||
        saw_zmq_send_frames(sender->link->socket, &encoded, 0);
    saw_zmq_close_frames(&encoded);

    header->time_ns =
        saw_get_timeline_time((saw_timeline){header->rate, 0, header->time_ns}, item_count);
    header->start += item_count;
    queued->message.has_tags &= item_count == 0;
    queued->samples = (saw_bytes){reply_samples.data + reply_samples.size,
                                  queued->samples.size - reply_samples.size};
    if (queued->samples.size == 0) {
        saw_zmq_close_frames(&queued->frames);
    }
    return has_failed;
}

static void *run_reply_thread(void *argument) {
    saw_zmq_sender *sender = argument;
    saw_zmq_frames request = {0};
    queued_message queued = {0};
    while (saw_zmq_receive_frames(sender->link->socket, &request, 0) >= 0 &&
           !send_reply(sender, &queued, parse_requested_count(&request.frames[0]))) {
    }
    if (errno != ETERM) {
        saw_zmq_socket_fail(sender->link, "reply at");
    }
    saw_zmq_close_frames(&request);
    saw_zmq_close_frames(&queued.frames);
    return NULL;
}

static int start_reply_thread(saw_zmq_sender *sender, int queue_length) {
    void *context = sender->link->context;
    sender->socket = zmq_socket(context, ZMQ_PUSH);
    sender->queue_output = sender->socket ? zmq_socket(context, ZMQ_PULL) : NULL;
    if (!sender->queue_output || saw_zmq_set_option(sender->socket, ZMQ_SNDHWM, queue_length) ||
        saw_zmq_set_option(sender->socket, ZMQ_LINGER, 0) ||
        saw_zmq_set_option(sender->queue_output, ZMQ_RCVHWM, 1) ||
        zmq_bind(sender->queue_output, queue_endpoint) ||
        zmq_connect(sender->socket, queue_endpoint)) {
        return -1;
    }
    errno = pthread_create(&sender->reply_thread, NULL, run_reply_thread, sender);
    sender->has_reply_thread = errno == 0;
    return errno;
}

// Even a message without samples counts as in flight, since SIOCOUTQ does not cover this queue.
static int encode_for_reply_queue(saw_zmq_sender *sender, saw_zmq_frames *encoded,
                                  const saw_zmq_message *message, saw_bytes samples,
                                  saw_zmq_ownership ownership) {
    encoded->count = message->frequencies ? 3 : 2;
    const saw_bytes description = {(const uint8_t *)message, sizeof *message};
    bool has_failed =
        saw_zmq_init_frame(&encoded->frames[0], &sender->in_flight, description, SAW_ZMQ_COPY);
    if (message->frequencies) {
        const saw_bytes list = {(const uint8_t *)message->frequencies,
                                strlen(message->frequencies) + 1};
        has_failed |=
            saw_zmq_init_frame(&encoded->frames[2], &sender->in_flight, list, SAW_ZMQ_COPY);
    }
    return saw_zmq_init_frame(&encoded->frames[1], &sender->in_flight, samples, ownership) ||
           has_failed;
}

// Peers -------------------------------------------------------------------------------------------

int saw_zmq_sender_open(saw_zmq_sender *sender, int queue_length) {
    static const int types[] = {ZMQ_XPUB, ZMQ_PUSH, ZMQ_REP};
    saw_zmq_socket *link = sender->link;
    sender->subscriptions_by_prefix = g_tree_new_full(saw_zmq_compare_topics, NULL, NULL, g_free);
    sender->in_flight.release_event = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (sender->in_flight.release_event < 0) {
        return saw_zmq_socket_fail(link, "create a socket for");
    }
    if (saw_zmq_socket_open(link, types[sender->protocol.pattern], queue_length)) {
        return -1;
    }
    sender->socket = link->socket;
    if ((sender->protocol.pattern == SAW_ZMQ_REQUEST && start_reply_thread(sender, queue_length)) ||
        (sender->protocol.pattern == SAW_ZMQ_PUBLISH &&
         saw_zmq_set_option(link->socket, ZMQ_XPUB_NODROP, sender->is_lossless)) ||
        saw_zmq_set_option(sender->socket, ZMQ_SNDTIMEO,
                           sender->is_lossless ? POLL_TIMEOUT_MS : 0)) {
        return saw_zmq_socket_fail(link, "create a socket for");
    }
    return 0;
}

// A repeated subscription keeps its position in the order.
static void add_subscription(saw_zmq_sender *sender, const char *prefix) {
    saw_zmq_subscription *subscription = g_tree_lookup(sender->subscriptions_by_prefix, prefix);
    if (!subscription) {
        subscription = g_new0(saw_zmq_subscription, 1);
        subscription->entry.data = subscription;
        g_strlcpy(subscription->prefix, prefix, sizeof subscription->prefix);
        g_queue_push_tail_link(&sender->subscriptions, &subscription->entry);
        g_tree_insert(sender->subscriptions_by_prefix, subscription->prefix, subscription);
    }
    subscription->has_logged_rejection = false;
}

static void remove_subscription(saw_zmq_sender *sender, const char *prefix) {
    saw_zmq_subscription *subscription = g_tree_lookup(sender->subscriptions_by_prefix, prefix);
    if (subscription) {
        g_queue_unlink(&sender->subscriptions, &subscription->entry);
        g_tree_remove(sender->subscriptions_by_prefix, prefix);
    }
}

// ZeroMQ reports every subscription, but an unsubscription only for the last peer that had it.
static int read_subscriptions(saw_zmq_sender *sender) {
    char text[1 + SAW_MAX_TOPIC_LENGTH + 1];
    for (int size; (size = zmq_recv(sender->socket, text, sizeof text, ZMQ_DONTWAIT)) >= 0;) {
        if (size < 1 || size >= (int)sizeof text || memchr(text + 1, 0, (size_t)size - 1)) {
            continue; // it can match no topic
        }
        text[size] = 0;
        sender->change_count++;
        if (text[0] == 0) {
            remove_subscription(sender, text + 1);
        } else if (text[0] == 1) {
            add_subscription(sender, text + 1);
        }
    }
    return errno == EAGAIN || errno == EINTR ? 0 : saw_zmq_socket_fail(sender->link, "receive at");
}

static int abort_delivery(saw_zmq_sender *sender, const char *reason) {
    saw_fail(sender->link->node, "samples are undelivered at %s: %s", sender->link->endpoint,
             reason);
    saw_zmq_sender_close(sender);
    return -1;
}

static int update_peers(saw_zmq_sender *sender, bool has_pending_samples) {
    saw_zmq_socket *link = sender->link;
    const uint64_t previous_handshake_count = link->handshake_count;
    saw_zmq_socket_process_events(link);
    sender->change_count += link->handshake_count - previous_handshake_count;
    // Checked first, since the next use of the socket discards the queue of a disconnected peer.
    if (sender->requires_peers && sender->is_streaming && !link->peer_count &&
        has_pending_samples) {
        return abort_delivery(sender,
                              "the last receiver disconnected before the end of the stream");
    }
    if (sender->protocol.pattern == SAW_ZMQ_PUBLISH) {
        return read_subscriptions(sender);
    }
    // Reading ZMQ_EVENTS makes the socket process its pending commands.
    int events;
    size_t size = sizeof events;
    if (zmq_getsockopt(sender->socket, ZMQ_EVENTS, &events, &size) && errno != EINTR) {
        return saw_zmq_socket_fail(link, "send to");
    }
    return 0;
}

int saw_zmq_sender_update(saw_zmq_sender *sender) {
    return sender->socket ? update_peers(sender, true) : -1;
}

static int poll_events(saw_zmq_sender *sender, int timeout_ms, bool includes_subscriptions) {
    saw_zmq_socket *link = sender->link;
    const bool is_stopping = saw_is_stopping(link->node);
    zmq_pollitem_t items[] = {
        {link->monitor, .events = ZMQ_POLLIN},
        {.fd = sender->in_flight.release_event, .events = ZMQ_POLLIN},
        {.fd = saw_get_stop_descriptor(link->node), .events = is_stopping ? 0 : ZMQ_POLLIN},
        {sender->socket, .events = ZMQ_POLLIN},
    };
    if (is_stopping && (timeout_ms < 0 || timeout_ms > POLL_TIMEOUT_MS)) {
        timeout_ms = POLL_TIMEOUT_MS;
    }
    if (zmq_poll(items, 3 + includes_subscriptions, timeout_ms) < 0 && errno != EINTR) {
        return saw_zmq_socket_fail(link, "wait at");
    }
    eventfd_t event_count;
    if (items[1].revents && eventfd_read(sender->in_flight.release_event, &event_count)) {
        return saw_zmq_socket_fail(link, "wait at");
    }
    return 0;
}

int saw_zmq_sender_wait(saw_zmq_sender *sender, double deadline) {
    return poll_events(sender, saw_get_milliseconds_until(deadline), true)
               ? -1
               : update_peers(sender, true);
}

bool saw_zmq_is_subscribed(const saw_zmq_sender *sender, const char *topic) {
    if (sender->protocol.pattern != SAW_ZMQ_PUBLISH) {
        return true;
    }
    char prefix[SAW_MAX_TOPIC_LENGTH + 1] = "";
    for (size_t length = 0; !g_tree_lookup(sender->subscriptions_by_prefix, prefix); length++) {
        if (!topic[length]) {
            return false;
        }
        prefix[length] = topic[length];
    }
    return true;
}

// Sending -----------------------------------------------------------------------------------------

static int check_stop_deadline(saw_zmq_sender *sender) {
    return saw_is_stop_deadline_expired(sender->link->node)
               ? abort_delivery(sender, "a receiver did not accept them before the stop deadline")
               : 0;
}

// Returns 1 if the caller must retry.
static int try_send(saw_zmq_sender *sender, saw_zmq_frames *encoded, const saw_zmq_message *message,
                    size_t bytes) {
    if (!saw_zmq_send_frames(sender->socket, encoded, 0)) {
        return 0;
    }
    if (errno != EAGAIN) {
        return saw_zmq_socket_fail(sender->link, "send to");
    }
    if (sender->is_lossless) {
        return 1;
    }
    saw_increment_counter(sender->link->node, "undelivered",
                          bytes / saw_sample_bytes(message->header.type));
    return 0;
}

int saw_zmq_send_message(saw_zmq_sender *sender, const saw_zmq_message *message, saw_bytes samples,
                         bool is_owned) {
    // A stalled subscriber would pin the ring of a live stream.
    const bool is_zero_copy = sender->is_lossless && samples.size >= MIN_ZERO_COPY_BYTES;
    const saw_zmq_ownership ownership = is_owned       ? SAW_ZMQ_OWNED
                                        : is_zero_copy ? SAW_ZMQ_ZERO_COPY
                                                       : SAW_ZMQ_COPY;
    saw_zmq_frames encoded;
    int status =
        sender->has_reply_thread
            ? encode_for_reply_queue(sender, &encoded, message, samples, ownership)
            : saw_zmq_encode_message(&encoded, &sender->in_flight, (saw_wire)sender->protocol.wire,
                                     message, samples, ownership);
    if (status) {
        status = saw_fail(sender->link->node, "out of memory for a message");
    } else {
        while ((status = try_send(sender, &encoded, message, samples.size)) > 0) {
            status = update_peers(sender, samples.size > 0) || check_stop_deadline(sender) ? -1 : 0;
            if (status || !sender->link->peer_count) {
                break;
            }
        }
    }
    saw_zmq_close_frames(&encoded);
    return status;
}

int saw_zmq_wait_for_release(saw_zmq_sender *sender) {
    while (sender->in_flight.zero_copy_count) {
        if (poll_events(sender, POLL_TIMEOUT_MS, false) ||
            (sender->in_flight.zero_copy_count &&
             (update_peers(sender, true) || check_stop_deadline(sender)))) {
            return -1;
        }
    }
    return 0;
}

// ZMQ_LINGER is insufficient: it cannot be interrupted, and it ends while the kernel still holds
// samples that closing an ipc:// socket would discard.
int saw_zmq_sender_drain(saw_zmq_sender *sender) {
    saw_zmq_socket *link = sender->link;
    const double deadline = saw_get_monotonic_time() + live_drain_timeout;
    // Requires two consecutive empty polls, since ZeroMQ's I/O thread may be between two writes.
    enum { FAST_POLL_COUNT = 50, FAST_POLL_MS = 2 };
    for (int poll_count = 0, empty_poll_count = 0; empty_poll_count < 2; poll_count++) {
        if (poll_events(sender,
                        empty_poll_count || poll_count < FAST_POLL_COUNT ? FAST_POLL_MS
                                                                         : POLL_TIMEOUT_MS,
                        false) ||
            update_peers(sender, sender->in_flight.count > 0)) {
            return -1;
        }
        empty_poll_count =
            !link->peer_count || (!sender->in_flight.count && saw_zmq_socket_is_flushed(link))
                ? empty_poll_count + 1
                : 0;
        if (empty_poll_count) {
            continue;
        }
        if (sender->is_lossless && check_stop_deadline(sender)) {
            return -1;
        }
        if (!sender->is_lossless &&
            (saw_get_monotonic_time() > deadline || saw_is_stop_deadline_expired(link->node))) {
            saw_log(link->node, SAW_LOG_WARNING,
                    "a slow receiver at %s missed the end of the stream", link->endpoint);
            return 0;
        }
    }
    sender->is_drained = true;
    return 0;
}

void saw_zmq_sender_close(saw_zmq_sender *sender) {
    if (!sender->subscriptions_by_prefix) {
        return;
    }
    saw_zmq_socket *link = sender->link;
    if (sender->is_drained && !sender->has_reply_thread) {
        (void)saw_zmq_set_option(link->socket, ZMQ_LINGER, LINGER_MS); // best effort
    }
    if (sender->has_reply_thread) {
        zmq_ctx_shutdown(link->context);
        pthread_join(sender->reply_thread, NULL);
    }
    if (sender->queue_output) {
        zmq_close(sender->queue_output);
    }
    if (sender->socket && sender->socket != link->socket) {
        zmq_close(sender->socket);
    }
    saw_zmq_socket_close(link);
    if (sender->in_flight.release_event >= 0) {
        close(sender->in_flight.release_event);
    }
    sender->in_flight.release_event = -1;
    g_queue_init(&sender->subscriptions);
    g_tree_unref(g_steal_pointer(&sender->subscriptions_by_prefix));
    sender->socket = sender->queue_output = NULL;
    sender->has_reply_thread = false;
}
