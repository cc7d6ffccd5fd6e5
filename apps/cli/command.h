// Declarations that the subcommands share. Each file in commands/ defines a saw_command.
#ifndef BANDSAW_APPS_CLI_COMMAND_H
#define BANDSAW_APPS_CLI_COMMAND_H

#include <bandsaw/graph.h>
#include <glib.h>
#include <jansson.h>
#include <stdio.h>

#define SAW_MAX_GROUPS 12
#define SAW_JSON_STYLE (JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15))
#define SAW_TIME_HELP "A TIME is in seconds, or has the unit us, ms, s, min or h: 2.5, 250ms, 5min."

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(saw_graph, saw_graph_free)

typedef struct saw_flag {
    const char *name;        // without the leading dashes
    const char *placeholder; // for its value in the help; NULL if it takes no value
    const char *help;
    bool is_repeatable;
} saw_flag;

// The flags under one title of the help. Lists are separated by spaces.
typedef struct saw_flag_group {
    const char *title;
    const saw_flag *flags;   // terminated by an entry without a name
    const char *block_types; // whose parameters become flags, with - in place of _
    const char *hidden_params;
    const char *prefix; // of the flags that are derived from parameters
    const char *unprefixed_params;
    bool is_service; // its block is an addition to the graph, and other blocks do not refer to it
} saw_flag_group;

typedef struct saw_argument {
    char name[64];
    const char *value;  // "true" for a flag that takes no value
    bool is_unconsumed; // it sets a parameter, and has not been applied to a block
} saw_argument;

typedef struct saw_flag_entry {
    char name[sizeof((saw_argument *)0)->name];
    saw_flag flag;
    const saw_flag_group *group;
    const saw_param *param; // NULL unless the flag is derived from a parameter
} saw_flag_entry;

// One execution of a subcommand.
typedef struct saw_job {
    const struct saw_command *command;
    const char **operands; // NULL-terminated
    size_t operand_count;
    saw_argument *arguments;
    size_t argument_count;
    const saw_block *const *block_types;
    const char *input_block; // outputs INPUT's corrected samples; NULL for a flowgraph file
    saw_options options;     // from the flags
    saw_graph *graph;        // initially empty; its error is printed when run() returns
} saw_job;

typedef struct saw_command {
    const char *name, *usage;
    const char *summary; // NULL for an internal command, which is not listed
    const char *details; // for the help; may be NULL
    size_t min_operand_count, max_operand_count;
    const saw_flag_group *groups[SAW_MAX_GROUPS];
    bool is_dry_run; // plans the graph and writes no output
    saw_status (*run)(saw_job *job);
} saw_command;

extern const saw_command *const saw_commands[]; // NULL-terminated
extern const char saw_general_help[];

// terminal.c --------------------------------------------------------------------------------------

// Prints a line in which control characters and invalid UTF-8 are escaped as \xNN.
void saw_print_line(FILE *stream, const char *format, ...) SAW_PRINTF(2);
// Prints an error message and returns SAW_REFUSED.
saw_status saw_report_error(const char *format, ...) SAW_PRINTF(1);
// Prints `json` to the standard output, and releases it.
saw_status saw_print_json(json_t *json);
// Shows `line` until the next write to the standard error. NULL erases it.
void saw_show_progress(const char *line);
// Defers warnings until saw_flush_warnings, so that a rejected command prints only its error.
saw_log_handler saw_print_log_message;
void saw_flush_warnings(bool should_print);

saw_label saw_format_quantity(double value, const char *unit); // "2.41 MS/s"
// Appends `text`, after `separator` unless `list` is empty.
void saw_append_item(GString *list, const char *separator, const char *text);
// Formats a JSON array of axes as "beam=4 channel=16". The caller frees the result.
char *saw_format_axes(const json_t *axes);

// Return "" or 0 for a missing member.
const char *saw_get_json_string(const json_t *object, const char *key);
double saw_get_json_number(const json_t *object, const char *key);
// Parses and frees `text`. Returns NULL if `text` is NULL.
json_t *saw_take_json(char *text);

// flags.c -----------------------------------------------------------------------------------------

// The candidate that is most similar to a mistyped word. `word` is NULL if none is similar.
typedef struct saw_best_match {
    const char *word;
    double similarity;
} saw_best_match;
void saw_update_best_match(saw_best_match *match, const char *typed, const char *candidate);

