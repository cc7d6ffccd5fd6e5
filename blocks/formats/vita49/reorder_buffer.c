#include "blocks/formats/vita49/reorder_buffer.h"

#include <string.h>

enum {
    COUNT_MODULUS = 16,
    COUNT_WINDOW = 4, // reorder window without usable timestamps
    MAX_CONFLICT_COUNT = 8,
    MIN_INTERVAL_COUNT = 2, // of consistent timestamps, before they can override the packet count
    RELIABLE_INTERVAL_COUNT = 16, // before the jitter estimate is reliable
};
static const double reorder_timeout = 0.05, single_conflict_timeout = 0.5, restart_seconds = 0.5;
// By how much a timestamp may exceed the arrival time if the packet count confirms a loss.
static const double max_timestamp_lead = 0.5;
// A consecutive packet count is evidence against a loss. The arrival times override it from the
// first duration if they match a multiple of COUNT_MODULUS packets, and from the second otherwise.
static const double min_aligned_outage = 0.005, min_unaligned_outage = 0.1, arrival_jitter = 300e-6;
// How long a delay must persist: briefly if both the packet count and the timestamp show an outage.
static const double short_convergence_seconds = 0.1, long_convergence_seconds = 0.25;
static const double max_clock_mismatch = 0.05, max_gap_length = 0x1p53;

// Queue and history -------------------------------------------------------------------------------

void saw_vita_enqueue(saw_vita_queue *queue, size_t index) {
    saw_vita_slot *slot = queue->slots[index];
    slot->overtaken_count = 0;
    queue->slots[index] = queue->slots[queue->length];
    queue->slots[queue->length++] = slot;
}

void saw_vita_remove_slot(saw_vita_queue *queue, size_t index) {
    saw_vita_slot *slot = queue->slots[index];
    queue->length--;
    for (size_t i = index; i < queue->length; i++) {
        queue->slots[i] = queue->slots[i + 1];
    }
    queue->slots[queue->length] = slot;
}

// Returns a nonzero hash of the timestamp and of the first payload bytes.
static uint64_t compute_fingerprint(const saw_vita_packet *packet) {
    uint64_t words[2] = {0};
    if (packet->payload.size >= sizeof words) {
        memcpy(words, packet->payload.data, sizeof words);
    } else {
        memcpy(words, packet->payload.data, packet->payload.size);
    }
    const uint64_t multiplier = 0x9e3779b97f4a7c15;
    const uint64_t hash = (words[0] * multiplier + words[1]) * multiplier;
    return (hash + packet->timestamp.fraction) << 1 | 1;
}

// Returns true if the packet `age` packets before the next one was lost or equals `packet`.
static bool is_late_or_duplicate(const saw_vita_queue *queue, const saw_vita_packet *packet,
                                 double age) {
    if (age > SAW_VITA_HISTORY_LENGTH || age > (double)queue->sequence_number + COUNT_WINDOW) {
        return false;
    }
    const uint64_t fingerprint =
        queue->fingerprints[(queue->sequence_number - (uint64_t)age) % SAW_VITA_HISTORY_LENGTH];
    return !fingerprint || fingerprint == compute_fingerprint(packet);
}

// Evidence ----------------------------------------------------------------------------------------

// Returns 1, which disables the packet count, while it skips between contiguous timestamps.
static unsigned get_count_modulus(const saw_vita_queue *queue) {
    return queue->irregular_count_countdown ? 1 : COUNT_MODULUS;
}

// Returns the number of packets that are missing before `packet`, modulo the count's modulus.
static unsigned get_skipped_count(const saw_vita_queue *queue, const saw_vita_packet *packet) {
    return (packet->count - queue->last_packet_count - 1) & (get_count_modulus(queue) - 1);
}

// Returns the integer nearest to `packet_count` that is congruent to `skipped_count`.
static double round_to_congruent(const saw_vita_queue *queue, double packet_count,
                                 unsigned skipped_count) {
    const double modulus = get_count_modulus(queue);
    return skipped_count + modulus * round((packet_count - skipped_count) / modulus);
}

// Returns the samples that the timestamp of `packet` implies are missing before it, or NaN.
static double get_timestamp_gap(const saw_vita_queue *queue, const saw_vita_packet *packet) {
    return saw_vita_get_interval(queue->last_timestamp, packet->timestamp, queue->rate) -
           (double)queue->last_sample_count;
}

