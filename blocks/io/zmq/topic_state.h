// The state of a sink's topics, which topics.c and aggregator.c share.
#ifndef BANDSAW_IO_ZMQ_TOPIC_STATE_H
#define BANDSAW_IO_ZMQ_TOPIC_STATE_H

#include "blocks/io/zmq/sender.h"
#include "blocks/util/timeline.h"

typedef struct saw_zmq_topic {
    saw_label label;
    uint64_t download_start; // the position from which the column mask includes it
    uint64_t valid_from;     // earlier samples contain traces of the column's previous channel
    uint64_t next_position;  // after the last sample that was sent or buffered
    uint64_t tag_position;   // from which the next message carries GNU Radio's tags
    uint8_t *buffer;         // from malloc
    size_t buffered_count;   // frames in `buffer`, which end at `next_position`
    int64_t time_ns;         // of the first buffered frame
    bool follows_estimated_gap;
} saw_zmq_topic;

typedef struct saw_zmq_topics {
    // Set by the sink.
    saw_zmq_sender *sender;
    saw_stream stream;
    bool is_split;               // one topic per column, instead of one for all columns
    bool is_squelched, is_audio; // cached, since a metadata lookup compares strings

    saw_zmq_topic *items;
    bool *is_subscribed;
    double *column_frequencies; // storage for `stream.frequencies` after a live change
    size_t count, subscribed_count, active_count;
    size_t item_bytes;      // per frame of one topic
    size_t max_frame_count; // per message
    bool omits_key;         // GNU Radio's wire formats without a topic frame
    bool has_logged_missing_key;
    uint64_t change_count; // the sender's, when `is_subscribed` was computed
    saw_timeline timeline; // of the latest segment
    uint64_t position;     // the end of that segment
    double frequency_offset;
    char *frequencies_json; // unless `is_split`; from malloc
    GTree *retired_topics;  // name to frequency, of topics whose end message is pending
} saw_zmq_topics;

static inline bool saw_is_live(const saw_stream *stream) {
    return stream->pacing == SAW_PACING_LIVE;
}

// Returns NaN for an inactive column.
static inline double saw_zmq_get_topic_frequency(const saw_zmq_topics *topics, size_t column) {
    return topics->frequency_offset + (topics->is_split
                                           ? saw_get_column_frequency(&topics->stream, column)
                                           : topics->stream.centre);
}

static inline void saw_zmq_get_topic_name(const saw_zmq_topics *topics, size_t column,
                                          char name[SAW_MAX_TOPIC_LENGTH + 1]) {
    const char *fixed_name = topics->sender->protocol.topic;
    if (fixed_name || !topics->is_split) {
        stpcpy(name, fixed_name ? fixed_name : "frames/");
    } else {
        saw_zmq_format_channel_topic(name, topics->items[column].label.text);
    }
}

#endif
