// Writes a graph's description as a flowgraph file that loads back to the same graph.
#include "flowgraphs/engine/api/yaml_document.h"
#include "flowgraphs/engine/core/model.h"

#include <stdio.h>
#include <stdlib.h>

// Escapes what the loader would read as a variable, and bytes that are not UTF-8.
static char *escape_text(const char *text) {
    const bool is_utf8 = g_utf8_validate(text, -1, NULL);
    GString *escaped = g_string_new(NULL);
    for (; *text; text++) {
        const unsigned char byte = (unsigned char)*text;
        if (!is_utf8 && (byte >= 0x80 || byte == '$')) {
            g_string_append_printf(escaped, "${0x%02X}", byte);
        } else {
            g_string_append_c(g_string_append(escaped, strncmp(text, "${", 2) ? "" : "$"), *text);
        }
    }
    return g_string_free(escaped, false);
}

// Like libyaml's own functions, these return a node, or 0 when out of memory.
static int add_text(yaml_document_t *document, const char *text) {
    g_autofree char *escaped = escape_text(text);
    const bool needs_quotes = saw_is_yaml_null(text) || strpbrk(escaped, "\n$:\xa0");
    return yaml_document_add_scalar(document, NULL, (yaml_char_t *)escaped, -1,
                                    needs_quotes ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                                                 : YAML_ANY_SCALAR_STYLE);
}

static int add_pair(yaml_document_t *document, int mapping, const char *name, int value) {
    const int key = mapping && value ? add_text(document, name) : 0;
    return key && yaml_document_append_mapping_pair(document, mapping, key, value) ? mapping : 0;
}

static int add_blocks(yaml_document_t *document, const saw_block_spec *block) {
    int blocks = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    for (; block; block = block->next) {
        int settings = yaml_document_add_mapping(document, NULL, YAML_FLOW_MAPPING_STYLE);
        settings = add_pair(document, settings, "type", add_text(document, block->block->type));
        for (const saw_setting *setting = block->settings; setting; setting = setting->next) {
            settings =
                add_pair(document, settings, setting->param, add_text(document, setting->value));
        }
        blocks = add_pair(document, blocks, block->name, settings);
    }
    return blocks;
}

static int add_connections(yaml_document_t *document, const saw_connection_spec *chain) {
    const int chains = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
    for (; chains && chain; chain = chain->next) {
        const int item = add_text(document, chain->text);
        if (!item || !yaml_document_append_sequence_item(document, chains, item)) {
            return 0;
        }
    }
    return chains;
}

static bool emit_description(const saw_description *description, FILE *output) {
    yaml_document_t document;
    if (!yaml_document_initialize(&document, NULL, NULL, NULL, true, true)) {
        return false;
    }
    int root = yaml_document_add_mapping(&document, NULL, YAML_BLOCK_MAPPING_STYLE);
    root = add_pair(&document, root, "blocks", add_blocks(&document, description->blocks));
    root =
        add_pair(&document, root, "connect", add_connections(&document, description->connections));

    yaml_emitter_t emitter;
    if (!root || !yaml_emitter_initialize(&emitter)) {
        yaml_document_delete(&document);
        return false;
    }
    yaml_emitter_set_output_file(&emitter, output);
    yaml_emitter_set_unicode(&emitter, true);
    yaml_emitter_set_width(&emitter, -1);
    // The emitter deletes the document.
    const bool is_emitted = yaml_emitter_dump(&emitter, &document) && yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
    return is_emitted;
}

char *saw_graph_yaml(saw_graph *graph) {
    if (*saw_graph_error(graph)) {
        return NULL;
    }
    char *text = NULL;
    size_t length;
    FILE *output = open_memstream(&text, &length);
    const bool is_emitted = output && emit_description(&graph->description, output);
    if (output && fclose(output) == 0 && is_emitted) {
        return text;
    }
    free(text);
    saw_graph_refuse(graph, "out of memory");
    return NULL;
}
