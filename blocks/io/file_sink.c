// Writes samples to a recording, a directory with one recording per channel, a pipe or standard
// output.
#include "blocks/formats/recording_writer.h"
#include "blocks/util/channel_names.h"
#include "blocks/util/thread_pool.h"

#include <bandsaw/metadata.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_OPEN_FILES = 32, // with more files, each is open only while it is written
    MAX_IOVECS = 64,
    // A tile should fit the cache, but may grow until each file's write has an efficient size.
    CACHED_TILE_BYTES = 1 << 20,
    EFFICIENT_WRITE_BYTES = 32 << 10,
    MAX_TILE_BYTES = 16 << 20,
    // Files are written in parallel, since many short writes take longer than one long write.
    FILES_PER_THREAD = 64,
};
static const double LIVE_TILE_SECONDS = 0.25;

typedef struct file_sink {
    const char *path;
    saw_type format;

    bool is_directory;
    saw_stream stream;
    saw_writer *writers;
    size_t writer_count, open_count;
    bool has_logged_retune;
    saw_thread_pool pool; // each thread writes one partition of the files
} file_sink;

static const saw_param params[] = {
    {"path", SAW_PARAM_PATH, offsetof(file_sink, path),
     "DIR/ for a recording per channel, NAME.sigmf-meta, NAME.wav, a raw file such as NAME.cf32, "
     "a FIFO, or - for standard output",
     .required = true},
    {"format", SAW_PARAM_TYPE, offsetof(file_sink, format),
     "sample format, unless the extension specifies it; default: 32-bit float, or 16 bits for "
     "audio"},
    {0},
};

// Configuration -----------------------------------------------------------------------------------

static mode_t get_file_type(const char *path) {
    struct stat status;
    return stat(path, &status) ? 0 : status.st_mode & S_IFMT;
}

// Rejects an unknown extension, so that a typing error does not produce a raw file.
static int check_path(const file_sink *sink, saw_node *node) {
    if (!strcmp(sink->path, "-")) {
        return isatty(STDOUT_FILENO)
                   ? saw_fail_param(
                         node, "path",
                         "standard output is a terminal; pipe it into a program, or specify a file")
                   : 0;
    }
    const saw_file_kind kind = saw_infer_file_kind(sink->path);
    const bool is_special_file = get_file_type(sink->path) && get_file_type(sink->path) != S_IFREG;
    if (kind == SAW_FILE_ARCHIVE || kind == SAW_FILE_COLLECTION) {
        return saw_fail_param(node, "path",
                              "%s: archives and collections cannot be written; use NAME.sigmf-meta "
                              "or DIR/, or pipe - into a compressor",
                              sink->path);
    }
    if (kind == SAW_FILE_RAW && !sink->format && !is_special_file &&
        !saw_infer_sample_type(sink->path) && strncmp(sink->path, "/dev/", strlen("/dev/")) != 0 &&
        !saw_is_one_of(saw_get_extension(sink->path), "raw|bin|dat|iq|pcm")) {
        return saw_fail_param(node, "path",
                              "%s: unknown output format; end it in / for a directory, or in "
                              ".sigmf-meta, .wav or a sample format such as .cf32",
                              sink->path);
    }
    return 0;
}

static int choose_type(const file_sink *sink, saw_node *node, saw_file_kind kind,
                       saw_stream *stream) {
    const saw_type filename_type =
        kind == SAW_FILE_RAW ? saw_infer_sample_type(sink->path) : SAW_NO_TYPE;
    if (filename_type && sink->format && filename_type != sink->format) {
        return saw_fail_param(
            node, "format", "the file name %s implies %s, but `format` is %s; change one",
            sink->path, saw_format_type(filename_type).text, saw_format_type(sink->format).text);
    }
    const saw_type default_type = saw_is_audio(stream) && kind != SAW_FILE_SIGMF
                                      ? SAW_S16 | (stream->type & SAW_COMPLEX)
                                      : saw_float_type(stream->type);
    const saw_type type = filename_type  ? filename_type
                          : sink->format ? sink->format
                                         : default_type;
    if (stream->type & SAW_COMPLEX && !(type & SAW_COMPLEX)) {
        return saw_fail_param(node, filename_type ? "path" : "format",
                              "%s would discard the Q component of these complex samples; use %s",
                              saw_format_type(type).text, saw_format_type(type | SAW_COMPLEX).text);
    }
    stream->type = type;
    return 0;
}

