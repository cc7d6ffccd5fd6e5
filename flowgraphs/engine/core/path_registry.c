// Prevents an output from overwriting an input, another output, or an existing file.
#include "flowgraphs/engine/core/arena.h"

#include <bandsaw/sink.h>
#include <bandsaw/source.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WRITTEN_TWICE "is written twice; use a separate name for each output"

typedef enum path_use { UNUSED, INPUT, OUTPUT } path_use;

// A file is identified by its inode. A missing one is identified by the inode of its nearest
// existing directory and by `suffix`, the rest of its path. Returns the file's previous use.
static path_use register_file(saw_graph *graph, const struct stat *file, const char *suffix,
                              path_use use) {
    g_autofree char *key =
        g_strdup_printf("%ju:%ju:%s", (uintmax_t)file->st_dev, (uintmax_t)file->st_ino, suffix);
    const path_use previous = GPOINTER_TO_UINT(g_hash_table_lookup(graph->registered_paths, key));
    if (previous == UNUSED) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): GLib's way to store an integer
        g_hash_table_insert(graph->registered_paths, g_steal_pointer(&key), GUINT_TO_POINTER(use));
    }
    return previous;
}

// A pipe or a terminal holds no data that could be overwritten.
static bool stores_data(const struct stat *file) {
    return S_ISREG(file->st_mode) || S_ISBLK(file->st_mode);
}

static void register_input(saw_graph *graph, const char *path) {
    struct stat file;
    if (stat(path, &file) == 0 && stores_data(&file)) {
        pthread_mutex_lock(&graph->context_mutex);
        register_file(graph, &file, "", INPUT);
        pthread_mutex_unlock(&graph->context_mutex);
    }
}

// The next four functions return the reason why the path cannot be an output, or NULL.

static const char *register_existing_output(saw_graph *graph, const char *path,
                                            const struct stat *file) {
    if (S_ISDIR(file->st_mode)) {
        return "is a directory; name a file";
    }
    if (access(path, W_OK) != 0) {
        return saw_graph_format(graph, "cannot be written: %s", strerror(errno));
    }
    if (!stores_data(file)) {
        return NULL;
    }
    const path_use previous = register_file(graph, file, "", OUTPUT);
    if (previous != UNUSED) {
        return previous == INPUT ? "is an input, and is never overwritten; choose another name"
                                 : WRITTEN_TWICE;
    }
    return graph->options.force ? NULL : "exists; choose another name, or overwrite with `force`";
}

static const char *register_new_output(saw_graph *graph, const char *path, bool creates_directory) {
    g_autofree char *directory = g_strdup(path);
    g_autoptr(GString) suffix = g_string_new(NULL);
    struct stat file;
    int error_number = ENOENT;
    do {
        g_autofree char *child = directory;
        g_autofree char *name = g_path_get_basename(child);
        directory = g_path_get_dirname(child);
        g_string_prepend(g_string_prepend_c(suffix, '/'), name);
        error_number = stat(directory, &file) || access(directory, W_OK | X_OK) ? errno : 0;
    } while (error_number == ENOENT && creates_directory && strcmp(directory, ".") != 0);
    if (error_number) {
        return saw_graph_format(graph, "cannot be written: %s: %s", directory,
                                strerror(error_number));
    }
    return register_file(graph, &file, suffix->str, OUTPUT) == UNUSED ? NULL : WRITTEN_TWICE;
}

// The shell has already created or truncated the file of a redirection.
static const char *register_standard_output(saw_graph *graph) {
    struct stat file;
    const path_use previous =
        fstat(STDOUT_FILENO, &file) ? UNUSED : register_file(graph, &file, "", OUTPUT);
    return previous == UNUSED  ? NULL
           : previous == INPUT ? "is redirected into an input; choose another file"
                               : WRITTEN_TWICE;
}

static const char *register_output(saw_graph *graph, const char *path, bool creates_directory) {
    struct stat file;
    const char *reason = NULL;
    pthread_mutex_lock(&graph->context_mutex);
    if (strcmp(path, "-") == 0) {
        reason = register_standard_output(graph);
    } else if (stat(path, &file) == 0) {
        reason = register_existing_output(graph, path, &file);
    } else if (errno == ENOENT) {
        reason = register_new_output(graph, path, creates_directory);
    } else {
        reason = saw_graph_format(graph, "cannot be written: %s", strerror(errno));
    }
    pthread_mutex_unlock(&graph->context_mutex);
    return reason;
}

int saw_register_input_path(saw_node *node, const char *path) {
    if (node->graph->is_staging) {
        return saw_fail(node, "a live change cannot read a file");
    }
    register_input(node->graph, path);
    return node->graph->status == SAW_OK ? 0 : -1;
}

int saw_register_output_path(saw_node *node, const char *path, bool creates_directory) {
    node->traits.writes_files = true;
    const char *reason = register_output(node->graph, path, creates_directory);
    if (reason) {
        saw_fail_param(node, "path", "%s %s", path, reason);
    }
    return node->graph->status == SAW_OK ? 0 : -1;
}

saw_status saw_graph_claim_input(saw_graph *graph, const char *path) {
    register_input(graph, path);
    return graph->status;
}

saw_status saw_graph_claim_output(saw_graph *graph, const char *path) {
    const char *reason = graph->status == SAW_OK ? register_output(graph, path, false) : NULL;
    return reason ? saw_graph_refuse(graph, "%s %s", path, reason) : graph->status;
}
