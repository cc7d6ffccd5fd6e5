// Receives one topic over ZeroMQ, and reports missed messages as gaps.
#include "blocks/io/zmq/receiver.h"
#include "blocks/util/channel_names.h"
#include "blocks/util/live/live_source.h"
#include "blocks/util/sample_bytes.h"

#include <bandsaw/metadata.h>
#include <bandsaw/source.h>

// Seconds to wait for the first message if the parameters describe the stream.
static const double initial_timeout = 1;
// Replaces the default of `timeout` in a dry run.
static const double dry_run_timeout = 3;
// A longer step of GNU Radio's rx_time is a clock adjustment, not an overflow.
static const double max_overflow_seconds = 10;
// A sample index that is further ahead of the clock belongs to another stream.
static const double max_jump_seconds = 86400;

typedef struct zmq_source {
    saw_zmq_socket link;
    saw_zmq_protocol protocol;
    saw_type format;
    saw_live_source live;
    double channel, timeout;
    int64_t channel_count;

    saw_zmq_receiver receiver;
    saw_stream stream;
    bool has_pending_message; // received in configure()
    uint64_t index;           // the sender's, for the next frame to deliver
    bool has_index;

    // The undelivered part of the latest message.
    uint64_t silence_count; // preceding frames that the sender's squelch omitted
    saw_bytes samples, tags;
    uint64_t tag_index; // of the next frame that has tags
    bool is_end;
} zmq_source;

static const saw_param params[] = {
    SAW_ZMQ_STREAM_PARAMS(zmq_source, "sub|pull|req", "sub", "false"),
    {"topic", SAW_PARAM_STRING, offsetof(zmq_source, protocol.topic),
     "topic to receive if the sender has several, such as ch/446006250/; the key in GNU Radio"},
    {"channel", SAW_PARAM_NUMBER, offsetof(zmq_source, channel),
     "centre frequency of the channel to receive, in Hz, instead of its topic", .min = -1e12,
     .max = 1e12},
    {"format", SAW_PARAM_TYPE, offsetof(zmq_source, format),
     "sample format; required for GNU Radio's wire formats"},
    SAW_LIVE_SOURCE_PARAMS(zmq_source, NULL, false),
    {"channels", SAW_PARAM_INTEGER, offsetof(zmq_source, channel_count),
     "number of interleaved channels; the vector length in GNU Radio", .min = 1,
     .max = SAW_MAX_WIDTH},
    SAW_TIMEOUT_PARAM(zmq_source),
    {0},
};

static int check_params(zmq_source *source, saw_node *node) {
    saw_zmq_protocol *protocol = &source->protocol;
    if (saw_is_param_set(node, "channel")) {
        if (protocol->topic) {
            return saw_fail_param(node, "channel", "`channel` and `topic` conflict; specify one");
        }
        const saw_label name = saw_format_channel_name((saw_channel_naming){0}, source->channel, 0);
        protocol->topic = saw_format_string(node, "ch/%s/", name.text);
        if (!protocol->topic) {
            return -1;
        }
    }
    if (protocol->wire != SAW_WIRE_BANDSAW && !source->format) {
        return saw_fail(node, "GNU Radio's messages have no sample format; specify `format`, such "
                              "as cf32 for its complex type");
    }
    if (protocol->wire == SAW_WIRE_GNURADIO && !source->live.rate) {
        return saw_fail(node,
                        "GNU Radio's messages without tags have no sample rate; specify `rate`");
    }
    return saw_zmq_check_topic(node, protocol->topic)
               ? -1
               : saw_zmq_socket_configure(&source->link, node);
}

static bool is_described_by_params(const zmq_source *source) {
    return source->format && source->live.rate;
}

