// bandsaw bench
#include "apps/bench/bench.h"

#include <string.h>

#define TOLERANCE 2e-6

// The jobs of one device.
typedef struct job_series {
    const saw_job *job;
    saw_options options;
    bool on_gpu;
    size_t interval_samples;
    char *custom_jobs; // the jobs that the operands specify, or NULL for the standard jobs

    double copy_rates[2]; // on all threads, and on one; 0 until measured
    json_t *rows;         // NULL while the jobs are only counted
    size_t job_count, incorrect_count;
} job_series;

static saw_status measure_job(const job_series *series, const saw_bench *job, bool is_unfused,
                              saw_bench_result *result) {
    saw_bench bench = *job;
    bench.options = series->options;
    bench.options.no_fuse |= is_unfused;
    if (!bench.options.threads) {
        bench.options.threads = (int)saw_bench_get_number(job, "threads");
    }
    bench.on_gpu = series->on_gpu;
    bench.interval_samples = series->interval_samples;
    bench.has_liquid_baseline = !series->on_gpu && !saw_get_flag(series->job, "no-baseline");
    const saw_status status = saw_bench_measure_job(bench, result);
    if (status != SAW_OK) {
        g_autofree char *name = saw_bench_format_name(job);
        saw_report_error("%s: %s", name, result->error_message);
    }
    return status;
}

static saw_status measure_copy(const saw_bench *bench, void *context) {
    job_series *series = context;
    saw_bench_result result;
    const saw_status status = measure_job(series, bench, false, &result);
    series->copy_rates[saw_bench_get_number(bench, "threads") == 1] = result.rate;
    return status;
}

// Sets `*limit` to the rate of a copy that moves as many bytes, unless the job crosses a bus.
static saw_status compute_copy_limit(job_series *series, const saw_bench *bench,
                                     double output_bytes, double *limit) {
    const bool is_single_threaded = saw_bench_get_number(bench, "threads") == 1;
    if (!saw_bench_has_value(bench, "from", "device") ||
        !saw_bench_has_value(bench, "to", "device")) {
        return SAW_OK;
    }
    if (series->copy_rates[is_single_threaded] == 0 &&
        saw_bench_for_each_job(is_single_threaded ? "copy threads=1" : "copy", measure_copy,
                               series) != SAW_OK) {
        return SAW_FAILED;
    }
    const size_t input_bytes = saw_sample_bytes(saw_bench_get_format(bench));
    *limit = series->copy_rates[is_single_threaded] * 2 * sizeof(saw_cf32) /
             ((double)input_bytes + output_bytes);
    return SAW_OK;
}

static saw_label format_cell(const json_t *row, const char *key, double unit, int decimals) {
    saw_label label = {"-"};
    if (json_is_number(json_object_get(row, key))) {
        snprintf(label.text, sizeof label.text, "%.*f", decimals,
                 saw_get_json_number(row, key) / unit);
    }
    return label;
}

static void print_row(const job_series *series, const json_t *row) {
    static const char row_format[] = "%8s %8s %8s %9s %6s %8s  %s";
    const double unit = series->on_gpu ? 1e9 : 1e6;
    const int decimals = series->on_gpu;
    if (series->job_count == 1) {
        const char *gpu_name = saw_get_json_string(row, "device_name");
        saw_print_line(stdout, "%s%s%s%s, in %s of input", saw_get_json_string(row, "device"),
                       *gpu_name ? " (" : "", gpu_name, *gpu_name ? ")" : "",
                       series->on_gpu ? "GS/s" : "MS/s");
        saw_print_line(stdout, row_format, "bandsaw", series->on_gpu ? "GB/s out" : "per core",
                       "copy", series->on_gpu ? "cuFFT" : "liquid", "ratio", "error", "job");
    }
    saw_label error = {"WRONG"};
    if (json_is_true(json_object_get(row, "right"))) {
        snprintf(error.text, sizeof error.text, "%.1e", saw_get_json_number(row, "error"));
    }
    saw_print_line(stdout, row_format, format_cell(row, "rate", unit, decimals).text,
                   format_cell(row, series->on_gpu ? "output_bytes_per_second" : "rate_per_core",
                               unit, decimals)
                       .text,
                   format_cell(row, "copy_limit", unit, decimals).text,
                   format_cell(row, "baseline", unit, decimals).text,
                   format_cell(row, "ratio", 1, 2).text, error.text,
                   saw_get_json_string(row, "job"));
    fflush(stdout);
}

// Returns NULL for a value that was not measured.
static json_t *build_measurement_json(double value) {
    return value > 0 && isfinite(value) ? json_real(value) : NULL;
}

static bool is_selected(const job_series *series, const saw_bench *bench) {
    if (series->custom_jobs) {
        return true;
    }
    g_autofree char *name = saw_bench_format_name(bench);
    bool is_match = !series->job->operand_count;
    for (const char *const *word = series->job->operands; *word; word++) {
        is_match = is_match || strstr(name, *word);
    }
    return is_match && (!bench->kind->required_block ||
                        saw_find_block(series->job, bench->kind->required_block));
}

