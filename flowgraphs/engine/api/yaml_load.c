// Translates a flowgraph file into calls of saw_graph_add, saw_graph_set and saw_graph_connect.
#include "flowgraphs/engine/api/yaml_document.h"

#include <glib.h>
#include <string.h>

// Aliases and variables multiply text, so everything that they expand to counts against one limit.
enum { MAX_EXPANDED_MEBIBYTES = 16, MAX_MERGE_COUNT = 1 << 16, VALUE_OVERHEAD_BYTES = 4 };

typedef struct yaml_loader {
    saw_graph *graph;
    const char *path;
    yaml_document_t document;
    GHashTable *variables;    // a value is NULL if the variable is declared without one
    GHashTable *unused_names; // of the caller's variables that nothing has referenced yet
    size_t expanded_bytes, merge_count;
} yaml_loader;

// Records an error at `node`, or at the current location if that is NULL, and evaluates to false.
#define REJECT(loader, node, ...)                                                                  \
    (set_location(loader, node), saw_graph_refuse((loader)->graph, __VA_ARGS__), false)

static void set_location(const yaml_loader *loader, const yaml_node_t *node) {
    if (node) {
        saw_graph_at(loader->graph, "%s:%zu", loader->path, node->start_mark.line + 1);
    }
}

static yaml_node_t *get_node(yaml_loader *loader, int index) {
    return yaml_document_get_node(&loader->document, index);
}

static const char *get_text(const yaml_node_t *scalar) {
    return (const char *)scalar->data.scalar.value;
}

static bool is_text(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE && strlen(get_text(node)) == node->data.scalar.length;
}

static bool is_null(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           saw_is_yaml_null(get_text(node));
}

// A node that is not a sequence counts as a sequence of itself.
static size_t count_items(const yaml_node_t *node) {
    return node->type == YAML_SEQUENCE_NODE
               ? (size_t)(node->data.sequence.items.top - node->data.sequence.items.start)
               : 1;
}

static const yaml_node_t *get_item(yaml_loader *loader, const yaml_node_t *node, size_t index) {
    return node->type == YAML_SEQUENCE_NODE
               ? get_node(loader, node->data.sequence.items.start[index])
               : node;
}

static bool count_expanded_bytes(yaml_loader *loader, const yaml_node_t *node, size_t bytes) {
    loader->expanded_bytes += bytes + VALUE_OVERHEAD_BYTES;
    return loader->expanded_bytes <= (size_t)MAX_EXPANDED_MEBIBYTES << 20 ||
           REJECT(loader, node,
                  "aliases and variables expand to more than %d MiB of text; use fewer",
                  MAX_EXPANDED_MEBIBYTES);
}

// Mappings ----------------------------------------------------------------------------------------

typedef struct mapping_entry {
    const yaml_node_t *key, *value;
} mapping_entry;

// Appends the entries of `node` whose keys are not in `names`, and then those that it merges with
// `<<: *other`.
// NOLINTNEXTLINE(misc-no-recursion): at most SAW_MAX_YAML_DEPTH deep
static bool collect_entries(yaml_loader *loader, const yaml_node_t *node, const char *example,
                            int depth, GHashTable *names, GArray *entries) {
    if (node->type != YAML_MAPPING_NODE) {
        return is_null(node) ||
               REJECT(loader, node, "expected names with values here, such as '%s'", example);
    }
    g_autoptr(GHashTable) own_keys = g_hash_table_new(g_str_hash, g_str_equal);
    const yaml_node_t *merged = NULL;
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        const mapping_entry entry = {get_node(loader, pair->key), get_node(loader, pair->value)};
        if (!is_text(entry.key)) {
            return REJECT(loader, entry.key, "a key must be a plain name");
        }
        char *name = (char *)get_text(entry.key);
        const yaml_node_t *duplicate = g_hash_table_lookup(own_keys, name);
        if (duplicate) {
            return REJECT(loader, entry.key,
                          "'%s' is specified twice, first on line %zu; remove or rename one", name,
                          duplicate->start_mark.line + 1);
        }
        if (strpbrk(name, ":=") && is_null(entry.value)) {
            return REJECT(loader, entry.key,
                          "write '%s' as name: value, with a space after the colon, or put a list "
                          "that it belongs to in [ ]",
                          name);
        }
        if (!count_expanded_bytes(loader, entry.key, strlen(name))) {
            return false;
        }
        g_hash_table_insert(own_keys, name, (void *)entry.key);
        if (strcmp(name, "<<") == 0) {
            merged = entry.value;
        } else if (g_hash_table_add(names, name)) {
            g_array_append_val(entries, entry);
        }
    }
    for (size_t i = 0; merged && i < count_items(merged); i++) {
        if (depth == SAW_MAX_YAML_DEPTH || ++loader->merge_count > MAX_MERGE_COUNT) {
            return REJECT(loader, merged, "too many mappings are merged with <<; use vars instead");
        }
        if (!collect_entries(loader, get_item(loader, merged, i), "<<: *name", depth + 1, names,
                             entries)) {
            return false;
        }
    }
    return true;
}