static double get_tolerance(const saw_vita_queue *queue, double interval) {
    return saw_vita_get_timestamp_tolerance(&queue->quality, interval, queue->packet_size,
                                            queue->rate);
}

static bool are_timestamps_precise(const saw_vita_queue *queue) {
    return queue->quality.interval_count >= RELIABLE_INTERVAL_COUNT &&
           queue->quality.jitter < queue->packet_size / 100;
}

// Returns the arrival delay of `slot` if it starts `offset` samples after `queue->position`.
static double get_delay(const saw_vita_queue *queue, const saw_vita_slot *slot, double offset) {
    const uint64_t end_position =
        queue->position + saw_vita_get_sample_count(&slot->packet, queue->format);
    return saw_get_latency(&queue->clock.sample_clock, end_position, slot->arrival_time) -
           offset / queue->rate;
}

static double get_arrival_interval(const saw_vita_queue *queue, const saw_vita_slot *slot) {
    return slot->arrival_time - queue->clock.sample_clock.update_time;
}

// Returns true unless most of the next arrivals contradict the timestamp at `index`, as they do
// after a jitter spike or when the timestamps freeze.
static bool is_timestamp_offset_persistent(const saw_vita_queue *queue, size_t index) {
    const saw_vita_packet *first = &queue->slots[index]->packet;
    int vote_sum = 0;
    for (size_t i = index + 1; i < queue->length && i < index + COUNT_MODULUS; i++) {
        const saw_vita_packet *packet = &queue->slots[i]->packet;
        const size_t distance = queue->irregular_count_countdown
                                    ? i - index
                                    : (packet->count - first->count) % COUNT_MODULUS;
        const double interval =
            saw_vita_get_interval(first->timestamp, packet->timestamp, queue->rate);
        const double expected = (double)distance * queue->packet_size;
        const double size_tolerance = queue->variable_size_countdown ? expected / 2 : 0;
        vote_sum +=
            fabs(interval - expected) <= get_tolerance(queue, interval) + size_tolerance ? 1 : -1;
    }
    return vote_sum >= 0 &&
           (get_skipped_count(queue, first) || queue->quality.interval_count >= MIN_INTERVAL_COUNT);
}

typedef struct timestamp_match {
    enum { MATCH_NEXT, MATCH_AHEAD, MATCH_STALE, MATCH_CONFLICT } kind;
    double packet_count, gap_length; // missing before the packet
} timestamp_match;

// Compares the timestamp at `index` with its packet count and its arrival time.
static timestamp_match match_timestamp(const saw_vita_queue *queue, size_t index) {
    const saw_vita_slot *slot = queue->slots[index];
    const unsigned skipped_count = get_skipped_count(queue, &slot->packet);
    const double size = queue->packet_size, raw_gap = get_timestamp_gap(queue, &slot->packet);
    if (!skipped_count && fabs(raw_gap) <= size / 2 + 1.5 * queue->quality.jitter) {
        return (timestamp_match){MATCH_NEXT};
    }
    const double gap = saw_vita_remove_drift(&queue->quality, raw_gap);
    const double packet_count = round_to_congruent(queue, gap / size, skipped_count);
    const double residual = fabs(gap - packet_count * size), tolerance = get_tolerance(queue, gap);
    // Some senders keep the packet count constant, or share it with their context packets.
    if (index == 0 && fabs(gap) <= tolerance && queue->quality.jitter < size / 100 &&
        (skipped_count == COUNT_MODULUS - 1 ||
         queue->quality.interval_count >= MIN_INTERVAL_COUNT ||
         (queue->length > 1 && is_timestamp_offset_persistent(queue, index)))) {
        return (timestamp_match){MATCH_NEXT};
    }
    const bool is_size_variable = queue->variable_size_countdown;
    // Lost packets may have had another size than the received ones.
    const double size_tolerance = is_size_variable ? fabs(packet_count) * size
                                  : skipped_count  ? size
                                                   : 0;
    timestamp_match match = {MATCH_CONFLICT, packet_count};
    if (isnan(gap) || residual > tolerance + size_tolerance || packet_count == 0) {
        return match;
    }
    if (packet_count < 0) {
        if (get_arrival_interval(queue, slot) < restart_seconds + size / queue->rate &&
            is_late_or_duplicate(queue, &slot->packet, -packet_count)) {
            match.kind = MATCH_STALE;
        }
        return match;
    }
    const bool has_other_size =
        is_size_variable || (residual > tolerance && are_timestamps_precise(queue));
    match.gap_length = round(has_other_size ? gap : packet_count * size);
    const double max_lead =
        skipped_count ? max_timestamp_lead : saw_vita_get_delay_uncertainty(&queue->clock);
    const double max_drift = 2e-4 * gap / queue->rate;
    if (match.gap_length > 0 &&
        (packet_count < COUNT_MODULUS ||
         get_delay(queue, slot, match.gap_length) >= -max_lead - max_drift)) {
        match.kind = MATCH_AHEAD;
    }
    return match;
}

