// bandsaw spectrogram
#include "apps/cli/command.h"

static const saw_flag_group image_flags = {
    .title = "Image",
    .flags =
        (const saw_flag[]){
            {"out", "FILE.png", "The image file, or - for the standard output"},
            {"scan", NULL, "Draw a box around each signal that `bandsaw scan` detects"},
            {0},
        },
    .block_types = "spectrogram_sink",
    .hidden_params = "path",
};

static const saw_flag_group spectrum_flags = {
    .title = "Spectra (by default fitted to the length of the input)",
    .block_types = "spectrum",
    .hidden_params = "fit"};

static saw_status run_spectrogram(saw_job *job) {
    const char *output_path = saw_get_flag(job, "out");
    const char *height = saw_get_flag(job, "height");
    if (!output_path) {
        return saw_report_error("the output is missing; specify --out FILE.png");
    }
    saw_add_input_blocks(job, job->operands[0]);
    saw_add_block(job, "powers", "spectrum", &spectrum_flags);
    saw_bind_flag(job, "height", "powers", "fit", height ? height : "768");
    saw_add_block(job, "picture", "spectrogram_sink", &image_flags);
    saw_bind_flag(job, "out", "picture", "path", output_path);
    saw_connect_blocks(job, job->input_block, "powers -> picture.in");
    if (saw_get_flag(job, "scan")) {
        saw_add_detector(job, false);
        saw_graph_connect(job->graph, "detect -> picture.signals");
    }
    return saw_run_job(job);
}

const saw_command saw_spectrogram_command = {
    .name = "spectrogram",
    .usage = "INPUT --out FILE.png [--scan]",
    .summary = "Draw a recording of any length as a spectrogram image",
    .min_operand_count = 1,
    .max_operand_count = 1,
    .groups = {&image_flags, &spectrum_flags, &saw_detect_flags, &saw_input_flags,
               &saw_correction_flags, &saw_run_flags, &saw_engine_flags},
    .run = run_spectrogram,
};
