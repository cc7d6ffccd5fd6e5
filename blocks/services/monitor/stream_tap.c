#include "blocks/services/monitor/stream_tap.h"

#include <bandsaw/sink.h>
#include <internal/clock.h>
#include <internal/integer.h>
#include <string.h>

enum { SNAPSHOTS_PER_SECOND = 12, MAX_RING_BYTES = 64 << 20, STAGING_BYTES = 2 << 20 };
#define MAX_JITTER_SECONDS 0.1

int saw_start_tap(saw_stream_tap *tap, const saw_setup *setup) {
    const size_t sample_bytes = saw_sample_bytes(tap->stream.type);
    const double max_sample_count =
        fmin(fmin(tap->stream.rate, tap->max_rate), (double)MAX_RING_BYTES / (double)sample_bytes);
    tap->capacity = (size_t)fmax(max_sample_count, 8 * SAW_SNAPSHOT_SAMPLES);
    tap->ring = saw_alloc(setup->node, tap->capacity, sample_bytes);
    tap->is_continuous =
        tap->stream.pacing != SAW_PACING_LOSSLESS && tap->stream.rate <= tap->max_rate;
    pthread_mutex_init(&tap->mutex, NULL);
    if (!setup->on_gpu) {
        return tap->ring ? 0 : -1;
    }
    tap->staging_capacity = STAGING_BYTES / saw_get_frame_bytes(&tap->stream) + 1;
    tap->staging_buffer =
        saw_alloc(setup->node, tap->staging_capacity, saw_get_frame_bytes(&tap->stream));
    tap->device_true = saw_device_copy(setup->node, &(bool){true}, sizeof(bool));
    return tap->ring && tap->staging_buffer && tap->device_true ? 0 : -1;
}

// Writing -----------------------------------------------------------------------------------------

// Copies every sample only if the measured rate over 2 s is within 25% of the sample rate. On an
// unthrottled stream, the copies would reduce the throughput.
static void update_capture_mode(saw_stream_tap *tap, size_t sample_count, double now) {
    const saw_stream *stream = &tap->stream;
    if (stream->pacing == SAW_PACING_LIVE || stream->pacing == SAW_PACING_THROTTLED) {
        return;
    }
    tap->interval_start_time = tap->interval_start_time != 0 ? tap->interval_start_time : now;
    tap->interval_sample_count += sample_count;
    const double stream_seconds = (double)tap->interval_sample_count / stream->rate;
    const double elapsed_seconds = now - tap->interval_start_time;
    if (stream_seconds > 2 || elapsed_seconds > 2) {
        tap->is_continuous =
            stream->rate <= tap->max_rate && fabs(stream_seconds / elapsed_seconds - 1) < 0.25;
        tap->interval_start_time = now;
        tap->interval_sample_count = 0;
    }
}

static void copy_column(const saw_stream_tap *tap, char *destination, const char *frames,
                        size_t count) {
    const size_t sample_bytes = saw_sample_bytes(tap->stream.type);
    if (tap->stream.width == 1) {
        memcpy(destination, frames, count * sample_bytes);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        memcpy(destination + i * sample_bytes,
               frames + (i * tap->stream.width + tap->column) * sample_bytes, sample_bytes);
    }
}

static saw_tap_chunk *get_chunk(saw_stream_tap *tap, uint64_t index) {
    return &tap->chunks[index % SAW_MAX_TAP_CHUNKS];
}

// Tolerates clock jitter, which would otherwise split the stream into chunks shorter than an FFT.
static bool is_time_continuous(const saw_stream_tap *tap, const saw_tap_chunk *last,
                               const saw_tap_chunk *next) {
    if (last->time_ns == SAW_NO_TIME || next->time_ns == SAW_NO_TIME) {
        return last->time_ns == next->time_ns;
    }
    const double seconds = ((double)next->time_ns - (double)last->time_ns) / 1e9;
    return fabs(seconds - (double)last->sample_count / tap->stream.rate) < MAX_JITTER_SECONDS;
}

static void append_chunk(saw_stream_tap *tap, saw_tap_chunk chunk, const char *frames) {
    pthread_mutex_lock(&tap->mutex);
    chunk.ring_position = tap->claimed_count;
    tap->claimed_count += chunk.sample_count;
    pthread_mutex_unlock(&tap->mutex);

    for (size_t offset = 0, count; offset < chunk.sample_count; offset += count) {
        const size_t ring_index = (chunk.ring_position + offset) % tap->capacity;
        count = saw_min_size(chunk.sample_count - offset, tap->capacity - ring_index);
        copy_column(tap, tap->ring + ring_index * saw_sample_bytes(tap->stream.type),
                    frames + offset * saw_get_frame_bytes(&tap->stream), count);
    }

    pthread_mutex_lock(&tap->mutex);
    saw_tap_chunk *last = get_chunk(tap, tap->chunk_count - 1);
    if (tap->chunk_count && last->position + last->sample_count == chunk.position &&
        last->frequency_offset == chunk.frequency_offset &&
        last->is_snapshot == chunk.is_snapshot && is_time_continuous(tap, last, &chunk)) {
        last->sample_count += chunk.sample_count;
    } else {
        *get_chunk(tap, tap->chunk_count++) = chunk;
    }
    pthread_mutex_unlock(&tap->mutex);
}

