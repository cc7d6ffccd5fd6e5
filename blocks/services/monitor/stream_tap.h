// A ring with the latest samples of one channel, with one writer and any number of readers. The
// writer never blocks: a slow reader is overrun, and resumes at the newest sample.
#ifndef BANDSAW_SERVICES_MONITOR_STREAM_TAP_H
#define BANDSAW_SERVICES_MONITOR_STREAM_TAP_H

#include <bandsaw/block.h>

#include <pthread.h>
#include <stdatomic.h>

enum {
    SAW_SNAPSHOT_SAMPLES = 32768, // consecutive samples of a stream that is too fast to copy fully
    SAW_MAX_TAP_CHUNKS = 64,
};

// A range of samples that are consecutive in the stream.
typedef struct saw_tap_chunk {
    uint64_t ring_position; // counts only the samples that were written to the ring
    uint64_t position;      // in the stream
    size_t sample_count;
    double frequency_offset;
    int64_t time_ns;
    bool is_snapshot;
} saw_tap_chunk;

typedef struct saw_stream_tap {
    saw_stream stream;
    size_t column;
    double max_rate;

    atomic_int reader_count;   // nothing is copied while it is 0
    atomic_bool is_continuous; // otherwise only snapshots are copied
    _Atomic double frequency_offset;

    char *ring;
    size_t capacity;
    pthread_mutex_t mutex;  // guards the next three fields; never locked while samples are copied
    uint64_t claimed_count; // samples that are written or being written
    uint64_t chunk_count;
    saw_tap_chunk chunks[SAW_MAX_TAP_CHUNKS];

    // Only the writer uses the remaining fields.
    double interval_start_time, next_snapshot_time;
    uint64_t interval_sample_count;
    size_t snapshot_remaining_count;
    char *staging_buffer;    // receives frames from a GPU; NULL on the CPU
    size_t staging_capacity; // in frames
    saw_tap_chunk staged_chunk;
    const bool *device_true; // copied to `is_download_complete` after the frames
    volatile bool is_download_complete;
} saw_stream_tap;

// The caller sets `stream`, `column` and `max_rate` first.
int saw_start_tap(saw_stream_tap *tap, const saw_setup *setup);
int saw_write_tap(saw_stream_tap *tap, const saw_io *io);

// Copies consecutive samples from `*cursor` on, and advances it. Their count is a multiple of
// `alignment` from 0 to SAW_SNAPSHOT_SAMPLES. A cursor of UINT64_MAX starts at the next write.
saw_tap_chunk saw_read_tap(saw_stream_tap *tap, uint64_t *cursor, size_t alignment, void *samples);

#endif
