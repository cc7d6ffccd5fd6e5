#include "blocks/ops/taps_loader.h"
#include "blocks/formats/taps_parser.h"

#include <bandsaw/source.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_TEXT_BYTES ((size_t)128 << 20)

typedef struct taps_source {
    saw_node *node;
    const char *param, *value;
    size_t row_count;
} taps_source;

// Converts to real taps in place if possible: they halve the arithmetic and keep a real stream
// real.
static saw_taps narrow_to_real(saw_cf32 *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (values[i].im != 0) {
            return (saw_taps){values, count, true};
        }
    }
    float *real = &values->re;
    for (size_t i = 0; i < count; i++) {
        real[i] = values[i].re;
    }
    return (saw_taps){real, count, false};
}

static int parse_text(const taps_source *source, const char *text, saw_taps *taps) {
    saw_cf32 *values = saw_alloc(source->node, saw_get_taps_capacity(strlen(text)), sizeof *values);
    if (!values) {
        return -1;
    }
    saw_taps_parse_result result;
    if (saw_parse_taps(text, source->row_count, values, &result)) {
        *taps = narrow_to_real(values, result.count);
        return 0;
    }
    if (text == source->value) {
        return saw_fail_param(source->node, source->param, "in the list, %s", result.error_message);
    }
    return saw_fail_param(source->node, source->param, "%s:%zu: %s", source->value, result.line,
                          result.error_message);
}

static int parse_raw(const taps_source *source, const char *content, size_t bytes, saw_type type,
                     saw_taps *taps) {
    if (bytes > 0 && strspn(content, "0123456789+-.eEj,; \t\r\n") == bytes) {
        return saw_fail_param(
            source->node, source->param,
            "%s contains text, but its extension specifies raw floats: rename it to .txt",
            source->value);
    }
    const size_t size = type == SAW_F32 ? sizeof(float) : sizeof(saw_cf32);
    const size_t count = bytes / size;
    if (count == 0 || bytes % size != 0) {
        return saw_fail_param(source->node, source->param,
                              "%s has %zu bytes, which is not a positive multiple of the size of "
                              "%s: check its extension and that it is not truncated",
                              source->value, bytes, saw_format_type(type).text);
    }
    float *components = saw_alloc(source->node, count, size);
    if (!components) {
        return -1;
    }
    memcpy(components, content, bytes);
    for (size_t i = 0; i < bytes / sizeof *components; i++) {
        if (!isfinite(components[i])) {
            return saw_fail_param(source->node, source->param,
                                  "%s is not finite at byte %zu: save little-endian float32",
                                  source->value, i * sizeof *components);
        }
    }
    *taps = type == SAW_F32 ? (saw_taps){components, count, false}
                            : narrow_to_real((saw_cf32 *)components, count);
    return 0;
}

// Returns SAW_NO_TYPE for a text file.
static saw_type get_raw_type(const char *path) {
    const char *dot = strrchr(path, '.');
    const saw_type type = dot ? saw_parse_type(dot + 1) : SAW_NO_TYPE;
    return type == SAW_F32 || type == SAW_CF32 ? type : SAW_NO_TYPE;
}

static int report_too_large(const taps_source *source, size_t limit) {
    return saw_fail_param(source->node, source->param,
                          "%s is over the limit of %zu MiB: use fewer taps, as raw .f32 or .cf32",
                          source->value, limit >> 20);
}

static int report_read_error(const taps_source *source) {
    return saw_fail_param(source->node, source->param, "cannot read %s: %s", source->value,
                          strerror(errno));
}

// `content` must have a capacity of `limit` + 1 bytes.
static int read_content(const taps_source *source, char *content, size_t limit, saw_taps *taps) {
    FILE *file = fopen(source->value, "rbe");
    if (!file) {
        return report_read_error(source);
    }
    const size_t bytes = fread(content, 1, limit + 1, file);
    const int status = ferror(file) ? report_read_error(source) : 0;
    (void)fclose(file);
    if (status || bytes > limit) {
        return status ? status : report_too_large(source, limit);
    }
    content[bytes] = '\0';
    if (get_raw_type(source->value)) {
        return parse_raw(source, content, bytes, get_raw_type(source->value), taps);
    }
    if (memchr(content, '\0', bytes)) {
        return saw_fail_param(
            source->node, source->param,
            "%s is not UTF-8 text: convert it, or use the extension .f32 or .cf32 for raw floats",
            source->value);
    }
    return parse_text(source, content, taps);
}

static int read_file(const taps_source *source, const struct stat *status, saw_taps *taps) {
    const saw_type type = get_raw_type(source->value);
    const size_t limit = type ? SAW_MAX_TAPS * saw_sample_bytes(type) : MAX_TEXT_BYTES;
    if ((size_t)status->st_size > limit) {
        return report_too_large(source, limit);
    }
    if (saw_register_input_path(source->node, source->value)) {
        return -1;
    }
    // The size of a pipe is unknown, so allocate the limit. Untouched pages use no memory.
    char *content = malloc(limit + 1);
    if (!content) {
        return report_read_error(source);
    }
    const int result = read_content(source, content, limit, taps);
    free(content);
    return result;
}

int saw_read_taps(saw_node *node, const char *param, const char *value, size_t row_count,
                  saw_taps *taps) {
    const taps_source source = {node, param, value, row_count};
    struct stat status;
    if (stat(value, &status) == 0) {
        return read_file(&source, &status, taps);
    }
    const size_t numeric_length = strspn(value, "0123456789+-.eEij,;()[] \t\n");
    if (value[numeric_length] != '\0' && !memchr(value, ',', numeric_length)) {
        return report_read_error(&source);
    }
    if (value[strspn(value, "0123456789")] == '\0' && strtoull(value, NULL, 10) > 2) {
        return saw_fail_param(node, param,
                              "`%s` takes the values, not their count: name a file or list them "
                              "(for a single value, write %s.0)",
                              param, value);
    }
    return parse_text(&source, value, taps);
}

int saw_pad_taps(saw_node *node, saw_taps running, double delay, saw_taps *taps) {
    if (taps->count > running.count) {
        return saw_fail(node,
                        "the new filter has %zu taps, but a running filter keeps its length of "
                        "%zu: restart with the longest filter",
                        taps->count, running.count);
    }
    const size_t size = taps->is_complex ? sizeof(saw_cf32) : sizeof(float);
    char *values = saw_alloc(node, running.count, size);
    if (!values) {
        return -1;
    }
    const double missing_delay = fmax(0, round(delay - saw_get_group_delay(*taps)));
    const size_t leading_zero_count =
        (size_t)fmin(missing_delay, (double)(running.count - taps->count));
    memcpy(values + leading_zero_count * size, taps->values, taps->count * size);
    *taps = (saw_taps){values, running.count, taps->is_complex};
    return 0;
}

int saw_reject_design_params(const saw_setup *setup, const char *const *design_params) {
    saw_node *node = setup->node;
    if (setup->change.param && strcmp(setup->change.param, "taps") == 0) {
        return 0; // a live change overrides the design parameters, which cannot be unset
    }
    for (; *design_params; design_params++) {
        if (saw_is_param_set(node, *design_params)) {
            return saw_fail_param(
                node, *design_params,
                "`%s` applies only to a designed filter, but taps are given: remove it or `taps`",
                *design_params);
        }
    }
    return 0;
}
