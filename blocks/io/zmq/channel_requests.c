#include "blocks/io/zmq/channel_requests.h"

#include <bandsaw/reconfigure.h>

int saw_zmq_attach_allocator(saw_zmq_channel_requests *requests, saw_node *node) {
    const saw_channel_allocator *allocator = requests->allocator;
    if (!allocator) {
        return 0;
    }
    if (!saw_attach_controller(node, allocator->node)) {
        return saw_fail(node, "a block with `on_demand` supports only one zmq_sink; use a separate "
                              "tuner for each sink");
    }
    return saw_lock_param(allocator->node, allocator->param, "subscriptions select its channels");
}

// Returns NaN unless `prefix` is a complete topic in canonical form.
static double parse_topic_frequency(const char *prefix) {
    const long long hertz =
        g_str_has_prefix(prefix, "ch/") ? g_ascii_strtoll(prefix + strlen("ch/"), NULL, 10) : 0;
    saw_label topic;
    g_snprintf(topic.text, sizeof topic.text, "ch/%lld/", hertz);
    return strcmp(topic.text, prefix) ? NAN : (double)hertz;
}

static void log_rejection(const saw_zmq_channel_requests *requests, const saw_zmq_topics *topics,
                          const char *prefix, bool is_in_band) {
    saw_node *node = topics->sender->link->node;
    saw_increment_counter(node, "unserved_subscriptions", 1);
    if (is_in_band) {
        saw_log(node, SAW_LOG_WARNING,
                "%s is pending: all %zu channels are in use; increase `max_channels`", prefix,
                topics->count);
    } else {
        saw_log(node, SAW_LOG_WARNING,
                "'%s' starts no channel: subscribe to ch/<Hz>/, from ch/%.0f/ to ch/%.0f/", prefix,
                ceil(requests->allocator->min_frequency + requests->frequency_offset),
                floor(requests->allocator->max_frequency + requests->frequency_offset));
    }
}

// Returns the value for the allocator's parameter, and sets `channel_count`.
static char *build_channel_list(saw_zmq_channel_requests *requests, const saw_zmq_topics *topics) {
    GString *list = g_string_new(NULL);
    requests->channel_count = 0;
    for (const GList *entry = topics->sender->subscriptions.head; entry; entry = entry->next) {
        saw_zmq_subscription *subscription = entry->data;
        const double frequency = parse_topic_frequency(subscription->prefix);
        const double initial_frequency = frequency - requests->frequency_offset;
        const bool is_in_band = initial_frequency >= requests->allocator->min_frequency &&
                                initial_frequency <= requests->allocator->max_frequency;
        if (is_in_band && requests->channel_count < topics->count) {
            g_string_append_printf(list, "%s%s", requests->channel_count++ ? "," : "",
                                   saw_format_number(frequency).text);
        } else if (!subscription->has_logged_rejection) {
            log_rejection(requests, topics, subscription->prefix, is_in_band);
            subscription->has_logged_rejection = true;
        }
    }
    return g_string_free(g_string_append(list, requests->channel_count ? "" : "none"), false);
}

void saw_zmq_update_channel_requests(saw_zmq_channel_requests *requests,
                                     const saw_zmq_topics *topics) {
    if (!requests->allocator) {
        return;
    }
    saw_node *node = topics->sender->link->node;
    const double frequency_offset = saw_get_barrier_frequency_offset(node);
    const bool is_retuned = frequency_offset != requests->frequency_offset;
    if (!is_retuned && requests->change_count == topics->sender->change_count) {
        return;
    }
    requests->change_count = topics->sender->change_count;
    requests->frequency_offset = frequency_offset;
    g_autofree char *previous_list = requests->list;
    requests->list = build_channel_list(requests, topics);
    if ((is_retuned && requests->channel_count) ||
        strcmp(requests->list, previous_list ? previous_list : "none") != 0) {
        saw_change_controlled_param(node, requests->allocator->param, requests->list);
    }
}

void saw_zmq_finish_channel_requests(const saw_zmq_channel_requests *requests,
                                     saw_zmq_topics *topics) {
    if (!requests->allocator) {
        return;
    }
    for (const GList *entry = topics->sender->subscriptions.head; entry; entry = entry->next) {
        const saw_zmq_subscription *subscription = entry->data;
        const double frequency = parse_topic_frequency(subscription->prefix);
        if (!isnan(frequency)) {
            saw_zmq_queue_end_message(topics, subscription->prefix, frequency);
        }
    }
}
