#include "blocks/formats/sigmf/reader.h"

#include "blocks/formats/sigmf/sigmf.h"
#include "blocks/util/json_limits.h"
#include "blocks/util/utc_time.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_METADATA_MIB = 64, MAX_VALUES = 3000000 };

// A JSON object, and its name in error messages.
typedef struct json_scope {
    saw_recording *recording;
    const char *file;
    json_t *object;
    char name[32];
} json_scope;

static int reject_field(const json_scope *scope, const char *key, const char *expected) {
    char *actual =
        json_dumps(json_object_get(scope->object, key), JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    saw_fail_param(scope->recording->node, "path", "%s: %s in %s is %.60s, but must be %s",
                   scope->file, key, scope->name, actual ? actual : "missing", expected);
    free(actual);
    return -1;
}

static json_t *get_field(const json_scope *scope, const char *key) {
    json_t *value = json_object_get(scope->object, key);
    return json_is_null(value) ? NULL : value;
}

// These leave the result unchanged if the field is absent.
static int get_number(const json_scope *scope, const char *key, double *number) {
    const json_t *value = get_field(scope, key);
    if (value && !(json_is_number(value) && fabs(json_number_value(value)) <= 1e15)) {
        return reject_field(scope, key, "a number up to 1e15, without quotes");
    }
    *number = value ? json_number_value(value) : *number;
    return 0;
}

static int get_count(const json_scope *scope, const char *key, uint64_t *count) {
    const json_t *value = get_field(scope, key);
    if (!value) {
        return 0;
    }
    const double number = json_number_value(value);
    if (!json_is_number(value) || number < 0 || number >= (double)SAW_MAX_POSITION ||
        number != floor(number)) {
        return reject_field(scope, key, "an integer from 0 to 2^62 - 1, without quotes");
    }
    *count = json_is_integer(value) ? (uint64_t)json_integer_value(value) : (uint64_t)number;
    return 0;
}

static json_t *parse_metadata(saw_recording *recording, const char *text, size_t bytes) {
    const saw_label limit = saw_find_exceeded_json_limit(text, bytes, MAX_VALUES);
    if (*limit.text) {
        SAW_REJECT(recording, "the metadata has more than %s; remove unneeded fields", limit.text);
        return NULL;
    }
    const size_t bom_bytes = bytes >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_error_t error;
    json_t *meta = json_loadb(text + bom_bytes, bytes - bom_bytes,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (!meta) {
        saw_fail_param(recording->node, "path", "%s:%d: %s; SigMF metadata must be JSON in UTF-8",
                       recording->data.name, error.line, error.text);
    }
    return meta;
}

json_t *saw_load_sigmf(saw_recording *recording) {
    const uint64_t size = recording->data.size;
    if (saw_input_is_pipe(&recording->data)) {
        SAW_REJECT(recording, "SigMF metadata must be a regular file");
        return NULL;
    }
    if (size > (uint64_t)MAX_METADATA_MIB << 20) {
        SAW_REJECT(recording, "the metadata is larger than %d MiB; remove some annotations",
                   MAX_METADATA_MIB);
        return NULL;
    }
    char *text = malloc(size + 1);
    if (!text) {
        SAW_REJECT(recording, "out of memory for the metadata");
        return NULL;
    }
    const int64_t read_bytes = saw_input_read(&recording->data, 0, text, size);
    json_t *meta = read_bytes < 0 ? NULL : parse_metadata(recording, text, (size_t)read_bytes);
    free(text);
    return meta;
}

// The global object -------------------------------------------------------------------------------

static int read_type(const json_scope *global) {
    saw_recording *recording = global->recording;
    const char *name = json_string_value(get_field(global, "core:datatype"));
    if (!recording->type && name) {
        recording->type = saw_parse_type(name);
    }
    return recording->type
               ? 0
               : reject_field(global, "core:datatype", "a SigMF datatype, such as cf32_le or ci8");
}

static int read_rate(const json_scope *global) {
    saw_recording *recording = global->recording;
    const char *key = get_field(global, SAW_SIGMF_RATE) ? SAW_SIGMF_RATE : "core:sample_rate";
    if (recording->rate > 0 || !get_field(global, key)) {
        return 0;
    }
    if (get_number(global, key, &recording->rate)) {
        return -1;
    }
    return recording->rate > 0 ? 0 : reject_field(global, key, "greater than 0; or set `rate`");
}

static int read_channels(const json_scope *global) {
    saw_recording *recording = global->recording;
    uint64_t channels = 1;
    if (recording->channels) {
        return 0;
    }
    if (get_count(global, "core:num_channels", &channels)) {
        return -1;
    }
    if (channels < 1 || channels > SAW_MAX_WIDTH) {
        return reject_field(global, "core:num_channels", "from 1 to 16777216");
    }
    recording->channels = channels;
    return 0;
}

static int read_offsets(const json_scope *global) {
    saw_recording *recording = global->recording;
    const json_t *array = get_field(global, SAW_SIGMF_OFFSETS);
    if (json_array_size(array) != recording->channels) {
        return 0;
    }
    double *offsets = saw_alloc(recording->node, recording->channels, sizeof *offsets);
    for (size_t i = 0; offsets && i < recording->channels; i++) {
        offsets[i] = json_number_value(json_array_get(array, i));
        if (!json_is_number(json_array_get(array, i)) || fabs(offsets[i]) > 1e15) {
            return reject_field(global, SAW_SIGMF_OFFSETS, "an array of frequencies");
        }
    }
    recording->offsets = offsets;
    return offsets ? 0 : -1;
}

static int check_extensions(const json_scope *global) {
    const json_t *extensions = get_field(global, "core:extensions");
    for (size_t i = 0; i < json_array_size(extensions); i++) {
        const json_t *extension = json_array_get(extensions, i);
        const char *name = json_string_value(json_object_get(extension, "name"));
        if (json_is_false(json_object_get(extension, "optional")) && name &&
            strcmp(name, "bandsaw") != 0) {
            return SAW_REJECT(global->recording,
                              "the required SigMF extension \"%.60s\" is not supported; if it does "
                              "not affect the sample encoding, mark it as optional",
                              name);
        }
    }
    return 0;
}

static const char *get_dataset_name(const json_scope *global) {
    saw_recording *recording = global->recording;
    const json_t *dataset = get_field(global, "core:dataset");
    if (!dataset) {
        if (json_is_true(get_field(global, "core:metadata_only"))) {
            SAW_REJECT(recording, "core:metadata_only is true, so there are no samples");
            return NULL;
        }
        return saw_build_sigmf_path(recording->node, saw_get_base_name(global->file), "data");
    }
    const char *name = json_string_value(dataset);
    if (!name || !*name || strpbrk(name, "/\\") || saw_is_one_of(name, ".|..")) {
        reject_field(global, "core:dataset", "the base name of a file in the same directory");
        return NULL;
    }
    return saw_format_string(recording->node, "%s", name);
}

const char *saw_read_sigmf_global(saw_recording *recording, json_t *meta, const char *meta_name) {
    const json_scope root = {recording, meta_name, meta, "the metadata"};
    const json_scope global = {recording, meta_name, get_field(&root, "global"), "global"};
    if (!json_is_object(global.object)) {
        reject_field(&root, "global", "an object");
        return NULL;
    }
    if (get_field(&root, "captures") && !json_is_array(get_field(&root, "captures"))) {
        reject_field(&root, "captures", "an array");
        return NULL;
    }
    if (read_type(&global) || read_rate(&global) || read_channels(&global) ||
        read_offsets(&global) || check_extensions(&global)) {
        return NULL;
    }
    return get_dataset_name(&global);
}

// Captures ----------------------------------------------------------------------------------------

// The state after the captures that have been parsed.
typedef struct capture_parser {
    uint64_t first_index; // the sample_start of the dataset's first sample
    uint64_t end;         // of the samples, in bytes
    uint64_t start;       // the last capture's first sample within the dataset
    uint64_t index;       // the last capture's global_index
    bool is_truncated, has_invalid_time;
} capture_parser;

static int read_time(const json_scope *scope, capture_parser *parser, int64_t *time_ns) {
    const json_t *value = get_field(scope, "core:datetime");
    if (value && !json_is_string(value)) {
        return reject_field(scope, "core:datetime", "a time such as \"2024-05-01T12:00:00Z\"");
    }
    *time_ns = value ? saw_parse_time(json_string_value(value)) : SAW_NO_TIME;
    if (value && *time_ns == SAW_NO_TIME && !parser->has_invalid_time) {
        parser->has_invalid_time = true;
        saw_log(scope->recording->node, SAW_LOG_WARNING,
                "%s: core:datetime \"%.40s\" in %s is ignored: expected a time with a zone, such "
                "as 2024-05-01T12:00:00Z, in the years 1679 to 2260",
                scope->file, json_string_value(value), scope->name);
    }
    return 0;
}

// Ends the last capture where this one starts, and appends this one.
static int add_capture(const json_scope *scope, bool is_first, capture_parser *parser) {
    saw_recording *recording = scope->recording;
    saw_capture *last = &recording->captures[recording->capture_count - 1];
    saw_capture next = {.frequency = NAN,
                        .is_gap_estimated = json_is_true(get_field(scope, SAW_SIGMF_ESTIMATED))};
    uint64_t start = parser->first_index, header_bytes = 0;
    if (get_count(scope, "core:sample_start", &start) ||
        get_count(scope, "core:header_bytes", &header_bytes) ||
        get_number(scope, "core:frequency", &next.frequency) ||
        read_time(scope, parser, &next.time_ns)) {
        return -1;
    }
    if (!json_is_object(scope->object) || (!is_first && !get_field(scope, "core:sample_start"))) {
        return reject_field(scope, "core:sample_start", "present");
    }
    if (start < parser->first_index + parser->start) {
        return reject_field(scope, "core:sample_start", "at least that of the previous capture");
    }
    const uint64_t frames = start - parser->first_index - parser->start;
    uint64_t index = is_first ? start : parser->index + frames;
    if (get_count(scope, "core:global_index", &index)) {
        return -1;
    }
    if (!is_first && index < parser->index + frames) {
        return reject_field(scope, "core:global_index",
                            "after the samples of the previous capture");
    }
    const size_t frame_bytes = saw_get_stored_frame_bytes(recording);
    const uint64_t available_bytes = parser->end - last->offset;
    if (frames > available_bytes / frame_bytes ||
        header_bytes > available_bytes - frames * frame_bytes) {
        parser->is_truncated = true;
        if (frames <= available_bytes / frame_bytes) { // the dataset ends within the header
            parser->end = last->offset + frames * frame_bytes;
        }
        return 0;
    }
    last->frames = frames;
    next.position = last->position + (is_first ? frames : index - parser->index);
    next.offset = last->offset + frames * frame_bytes + header_bytes;
    if (is_first && !frames) {
        *last = next;
    } else {
        recording->captures[recording->capture_count++] = next;
    }
    parser->start += frames;
    parser->index = index;
    return 0;
}

static bool has_annotation_beyond(const json_t *meta, uint64_t end) {
    const json_t *annotations = json_object_get(meta, "annotations");
    for (size_t i = 0; i < json_array_size(annotations); i++) {
        const json_t *annotation = json_array_get(annotations, i);
        if (json_number_value(json_object_get(annotation, "core:sample_start")) +
                json_number_value(json_object_get(annotation, "core:sample_count")) >
            (double)end) {
            return true;
        }
    }
    return false;
}

// The first frequency also applies to earlier samples. The parameter `freq` shifts all of them.
static void resolve_frequencies(saw_recording *recording) {
    double first = NAN;
    for (size_t i = 0; i < recording->capture_count && isnan(first); i++) {
        first = recording->captures[i].frequency;
    }
    if (isnan(recording->frequency)) {
        recording->frequency = first;
    }
    for (size_t i = 1; i < recording->capture_count; i++) {
        recording->captures[i].frequency += recording->frequency - first;
    }
    recording->captures[0].frequency = recording->frequency;
}

static int begin_captures(const json_scope *global, const json_t *captures,
                          capture_parser *parser) {
    saw_recording *recording = global->recording;
    uint64_t trailing_bytes = 0, offset = 0;
    if (get_count(global, "core:trailing_bytes", &trailing_bytes) ||
        get_count(global, "core:offset", &offset)) {
        return -1;
    }
    if (trailing_bytes > recording->data.size) {
        return reject_field(global, "core:trailing_bytes", "within the size of the dataset");
    }
    // Some writers count sample_start from core:offset, as specified; others count from 0.
    const json_t *start = json_object_get(json_array_get(captures, 0), "core:sample_start");
    *parser =
        (capture_parser){.first_index = json_number_value(start) >= (double)offset ? offset : 0,
                         .end = recording->data.size - trailing_bytes};
    recording->captures =
        saw_alloc(recording->node, json_array_size(captures) + 1, sizeof *recording->captures);
    if (!recording->captures) {
        return -1;
    }
    recording->captures[0] = (saw_capture){.frequency = NAN, .time_ns = SAW_NO_TIME};
    recording->capture_count = 1;
    return 0;
}

int saw_read_sigmf_captures(saw_recording *recording, json_t *meta, const char *meta_name) {
    const json_scope global = {recording, meta_name, json_object_get(meta, "global"), "global"};
    const json_t *captures = json_object_get(meta, "captures");
    capture_parser parser = {0};
    if (begin_captures(&global, captures, &parser)) {
        return -1;
    }
    for (size_t i = 0; i < json_array_size(captures) && !parser.is_truncated; i++) {
        json_scope capture = {recording, meta_name, json_array_get(captures, i)};
        (void)snprintf(capture.name, sizeof capture.name, "captures[%zu]", i);
        if (add_capture(&capture, i == 0, &parser)) {
            return -1;
        }
    }
    saw_capture *last = &recording->captures[recording->capture_count - 1];
    last->frames = saw_count_complete_frames(recording, parser.end - last->offset);
    const uint64_t stored_frames = parser.start + last->frames;
    if (parser.is_truncated || has_annotation_beyond(meta, parser.first_index + stored_frames)) {
        saw_log(recording->node, SAW_LOG_WARNING,
                "%s is truncated: it contains %" PRIu64 " samples, and %s describes more",
                recording->data.name, stored_frames, meta_name);
    }
    resolve_frequencies(recording);
    return 0;
}

static int open_dataset(saw_recording *recording, const char *meta_path, const char *name) {
    const int directory_length = (int)(saw_get_base_name(meta_path) - meta_path);
    // The prefix "./" distinguishes a dataset named "-" from standard input.
    const char *path = saw_format_string(recording->node, "%.*s%s%s", directory_length, meta_path,
                                         directory_length || strcmp(name, "-") ? "" : "./", name);
    if (!path) {
        return -1;
    }
    if (access(path, F_OK)) {
        return SAW_REJECT(recording, "the dataset is missing; put %.200s in the same directory",
                          name);
    }
    saw_input_close(&recording->data);
    if (saw_input_open(recording->node, path, &recording->data)) {
        return -1;
    }
    return recording->data.is_seekable
               ? 0
               : SAW_REJECT(recording, "a SigMF dataset must be a regular file");
}

int saw_read_sigmf(saw_recording *recording) {
    const char *path = recording->data.path;
    recording->container = "SigMF";
    json_t *meta = saw_load_sigmf(recording);
    const char *dataset = meta ? saw_read_sigmf_global(recording, meta, path) : NULL;
    const bool has_failed = !dataset || open_dataset(recording, path, dataset) ||
                            saw_read_sigmf_captures(recording, meta, path);
    json_decref(meta);
    return has_failed ? -1 : 0;
}
