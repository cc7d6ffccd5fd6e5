// Terminal output. Control characters from files or the network are escaped.
#include "apps/cli/command.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

// These are guarded by the lock of stderr.
static bool is_progress_shown, are_warnings_flushed;
static GPtrArray *deferred_warnings;

static void write_escaped_text(FILE *stream, const char *text) {
    while (*text) {
        wchar_t character;
        mbstate_t state = {0};
        const size_t length = mbrtowc(&character, text, strnlen(text, MB_CUR_MAX), &state);
        if (length <= MB_CUR_MAX && iswprint((wint_t)character)) {
            fprintf(stream, "%.*s", (int)length, text);
            text += length;
        } else {
            fprintf(stream, "\\x%02x", (unsigned char)*text++);
        }
    }
}

static void print_line(FILE *stream, const char *prefix, const char *format, va_list arguments) {
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    flockfile(stream);
    if (stream == stderr) {
        saw_show_progress(NULL);
    }
    fputs(prefix, stream);
    write_escaped_text(stream, line ? line : format);
    fputc('\n', stream);
    funlockfile(stream);
}

void saw_print_line(FILE *stream, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stream, "", format, arguments);
    va_end(arguments);
}

saw_status saw_report_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "bandsaw: ", format, arguments);
    va_end(arguments);
    return SAW_REFUSED;
}

saw_status saw_print_json(json_t *json) {
    // main() detects a write error when it flushes the stream.
    const bool is_printed = json_dumpf(json, stdout, SAW_JSON_STYLE) == 0;
    json_decref(json);
    if (!is_printed && !ferror(stdout)) {
        return saw_report_error("out of memory");
    }
    putchar('\n');
    return SAW_OK;
}

void saw_show_progress(const char *line) {
    flockfile(stderr);
    if (line || is_progress_shown) {
        // Disables line wrapping, so that the next carriage return reaches the start of the line.
        fprintf(stderr, "\r\033[?7l%s\033[K\033[?7h", line ? line : "");
        fflush(stderr);
    }
    is_progress_shown = line != NULL;
    funlockfile(stderr);
}

void saw_print_log_message(void *context, saw_log_level level, const char *line) {
    (void)context;
    flockfile(stderr);
    // A status line, such as a wait for a peer, is useful only while it is current.
    if (are_warnings_flushed || level == SAW_LOG_STATUS) {
        saw_print_line(stderr, "bandsaw: %s", line);
    } else {
        if (!deferred_warnings) {
            deferred_warnings = g_ptr_array_new_with_free_func(g_free);
        }
        g_ptr_array_add(deferred_warnings, g_strdup(line));
    }
    funlockfile(stderr);
}

void saw_flush_warnings(bool should_print) {
    flockfile(stderr);
    are_warnings_flushed = true;
    for (size_t i = 0; should_print && deferred_warnings && i < deferred_warnings->len; i++) {
        saw_print_line(stderr, "bandsaw: %s", (const char *)deferred_warnings->pdata[i]);
    }
    g_clear_pointer(&deferred_warnings, g_ptr_array_unref);
    funlockfile(stderr);
}

saw_label saw_format_quantity(double value, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    size_t prefix = 0;
    for (; value >= 999.5 && prefix + 1 < G_N_ELEMENTS(prefixes); prefix++) {
        value /= 1000;
    }
    saw_label label;
    snprintf(label.text, sizeof label.text, "%.3g %s%s", value, prefixes[prefix], unit);
    return label;
}

void saw_append_item(GString *list, const char *separator, const char *text) {
    g_string_append_printf(list, "%s%s", list->len ? separator : "", text);
}

char *saw_format_axes(const json_t *axes) {
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(axes); i++) {
        const json_t *axis = json_array_get(axes, i);
        saw_append_item(text, " ", saw_get_json_string(axis, "name"));
        g_string_append_printf(text, "=%.0f", saw_get_json_number(axis, "size"));
    }
    return g_string_free(text, false);
}

const char *saw_get_json_string(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double saw_get_json_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

json_t *saw_take_json(char *text) {
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return json;
}
