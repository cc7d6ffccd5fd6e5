#include "blocks/ops/channel_slots.h"

#include <bandsaw/metadata.h>
#include <stdlib.h>

#define NO_INDEX SIZE_MAX

typedef struct channel {
    double frequency, bandwidth;
    size_t index; // in the slots or in the requested list
} channel;

static int compare_numbers(double a, double b) {
    return (a > b) - (a < b);
}

static int compare_channels(const channel *a, const channel *b, bool by_bandwidth) {
    return a->frequency == b->frequency && by_bandwidth
               ? compare_numbers(a->bandwidth, b->bandwidth)
               : compare_numbers(a->frequency, b->frequency);
}

static int compare_for_sort(const void *left, const void *right) {
    const channel *a = left, *b = right;
    const int result = compare_channels(a, b, true);
    return result ? result : compare_numbers((double)a->index, (double)b->index);
}

// Returns the active channels in ascending order, and sets `list->count` to their number.
static const channel *sort_active_channels(saw_node *node, saw_channel_list *list) {
    channel *channels = saw_alloc(node, list->count, sizeof *channels);
    if (!channels) {
        return NULL;
    }
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!isnan(list->frequencies[i])) {
            channels[count++] =
                (channel){list->frequencies[i], list->bandwidths ? list->bandwidths[i] : 0, i};
        }
    }
    qsort(channels, count, sizeof *channels, compare_for_sort);
    list->count = count;
    return channels;
}

// Matches requested channels to the slots that they already occupy. Channels may share a centre, so
// the first pass matches only those whose bandwidth is also unchanged.
static int match_running_slots(saw_node *node, saw_channel_list requested, saw_channel_list running,
                               size_t *list_indices, bool *is_matched) {
    const channel *requested_channels = sort_active_channels(node, &requested),
                  *running_channels = sort_active_channels(node, &running);
    for (int pass = 0; requested_channels && running_channels && pass < 2; pass++) {
        for (size_t i = 0, j = 0; i < requested.count && j < running.count;) {
            const int ordering =
                compare_channels(&requested_channels[i], &running_channels[j], pass == 0);
            if (ordering < 0 || is_matched[requested_channels[i].index]) {
                i++;
            } else if (ordering > 0 || list_indices[running_channels[j].index] != NO_INDEX) {
                j++;
            } else {
                list_indices[running_channels[j].index] = requested_channels[i].index;
                is_matched[requested_channels[i].index] = true;
            }
        }
    }
    return requested_channels && running_channels ? 0 : -1;
}

int saw_assign_channel_slots(saw_node *node, const char *param, saw_channel_list requested,
                             const saw_channel_slots *running, saw_channel_slots *slots) {
    const size_t count = running            ? running->count
                         : slots->max_count ? (size_t)slots->max_count
                                            : requested.count;
    if (requested.count > count && !running) {
        return saw_fail_param(
            node, "max_channels",
            "`max_channels` is %zu, but there are %zu channels; increase it, or select fewer",
            count, requested.count);
    }
    if (requested.count > count) {
        return saw_fail_param(node, param,
                              "`%s` requests %zu channels, but there are only %zu slots: restart "
                              "with a larger `max_channels`",
                              param, requested.count, count);
    }
    double *frequencies = saw_alloc(node, count, sizeof *frequencies);
    double *bandwidths = saw_alloc(node, requested.bandwidths ? count : 0, sizeof *bandwidths);
    size_t *list_indices = saw_alloc(node, count, sizeof *list_indices); // per slot
    bool *is_matched = saw_alloc(node, requested.count, sizeof *is_matched);
    if (!frequencies || !bandwidths || !list_indices || !is_matched) {
        return -1;
    }
    for (size_t column = 0; column < count; column++) {
        list_indices[column] = NO_INDEX;
    }
    if (running &&
        match_running_slots(node, requested,
                            (saw_channel_list){count, running->frequencies, running->bandwidths},
                            list_indices, is_matched)) {
        return -1;
    }
    for (size_t column = 0, next = 0; column < count; column++) {
        while (next < requested.count && is_matched[next]) {
            next++;
        }
        const size_t i = list_indices[column] == NO_INDEX && next < requested.count
                             ? next++
                             : list_indices[column];
        frequencies[column] = i == NO_INDEX ? NAN : requested.frequencies[i];
        if (i != NO_INDEX && requested.bandwidths) {
            bandwidths[column] = requested.bandwidths[i];
        }
    }
    *slots = (saw_channel_slots){slots->max_count, count, frequencies,
                                 requested.bandwidths ? bandwidths : NULL, requested.count < count};
    return 0;
}

int saw_describe_channel_slots(const saw_channel_slots *slots, saw_setup *setup) {
    saw_stream *stream = &setup->outputs[0];
    saw_set_single_axis(stream, SAW_AXIS_CHANNEL, slots->count);
    stream->frequencies = slots->frequencies;
    stream->bandwidths = slots->bandwidths;
    // The engine would retain these flags if the input is also a channel axis of size 1.
    if (saw_set_metadata_flag(setup->node, stream, &saw_audio_key, false) ||
        saw_set_metadata_flag(setup->node, stream, &saw_squelched_key, false)) {
        return -1;
    }
    return saw_set_metadata_flag(setup->node, stream, &saw_dynamic_channels_key,
                                 slots->has_inactive_channels);
}
