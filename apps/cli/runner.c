// Runs a subcommand's graph: options, signal handlers, progress and statistics.
#include "apps/cli/command.h"

#include <errno.h>
#include <internal/clock.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PROGRESS_INTERVAL_MS = 250,
    MAX_THREAD_COUNT = 256,
    MAX_BATCH_FRAMES = 1 << 30,
    MAX_SHARD_COUNT = 1000000
};

// `timeout` signals its child and then its process group. Signals within this interval count as
// one.
#define SIGNAL_DEBOUNCE_NS 50000000

const saw_flag_group saw_engine_flags = {
    .title = "Execution",
    .flags =
        (const saw_flag[]){
            {"device", "auto|cpu|cuda[:N]",
             "The default, auto, uses the GPU if one is available and the job amortises its "
             "start-up time"},
            {"threads", "N", "Worker threads on the CPU (default one per core)"},
            {"no-fuse", NULL, "Disable kernel fusion, and use the FFT library"},
            {"batch", "N", "Maximum number of frames per batch"},
            {"capability", "X.Y", "Limit GPU features to this compute capability"},
            {0},
        },
};

const saw_flag_group saw_run_flags = {
    .title = "Running",
    .flags =
        (const saw_flag[]){
            {"shard", "I/N", "Output only part I, counted from 1, of N equal parts of the output"},
            {"force", NULL, "Overwrite existing output files, but never an input"},
            {"quiet", NULL, "Print only warnings and losses, without progress or summary"},
            {"stats", "FILE", "Write the statistics of the run and of each block as JSON"},
            {"print-graph", NULL, "Print the flowgraph as YAML instead of running it"},
            {0},
        },
};

// Parses a flag whose value is a multiple of 1 / `scale`. Sets `*multiple` to 0 if it is not set.
static bool parse_scaled_flag(const saw_job *job, const char *name, double scale, double min,
                              double max, const char *expected, size_t *multiple) {
    const char *text = saw_get_flag(job, name);
    double value = 0;
    if (text && (!saw_parse_number(text, &value) || value < min || value > max ||
                 fabs(value * scale - round(value * scale)) > 1e-9)) {
        saw_report_error("--%s: '%s' is not %s from %.10g to %.10g", name, text, expected, min,
                         max);
        return false;
    }
    *multiple = (size_t)round(value * scale);
    return true;
}

static bool parse_shard_flag(const saw_job *job, saw_options *options) {
    const char *text = saw_get_flag(job, "shard");
    double shard = 0, shard_count = 0;
    const char *slash = text ? saw_scan_number(text, &shard) : NULL;
    if (text && !(slash && *slash == '/' && saw_parse_number(slash + 1, &shard_count) &&
                  shard >= 1 && shard <= shard_count && shard_count <= MAX_SHARD_COUNT &&
                  shard == floor(shard) && shard_count == floor(shard_count))) {
        saw_report_error("--shard: '%s' is not I/N, such as 2/8, with I from 1 to N and N up to %d",
                         text, MAX_SHARD_COUNT);
        return false;
    }
    options->shard = (size_t)shard;
    options->shards = (size_t)shard_count;
    return true;
}

saw_status saw_read_options(saw_job *job) {
    size_t threads, batch, capability;
    if (!parse_scaled_flag(job, "threads", 1, 1, MAX_THREAD_COUNT, "an integer", &threads) ||
        !parse_scaled_flag(job, "batch", 1, 1, MAX_BATCH_FRAMES, "an integer", &batch) ||
        !parse_scaled_flag(job, "capability", 10, 5, 19.9, "a compute capability", &capability)) {
        return SAW_REFUSED;
    }
    const bool is_dry_run = job->command->is_dry_run;
    const char *device = saw_get_flag(job, "device");
    job->options = (saw_options){
        .device = !device && is_dry_run && capability ? "cuda" : device,
        .threads = (int)threads,
        .no_fuse = saw_get_flag(job, "no-fuse"),
        .force = is_dry_run || saw_get_flag(job, "force"),
        .capability = (int)capability,
        .batch = batch,
    };
    return parse_shard_flag(job, &job->options) ? SAW_OK : SAW_REFUSED;
}

// Signals -----------------------------------------------------------------------------------------

static _Atomic(saw_graph *) running_graph;
static atomic_llong first_signal_ns;

