// Prints a line for each signal when it has ended, and records extracted signals in a directory.
#include "blocks/formats/recording_writer.h"
#include "kernels/cpu/sample_conversion.h"

#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

#define FILE_PREFIX "signal_"
enum { MAX_OPEN_FILES = 32, ENCODE_CHUNK_SAMPLES = 4096 };
enum { PRINT_TABLE, PRINT_JSON, PRINT_NONE };

typedef struct recording {
    uint64_t id;
    char *data_path, *meta_path;
    saw_writer writer;
} recording;

typedef struct signal_sink {
    const char *path;
    saw_type format;
    int print;

    const char *output_directory; // ends in a slash; NULL without `path`
    bool has_frequency;
    saw_file_output standard_output;
    GArray *recordings; // of `recording`: the signals that have not ended
} signal_sink;

// Lines -------------------------------------------------------------------------------------------

static int print_line(signal_sink *sink, char *line) {
    char *erase = isatty(STDOUT_FILENO) ? "\r\033[K" : ""; // clears the progress line
    struct iovec iovecs[] = {{erase, strlen(erase)}, {line, strlen(line)}, {"\n", 1}};
    const int status = saw_output_append(&sink->standard_output, iovecs, G_N_ELEMENTS(iovecs));
    return status | saw_output_close(&sink->standard_output);
}

static int print_table_header(signal_sink *sink) {
    g_autofree char *line =
        g_strdup_printf("%12s %11s %14s %13s %7s%s", "start/s", "duration/s",
                        sink->has_frequency ? "frequency/Hz" : "offset/Hz", "bandwidth/Hz",
                        "SNR/dB", sink->output_directory ? "  file" : "");
    return print_line(sink, line);
}

static char *format_table_row(const saw_detection *signal, const char *path) {
    return g_strdup_printf("%12.6f %11.6f %14.0f %13.0f %7.1f%s%s", signal->start, signal->duration,
                           signal->frequency, signal->bandwidth, signal->snr_db, path ? "  " : "",
                           path ? saw_get_base_name(path) : "");
}

// Rounds to a multiple of 1 / scale.
static double round_value(double value, double scale) {
    return round(value * scale) / scale;
}

// Returns NULL when out of memory.
static char *format_json_line(const saw_packet *packet, const char *path) {
    const saw_detection *signal = &packet->signal;
    const saw_label time = saw_format_time(signal->time_ns);
    json_t *object = json_pack(
        "{sf sf sf sf sf ss* ss* so*}", "start", round_value(signal->start, 1e9), "duration",
        round_value(signal->duration, 1e9), "frequency", round_value(signal->frequency, 1e3),
        "bandwidth", round_value(signal->bandwidth, 1e3), "snr_db", round_value(signal->snr_db, 10),
        "time", signal->time_ns == SAW_NO_TIME ? NULL : time.text, "file", path, "sample_rate",
        path ? json_real(packet->rate) : NULL);
    char *line = object ? json_dumps(object, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)) : NULL;
    json_decref(object);
    return line;
}

// `path` is the signal's recording, or NULL.
static int print_signal(signal_sink *sink, const saw_packet *packet, const char *path) {
    if (sink->print == PRINT_NONE) {
        return 0;
    }
    g_autofree char *line = sink->print == PRINT_JSON ? format_json_line(packet, path)
                                                      : format_table_row(&packet->signal, path);
    return line ? print_line(sink, line) : saw_fail(sink->standard_output.node, "out of memory");
}

// Recordings --------------------------------------------------------------------------------------

// The frequency and the rate have the format that rtl_433 parses from a file name.
static char *format_path(const signal_sink *sink, const saw_packet *packet, const char *extension) {
    return g_strdup_printf("%s" FILE_PREFIX "%06lu_%.0fHz_%.0fsps.%s", sink->output_directory,
                           packet->id, packet->frequency, packet->rate, extension);
}

static int open_recording(signal_sink *sink, saw_node *node, const saw_packet *packet) {
    const guint index = sink->recordings->len;
    g_array_set_size(sink->recordings, index + 1);
    recording *item = &g_array_index(sink->recordings, recording, index);
    *item = (recording){packet->id, format_path(sink, packet, "sigmf-data"),
                        format_path(sink, packet, "sigmf-meta")};
    item->writer = (saw_writer){.node = node,
                                .kind = SAW_FILE_SIGMF,
                                .path = item->data_path,
                                .meta_path = item->meta_path,
                                .type = sink->format,
                                .channels = 1,
                                .rate = packet->rate,
                                .frequency = packet->frequency,
                                .time_ns = packet->time_ns,
                                .max_frames = SAW_UNKNOWN_LENGTH,
                                .closes_between_writes = index >= MAX_OPEN_FILES};
    return saw_writer_open(&item->writer);
}

static void clear_recording(void *element) {
    recording *item = element;
    g_free(item->data_path);
    g_free(item->meta_path);
}

static int write_samples(saw_writer *writer, const saw_packet *packet) {
    const saw_cf32 *samples = (const saw_cf32 *)(packet + 1);
    saw_segment segment = {packet->start, .time_ns = packet->time_ns};
    for (size_t first = 0; first < packet->samples; first += segment.frames) {
        double encoded[2 * ENCODE_CHUNK_SAMPLES];
        struct iovec iovec = {(void *)samples};
        segment.position += segment.frames;
        segment.frames = packet->samples - first;
        if (writer->type != SAW_CF32) {
            segment.frames = MIN(segment.frames, ENCODE_CHUNK_SAMPLES);
            iovec.iov_base = encoded;
            saw_increment_counter(
                writer->node, "clipped",
                saw_encode_samples(writer->type, samples + first, encoded, segment.frames));
        }
        iovec.iov_len = segment.frames * saw_sample_bytes(writer->type);
        if (saw_writer_write(writer, &segment, &iovec, 1)) {
            return -1;
        }
    }
    return 0;
}

