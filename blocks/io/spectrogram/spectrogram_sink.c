// Renders a stream of power spectra. A pixel shows the maximum of the powers that it covers, so the
// shortest burst stays visible. Whenever the image is full, its lines are merged in pairs.
#include "blocks/formats/filename_metadata.h"
#include "blocks/io/spectrogram/image.h"
#include "blocks/ops/detections.h"
#include "blocks/util/segment_history.h"

#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIN_PIXELS = 128, MAX_PIXELS = 8192 };

typedef struct spectrogram_sink {
    const char *path;
    int64_t width, height;
    double range;

    saw_stream stream;
    size_t column_count, bins_per_column;
    uint64_t rows_per_line;
    float *lines;        // [height][column_count], without the current line
    float *current_line; // with all its bins
    uint64_t line_index;
    saw_segment_history history;
    GArray *detections; // of saw_detection
    saw_file_output output;
} spectrogram_sink;

SAW_VECTORISED static void update_peaks(float *peaks, const float *powers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        peaks[i] = ((powers[i] > peaks[i]) & (powers[i] <= FLT_MAX)) ? powers[i] : peaks[i];
    }
}

static void store_line(spectrogram_sink *sink) {
    float *line = sink->lines + sink->line_index * sink->column_count;
    for (size_t bin = 0; bin < sink->stream.width; bin++) {
        line[bin / sink->bins_per_column] =
            fmaxf(line[bin / sink->bins_per_column], sink->current_line[bin]);
        sink->current_line[bin] = 0;
    }
}

static void merge_line_pairs(spectrogram_sink *sink) {
    for (size_t line = 1; line < (size_t)sink->height; line++) {
        float *source = sink->lines + line * sink->column_count;
        update_peaks(sink->lines + line / 2 * sink->column_count, source, sink->column_count);
        memset(source, 0, sink->column_count * sizeof *source);
    }
    sink->rows_per_line *= 2;
}

static void move_to_row(spectrogram_sink *sink, uint64_t row) {
    if (row / sink->rows_per_line != sink->line_index) {
        store_line(sink);
        while (row / sink->rows_per_line >= (uint64_t)sink->height) {
            merge_line_pairs(sink);
        }
        sink->line_index = row / sink->rows_per_line;
    }
}

static int work(void *state, saw_io *io) {
    spectrogram_sink *sink = state;
    const saw_span *span = &io->inputs[0];
    saw_record_segments(&sink->history, io);
    for (size_t i = 0; i < span->frames && span->position + i < sink->history.end; i++) {
        move_to_row(sink, span->position + i);
        update_peaks(sink->current_line, (const float *)span->data + i * sink->stream.width,
                     sink->stream.width);
    }
    saw_append_detections(sink->detections, io);
    return 0;
}

// After a retune, no single frequency axis is valid. In that case, converts the detections to
// offsets from the centre frequency and returns true.
static bool convert_to_offsets(spectrogram_sink *sink) {
    const saw_segment_history *history = &sink->history;
    if (!history->count || !history->items[history->count - 1].retune_count) {
        return false;
    }
    for (size_t i = 0; i < sink->detections->len; i++) {
        saw_detection *detection = &g_array_index(sink->detections, saw_detection, i);
        const uint64_t row =
            (uint64_t)((detection->start + detection->duration / 2) * sink->stream.rate);
        detection->frequency -=
            sink->stream.centre + saw_find_segment_record(history, row)->segment.frequency_offset;
    }
    saw_log(sink->output.node, SAW_LOG_WARNING,
            "the input changes frequency, so the image shows offsets");
    return true;
}

// Ignores the extra bin of a real input's spectrum, which then adds a column instead of halving the
// resolution.
static size_t divide_bins_round_up(size_t bin_count, size_t divisor) {
    return (bin_count - bin_count % 2 + divisor - 1) / divisor;
}