static size_t choose_tile_frames(const saw_stream *stream) {
    const size_t frame_bytes = saw_get_frame_bytes(stream);
    size_t tile = 1;
    while (2 * tile * frame_bytes <= MAX_TILE_BYTES && tile < stream->frames &&
           (2 * tile * frame_bytes <= CACHED_TILE_BYTES ||
            2 * tile * saw_sample_bytes(stream->type) <= EFFICIENT_WRITE_BYTES) &&
           (stream->frames != SAW_UNKNOWN_LENGTH ||
            2 * (double)tile <= LIVE_TILE_SECONDS * stream->rate)) {
        tile *= 2;
    }
    return tile;
}

// Returns a writer, without a path, for `channels` columns starting at `column`.
static saw_writer describe_writer(saw_node *node, const saw_stream *stream, saw_file_kind kind,
                                  size_t column, size_t channels) {
    const double frequency =
        channels == 1 ? saw_get_column_frequency(stream, column) : stream->centre;
    const bool has_frequency = stream->has_frequency || stream->frequencies || frequency != 0;
    return (saw_writer){.node = node,
                        .kind = kind,
                        .type = stream->type,
                        .channels = channels,
                        .rate = stream->rate,
                        .frequency = has_frequency ? frequency : NAN,
                        .column_frequencies = channels == 1 ? NULL : stream->frequencies,
                        .time_ns = stream->time_ns,
                        .max_frames = stream->frames};
}

static int register_paths(saw_writer *writer, const char *path, bool creates_directory) {
    writer->path = path;
    if (path && writer->kind == SAW_FILE_SIGMF) {
        writer->meta_path = saw_build_sigmf_path(writer->node, path, "meta");
        writer->path = saw_build_sigmf_path(writer->node, path, "data");
        if (!writer->meta_path ||
            saw_register_output_path(writer->node, writer->meta_path, creates_directory)) {
            return -1;
        }
    }
    return writer->path ? saw_register_output_path(writer->node, writer->path, creates_directory)
                        : -1;
}

static int plan_directory(file_sink *sink, saw_node *node, saw_file_kind kind) {
    const saw_stream *stream = &sink->stream;
    const char *slash = *saw_get_base_name(sink->path) ? "/" : "";
    saw_channel_naming naming;
    if (saw_choose_channel_naming(node, stream, &naming)) {
        return -1;
    }
    for (size_t column = 0; column < stream->width; column++) {
        saw_writer *writer = &sink->writers[column];
        *writer = describe_writer(node, stream, kind, column, 1);
        writer->closes_between_writes = stream->width > MAX_OPEN_FILES;
        const saw_label name =
            saw_format_channel_name(naming, saw_get_column_frequency(stream, column), column);
        const char *path = saw_format_string(node, "%s%sch_%s.%s", sink->path, slash, name.text,
                                             kind == SAW_FILE_WAV ? "wav" : "sigmf-meta");
        if (register_paths(writer, path, true)) {
            return -1;
        }
    }
    return 0;
}

// bandsaw and rtl_433 infer the rate of a raw file from its name.
static void warn_if_filename_rate_differs(const char *path, saw_node *node, double rate) {
    const saw_filename_value filename_rate = saw_parse_filename(path).rate;
    if (!filename_rate.is_ambiguous && fabs(filename_rate.value - rate) >= 1) {
        saw_log(node, SAW_LOG_WARNING,
                "the file name %s implies a rate of %s, but the sample rate is %s", path,
                saw_format_number(filename_rate.value).text, saw_format_number(rate).text);
    }
}

static int configure(void *state, saw_setup *setup) {
    file_sink *sink = state;
    saw_node *node = setup->node;
    saw_stream *stream = &setup->inputs[0];
    if (!*sink->path) {
        return saw_fail_param(node, "path", "`path` is empty; specify a file or a directory");
    }
    sink->is_directory = !*saw_get_base_name(sink->path) ||
                         (strcmp(sink->path, "-") != 0 && get_file_type(sink->path) == S_IFDIR);
    const saw_file_kind kind = !sink->is_directory    ? saw_infer_file_kind(sink->path)
                               : saw_is_audio(stream) ? SAW_FILE_WAV
                                                      : SAW_FILE_SIGMF;
    if ((!sink->is_directory && check_path(sink, node)) || choose_type(sink, node, kind, stream)) {
        return -1;
    }
    if (kind == SAW_FILE_RAW) {
        warn_if_filename_rate_differs(sink->path, node, stream->rate);
    }
    sink->writer_count = sink->is_directory ? stream->width : 1;
    stream->tile_frames = sink->writer_count > 1 ? choose_tile_frames(stream) : 1;
    setup->consume = stream->tile_frames;
    setup->blocking = true;
    saw_allow_shards(setup->node);
    sink->stream = *stream;
    sink->writers = saw_alloc(node, sink->writer_count, sizeof *sink->writers);
    if (!sink->writers) {
        return -1;
    }
    sink->writers[0] = describe_writer(node, stream, kind, 0, stream->width / sink->writer_count);
    if (kind == SAW_FILE_WAV && saw_check_wav(sink->writers)) {
        return -1;
    }
    return sink->is_directory ? plan_directory(sink, node, kind)
                              : register_paths(sink->writers, sink->path, false);
}

