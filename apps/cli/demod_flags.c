// The blocks that --squelch and --demod insert between the channelizer and the outputs.
#include "apps/cli/command.h"

#include <string.h>

#define MODES "fm|wfm|am|usb|lsb"

const saw_flag_group saw_demod_flags = {
    .title = "Demodulation",
    .flags =
        (const saw_flag[]){
            {"demod", MODES,
             "Demodulate every channel: narrow FM, broadcast FM, AM or single sideband. A "
             "directory then receives WAV files, and - receives 16-bit samples"},
            {0},
        },
    .block_types = "fm_demod am_demod ssb_demod",
    .hidden_params = "mode sideband",
    .prefix = "audio-",
    .unprefixed_params = "deviation deemphasis agc",
};

const saw_flag_group saw_squelch_flags = {
    .title = "Squelch",
    .flags =
        (const saw_flag[]){
            {"squelch", "DB",
             "Mute a channel while its power, as in the power table, is below this threshold"},
            {0},
        },
    .block_types = "squelch",
    .hidden_params = "threshold",
    .prefix = "squelch-",
};

static void set_number(saw_job *job, const char *block, const char *param, double value) {
    saw_graph_set(job->graph, block, param, saw_format_number(value).text);
}

// The channels are widened to fit the demodulator's signal unless a flag specifies the filter.
static bool has_filter_flags(const saw_job *job) {
    return saw_get_flag(job, "taps") || saw_get_flag(job, "taps-per-channel") ||
           saw_get_flag(job, "passband") || saw_get_flag(job, "stopband");
}

// Returns --spacing, or 0 if it is not set or if a flag specifies the channel rate.
static double get_adjustable_spacing(const saw_job *job) {
    const char *text = saw_get_flag(job, "spacing");
    double spacing = 0;
    const bool has_rate = saw_get_flag(job, "oversample") || saw_get_flag(job, "decimation");
    return !has_rate && text && saw_parse_number(text, &spacing) ? spacing : 0;
}

static bool uses_tuner(const saw_job *job) {
    return saw_get_flag(job, "tune") || saw_get_flag(job, "on-demand");
}

// The default of 0.8 attenuates the sidebands at full deviation, which limits the SINAD to 47 dB.
static void widen_channels_for_narrow_fm(saw_job *job, const char *channelizer) {
    if (!uses_tuner(job)) {
        set_number(job, channelizer, "passband", 0.9);
    }
}

// The grid may be as fine as 50 kHz, but each station needs the filter and rate of a 200 kHz grid.
static void widen_channels_for_broadcast(saw_job *job, const char *channelizer) {
    const double spacing = get_adjustable_spacing(job);
    if (spacing < 50e3 || spacing >= 200e3) {
        return;
    }
    set_number(job, channelizer, "oversample", 400e3 / spacing);
    set_number(job, channelizer, "passband", 160e3 / spacing);
    set_number(job, channelizer, "stopband", 240e3 / spacing);
}

// The signal lies on one side of the centre. Speech fits if the spacing is at least 7.5 kHz.
static void widen_channels_for_sideband(saw_job *job, const char *channelizer) {
    const double spacing = get_adjustable_spacing(job);
    if (spacing > 0 && spacing < 7.5e3) {
        set_number(job, channelizer, "oversample", 2.5);
    } else if (!uses_tuner(job)) {
        return;
    }
    set_number(job, channelizer, "passband", 2);
    set_number(job, channelizer, "stopband", 2.5);
}

typedef struct demod_mode {
    const char *name, *type;
    void (*widen_channels)(saw_job *job, const char *channelizer);
    const char *fm_mode, *sideband; // values of `mode` and `sideband`, or NULL
} demod_mode;

static const demod_mode demod_modes[] = {
    {"fm", "fm_demod", widen_channels_for_narrow_fm},
    {"wfm", "fm_demod", widen_channels_for_broadcast, .fm_mode = "broadcast"},
    {"am", "am_demod"},
    {"usb", "ssb_demod", widen_channels_for_sideband, .sideband = "upper"},
    {"lsb", "ssb_demod", widen_channels_for_sideband, .sideband = "lower"},
    {0},
};

static void add_demodulator_block(saw_job *job, const char *name, const char *channelizer) {
    const demod_mode *mode = demod_modes;
    while (mode->name && strcasecmp(mode->name, name)) {
        mode++;
    }
    if (!mode->name) {
        saw_locate_at_flag(job->graph, "demod");
        saw_graph_refuse(job->graph, "'%.80s' is not one of " MODES, name);
        return;
    }
    saw_add_block(job, "demod", mode->type, &saw_demod_flags);
    saw_locate_at_flag(job->graph, "demod");
    saw_bind_flag(job, "demod", "demod", "mode", mode->fm_mode);
    saw_bind_flag(job, "demod", "demod", "sideband", mode->sideband);
    if (mode->widen_channels && !has_filter_flags(job)) {
        mode->widen_channels(job, channelizer);
    }
}

static bool is_in_group(const char *flag, const saw_flag_group *group) {
    return g_str_has_prefix(flag, group->prefix) || saw_has_word(group->unprefixed_params, flag);
}

static void reject_unconsumed_flags(saw_job *job, const char *demod) {
    for (size_t i = 0; i < job->argument_count; i++) {
        const saw_argument *argument = &job->arguments[i];
        if (!argument->is_unconsumed) {
            continue;
        }
        saw_locate_at_flag(job->graph, argument->name);
        if (is_in_group(argument->name, &saw_squelch_flags)) {
            saw_graph_refuse(job->graph, "this option needs --squelch DB");
        } else if (is_in_group(argument->name, &saw_demod_flags) && !demod) {
            saw_graph_refuse(job->graph, "this option needs --demod " MODES);
        } else if (is_in_group(argument->name, &saw_demod_flags)) {
            saw_graph_refuse(job->graph, "this option is not for --demod %s; remove it", demod);
        }
    }
    saw_locate_at_flag(job->graph, NULL);
}

const char *saw_add_demodulator(saw_job *job, const char *channelizer) {
    const char *threshold = saw_get_flag(job, "squelch");
    const char *demod = saw_get_flag(job, "demod");
    const char *last_block = channelizer;
    if (threshold) {
        saw_add_block(job, "squelch", "squelch", &saw_squelch_flags);
        saw_bind_flag(job, "squelch", "squelch", "threshold", threshold);
        saw_connect_blocks(job, last_block, "squelch");
        last_block = "squelch";
    }
    if (demod) {
        add_demodulator_block(job, demod, channelizer);
        saw_connect_blocks(job, last_block, "demod");
        last_block = "demod";
    }
    reject_unconsumed_flags(job, demod);
    return last_block;
}
