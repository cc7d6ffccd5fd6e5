// Reads one YAML file within limits, and diagnoses common typing errors.
#ifndef BANDSAW_ENGINE_API_YAML_DOCUMENT_H
#define BANDSAW_ENGINE_API_YAML_DOCUMENT_H

#include <bandsaw/graph.h>
#include <glib.h>
#include <string.h>
#include <yaml.h>

#define SAW_MAX_YAML_DEPTH 16

// True if a plain scalar with this text is null.
SAW_INLINE bool saw_is_yaml_null(const char *text) {
    return !*text || strcmp(text, "~") == 0 || g_ascii_strcasecmp(text, "null") == 0;
}

// On success the document has a root, and the caller deletes it. Otherwise the graph has the error.
bool saw_read_yaml_file(saw_graph *graph, const char *path, yaml_document_t *document);

#endif
