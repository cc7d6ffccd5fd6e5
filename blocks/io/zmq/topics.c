#include "blocks/io/zmq/topics.h"

#include "blocks/io/zmq/aggregator.h"
#include "blocks/util/channel_names.h"
#include "blocks/util/sample_bytes.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RETIRED_TOPICS = 65536 };

// Names -------------------------------------------------------------------------------------------

static bool is_inactive(const saw_zmq_topics *topics, size_t column) {
    return isnan(saw_zmq_get_topic_frequency(topics, column));
}

static int format_frequency_list(saw_zmq_topics *topics, saw_node *node) {
    json_t *list = json_array();
    bool has_failed = !list;
    for (size_t column = 0; column < topics->stream.width && !has_failed; column++) {
        const double frequency =
            saw_get_column_frequency(&topics->stream, column) + topics->frequency_offset;
        has_failed =
            json_array_append_new(list, isnan(frequency) ? json_null() : json_real(frequency));
    }
    char *text = has_failed ? NULL : json_dumps(list, JSON_COMPACT);
    json_decref(list);
    free(topics->frequencies_json);
    topics->frequencies_json = text;
    return text ? 0 : saw_fail(node, "out of memory for the list of frequencies");
}

// A channel keeps its name, even if later channels need more decimals to be distinct.
static int name_topics(saw_zmq_topics *topics, saw_node *node) {
    topics->active_count = 0;
    if (!topics->is_split) {
        return format_frequency_list(topics, node);
    }
    saw_channel_naming naming;
    if (saw_choose_channel_naming(node, &topics->stream, &naming)) {
        return -1;
    }
    for (size_t column = 0; column < topics->count; column++) {
        topics->active_count += !is_inactive(topics, column);
        saw_label *label = &topics->items[column].label;
        if (!*label->text) {
            *label = saw_format_channel_name(naming, saw_zmq_get_topic_frequency(topics, column),
                                             column);
        }
    }
    return 0;
}

int saw_zmq_topics_start(saw_zmq_topics *topics, saw_node *node) {
    const saw_stream *stream = &topics->stream;
    topics->count = topics->is_split ? stream->width : 1;
    topics->item_bytes = saw_get_frame_bytes(stream) / topics->count;
    topics->timeline = (saw_timeline){stream->rate, 0, stream->time_ns};
    topics->change_count = UINT64_MAX;
    topics->items = saw_alloc(node, topics->count, sizeof *topics->items);
    topics->is_subscribed = saw_alloc(node, topics->count, sizeof *topics->is_subscribed);
    if (!topics->items || !topics->is_subscribed) {
        return -1;
    }
    for (size_t column = 0; column < topics->count; column++) {
        topics->is_subscribed[column] = true;
    }
    topics->retired_topics = g_tree_new_full(saw_zmq_compare_topics, NULL, g_free, g_free);
    return name_topics(topics, node);
}

// Subscriptions -----------------------------------------------------------------------------------

// GNU Radio reads a topic frame as samples unless it has subscribed with a key.
static void choose_key_framing(saw_zmq_topics *topics) {
    const saw_zmq_protocol *protocol = &topics->sender->protocol;
    const bool has_empty_prefix = saw_zmq_is_subscribed(topics->sender, "");
    topics->omits_key = protocol->wire != SAW_WIRE_BANDSAW && has_empty_prefix &&
                        topics->count == 1 &&
                        !(protocol->topic && protocol->pattern == SAW_ZMQ_PUBLISH);
    if (protocol->wire == SAW_WIRE_BANDSAW || !has_empty_prefix || topics->omits_key ||
        topics->has_logged_missing_key) {
        return;
    }
    char name[SAW_MAX_TOPIC_LENGTH + 1];
    saw_zmq_get_topic_name(topics, 0, name);
    saw_log(topics->sender->link->node, SAW_LOG_WARNING,
            "a subscriber has no key, and GNU Radio would read topics as samples; set the key of "
            "its SUB Source to a topic, such as %s",
            name);
    topics->has_logged_missing_key = true;
}

