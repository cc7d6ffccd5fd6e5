#include "blocks/util/live/loss_detector.h"

// The observation window is divided into intervals, each with its own minimum latency. The spread
// of those minima measures the noise, and their order shows a backlog that grows or drains.
enum { INTERVAL_COUNT = 4 };

// In seconds.
static const double clock_resolution = 1e-3, max_steady_spread = 10e-3;
static const double evaluation_period = 10e-3, max_acquisition_time = 0.25;

// A loss that nothing reports must exceed this many seconds, plus a multiple of the noise.
static double get_min_loss(const saw_loss_detector *detector, double spread) {
    return detector->link.is_network ? 30e-3 + 16 * spread : 3e-3 + 8 * spread;
}

static double get_transfer_seconds(const saw_loss_detector *detector) {
    return (double)detector->link.transfer_frames / detector->clock->rate;
}

void saw_init_loss_detector(saw_loss_detector *detector, saw_sample_clock *clock,
                            saw_link_properties link, double max_window) {
    *detector = (saw_loss_detector){.clock = clock, .link = link, .last_timestamp_ns = SAW_NO_TIME};
    // Each interval must contain an arrival. Behind a network, the device's own transfers are
    // unknown, and an RTL-SDR's last up to 0.58 s.
    detector->window = fmax(fmin(link.is_network ? 2.5 : 0.5, max_window),
                            1.5 * INTERVAL_COUNT * get_transfer_seconds(detector));
}

void saw_free_transfers(saw_loss_detector *detector) {
    g_queue_clear_full(&detector->pending, g_free);
    g_queue_clear_full(&detector->ready, g_free);
}

// Timestamps --------------------------------------------------------------------------------------

static bool are_timestamps_trusted(const saw_loss_detector *detector) {
    return detector->received_count >= detector->distrust_end;
}

static void distrust_timestamps(saw_loss_detector *detector) {
    detector->distrust_end =
        detector->received_count + (uint64_t)(detector->window * detector->clock->rate);
}

// The scale is the smallest integer ratio of ticks to frames so far. It is 2 for SoapyRTLSDR up to
// 0.3.3, which counts bytes.
static double measure_timestamp_jump(saw_loss_detector *detector, const saw_transfer *transfer) {
    if (transfer->timestamp_ns == SAW_NO_TIME || detector->last_timestamp_ns == SAW_NO_TIME) {
        return 0;
    }
    const long double elapsed_ns =
        (long double)transfer->timestamp_ns - detector->last_timestamp_ns;
    const double tick_count = round((double)elapsed_ns * 1e-9 * detector->clock->rate);
    const double ratio = tick_count / (double)detector->last_frame_count;
    if (!transfer->follows_reported_loss &&
        (ratio == 1 || (ratio == 2 && !detector->timestamp_scale))) {
        detector->timestamp_scale = ratio;
    }
    return round(tick_count / fmax(detector->timestamp_scale, 1)) -
           (double)detector->last_frame_count;
}

// The jump that the timestamps claim before `transfer`, or 0 if it is not credible by itself.
static double get_claimed_loss(const saw_loss_detector *detector, const saw_transfer *transfer) {
    return transfer->follows_reported_loss || are_timestamps_trusted(detector)
               ? fmax(transfer->timestamp_jump, 0)
               : 0;
}

// Latency -----------------------------------------------------------------------------------------

// Assumes that nothing is lost before or between the pending transfers.
static double get_transfer_latency(const saw_loss_detector *detector,
                                   const saw_transfer *transfer) {
    return saw_get_latency(detector->clock, transfer->received_end + detector->lost_count,
                           transfer->arrival_time);
}

typedef struct latency_profile {
    double minimum;
    size_t minimum_index; // of the transfer that has the minimum
    size_t report_count;  // reported losses after the first transfer, up to that one
    double last;          // minimum of the last interval
    double spread;        // of all intervals' minima; INFINITY if an interval has no arrival
} latency_profile;

