// The blocks and connections that the user has added, as text and in order, before any planning.
#ifndef BANDSAW_ENGINE_CORE_DESCRIPTION_H
#define BANDSAW_ENGINE_CORE_DESCRIPTION_H

#include <bandsaw/graph.h>

#define SAW_MAX_BLOCKS 1024

// Where something was specified, for error messages.
typedef struct saw_location {
    const char *text; // or NULL
    bool is_argument; // see saw_graph_at_argument
} saw_location;
#define SAW_NO_LOCATION ((saw_location){NULL, false})

typedef struct saw_setting {
    const char *param, *value;
    saw_location location;
    struct saw_setting *next;
} saw_setting;

typedef struct saw_block_spec {
    const char *name;
    saw_location location;
    const saw_block *block;
    saw_setting *settings;
    struct saw_block_spec *next;
} saw_block_spec;

typedef struct saw_connection_spec {
    const char *text; // "a -> b -> c"
    saw_location location;
    struct saw_connection_spec *next;
} saw_connection_spec;

typedef struct saw_description {
    saw_block_spec *blocks;
    saw_connection_spec *connections;
} saw_description;

// Returns the setting of `param` in the list `settings`, or NULL.
const saw_setting *saw_find_setting(const saw_setting *settings, const char *param);

#endif
