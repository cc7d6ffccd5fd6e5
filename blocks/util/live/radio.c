#include "blocks/util/live/radio.h"

#include <bandsaw/source.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

// In seconds.
static const double read_timeout = 0.1;
static const double min_retry_interval = 0.25, max_retry_interval = 3;
// A device's clock usually counts from its start. Beyond the year 2001, it was set to UTC.
static const int64_t min_utc_ns = 1000000000000000000;
enum { MAX_QUEUE_BYTES = 128 << 20, MAX_LOGGED_ERRORS = 4 };

typedef struct position_range {
    uint64_t first, end;
} position_range;

int saw_set_radio_error(saw_radio_error *error, const char *param, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error->param = param;
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return -1;
}

int saw_fail_with_radio_error(saw_node *node, const saw_radio_error *error) {
    return saw_fail_param(node, error->param ? error->param : "", "%s", error->message);
}

void saw_start_radio(saw_radio *radio, saw_live_source *live, saw_type type,
                     saw_link_properties link) {
    radio->live = live;
    radio->is_open = true;
    radio->frame_bytes = saw_sample_bytes(type);
    // The detector holds up to two windows, after a backlog of about one.
    const double max_queue_seconds =
        (double)MAX_QUEUE_BYTES / (double)radio->frame_bytes / live->clock.rate;
    saw_init_loss_detector(&radio->detector, &live->clock, link, max_queue_seconds / 3);
    radio->queue_capacity = (size_t)(3 * radio->detector.window * live->clock.rate);
}

int saw_stop_radio(const saw_radio *radio) {
    if (radio->is_open || radio->reconnect) {
        return 0;
    }
    return saw_fail(radio->live->node, "lost %s: %s; set `reconnect` to wait for it instead",
                    radio->name, radio->error.message);
}

void saw_destroy_radio(saw_radio *radio) {
    saw_free_transfers(&radio->detector);
    g_queue_clear_full(&radio->discard_ranges, g_free);
}

// Receiving ---------------------------------------------------------------------------------------

static void handle_failure(saw_radio *radio, void *state, const saw_radio_error *error) {
    saw_node *node = radio->live->node;
    const double now = saw_get_monotonic_time();
    if (!radio->is_interrupted) {
        radio->outage_start_time = now;
        radio->logged_error_count = 0;
    }
    // An outage of several days must not fill the log.
    if (radio->reconnect && !saw_is_stopping(node) &&
        radio->logged_error_count < MAX_LOGGED_ERRORS &&
        (!radio->is_interrupted || strcmp(error->message, radio->error.message) != 0)) {
        saw_log(node, SAW_LOG_WARNING,
                radio->is_interrupted ? "cannot reconnect to %s yet: %s"
                                      : "lost %s: %s; reconnecting",
                radio->name, error->message);
        radio->logged_error_count++;
    }
    // A radio that never delivered a frame is counted as lost from the first read on.
    if (isinf(radio->live->clock.epoch)) {
        radio->live->clock.epoch = radio->first_read_time;
    }
    // Otherwise destroy() closes it. That can block, and must not delay the error message.
    if (radio->reconnect && radio->is_open) {
        radio->driver->close(state);
    }
    saw_flush_transfers(&radio->detector);
    radio->error = *error;
    radio->is_open = false;
    radio->is_interrupted = radio->has_pending_loss = true;
    radio->retry_time =
        now + CLAMP((now - radio->outage_start_time) / 50, min_retry_interval, max_retry_interval);
}

static void reopen_radio(saw_radio *radio, void *state) {
    struct pollfd stop = {saw_get_stop_descriptor(radio->live->node), POLLIN};
    (void)poll(&stop, 1, saw_get_milliseconds_until(radio->retry_time));
    saw_record_outage(&radio->detector, saw_get_monotonic_time());
    if (stop.revents) {
        return;
    }
    saw_radio_error error;
    if (radio->driver->reopen(state, &error)) {
        handle_failure(radio, state, &error);
        return;
    }
    radio->is_open = true;
    radio->silence_start_time = 0;
}

// One empty read proves nothing: it also follows a suspension of this process.
static int check_silence(saw_radio *radio, double now, saw_radio_error *error) {
    if (radio->is_connecting || !radio->silence_start_time) {
        radio->silence_start_time = now;
        radio->empty_read_count = 0;
    }
    const double transfer_seconds =
        (double)radio->detector.link.transfer_frames / radio->live->clock.rate;
    const double timeout = fmax(SAW_SILENCE_TIMEOUT, 2 * transfer_seconds + read_timeout);
    if (++radio->empty_read_count < 2 || now < radio->silence_start_time + timeout) {
        return 0;
    }
    return saw_set_radio_error(error, NULL,
                               "no samples for %.1f s; check the radio's cable and power", timeout);
}

