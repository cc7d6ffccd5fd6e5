#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/core/arena.h"

#include <string.h>

#define MAX_EXACT_INTEGER 9007199254740992.0

const saw_param *saw_find_param(const saw_block *block, const char *name) {
    for (const saw_param *param = block->params; param && param->name; param++) {
        if (strcmp(param->name, name) == 0) {
            return param;
        }
    }
    return NULL;
}

bool saw_is_param_set(const saw_node *node, const char *param) {
    return saw_find_setting(node->settings, param) != NULL;
}

bool saw_parse_device(const char *text, int *device) {
    if (g_ascii_strcasecmp(text, "auto") == 0 || g_ascii_strcasecmp(text, "cpu") == 0) {
        *device = g_ascii_strcasecmp(text, "cpu") == 0 ? SAW_ON_CPU : SAW_ANY_DEVICE;
        return true;
    }
    guint64 index = 0;
    const bool is_valid =
        g_ascii_strcasecmp(text, "cuda") == 0 ||
        (g_ascii_strncasecmp(text, "cuda:", 5) == 0 &&
         g_ascii_string_to_unsigned(text + 5, 10, 0, SAW_MAX_GPUS - 1, &index, NULL));
    *device = (int)index;
    return is_valid;
}

// Returns the index of `word` in "one|two|three", or -1.
static int find_choice(const char *choices, const char *word) {
    for (int index = 0; *choices; index++) {
        const size_t length = strcspn(choices, "|");
        if (strlen(word) == length && g_ascii_strncasecmp(choices, word, length) == 0) {
            return index;
        }
        choices += length + (choices[length] == '|');
    }
    return -1;
}

typedef union param_value {
    int64_t integer;
    double number;
    bool flag;
    int choice;
    saw_type type;
    const char *text;
} param_value;

SAW_PRINTF(3)
static int reject_value(saw_graph *graph, const saw_setting *setting, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    saw_record_error(graph, setting->location, setting->param, format, arguments);
    va_end(arguments);
    return -1;
}

static int read_number(saw_graph *graph, const saw_param *param, const saw_setting *setting,
                       double *number) {
    if (param->kind == SAW_PARAM_SECONDS && !saw_parse_seconds(setting->value, number)) {
        return reject_value(graph, setting,
                            "'%.80s' is not a time; write it like 2.5, 250ms, 90s, 5min or 2h",
                            setting->value);
    }
    if (param->kind != SAW_PARAM_SECONDS && !saw_parse_ratio(setting->value, number)) {
        return reject_value(graph, setting,
                            "'%.80s' is not a number; write it like 1024, 12.5k or 2.4e6",
                            setting->value);
    }
    if ((param->min != 0 || param->max != 0) && (*number < param->min || *number > param->max)) {
        return reject_value(graph, setting, "%.80s is out of range; specify %.10g to %.10g",
                            setting->value, param->min, param->max);
    }
    if (param->kind == SAW_PARAM_INTEGER &&
        (*number != floor(*number) || fabs(*number) > MAX_EXACT_INTEGER)) {
        return reject_value(graph, setting, "%.80s is not an integer up to 2^53", setting->value);
    }
    return 0;
}

// No shell expands ~ in a flowgraph file or within an argument, and a sink would create a directory
// of that name.
static const char *expand_home(saw_graph *graph, const char *path) {
    const char *home = g_getenv("HOME");
    return home && strncmp(path, "~/", 2) == 0 ? saw_graph_format(graph, "%s%s", home, path + 1)
                                               : path;
}

