// Reads samples from a recording, a pipe or standard input.
#include "blocks/formats/recording_reader.h"
#include "blocks/formats/wav/reader.h"
#include "blocks/util/sample_bytes.h"
#include "blocks/util/socket.h"
#include "blocks/util/timeline.h"
#include "blocks/util/utc_time.h"
#include <bandsaw/metadata.h>
#include <bandsaw/source.h>
#include <internal/integer.h>

#include <inttypes.h>
#include <string.h>

enum { PACE_LIVE, PACE_LOSSLESS };

// With `realtime`: the duration of one chunk, and the longest delay or gap that keeps the schedule.
// A longer one restarts it.
static const double REALTIME_CHUNK_SECONDS = 0.005;
static const double MAX_CLOCK_SLIP_SECONDS = 1;

typedef struct file_source {
    const char *path, *format;
    double rate, freq, skip, duration;
    int64_t channels, start, count;
    int pace;
    bool realtime;

    saw_recording recording;
    uint64_t end;           // the output covers the positions from `start` up to this one
    uint8_t *partial_frame; // the bytes of an incomplete frame from a pipe
    size_t partial_bytes;
    double epoch; // with `realtime`: the monotonic time of position 0
} file_source;

static const saw_param params[] = {
    {"path", SAW_PARAM_PATH, offsetof(file_source, path),
     "a SigMF, WAV or raw recording, a FIFO, or - for standard input", .required = true},
    {"format", SAW_PARAM_STRING, offsetof(file_source, format),
     "sample format: cu8, cs8, cs16, cf32 or a SigMF datatype; wav for a pipe with a header"},
    {"rate", SAW_PARAM_NUMBER, offsetof(file_source, rate), "samples per second", .min = 1e-6,
     .max = 1e12},
    {"freq", SAW_PARAM_NUMBER, offsetof(file_source, freq), "centre frequency, in Hz", .min = -1e12,
     .max = 1e12},
    {"channels", SAW_PARAM_INTEGER, offsetof(file_source, channels), "interleaved channels",
     .min = 1, .max = SAW_MAX_WIDTH},
    {"start", SAW_PARAM_INTEGER, offsetof(file_source, start), "samples of each channel to skip",
     "0", .min = 0, .max = SAW_MAX_POSITION},
    {"count", SAW_PARAM_INTEGER, offsetof(file_source, count),
     "maximum samples of each channel to read", .min = 1, .max = SAW_MAX_POSITION},
    {"skip", SAW_PARAM_SECONDS, offsetof(file_source, skip), "seconds to skip, instead of start",
     .min = 0, .max = 1e12},
    SAW_DURATION_PARAM(file_source, duration),
    {"pace", SAW_PARAM_CHOICE, offsetof(file_source, pace),
     "for a pipe: live never blocks its writer, lossless never drops a sample",
     .choices = "live|lossless"},
    {"realtime", SAW_PARAM_BOOL, offsetof(file_source, realtime),
     "play the recording at its own rate, as a radio would deliver it", "false"},
    {0},
};

static uint64_t get_capture_end(const saw_capture *capture) {
    return capture->position + capture->frames;
}

// Returns the last capture that starts at or before `position`.
static const saw_capture *find_capture(const saw_recording *recording, uint64_t position) {
    size_t low = 0, high = recording->capture_count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        *(recording->captures[middle].position <= position ? &low : &high) = middle;
    }
    return &recording->captures[low];
}

// Returns the number of frames of the gap before `capture` that lie within the output range.
static uint64_t count_lost_frames_before(const file_source *source, const saw_capture *capture) {
    const uint64_t first = (uint64_t)source->start;
    const uint64_t from = saw_max_size(get_capture_end(capture - 1), first);
    const uint64_t to = saw_min_size(capture->position, source->end);
    return to - saw_min_size(from, to);
}

// Configuration -----------------------------------------------------------------------------------

static int open_recording(file_source *source, saw_node *node) {
    saw_recording *recording = &source->recording;
    *recording = (saw_recording){.node = node,
                                 .channels = (size_t)source->channels,
                                 .rate = source->rate,
                                 .frequency = saw_is_param_set(node, "freq") ? source->freq : NAN};
    if (source->format) {
        recording->is_wav = saw_is_one_of(source->format, "wav");
        recording->type = saw_parse_type(source->format);
        if (!recording->is_wav && !recording->type) {
            saw_fail_param(node, "format",
                           "unknown format \"%s\"; use cu8, cs8, cs16, cf32, a SigMF "
                           "datatype or wav",
                           source->format);
            return -1;
        }
    }
    return saw_recording_open(recording, source->path);
}