static void commit_download(saw_stream_tap *tap) {
    if (tap->staging_buffer && tap->staged_chunk.sample_count && tap->is_download_complete) {
        atomic_thread_fence(memory_order_acquire);
        append_chunk(tap, tap->staged_chunk, tap->staging_buffer);
        tap->staged_chunk.sample_count = 0;
    }
}

// The copies are asynchronous; a later call of commit_download detects their completion.
static int enqueue_download(saw_stream_tap *tap, const saw_io *io, saw_tap_chunk chunk,
                            const char *frames) {
    tap->staged_chunk = chunk;
    tap->is_download_complete = false;
    return saw_copy(io, tap->staging_buffer, frames,
                    chunk.sample_count * saw_get_frame_bytes(&tap->stream)) ||
                   saw_copy(io, (void *)&tap->is_download_complete, tap->device_true, sizeof(bool))
               ? -1
               : 0;
}

static int write_segment(saw_stream_tap *tap, const saw_io *io, const saw_segment *segment) {
    const bool is_continuous = tap->is_continuous;
    const saw_tap_chunk chunk = {
        .position = segment->position,
        .sample_count = saw_min_size(
            saw_min_size(segment->frames, is_continuous ? SIZE_MAX : tap->snapshot_remaining_count),
            tap->staging_buffer ? tap->staging_capacity : SIZE_MAX),
        .frequency_offset = segment->frequency_offset,
        .time_ns = segment->time_ns,
        .is_snapshot = !is_continuous};
    commit_download(tap);
    if (chunk.sample_count == 0 || tap->staged_chunk.sample_count) {
        return 0;
    }
    tap->snapshot_remaining_count -= is_continuous ? 0 : chunk.sample_count;
    const char *frames =
        (char *)io->inputs[0].data + segment->offset * saw_get_frame_bytes(&tap->stream);
    if (tap->staging_buffer) {
        return enqueue_download(tap, io, chunk, frames);
    }
    append_chunk(tap, chunk, frames);
    return 0;
}

int saw_write_tap(saw_stream_tap *tap, const saw_io *io) {
    const double now = saw_get_monotonic_time();
    update_capture_mode(tap, io->inputs[0].frames, now);
    if (tap->snapshot_remaining_count == 0 && now >= tap->next_snapshot_time) {
        tap->snapshot_remaining_count = SAW_SNAPSHOT_SAMPLES;
        tap->next_snapshot_time = now + 1. / SNAPSHOTS_PER_SECOND;
    }
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        const saw_segment *segment = &segments.items[i];
        tap->frequency_offset = segment->frequency_offset;
        if (tap->reader_count && !segment->is_lost && write_segment(tap, io, segment)) {
            return -1;
        }
    }
    return 0;
}

// Reading -----------------------------------------------------------------------------------------

static saw_tap_chunk find_next_chunk(saw_stream_tap *tap, uint64_t *cursor, size_t alignment) {
    if (*cursor > tap->claimed_count || tap->claimed_count - *cursor > tap->capacity) {
        *cursor = tap->claimed_count;
    }
    const uint64_t count = tap->chunk_count;
    for (uint64_t index = count - saw_min_size(count, SAW_MAX_TAP_CHUNKS); index < count; index++) {
        saw_tap_chunk chunk = *get_chunk(tap, index);
        const size_t consumed_count =
            *cursor > chunk.ring_position ? *cursor - chunk.ring_position : 0;
        if (consumed_count + alignment > chunk.sample_count) {
            continue;
        }
        chunk.ring_position += consumed_count;
        chunk.position += consumed_count;
        chunk.sample_count =
            saw_min_size(chunk.sample_count - consumed_count, SAW_SNAPSHOT_SAMPLES) / alignment *
            alignment;
        chunk.time_ns = saw_advance_time(chunk.time_ns, consumed_count, tap->stream.rate);
        *cursor = chunk.ring_position + chunk.sample_count;
        return chunk;
    }
    return (saw_tap_chunk){0};
}

saw_tap_chunk saw_read_tap(saw_stream_tap *tap, uint64_t *cursor, size_t alignment, void *samples) {
    pthread_mutex_lock(&tap->mutex);
    const saw_tap_chunk chunk = find_next_chunk(tap, cursor, alignment);
    pthread_mutex_unlock(&tap->mutex);

    const size_t sample_bytes = saw_sample_bytes(tap->stream.type);
    const size_t ring_index = chunk.ring_position % tap->capacity;
    const size_t count_before_wrap = saw_min_size(chunk.sample_count, tap->capacity - ring_index);
    memcpy(samples, tap->ring + ring_index * sample_bytes, count_before_wrap * sample_bytes);
    memcpy((char *)samples + count_before_wrap * sample_bytes, tap->ring,
           (chunk.sample_count - count_before_wrap) * sample_bytes);

    pthread_mutex_lock(&tap->mutex);
    const bool is_overrun = tap->claimed_count - chunk.ring_position > tap->capacity;
    pthread_mutex_unlock(&tap->mutex);
    return is_overrun ? (saw_tap_chunk){0} : chunk;
}