// Covers the pending transfers that arrived within `duration` seconds of the first.
static latency_profile measure_latencies(const saw_loss_detector *detector, double duration) {
    const double start_time = ((const saw_transfer *)detector->pending.head->data)->arrival_time;
    const double interval_seconds = duration / INTERVAL_COUNT;
    double minima[INTERVAL_COUNT] = {INFINITY, INFINITY, INFINITY, INFINITY};
    latency_profile profile = {.minimum = INFINITY};
    size_t index = 0, report_count = 0;
    for (const GList *link = detector->pending.head; link; link = link->next, index++) {
        const saw_transfer *transfer = link->data;
        if (transfer->arrival_time - start_time > duration) {
            break;
        }
        const double latency = get_transfer_latency(detector, transfer);
        const size_t interval = (size_t)fmin(
            (transfer->arrival_time - start_time) / interval_seconds, INTERVAL_COUNT - 1);
        minima[interval] = fmin(minima[interval], latency);
        report_count += index > 0 && transfer->follows_reported_loss;
        if (latency < profile.minimum) {
            profile = (latency_profile){latency, index, report_count};
        }
    }
    for (size_t i = 0; i < INTERVAL_COUNT; i++) {
        profile.spread = fmax(profile.spread, minima[i] - profile.minimum);
    }
    profile.last = minima[INTERVAL_COUNT - 1];
    return profile;
}

// Converts `seconds` to frames: a multiple of the transfer size if that is within `tolerance`, and
// at least 1.
static uint64_t quantize_loss(const saw_loss_detector *detector, double seconds, double tolerance) {
    const double transfer_seconds = get_transfer_seconds(detector);
    const double transfer_count = fmax(round(seconds / transfer_seconds), 1);
    if (fabs(transfer_count * transfer_seconds - seconds) <= tolerance) {
        return (uint64_t)transfer_count * detector->link.transfer_frames;
    }
    return (uint64_t)fmax(seconds * detector->clock->rate, 1);
}

// Decisions ---------------------------------------------------------------------------------------

// Moves the first pending transfer to `ready`, after a gap of `lost_count` frames.
static void release_transfer(saw_loss_detector *detector, uint64_t lost_count, bool is_estimated) {
    saw_transfer *transfer = g_queue_pop_head(&detector->pending);
    detector->lost_count += lost_count;
    const uint64_t end_position = transfer->received_end + detector->lost_count;
    transfer->position = end_position - transfer->frame_count;
    transfer->is_position_estimated = is_estimated;
    if (!are_timestamps_trusted(detector) || detector->timestamp_scale > 1) {
        transfer->timestamp_ns = SAW_NO_TIME;
    }
    // A backlog is not drift, and must not raise the envelope.
    if (get_transfer_latency(detector, transfer) < get_min_loss(detector, 0)) {
        saw_update_sample_clock(detector->clock, end_position, transfer->arrival_time);
    }
    g_queue_push_tail(&detector->ready, transfer);
}

static bool has_evidence_of_loss(const saw_loss_detector *detector, const saw_transfer *transfer) {
    return transfer->follows_reported_loss || get_claimed_loss(detector, transfer) > 0;
}

// Releases up to `count` transfers without a gap, and stops before one with evidence of a loss.
static void release_contiguous(saw_loss_detector *detector, size_t count) {
    for (; count && !has_evidence_of_loss(detector, detector->pending.head->data); count--) {
        release_transfer(detector, 0, false);
    }
}

// The functions below decide on the first pending transfer. They return false to leave it pending.