static int report_timeout(const zmq_source *source, saw_node *node, double elapsed) {
    const saw_zmq_socket *link = &source->link;
    const char *topic = source->protocol.topic;
    if (link->has_failed_handshake && !link->peer_count) {
        return saw_fail(node,
                        "the handshake with %s failed; check that `key`, `peer_keys` and `socket` "
                        "match the sender's",
                        link->endpoint);
    }
    if (*source->receiver.ignored_topic) {
        return saw_fail(node, "no message on the topic %s within %.1f s; %s has others, such as %s",
                        topic, elapsed, link->endpoint, source->receiver.ignored_topic);
    }
    if (topic && link->peer_count) {
        return saw_fail(node,
                        "no message on the topic %s within %.1f s, although %s is connected; check "
                        "`topic` or `channel`, or specify `format` and `rate`",
                        topic, elapsed, link->endpoint);
    }
    return saw_fail(node,
                    "no message from %s within %.1f s; start the sender, increase `timeout`, or "
                    "specify `format` and `rate` to continue without a message",
                    link->endpoint, elapsed);
}

// Returns 1 with a message, 0 if the parameters suffice without one, or -1. Even if they suffice,
// it waits briefly, since a message adds the frequency and the time.
static int wait_for_first_message(zmq_source *source, saw_node *node) {
    if (source->protocol.wire == SAW_WIRE_GNURADIO) {
        return 0;
    }
    const double start_time = saw_get_monotonic_time();
    const double timeout = saw_is_dry_run(node) && !saw_is_param_set(node, "timeout")
                               ? dry_run_timeout
                               : source->timeout;
    int status =
        saw_zmq_receive_message(&source->receiver, start_time + fmin(initial_timeout, timeout));
    if (status || is_described_by_params(source)) {
        return status;
    }
    if (timeout > initial_timeout && !source->receiver.first_error) {
        saw_log(node, SAW_LOG_STATUS, "waiting for the first message from %s",
                source->link.endpoint);
    }
    status = saw_zmq_receive_message(&source->receiver, start_time + timeout);
    if (status) {
        return status;
    }
    return saw_zmq_check_mismatch(&source->receiver)
               ? -1
               : report_timeout(source, node, saw_get_monotonic_time() - start_time);
}

static saw_radio_tags get_first_tags(const saw_wire_message *message) {
    const saw_wire_header *header = &message->header;
    if (message->wire == SAW_WIRE_BANDSAW) {
        return (saw_radio_tags){header->rate, header->frequency, header->time_ns};
    }
    saw_bytes tags = message->tags;
    uint64_t next_index;
    return saw_read_radio_tags(&tags, header->start, &next_index);
}

static int infer_frequencies(zmq_source *source, saw_node *node) {
    saw_stream *stream = &source->stream;
    double *frequencies = saw_alloc(node, stream->width, sizeof *frequencies);
    if (!frequencies) {
        return -1;
    }
    if (!saw_parse_wire_frequencies(&source->receiver.message, frequencies) ||
        isnan(source->live.reported_frequency)) {
        return 0;
    }
    for (size_t column = 0; column < stream->width; column++) {
        frequencies[column] += stream->centre - source->live.reported_frequency;
    }
    stream->frequencies = frequencies;
    saw_set_single_axis(stream, SAW_AXIS_CHANNEL, stream->width);
    return 0;
}

static int infer_stream_format(zmq_source *source, saw_node *node) {
    const saw_wire_header *header = &source->receiver.message.header;
    const saw_radio_tags tags = get_first_tags(&source->receiver.message);
    saw_stream *stream = &source->stream;
    if (!source->live.rate && !(tags.rate >= 1e-6 && tags.rate <= 1e12)) {
        return saw_fail(node, "the first message has no rx_rate tag, which GNU Radio sends only at "
                              "the start; specify `rate`");
    }
    stream->type = source->receiver.type;
    stream->width = source->receiver.width;
    stream->rate = source->live.rate ? source->live.rate : tags.rate;
    stream->time_ns = tags.time_ns;
    if (saw_set_metadata_flag(node, stream, &saw_squelched_key, header->is_gated) ||
        saw_set_metadata_flag(node, stream, &saw_audio_key, header->is_audio)) {
        return -1;
    }
    if (header->is_lossless) { // such a sender accepts back pressure with any socket type
        stream->pacing = SAW_PACING_LOSSLESS;
    }
    saw_set_initial_frequency(&source->live, stream, tags.frequency);
    stream->has_frequency &= !header->is_relative || saw_is_param_set(node, "freq");
    return header->channel_count ? infer_frequencies(source, node) : 0;
}

