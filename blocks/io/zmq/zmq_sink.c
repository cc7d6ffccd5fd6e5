// Sends a stream over ZeroMQ, with one topic per channel.
#include "blocks/io/zmq/aggregator.h"
#include "blocks/io/zmq/channel_requests.h"
#include "blocks/util/channel_names.h"

#include <bandsaw/packet.h>

// A lossless stream starts when peers and subscriptions have not changed for this many seconds.
static const double quiet_period = 0.2;

typedef struct zmq_sink {
    saw_zmq_socket link;
    saw_zmq_protocol protocol;
    int64_t subscriber_count;
    bool is_split;
    saw_type format;

    bool has_packets, has_failed;
    saw_zmq_sender sender;
    saw_zmq_topics topics;
    saw_zmq_channel_requests requests;
} zmq_sink;

static const saw_param params[] = {
    SAW_ZMQ_STREAM_PARAMS(zmq_sink, "pub|push|rep", "pub", "true"),
    {"subscribers", SAW_PARAM_INTEGER, offsetof(zmq_sink, subscriber_count),
     "number of peers that a lossless stream waits for before it starts", "1", .min = 0,
     .max = SAW_ZMQ_MAX_PEERS},
    {"split", SAW_PARAM_BOOL, offsetof(zmq_sink, is_split),
     "send each channel on its own topic; otherwise all channels on frames/", "true"},
    {"topic", SAW_PARAM_STRING, offsetof(zmq_sink, protocol.topic),
     "name of the only topic; the key in GNU Radio"},
    {"format", SAW_PARAM_TYPE, offsetof(zmq_sink, format),
     "sample format to send; by default cf32, or f32 for real samples"},
    {0},
};

static int check_topics(const zmq_sink *sink, saw_node *node, const saw_stream *input) {
    const saw_zmq_protocol *protocol = &sink->protocol;
    const bool has_several_topics = sink->has_packets || (sink->is_split && input->width > 1);
    if (sink->has_packets && (!sink->is_split || sink->format)) {
        const char *param = sink->format ? "format" : "split";
        return saw_fail_param(node, param, "`%s` does not apply to a packet stream; remove it",
                              param);
    }
    if (sink->requests.allocator &&
        (protocol->pattern != SAW_ZMQ_PUBLISH || !sink->is_split || protocol->topic)) {
        return saw_fail(node, "with `on_demand`, subscriptions select the channels; remove "
                              "`socket`, `split` and `topic`");
    }
    if (protocol->topic && has_several_topics) {
        return saw_fail_param(node, "topic",
                              "`topic` is '%s', but the stream has one topic per channel; select "
                              "one channel, or set `split`=false",
                              protocol->topic);
    }
    if (protocol->wire != SAW_WIRE_BANDSAW && protocol->pattern != SAW_ZMQ_PUBLISH &&
        (has_several_topics || protocol->topic)) {
        return saw_fail_param(node, "socket",
                              "GNU Radio supports topics only if `socket` is pub; use that, send "
                              "one channel, or set `split`=false");
    }
    if (!has_several_topics &&
        saw_get_frame_bytes(input) > SAW_ZMQ_MAX_MESSAGE_BYTES - SAW_MAX_TAG_HEADER_BYTES) {
        return saw_fail_param(node, "split",
                              "a frame of %zu bytes exceeds the message limit of %d MiB; send "
                              "fewer channels",
                              saw_get_frame_bytes(input), SAW_ZMQ_MAX_MESSAGE_BYTES >> 20);
    }
    return 0;
}