static int handle_packet(signal_sink *sink, saw_node *node, const saw_packet *packet) {
    GArray *recordings = sink->recordings;
    guint index = 0;
    while (index < recordings->len &&
           g_array_index(recordings, recording, index).id != packet->id) {
        index++;
    }
    if (index == recordings->len) {
        if (!sink->output_directory || !packet->samples) {
            return packet->last ? print_signal(sink, packet, NULL) : 0;
        }
        if (open_recording(sink, node, packet)) {
            return -1;
        }
    }
    recording *item = &g_array_index(recordings, recording, index);
    const int status = write_samples(&item->writer, packet);
    if (status || !packet->last) {
        return status;
    }
    const bool has_failed =
        saw_writer_close(&item->writer) || print_signal(sink, packet, item->meta_path);
    g_array_remove_index_fast(recordings, index);
    return has_failed ? -1 : 0;
}

// Block callbacks ---------------------------------------------------------------------------------

// The file names are not known in advance, so this registers every existing file that may collide.
static int register_output_paths(const signal_sink *sink, saw_node *node) {
    const char *pattern = saw_format_string(node, "%s" FILE_PREFIX "*", sink->output_directory);
    int status = pattern ? saw_register_output_path(node, pattern, true) : -1;
    g_autoptr(GDir) directory = g_dir_open(sink->output_directory, 0, NULL);
    for (const char *name; directory && !status && (name = g_dir_read_name(directory));) {
        if (g_str_has_prefix(name, FILE_PREFIX) && saw_infer_file_kind(name) == SAW_FILE_SIGMF) {
            const char *path = saw_format_string(node, "%s%s", sink->output_directory, name);
            status = path ? saw_register_output_path(node, path, false) : -1;
        }
    }
    return status;
}

static int configure_recordings(signal_sink *sink, const saw_setup *setup) {
    saw_node *node = setup->node;
    if (saw_get_power_spectrum(&setup->inputs[0])) {
        return saw_fail_param(
            node, "path",
            "`path` requires samples, but detect outputs none; insert an extract block");
    }
    if (!(sink->format & SAW_COMPLEX)) {
        return saw_fail_param(node, "format", "`format` is %s, but signals are complex; use %s",
                              saw_format_type(sink->format).text,
                              saw_format_type(sink->format | SAW_COMPLEX).text);
    }
    if (!*sink->path) {
        return saw_fail_param(node, "path", "`path` is empty; specify a directory");
    }
    if (sink->print == PRINT_JSON && !g_utf8_validate(sink->path, -1, NULL)) {
        return saw_fail_param(node, "path",
                              "`path` is not valid UTF-8, which JSON output requires");
    }
    sink->output_directory =
        saw_format_string(node, "%s%s", sink->path, g_str_has_suffix(sink->path, "/") ? "" : "/");
    return sink->output_directory ? register_output_paths(sink, node) : -1;
}

static int configure(void *state, saw_setup *setup) {
    signal_sink *sink = state;
    if (setup->inputs[0].type != SAW_PACKETS) {
        return saw_fail(setup->node, "requires signals as input; connect detect or extract to it");
    }
    setup->blocking = true;
    sink->has_frequency = setup->inputs[0].has_frequency;
    sink->recordings = g_array_new(false, false, sizeof(recording));
    g_array_set_clear_func(sink->recordings, clear_recording);
    if (sink->path && configure_recordings(sink, setup)) {
        return -1;
    }
    return sink->print == PRINT_NONE ? 0 : saw_register_output_path(setup->node, "-", false);
}

static int start(void *state, const saw_setup *setup) {
    signal_sink *sink = state;
    if ((sink->output_directory && saw_create_directories(setup->node, sink->output_directory)) ||
        saw_output_create(setup->node, "-", &sink->standard_output)) {
        return -1;
    }
    return sink->print == PRINT_TABLE ? print_table_header(sink) : 0;
}

static int work(void *state, saw_io *io) {
    SAW_FOR_EACH_PACKET(packet, io->inputs[0]) {
        if (handle_packet(state, io->node, packet)) {
            return -1;
        }
    }
    return 0;
}

// Recordings are still open only after a failure.
static int stop(void *state, G_GNUC_UNUSED saw_node *node) {
    signal_sink *sink = state;
    int status = 0;
    for (guint i = sink->recordings->len; i--;) {
        saw_writer *writer = &g_array_index(sink->recordings, recording, i).writer;
        status |= writer->data.is_seekable ? saw_writer_close(writer) : 0;
        g_array_remove_index_fast(sink->recordings, i);
    }
    return status;
}

static void destroy(void *state) {
    signal_sink *sink = state;
    g_clear_pointer(&sink->recordings, g_array_unref);
}

static const saw_param params[] = {
    {"path", SAW_PARAM_PATH, offsetof(signal_sink, path),
     "Output directory for a SigMF recording of each signal from extract"},
    {"format", SAW_PARAM_TYPE, offsetof(signal_sink, format), "Sample format of the recordings",
     "cf32"},
    {"print", SAW_PARAM_CHOICE, offsetof(signal_sink, print),
     "Format of each signal's line on the standard output", "table", .choices = "table|json|none"},
    {0},
};

static const saw_block block = {
    .type = "signal_sink",
    .help = "Lists the signals from detect or extract, and writes a recording of each",
    .inputs = {"in"},
    .params = params,
    .state_size = sizeof(signal_sink),
    .accepts_packets = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
