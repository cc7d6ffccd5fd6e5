#include "blocks/io/zmq/aggregator.h"

#include "kernels/portable/sample_codec.h"

#include <stdlib.h>
#include <string.h>

// Sizes -------------------------------------------------------------------------------------------
// A message costs about as much as 16 KiB of samples, so the short columns of a tile are
// aggregated. Memory limits the message size of a file from above, and the message rate limits that
// of a live stream from below.

enum {
    MAX_TILE_BYTES = 4 << 20,
    MAX_TILE_FRAMES = 16384,
    MAX_BUFFERED_BYTES = 64 << 20, // for all topics
    TARGET_MESSAGE_BYTES = 64 << 10,
    MAX_MESSAGE_BYTES = 256 << 10,
    MIN_LIVE_MESSAGE_BYTES = 4 << 10,
    MAX_LIVE_MESSAGE_RATE = 65536,
    LIVE_QUEUE_BYTES = 32 << 20,
    LOSSLESS_QUEUE_BYTES = 16 << 20,
    MESSAGE_OVERHEAD_BYTES = 512,
    MIN_SILENCE_FRAMES = 32, // a shorter run of zeros is part of the signal
};
static const double live_tile_seconds = 0.002;

static bool is_latency_sensitive(const saw_stream *stream) {
    return saw_is_live(stream) || stream->pacing == SAW_PACING_THROTTLED;
}

size_t saw_zmq_choose_tile_frames(const saw_stream *stream) {
    const double target_frames = is_latency_sensitive(stream)
                                     ? stream->rate * live_tile_seconds
                                     : fmin(MAX_TILE_FRAMES, 2 * (double)stream->frames);
    const double max_frames =
        fmin(target_frames, MAX_TILE_BYTES / (double)saw_get_frame_bytes(stream));
    return max_frames < 1 ? 1 : (size_t)1 << ilogb(max_frames);
}

size_t saw_zmq_choose_message_frames(const saw_zmq_topics *topics, size_t subscribed_count) {
    const saw_stream *stream = &topics->stream;
    const double item_bytes = (double)topics->item_bytes, tile_frames = (double)stream->tile_frames;
    if (topics->count == 1) {
        const double live_frames =
            fmax(2 * live_tile_seconds * stream->rate, MIN_LIVE_MESSAGE_BYTES / item_bytes);
        return (size_t)fmax(1, fmin(MAX_MESSAGE_BYTES / item_bytes,
                                    is_latency_sensitive(stream) ? live_frames : INFINITY));
    }
    double tile_count =
        fmin(TARGET_MESSAGE_BYTES, MAX_BUFFERED_BYTES / fmax(1, (double)subscribed_count)) /
        (tile_frames * item_bytes);
    if (is_latency_sensitive(stream)) {
        tile_count = fmin(tile_count, ceil((double)subscribed_count * stream->rate / tile_frames /
                                           MAX_LIVE_MESSAGE_RATE));
    }
    return stream->tile_frames * (size_t)fmax(1, tile_count);
}

// A full live queue starves the topics that are sent last, so it holds 2 messages per topic.
int saw_zmq_choose_queue_length(const saw_zmq_topics *topics) {
    const bool is_live = saw_is_live(&topics->stream);
    const size_t frame_count = saw_zmq_choose_message_frames(topics, is_live ? topics->count : 1);
    const size_t bytes = frame_count * topics->item_bytes + MESSAGE_OVERHEAD_BYTES +
                         (topics->frequencies_json ? strlen(topics->frequencies_json) : 0);
    const size_t min_length = is_live ? 2 * topics->count : 2;
    const size_t message_count = (is_live ? LIVE_QUEUE_BYTES : LOSSLESS_QUEUE_BYTES) / bytes;
    return (int)MAX(message_count, min_length);
}

// Messages ----------------------------------------------------------------------------------------

saw_zmq_message saw_zmq_create_message(saw_zmq_topics *topics, size_t column, uint64_t start,
                                       int64_t time_ns) {
    const saw_stream *stream = &topics->stream;
    saw_zmq_topic *topic = &topics->items[column];
    saw_zmq_message message = {.frequencies = topics->frequencies_json,
                               .has_tags = start >= topic->tag_position};
    message.header = (saw_wire_header){
        stream->type,
        stream->rate,
        saw_zmq_get_topic_frequency(topics, column),
        start,
        time_ns,
        .channel_count = topics->is_split ? 0 : stream->width,
        .topic_count = topics->active_count,
        .is_relative = !stream->has_frequency,
        .is_estimated = topic->follows_estimated_gap,
        .is_lossless = topics->sender->is_lossless,
        .is_gated = topics->is_squelched,
        .is_audio = topics->is_audio,
    };
    if (!topics->omits_key) {
        saw_zmq_get_topic_name(topics, column, message.topic);
    }
    // GNU Radio ignores a jump in the index, so only periodic tags reveal a subscriber's losses.
    if (message.has_tags) {
        topic->tag_position =
            saw_is_live(stream) ? start + (uint64_t)ceil(stream->rate) : UINT64_MAX;
    }
    topic->follows_estimated_gap = false;
    return message;
}