// Opens no socket, so a dry run, which does not start sinks, leaves the address free.
static int configure(void *state, saw_setup *setup) {
    zmq_sink *sink = state;
    saw_stream *input = &setup->inputs[0];
    if (saw_zmq_check_topic(setup->node, sink->protocol.topic) ||
        saw_zmq_socket_configure(&sink->link, setup->node)) {
        return -1;
    }
    if (input->pacing == SAW_PACING_UNSPECIFIED) {
        return saw_fail(setup->node,
                        "the source is a pipe that may be live (a slow subscriber misses samples) "
                        "or lossless (it blocks the pipe); specify `pace` for the source");
    }
    sink->has_packets = input->type == SAW_PACKETS;
    if (!sink->has_packets) {
        if (sink->format && (sink->format ^ input->type) & SAW_COMPLEX) {
            return saw_fail_param(
                setup->node, "format",
                "`format` is %s, but the samples are %s; specify a format such as %s",
                saw_format_type(sink->format).text, input->type & SAW_COMPLEX ? "complex" : "real",
                saw_format_type(SAW_S16 | (input->type & SAW_COMPLEX)).text);
        }
        input->type = sink->format ? sink->format : saw_float_type(input->type);
        input->tile_frames =
            sink->is_split && input->width > 1 ? saw_zmq_choose_tile_frames(input) : 1;
        setup->consume = input->tile_frames;
    }
    setup->blocking = true;
    saw_log(setup->node, SAW_LOG_PLAN, "%s %s, %s", sink->link.binds ? "binds" : "connects to",
            sink->link.endpoint,
            input->pacing == SAW_PACING_LIVE ? "never waits for a peer"
                                             : "waits for the slowest peer");
    sink->requests.allocator = saw_get_channel_allocator(input);
    return check_topics(sink, setup->node, input)
               ? -1
               : saw_zmq_attach_allocator(&sink->requests, setup->node);
}

static int update_peers(zmq_sink *sink) {
    if (sink->has_packets) {
        return saw_zmq_sender_update(&sink->sender);
    }
    if (saw_zmq_topics_update(&sink->topics)) {
        return -1;
    }
    saw_zmq_update_channel_requests(&sink->requests, &sink->topics);
    return 0;
}

static bool has_required_subscribers(const zmq_sink *sink) {
    if (sink->link.peer_count < (size_t)sink->subscriber_count) {
        return false;
    }
    return sink->has_packets
               ? sink->protocol.pattern != SAW_ZMQ_PUBLISH || sink->sender.subscriptions.length
               : sink->topics.subscribed_count > 0 || sink->requests.channel_count > 0;
}

static bool has_only_unmatched_subscriptions(const zmq_sink *sink) {
    return !sink->has_packets && !sink->requests.allocator && sink->sender.subscriptions.length &&
           !sink->topics.subscribed_count;
}

static void log_available_topics(const zmq_sink *sink) {
    char first[SAW_MAX_TOPIC_LENGTH + 1], last[SAW_MAX_TOPIC_LENGTH + 1];
    const size_t count = sink->topics.active_count;
    saw_zmq_get_topic_name(&sink->topics, 0, first);
    saw_zmq_get_topic_name(&sink->topics, count ? count - 1 : 0, last);
    saw_log(sink->link.node, SAW_LOG_WARNING,
            "still waiting: no subscription matches a topic; available: %s%s%s", first,
            count > 1 ? " to " : "", count > 1 ? last : "");
}

// A stop ends the wait, and is an error if `has_samples`, since they are undelivered.
static int wait_for_subscribers(zmq_sink *sink, bool has_samples) {
    saw_node *node = sink->link.node;
    saw_log(node, SAW_LOG_STATUS, "waiting for %d subscriber%s at %s", (int)sink->subscriber_count,
            sink->subscriber_count > 1 ? "s" : "", sink->link.endpoint);
    double quiet_deadline = INFINITY;
    bool has_logged_topics = false;
    for (uint64_t change_count = UINT64_MAX;;) {
        if (update_peers(sink)) {
            return -1;
        }
        if (change_count != sink->sender.change_count) {
            quiet_deadline = saw_get_monotonic_time() + quiet_period;
        }
        change_count = sink->sender.change_count;
        const bool is_quiet = saw_get_monotonic_time() >= quiet_deadline;
        if (is_quiet && has_required_subscribers(sink)) {
            break;
        }
        if (saw_is_stopping(node) &&
            (!has_required_subscribers(sink) || saw_is_stop_deadline_expired(node))) {
            return !has_samples ? 0
                                : saw_fail(node,
                                           "samples are undelivered at %s: stopped while "
                                           "waiting for subscribers",
                                           sink->link.endpoint);
        }
        if (is_quiet && !has_logged_topics && has_only_unmatched_subscriptions(sink)) {
            log_available_topics(sink);
            has_logged_topics = true;
        }
        if (saw_zmq_sender_wait(&sink->sender, is_quiet ? INFINITY : quiet_deadline)) {
            return -1;
        }
    }
    sink->sender.is_streaming = true;
    sink->sender.change_count++;
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    enum { PACKET_QUEUE_LENGTH = 8192 };
    zmq_sink *sink = state;
    const saw_stream *input = &setup->inputs[0];
    const bool requires_peers = !saw_is_live(input) && sink->subscriber_count > 0;
    sink->sender = (saw_zmq_sender){.link = &sink->link,
                                    .protocol = sink->protocol,
                                    .is_lossless = !saw_is_live(input),
                                    .requires_peers = requires_peers,
                                    .is_streaming = !requires_peers};
    sink->topics = (saw_zmq_topics){.sender = &sink->sender,
                                    .stream = *input,
                                    .is_split = sink->is_split,
                                    .is_squelched = saw_is_squelched(input),
                                    .is_audio = saw_is_audio(input)};
    if (!sink->has_packets && saw_zmq_topics_start(&sink->topics, setup->node)) {
        return -1;
    }
    const int queue_length =
        sink->has_packets ? PACKET_QUEUE_LENGTH : saw_zmq_choose_queue_length(&sink->topics);
    return saw_zmq_sender_open(&sink->sender, queue_length);
}