// For a transfer after a loss that the driver or the timestamps report.
static bool resolve_reported_loss(saw_loss_detector *detector, double now, bool is_final) {
    saw_transfer *transfer = detector->pending.head->data;
    const double claimed_count = get_claimed_loss(detector, transfer);
    const double claimed_seconds = claimed_count / detector->clock->rate;
    const double age = now - transfer->arrival_time;
    const latency_profile profile = measure_latencies(detector, fmax(age, detector->window));
    // Until the latency is steady, its minimum may include a backlog.
    const bool is_steady = profile.spread <= max_steady_spread;
    const bool is_complete = is_final || age >= (is_steady ? 1 : 2) * detector->window;

    const double margin =
        transfer->follows_reported_loss ? get_min_loss(detector, 0) : clock_resolution;
    if (claimed_count > 0 && claimed_seconds > profile.minimum + margin) {
        // With that gap, frames would have arrived before they were sampled.
        distrust_timestamps(detector);
        transfer->timestamp_jump = 0;
        return true;
    }
    if (claimed_count > 0) {
        const bool is_corroborated =
            claimed_seconds <= clock_resolution ||
            (transfer->follows_reported_loss && !detector->link.is_network);
        if (is_corroborated || is_complete) {
            release_transfer(detector, (uint64_t)claimed_count, false);
        }
        return is_corroborated || is_complete;
    }
    if (!is_complete && profile.minimum > clock_resolution) {
        return false;
    }
    // Each later report accounts for at least one transfer.
    const double seconds =
        profile.minimum - (double)profile.report_count * get_transfer_seconds(detector);
    const double tolerance = 2 * clock_resolution + fmin(profile.spread, max_steady_spread);
    release_transfer(detector, quantize_loss(detector, seconds, tolerance), true);
    return true;
}

// A device that is not read fills its buffers and drops what follows, so the gap lies after the
// transfers that then arrive in a burst. Returns their number.
static size_t count_backlog_transfers(const saw_loss_detector *detector, double loss_seconds) {
    const double margin = get_transfer_seconds(detector) / 2;
    double previous_arrival_time = -INFINITY;
    size_t count = 0;
    for (const GList *link = detector->pending.head; link; link = link->next, count++) {
        const saw_transfer *transfer = link->data;
        if (get_transfer_latency(detector, transfer) < loss_seconds + margin &&
            transfer->arrival_time > previous_arrival_time + margin) {
            return count;
        }
        previous_arrival_time = transfer->arrival_time;
    }
    return 0;
}

// Returns the seconds from the first pending transfer to the last one before the latency steps up
// from `minimum` permanently. A further loss ends such a plateau, whereas a backlog grows
// gradually.
static double measure_plateau(const saw_loss_detector *detector, double minimum) {
    const GList *link = detector->pending.tail;
    while (get_transfer_latency(detector, link->data) > minimum + get_min_loss(detector, 0)) {
        link = link->prev;
    }
    return ((const saw_transfer *)link->data)->arrival_time -
           ((const saw_transfer *)detector->pending.head->data)->arrival_time;
}

// Returns true if the latency is constant and too high, and inserts that loss.
static bool resolve_steady_latency(saw_loss_detector *detector, latency_profile profile) {
    const double duration = measure_plateau(detector, profile.minimum);
    const double min_duration = detector->link.is_network ? 0.4 : 0.15;
    const double spread =
        duration >= min_duration ? measure_latencies(detector, duration).spread : INFINITY;
    if (spread > max_steady_spread || profile.minimum <= get_min_loss(detector, spread)) {
        return false;
    }
    if (!detector->link.is_network) {
        release_contiguous(detector, count_backlog_transfers(detector, profile.minimum));
    }
    release_transfer(detector,
                     quantize_loss(detector, profile.minimum, 2 * clock_resolution + spread), true);
    return true;
}

// Likewise for losses that are too frequent to leave a plateau, and so keep the latency growing.
// Hardware timestamps would show them, so with timestamps the cause is a backlog until that is
// implausibly long.
static bool resolve_growing_latency(saw_loss_detector *detector, latency_profile profile) {
    const bool has_timestamps = detector->last_timestamp_ns != SAW_NO_TIME;
    const double excess =
        profile.minimum - fmax(detector->link.max_backlog, has_timestamps ? 5 : 0);
    const double step = fmax(get_transfer_seconds(detector) / 2, 2 * get_min_loss(detector, 0));
    if (isinf(profile.spread) || profile.last <= profile.minimum + step || excess <= step) {
        return false;
    }
    release_transfer(detector, quantize_loss(detector, excess, INFINITY), true);
    return true;
}

