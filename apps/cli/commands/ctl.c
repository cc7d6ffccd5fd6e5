// bandsaw ctl
#include "apps/cli/command.h"

#include <stdlib.h>
#include <string.h>

#define USAGE "ADDRESS (get [BLOCK[.PARAM]] | set BLOCK.PARAM VALUE | stats | stop)"

static const saw_flag_group request_flags = {
    .title = "Request",
    .flags = (const saw_flag[]){{"json", NULL, "Print the reply as JSON"}, {0}},
    .block_types = "control_client",
    .hidden_params = "address request",
};

static bool is_valid_request(const char *command, size_t operand_count) {
    if (!strcmp(command, "get")) {
        return operand_count <= 1;
    }
    return !strcmp(command, "set") ? operand_count == 2
                                   : !operand_count && saw_has_word("stats stop", command);
}

static size_t pull_reply(void *buffer, size_t size, void *graph) {
    return (size_t)saw_graph_pull(graph, "reply", buffer, size);
}

static json_t *send_request(saw_job *job, const char *request) {
    saw_add_block(job, "ctl", "control_client", &request_flags);
    saw_graph_set_label(job->graph, "ctl", "address", "ADDRESS");
    saw_graph_set(job->graph, "ctl", "address", job->operands[0]);
    saw_graph_set(job->graph, "ctl", "request", request);
    saw_graph_add(job->graph, "reply", "app_sink");
    saw_graph_connect(job->graph, "ctl -> reply");
    return json_load_callback(pull_reply, job->graph, 0, NULL);
}

static void print_value(const char *name, const json_t *value, bool is_live) {
    char *number = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    const char *text = json_is_string(value) ? json_string_value(value) : number ? number : "";
    text = json_is_null(value) ? "-" : text;
    if (name) {
        saw_print_line(stdout, "%c %-32s %s", is_live ? '*' : ' ', name, text);
    } else {
        saw_print_line(stdout, "%s", text);
    }
    free(number);
}

static bool contains_name(const json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (json_is_string(json_array_get(names, i)) &&
            !strcmp(json_string_value(json_array_get(names, i)), name)) {
            return true;
        }
    }
    return false;
}

static saw_status print_reply(json_t *reply) {
    if (json_object_get(reply, "stats")) {
        return saw_print_json(json_incref(json_object_get(reply, "stats")));
    }
    if (json_object_get(reply, "value")) {
        print_value(NULL, json_object_get(reply, "value"), false);
    }
    if (json_object_get(reply, "sample")) {
        saw_print_line(stdout, "from sample %" JSON_INTEGER_FORMAT,
                       json_integer_value(json_object_get(reply, "sample")));
    }
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(reply, "values"), name, value) {
        const bool is_live = contains_name(json_object_get(reply, "live"), name);
        if (is_live || !json_is_null(value)) {
            print_value(name, value, is_live);
        }
    }
    return SAW_OK;
}

static saw_status run_ctl(saw_job *job) {
    const char *const *words = job->operands + 1;
    if (!is_valid_request(words[0], job->operand_count - 2)) {
        return saw_report_error(
            "'%s' is not a request, or has the wrong number of operands: bandsaw ctl " USAGE,
            words[0]);
    }
    json_t *fields = json_pack("{ss ss* ss*}", "command", words[0], "name", words[1], "value",
                               words[1] ? words[2] : NULL);
    char *request = json_dumps(fields, JSON_COMPACT);
    json_decref(fields);
    if (!request) {
        return saw_report_error("the request is not UTF-8 text");
    }
    json_t *reply = send_request(job, request);
    free(request);
    saw_status status = saw_graph_plan(job->graph); // returns the graph's recorded error
    if (status == SAW_OK && !json_is_true(json_object_get(reply, "ok"))) {
        const char *error_message = saw_get_json_string(reply, "error");
        status = saw_report_error("%s", *error_message ? error_message
                                                       : "the reply is not from a control socket");
    } else if (status == SAW_OK) {
        status =
            saw_get_flag(job, "json") ? saw_print_json(json_incref(reply)) : print_reply(reply);
    }
    json_decref(reply);
    return status;
}

const saw_command saw_ctl_command = {
    .name = "ctl",
    .usage = USAGE,
    .summary = "Read or change a graph that runs with --control",
    .details = "`get` alone lists every parameter, with a * on those that `set` can change.",
    .min_operand_count = 2,
    .max_operand_count = 4,
    .groups = {&request_flags},
    .run = run_ctl,
};