static int send_packet(zmq_sink *sink, const saw_packet *packet) {
    saw_zmq_message message = {.has_tags = true};
    message.header = (saw_wire_header){packet->type,
                                       packet->rate,
                                       packet->frequency,
                                       packet->start,
                                       packet->time_ns,
                                       .is_end = packet->last,
                                       .is_relative = !sink->topics.stream.has_frequency,
                                       .is_lossless = sink->sender.is_lossless,
                                       .is_audio = sink->topics.is_audio};
    const saw_label label = saw_format_channel_name((saw_channel_naming){0}, packet->frequency, 0);
    saw_zmq_format_channel_topic(message.topic, label.text);
    const saw_bytes samples = {(const uint8_t *)(packet + 1),
                               packet->samples * saw_sample_bytes(packet->type)};
    const bool is_significant =
        samples.size || (packet->last && sink->protocol.wire == SAW_WIRE_BANDSAW);
    return is_significant && saw_zmq_is_subscribed(&sink->sender, message.topic)
               ? saw_zmq_send_message(&sink->sender, &message, samples, false)
               : 0;
}

static int send_span(zmq_sink *sink, const saw_io *io) {
    const saw_span *span = &io->inputs[0];
    if (sink->has_packets) {
        SAW_FOR_EACH_PACKET(packet, *span) {
            if (send_packet(sink, packet)) {
                return -1;
            }
        }
    } else {
        const saw_segment_list segments = saw_get_segments(io, 0);
        for (size_t i = 0; i < segments.count; i++) {
            if (saw_zmq_send_segment(&sink->topics, span, &segments.items[i])) {
                return -1;
            }
        }
    }
    return saw_zmq_wait_for_release(&sink->sender);
}

static int work(void *state, saw_io *io) {
    zmq_sink *sink = state;
    sink->has_failed = sink->has_failed ||
                       (!sink->sender.is_streaming && wait_for_subscribers(sink, io->steps)) ||
                       update_peers(sink) || send_span(sink, io);
    if (sink->has_failed) {
        saw_zmq_sender_close(&sink->sender); // ZeroMQ must release the span
    }
    return sink->has_failed ? -1 : 0;
}

static int finish_stream(zmq_sink *sink) {
    if (!sink->sender.is_streaming && saw_is_stopping(sink->link.node)) {
        return 0; // the stream had no samples
    }
    if (!sink->sender.is_streaming && (wait_for_subscribers(sink, true) || update_peers(sink))) {
        return -1;
    }
    if (!sink->has_packets) {
        saw_zmq_finish_channel_requests(&sink->requests, &sink->topics);
        if (saw_zmq_topics_finish(&sink->topics)) {
            return -1;
        }
    }
    return saw_zmq_sender_drain(&sink->sender);
}

static int stop(void *state, saw_node *node) {
    (void)node;
    zmq_sink *sink = state;
    const int status = sink->has_failed ? -1 : sink->sender.socket ? finish_stream(sink) : 0;
    saw_zmq_sender_close(&sink->sender);
    return status;
}

static void destroy(void *state) {
    zmq_sink *sink = state;
    saw_zmq_sender_close(&sink->sender);
    saw_zmq_topics_free(&sink->topics);
    g_free(sink->requests.list);
}

static const saw_block block = {
    .type = "zmq_sink",
    .help = "Sends the stream over ZeroMQ, each channel on the topic ch/<Hz>/",
    .inputs = {"in"},
    .params = params,
    .state_size = sizeof(zmq_sink),
    .accepts_packets = true,
    .accepts_dynamic_channels = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