// Applies the delay filter to the packet at `index` and all later arrivals.
static saw_vita_delay_filter filter_queued_delays(const saw_vita_queue *queue, size_t index,
                                                  double convergence_seconds) {
    saw_vita_delay_filter filter = saw_vita_create_delay_filter(convergence_seconds);
    double offset = 0;
    for (const saw_vita_packet *previous = NULL; index < queue->length; index++) {
        const saw_vita_slot *slot = queue->slots[index];
        if (previous) {
            const int step =
                queue->irregular_count_countdown
                    ? 1
                    : (int)((slot->packet.count - previous->count + COUNT_WINDOW) % COUNT_MODULUS) -
                          COUNT_WINDOW;
            offset += (double)saw_vita_get_sample_count(previous, queue->format) +
                      (step - 1) * queue->packet_size;
        }
        saw_vita_update_delay_filter(&filter, slot->arrival_time, get_delay(queue, slot, offset));
        previous = &slot->packet;
    }
    return filter;
}

// Returns the smallest delay, in seconds, that implies more than `packet_count` lost packets.
static double get_outage_threshold(const saw_vita_queue *queue, double packet_count) {
    const double duration = (packet_count + COUNT_MODULUS / 2.0) * queue->packet_size / queue->rate;
    return fmax(fmax(duration, packet_count == 0 ? min_aligned_outage : 0),
                saw_vita_get_delay_uncertainty(&queue->clock));
}

// Returns the number of lost packets, given the converged `delay` after an outage.
static double count_lost_packets(const saw_vita_queue *queue, double delay,
                                 unsigned skipped_count) {
    const double estimate = delay * queue->rate / queue->packet_size;
    const double packet_count = round_to_congruent(queue, estimate, skipped_count);
    const bool is_aligned =
        fabs(packet_count - estimate) <= fmax(2, arrival_jitter * queue->rate / queue->packet_size);
    return skipped_count || is_aligned || delay >= min_unaligned_outage ? packet_count : 0;
}

// Decisions ---------------------------------------------------------------------------------------

typedef struct decision {
    enum { ACTION_WAIT, ACTION_OUTPUT, ACTION_DROP_STALE, ACTION_DROP_INVALID } action;
    size_t index;
    double deadline;                 // for ACTION_WAIT
    double packet_count, gap_length; // missing before the packet
    double converged_delay;          // 0 unless the arrival times measured an outage
    bool is_gap_estimated, is_restart;
    saw_vita_time_event time_event;
} decision;

// Returns the index of the first packet in stream order among the first COUNT_WINDOW arrivals.
static size_t find_first_by_count(const saw_vita_queue *queue) {
    const unsigned first_count = get_skipped_count(queue, &queue->slots[0]->packet);
    unsigned min_count = first_count;
    size_t best_index = 0;
    for (size_t index = 1; index < queue->length && index < COUNT_WINDOW; index++) {
        const unsigned count = get_skipped_count(queue, &queue->slots[index]->packet);
        if (count < min_count && count + COUNT_WINDOW > first_count) {
            min_count = count;
            best_index = index;
        }
    }
    return best_index;
}