static int apply_subscriptions(saw_zmq_topics *topics) {
    topics->change_count = topics->sender->change_count;
    if (saw_zmq_flush_topics(topics)) {
        return -1;
    }
    choose_key_framing(topics);
    topics->subscribed_count = 0;
    for (size_t column = 0; column < topics->count; column++) {
        char name[SAW_MAX_TOPIC_LENGTH + 1];
        saw_zmq_get_topic_name(topics, column, name);
        topics->is_subscribed[column] =
            !is_inactive(topics, column) && saw_zmq_is_subscribed(topics->sender, name);
        topics->subscribed_count += topics->is_subscribed[column];
        topics->items[column].tag_position = 0;
    }
    topics->max_frame_count = saw_zmq_choose_message_frames(topics, topics->subscribed_count);
    // Until streaming starts, all columns are downloaded, so that a later subscriber misses
    // nothing.
    if (topics->count == 1 || !topics->sender->is_streaming) {
        return 0;
    }
    const uint64_t mask_start =
        saw_set_column_mask(topics->sender->link->node, topics->is_subscribed);
    for (size_t column = 0; column < topics->count; column++) {
        uint64_t *download_start = &topics->items[column].download_start;
        *download_start = !topics->is_subscribed[column]  ? UINT64_MAX
                          : *download_start == UINT64_MAX ? mask_start
                                                          : *download_start;
    }
    return 0;
}

int saw_zmq_topics_update(saw_zmq_topics *topics) {
    if (saw_zmq_sender_update(topics->sender)) {
        return -1;
    }
    return topics->change_count == topics->sender->change_count ? 0 : apply_subscriptions(topics);
}

static int change_columns(saw_zmq_topics *topics, const saw_segment *segment) {
    saw_stream *stream = &topics->stream;
    if (!topics->column_frequencies &&
        !(topics->column_frequencies =
              saw_alloc(topics->sender->link->node, stream->width, sizeof(double)))) {
        return -1;
    }
    for (size_t column = 0; column < stream->width; column++) {
        if (topics->is_split &&
            segment->frequencies[column] != saw_get_column_frequency(stream, column)) {
            topics->items[column].valid_from = segment->valid_from;
            topics->items[column].label = (saw_label){""};
        }
        topics->column_frequencies[column] = segment->frequencies[column];
    }
    stream->frequencies = topics->column_frequencies;
    return 0;
}

void saw_zmq_queue_end_message(saw_zmq_topics *topics, const char *name, double frequency) {
    g_tree_insert(topics->retired_topics, g_strdup(name), g_memdup2(&frequency, sizeof frequency));
}

// A retired topic may become active again, so its end message waits for the end of the stream.
static int rename_topics(saw_zmq_topics *topics, const saw_segment *segment) {
    saw_node *node = topics->sender->link->node;
    for (size_t column = 0; column < topics->count; column++) {
        char name[SAW_MAX_TOPIC_LENGTH + 1];
        saw_zmq_get_topic_name(topics, column, name);
        if (topics->is_subscribed[column] &&
            g_tree_nnodes(topics->retired_topics) < MAX_RETIRED_TOPICS) {
            saw_zmq_queue_end_message(topics, name, saw_zmq_get_topic_frequency(topics, column));
        }
        if (segment->frequency_offset != topics->frequency_offset) {
            topics->items[column].label = (saw_label){""};
        }
    }
    topics->frequency_offset = segment->frequency_offset;
    if (segment->frequencies && change_columns(topics, segment)) {
        return -1;
    }
    return name_topics(topics, node) ? -1 : apply_subscriptions(topics);
}

// Segments ----------------------------------------------------------------------------------------

// GNU Radio's format without tags has no sample index, so it can represent a gap only as zeros.
static bool fills_gaps_with_zeros(const saw_zmq_topics *topics) {
    return topics->sender->protocol.wire == SAW_WIRE_GNURADIO && !topics->is_squelched;
}

static int send_rows(saw_zmq_topics *topics, saw_zmq_chunk rows, size_t column_stride) {
    for (size_t column = 0; column < topics->count; column++) {
        const uint64_t valid_from = topics->items[column].valid_from;
        if (!topics->is_subscribed[column] || rows.position + rows.frame_count <= valid_from) {
            continue;
        }
        if (rows.position < topics->items[column].download_start) {
            saw_increment_counter(topics->sender->link->node, "undelivered", rows.frame_count);
            continue;
        }
        const size_t invalid_count = valid_from > rows.position ? valid_from - rows.position : 0;
        const saw_zmq_chunk chunk = {
            rows.data + column * column_stride + invalid_count * topics->item_bytes,
            rows.position + invalid_count, rows.frame_count - invalid_count};
        if (saw_zmq_send_chunk(topics, column, chunk)) {
            return -1;
        }
    }
    return 0;
}