static void accept_transfer(saw_radio *radio, saw_transfer *transfer) {
    if (radio->is_interrupted) {
        saw_log(radio->live->node, SAW_LOG_WARNING, "reconnected to %s after %.1f s", radio->name,
                transfer->arrival_time - radio->outage_start_time);
        saw_increment_counter(radio->live->node, "reconnections", 1);
    }
    transfer->follows_reported_loss = radio->has_pending_loss;
    radio->is_interrupted = radio->has_pending_loss = false;
    radio->silence_start_time = transfer->arrival_time;
    radio->empty_read_count = 0;
    radio->queued_frame_count += transfer->frame_count;
    saw_add_transfer(
        &radio->detector,
        g_realloc(transfer, sizeof *transfer + transfer->frame_count * radio->frame_bytes));
}

static void receive_transfer(saw_radio *radio, void *state) {
    if (!radio->first_read_time) {
        radio->first_read_time = saw_get_monotonic_time();
    }
    saw_transfer *transfer =
        g_malloc(sizeof *transfer + radio->detector.link.transfer_frames * radio->frame_bytes);
    *transfer = (saw_transfer){.timestamp_ns = SAW_NO_TIME};
    saw_radio_error error;
    int status = radio->driver->read(state, transfer, &error);
    const double now = transfer->arrival_time = saw_get_monotonic_time();
    radio->has_pending_loss |= transfer->follows_reported_loss;
    if (transfer->follows_reported_loss) { // a radio that overflows is not silent
        radio->silence_start_time = 0;
    }
    if (status == 0 && transfer->frame_count) {
        accept_transfer(radio, transfer);
    } else {
        g_free(transfer);
        status = status || check_silence(radio, now, &error);
    }
    if (status) {
        handle_failure(radio, state, &error);
    } else if (radio->queued_frame_count > radio->queue_capacity && !radio->detector.ready.head) {
        saw_flush_transfers(&radio->detector);
    } else if (radio->is_interrupted && radio->is_connecting) {
        saw_record_outage(&radio->detector, now);
    } else {
        saw_resolve_transfers(&radio->detector, now);
    }
}

// Delivering --------------------------------------------------------------------------------------

// Returns true if it posted a gap that precedes the remaining frames of `transfer`.
static bool post_gap(saw_radio *radio, const saw_transfer *transfer) {
    saw_live_source *live = radio->live;
    const position_range *range;
    while ((range = g_queue_peek_head(&radio->discard_ranges)) && range->first <= live->position) {
        const uint64_t count =
            saw_limit_frame_count(live, range->end - MIN(range->end, live->position));
        radio->retune_position = MAX(range->end, live->position);
        g_free(g_queue_pop_head(&radio->discard_ranges));
        if (saw_insert_gap(live, count, false)) {
            saw_increment_counter(live->node, "samples_discarded_in_retunes", count);
            return true;
        }
    }
    // An estimated gap may really lie within its transfer. If the gap includes a retune, the
    // transfer may therefore begin with the previous frequency.
    const bool is_ambiguous = transfer->is_position_estimated && radio->retune_position &&
                              live->position == radio->retune_position;
    const uint64_t position = transfer->position + (is_ambiguous ? transfer->frame_count : 0);
    return position > live->position &&
           saw_insert_gap(live, position - live->position, transfer->is_position_estimated);
}

// Returns true if it posted a time label for the next frame, which is part of `transfer`.
static bool post_time(saw_live_source *live, const saw_transfer *transfer) {
    const saw_timeline device = {live->timeline.rate, transfer->position, transfer->timestamp_ns};
    return transfer->timestamp_ns > min_utc_ns
               ? saw_set_live_time(live, saw_get_timeline_time(device, live->position))
               : saw_follow_host_clock(live);
}