// Extends `result`, which follows from the packet count, if the arrival times show an outage.
// `timestamp_gap` is the length that a timestamp proposes, or NaN.
static decision measure_outage(saw_vita_queue *queue, decision result, double timestamp_gap,
                               double drain_time) {
    const saw_vita_slot *slot = queue->slots[result.index];
    const double delay = get_delay(queue, slot, 0), timestamp_delay = timestamp_gap / queue->rate;
    // A delay that accumulated without a pause comes from a sender that is slower than real time.
    if (queue->is_outage_deferred || get_arrival_interval(queue, slot) < delay / 2) {
        return result;
    }
    const double count_threshold = get_outage_threshold(queue, result.packet_count);
    const double threshold = timestamp_delay >= min_aligned_outage
                                 ? fmin(count_threshold, timestamp_delay / 2)
                                 : count_threshold;
    if (delay < threshold) {
        return result;
    }
    const unsigned skipped_count = get_skipped_count(queue, &slot->packet);
    const bool is_certain = skipped_count && !isnan(timestamp_gap);
    const saw_vita_delay_filter filter = filter_queued_delays(
        queue, result.index, is_certain ? short_convergence_seconds : long_convergence_seconds);
    if (filter.min_delay < threshold) {
        return result;
    }
    const bool is_converged =
        fmax(drain_time, queue->slots[queue->length - 1]->arrival_time) >= filter.convergence_time;
    if (!is_converged && queue->length < SAW_VITA_QUEUE_CAPACITY) {
        return (decision){ACTION_WAIT, .deadline = filter.convergence_time};
    }
    if (fabs(filter.min_delay - timestamp_delay) <= fmin(timestamp_delay / 4, max_clock_mismatch)) {
        return (decision){
            ACTION_OUTPUT, result.index, .packet_count = round(timestamp_gap / queue->packet_size),
            .gap_length = round(timestamp_gap), .time_event = SAW_VITA_TIME_AFTER_GAP};
    }
    if (filter.min_delay < count_threshold) {
        return result;
    }
    if (!is_converged && !skipped_count) {
        queue->is_outage_deferred = true;
        queue->deferred_filter = filter;
        return result;
    }
    result.action = ACTION_OUTPUT;
    result.packet_count = count_lost_packets(queue, filter.min_delay, skipped_count);
    result.gap_length = round(result.packet_count * queue->packet_size);
    result.converged_delay = filter.min_delay;
    return result;
}

static decision decide_by_count(saw_vita_queue *queue, size_t index, double timestamp_gap,
                                double drain_time) {
    const saw_vita_packet *packet = &queue->slots[index]->packet;
    const unsigned skipped_count = get_skipped_count(queue, packet);
    decision result = {ACTION_OUTPUT, index, .packet_count = skipped_count,
                       .gap_length = round(skipped_count * queue->packet_size),
                       .is_gap_estimated = true};
    const unsigned age = COUNT_MODULUS - skipped_count;
    if (age <= COUNT_WINDOW && is_late_or_duplicate(queue, packet, age)) {
        result.action = ACTION_DROP_STALE;
        result.packet_count = -(double)age;
    }
    return measure_outage(queue, result, timestamp_gap, drain_time);
}

static decision decide_without_timestamps(saw_vita_queue *queue, double drain_time) {
    const decision result = decide_by_count(queue, find_first_by_count(queue), NAN, drain_time);
    const double deadline = queue->slots[0]->arrival_time + reorder_timeout;
    if (result.action == ACTION_OUTPUT && result.gap_length > 0 && queue->length < COUNT_WINDOW &&
        drain_time < deadline) {
        return (decision){ACTION_WAIT, .deadline = deadline};
    }
    return result;
}

// Handles a packet whose timestamp conflicts with its packet count or its arrival time. The cause
// is jitter, a step of the sender's clock, an overflow in the sender, or a restart.
static decision resolve_conflict(saw_vita_queue *queue, size_t index, double drain_time) {
    const saw_vita_packet *packet = &queue->slots[index]->packet;
    if (!is_timestamp_offset_persistent(queue, index)) {
        return decide_by_count(queue, index, NAN, drain_time);
    }
    const double gap = saw_vita_remove_drift(&queue->quality, get_timestamp_gap(queue, packet));
    decision result = decide_by_count(queue, index, gap, drain_time);
    if (!result.is_gap_estimated) {
        return result;
    }
    if (result.gap_length > 0) {
        result.is_restart = !(fabs(gap - result.gap_length) < COUNT_WINDOW * queue->packet_size) ||
                            result.converged_delay > 0;
        result.time_event = SAW_VITA_TIME_AFTER_GAP;
    } else if (index + 1 < queue->length && !queue->quality.outlier_countdown) {
        result.time_event = SAW_VITA_TIME_STEPPED;
    }
    return result;
}