// Returns an array of mapping_entry that ends with a zeroed element, or NULL after an error. The
// caller frees it.
static mapping_entry *list_entries(yaml_loader *loader, const yaml_node_t *node,
                                   const char *example) {
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    GArray *entries = g_array_new(true, true, sizeof(mapping_entry));
    const bool ok = collect_entries(loader, node, example, 0, names, entries);
    return (mapping_entry *)g_array_free(entries, !ok);
}

// Returns the terminating element if there is no such entry.
static const mapping_entry *find_entry(const mapping_entry *entries, const char *name) {
    while (entries->key && strcmp(get_text(entries->key), name) != 0) {
        entries++;
    }
    return entries;
}

static bool read_entries(yaml_loader *loader, const yaml_node_t *node, const char *example,
                         bool (*read_entry)(yaml_loader *loader, mapping_entry entry)) {
    g_autofree mapping_entry *entries = list_entries(loader, node, example);
    const mapping_entry *entry = entries;
    while (entry && entry->key && read_entry(loader, *entry)) {
        entry++;
    }
    return entry && !entry->key;
}

// Values ------------------------------------------------------------------------------------------

static bool append_variable(yaml_loader *loader, const yaml_node_t *node, const char *name,
                            GString *output) {
    // ${0xE9} is one byte: YAML has no other way to represent a file name that is not UTF-8.
    guint64 byte;
    if (strlen(name) == 4 && g_str_has_prefix(name, "0x") &&
        g_ascii_string_to_unsigned(name + 2, 16, 1, UINT8_MAX, &byte, NULL)) {
        return g_string_append_c(output, (char)byte);
    }
    const char *value = g_hash_table_lookup(loader->variables, name);
    if (!g_hash_table_contains(loader->variables, name)) {
        return REJECT(loader, node, "unknown variable '%s'; define it in vars: or specify %s=VALUE",
                      name, name);
    }
    if (!value) {
        return REJECT(loader, node, "the variable '%s' has no value; specify %s=VALUE", name, name);
    }
    g_hash_table_remove(loader->unused_names, name);
    return count_expanded_bytes(loader, node, strlen(value)) && g_string_append(output, value);
}

static bool append_scalar(yaml_loader *loader, const yaml_node_t *node, GString *output) {
    if (!is_text(node)) {
        return REJECT(loader, node,
                      "expected a plain value or a list of such; check the indentation");
    }
    if (!count_expanded_bytes(loader, node, node->data.scalar.length)) {
        return false;
    }
    for (const char *cursor = get_text(node); *cursor; cursor++) {
        if (strncmp(cursor, "$${", 3) == 0) {
            g_string_append(output, "${");
            cursor += 2;
        } else if (strncmp(cursor, "${", 2) != 0) {
            g_string_append_c(output, *cursor);
        } else {
            const char *end = strchr(cursor, '}');
            if (!end) {
                return REJECT(loader, node, "'${' lacks its '}'; write $${ for the literal text");
            }
            g_autofree char *name = g_strndup(cursor + 2, (size_t)(end - cursor - 2));
            if (!append_variable(loader, node, name, output)) {
                return false;
            }
            cursor = end;
        }
    }
    return true;
}

// Returns the value with its variables substituted and a sequence joined by commas, or NULL after
// an error. The caller frees it.
static char *expand_value(yaml_loader *loader, const yaml_node_t *node) {
    GString *text = g_string_new(NULL);
    bool ok = true;
    for (size_t i = 0; ok && i < count_items(node); i++) {
        ok = append_scalar(loader, get_item(loader, node, i), g_string_append(text, i ? "," : ""));
    }
    return g_string_free(text, !ok);
}

// Sections ----------------------------------------------------------------------------------------

static bool read_override(yaml_loader *loader, const char *assignment) {
    const size_t length = strcspn(assignment, "=");
    saw_graph_at(loader->graph, "%s", assignment);
    if (length == 0 || !assignment[length]) {
        return REJECT(loader, NULL, "expected NAME=VALUE, for a variable of %s", loader->path);
    }
    g_hash_table_add(loader->unused_names, g_strndup(assignment, length));
    return g_hash_table_insert(loader->variables, g_strndup(assignment, length),
                               g_strdup(assignment + length + 1)) ||
           REJECT(loader, NULL, "this variable is specified twice; keep one");
}

static bool read_variable(yaml_loader *loader, mapping_entry entry) {
    if (g_hash_table_contains(loader->variables, get_text(entry.key))) {
        return true;
    }
    char *value = is_null(entry.value) ? NULL : expand_value(loader, entry.value);
    g_hash_table_insert(loader->variables, g_strdup(get_text(entry.key)), value);
    return value || is_null(entry.value);
}