// A capture's frequency applies until another capture specifies one. The start time derives from
// the last preceding capture with a time, or else from the first later one.
static void describe_start(const file_source *source, saw_stream *stream,
                           saw_recording_extent *extent) {
    const saw_recording *recording = &source->recording;
    const saw_capture *current = find_capture(recording, (uint64_t)source->start);
    stream->time_ns = SAW_NO_TIME;
    for (size_t i = 0; i < recording->capture_count; i++) {
        const saw_capture *capture = &recording->captures[i];
        if (capture <= current) {
            extent->skipped_frames +=
                saw_min_size(capture->frames, (uint64_t)source->start - capture->position);
        }
        if (capture <= current && !isnan(capture->frequency)) {
            stream->centre = capture->frequency;
            stream->has_frequency = true;
        }
        if (capture->time_ns != SAW_NO_TIME &&
            (capture <= current || stream->time_ns == SAW_NO_TIME)) {
            stream->time_ns = saw_advance_time(
                capture->time_ns, source->start - (int64_t)capture->position, recording->rate);
        }
    }
}

static int describe_columns(const saw_recording *recording, saw_stream *stream) {
    const saw_axis axis = {recording->offsets ? SAW_AXIS_CHANNEL : SAW_AXIS_INPUT, stream->width};
    saw_set_shape(stream, &axis, axis.size > 1);
    if (!recording->offsets) {
        return 0;
    }
    double *frequencies = saw_alloc(recording->node, stream->width, sizeof *frequencies);
    for (size_t column = 0; frequencies && column < stream->width; column++) {
        frequencies[column] = stream->centre + recording->offsets[column];
    }
    stream->frequencies = frequencies;
    return frequencies ? 0 : -1;
}

static saw_pacing choose_pacing(const file_source *source) {
    const bool is_pace_set = saw_is_param_set(source->recording.node, "pace");
    if (source->realtime) {
        return is_pace_set && source->pace == PACE_LIVE ? SAW_PACING_LIVE : SAW_PACING_THROTTLED;
    }
    if (!saw_input_is_pipe(&source->recording.data)) {
        return SAW_PACING_LOSSLESS;
    }
    if (!is_pace_set) {
        return SAW_PACING_UNSPECIFIED;
    }
    return source->pace == PACE_LIVE ? SAW_PACING_LIVE : SAW_PACING_LOSSLESS;
}

static int configure(void *state, saw_setup *setup) {
    file_source *source = state;
    const saw_recording *recording = &source->recording;
    saw_node *node = setup->node;
    if (open_recording(source, node) ||
        saw_convert_seconds_to_frames(node, "skip", source->skip, recording->rate, "start",
                                      &source->start) ||
        saw_convert_seconds_to_frames(node, "duration", source->duration, recording->rate, "count",
                                      &source->count)) {
        return -1;
    }
    const uint64_t first = (uint64_t)source->start;
    const uint64_t length = get_capture_end(&recording->captures[recording->capture_count - 1]);
    if (first && first >= length) {
        const char *param = source->skip ? "skip" : "start";
        return saw_fail_param(
            node, param,
            "`%s` selects sample %" PRIu64 ", but %s has only %" PRIu64 " samples, or %.6g s",
            param, first, recording->data.name, length, (double)length / recording->rate);
    }
    source->end = source->count ? saw_min_size(length, first + (uint64_t)source->count) : length;

    saw_stream *stream = &setup->outputs[0];
    *stream = (saw_stream){.type = recording->type,
                           .width = recording->channels,
                           .rate = recording->rate,
                           .frames = saw_input_is_pipe(&recording->data) ? SAW_UNKNOWN_LENGTH
                                                                         : source->end - first,
                           .pacing = choose_pacing(source),
                           .tile_frames = 1};
    saw_recording_extent extent = {0};
    for (size_t i = 1; i < recording->capture_count; i++) {
        extent.lost_frames += count_lost_frames_before(source, &recording->captures[i]);
    }
    describe_start(source, stream, &extent);
    saw_set_metadata(node, stream, &saw_recording_extent_key, &extent);
    setup->stateless = recording->data.is_seekable && !source->realtime;
    setup->blocking = !setup->stateless;
    saw_log(node, SAW_LOG_PLAN, "%s%s from %s", recording->is_packed ? "24-bit " : "",
            recording->container, recording->data.name);
    return describe_columns(recording, stream);
}