static int flush_topic(saw_zmq_topics *topics, size_t column) {
    saw_zmq_topic *topic = &topics->items[column];
    if (!topic->buffered_count) {
        return 0;
    }
    const saw_zmq_message message = saw_zmq_create_message(
        topics, column, topic->next_position - topic->buffered_count, topic->time_ns);
    const saw_bytes bytes = {topic->buffer, topic->buffered_count * topics->item_bytes};
    topic->buffer = NULL;
    topic->buffered_count = 0;
    return saw_zmq_send_message(topics->sender, &message, bytes, true);
}

int saw_zmq_flush_topics(saw_zmq_topics *topics) {
    for (size_t column = 0; column < topics->count; column++) {
        if (flush_topic(topics, column)) {
            return -1;
        }
    }
    return 0;
}

static int buffer_chunk(saw_zmq_topics *topics, size_t column, saw_zmq_chunk chunk) {
    saw_zmq_topic *topic = &topics->items[column];
    const size_t max_frames = topics->max_frame_count, item_bytes = topics->item_bytes;
    if (!topic->buffered_count) {
        topic->buffer = malloc(max_frames * item_bytes);
        if (!topic->buffer) {
            return saw_fail(topics->sender->link->node, "out of memory for a message");
        }
        topic->time_ns = saw_get_timeline_time(topics->timeline, chunk.position);
    }
    memcpy(topic->buffer + topic->buffered_count * item_bytes, chunk.data,
           chunk.frame_count * item_bytes);
    topic->buffered_count += chunk.frame_count;
    // The flushes of the topics are staggered, so that ZeroMQ's I/O thread gets no bursts.
    const size_t tile_frames = topics->stream.tile_frames;
    const bool should_flush = (topic->next_position + column * tile_frames) % max_frames == 0 ||
                              topic->buffered_count + tile_frames > max_frames;
    return should_flush ? flush_topic(topics, column) : 0;
}

static int send_or_buffer_chunk(saw_zmq_topics *topics, size_t column, saw_zmq_chunk chunk) {
    saw_zmq_topic *topic = &topics->items[column];
    if (chunk.position != topic->next_position) {
        if (flush_topic(topics, column)) {
            return -1;
        }
        topic->tag_position = 0;
    }
    topic->next_position = chunk.position + chunk.frame_count;
    if (topics->count > 1 && topics->max_frame_count > topics->stream.tile_frames) {
        return buffer_chunk(topics, column, chunk);
    }
    const saw_zmq_message message = saw_zmq_create_message(
        topics, column, chunk.position, saw_get_timeline_time(topics->timeline, chunk.position));
    const saw_bytes bytes = {chunk.data, chunk.frame_count * topics->item_bytes};
    return saw_zmq_send_message(topics->sender, &message, bytes, false);
}

static bool is_silent(const saw_zmq_topics *topics, const uint8_t *frame) {
    const saw_type type = topics->stream.type;
    const size_t size = (size_t)(type & SAW_COMPONENT_BYTES);
    for (size_t offset = 0; offset < topics->item_bytes; offset += size) {
        uint64_t component = 0;
        memcpy(&component, frame + offset, size);
        if (saw_decode(type, component) != 0) {
            return false;
        }
    }
    return true;
}

static size_t count_silent_frames(const saw_zmq_topics *topics, saw_zmq_chunk chunk,
                                  size_t offset) {
    const size_t item_bytes = topics->item_bytes;
    const uint8_t *first = chunk.data + offset * item_bytes;
    if (!is_silent(topics, first)) {
        return 0;
    }
    if (!memcmp(first, first + item_bytes, (chunk.frame_count - offset - 1) * item_bytes)) {
        return chunk.frame_count - offset;
    }
    size_t count = 1;
    while (offset + count < chunk.frame_count && is_silent(topics, first + count * item_bytes)) {
        count++;
    }
    return count;
}

static int send_audible_frames(saw_zmq_topics *topics, size_t column, saw_zmq_chunk chunk) {
    const bool is_open =
        topics->items[column].next_position == chunk.position && chunk.position > 0;
    size_t audible_start = 0;
    for (size_t offset = 0; offset <= chunk.frame_count;) {
        const size_t silent_count =
            offset < chunk.frame_count ? count_silent_frames(topics, chunk, offset) : 0;
        const bool is_closed = silent_count >= MIN_SILENCE_FRAMES ||
                               silent_count == chunk.frame_count ||
                               (silent_count && offset == 0 && !is_open);
        if (is_closed || offset == chunk.frame_count) {
            const saw_zmq_chunk audible = {chunk.data + audible_start * topics->item_bytes,
                                           chunk.position + audible_start, offset - audible_start};
            if ((audible.frame_count && send_or_buffer_chunk(topics, column, audible)) ||
                (is_closed && flush_topic(topics, column))) {
                return -1;
            }
            audible_start = offset + silent_count;
        }
        offset += silent_count ? silent_count : 1;
    }
    return 0;
}

int saw_zmq_send_chunk(saw_zmq_topics *topics, size_t column, saw_zmq_chunk chunk) {
    return (topics->is_squelched ? send_audible_frames : send_or_buffer_chunk)(topics, column,
                                                                               chunk);
}