// `list` is separated by spaces, and may be NULL.
bool saw_has_word(const char *list, const char *word);
const saw_block *saw_find_block(const saw_job *job, const char *type);
saw_flag_entry saw_derive_flag(const saw_flag_group *group, const saw_param *param);
// Returns the command's flags as an array of saw_flag_entry. The caller releases it.
GArray *saw_list_flags(const saw_job *job);
saw_status saw_parse_arguments(saw_job *job, char **words);
// Return NULL if the flag is not set.
saw_argument *saw_find_argument(const saw_job *job, const char *name);
const char *saw_get_flag(const saw_job *job, const char *name);

// help.c ------------------------------------------------------------------------------------------

// The caller frees the result.
char *saw_format_flag_help(const saw_flag_entry *entry);
void saw_print_help(const saw_job *job);

// block_flags.c -----------------------------------------------------------------------------------
// A `flag` is a name without the leading dashes.

// Makes `flag` the source location of what is added to the graph next. NULL clears the location.
void saw_locate_at_flag(saw_graph *graph, const char *flag);
// Makes messages show the flags that set the graph's options, if the command has these flags.
void saw_label_options(const saw_job *job);
// Makes the messages of the block `name` show `param` itself, although a flag has that parameter.
void saw_keep_param_name(saw_graph *graph, const char *name, const char *param);
// Makes messages show `flag` for `param`, and sets the parameter unless `value` is NULL.
saw_status saw_bind_flag(saw_job *job, const char *flag, const char *name, const char *param,
                         const char *value);
// Adds a block, and binds its parameters to the flags of `group`, which may be NULL.
saw_status saw_add_block(saw_job *job, const char *name, const char *type,
                         const saw_flag_group *group);
saw_status saw_connect_blocks(saw_job *job, const char *from, const char *to);
// Call this before planning. Rejects a flag whose parameter no block of the graph has.
saw_status saw_finalise_flags(saw_job *job);

// endpoint_flags.c --------------------------------------------------------------------------------

extern const saw_flag_group saw_input_flags, saw_correction_flags, saw_output_flags;
// Adds the source for INPUT as the block "input", then the channel selection and the corrections.
saw_status saw_add_input_blocks(saw_job *job, const char *input);
// Adds a sink for each --out, or else one of `default_type`, and connects `from` to them.
saw_status saw_add_outputs(saw_job *job, const char *from, const char *default_type);
// Loads the flowgraph that the operands specify: GRAPH.yaml [NAME=VALUE ...].
saw_status saw_load_flowgraph(saw_job *job);

// demod_flags.c -----------------------------------------------------------------------------------

extern const saw_flag_group saw_demod_flags, saw_squelch_flags;
// Adds the blocks for --squelch and --demod after `channelizer`. Returns the last block's name.
const char *saw_add_demodulator(saw_job *job, const char *channelizer);

// commands/scan.c ---------------------------------------------------------------------------------

extern const saw_flag_group saw_detect_flags;
// Adds the blocks "spectrum" and "detect". With `has_resolution_flags`, --size and --average apply.
saw_status saw_add_detector(saw_job *job, bool has_resolution_flags);

// service_flags.c ---------------------------------------------------------------------------------

extern const saw_flag_group saw_monitor_flags, saw_control_flags;
// Adds the blocks for --monitor and --control to an otherwise complete graph.
void saw_add_services(saw_job *job);

// runner.c ----------------------------------------------------------------------------------------

extern const saw_flag_group saw_engine_flags; // --device and others that affect the plan
extern const saw_flag_group saw_run_flags;    // --shard, --force, --quiet, --stats, --print-graph
saw_status saw_read_options(saw_job *job);
// Runs the graph with signal handlers, progress, a summary and --stats; --print-graph prints it.
saw_status saw_run_job(saw_job *job);

// summary.c ---------------------------------------------------------------------------------------

void saw_print_progress(const json_t *stats);
// Returns "cpu" or "cuda:0 (NVIDIA H100)" for statistics or a plan, valid until the next call.
const char *saw_format_device(const json_t *json);
// Prints the width, format and rate of each file and socket output, which raw samples do not store.
void saw_print_outputs(saw_graph *graph);
// With `is_quiet`, prints only losses and counters.
void saw_print_summary(const json_t *stats, bool is_stopped, bool is_quiet);

#endif
