// Builds and runs flowgraphs from a program.
//
//     saw_graph *graph = saw_graph_new(NULL);
//     saw_graph_load(graph, "pmr.yaml", NULL);
//     if (saw_graph_run(graph) != SAW_OK) fprintf(stderr, "%s\n", saw_graph_error(graph));
//     saw_graph_free(graph);
//
// The first error persists: every later call returns it, so checking the last call suffices.
#ifndef BANDSAW_GRAPH_H
#define BANDSAW_GRAPH_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

typedef struct saw_graph saw_graph;

// The first three are also the exit status of the command.
typedef enum saw_status {
    SAW_OK = 0,
    SAW_FAILED = 1,  // while running
    SAW_REFUSED = 2, // an invalid flowgraph or input; no output was modified
    SAW_RUNNING = 3,
} saw_status;

// All zero is the default.
typedef struct saw_options {
    const char *device; // "auto", "cpu", "cuda" or "cuda:N"
    int threads;        // CPU worker threads; 0 for one per core
    bool no_fuse;       // run every block separately, with the FFT library
    bool force;         // overwrite existing output files
    int capability;     // limit a GPU's features to this compute capability: 75 for 7.5
    size_t batch;       // the maximum frames per call of work(), but at least one step
    bool poison;        // fill outputs with NaN before work(), to expose what it leaves unwritten
    // Receives the blocks' status and warning messages, one line per call, from any thread.
    void (*on_note)(void *context, const char *line);
    void *note_context;
    bool borrows; // the graph runs through saw_graph_process, on the caller's buffers
    // Sinks receive only part `shard`, from 1, of `shards` equal parts of their streams.
    size_t shard, shards;
} saw_options;

SAW_API const char *saw_version(void);
// The library's SAW_ABI_VERSION, for bindings that mirror the structs of these headers.
SAW_API int saw_get_abi_version(void);

// `options` may be NULL.
SAW_API saw_graph *saw_graph_new(const saw_options *options);
// Stops the graph first if it is running.
SAW_API void saw_graph_free(saw_graph *graph);
// Returns one line with the error's location and message, or "".
SAW_API const char *saw_graph_error(const saw_graph *graph);

// Receives status and warning lines from any thread, instead of `on_note`.
typedef void saw_log_handler(void *context, saw_log_level level, const char *line);
SAW_API void saw_graph_set_log_handler(saw_graph *graph, saw_log_handler *handler, void *context);
// Makes messages show `label`, such as a flag, where they name the parameter or option `param`. The
// label applies to the block `name`, and to other blocks that have no label of their own for it.
// `name` may be NULL.
SAW_API void saw_graph_set_label(saw_graph *graph, const char *name, const char *param,
                                 const char *label);

// Block types -------------------------------------------------------------------------------------

// Returns the built-in blocks and those of plugins, sorted by type and NULL-terminated. Plugins are
// loaded from the installation and from the directories and files in BANDSAW_PLUGIN_PATH.
SAW_API const saw_block *const *saw_graph_block_types(saw_graph *graph);
// Registers a block of the calling program with this graph.
SAW_API saw_status saw_graph_register(saw_graph *graph, const saw_block *block);

// Building ----------------------------------------------------------------------------------------

// Sets the source location, such as "pmr.yaml:4", that errors report for what is added next.
SAW_API void saw_graph_at(saw_graph *graph, const char *format, ...) SAW_PRINTF(2);
// Likewise, for a command-line argument. Errors there omit the block's name, which is generated.
SAW_API void saw_graph_at_argument(saw_graph *graph, const char *argument);
// Records the caller's error at that location.
SAW_API saw_status saw_graph_refuse(saw_graph *graph, const char *format, ...) SAW_PRINTF(2);

SAW_API saw_status saw_graph_add(saw_graph *graph, const char *name, const char *type);
// `value` as in a flowgraph file. Every block also has the parameter "device".
SAW_API saw_status saw_graph_set(saw_graph *graph, const char *name, const char *param,
                                 const char *value);
// "radio -> split -> out", with name.port where a block has several.
SAW_API saw_status saw_graph_connect(saw_graph *graph, const char *chain);

// Adds the blocks and connections of a flowgraph file. `vars` is NULL, or a NULL-terminated list of
// "NAME=VALUE".
SAW_API saw_status saw_graph_load(saw_graph *graph, const char *path, const char *const *vars);
// Returns the name of the block with the 0-based `index`, or NULL. Also sets `type`.
SAW_API const char *saw_graph_block(const saw_graph *graph, size_t index, const saw_block **type);
// Returns the blocks and connections as a flowgraph file. The caller frees it.
SAW_API char *saw_graph_yaml(saw_graph *graph);