static void post_events(const file_source *source, double frequency) {
    const saw_recording *recording = &source->recording;
    const uint64_t first = (uint64_t)source->start;
    const saw_capture *end = recording->captures + recording->capture_count;
    for (const saw_capture *next = find_capture(recording, first) + 1; next < end; next++) {
        const uint64_t lost_frames = count_lost_frames_before(source, next);
        if (lost_frames) {
            saw_post_gap(recording->node,
                         saw_min_size(next->position, source->end) - lost_frames - first,
                         lost_frames, next->is_gap_estimated);
        }
        if (next->position >= source->end) {
            return;
        }
        if (!isnan(next->frequency) && next->frequency != frequency) {
            frequency = next->frequency;
            saw_post_retune(recording->node, next->position - first, frequency);
        }
        if (next->time_ns != SAW_NO_TIME) {
            saw_post_time(recording->node, next->position - first, next->time_ns);
        }
    }
}

static int start(void *state, const saw_setup *setup) {
    file_source *source = state;
    post_events(source, setup->outputs[0].centre);
    if (setup->stateless) {
        return 0;
    }
    source->partial_frame =
        saw_alloc(setup->node, 1, saw_get_stored_frame_bytes(&source->recording));
    return source->partial_frame ? 0 : -1;
}

// Reading -----------------------------------------------------------------------------------------

static uint64_t get_byte_offset(const saw_recording *recording, const saw_capture *capture,
                                uint64_t position) {
    uint64_t bytes = 0;
    const bool has_overflowed = __builtin_mul_overflow(
        position - capture->position, saw_get_stored_frame_bytes(recording), &bytes);
    return capture->offset +
           (has_overflowed ? SAW_MAX_POSITION : saw_min_size(bytes, SAW_MAX_POSITION));
}

// Packed frames are read into the end of their output range, and unpacked in place.
static uint8_t *get_read_buffer(const saw_recording *recording, uint8_t *output, size_t frames) {
    return output + (recording->is_packed ? frames * saw_get_stored_frame_bytes(recording) / 3 : 0);
}

static void unpack_frames(const saw_recording *recording, uint8_t *output, const uint8_t *stored,
                          size_t frames) {
    if (recording->is_packed) {
        saw_unpack_24_bits(output, stored, frames * saw_get_stored_frame_bytes(recording) / 3,
                           recording->type & SAW_BIG_ENDIAN);
    }
}

static int report_truncation(const saw_recording *recording) {
    return saw_fail(recording->node, "%s was truncated while being read", recording->data.name);
}

static int read_random_access(file_source *source, const saw_span *span) {
    saw_recording *recording = &source->recording;
    const size_t frame_bytes = recording->channels * saw_sample_bytes(recording->type);
    const saw_capture *last = &recording->captures[recording->capture_count - 1];
    for (size_t frame_index = 0; frame_index < span->frames;) {
        const uint64_t position = (uint64_t)source->start + span->position + frame_index;
        const saw_capture *capture = find_capture(recording, position);
        uint8_t *output = (uint8_t *)span->data + frame_index * frame_bytes;
        size_t frames = span->frames - frame_index;
        if (position >= get_capture_end(capture)) {
            frames =
                capture == last ? frames : saw_min_size(frames, capture[1].position - position);
            saw_fill_zero_samples(output, recording->type, frames * recording->channels);
        } else {
            frames = saw_min_size(frames, get_capture_end(capture) - position);
            const size_t bytes = frames * saw_get_stored_frame_bytes(recording);
            uint8_t *stored = get_read_buffer(recording, output, frames);
            const int64_t read_bytes = saw_input_read(
                &recording->data, get_byte_offset(recording, capture, position), stored, bytes);
            if (read_bytes != (int64_t)bytes) {
                return read_bytes < 0 ? -1 : report_truncation(recording);
            }
            unpack_frames(recording, output, stored, frames);
        }
        frame_index += frames;
    }
    return 0;
}