// Returns the number of frames written. An event ends the call of work().
static size_t deliver_frames(saw_radio *radio, const saw_span *span) {
    saw_live_source *live = radio->live;
    size_t written_count = 0;
    for (const saw_transfer *transfer; (transfer = g_queue_peek_head(&radio->detector.ready));) {
        const uint64_t end_position = transfer->position + transfer->frame_count;
        if (end_position <= live->position) {
            radio->queued_frame_count -= transfer->frame_count;
            g_free(g_queue_pop_head(&radio->detector.ready));
            continue;
        }
        if (written_count == span->frames || !saw_limit_frame_count(live, 1) ||
            post_gap(radio, transfer) || post_time(live, transfer)) {
            break;
        }
        const position_range *range = g_queue_peek_head(&radio->discard_ranges);
        const uint64_t available =
            MIN(end_position, range ? range->first : UINT64_MAX) - live->position;
        const size_t count =
            saw_limit_frame_count(live, MIN(available, span->frames - written_count));
        memcpy((uint8_t *)span->data + written_count * radio->frame_bytes,
               transfer->samples + (live->position - transfer->position) * radio->frame_bytes,
               count * radio->frame_bytes);
        live->position += count;
        saw_record_delivery(live);
        written_count += count;
    }
    return written_count;
}

int saw_read_radio(saw_radio *radio, void *state, saw_io *io) {
    saw_live_source *live = radio->live;
    const GQueue *ready = &radio->detector.ready;
    const bool is_stopping = saw_is_stopping(live->node);
    // While the ring is full, the queue buffers the frames, which would otherwise be lost.
    const bool is_buffering =
        saw_is_overrun(io) && radio->queued_frame_count < radio->queue_capacity;
    if (is_stopping || (!radio->is_open && !radio->reconnect)) {
        saw_flush_transfers(&radio->detector);
        live->last_gap_time = saw_get_monotonic_time(); // the queue empties in a burst
        if (!saw_apply_back_pressure(live, io)) {
            saw_finish_live_work(live, io, deliver_frames(radio, &io->outputs[0]));
            io->end_of_stream |= !ready->head;
        }
        return 0;
    }
    if (is_buffering || !ready->head) {
        (radio->is_open ? receive_transfer : reopen_radio)(radio, state);
    }
    if (!saw_apply_back_pressure(live, io)) {
        saw_finish_live_work(live, io, is_buffering ? 0 : deliver_frames(radio, &io->outputs[0]));
    }
    return 0;
}

// Changes -----------------------------------------------------------------------------------------

uint64_t saw_get_position_after(const saw_radio *radio, double time) {
    const saw_loss_detector *detector = &radio->detector;
    const uint64_t received_end = detector->received_count + detector->lost_count;
    if (!radio->is_open || !radio->first_read_time) {
        return MAX(received_end, radio->live->position);
    }
    // Until the epoch is known, the first read is the earliest time that frame 0 can have.
    saw_sample_clock clock = radio->live->clock;
    clock.epoch = saw_is_acquiring_epoch(detector) ? radio->first_read_time : clock.epoch;
    return (uint64_t)fmax(ceil(saw_get_clock_position(&clock, time)),
                          (double)MAX(received_end, radio->live->position));
}

uint64_t saw_record_retune(saw_radio *radio, double frequency, double end_time) {
    const position_range *previous = g_queue_peek_tail(&radio->discard_ranges);
    position_range *range = g_new(position_range, 1);
    // After a loss that is not yet known, any frame that has not arrived may have the new
    // frequency.
    range->first = radio->detector.received_count + radio->detector.lost_count;
    range->end = MAX(saw_get_position_after(radio, end_time), previous ? previous->end : 0);
    g_queue_push_tail(&radio->discard_ranges, range);
    saw_post_retune(radio->live->node, range->end, frequency);
    return range->end;
}

// Parameters --------------------------------------------------------------------------------------

int saw_parse_gain(const char *text, double *gain, saw_radio_error *error) {
    *gain = NAN;
    const char *unit = g_ascii_strcasecmp(text, "auto") ? saw_scan_number(text, gain) : "";
    unit = unit ? unit + strspn(unit, " ") : NULL;
    if (!unit || (*unit && g_ascii_strcasecmp(unit, "dB") != 0) || fabs(*gain) > 1000) {
        return saw_set_radio_error(error, "gain", "invalid gain '%s'; specify decibels or auto",
                                   text);
    }
    return 0;
}

int saw_parse_boolean_setting(const char *param, const char *key, const char *text, bool *value,
                              saw_radio_error *error) {
    g_autofree char *word = g_ascii_strdown(text, -1);
    *value = g_strv_contains((const char *[]){"true", "on", "yes", "1", NULL}, word);
    if (*value || g_strv_contains((const char *[]){"false", "off", "no", "0", NULL}, word)) {
        return 0;
    }
    return saw_set_radio_error(error, param, "invalid value '%s' for %s; specify true or false",
                               text, key);
}