static bool read_setting(yaml_loader *loader, const char *block, mapping_entry entry) {
    const char *param = get_text(entry.key);
    if (is_null(entry.value)) {
        return REJECT(
            loader, entry.key,
            "%s: '%s' has no value; specify one, or if it belongs to a list, put that in [ ]",
            block, param);
    }
    g_autofree char *text = expand_value(loader, entry.value);
    set_location(loader, entry.key);
    return text && (strcmp(param, "type") == 0
                        ? saw_graph_add(loader->graph, block, text)
                        : saw_graph_set(loader->graph, block, param, text)) == SAW_OK;
}

static bool read_block(yaml_loader *loader, mapping_entry entry) {
    const char *block = get_text(entry.key);
    g_autofree mapping_entry *settings = list_entries(loader, entry.value, "type: BLOCK_TYPE");
    if (!settings) {
        return false;
    }
    const mapping_entry *type = find_entry(settings, "type");
    bool ok = type->key ? read_setting(loader, block, *type)
                        : REJECT(loader, entry.key,
                                 "%s: no type; add 'type:' with one that `bandsaw blocks` lists, "
                                 "or check the indentation",
                                 block);
    for (const mapping_entry *setting = settings; ok && setting->key; setting++) {
        ok = setting == type || read_setting(loader, block, *setting);
    }
    return ok;
}

static bool read_connections(yaml_loader *loader, const yaml_node_t *connections) {
    for (size_t i = 0; i < count_items(connections); i++) {
        const yaml_node_t *chain = get_item(loader, connections, i);
        if (is_null(chain)) {
            continue;
        }
        if (!is_text(chain)) {
            return REJECT(loader, chain,
                          "expected a chain here, such as '- radio -> split -> out'");
        }
        g_autofree char *text = expand_value(loader, chain);
        set_location(loader, chain);
        if (!text || saw_graph_connect(loader->graph, text) != SAW_OK) {
            return false;
        }
    }
    return true;
}

static bool read_sections(yaml_loader *loader) {
    static const char *const names[] = {"vars", "blocks", "connect", NULL};
    const yaml_node_t *root = yaml_document_get_root_node(&loader->document);
    g_autofree mapping_entry *sections = list_entries(loader, root, "blocks:");
    if (!sections) {
        return false;
    }
    for (const mapping_entry *section = sections; section->key; section++) {
        if (!g_strv_contains(names, get_text(section->key))) {
            return REJECT(loader, section->key,
                          "unknown key '%s'; a flowgraph has vars, blocks and connect, and their "
                          "contents are indented",
                          get_text(section->key));
        }
    }
    const yaml_node_t *vars = find_entry(sections, "vars")->value;
    const yaml_node_t *blocks = find_entry(sections, "blocks")->value;
    const yaml_node_t *connections = find_entry(sections, "connect")->value;
    if (!blocks) {
        return REJECT(loader, root, "the flowgraph has no blocks; add 'blocks:'");
    }
    return (!vars || read_entries(loader, vars, "input: capture.cu8", read_variable)) &&
           read_entries(loader, blocks, "radio: {type: BLOCK_TYPE}", read_block) &&
           (!connections || read_connections(loader, connections));
}

static bool check_overrides_used(yaml_loader *loader) {
    g_autoptr(GList) names =
        g_list_sort(g_hash_table_get_keys(loader->variables), (GCompareFunc)strcmp);
    g_autoptr(GString) known_names = g_string_new(NULL);
    const char *unused_name = NULL;
    for (const GList *name = names; name; name = name->next) {
        if (g_hash_table_contains(loader->unused_names, name->data)) {
            unused_name = name->data;
        } else {
            g_string_append_printf(known_names, "%s%s", known_names->len ? ", " : "",
                                   (const char *)name->data);
        }
    }
    saw_graph_at(loader->graph, "%s", loader->path);
    return !unused_name ||
           REJECT(loader, NULL, "nothing uses a variable '%s'; the flowgraph has %.250s",
                  unused_name, known_names->len ? known_names->str : "none");
}

saw_status saw_graph_load(saw_graph *graph, const char *path, const char *const *vars) {
    g_autoptr(GHashTable) variables =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GHashTable) unused_names =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    yaml_loader loader = {graph, path, .variables = variables, .unused_names = unused_names};
    for (; vars && *vars; vars++) {
        if (!read_override(&loader, *vars)) {
            return SAW_REFUSED;
        }
    }
    if (!saw_read_yaml_file(graph, path, &loader.document)) {
        return SAW_REFUSED;
    }
    const bool ok = read_sections(&loader) && check_overrides_used(&loader);
    yaml_document_delete(&loader.document);
    return ok ? saw_graph_claim_input(graph, path) : SAW_REFUSED;
}