// NOLINTBEGIN(bugprone-signal-handler): saw_graph_stop and lock-free atomics are safe here
static void handle_signal(int signal_number) {
    (void)signal_number;
    const int saved_errno = errno;
    const long long now_ns = (long long)(saw_get_monotonic_time() * 1e9);
    long long first_ns = 0;
    if (!atomic_compare_exchange_strong(&first_signal_ns, &first_ns, now_ns) &&
        now_ns - first_ns > SIGNAL_DEBOUNCE_NS) {
        _exit(SAW_FAILED);
    }
    saw_graph *graph = running_graph;
    if (graph) {
        saw_graph_stop(graph);
    }
    errno = saved_errno;
}
// NOLINTEND(bugprone-signal-handler)

static void install_signal_handlers(saw_graph *graph) {
    running_graph = graph;
    const struct sigaction action = {.sa_handler = handle_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction hangup_action;
    if (sigaction(SIGHUP, NULL, &hangup_action) == 0 &&
        hangup_action.sa_handler != SIG_IGN) { // nohup ignores it
        sigaction(SIGHUP, &action, NULL);
    }
}

// Running -----------------------------------------------------------------------------------------

// A flowgraph file cannot store these flags, and omitting --shard changes the result.
static void print_required_flags(const saw_job *job, const saw_flag_group *group) {
    for (const saw_flag *flag = group->flags; flag->name; flag++) {
        const char *value = saw_get_flag(job, flag->name);
        if (value && strcmp(flag->name, "print-graph")) {
            saw_print_line(stdout, "# Pass `bandsaw run` the option --%s%s%s", flag->name,
                           flag->placeholder ? " " : "", flag->placeholder ? value : "");
        }
    }
}

static saw_status print_graph(const saw_job *job) {
    char *yaml = saw_graph_yaml(job->graph);
    if (!yaml) {
        return SAW_REFUSED;
    }
    print_required_flags(job, &saw_run_flags);
    print_required_flags(job, &saw_engine_flags);
    fputs(yaml, stdout);
    free(yaml);
    return SAW_OK;
}

static saw_status wait_with_progress(saw_graph *graph) {
    saw_status status;
    while ((status = saw_graph_wait(graph, PROGRESS_INTERVAL_MS)) == SAW_RUNNING) {
        json_t *stats = saw_take_json(saw_graph_stats(graph));
        saw_print_progress(stats);
        json_decref(stats);
    }
    saw_show_progress(NULL);
    return status;
}

static bool write_stats(const json_t *stats, const char *path) {
    const bool is_stdout = !strcmp(path, "-");
    FILE *file = is_stdout ? stdout : fopen(path, "we");
    bool is_written =
        file && json_dumpf(stats, file, SAW_JSON_STYLE) == 0 && fputc('\n', file) != EOF;
    if (file && !is_stdout && fclose(file)) {
        is_written = false;
    }
    if (!is_written) {
        saw_report_error("--stats: cannot write %s: %s", path, strerror(errno));
    }
    return is_written;
}

static saw_status wait_and_report(const saw_job *job, const char *stats_path) {
    const bool is_quiet = saw_get_flag(job, "quiet");
    saw_status status = !is_quiet && isatty(STDERR_FILENO) ? wait_with_progress(job->graph)
                                                           : saw_graph_wait(job->graph, -1);
    json_t *stats = saw_take_json(saw_graph_stats(job->graph));
    if (!is_quiet && status == SAW_OK) {
        saw_print_outputs(job->graph);
    }
    saw_print_summary(stats, first_signal_ns != 0, is_quiet || status != SAW_OK);
    if (stats_path && !write_stats(stats, stats_path)) {
        status = SAW_FAILED;
    }
    json_decref(stats);
    return status;
}

saw_status saw_run_job(saw_job *job) {
    if (saw_finalise_flags(job) != SAW_OK) {
        return SAW_REFUSED;
    }
    if (saw_get_flag(job, "print-graph")) {
        return print_graph(job);
    }

    const char *stats_path = saw_get_flag(job, "stats");
    saw_status status = saw_graph_plan(job->graph);
    if (stats_path) {
        saw_locate_at_flag(job->graph, "stats");
        status = saw_graph_claim_output(job->graph, stats_path);
    }
    if (status != SAW_OK) {
        return status;
    }

    saw_flush_warnings(true);
    install_signal_handlers(job->graph);
    status = saw_graph_start(job->graph);
    if (status == SAW_OK) {
        status = wait_and_report(job, stats_path);
    }
    running_graph = NULL;
    return status;
}
