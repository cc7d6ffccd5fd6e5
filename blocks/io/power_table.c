// Prints the mean and peak power of each channel when the stream ends.
#include <bandsaw/block.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>

#include <errno.h>
#include <float.h>
#include <stdio.h>
#include <string.h>

enum { BAR_WIDTH = 40, BAR_RANGE_DB = 80 };

// The number of frames that are summed in float, and the minimum row length of the vectorised loop.
enum { FLOAT_SUM_FRAMES = 8, MIN_ROW_SAMPLES = 64 };

// One thread's results, for each sample of a row.
typedef struct accumulator {
    double *sums;
    float *peaks;
    uint64_t *counts;
} accumulator;

typedef struct power_table {
    saw_stream stream;
    size_t row_samples;        // a multiple of the width
    accumulator *accumulators; // one per thread; stop() merges them into the first
    size_t thread_count;
} power_table;

static int configure(void *state, saw_setup *setup) {
    power_table *table = state;
    saw_stream *input = &setup->inputs[0];
    input->type = saw_float_type(input->type);
    input->tile_frames = 1;
    table->stream = *input;
    table->row_samples = saw_round_up(MIN_ROW_SAMPLES, input->width);
    setup->stateless = true;
    return saw_register_output_path(setup->node, "-", false);
}

static int start(void *state, const saw_setup *setup) {
    power_table *table = state;
    const size_t count = table->row_samples;
    table->accumulators = saw_alloc(setup->node, setup->thread_count, sizeof *table->accumulators);
    for (; table->accumulators && table->thread_count < setup->thread_count;
         table->thread_count++) {
        const accumulator partial = {saw_alloc(setup->node, count, sizeof *partial.sums),
                                     saw_alloc(setup->node, count, sizeof *partial.peaks),
                                     saw_alloc(setup->node, count, sizeof *partial.counts)};
        if (!partial.sums || !partial.peaks || !partial.counts) {
            return -1;
        }
        table->accumulators[table->thread_count] = partial;
    }
    return table->accumulators ? 0 : -1;
}

// Non-finite powers are omitted, so that one NaN does not invalidate a channel.
SAW_INLINE void add_rows(accumulator target, const float *samples, bool is_complex,
                         size_t row_count, size_t count) {
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        float mean = 0, peak = target.peaks[i];
        uint32_t finite_count = 0;
        _Pragma("GCC unroll 8") for (size_t row = 0; row < row_count; row++) {
            const size_t index = row * count + i;
            const float power = is_complex
                                    ? saw_power(saw_load_sample((const saw_cf32 *)samples + index))
                                    : samples[index] * samples[index];
            const float finite = power <= FLT_MAX ? power : 0;
            mean += finite / (float)row_count;
            peak = finite > peak ? finite : peak;
            finite_count += power <= FLT_MAX;
        }
        target.sums[i] += (double)mean * (double)row_count;
        target.peaks[i] = peak;
        target.counts[i] += finite_count;
    }
}

SAW_INLINE void add_samples(accumulator target, const float *samples, bool is_complex, size_t row,
                            size_t count) {
    const size_t group_samples = FLOAT_SUM_FRAMES * row;
    size_t offset = 0;
    for (; offset + group_samples <= count; offset += group_samples) {
        add_rows(target, samples + (offset << is_complex), is_complex, FLOAT_SUM_FRAMES, row);
    }
    for (; offset < count; offset += row) {
        add_rows(target, samples + (offset << is_complex), is_complex, 1,
                 row < count - offset ? row : count - offset);
    }
}

SAW_VECTORISED static void add_frames(const power_table *table, accumulator target,
                                      const void *frames, size_t count) {
    if (table->stream.type & SAW_COMPLEX) {
        add_samples(target, frames, true, table->row_samples, count * table->stream.width);
    } else {
        add_samples(target, frames, false, table->row_samples, count * table->stream.width);
    }
}

static int work(void *state, saw_io *io) {
    const power_table *table = state;
    const char *frames = io->inputs[0].data;
    const size_t frame_bytes = saw_get_frame_bytes(&table->stream);
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        const saw_segment *segment = &segments.items[i];
        if (segment->frequency_offset != 0) { // the table has one frequency for each column
            saw_increment_counter(io->node, "retuned_frames_left_out", segment->frames);
        } else if (!segment->is_lost) {
            add_frames(table, table->accumulators[io->thread_index],
                       frames + segment->offset * frame_bytes, segment->frames);
        }
    }
    return 0;
}

static void merge_accumulators(const power_table *table) {
    const accumulator total = table->accumulators[0];
    const size_t width = table->stream.width;
    for (size_t thread = 0; thread < table->thread_count; thread++) {
        const accumulator partial = table->accumulators[thread];
        for (size_t i = thread ? 0 : width; i < table->row_samples; i++) {
            total.sums[i % width] += partial.sums[i];
            total.peaks[i % width] = fmaxf(total.peaks[i % width], partial.peaks[i]);
            total.counts[i % width] += partial.counts[i];
        }
    }
}

static double get_mean_db(const power_table *table, size_t column) {
    const uint64_t count = table->accumulators->counts[column];
    return count ? 10 * log10(table->accumulators->sums[column] / (double)count) : -INFINITY;
}

static int stop(void *state, saw_node *node) {
    const power_table *table = state;
    if (!table->thread_count) {
        return 0;
    }
    merge_accumulators(table);
    double max_mean_db = -FLT_MAX;
    for (size_t column = 0; column < table->stream.width; column++) {
        max_mean_db = fmax(max_mean_db, get_mean_db(table, column));
    }

    char bar[BAR_WIDTH];
    memset(bar, '#', sizeof bar);
    printf("%14s %10s %10s\n", table->stream.has_frequency ? "frequency/Hz" : "offset/Hz",
           "mean/dBFS", "peak/dBFS");
    for (size_t column = 0; column < table->stream.width; column++) {
        const double mean = get_mean_db(table, column);
        const int length = (int)fmax(0, BAR_WIDTH * (1 + (mean - max_mean_db) / BAR_RANGE_DB));
        printf("%14.12g %10.1f %10.1f%s%.*s\n", saw_get_column_frequency(&table->stream, column),
               mean, 10 * log10((double)table->accumulators->peaks[column]), length ? "  " : "",
               length, bar);
    }
    if (fflush(stdout) || ferror(stdout)) {
        return saw_fail(node, "cannot write to standard output: %s", strerror(errno));
    }
    return 0;
}

static const saw_block power_table_block = {
    .type = "power_table",
    .help = "Prints the mean and peak power of each channel at the end of the stream",
    .inputs = {"in"},
    .state_size = sizeof(power_table),
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
};

SAW_EXPORT_BLOCKS(&power_table_block);
