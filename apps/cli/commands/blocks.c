// bandsaw blocks
#include "apps/cli/command.h"

static const char *const kind_names[] = {
    [SAW_PARAM_INTEGER] = "integer", [SAW_PARAM_NUMBER] = "number", [SAW_PARAM_BOOL] = "switch",
    [SAW_PARAM_CHOICE] = "choice",   [SAW_PARAM_TYPE] = "format",   [SAW_PARAM_STRING] = "text",
    [SAW_PARAM_PATH] = "path",       [SAW_PARAM_SECONDS] = "time",
};

static bool has_range(const saw_param *param) {
    return param->min != 0 || param->max != 0;
}

static json_t *build_ports_json(const char *const *ports) {
    json_t *names = json_array();
    for (size_t i = 0; i < SAW_MAX_PORT_NAMES && ports[i]; i++) {
        json_array_append_new(names, json_string(ports[i]));
    }
    return names;
}

static json_t *build_choices_json(const char *choices) {
    json_t *names = json_array();
    g_auto(GStrv) words = g_strsplit(choices, "|", -1);
    for (char **word = words; *word; word++) {
        json_array_append_new(names, json_string(*word));
    }
    return names;
}

static json_t *build_param_json(const saw_param *param) {
    return json_pack("{ss ss ss? sb sb ss* so* so* so*}", "name", param->name, "kind",
                     kind_names[param->kind], "help", param->help, "required", param->required,
                     "live", param->live, "default", param->default_value, "min",
                     has_range(param) ? json_real(param->min) : NULL, "max",
                     has_range(param) ? json_real(param->max) : NULL, "choices",
                     param->choices ? build_choices_json(param->choices) : NULL);
}

static json_t *build_block_json(const saw_block *block) {
    json_t *params = json_array();
    for (const saw_param *param = block->params; param && param->name; param++) {
        json_array_append_new(params, build_param_json(param));
    }
    return json_pack(
        "{ss ss? so sI sb so sb sb so}", "type", block->type, "help", block->help, "inputs",
        build_ports_json(block->inputs), "optional_inputs", (json_int_t)block->optional_input_count,
        "variadic_inputs", block->variadic_inputs, "outputs", build_ports_json(block->outputs),
        "variadic_outputs", block->variadic_outputs, "gpu", block->runs_on_gpu, "params", params);
}

static void print_param(const saw_param *param) {
    char range[96] = "";
    if (has_range(param) && param->max >= 1e15) {
        snprintf(range, sizeof range, ", %.10g or more", param->min);
    } else if (has_range(param)) {
        snprintf(range, sizeof range, ", %.10g to %.10g", param->min, param->max);
    }
    saw_print_line(
        stdout, "    %-17s %s [%s%s%s%s%s%s]", param->name, param->help ? param->help : "",
        param->choices ? param->choices : kind_names[param->kind], param->min > -1e15 ? range : "",
        param->required ? ", required" : "", param->default_value ? ", default " : "",
        param->default_value ? param->default_value : "", param->live ? ", live" : "");
}

static void print_ports(const char *title, const char *const *ports, bool is_variadic) {
    for (size_t i = 0; i < SAW_MAX_PORT_NAMES && ports[i]; i++) {
        if (is_variadic && (i + 1 == SAW_MAX_PORT_NAMES || !ports[i + 1])) {
            g_autofree char *names = g_strdup_printf("%s0, .%s1, ...", ports[i], ports[i]);
            saw_print_line(stdout, "    .%-16s %s ports, any number", names, title);
        } else if (ports[1]) { // a single port is connected without its name
            saw_print_line(stdout, "    .%-16s %s port", ports[i], title);
        }
    }
}

static void print_block(const saw_block *block) {
    saw_print_line(stdout, "%s (%s): %s", block->type, block->runs_on_gpu ? "CPU, GPU" : "CPU",
                   block->help ? block->help : "");
    print_ports("Input", block->inputs, block->variadic_inputs);
    print_ports("Output", block->outputs, block->variadic_outputs);
    for (const saw_param *param = block->params; param && param->name; param++) {
        print_param(param);
    }
}

static saw_status list_blocks(saw_job *job) {
    const bool is_json = saw_get_flag(job, "json");
    const char *type = job->operands[0];
    const saw_block *selected_block = type ? saw_find_block(job, type) : NULL;
    if (type && (!selected_block || selected_block->internal)) {
        return saw_report_error("unknown block type '%s'; `bandsaw blocks` lists the types", type);
    }

    json_t *list = is_json ? json_array() : NULL;
    size_t printed_count = 0;
    for (const saw_block *const *block = job->block_types; *block; block++) {
        if ((*block)->internal || (selected_block && *block != selected_block)) {
            continue;
        }
        if (is_json) {
            json_array_append_new(list, build_block_json(*block));
            continue;
        }
        if (printed_count++) {
            putchar('\n');
        }
        print_block(*block);
    }
    return is_json ? saw_print_json(list) : SAW_OK;
}

static const saw_flag_group blocks_flags = {
    .title = "Output",
    .flags = (const saw_flag[]){{"json", NULL, "Print a JSON list"}, {0}},
};

const saw_command saw_blocks_command = {
    .name = "blocks",
    .usage = "[TYPE]",
    .summary = "List the blocks with their parameters, plugins included",
    .max_operand_count = 1,
    .groups = {&blocks_flags},
    .run = list_blocks,
};
