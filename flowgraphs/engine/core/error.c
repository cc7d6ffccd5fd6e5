#include "flowgraphs/engine/core/error.h"

#include <internal/clock.h>
#include <string.h>
#include <sys/eventfd.h>

// Sinks time out shortly before the documented limit of 2 s.
#define STOP_TIMEOUT_NS 1800000000

const saw_setting *saw_find_setting(const saw_setting *settings, const char *param) {
    while (settings && strcmp(settings->param, param) != 0) {
        settings = settings->next;
    }
    return settings;
}

// Messages ----------------------------------------------------------------------------------------

// A label is stored under "block.param", and under ".param" for the messages of other blocks.
void saw_graph_set_label(saw_graph *graph, const char *name, const char *param, const char *label) {
    char *general_key = g_strconcat(".", param, NULL);
    if (name) {
        g_hash_table_insert(graph->param_labels, g_strconcat(name, general_key, NULL),
                            g_strdup(label));
    }
    if (g_hash_table_contains(graph->param_labels, general_key)) {
        g_free(general_key);
    } else {
        g_hash_table_insert(graph->param_labels, general_key, g_strdup(label));
    }
}

static const char *find_label(const saw_graph *graph, const char *name, const char *param) {
    g_autofree char *key = g_strconcat(name ? name : "", ".", param, NULL);
    const char *label = g_hash_table_lookup(graph->param_labels, key);
    return label ? label
                 : g_hash_table_lookup(graph->param_labels, key + (name ? strlen(name) : 0));
}

// Returns one line, with each `param` that has a label replaced by it. The caller frees it.
static char *format_message(const saw_graph *graph, saw_location location, const char *name,
                            const char *format, va_list arguments) {
    GString *line = g_string_new(NULL);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    g_auto(GStrv) parts = g_strsplit(message, "`", -1);
    for (size_t i = 0; parts[i]; i++) {
        const bool is_quoted = i % 2 && parts[i + 1];
        const char *label = is_quoted ? find_label(graph, name, parts[i]) : NULL;
        g_string_append_printf(line,
                               label || i % 2 == 0 ? "%s"
                               : is_quoted         ? "`%s`"
                                                   : "`%s",
                               label ? label : parts[i]);
    }
    const bool has_location = location.text && *location.text;
    if (name && !(has_location && location.is_argument)) {
        g_string_prepend(g_string_prepend(line, ": "), name);
    }
    // A message that starts with the argument's label already names the location.
    g_autofree char *argument = g_strconcat(has_location ? location.text : "", " ", NULL);
    if (has_location && !(location.is_argument && g_str_has_prefix(line->str, argument))) {
        g_autofree char *prefix = g_strdup_printf("%.400s: ", location.text);
        g_string_prepend(line, prefix);
    }
    for (char *character = line->str; *character; character++) {
        if (g_ascii_iscntrl(*character)) {
            *character = *character == '\n' ? ' ' : '?';
        }
    }
    return g_string_free(line, false);
}

int saw_record_error(saw_graph *graph, saw_location location, const char *name, const char *format,
                     va_list arguments) {
    pthread_mutex_lock(&graph->context_mutex);
    if (graph->status == SAW_OK) {
        g_autofree char *line = format_message(graph, location, name, format, arguments);
        g_strlcpy(graph->error, line, sizeof graph->error);
        graph->status = graph->has_started ? SAW_FAILED : SAW_REFUSED;
    }
    pthread_mutex_unlock(&graph->context_mutex);
    saw_graph_stop(graph);
    return -1;
}

int saw_fail_at(saw_graph *graph, saw_location location, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    saw_record_error(graph, location, NULL, format, arguments);
    va_end(arguments);
    return -1;
}

saw_status saw_graph_refuse(saw_graph *graph, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    saw_record_error(graph, graph->location, NULL, format, arguments);
    va_end(arguments);
    return graph->status;
}

int saw_fail(saw_node *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    saw_record_error(node->graph, node->location, node->name, format, arguments);
    va_end(arguments);
    return -1;
}

int saw_fail_param(saw_node *node, const char *param, const char *format, ...) {
    const saw_setting *setting = saw_find_setting(node->settings, param);
    va_list arguments;
    va_start(arguments, format);
    saw_record_error(node->graph, setting ? setting->location : node->location, node->name, format,
                     arguments);
    va_end(arguments);
    return -1;
}

// If the block recorded an error, that one came first and is kept.
int saw_check_call(saw_node *node, int result) {
    if (result != 0) {
        saw_fail(node, "the block failed without an error message");
    }
    return node->graph->status == SAW_OK ? 0 : -1;
}

const char *saw_graph_error(const saw_graph *graph) {
    return graph->status == SAW_OK ? "" : graph->error;
}

void saw_graph_set_log_handler(saw_graph *graph, saw_log_handler *handler, void *context) {
    graph->log_handler = handler;
    graph->log_context = context;
}

void saw_log(saw_node *node, saw_log_level level, const char *format, ...) {
    const saw_graph *graph = node->graph;
    const char *name = level == SAW_LOG_PLAN ? NULL : node->name;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = format_message(graph, SAW_NO_LOCATION, name, format, arguments);
    va_end(arguments);
    if (level == SAW_LOG_PLAN) {
        char *previous = node->plan_description;
        node->plan_description =
            g_strjoin("; ", previous ? previous : line, previous ? line : NULL, NULL);
        g_free(previous);
    } else if (graph->log_handler) {
        graph->log_handler(graph->log_context, level, line);
    } else if (graph->options.on_note) {
        graph->options.on_note(graph->options.note_context, line);
    }
}

// Stopping ----------------------------------------------------------------------------------------

static int64_t get_monotonic_ns(void) {
    return (int64_t)(saw_get_monotonic_time() * 1e9);
}

void saw_graph_stop(saw_graph *graph) {
    int64_t unset = 0;
    if (atomic_compare_exchange_strong(&graph->stop_time_ns, &unset, get_monotonic_ns())) {
        eventfd_write(graph->stop_descriptor, 1);
    }
}

int saw_get_stop_descriptor(const saw_node *node) {
    return node->graph->stop_descriptor;
}

bool saw_is_stopping(const saw_node *node) {
    return node->graph->stop_time_ns != 0;
}

bool saw_is_stop_deadline_expired(const saw_node *node) {
    return node->graph->status != SAW_OK ||
           (saw_is_stopping(node) &&
            get_monotonic_ns() - node->graph->stop_time_ns > STOP_TIMEOUT_NS);
}
