// Creates the nodes and edges of a graph's description, in topological order.
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/plan/plan.h"

#include <string.h>

// The inputs or the outputs of a block.
typedef struct port_list {
    const char *const *names;
    size_t name_count;
    bool is_variadic; // the last name repeats, with an index
} port_list;

static port_list get_ports(const saw_block *block, bool is_input) {
    port_list ports = {is_input ? block->inputs : block->outputs};
    while (ports.name_count < SAW_MAX_PORT_NAMES && ports.names[ports.name_count]) {
        ports.name_count++;
    }
    ports.is_variadic =
        ports.name_count && (is_input ? block->variadic_inputs : block->variadic_outputs);
    return ports;
}

static saw_label format_port(port_list ports, size_t port) {
    saw_label label;
    const size_t last = ports.name_count - 1;
    if (ports.is_variadic && port >= last) {
        g_snprintf(label.text, sizeof label.text, "%s%zu", ports.names[last], port - last);
    } else {
        g_strlcpy(label.text, ports.names[port], sizeof label.text);
    }
    return label;
}

// Returns -1 for an unknown `name`.
static int find_port(port_list ports, const char *name) {
    for (size_t port = 0; port < ports.name_count; port++) {
        if (strcmp(ports.names[port], name) == 0) {
            return (int)port;
        }
    }
    const size_t last = ports.name_count - 1;
    guint64 index;
    if (ports.is_variadic && g_str_has_prefix(name, ports.names[last]) &&
        g_ascii_string_to_unsigned(name + strlen(ports.names[last]), 10, 0,
                                   SAW_MAX_PORTS - 1 - last, &index, NULL)) {
        return (int)(last + index);
    }
    return -1;
}

// One element of a connection: a block, and optionally one of its ports.
typedef struct endpoint {
    saw_node *node;
    const char *port;
    bool is_interior; // it stands for an input and an output, and `port` names one of them
    saw_location location;
} endpoint;

// Returns the index of the port, or -1 after an error. An input without an index is the first free
// variadic input, so that several connections fill them in order.
static int select_port(endpoint end, bool is_input) {
    const saw_node *node = end.node;
    const port_list ports = get_ports(node->block, is_input);
    const char *direction = is_input ? "input" : "output";
    if (ports.name_count == 0) {
        return saw_fail_at(node->graph, end.location, "%s is a %s and has no %s", node->name,
                           node->block->type, direction);
    }
    const bool names_other_side = end.port && end.is_interior && find_port(ports, end.port) < 0 &&
                                  find_port(get_ports(node->block, !is_input), end.port) >= 0;
    const char *name = end.port && !names_other_side ? end.port : ports.names[0];
    int port = find_port(ports, name);
    if (port < 0) {
        g_autoptr(GString) list = g_string_new(NULL);
        for (size_t i = 0; i < ports.name_count + ports.is_variadic; i++) {
            g_string_append_printf(list, "%s%s", i ? ", " : "", format_port(ports, i).text);
        }
        return saw_fail_at(node->graph, end.location, "%s has no %s '%.80s'; it has %s%s",
                           node->name, direction, name, list->str,
                           ports.is_variadic ? ", ..." : "");
    }
    if (is_input && ports.is_variadic && strcmp(name, ports.names[ports.name_count - 1]) == 0) {
        while ((size_t)port < node->setup.input_count && node->inputs[port].edge) {
            port++;
        }
    }
    return port < SAW_MAX_PORTS
               ? port
               : saw_fail_at(node->graph, end.location, "%s has more than %d inputs", node->name,
                             SAW_MAX_PORTS);
}

static int connect_endpoints(endpoint from, endpoint to) {
    const int output = select_port(from, false), input = select_port(to, true);
    if (output < 0 || input < 0 || saw_grow_inputs(to.node, (size_t)input + 1)) {
        return -1;
    }
    while (from.node->setup.output_count <= (size_t)output) {
        if (!saw_add_output(from.node, NULL)) {
            return -1;
        }
    }
    const saw_edge *existing = to.node->inputs[input].edge;
    if (existing) {
        const char *second = input == 0 ? to.node->block->inputs[1] : NULL;
        return saw_fail_at(
            to.node->graph, to.location, "%s.%s is already connected to %s%s%s", to.node->name,
            format_port(get_ports(to.node->block, true), (size_t)input).text,
            existing->writer->name, second ? "; its other input is ." : "", second ? second : "");
    }
    to.node->inputs[input].edge = from.node->outputs[output];
    return 0;
}

