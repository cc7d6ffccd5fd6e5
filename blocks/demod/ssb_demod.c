// Single-sideband demodulator: the real part of the output of a one-sided band-pass filter.
#include "blocks/demod/audio_filter.h"
#include "blocks/ops/level.h"

#include <bandsaw/composite.h>

static const double agc_step_seconds = 1e-2;
static const double agc_hold_seconds = 0.5; // longer than the pauses between words

static int configure_agc(void *state, saw_setup *setup) {
    saw_level *level = state;
    level->mode = SAW_LEVEL_AGC;
    return saw_configure_level(level, setup, agc_step_seconds, agc_hold_seconds);
}

static const saw_block agc_block = {
    .type = "agc",
    .help = "Normalises the audio level",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(saw_level),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_agc,
    .start = saw_start_level,
    .work = saw_run_level,
};

enum { UPPER, LOWER };

static const double default_rate = 48e3;

typedef struct ssb_demod {
    int sideband;
    saw_audio_params audio;
    double low;
    bool agc;
} ssb_demod;

static int configure(void *state, saw_setup *setup) {
    ssb_demod *self = state;
    saw_node *node = setup->node;
    // Without decimation, the filter's cost grows with the square of the channel rate.
    if (!saw_is_param_set(node, "rate") && setup->inputs[0].rate > 2 * default_rate &&
        self->audio.high <= 0.4 * default_rate) {
        self->audio.rate = default_rate;
    }
    saw_passband audio_band = {0};
    if (saw_require_complex_input(setup) ||
        saw_choose_audio_band(setup, self->audio, &audio_band)) {
        return -1;
    }
    if (self->low >= audio_band.high) {
        return saw_fail_param(node, "low",
                              "`low` is %s, but the audio passband ends at %s; use a value from 10 "
                              "to below that, or raise `high` and `rate`",
                              saw_format_number(self->low).text,
                              saw_format_number(audio_band.high).text);
    }
    // The stopband includes the carrier.
    const double transition = fmin(audio_band.transition, self->low);
    const saw_passband band = self->sideband == UPPER
                                  ? (saw_passband){self->low, audio_band.high, transition}
                                  : (saw_passband){-audio_band.high, -self->low, transition};
    if (saw_add_audio_filter(setup, self->audio, band) ||
        saw_set_part_param(saw_add_part(node, "convert"), "real", "true")) {
        return -1;
    }
    return !self->agc || saw_add_part(node, agc_block.type) ? 0 : -1;
}

static const saw_param params[] = {
    {"sideband", SAW_PARAM_CHOICE, offsetof(ssb_demod, sideband),
     "The side of the channel's centre that contains the audio", "upper", .choices = "upper|lower"},
    {"rate", SAW_PARAM_NUMBER, offsetof(ssb_demod, audio.rate),
     "Audio sample rate; by default the channel rate, or 48k if that exceeds 96k"},
    {"low", SAW_PARAM_NUMBER, offsetof(ssb_demod, low), "SSB: lowest audio frequency", "300", 10,
     1e15},
    {"high", SAW_PARAM_NUMBER, offsetof(ssb_demod, audio.high), "Highest audio frequency", "3k"},
    {"agc", SAW_PARAM_BOOL, offsetof(ssb_demod, agc),
     "Normalise the audio level of each channel: a tone peaks at a quarter of full scale", "false"},
    {0},
};

static const saw_block block = {
    .type = "ssb_demod",
    .help = "Demodulates the upper or lower sideband of every channel",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(ssb_demod),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block, &agc_block);
