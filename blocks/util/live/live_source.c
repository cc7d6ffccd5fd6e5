#include "blocks/util/live/live_source.h"

#include <bandsaw/source.h>

static const double back_pressure_timeout = 0.25;

saw_stream saw_create_live_stream(saw_live_source *live, saw_node *node, saw_type type) {
    live->node = node;
    live->reported_frequency = NAN;
    return (saw_stream){.type = type,
                        .width = 1,
                        .rate = live->rate,
                        .centre = live->frequency,
                        .has_frequency = saw_is_param_set(node, "freq"),
                        .time_ns = SAW_NO_TIME,
                        .frames = SAW_UNKNOWN_LENGTH,
                        .pacing = SAW_PACING_LIVE,
                        .tile_frames = 1};
}

static bool is_valid_frequency(double frequency) {
    return fabs(frequency) <= 1e15;
}

void saw_set_initial_frequency(saw_live_source *live, saw_stream *stream, double frequency) {
    if (!is_valid_frequency(frequency)) {
        return;
    }
    live->reported_frequency = frequency;
    stream->centre = stream->has_frequency ? stream->centre : frequency;
    stream->has_frequency = true;
}

int saw_configure_live_source(saw_live_source *live, saw_setup *setup, saw_stream stream) {
    live->timeline = (saw_timeline){stream.rate, 0, stream.time_ns};
    live->clock = saw_create_sample_clock(stream.rate);
    live->centre_frequency = stream.centre;
    setup->outputs[0] = stream;
    setup->blocking = true;
    return saw_convert_seconds_to_frames(setup->node, "duration", live->duration, stream.rate,
                                         "count", &live->count);
}

uint64_t saw_limit_frame_count(const saw_live_source *live, uint64_t frame_count) {
    const uint64_t remaining = (live->count ? (uint64_t)live->count : INT64_MAX) - live->position;
    return frame_count < remaining ? frame_count : remaining;
}

void saw_record_delivery(saw_live_source *live) {
    live->last_delivery_time = saw_get_monotonic_time();
    if (!live->first_delivery_time) {
        live->first_delivery_time = live->last_delivery_time;
    }
}

void saw_finish_live_work(const saw_live_source *live, saw_io *io, size_t frame_count) {
    io->outputs[0].frames = frame_count;
    io->end_of_stream = !saw_limit_frame_count(live, 1);
}

// True for a sender that outpaces any radio of its rate, such as one that replays a file.
static bool is_faster_than_real_time(const saw_live_source *live, double now) {
    return (double)live->position / live->timeline.rate > 1.1 * (now - live->first_delivery_time);
}

bool saw_apply_back_pressure(saw_live_source *live, saw_io *io) {
    const double now = saw_get_monotonic_time();
    if (!saw_is_overrun(io)) {
        live->last_writable_time = now;
        return false;
    }
    const bool is_burst =
        is_faster_than_real_time(live, now) || now < live->last_gap_time + back_pressure_timeout;
    if (!is_burst || now > live->last_writable_time + back_pressure_timeout) {
        return false;
    }
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    saw_finish_live_work(live, io, 0);
    return true;
}

bool saw_insert_gap(saw_live_source *live, uint64_t frame_count, bool is_estimated) {
    frame_count = saw_limit_frame_count(live, frame_count);
    if (frame_count == 0) {
        return false;
    }
    saw_post_gap(live->node, live->position, frame_count, is_estimated);
    live->position += frame_count;
    live->last_gap_time = live->last_writable_time = saw_get_monotonic_time();
    return true;
}

bool saw_insert_estimated_gap(saw_live_source *live, size_t received_count) {
    const double missing_count = saw_get_clock_position(&live->clock, saw_get_monotonic_time()) -
                                 (double)live->position - (double)received_count;
    return isfinite(missing_count) &&
           saw_insert_gap(live, (uint64_t)fmin(fmax(1, missing_count), 0x1p62), true);
}

bool saw_set_live_time(saw_live_source *live, int64_t time_ns) {
    if (time_ns == SAW_NO_TIME ||
        saw_count_missing_frames(live->timeline, live->position, time_ns) == 0) {
        return false;
    }
    saw_post_time(live->node, live->position, time_ns);
    live->timeline = (saw_timeline){live->timeline.rate, live->position, time_ns};
    return true;
}

bool saw_follow_host_clock(saw_live_source *live) {
    const int64_t earlier_utc_ns = saw_get_utc_ns();
    const double now = saw_get_monotonic_time();
    const int64_t later_utc_ns = saw_get_utc_ns();
    const double age = saw_get_latency(&live->clock, live->position, now);
    const int64_t age_ns = llround(1e9 * fmin(fmax(age, -1e9), 1e9));
    const int64_t label_ns = saw_get_timeline_time(live->timeline, live->position);
    // The two readings of UTC bracket `now`, even if the thread was preempted between them.
    const bool is_accurate = label_ns >= earlier_utc_ns - age_ns - SAW_MAX_TIME_ERROR_NS &&
                             label_ns <= later_utc_ns - age_ns + SAW_MAX_TIME_ERROR_NS;
    if (label_ns != SAW_NO_TIME && (is_accurate || is_faster_than_real_time(live, now))) {
        return false;
    }
    return saw_set_live_time(live, earlier_utc_ns - age_ns);
}

bool saw_follow_frequency(saw_live_source *live, double frequency) {
    if (!is_valid_frequency(frequency) || frequency == live->reported_frequency) {
        return false;
    }
    const double previous = live->reported_frequency;
    live->reported_frequency = frequency;
    if (isnan(previous) && saw_is_param_set(live->node, "freq")) {
        return false;
    }
    live->centre_frequency =
        isnan(previous) ? frequency : live->centre_frequency - previous + frequency;
    saw_post_retune(live->node, live->position, live->centre_frequency);
    return true;
}