static int add_connection(saw_graph *graph, const saw_connection_spec *connection) {
    g_auto(GStrv) elements = g_strsplit(connection->text, "->", -1);
    if (g_strv_length(elements) < 2) {
        return saw_fail_at(graph, connection->location,
                           "'%.80s' connects nothing; write it as a -> b", connection->text);
    }
    endpoint from = {0};
    for (size_t i = 0; elements[i]; i++) {
        char *name = g_strstrip(elements[i]), *dot = strchr(name, '.');
        if (dot) {
            *dot = '\0';
        }
        const endpoint to = {saw_find_user_node(graph, name), dot ? dot + 1 : NULL,
                             i > 0 && elements[i + 1], connection->location};
        if (!to.node) {
            return saw_fail_at(graph, connection->location,
                               "no block is called '%.80s'; connect blocks as a -> b -> c", name);
        }
        if (from.node && connect_endpoints(from, to)) {
            return -1;
        }
        from = to;
    }
    return 0;
}

static int check_inputs_connected(saw_node *node) {
    const port_list ports = get_ports(node->block, true);
    if (saw_grow_inputs(node, ports.name_count -
                                  MIN(node->block->optional_input_count, ports.name_count))) {
        return -1;
    }
    for (size_t port = 0; port < node->setup.input_count; port++) {
        if (!node->inputs[port].edge) {
            return saw_fail(node, "its input '%s' is not connected", format_port(ports, port).text);
        }
    }
    return 0;
}

static int check_outputs_connected(saw_node *node) {
    if (saw_is_source(node) && saw_is_sink(node)) {
        return saw_fail(node, "it has neither an input nor an output");
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        if (!node->outputs[port]->readers) {
            return saw_fail(node, "its output %s.%s is not connected; connect it to a sink",
                            node->name, format_port(get_ports(node->block, false), port).text);
        }
    }
    return 0;
}

static bool are_writers_sorted(const saw_node *node) {
    for (size_t port = 0; port < node->setup.input_count; port++) {
        const saw_node *writer = node->inputs[port].edge->writer;
        if (!writer->previous && writer != node->graph->nodes) {
            return false;
        }
    }
    return true;
}

// Sources come first and sinks last, so that every input path is registered before any output.
static int sort_nodes(saw_graph *graph) {
    saw_node *unsorted = graph->nodes;
    SAW_FOR_EACH_NODE(node, graph) {
        node->previous = NULL;
    }
    graph->nodes = graph->last_node = NULL;
    for (int current_rank = 0; current_rank < 3;) {
        const saw_node *last = graph->last_node;
        for (saw_node **link = &unsorted; *link;) {
            saw_node *node = *link;
            const int rank = saw_is_source(node) ? 0 : 1 + saw_is_sink(node);
            if (rank == current_rank && are_writers_sorted(node)) {
                *link = node->next;
                saw_insert_node(node, NULL);
            } else {
                link = &node->next;
            }
        }
        current_rank += graph->last_node == last;
    }
    while (unsorted && saw_is_sink(unsorted)) {
        unsorted = unsorted->next;
    }
    return unsorted ? saw_fail(unsorted, "it is in or after a loop; a graph must be acyclic") : 0;
}

static int add_node(saw_graph *graph, const saw_block_spec *spec) {
    saw_node *node = saw_create_node(graph, spec->block, spec->name, spec->location);
    if (!node) {
        return -1;
    }
    node->settings = spec->settings;
    const saw_setting *device = saw_find_setting(spec->settings, "device");
    if (device) {
        saw_parse_device(device->value, &node->requested_device);
    }
    saw_insert_node(node, NULL);
    while (node->setup.output_count < get_ports(spec->block, false).name_count) {
        if (!saw_add_output(node, NULL)) {
            return -1;
        }
    }
    return 0;
}

int saw_build_graph(saw_graph *graph) {
    if (!graph->description.blocks) {
        return saw_fail_at(graph, graph->location, "the graph has no blocks");
    }
    for (const saw_block_spec *spec = graph->description.blocks; spec; spec = spec->next) {
        if (add_node(graph, spec)) {
            return -1;
        }
    }
    for (const saw_connection_spec *spec = graph->description.connections; spec;
         spec = spec->next) {
        if (add_connection(graph, spec)) {
            return -1;
        }
    }
    SAW_FOR_EACH_NODE(node, graph) {
        if (check_inputs_connected(node)) {
            return -1;
        }
    }
    if (sort_nodes(graph)) {
        return -1;
    }
    saw_link_readers(graph);
    SAW_FOR_EACH_NODE(node, graph) {
        if (check_outputs_connected(node)) {
            return -1;
        }
    }
    return 0;
}
