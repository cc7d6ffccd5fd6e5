// bandsaw scan
#include "apps/cli/command.h"

#include <limits.h>
#include <string.h>

static const saw_flag_group resolution_flags = {
    .title = "Resolution",
    .flags =
        (const saw_flag[]){
            {"size", "N", "Bins in a spectrum; by default 256 to 8192, for bins of about 2 kHz"},
            {"average", "N", "Half-overlapping transforms in a spectrum (default 4)"},
            {0},
        },
};

const saw_flag_group saw_detect_flags = {.title = "Detection", .block_types = "detect"};

static const saw_flag_group result_flags = {
    .title = "Results",
    .flags =
        (const saw_flag[]){
            {"json", NULL, "Print a line of JSON for each signal instead of the table"},
            {"out", "OUTPUT",
             "DIR/ for a SigMF recording of each signal and annotations.sigmf-meta for the input; "
             "NAME.sigmf-meta for the annotations alone"},
            {0},
        },
    .block_types = "extract signal_sink",
    .hidden_params = "path print",
    .prefix = "out-",
    .unprefixed_params = "lead min_rate",
};

saw_status saw_add_detector(saw_job *job, bool has_resolution_flags) {
    saw_add_block(job, "spectrum", "spectrum", NULL);
    saw_graph_set(job->graph, "spectrum", "oversample", "2");
    const char *average = has_resolution_flags ? saw_get_flag(job, "average") : NULL;
    if (!average) {
        saw_graph_set(job->graph, "spectrum", "average", "4");
    }
    if (has_resolution_flags) {
        saw_bind_flag(job, "size", "spectrum", "size", saw_get_flag(job, "size"));
        saw_bind_flag(job, "average", "spectrum", "average", average);
    } else { // flags of these names set another spectrum
        for (const saw_param *param = saw_find_block(job, "spectrum")->params; param->name;
             param++) {
            saw_keep_param_name(job->graph, "spectrum", param->name);
            saw_keep_param_name(job->graph, "detect", param->name);
        }
    }
    saw_add_block(job, "detect", "detect", &saw_detect_flags);
    return saw_connect_blocks(job, job->input_block, "spectrum -> detect");
}

static void add_annotations(saw_job *job, const char *output_path, const char *name) {
    g_autofree char *path = g_build_filename(output_path, name, NULL);
    saw_add_block(job, "annotations", "annotation_sink", NULL);
    saw_bind_flag(job, "out", "annotations", "path", path);
    saw_graph_connect(job->graph, "input -> annotations.in");
    saw_graph_connect(job->graph, "detect -> annotations.signals");
}

static bool is_file_name(const char *path, const char *extension) {
    return extension && !strchr(extension, '/') && !g_file_test(path, G_FILE_TEST_IS_DIR);
}

static saw_status run_scan(saw_job *job) {
    const char *output_path = saw_get_flag(job, "out");
    if (output_path && (strstr(output_path, "://") || !strcmp(output_path, "-") ||
                        strlen(output_path) >= PATH_MAX)) {
        return saw_report_error(
            "--out: specify a directory or NAME.sigmf-meta; a flowgraph can send the "
            "signals elsewhere (see --print-graph)");
    }
    const char *extension = output_path ? strrchr(output_path, '.') : NULL;
    const bool should_extract = output_path && !(extension && !strcmp(extension, ".sigmf-meta"));
    if (should_extract && is_file_name(output_path, extension)) {
        return saw_report_error("--out: end %s in / for a directory, or specify NAME.sigmf-meta; "
                                "the list of signals is printed to the standard output",
                                output_path);
    }
    saw_add_input_blocks(job, job->operands[0]);
    saw_add_detector(job, true);
    if (should_extract) {
        saw_add_block(job, "extract", "extract", &result_flags);
        saw_connect_blocks(job, job->input_block, "extract.in");
    }
    saw_add_block(job, "scan", "signal_sink", should_extract ? &result_flags : NULL);
    saw_bind_flag(job, "json", "scan", "print", saw_get_flag(job, "json") ? "json" : NULL);
    if (should_extract) {
        saw_bind_flag(job, "out", "scan", "path", output_path);
    }
    saw_graph_connect(job->graph,
                      should_extract ? "detect -> extract.signals -> scan" : "detect -> scan");
    if (output_path) {
        add_annotations(job, output_path, should_extract ? "annotations.sigmf-meta" : NULL);
    }
    saw_add_services(job);
    return saw_run_job(job);
}

const saw_command saw_scan_command = {
    .name = "scan",
    .usage = "INPUT [--out DIR/] [--json]",
    .summary = "Detect the signals in a band, and extract each one",
    .details =
        "A signal is listed when it has ended. Times count from the first sample that is read.",
    .min_operand_count = 1,
    .max_operand_count = 1,
    .groups = {&result_flags, &saw_detect_flags, &resolution_flags, &saw_input_flags,
               &saw_correction_flags, &saw_monitor_flags, &saw_control_flags, &saw_run_flags,
               &saw_engine_flags},
    .run = run_scan,
};
