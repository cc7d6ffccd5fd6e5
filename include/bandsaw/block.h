// The interface between a block and the engine. A block is one constant descriptor, the same for
// built-in blocks and plugins. Optional headers add what only some blocks need:
//
//   metadata.h     standard stream metadata      source.h  gaps, time labels and retunes
//   fft.h          FFTs on the block's device    sink.h    segments, output paths, shards
//   composite.h    blocks made of other blocks   packet.h  outputs without a fixed rate
//   reconfigure.h  changes while running         length.h  a custom output length
#ifndef BANDSAW_BLOCK_H
#define BANDSAW_BLOCK_H

#include <bandsaw/device.h>
#include <bandsaw/stage.h>
#include <bandsaw/stream.h>

SAW_BEGIN_DECLARATIONS

#define SAW_ABI_VERSION 2
#define SAW_MAX_PORT_NAMES 4

typedef enum saw_param_kind {
    SAW_PARAM_INTEGER, // int64_t
    SAW_PARAM_NUMBER,  // double; may be written as a ratio, such as 32/27
    SAW_PARAM_BOOL,    // bool
    SAW_PARAM_CHOICE,  // int: an index into `choices`
    SAW_PARAM_TYPE,    // saw_type
    SAW_PARAM_STRING,  // const char *; a YAML list is joined by commas
    SAW_PARAM_PATH,    // const char *; a string that may name a file
    SAW_PARAM_SECONDS, // double; see saw_parse_seconds
} saw_param_kind;

// The engine validates each value and stores it at `offset` in the zero-initialised state.
typedef struct saw_param {
    const char *name;
    saw_param_kind kind;
    size_t offset;
    const char *help;
    const char *default_value; // as a user would write it
    double min, max;           // unchecked if both are 0
    const char *choices;       // "noise|tone|chirp"
    bool required;
    bool live; // may change while the graph runs: see reconfigure.h
} saw_param;

// Why configure() is called again while the graph runs. All zero during planning.
typedef struct saw_change {
    const char *param;          // the live parameter that changes
    const void *previous_state; // the state that is being replaced; copy what is to persist
    double frequency_offset;    // Hz that the source has been retuned since the start
} saw_change;

// The argument of configure() and start(). One step reads `consume` frames from each sample input
// and writes `produce` frames to each sample output. All sample inputs have one rate.
typedef struct saw_setup {
    saw_node *node;
    bool on_gpu; // a source is configured for the CPU first, and again if it moves
    saw_change change;

    saw_stream *inputs;  // change `type` or `tile_frames` to request a conversion
    saw_stream *outputs; // copies of inputs[0]; the engine derives `rate`, `time_ns` and `frames`
    size_t input_count, output_count;

    size_t consume, produce; // default 1, 1
    size_t history;          // frames that precede each input span; zeros before frame 0
    // Output frame j depends on input frames i - tail to i + lookahead, i = j consume / produce.
    size_t tail, lookahead; // default history, consume - 1
    double delay;           // group delay in input frames

    // The output depends only on the spans and their position, so calls of work() may overlap.
    bool stateless;
    // Otherwise, if not 0: the state depends on at most this many frames before the span, and is
    // discarded when the position jumps. Such a block also supports shards and live changes.
    uint64_t state_frames;
    bool blocking; // work() may wait for I/O, and gets a dedicated thread

    size_t max_steps;    // per call of work(); valid in start()
    size_t thread_count; // concurrent calls of work(); valid in start()
} saw_setup;

typedef struct saw_span {
    void *data;        // in the memory of the block's device
    size_t frames;     // bytes for packets
    uint64_t position; // of the first frame; it may jump within a long gap
} saw_span;

// The argument of work().
typedef struct saw_io {
    saw_node *node;
    size_t steps;
    const saw_span *inputs;
    saw_span *outputs;
    bool end_of_stream;  // see source.h and packet.h
    size_t thread_index; // less than thread_count; unique among concurrent calls
    void *cuda_stream;   // NULL on the CPU; otherwise work() only enqueues
} saw_io;

struct saw_length;
struct saw_change_request;