static int configure(void *state, saw_setup *setup) {
    zmq_source *source = state;
    saw_node *node = setup->node;
    if (check_params(source, node)) {
        return -1;
    }
    source->stream = saw_create_live_stream(&source->live, node, source->format);
    source->stream.width = (size_t)MAX(source->channel_count, 1);
    source->stream.pacing =
        source->protocol.pattern == SAW_ZMQ_PUBLISH ? SAW_PACING_LIVE : SAW_PACING_LOSSLESS;
    source->receiver = (saw_zmq_receiver){.link = &source->link,
                                          .protocol = source->protocol,
                                          .type = source->format,
                                          .width = source->protocol.wire == SAW_WIRE_BANDSAW
                                                       ? (size_t)source->channel_count
                                                       : source->stream.width};
    if (saw_is_dry_run(node) && is_described_by_params(source)) {
        saw_log(node, SAW_LOG_PLAN, "planned from its parameters, without a message from %s",
                source->link.endpoint);
        if (saw_is_param_set(node, "channel")) {
            saw_set_initial_frequency(&source->live, &source->stream, source->channel);
        }
        return saw_configure_live_source(&source->live, setup, source->stream);
    }
    const int status =
        saw_zmq_receiver_open(&source->receiver) ? -1 : wait_for_first_message(source, node);
    if (status < 0 || (status && infer_stream_format(source, node))) {
        return -1;
    }
    if (saw_is_dry_run(node)) {
        saw_zmq_receiver_close(&source->receiver);
    }
    source->has_pending_message = status;
    source->receiver.width = source->stream.width;
    return saw_configure_live_source(&source->live, setup, source->stream);
}

// The functions below return 1 after posting an event, which must end the call of work().

static int apply_sample_index(zmq_source *source, const saw_wire_header *header) {
    const double idle_seconds = saw_get_monotonic_time() - source->live.last_delivery_time;
    const uint64_t jump = header->start - source->index;
    const bool has_restarted =
        header->start < source->index ||
        (double)jump > (idle_seconds + max_jump_seconds) * source->stream.rate;
    const bool is_first = !source->has_index;
    source->index = header->start;
    source->has_index = true;
    if (is_first || !jump) {
        return 0;
    }
    if (has_restarted) {
        saw_increment_counter(source->link.node, "restarts", 1);
        return saw_insert_estimated_gap(&source->live, source->samples.size /
                                                           saw_get_frame_bytes(&source->stream));
    }
    if (!header->is_gated) {
        return saw_insert_gap(&source->live, jump, header->is_estimated);
    }
    source->silence_count = jump;
    return 0;
}

static int begin_message(zmq_source *source) {
    const saw_wire_message *message = &source->receiver.message;
    source->samples = message->samples;
    source->tags = message->tags;
    source->is_end = message->header.is_end;
    source->tag_index = 0;
    return message->wire == SAW_WIRE_GNURADIO ? 0 : apply_sample_index(source, &message->header);
}

// GNU Radio's sample index is continuous across a radio's overflow, so only rx_time reveals it.
static int apply_time(zmq_source *source, int64_t time_ns) {
    saw_live_source *live = &source->live;
    const double missing_count = saw_count_missing_frames(live->timeline, live->position, time_ns);
    if (source->protocol.wire == SAW_WIRE_GNURADIO_TAGS && missing_count > 0 &&
        missing_count <= max_overflow_seconds * source->stream.rate) {
        return saw_insert_gap(live, (uint64_t)missing_count, false);
    }
    return saw_set_live_time(live, time_ns);
}