// Replaces the interior of a long gap, which the engine skips. A live stream has no time for this.
static int send_zeros_until(saw_zmq_topics *topics, uint64_t end_position) {
    const size_t max_frame_count =
        topics->count > 1 ? topics->stream.tile_frames : topics->max_frame_count;
    const size_t bytes = max_frame_count * topics->item_bytes;
    uint8_t *zeros = malloc(bytes);
    if (!zeros) {
        return saw_fail(topics->sender->link->node, "out of memory for a message");
    }
    saw_fill_zero_samples(zeros, topics->stream.type,
                          bytes / saw_sample_bytes(topics->stream.type));
    int status = 0;
    for (uint64_t position = topics->position;
         position < end_position && !status && !saw_is_stopping(topics->sender->link->node);
         position += max_frame_count) {
        status = send_rows(
            topics, (saw_zmq_chunk){zeros, position, MIN(end_position - position, max_frame_count)},
            0);
    }
    if (status || saw_zmq_wait_for_release(topics->sender)) {
        saw_zmq_sender_close(topics->sender);
        status = -1;
    }
    free(zeros);
    return status;
}

static int enter_segment(saw_zmq_topics *topics, const saw_segment *segment) {
    const bool has_new_frequencies =
        segment->frequency_offset != topics->frequency_offset || segment->frequencies;
    if (segment->starts_at_label || segment->is_lost || has_new_frequencies) {
        if (saw_zmq_flush_topics(topics)) {
            return -1;
        }
        for (size_t column = 0; column < topics->count; column++) {
            topics->items[column].tag_position = 0;
            topics->items[column].follows_estimated_gap |= segment->is_estimated;
        }
    }
    if (segment->position > topics->position && fills_gaps_with_zeros(topics) &&
        !saw_is_live(&topics->stream) && send_zeros_until(topics, segment->position)) {
        return -1;
    }
    topics->timeline = (saw_timeline){topics->stream.rate, segment->position, segment->time_ns};
    topics->position = segment->position + segment->frames;
    return has_new_frequencies ? rename_topics(topics, segment) : 0;
}

int saw_zmq_send_segment(saw_zmq_topics *topics, const saw_span *span, const saw_segment *segment) {
    if (enter_segment(topics, segment)) {
        return -1;
    }
    if (!topics->subscribed_count || (segment->is_lost && !fills_gaps_with_zeros(topics))) {
        return 0;
    }
    const size_t tile_frames = topics->stream.tile_frames, item_bytes = topics->item_bytes;
    for (size_t sent_count = 0; sent_count < segment->frames;) {
        const size_t offset = segment->offset + sent_count, tile_offset = offset % tile_frames;
        const size_t capacity =
            topics->count > 1 ? tile_frames - tile_offset : topics->max_frame_count;
        const saw_zmq_chunk rows = {
            (const uint8_t *)span->data +
                ((offset - tile_offset) * topics->count + tile_offset) * item_bytes,
            segment->position + sent_count, MIN(capacity, segment->frames - sent_count)};
        if (send_rows(topics, rows, tile_frames * item_bytes)) {
            return -1;
        }
        sent_count += rows.frame_count;
    }
    return 0;
}

static saw_zmq_message create_end_message(saw_zmq_topics *topics, size_t column) {
    saw_zmq_message message =
        saw_zmq_create_message(topics, column, topics->position,
                               saw_get_timeline_time(topics->timeline, topics->position));
    message.header.is_end = true;
    message.header.is_aborted = saw_is_stop_deadline_expired(topics->sender->link->node);
    return message;
}

int saw_zmq_topics_finish(saw_zmq_topics *topics) {
    if (saw_zmq_flush_topics(topics)) {
        return -1;
    }
    if (topics->sender->protocol.wire != SAW_WIRE_BANDSAW) {
        return 0;
    }
    for (size_t column = 0; column < topics->count; column++) {
        if (is_inactive(topics, column)) {
            continue;
        }
        const saw_zmq_message message = create_end_message(topics, column);
        g_tree_remove(topics->retired_topics, message.topic);
        if (saw_zmq_send_message(topics->sender, &message, (saw_bytes){0}, false)) {
            return -1;
        }
    }
    for (GTreeNode *entry = g_tree_node_first(topics->retired_topics); entry;
         entry = g_tree_node_next(entry)) {
        saw_zmq_message message = create_end_message(topics, 0);
        g_strlcpy(message.topic, g_tree_node_key(entry), sizeof message.topic);
        message.header.frequency = *(const double *)g_tree_node_value(entry);
        if (saw_zmq_send_message(topics->sender, &message, (saw_bytes){0}, false)) {
            return -1;
        }
    }
    return 0;
}

void saw_zmq_topics_free(saw_zmq_topics *topics) {
    for (size_t column = 0; topics->items && column < topics->count; column++) {
        free(topics->items[column].buffer);
    }
    free(topics->frequencies_json);
    g_clear_pointer(&topics->retired_topics, g_tree_unref);
}
