// bandsaw plan
#include "apps/cli/command.h"

#include <string.h>

static const json_t *get_item(const json_t *object, const char *key, size_t index) {
    return json_array_get(json_object_get(object, key), index);
}

static const json_t *get_edge(const json_t *plan, const json_t *index) {
    return get_item(plan, "edges", (size_t)json_integer_value(index));
}

// Returns "channelizer", or "fft + multiply + ifft" for fused blocks. The caller frees it.
static char *format_types(const json_t *node) {
    GString *types = g_string_new(NULL);
    const json_t *block;
    for (size_t i = 0; (block = get_item(node, "blocks", i)); i++) {
        saw_append_item(types, " + ", saw_get_json_string(block, "type"));
    }
    if (!types->len) {
        g_string_append(types, saw_get_json_string(node, "kind"));
    }
    return g_string_free(types, false);
}

// A node that the planner inserts for a block has the block's name, so its type is appended.
static void append_node_name(GString *names, const json_t *plan, const json_t *node) {
    const char *name = saw_get_json_string(node, "name");
    saw_append_item(names, ", ", name);
    const json_t *other;
    for (size_t i = 0; (other = get_item(plan, "nodes", i)); i++) {
        if (other != node && !strcmp(saw_get_json_string(other, "name"), name)) {
            g_autofree char *types = format_types(node);
            saw_append_item(names, "/", types);
            break;
        }
    }
}

static GString *describe_stream(const json_t *edge) {
    GString *text = g_string_new(NULL);
    g_autofree char *axes = saw_format_axes(json_object_get(edge, "axes"));
    g_string_printf(text, *axes ? "%.0f x %s at %s/s, axes %s" : "%.0f x %s at %s/s",
                    saw_get_json_number(edge, "width"), saw_get_json_string(edge, "format"),
                    saw_format_number(saw_get_json_number(edge, "rate")).text, axes);
    return text;
}

// Returns the index of the first node from `start` that reads the edge, or the node count.
static size_t find_next_reader(const json_t *plan, const json_t *edge_index, size_t start) {
    const json_t *node, *input;
    for (; (node = get_item(plan, "nodes", start)); start++) {
        for (size_t port = 0; (input = get_item(node, "inputs", port)); port++) {
            if (json_equal(input, edge_index)) {
                return start;
            }
        }
    }
    return start;
}

static void print_edge(const json_t *plan, const json_t *index) {
    const json_t *edge = get_edge(plan, index), *reader;
    g_autoptr(GString) readers = g_string_new(NULL);
    for (size_t i = 0; (reader = get_item(plan, "nodes", i = find_next_reader(plan, index, i)));
         i++) {
        append_node_name(readers, plan, reader);
    }
    g_autoptr(GString) stream = describe_stream(edge);
    if (json_is_number(json_object_get(edge, "frames"))) {
        g_string_append_printf(stream, ", %.0f frames", saw_get_json_number(edge, "frames"));
    }
    if (saw_get_json_number(edge, "tile") > 1) {
        g_string_append_printf(stream, ", tiles of %.0f", saw_get_json_number(edge, "tile"));
    }
    saw_print_line(stdout, "    -> %s: %s, %s of %s memory", readers->str, stream->str,
                   saw_format_quantity(saw_get_json_number(edge, "bytes"), "B").text,
                   saw_get_json_string(edge, "memory"));
}

static void print_text(const json_t *plan) {
    const json_t *node, *output;
    for (size_t i = 0; (node = get_item(plan, "nodes", i)); i++) {
        g_autofree char *types = format_types(node);
        saw_print_line(stdout, "%s: %s%s on %s, batches of %.0f", saw_get_json_string(node, "name"),
                       types, get_item(node, "blocks", 1) ? ", fused" : "",
                       saw_get_json_string(node, "device"), saw_get_json_number(node, "batch"));
        if (*saw_get_json_string(node, "how")) {
            saw_print_line(stdout, "    %s", saw_get_json_string(node, "how"));
        }
        for (size_t port = 0; (output = get_item(node, "outputs", port)); port++) {
            print_edge(plan, output);
        }
    }
    putchar('\n');
    saw_print_line(stdout, "device: %s, CPU threads: %.0f", saw_format_device(plan),
                   saw_get_json_number(plan, "threads"));
    saw_print_line(stdout, "uploads: %.0f, downloads: %.0f", saw_get_json_number(plan, "uploads"),
                   saw_get_json_number(plan, "downloads"));
    saw_print_line(stdout, "memory: %s on the host, %s on the GPU",
                   saw_format_quantity(saw_get_json_number(plan, "host_bytes"), "B").text,
                   saw_format_quantity(saw_get_json_number(plan, "device_bytes"), "B").text);
}

// Frees `text`, and returns a copy that is valid within a Graphviz string.
static GString *escape_dot_text(char *text) {
    GString *escaped = g_string_new(text);
    g_free(text);
    g_string_replace(escaped, "\\", "\\\\", 0);
    g_string_replace(escaped, "\"", "\\\"", 0);
    return escaped;
}

static void print_dot(const json_t *plan) {
    puts("digraph flowgraph {\n    rankdir=LR;\n    node [style=filled];");
    const json_t *node, *output;
    for (size_t i = 0; (node = get_item(plan, "nodes", i)); i++) {
        const char *device = saw_get_json_string(node, "device");
        g_autoptr(GString) name = escape_dot_text(g_strdup(saw_get_json_string(node, "name")));
        g_autoptr(GString) types = escape_dot_text(format_types(node));
        saw_print_line(stdout, "    n%zu [label=\"%s\\n%s\\n%s\", shape=%s, fillcolor=%s];", i,
                       name->str, types->str, device,
                       strcmp(saw_get_json_string(node, "kind"), "block") ? "ellipse" : "box",
                       strcmp(device, "cpu") ? "palegreen" : "white");
        for (size_t port = 0; (output = get_item(node, "outputs", port)); port++) {
            g_autoptr(GString) stream = describe_stream(get_edge(plan, output));
            for (size_t to = 0; get_item(plan, "nodes", to = find_next_reader(plan, output, to));
                 to++) {
                printf("    n%zu -> n%zu [label=\"%s\"];\n", i, to, stream->str);
            }
        }
    }
    puts("}");
}

static saw_status show_plan(saw_job *job) {
    const bool is_dot = saw_get_flag(job, "dot"), is_json = saw_get_flag(job, "json");
    if (is_dot && is_json) {
        return saw_report_error("--dot and --json are mutually exclusive; remove one");
    }
    saw_load_flowgraph(job);
    json_t *plan = saw_take_json(saw_graph_describe(job->graph));
    if (!plan) {
        return SAW_REFUSED;
    }
    if (is_json) {
        return saw_print_json(plan);
    }
    (is_dot ? print_dot : print_text)(plan);
    json_decref(plan);
    return SAW_OK;
}

static const saw_flag_group plan_flags = {
    .title = "Output",
    .flags =
        (const saw_flag[]){
            {"dot", NULL, "Print the plan for Graphviz"},
            {"json", NULL, "Print the plan as JSON"},
            {0},
        },
};

const saw_command saw_plan_command = {
    .name = "plan",
    .usage = "GRAPH.yaml [NAME=VALUE ...]",
    .summary = "Show a flowgraph's rates, axes, devices, fused kernels, transfers and memory",
    .details = "No output is written. With --capability it plans and compiles for that compute "
               "capability, and needs no GPU.",
    .min_operand_count = 1,
    .max_operand_count = SIZE_MAX,
    .groups = {&plan_flags, &saw_engine_flags},
    .is_dry_run = true,
    .run = show_plan,
};