static decision decide_with_timestamps(saw_vita_queue *queue, double drain_time) {
    decision nearest = {ACTION_OUTPUT, .packet_count = INFINITY,
                        .time_event = SAW_VITA_TIME_AFTER_GAP};
    size_t conflict_count = 0;
    uint64_t conflict_mask = 0; // by index
    bool is_window_full = false;
    for (size_t index = 0; index < queue->length && !is_window_full; index++) {
        const saw_vita_slot *slot = queue->slots[index];
        const timestamp_match match = match_timestamp(queue, index);
        if (match.kind == MATCH_NEXT) {
            return (decision){ACTION_OUTPUT, index};
        }
        // After a backward step of the sender's clock, new packets can resemble late ones.
        if (match.kind == MATCH_STALE && !(conflict_mask & 1)) {
            return (decision){ACTION_DROP_STALE, index};
        }
        const bool is_count_used =
            get_skipped_count(queue, &slot->packet) >= COUNT_MODULUS - COUNT_WINDOW;
        const unsigned max_overtaken_count = match.kind == MATCH_AHEAD ? SAW_VITA_REORDER_WINDOW
                                             : is_count_used           ? 0
                                                                       : COUNT_WINDOW;
        if (slot->overtaken_count > max_overtaken_count) {
            return (decision){match.packet_count < 0 ? ACTION_DROP_STALE : ACTION_DROP_INVALID,
                              index};
        }
        if (match.kind != MATCH_AHEAD) {
            conflict_count++;
            conflict_mask |= (uint64_t)1 << index;
        } else if (match.packet_count < nearest.packet_count) {
            nearest.index = index;
            nearest.packet_count = match.packet_count;
            nearest.gap_length = match.gap_length;
        }
        is_window_full =
            index + 1 == SAW_VITA_REORDER_WINDOW || conflict_count == MAX_CONFLICT_COUNT;
    }
    const bool is_single_conflict = conflict_mask && queue->length == 1;
    const double deadline = queue->slots[0]->arrival_time +
                            (is_single_conflict ? single_conflict_timeout : reorder_timeout);
    if (!is_window_full && drain_time < deadline) {
        return (decision){ACTION_WAIT, .deadline = deadline};
    }
    const size_t first_index = find_first_by_count(queue);
    if ((conflict_mask >> first_index & 1) &&
        get_skipped_count(queue, &queue->slots[first_index]->packet) < nearest.packet_count) {
        return resolve_conflict(queue, first_index, drain_time);
    }
    const bool requires_confirmation =
        nearest.packet_count >= COUNT_MODULUS &&
        (!get_skipped_count(queue, &queue->slots[nearest.index]->packet) ||
         queue->quality.interval_count < RELIABLE_INTERVAL_COUNT);
    if (requires_confirmation && !is_timestamp_offset_persistent(queue, nearest.index)) {
        return decide_by_count(queue, first_index, NAN, drain_time);
    }
    return nearest;
}

static decision decide_next_action(saw_vita_queue *queue, double drain_time) {
    if (!queue->length) {
        return (decision){ACTION_WAIT, .deadline = INFINITY};
    }
    if (!queue->sequence_number) {
        return (decision){ACTION_OUTPUT};
    }
    return queue->last_timestamp.unit &&
                   saw_vita_are_timestamps_usable(&queue->quality, queue->packet_size)
               ? decide_with_timestamps(queue, drain_time)
               : decide_without_timestamps(queue, drain_time);
}

// Output ------------------------------------------------------------------------------------------

// Continues a deferred measurement with the packet of `result`, and adds its gap on convergence.
static void continue_deferred_outage(saw_vita_queue *queue, decision *result) {
    const saw_vita_slot *slot = queue->slots[result->index];
    saw_vita_delay_filter *filter = &queue->deferred_filter;
    saw_vita_update_delay_filter(filter, slot->arrival_time,
                                 get_delay(queue, slot, result->gap_length));
    if (filter->min_delay < get_outage_threshold(queue, 0)) {
        queue->is_outage_deferred = false;
    } else if (slot->arrival_time >= filter->convergence_time) {
        const double packet_count = count_lost_packets(queue, filter->min_delay, 0);
        queue->is_outage_deferred = false;
        result->converged_delay = filter->min_delay + result->gap_length / queue->rate;
        result->gap_length += round(packet_count * queue->packet_size);
        result->is_gap_estimated = true;
    }
}

