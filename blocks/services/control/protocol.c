#include "blocks/services/control/protocol.h"

#include <glib.h>
#include <jansson.h>
#include <string.h>

// JSON requires UTF-8, but a path may have any encoding, and a message may truncate a character.
static json_t *encode_string(const char *text) {
    g_autofree char *valid_text = g_utf8_make_valid(text, -1);
    return json_string(valid_text);
}

SAW_PRINTF(1) static json_t *build_error_reply(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return json_pack("{sb so}", "ok", false, "error", encode_string(message));
}

// Returns false unless `param` is numeric. Evaluates units and ratios, such as 250ms and 32/27.
static bool parse_numeric_param(const saw_param *param, const char *text, double *number) {
    if (param->kind != SAW_PARAM_INTEGER && param->kind != SAW_PARAM_NUMBER) {
        return param->kind == SAW_PARAM_SECONDS && saw_parse_seconds(text, number);
    }
    return saw_parse_ratio(text, number);
}

static json_t *get_param_value(saw_graph *graph, const char *block_name, const saw_param *param) {
    g_autofree char *text = saw_graph_get(graph, block_name, param->name, &(saw_answer){0});
    double number = 0;
    if (!text || !*text) {
        return json_null();
    }
    if (!parse_numeric_param(param, text, &number)) {
        return encode_string(text);
    }
    return number == floor(number) && fabs(number) <= 0x1p53 ? json_integer((json_int_t)number)
                                                             : json_real(number);
}

// `selector` is "" for all parameters, BLOCK for those of one block, or BLOCK.PARAM for one.
static json_t *handle_get(saw_graph *graph, const char *selector) {
    json_auto_t *values = json_object();
    json_auto_t *live_names = json_array();
    const saw_block *block = NULL;
    const char *block_name = NULL;
    bool has_selected_block = !*selector;
    for (size_t i = 0; (block_name = saw_graph_block(graph, i, &block)); i++) {
        const bool is_selected = !*selector || g_str_equal(selector, block_name);
        has_selected_block |= is_selected;
        for (const saw_param *param = block->params; param && param->name; param++) {
            g_autofree char *name = g_strconcat(block_name, ".", param->name, NULL);
            if (!is_selected && !g_str_equal(selector, name)) {
                continue;
            }
            json_object_set_new(values, name, get_param_value(graph, block_name, param));
            if (param->live) {
                json_array_append_new(live_names, json_string(name));
            }
        }
    }
    json_t *value = json_object_get(values, selector);
    if (value) {
        return json_pack("{sb sO}", "ok", true, "value", value);
    }
    return has_selected_block
               ? json_pack("{sb sO sO}", "ok", true, "values", values, "live", live_names)
               : build_error_reply("no such block or parameter: '%.80s'; `get` without a name "
                                   "lists all parameters",
                                   selector);
}

// Returns false unless `item` is a string, a number or a boolean.
static bool append_scalar(GString *text, const json_t *item) {
    if (json_is_string(item)) {
        g_string_append(text, json_string_value(item));
        return true;
    }
    g_autofree char *literal =
        json_is_number(item) || json_is_boolean(item) ? json_dumps(item, JSON_ENCODE_ANY) : NULL;
    return literal && g_string_append(text, literal);
}

// Writes `value` as in a flowgraph file, where a list is joined by commas.
static bool append_setting(GString *text, const json_t *value) {
    bool is_valid = json_is_array(value) || append_scalar(text, value);
    for (size_t i = 0; i < json_array_size(value) && is_valid; i++) {
        is_valid = append_scalar(g_string_append(text, i ? "," : ""), json_array_get(value, i));
    }
    return is_valid;
}

static json_t *handle_set(saw_graph *graph, const char *name, const json_t *value) {
    const char *dot = strchr(name, '.');
    if (!dot) {
        return build_error_reply("set: name '%.80s' does not have the form BLOCK.PARAM", name);
    }
    g_autoptr(GString) setting = g_string_new(NULL);
    if (!append_setting(setting, value)) {
        return build_error_reply(
            "set %.80s: value must be a string, a number, a boolean or a list of those", name);
    }
    g_autofree char *block_name = g_strndup(name, (size_t)(dot - name));
    saw_answer result;
    return saw_graph_change(graph, block_name, dot + 1, setting->str, &result) == SAW_OK
               ? json_pack("{sb sI}", "ok", true, "sample", (json_int_t)result.position)
               : build_error_reply("%s", result.refusal);
}

static json_t *handle_stats(saw_graph *graph) {
    g_autofree char *text = saw_graph_stats(graph);
    return json_pack("{sb so}", "ok", true, "stats", text ? json_loads(text, 0, NULL) : NULL);
}

static json_t *dispatch_request(saw_graph *graph, json_t *request) {
    const char *command = "", *name = "";
    json_t *value = NULL;
    if (!request || json_unpack(request, "{ss s?s s?o !}", "command", &command, "name", &name,
                                "value", &value)) {
        return build_error_reply("a request must be a JSON object with the string 'command', and "
                                 "optionally the string 'name' and a 'value'");
    }
    if (g_str_equal(command, "get")) {
        return handle_get(graph, name);
    }
    if (g_str_equal(command, "set")) {
        return handle_set(graph, name, value);
    }
    if (g_str_equal(command, "stats")) {
        return handle_stats(graph);
    }
    if (g_str_equal(command, "stop")) {
        saw_graph_stop(graph);
        return json_pack("{sb}", "ok", true);
    }
    return build_error_reply("command '%.80s' is not one of get|set|stats|stop", command);
}

char *saw_handle_control_request(saw_graph *graph, saw_bytes request) {
    json_auto_t *document =
        json_loadb((const char *)request.data, request.size, JSON_REJECT_DUPLICATES, NULL);
    json_auto_t *reply = dispatch_request(graph, document);
    return json_dumps(reply, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
}