// For a transfer without evidence of a loss.
static bool resolve_latency(saw_loss_detector *detector, double now, bool is_final) {
    const double age = now - ((const saw_transfer *)detector->pending.head->data)->arrival_time;
    size_t release_count = 0, index = 0;
    for (const GList *link = detector->pending.head; link; link = link->next, index++) {
        if (has_evidence_of_loss(detector, link->data)) {
            release_count = index; // that transfer accounts for any loss
            break;
        }
        if (get_transfer_latency(detector, link->data) < get_min_loss(detector, 0)) {
            release_count = index + 1;
        }
    }
    if (release_count || (age < detector->window && !is_final)) {
        release_contiguous(detector, release_count);
        return release_count;
    }
    const latency_profile profile = measure_latencies(detector, fmax(age, detector->window));
    if (resolve_steady_latency(detector, profile) || resolve_growing_latency(detector, profile)) {
        return true;
    }
    if (is_final) {
        release_contiguous(detector, detector->pending.length);
    } else if (profile.last > profile.minimum + max_steady_spread) {
        // The latency rose again later, which a window that starts there must evaluate.
        release_contiguous(detector, profile.minimum_index + 1);
    } else if (age >= 2 * detector->window) {
        release_contiguous(detector, (detector->pending.length + 1) / 2);
    } else {
        return false;
    }
    return true;
}

static void resolve_held_transfers(saw_loss_detector *detector, double now, bool is_final) {
    while (detector->pending.head && (has_evidence_of_loss(detector, detector->pending.head->data)
                                          ? resolve_reported_loss(detector, now, is_final)
                                          : resolve_latency(detector, now, is_final))) {
    }
    detector->next_evaluation_time = now + evaluation_period;
}

bool saw_is_acquiring_epoch(const saw_loss_detector *detector) {
    const saw_transfer *first = detector->pending.head ? detector->pending.head->data : NULL;
    return first ? first->received_end == first->frame_count : detector->received_count == 0;
}

void saw_add_transfer(saw_loss_detector *detector, saw_transfer *transfer) {
    // Nothing can be lost before frame 0.
    transfer->follows_reported_loss &= detector->received_count + detector->lost_count > 0;
    if (detector->received_count == 0) {
        detector->first_arrival_time = transfer->arrival_time;
    }
    transfer->timestamp_jump = measure_timestamp_jump(detector, transfer);
    transfer->received_end = detector->received_count += transfer->frame_count;
    detector->last_timestamp_ns = transfer->timestamp_ns;
    detector->last_frame_count = transfer->frame_count;
    if (transfer->timestamp_jump < 0 ||
        (transfer->timestamp_jump > 0 && !has_evidence_of_loss(detector, transfer))) {
        distrust_timestamps(detector);
    }
    const double latency = get_transfer_latency(detector, transfer);
    if (latency < 0) {
        saw_update_sample_clock(detector->clock, transfer->received_end + detector->lost_count,
                                transfer->arrival_time);
    }
    // An evaluation visits every pending transfer, so it runs at once only where it can release
    // some.
    if (!detector->pending.head ||
        (latency < get_min_loss(detector, 0) &&
         !has_evidence_of_loss(detector, detector->pending.head->data))) {
        detector->next_evaluation_time = 0;
    }
    g_queue_push_tail(&detector->pending, transfer);
}

void saw_resolve_transfers(saw_loss_detector *detector, double now) {
    const double acquisition_time = fmin(detector->window / INTERVAL_COUNT, max_acquisition_time);
    if (now >= detector->next_evaluation_time &&
        now >= detector->first_arrival_time + acquisition_time) {
        resolve_held_transfers(detector, now, false);
    }
}

void saw_flush_transfers(saw_loss_detector *detector) {
    const saw_transfer *last = g_queue_peek_tail(&detector->pending);
    if (last) {
        resolve_held_transfers(detector, last->arrival_time, true);
    }
}

void saw_record_outage(saw_loss_detector *detector, double now) {
    saw_flush_transfers(detector);
    detector->last_timestamp_ns = SAW_NO_TIME;
    const double end_position = saw_get_clock_position(detector->clock, now);
    if (end_position >= (double)(detector->received_count + detector->lost_count + 1)) {
        saw_transfer *marker = g_new(saw_transfer, 1);
        *marker = (saw_transfer){.timestamp_ns = SAW_NO_TIME,
                                 .position = (uint64_t)end_position,
                                 .is_position_estimated = true};
        detector->lost_count = marker->position - detector->received_count;
        g_queue_push_tail(&detector->ready, marker);
    }
}