static void update_history(saw_vita_queue *queue, const saw_vita_packet *packet,
                           size_t sample_count, double lost_count) {
    if (!queue->sequence_number) {
        queue->packet_size = (double)sample_count;
    } else if (sample_count != queue->last_sample_count) {
        queue->variable_size_countdown = SAW_VITA_REORDER_WINDOW;
    }
    if (queue->variable_size_countdown && --queue->variable_size_countdown) {
        queue->packet_size += ((double)sample_count - queue->packet_size) / COUNT_MODULUS;
    } else {
        queue->packet_size = (double)sample_count;
    }
    const bool is_count_consecutive =
        packet->count == (queue->last_packet_count + 1) % COUNT_MODULUS;
    if (queue->quality.jitter > queue->packet_size / 4) {
        queue->irregular_count_countdown = 0;
    } else if (queue->sequence_number && lost_count == 0 && !is_count_consecutive) {
        queue->irregular_count_countdown = SAW_VITA_REORDER_WINDOW;
    } else if (queue->irregular_count_countdown) {
        queue->irregular_count_countdown--;
    }
    for (int i = 0; i < lost_count && i < SAW_VITA_HISTORY_LENGTH; i++) {
        queue->fingerprints[queue->sequence_number++ % SAW_VITA_HISTORY_LENGTH] = 0;
    }
    queue->fingerprints[queue->sequence_number++ % SAW_VITA_HISTORY_LENGTH] =
        compute_fingerprint(packet);
    queue->last_packet_count = packet->count;
    queue->last_timestamp = packet->timestamp;
    queue->last_sample_count = sample_count;
}

static saw_vita_output output_packet(saw_vita_queue *queue, decision result) {
    if (queue->is_outage_deferred) {
        continue_deferred_outage(queue, &result);
    }
    const saw_vita_slot *slot = queue->slots[result.index];
    const saw_vita_packet *packet = &slot->packet;
    saw_vita_output output = {.slot = slot,
                              .sample_count = saw_vita_get_sample_count(packet, queue->format),
                              .is_gap_estimated = result.is_gap_estimated,
                              .is_restart = result.is_restart};
    if (result.gap_length > 0) {
        output.gap_length = (uint64_t)fmin(result.gap_length, max_gap_length);
    } else if (queue->sequence_number) {
        const double error = get_timestamp_gap(queue, packet);
        if (!isnan(error)) {
            saw_vita_record_timestamp_error(&queue->quality, error, queue->packet_size);
        }
    }
    queue->position += output.gap_length;
    output.time_ns =
        saw_vita_track_utc(&queue->utc, queue->position, queue->rate,
                           saw_vita_get_time_ns(packet->timestamp, queue->rate), result.time_event);
    queue->position += output.sample_count;

    if (result.converged_delay) {
        queue->clock.sample_clock.epoch += result.converged_delay - result.gap_length / queue->rate;
    }
    if (!queue->is_outage_deferred) {
        saw_vita_record_arrival(&queue->clock, queue->rate, queue->position, output.sample_count,
                                slot->arrival_time);
    }
    update_history(queue, packet, output.sample_count, result.packet_count);
    for (size_t i = 0; i < result.index; i++) {
        queue->slots[i]->overtaken_count++;
    }
    saw_vita_remove_slot(queue, result.index);
    return output;
}

saw_vita_output saw_vita_dequeue(saw_vita_queue *queue, double drain_time) {
    for (;;) {
        const decision result = decide_next_action(queue, drain_time);
        if (result.action == ACTION_WAIT) {
            return (saw_vita_output){.deadline = result.deadline};
        }
        const saw_vita_packet *packet = &queue->slots[result.index]->packet;
        if (result.action == ACTION_OUTPUT && saw_vita_get_sample_count(packet, queue->format)) {
            return output_packet(queue, result);
        }
        queue->stale_count += result.action == ACTION_DROP_STALE;
        queue->invalid_count += result.action != ACTION_DROP_STALE;
        saw_vita_remove_slot(queue, result.index);
    }
}