// Returns the size of the field that `result` holds a value for, or 0 after an error.
static size_t read_value(saw_graph *graph, const saw_param *param, const saw_setting *setting,
                         param_value *result) {
    const char *expected = NULL;
    switch (param->kind) {
    case SAW_PARAM_INTEGER:
    case SAW_PARAM_NUMBER:
    case SAW_PARAM_SECONDS:
        if (read_number(graph, param, setting, &result->number) != 0) {
            return 0;
        }
        if (param->kind == SAW_PARAM_INTEGER) {
            result->integer = (int64_t)result->number;
        }
        return sizeof result->number;
    case SAW_PARAM_BOOL: {
        const int choice = find_choice("false|true|no|yes|off|on|0|1", setting->value);
        result->flag = choice % 2 == 1;
        if (choice >= 0) {
            return sizeof result->flag;
        }
        expected = "true|false";
        break;
    }
    case SAW_PARAM_CHOICE:
        result->choice = find_choice(param->choices, setting->value);
        if (result->choice >= 0) {
            return sizeof result->choice;
        }
        expected = param->choices;
        break;
    case SAW_PARAM_TYPE:
        result->type = saw_parse_type(setting->value);
        if (result->type != SAW_NO_TYPE) {
            return sizeof result->type;
        }
        expected = "cu8|cs8|cs16|cf32|s16|f32, or a SigMF datatype such as ci16_le";
        break;
    case SAW_PARAM_STRING:
    case SAW_PARAM_PATH:
        result->text =
            param->kind == SAW_PARAM_PATH ? expand_home(graph, setting->value) : setting->value;
        if (*setting->value) {
            return result->text ? sizeof result->text : 0;
        }
        saw_fail_at(graph, setting->location, "%s is empty; specify a value", param->name);
        return 0;
    }
    reject_value(graph, setting, "'%.80s' is not one of %s", setting->value, expected);
    return 0;
}

static int reject_unknown_param(saw_graph *graph, const saw_block *block,
                                const saw_setting *setting) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (const saw_param *param = block->params; param && param->name; param++) {
        g_string_append_printf(names, "%s, ", param->name);
    }
    return saw_fail_at(graph, setting->location, "%s has no parameter '%.80s'; it takes %sdevice",
                       block->type, setting->param, names->str);
}

static int check_setting(saw_graph *graph, const saw_block *block, const saw_setting *setting) {
    param_value unused;
    if (strcmp(setting->param, "device") == 0) {
        return saw_parse_device(setting->value, &unused.choice)
                   ? 0
                   : saw_fail_at(graph, setting->location,
                                 "device: '%.80s' is not one of auto|cpu|cuda|cuda:N",
                                 setting->value);
    }
    const saw_param *param = saw_find_param(block, setting->param);
    if (!param) {
        return reject_unknown_param(graph, block, setting);
    }
    return read_value(graph, param, setting, &unused) ? 0 : -1;
}

int saw_add_setting(saw_graph *graph, const saw_block *block, saw_setting **settings,
                    saw_setting setting) {
    if (saw_find_setting(*settings, setting.param)) {
        return saw_fail_at(graph, setting.location, "%s is specified twice; keep one",
                           setting.param);
    }
    saw_setting *copy = saw_graph_alloc(graph, 1, sizeof *copy);
    setting.param = saw_graph_format(graph, "%s", setting.param);
    setting.value = saw_graph_format(graph, "%s", setting.value);
    if (!copy || !setting.param || !setting.value || check_setting(graph, block, &setting) != 0) {
        return -1;
    }
    while (*settings) {
        settings = &(*settings)->next;
    }
    *copy = setting;
    *settings = copy;
    return 0;
}

int saw_apply_settings(saw_node *node) {
    node->state = saw_alloc(node, 1, node->block->state_size);
    if (!node->state) {
        return -1;
    }
    for (const saw_param *param = node->block->params; param && param->name; param++) {
        const saw_setting default_setting = {param->name, param->default_value, node->location};
        const saw_setting *setting = saw_find_setting(node->settings, param->name);
        if (!setting && param->required) {
            return saw_fail(node, "%s needs `%s`: %s", node->block->type, param->name, param->help);
        }
        if (setting || param->default_value) {
            param_value result;
            const size_t size =
                read_value(node->graph, param, setting ? setting : &default_setting, &result);
            if (size == 0) {
                return -1;
            }
            memcpy((char *)node->state + param->offset, &result, size);
        }
    }
    return 0;
}