// Every callback is optional, except that a block without stages or parts needs work(). Those that
// return int return 0, or -1 after saw_fail.
typedef struct saw_block {
    const char *type;
    const char *help;
    const char *inputs[SAW_MAX_PORT_NAMES];
    const char *outputs[SAW_MAX_PORT_NAMES];
    size_t optional_input_count; // so many of the last inputs may stay unconnected
    const saw_param *params;     // terminated by an entry without a name
    size_t state_size;
    bool runs_on_gpu;
    bool variadic_inputs, variadic_outputs; // the last name repeats: in0, in1, ...
    bool accepts_packets;                   // see packet.h
    bool accepts_dynamic_channels;          // see metadata.h
    bool internal;                          // only the planner and composite blocks instantiate it

    // [planning thread] Validates the parameters and describes the outputs. Writes no file.
    int (*configure)(void *state, saw_setup *setup);
    // [any thread] Overrides the default output length: see length.h.
    void (*compute_length)(const void *state, struct saw_length input, struct saw_length *output);
    // [planning thread] Allocates buffers and compiles kernels. Sinks start last.
    int (*start)(void *state, const saw_setup *setup);
    // [worker thread] Processes io->steps steps.
    int (*work)(void *state, saw_io *io);
    // [worker thread, before work()] Applies a live parameter in place: see reconfigure.h.
    int (*change)(void *state, struct saw_change_request *request);
    // [any thread] Flushes the output after the last work(), also after a failure.
    int (*stop)(void *state, saw_node *node);
    // Releases resources that the engine does not own. Follows every configure().
    void (*destroy)(void *state);
    // [worker thread] For a `stateless` block with sample inputs and outputs, of which a small part
    // needs state: follows each work() with the same spans, in stream order, and may overlap only
    // with work() on other spans. `state_frames` bounds that state; `thread_index` is not valid.
    int (*work_in_order)(void *state, saw_io *io);
} saw_block;

// Describes the block, or its next operation, as a stage. Its input may then have any sample type.
SAW_API int saw_add_stage(saw_node *node, saw_stage stage);

SAW_API bool saw_is_param_set(const saw_node *node, const char *param);

// Record the graph's error and return -1. saw_fail_param adds the source location of `param`.
// Write a parameter's name as `name`: a front end may substitute its own label, such as a flag.
SAW_API int saw_fail(saw_node *node, const char *format, ...) SAW_PRINTF(2);
SAW_API int saw_fail_param(saw_node *node, const char *param, const char *format, ...)
    SAW_PRINTF(3);

typedef enum saw_log_level {
    SAW_LOG_PLAN,    // how the block will do its work; appears only in the plan
    SAW_LOG_STATUS,  // progress that the user needs at once, such as a wait for a peer
    SAW_LOG_WARNING, // a front end may defer it until planning has succeeded
} saw_log_level;
SAW_API void saw_log(saw_node *node, saw_log_level level, const char *format, ...) SAW_PRINTF(3);
// Adds to a counter in the statistics. `name` is a snake_case string literal.
SAW_API void saw_increment_counter(saw_node *node, const char *name, uint64_t amount);

// Zeroed and 64-byte aligned; freed with the graph. Return NULL after recording the error.
SAW_API void *saw_alloc(saw_node *node, size_t count, size_t size);
SAW_API char *saw_format_string(saw_node *node, const char *format, ...) SAW_PRINTF(2);

// For blocks that wait. The descriptor becomes and stays readable when the graph is stopped or has
// failed. A source then returns; a sink continues until the stop deadline has expired.
SAW_API int saw_get_stop_descriptor(const saw_node *node);
SAW_API bool saw_is_stopping(const saw_node *node);
SAW_API bool saw_is_stop_deadline_expired(const saw_node *node);

typedef struct saw_plugin {
    int abi_version;
    const saw_block *const *blocks; // NULL-terminated
} saw_plugin;

// Ends a block's file: SAW_EXPORT_BLOCKS(&gain_block);
#ifdef SAW_BUILT_IN
#define SAW_EXPORT_BLOCKS(...)                                                                     \
    static const saw_block *const saw_exported[] = {__VA_ARGS__, NULL};                            \
    static const saw_block *const *const saw_built_in                                              \
        __attribute__((used, section("saw_blocks"))) = saw_exported
#else
#define SAW_EXPORT_BLOCKS(...)                                                                     \
    static const saw_block *const saw_exported[] = {__VA_ARGS__, NULL};                            \
    SAW_C_LINKAGE SAW_API const saw_plugin saw_plugin_entry = {SAW_ABI_VERSION, saw_exported}
#endif

SAW_END_DECLARATIONS

#endif
