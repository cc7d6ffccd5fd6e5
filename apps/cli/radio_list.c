// The radios that `bandsaw info soapy:` lists.
#include "apps/cli/radio_list.h"

#include <stdlib.h>
#include <string.h>

static size_t pull_bytes(void *buffer, size_t capacity, void *graph) {
    return (size_t)saw_graph_pull(graph, "list", buffer, capacity);
}

json_t *saw_list_radios(saw_graph *graph, const char *arguments) {
    saw_graph_add(graph, "input", "soapy_inventory");
    if (*arguments) {
        saw_graph_set(graph, "input", "args", arguments);
    }
    saw_graph_add(graph, "list", "app_sink");
    saw_graph_connect(graph, "input -> list");
    return saw_graph_start(graph) == SAW_OK ? json_load_callback(pull_bytes, graph, 0, NULL) : NULL;
}

// Writes [minimum, maximum]. Frequencies get a prefix, as on the command line.
static void write_range(FILE *stream, const json_t *range) {
    const double minimum = json_number_value(json_array_get(range, 0));
    const double maximum = json_number_value(json_array_get(range, 1));
    fputs(saw_format_number(minimum).text, stream);
    if (maximum > minimum) {
        fprintf(stream, " to %s", saw_format_number(maximum).text);
    }
}

// Writes strings or ranges.
static void write_list(FILE *stream, const json_t *array, const char *separator) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        fputs(i ? separator : "", stream);
        if (json_is_string(item)) {
            fputs(json_string_value(item), stream);
        } else {
            write_range(stream, item);
        }
    }
}

static void write_values(FILE *stream, const json_t *array) {
    write_list(stream, array, ", ");
}

static void write_gain(FILE *stream, const json_t *radio) {
    write_range(stream, json_object_get(radio, "gain"));
    fputs(json_is_true(json_object_get(radio, "automatic_gain")) ? " dB, or auto" : " dB", stream);
    const char *name, *separator = "; stages ";
    json_t *range;
    json_object_foreach(json_object_get(radio, "gain_stages"), name, range) {
        fprintf(stream, "%s%s ", separator, name);
        write_range(stream, range);
        separator = ", ";
    }
}

static void write_setting(FILE *stream, const json_t *setting) {
    const json_t *options = json_object_get(setting, "options");
    const char *type = saw_get_json_string(setting, "type");
    const char *default_value = saw_get_json_string(setting, "default");
    fprintf(stream, "%s=", saw_get_json_string(setting, "key"));
    write_list(stream, options, "|");
    fputs(json_array_size(options) ? "" : strcmp(type, "boolean") ? type : "true|false", stream);
    if (*default_value) {
        fprintf(stream, " (default %s)", default_value);
    }
    fprintf(stream, ": %s", saw_get_json_string(setting, "description"));
}

// Prints nothing for an empty array. A device's text goes through saw_print_line, which escapes it.
static void print_row(const char *title, void (*write)(FILE *, const json_t *),
                      const json_t *value) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (stream) {
        write(stream, value);
        if (fclose(stream) == 0 && size) {
            saw_print_line(stdout, "  %-12s%s", title, text);
        }
    }
    free(text);
}

static void print_radio(const json_t *radio) {
    saw_print_line(stdout, "%s", saw_get_json_string(radio, "input"));
    saw_print_line(stdout, "  %-12s%s", "label", saw_get_json_string(radio, "label"));
    if (json_object_get(radio, "error")) {
        saw_print_line(stdout, "  %-12s%s", "error", saw_get_json_string(radio, "error"));
        return;
    }
    printf("  %-12s%.0f\n", "receivers", saw_get_json_number(radio, "receivers"));
    print_row("rate", write_values, json_object_get(radio, "rates"));
    print_row("freq", write_values, json_object_get(radio, "frequencies"));
    print_row("bandwidth", write_values, json_object_get(radio, "bandwidths"));
    print_row("gain", write_gain, radio);
    print_row("antenna", write_values, json_object_get(radio, "antennas"));
    const json_t *settings = json_object_get(radio, "settings");
    for (size_t i = 0; i < json_array_size(settings); i++) {
        print_row(i ? "" : "settings", write_setting, json_array_get(settings, i));
    }
}

void saw_print_radios(const json_t *radios) {
    for (size_t i = 0; i < json_array_size(radios); i++) {
        fputs(i ? "\n" : "", stdout);
        print_radio(json_array_get(radios, i));
    }
}
