// Declarations that the files of `bandsaw bench` share.
#ifndef BANDSAW_APPS_BENCH_BENCH_H
#define BANDSAW_APPS_BENCH_BENCH_H

#include "apps/cli/command.h"

#include <complex.h>
#include <limits.h>

enum { SAW_BENCH_MAX_PARAM_COUNT = 16, SAW_BENCH_INTERVAL_COUNT = 7 };

#define SAW_BENCH_RATE 1e9 // of every job's input

// Entries of a workload's parameter table. The values are stored as text, so `offset` is unused.
// clang-format off
#define SAW_BENCH_INTEGER(name, value, min, max) {name, SAW_PARAM_INTEGER, 0, "", value, min, max}
#define SAW_BENCH_NUMBER(name, value, min, max) {name, SAW_PARAM_NUMBER, 0, "", value, min, max}
#define SAW_BENCH_CHOICE(name, value, choices) {name, SAW_PARAM_CHOICE, 0, "", value, 0, 0, choices}
// clang-format on

// One job: a kind of workload, with a value for each parameter.
typedef struct saw_bench {
    const struct saw_bench_kind *kind;
    saw_param params[SAW_BENCH_MAX_PARAM_COUNT + 1]; // the kind's, then the common ones
    saw_label values[SAW_BENCH_MAX_PARAM_COUNT];
    saw_options options;
    bool on_gpu, has_liquid_baseline;
    size_t interval_samples; // input samples per timing interval; 0 for the default

    // Set by the kind's prepare(). Output frame j depends on the input samples from j `consume` -
    // `history` to j `consume` + `lookahead`.
    size_t consume, history, lookahead;
    size_t width;       // of the input's frames; the sizes above are multiples of it
    size_t check_count; // output samples to verify in each window; 0 for the default
    size_t tap_count;   // random taps to generate, in memory and in a file
    float *taps;
    char taps_path[PATH_MAX];
} saw_bench;

// A window of the input.
typedef struct saw_bench_input {
    const double complex *samples;
    uint64_t position;
} saw_bench_input;

// Blocks that are connected in series.
typedef struct saw_bench_chain {
    saw_graph *graph;
    saw_label last; // the name of the last block
    size_t length;
} saw_bench_chain;

struct saw_bench_result;

typedef struct saw_bench_kind {
    const char *name;
    const char *required_block; // the type of an optional block, or NULL
    const saw_param *params;
    void (*prepare)(saw_bench *bench);
    // Adds the job's blocks with saw_bench_append_block.
    void (*build)(const saw_bench *bench, saw_bench_chain *chain);
    // The definition of one output sample, in float64.
    double complex (*reference)(const saw_bench *bench, saw_bench_input input, uint64_t frame,
                                size_t column);
    // Optional: liquid-dsp's input samples per second on one core, or 0 if it does not support the
    // job.
    double (*measure_liquid)(const saw_bench *bench);
    // Replaces build and reference for a job whose output is not a sample stream.
    saw_status (*measure)(const saw_bench *bench, saw_graph *graph, uint64_t interval_samples,
                          struct saw_bench_result *result);
    bool has_fft; // so --no-fuse is a baseline on the GPU
} saw_bench_kind;

// workloads/ --------------------------------------------------------------------------------------

extern const saw_bench_kind *const saw_bench_kinds[]; // NULL-terminated
extern const saw_bench_kind saw_bench_channelizer, saw_bench_fm, saw_bench_scan;
extern const saw_bench_kind saw_bench_tuner, saw_bench_fft2d, saw_bench_matrix,
    saw_bench_correction;

// job_parser.c ------------------------------------------------------------------------------------

extern const char *const saw_bench_gpu_jobs[], *const saw_bench_cpu_jobs[]; // NULL-terminated

// Calls `visit` for each combination of values in `specification`, until a call fails.
typedef saw_status saw_bench_visitor(const saw_bench *bench, void *context);
saw_status saw_bench_for_each_job(const char *specification, saw_bench_visitor *visit,
                                  void *context);

// The caller frees the result.
char *saw_bench_format_name(const saw_bench *bench);
// Return "" or 0 if the job has no such parameter.
const char *saw_bench_get_text(const saw_bench *bench, const char *param);
double saw_bench_get_number(const saw_bench *bench, const char *param);
size_t saw_bench_get_count(const saw_bench *bench, const char *param);
bool saw_bench_has_value(const saw_bench *bench, const char *param, const char *value);
saw_type saw_bench_get_format(const saw_bench *bench);

// liquid_baseline.c -------------------------------------------------------------------------------

double saw_measure_liquid_channelizer(const saw_bench *bench);
double saw_measure_liquid_filter(const saw_bench *bench);

// runner.c ----------------------------------------------------------------------------------------

void saw_bench_append_block(saw_bench_chain *chain, const char *type);
// Sets a parameter of the last block.
void saw_bench_set_param(saw_bench_chain *chain, const char *param, const char *format, ...)
    SAW_PRINTF(3);

typedef struct saw_bench_result {
    double rate;         // input samples per second: the median over the intervals
    double cpu_rate;     // per second of processor time, on all threads together
    double error;        // RMS error, relative to the RMS of the reference
    double output_bytes; // per input sample
    double liquid_rate;
    char device_name[128];
    char error_message[512]; // "" on success
} saw_bench_result;

saw_status saw_bench_measure_job(saw_bench bench, saw_bench_result *result);

// probe_blocks.c ----------------------------------------------------------------------------------

enum { SAW_BENCH_WINDOW_COUNT = 4 };

typedef struct saw_bench_reading {
    uint64_t frames;
    double seconds, cpu_seconds;
} saw_bench_reading;

// A sink that captures a few windows of its stream, and reads the clocks after each interval.
typedef struct saw_bench_probe {
    uint64_t window_starts[SAW_BENCH_WINDOW_COUNT]; // first frames
    size_t window_frames;
    uint64_t interval_frames; // 0 for no timing

    saw_stream stream;
    char *captured; // [window][frame]; the caller frees it
    saw_bench_reading readings[SAW_BENCH_INTERVAL_COUNT + 1];
    size_t reading_count;
} saw_bench_probe;

// The parameter `index` of a "bench_probe" block selects one of these.
extern saw_bench_probe saw_bench_probes[2];
extern const saw_block saw_bench_probe_block, saw_bench_copy_block;

saw_bench_reading saw_bench_read_clocks(uint64_t frames);
// Returns the median frames per second of the intervals between `count` readings.
double saw_bench_compute_median_rate(const saw_bench_reading *readings, size_t count);
// Uses the total of all intervals, because processor time has a coarse resolution.
double saw_bench_compute_cpu_rate(const saw_bench_reading *readings, size_t count);

// verify.c ----------------------------------------------------------------------------------------

// Uniform from -1 to 1, with a fixed seed.
void saw_bench_generate_noise(float *values, size_t count);
// Returns the relative RMS error of random samples from the output probe's windows, or NaN.
double saw_bench_compute_error(const saw_bench *bench, const saw_bench_probe *input,
                               const saw_bench_probe *output);

#endif