static int handle_end_of_input(const file_source *source) {
    const saw_recording *recording = &source->recording;
    const saw_file_input *data = &recording->data;
    if (saw_is_stopping(recording->node)) {
        return 0;
    }
    if (!saw_input_is_pipe(data)) {
        return report_truncation(recording);
    }
    if (data->consumed_bytes < recording->declared_bytes) {
        saw_log(recording->node, SAW_LOG_WARNING,
                "%s is truncated: it ended after %" PRIu64 " of %" PRIu64 " bytes", data->name,
                data->consumed_bytes, recording->declared_bytes);
    }
    if (source->start && data->consumed_bytes <= get_byte_offset(recording, recording->captures,
                                                                 (uint64_t)source->start)) {
        return saw_fail_param(recording->node, "start", "%s ended before sample %" PRId64,
                              data->name, source->start);
    }
    (void)saw_count_complete_frames(recording, source->partial_bytes);
    return 0;
}

static int read_sequential(file_source *source, saw_io *io) {
    saw_recording *recording = &source->recording;
    saw_span *span = &io->outputs[0];
    const uint64_t position = (uint64_t)source->start + span->position;
    const saw_capture *capture = find_capture(recording, position);
    const uint64_t limit = saw_min_size(get_capture_end(capture), source->end);
    const size_t max_frames = position < limit ? saw_min_size(span->frames, limit - position) : 0;
    span->frames = 0;
    if (!max_frames) {
        io->end_of_stream = position >= source->end;
        return 0;
    }
    const size_t frame_bytes = saw_get_stored_frame_bytes(recording);
    const uint64_t offset = get_byte_offset(recording, capture, position);
    uint8_t *stored = get_read_buffer(recording, span->data, max_frames);
    const size_t buffered_bytes = source->partial_bytes;
    memcpy(stored, source->partial_frame, buffered_bytes);
    const int64_t read_bytes =
        saw_input_read_some(&recording->data, offset + buffered_bytes, stored + buffered_bytes,
                            max_frames * frame_bytes - buffered_bytes);
    if (read_bytes <= 0) {
        io->end_of_stream = true;
        return read_bytes < 0 ? -1 : handle_end_of_input(source);
    }
    const size_t bytes = buffered_bytes + (size_t)read_bytes;
    if (!offset && !recording->data.archive && bytes >= SAW_WAV_MAGIC_BYTES && saw_is_wav(stored)) {
        return saw_fail_param(io->node, "format",
                              "%s starts with a WAV header; set `format` to wav",
                              recording->data.name);
    }
    span->frames = bytes / frame_bytes;
    source->partial_bytes = bytes % frame_bytes;
    memcpy(source->partial_frame, stored + bytes - source->partial_bytes, source->partial_bytes);
    unpack_frames(recording, span->data, stored, span->frames);
    io->end_of_stream = position + span->frames >= source->end;
    return 0;
}

static int read_realtime(file_source *source, saw_io *io) {
    saw_span *span = &io->outputs[0];
    const double rate = source->recording.rate;
    const double epoch = saw_get_monotonic_time() - (double)span->position / rate;
    if (span->position == 0 || fabs(epoch - source->epoch) > MAX_CLOCK_SLIP_SECONDS) {
        source->epoch = epoch;
    }
    span->frames = saw_min_size(span->frames, (uint64_t)ceil(REALTIME_CHUNK_SECONDS * rate));
    const int result = read_sequential(source, io);
    const double deadline = source->epoch + (double)(span->position + span->frames) / rate;
    (void)saw_wait_for_descriptor(io->node, -1, 0, deadline);
    return result;
}

static int work(void *state, saw_io *io) {
    file_source *source = state;
    if (source->realtime) {
        return read_realtime(source, io);
    }
    return source->recording.data.is_seekable ? read_random_access(source, &io->outputs[0])
                                              : read_sequential(source, io);
}

static void destroy(void *state) {
    saw_input_close(&((file_source *)state)->recording.data);
}

static const saw_block block = {
    .type = "file_source",
    .help = "Reads a recording or a pipe. Parameters override the input's metadata.",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(file_source),
    .configure = configure,
    .start = start,
    .work = work,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