static int stop(void *state, saw_node *node) {
    (void)node;
    spectrogram_sink *sink = state;
    const saw_stream *stream = &sink->stream;
    const saw_power_spectrum *powers = saw_get_power_spectrum(stream);
    store_line(sink);
    const bool is_retuned = convert_to_offsets(sink);
    const int line_count = (int)sink->line_index + 1;
    const double low = saw_get_column_frequency(stream, 0) - powers->bin_hz / 2 -
                       (is_retuned ? stream->centre : 0);
    const saw_spectrogram plot = {
        .powers = sink->lines,
        .column_count = (int)sink->column_count,
        .line_count = line_count,
        .column_pixels =
            (int)((size_t)sink->width / divide_bins_round_up(stream->width, sink->bins_per_column)),
        .line_pixels = (int)sink->height / line_count,
        .hertz = {low, low + (double)(sink->column_count * sink->bins_per_column) * powers->bin_hz},
        .seconds = {-powers->lag,
                    (double)sink->rows_per_line * line_count / stream->rate - powers->lag},
        .shows_offsets = is_retuned || !stream->has_frequency,
        .range_db = sink->range,
        .detections = (const saw_detection *)sink->detections->data,
        .detection_count = sink->detections->len};
    return saw_write_spectrogram(&plot, &sink->output) | saw_output_close(&sink->output);
}

static int configure(void *state, saw_setup *setup) {
    spectrogram_sink *sink = state;
    saw_node *node = setup->node;
    saw_stream *input = &setup->inputs[0];
    if (!saw_get_power_spectrum(input) || input->type == SAW_PACKETS) {
        return saw_fail(node, "the input must be power spectra; insert a spectrum block before it");
    }
    if (setup->input_count > 1 && saw_check_signal_inputs(setup)) {
        return -1;
    }
    if (strcmp(sink->path, "-") == 0 ? isatty(STDOUT_FILENO)
                                     : !saw_is_one_of(saw_get_extension(sink->path), "png")) {
        return saw_fail_param(node, "path", "%s: specify a .png file, or pipe - into a program",
                              sink->path);
    }
    input->type = SAW_F32;
    sink->stream = *input;
    const uint64_t height = (uint64_t)sink->height;
    sink->bins_per_column = divide_bins_round_up(input->width, (size_t)sink->width);
    sink->column_count = (input->width - 1) / sink->bins_per_column + 1;
    const bool exceeds_height = input->frames != SAW_UNKNOWN_LENGTH && input->frames > height;
    sink->rows_per_line = exceeds_height ? (input->frames - 1) / height + 1 : 1;
    return saw_register_output_path(node, sink->path, false);
}

static int start(void *state, const saw_setup *setup) {
    spectrogram_sink *sink = state;
    sink->detections = g_array_new(false, false, sizeof(saw_detection));
    sink->lines = saw_alloc(setup->node, (size_t)sink->height * sink->column_count, sizeof(float));
    sink->current_line = saw_alloc(setup->node, sink->stream.width, sizeof(float));
    return sink->lines && sink->current_line
               ? saw_output_create(setup->node, sink->path, &sink->output)
               : -1;
}

static void destroy(void *state) {
    spectrogram_sink *sink = state;
    g_free(sink->history.items);
    g_clear_pointer(&sink->detections, g_array_unref);
}

static const saw_param params[] = {
    {"path", SAW_PARAM_PATH, offsetof(spectrogram_sink, path), "NAME.png, or - for standard output",
     .required = true},
    {"width", SAW_PARAM_INTEGER, offsetof(spectrogram_sink, width),
     "Maximum width of the plot in pixels; reduced by up to half so that all columns cover equally "
     "many bins",
     "1024", MIN_PIXELS, MAX_PIXELS},
    {"height", SAW_PARAM_INTEGER, offsetof(spectrogram_sink, height),
     "Maximum height of the plot in pixels; reduced likewise", "768", MIN_PIXELS, MAX_PIXELS},
    {"range", SAW_PARAM_NUMBER, offsetof(spectrogram_sink, range),
     "Range of the colour scale in dB below the peak; by default down to the noise floor", NULL, 1,
     300},
    {0},
};

static const saw_block block = {
    .type = "spectrogram_sink",
    .help = "Renders power spectra as a PNG image, with a box around each signal from detect",
    .inputs = {"in", "signals"},
    .optional_input_count = 1,
    .params = params,
    .state_size = sizeof(spectrogram_sink),
    .accepts_packets = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
