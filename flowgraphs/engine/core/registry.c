#include "flowgraphs/engine/core/registry.h"
#include "flowgraphs/engine/core/arena.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TYPES 1024

// The linker collects what SAW_EXPORT_BLOCKS puts in the section, and names its two ends.
extern const saw_block *const *const built_in_first[] __asm__("__start_saw_blocks")
    __attribute__((visibility("hidden")));
extern const saw_block *const *const built_in_end[] __asm__("__stop_saw_blocks")
    __attribute__((visibility("hidden")));

static int add_type(saw_graph *graph, const saw_block *block, saw_location location) {
    if (!block->type || !block->help) {
        return saw_fail_at(graph, location, "a block's descriptor lacks its type or its help");
    }
    if (graph->type_count == MAX_TYPES) {
        return saw_fail_at(graph, location, "more than %d block types", MAX_TYPES);
    }
    size_t index = 0;
    while (index < graph->type_count && strcmp(graph->types[index]->type, block->type) < 0) {
        index++;
    }
    if (graph->types[index] == block) {
        return 0; // the same plugin, reached by two paths
    }
    if (index < graph->type_count && strcmp(graph->types[index]->type, block->type) == 0) {
        return saw_fail_at(graph, location, "there is a block type '%s' already; rename this one",
                           block->type);
    }
    for (size_t later = graph->type_count++; later > index; later--) {
        graph->types[later] = graph->types[later - 1];
    }
    graph->types[index] = block;
    return 0;
}

static void add_types(saw_graph *graph, const saw_block *const *blocks, saw_location location) {
    while (*blocks && add_type(graph, *blocks, location) == 0) {
        blocks++;
    }
}

// Plugins stay loaded: the libraries that they link may have threads and exit handlers.
static void load_plugin(saw_graph *graph, const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const saw_plugin *plugin = library ? dlsym(library, "saw_plugin_entry") : NULL;
    if (!library) {
        saw_fail_at(graph, SAW_NO_LOCATION,
                    "cannot load a plugin: %s; if it was built for an earlier bandsaw, rebuild it "
                    "with the upgrade table in CHANGELOG.md",
                    dlerror());
    } else if (!plugin) {
        saw_fail_at(graph, (saw_location){path},
                    "not a bandsaw plugin: it has no SAW_EXPORT_BLOCKS");
    } else if (plugin->abi_version != SAW_ABI_VERSION) {
        saw_fail_at(graph, (saw_location){path},
                    "built for plugin ABI %d, but this bandsaw has ABI %d; rebuild it, with the "
                    "upgrade table in CHANGELOG.md",
                    plugin->abi_version, SAW_ABI_VERSION);
    } else {
        add_types(graph, plugin->blocks, (saw_location){path});
    }
}

static int is_shared_object(const struct dirent *entry) {
    return g_str_has_suffix(entry->d_name, ".so");
}

// Returns 0, or the errno of a directory that cannot be read.
static int load_directory(saw_graph *graph, const char *directory) {
    struct dirent **entries = NULL;
    const int count = scandir(directory, &entries, is_shared_object, alphasort);
    if (count < 0) {
        return errno;
    }
    for (int i = 0; i < count; i++) {
        g_autofree char *path = g_build_filename(directory, entries[i]->d_name, NULL);
        load_plugin(graph, path);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

// An empty entry is ignored; it does not mean the working directory.
static void load_search_path(saw_graph *graph, const char *search_path) {
    g_auto(GStrv) entries = g_strsplit(search_path, ":", -1);
    for (char **entry = entries; *entry; entry++) {
        const int error_number = **entry ? load_directory(graph, *entry) : 0;
        if (error_number == ENOTDIR) {
            // Without a slash, dlopen would search the system's directories.
            g_autofree char *path =
                g_strconcat(g_path_is_absolute(*entry) ? "" : "./", *entry, NULL);
            load_plugin(graph, path);
        } else if (error_number) {
            saw_fail_at(graph, (saw_location){"BANDSAW_PLUGIN_PATH"}, "%s: %s", *entry,
                        strerror(error_number));
        }
    }
}

const char *saw_get_module_path(saw_graph *graph, const char *name) {
    Dl_info library;
    const char *slash = dladdr(built_in_first, &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash) {
        saw_fail_at(graph, SAW_NO_LOCATION, "cannot determine where libbandsaw is installed");
        return NULL;
    }
    return saw_graph_format(graph, "%.*s/bandsaw/%s", (int)(slash - library.dli_fname),
                            library.dli_fname, name);
}

const saw_block *const *saw_graph_block_types(saw_graph *graph) {
    static const saw_block *const none[] = {NULL};
    if (graph->types) {
        return graph->types;
    }
    graph->types = saw_graph_alloc(graph, MAX_TYPES + 1, sizeof(const saw_block *));
    const char *plugin_directory = saw_get_module_path(graph, "plugins");
    if (!graph->types || !plugin_directory) {
        return none;
    }
    for (const saw_block *const *const *file = built_in_first; file < built_in_end; file++) {
        add_types(graph, *file, SAW_NO_LOCATION);
    }
    const int error_number = load_directory(graph, plugin_directory);
    if (error_number && error_number != ENOENT) {
        saw_fail_at(graph, (saw_location){plugin_directory}, "%s", strerror(error_number));
    }
    const char *search_path = secure_getenv("BANDSAW_PLUGIN_PATH");
    if (search_path) {
        load_search_path(graph, search_path);
    }
    return graph->types;
}

saw_status saw_graph_register(saw_graph *graph, const saw_block *block) {
    saw_graph_block_types(graph);
    if (graph->status == SAW_OK) {
        add_type(graph, block, graph->location);
    }
    return graph->status;
}

const saw_block *saw_find_block_type(saw_graph *graph, const char *type) {
    const saw_block *const *block = saw_graph_block_types(graph);
    while (*block && strcmp((*block)->type, type) != 0) {
        block++;
    }
    return *block;
}