static saw_status run_selected_job(const saw_bench *bench, void *context) {
    job_series *series = context;
    if (!is_selected(series, bench)) {
        return SAW_OK;
    }
    series->job_count++;
    if (!series->rows) {
        return SAW_OK;
    }
    saw_bench_result result;
    saw_bench_result unfused = {0};
    double limit = 0;
    saw_status status = measure_job(series, bench, false, &result);
    status =
        status == SAW_OK ? compute_copy_limit(series, bench, result.output_bytes, &limit) : status;
    if (status == SAW_OK && series->on_gpu && limit > 0 && bench->kind->has_fft &&
        !saw_get_flag(series->job, "no-baseline")) {
        status = measure_job(series, bench, true, &unfused);
    }
    if (status != SAW_OK) {
        return status;
    }
    const double baseline = series->on_gpu ? unfused.rate : result.liquid_rate;
    const bool is_correct = result.error <= TOLERANCE && unfused.error <= TOLERANCE;
    g_autofree char *name = saw_bench_format_name(bench);
    json_t *row = json_pack(
        "{ss ss ss so? so? so? so? so? so? so? sb}", "job", name, "device", series->options.device,
        "device_name", result.device_name, "rate", build_measurement_json(result.rate),
        "rate_per_core", build_measurement_json(series->on_gpu ? 0 : result.cpu_rate),
        "output_bytes_per_second", build_measurement_json(result.rate * result.output_bytes),
        "copy_limit", build_measurement_json(limit), "baseline", build_measurement_json(baseline),
        "ratio", build_measurement_json(result.rate / baseline), "error", json_real(result.error),
        "right", is_correct);
    if (json_array_append_new(series->rows, row)) {
        return saw_report_error("out of memory");
    }
    series->incorrect_count += !is_correct;
    if (!saw_get_flag(series->job, "json")) {
        print_row(series, row);
    }
    return SAW_OK;
}

static saw_status run_series(job_series *series, const char *device) {
    series->on_gpu = strcmp(device, "cpu");
    series->options.device = device;
    series->job_count = 0;
    series->copy_rates[0] = series->copy_rates[1] = 0;
    const char *const custom_jobs[] = {series->custom_jobs, NULL};
    const char *const *table = series->on_gpu ? saw_bench_gpu_jobs : saw_bench_cpu_jobs;
    saw_status status = SAW_OK;
    for (table = series->custom_jobs ? custom_jobs : table; *table && status == SAW_OK; table++) {
        status = saw_bench_for_each_job(*table, run_selected_job, series);
    }
    return status;
}

static bool has_gpu(void) {
    g_autoptr(saw_graph) graph = saw_graph_new(&(saw_options){.device = "cuda"});
    if (!graph) {
        return false;
    }
    saw_bench_chain chain = {.graph = graph};
    saw_bench_append_block(&chain, "signal_source");
    saw_bench_set_param(&chain, "samples", "1");
    saw_bench_append_block(&chain, "null_sink");
    return saw_graph_run(graph) == SAW_OK;
}

static saw_status parse_interval_flag(job_series *series) {
    const char *text = saw_get_flag(series->job, "lap");
    double sample_count = 0;
    if (text &&
        (!saw_parse_number(text, &sample_count) || sample_count < 1 || sample_count > 1e12)) {
        return saw_report_error("--lap: '%s' is not a number from 1 to 1e12", text);
    }
    series->interval_samples = (size_t)sample_count;
    return SAW_OK;
}

static saw_status run_bench(saw_job *job) {
    g_autofree char *operands = g_strjoinv(" ", (char **)job->operands);
    job_series series = {.job = job,
                         .options = job->options,
                         .custom_jobs = strchr(operands, '=') ? operands : NULL};
    const char *device = job->options.device;
    const bool is_device_set = device && strcmp(device, "auto");
    const char *devices[] = {is_device_set ? device : "cpu",
                             !is_device_set && has_gpu() ? "cuda" : NULL, NULL};
    saw_status status = parse_interval_flag(&series);
    size_t job_count = 0;
    for (size_t i = 0; devices[i] && status == SAW_OK; i++) {
        status = run_series(&series, devices[i]);
        job_count += series.job_count;
    }
    if (status != SAW_OK) {
        return status;
    }
    if (!job_count) {
        return saw_report_error(
            "no job name contains '%s'; specify a kind with a parameter, such as "
            "`fft size=1024`",
            job->operands[0]);
    }
    if (!(series.rows = json_array())) {
        return saw_report_error("out of memory");
    }
    saw_flush_warnings(true);
    for (size_t i = 0; devices[i] && status == SAW_OK; i++) {
        status = run_series(&series, devices[i]);
    }
    if (status == SAW_OK && saw_get_flag(job, "json")) {
        status = saw_print_json(json_incref(series.rows));
    }
    json_decref(series.rows);
    if (status == SAW_OK && series.incorrect_count) {
        saw_report_error("%zu jobs produced incorrect output; please report this",
                         series.incorrect_count);
        return SAW_FAILED;
    }
    return status;
}

static const saw_flag_group measurement_flags = {
    .title = "Measurement",
    .flags =
        (const saw_flag[]){
            {"json", NULL, "Print the results as JSON"},
            {"no-baseline", NULL, "Skip liquid-dsp and the separate passes around cuFFT"},
            {"lap", "SAMPLES", "Input samples per timing interval"},
            {0},
        },
};

const saw_command saw_bench_command = {
    .name = "bench",
    .usage = "[WORD ... | KIND NAME=VALUE[,VALUE ...] ...]",
    .summary = "Time the standard jobs on this machine and verify their output",
    .details = "Runs the standard jobs on the CPU and on the GPU, or those with a WORD in their "
               "name.\nOther sizes are written like the names, with lists for several jobs:\n\n"
               "  bandsaw bench channelizer channels=300,600 oversample=2 format=cs16\n\n"
               "The error for an unknown parameter lists the valid ones.",
    .max_operand_count = SIZE_MAX,
    .groups = {&measurement_flags, &saw_engine_flags},
    .run = run_bench,
};
