// bandsaw channelize
#include "apps/cli/command.h"

static const saw_flag_group channelizer_flags = {.title = "Channels", .block_types = "channelizer"};
static const saw_flag_group tuner_flags = {.title = "Channels at arbitrary frequencies",
                                           .block_types = "tuner",
                                           .prefix = "channel_",
                                           .unprefixed_params =
                                               "tune on_demand max_channels passband stopband"};

static void reject_inapplicable_flags(saw_job *job, bool uses_tuner) {
    const char *inapplicable_flags =
        uses_tuner ? "oversample decimation taps taps-per-channel attenuation select grid"
                   : "channel-rate";
    for (size_t i = 0; i < job->argument_count; i++) {
        if (!saw_has_word(inapplicable_flags, job->arguments[i].name)) {
            continue;
        }
        saw_locate_at_flag(job->graph, job->arguments[i].name);
        saw_graph_refuse(job->graph, "this option is not for %s",
                         uses_tuner
                             ? "a tuner, which takes --channel-rate, --passband and --stopband"
                             : "evenly spaced channels; use --oversample or --decimation");
    }
}

static saw_status run_channelize(saw_job *job) {
    const bool is_on_demand = saw_get_flag(job, "on-demand");
    const bool has_tune_list = saw_get_flag(job, "tune");
    const bool uses_tuner = has_tune_list || is_on_demand;
    if (has_tune_list + is_on_demand +
            (saw_get_flag(job, "channels") || saw_get_flag(job, "spacing")) !=
        1) {
        return saw_report_error("specify exactly one of --channels M, --spacing HZ, "
                                "--tune HZ:BW,... or --on-demand BW");
    }
    if (is_on_demand && !saw_get_flag(job, "out")) {
        return saw_report_error("--on-demand serves subscribers: add --out tcp://HOST:PORT");
    }
    reject_inapplicable_flags(job, uses_tuner);
    saw_add_input_blocks(job, job->operands[0]);
    saw_add_block(job, "channelizer", uses_tuner ? "tuner" : "channelizer",
                  uses_tuner ? &tuner_flags : &channelizer_flags);
    saw_connect_blocks(job, job->input_block, "channelizer");
    saw_add_outputs(job, saw_add_demodulator(job, "channelizer"), "power_table");
    saw_add_services(job);
    return saw_run_job(job);
}

const saw_command saw_channelize_command = {
    .name = "channelize",
    .usage =
        "INPUT (--channels M | --spacing HZ | --tune HZ:BW,... | --on-demand BW) [--out OUTPUT]",
    .summary = "Split a band into channels",
    .details = "Without --out it prints the power in each channel.",
    .min_operand_count = 1,
    .max_operand_count = 1,
    .groups = {&channelizer_flags, &tuner_flags, &saw_demod_flags, &saw_squelch_flags,
               &saw_input_flags, &saw_correction_flags, &saw_output_flags, &saw_monitor_flags,
               &saw_control_flags, &saw_run_flags, &saw_engine_flags},
    .run = run_channelize,
};