static int apply_tags(zmq_source *source) {
    saw_radio_tags tags = saw_read_radio_tags(&source->tags, source->index, &source->tag_index);
    if (source->protocol.wire == SAW_WIRE_BANDSAW) {
        tags = get_first_tags(&source->receiver.message);
    }
    if (!source->live.rate && fabs(tags.rate / source->stream.rate - 1) > 1e-9) {
        return saw_fail(source->link.node,
                        "the sender changed its sample rate from %s to %s; restart the graph",
                        saw_format_number(source->stream.rate).text,
                        saw_format_number(tags.rate).text);
    }
    const bool has_time_event = tags.time_ns != SAW_NO_TIME && apply_time(source, tags.time_ns);
    const bool has_retune_event = saw_follow_frequency(&source->live, tags.frequency);
    return has_time_event || has_retune_event;
}

// Returns the number of frames written.
static size_t deliver_frames(zmq_source *source, uint8_t *destination, size_t capacity) {
    const size_t frame_bytes = saw_get_frame_bytes(&source->stream);
    uint64_t frame_count = saw_limit_frame_count(&source->live, capacity);
    if (source->silence_count) {
        frame_count = MIN(frame_count, source->silence_count);
        saw_fill_zero_samples(destination, source->stream.type, frame_count * source->stream.width);
        source->silence_count -= frame_count;
    } else {
        frame_count = MIN(frame_count, source->samples.size / frame_bytes);
        frame_count = MIN(frame_count, source->tag_index - source->index);
        memcpy(destination, source->samples.data, frame_count * frame_bytes);
        source->samples.data += frame_count * frame_bytes;
        source->samples.size -= frame_count * frame_bytes;
        source->index += frame_count;
    }
    source->live.position += frame_count;
    saw_record_delivery(&source->live);
    saw_update_sample_clock(&source->live.clock, source->live.position,
                            source->live.last_delivery_time);
    return frame_count;
}

// Returns 0 if there are frames to deliver, 1 if the call of work() must end, or -1.
static int prepare_samples(zmq_source *source, bool may_wait) {
    while (!source->silence_count && !source->samples.size) {
        if (source->is_end) {
            return 1;
        }
        const int status =
            source->has_pending_message
                ? 1
                : saw_zmq_receive_message(&source->receiver, may_wait ? INFINITY : 0);
        source->has_pending_message = false;
        if (status <= 0 || begin_message(source)) {
            return status < 0 ? -1 : 1;
        }
    }
    return !source->silence_count && source->tag_index <= source->index ? apply_tags(source) : 0;
}

static int work(void *state, saw_io *io) {
    zmq_source *source = state;
    if (saw_apply_back_pressure(&source->live, io)) {
        return 0;
    }
    saw_span *output = &io->outputs[0];
    size_t written_count = 0;
    int status = 0;
    while (written_count < output->frames && saw_limit_frame_count(&source->live, 1) &&
           !(status = prepare_samples(source, written_count == 0))) {
        written_count += deliver_frames(
            source, (uint8_t *)output->data + written_count * saw_get_frame_bytes(&source->stream),
            output->frames - written_count);
    }
    saw_finish_live_work(&source->live, io, written_count);
    io->end_of_stream |= (source->is_end || source->receiver.is_truncated) &&
                         !source->silence_count && !source->samples.size;
    return status < 0 ? -1 : 0;
}

static int stop(void *state, saw_node *node) {
    zmq_source *source = state;
    saw_zmq_receiver_close(&source->receiver);
    if (source->receiver.is_truncated) {
        return saw_fail(node,
                        "the sender at %s failed or disconnected before the end of its stream",
                        source->link.endpoint);
    }
    return saw_zmq_check_mismatch(&source->receiver);
}

static void destroy(void *state) {
    saw_zmq_receiver_close(&((zmq_source *)state)->receiver);
}

static const saw_block block = {
    .type = "zmq_source",
    .help = "Receives a stream over ZeroMQ, from bandsaw or GNU Radio",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(zmq_source),
    .configure = configure,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