// Register the caller's own files, as saw_register_input_path and saw_register_output_path do.
// Register inputs before planning, and outputs after it.
SAW_API saw_status saw_graph_claim_input(saw_graph *graph, const char *path);
SAW_API saw_status saw_graph_claim_output(saw_graph *graph, const char *path);

// Planning ----------------------------------------------------------------------------------------

// Validates the graph, assigns devices, fuses blocks, and sizes the rings. Modifies no output.
SAW_API saw_status saw_graph_plan(saw_graph *graph);
// Plans, and returns a sink's first input or another block's first output; NULL for an unknown
// name.
SAW_API const saw_stream *saw_graph_stream(saw_graph *graph, const char *name);
// Plans, compiles the kernels, and returns the plan as JSON, or NULL. The caller frees it. Needs no
// GPU if the options name a capability. The graph cannot be started afterwards.
SAW_API char *saw_graph_describe(saw_graph *graph);

// Running -----------------------------------------------------------------------------------------

// Plans if necessary, and starts the graph's threads.
SAW_API saw_status saw_graph_start(saw_graph *graph);
// Waits until the graph has ended and its outputs are closed, or else for `milliseconds`
// (indefinitely if negative) and returns SAW_RUNNING.
SAW_API saw_status saw_graph_wait(saw_graph *graph, int milliseconds);
// Starts and waits.
SAW_API saw_status saw_graph_run(saw_graph *graph);
// Ends the sources; samples in flight still reach the sinks. Safe in a signal handler.
SAW_API void saw_graph_stop(saw_graph *graph);
// Returns the current statistics as JSON, at any time after the start. The caller frees it.
SAW_API char *saw_graph_stats(saw_graph *graph);
// Returns the current channels of the first block that splits a band, as JSON: [frequency,
// bandwidth] of each in Hz, before any retune. Empty if there are more than `max_count`. The caller
// frees it.
SAW_API char *saw_graph_channels(saw_graph *graph, size_t max_count);
// For a block that reports on the graph that it is part of.
SAW_API saw_graph *saw_graph_of(const saw_node *node);

// Changing a running graph ------------------------------------------------------------------------
// From any thread. A rejected change is not the graph's error, and the graph continues unchanged.

typedef struct saw_answer {
    uint64_t position;  // the block's first frame of output with the new value
    char refusal[1024]; // one line, or ""
} saw_answer;

// Changes a parameter that is marked `live`. `value` may not name a file.
SAW_API saw_status saw_graph_change(saw_graph *graph, const char *name, const char *param,
                                    const char *value, saw_answer *answer);
// Returns the latest value, or the default, or ""; NULL if the request is rejected. The caller
// frees it.
SAW_API char *saw_graph_get(saw_graph *graph, const char *name, const char *param,
                            saw_answer *answer);

// Samples from and to the caller ------------------------------------------------------------------
// These wait only while the graph can make progress by itself, so one thread may push and pull
// alternately. They return a number of frames, or -1 on error.

// Copies frames into the `app_source` called `name`. Takes fewer when output must be pulled first.
SAW_API int64_t saw_graph_push(saw_graph *graph, const char *name, const void *data, size_t frames);
// Ends the stream of an `app_source`.
SAW_API saw_status saw_graph_finish(saw_graph *graph, const char *name);
// Copies up to `frames` out of the `app_sink` called `name`. Returns 0 when the graph needs more
// input or another pull, and at the end.
SAW_API int64_t saw_graph_pull(saw_graph *graph, const char *name, void *data, size_t frames);

// Borrowed buffers --------------------------------------------------------------------------------
// With the option `borrows`, a chain app_source -> blocks -> app_sink is not started. Its blocks
// read and write the caller's memory, which is on the graph's device, and output floats.

// Returns the output capacity in frames that the next saw_graph_process needs, or -1 on error.
SAW_API int64_t saw_graph_room(saw_graph *graph, size_t frames, bool last);
// Processes the next `frames` of the stream, and returns the frames written, or -1. The `last` call
// also writes the tail; unless a block keeps state, the call after it begins a new stream. A GPU
// becomes the thread's current one, and the work is only enqueued on its cudaStream_t.
SAW_API int64_t saw_graph_process(saw_graph *graph, const void *input, size_t frames, bool last,
                                  void *output, void *stream);

SAW_END_DECLARATIONS

#endif