static int start(void *state, const saw_setup *setup) {
    file_sink *sink = state;
    if (sink->is_directory && saw_create_directories(setup->node, sink->path)) {
        return -1;
    }
    for (; sink->open_count < sink->writer_count; sink->open_count++) {
        sink->writers[sink->open_count].position = saw_get_first_position(setup->node);
        if (saw_writer_open(&sink->writers[sink->open_count])) {
            return -1;
        }
    }
    const size_t thread_count = saw_divide_round_up(sink->writer_count, FILES_PER_THREAD);
    saw_start_thread_pool(&sink->pool, saw_min_size(thread_count, SAW_MAX_POOL_THREADS));
    return 0;
}

// Writing -----------------------------------------------------------------------------------------

// A column is contiguous within each tile. One call writes up to MAX_IOVECS tiles.
static int write_column(const file_sink *sink, size_t column, const char *data,
                        saw_segment segment) {
    const size_t tile = sink->stream.tile_frames,
                 sample_bytes = saw_sample_bytes(sink->stream.type);
    const size_t end = segment.offset + segment.frames;
    while (segment.offset < end) {
        struct iovec iovecs[MAX_IOVECS];
        int count = 0;
        size_t frame = segment.offset;
        for (; frame < end && count < MAX_IOVECS; count++) {
            const size_t tile_offset = frame % tile;
            const size_t frames = saw_min_size(end - frame, tile - tile_offset);
            const size_t index =
                (frame - tile_offset) * sink->stream.width + column * tile + tile_offset;
            iovecs[count] =
                (struct iovec){(char *)data + index * sample_bytes, frames * sample_bytes};
            frame += frames;
        }
        segment.frames = frame - segment.offset;
        if (saw_writer_write(&sink->writers[column], &segment, iovecs, count)) {
            return -1;
        }
        segment.offset = frame;
        segment.position += segment.frames;
        segment.starts_at_label = false;
    }
    return 0;
}

typedef struct write_arguments {
    const file_sink *sink;
    const char *data;
    const saw_segment *segment;
} write_arguments;

static int write_partition(void *context, size_t index, size_t partition_count) {
    const write_arguments *arguments = context;
    const file_sink *sink = arguments->sink;
    const saw_segment *segment = arguments->segment;
    const size_t end = sink->writer_count * (index + 1) / partition_count;
    for (size_t column = sink->writer_count * index / partition_count; column < end; column++) {
        if (segment->is_lost ? saw_writer_write(&sink->writers[column], segment, NULL, 0)
                             : write_column(sink, column, arguments->data, *segment)) {
            return -1;
        }
    }
    return 0;
}

static int write_segment(file_sink *sink, char *data, const saw_segment *segment) {
    if (sink->writer_count == 1) {
        const size_t frame_bytes = saw_get_frame_bytes(&sink->stream);
        struct iovec iovec = {data + segment->offset * frame_bytes, segment->frames * frame_bytes};
        return saw_writer_write(sink->writers, segment, &iovec, 1);
    }
    return saw_run_partitions(&sink->pool, write_partition,
                              &(write_arguments){sink, data, segment});
}

static int work(void *state, saw_io *io) {
    file_sink *sink = state;
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        const saw_segment *segment = &segments.items[i];
        if (segment->frequency_offset != 0 && sink->writers->kind != SAW_FILE_SIGMF &&
            !sink->has_logged_retune) {
            sink->has_logged_retune = true;
            saw_log(io->node, SAW_LOG_WARNING,
                    "the input changes frequency, which only SigMF output records");
        }
        if (write_segment(sink, io->inputs[0].data, segment)) {
            return -1;
        }
    }
    return 0;
}

static int stop(void *state, saw_node *node) {
    (void)node;
    file_sink *sink = state;
    saw_stop_thread_pool(&sink->pool);
    int status = 0;
    for (size_t i = 0; i < sink->open_count; i++) {
        status |= saw_writer_close(&sink->writers[i]);
    }
    return status;
}

// A file is still open only if the graph failed to start, which has recorded an error already.
static void destroy(void *state) {
    file_sink *sink = state;
    saw_stop_thread_pool(&sink->pool);
    for (size_t i = 0; sink->writers && i < sink->writer_count; i++) {
        (void)saw_output_close(&sink->writers[i].data);
    }
}

static const saw_block block = {
    .type = "file_sink",
    .help = "Writes SigMF, WAV or raw samples, or one recording per channel to a directory.",
    .inputs = {"in"},
    .params = params,
    .state_size = sizeof(file_sink),
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
