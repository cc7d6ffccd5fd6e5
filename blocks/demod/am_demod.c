// AM demodulator: the envelope minus the carrier, followed by an optional audio filter.
#include "blocks/demod/audio_filter.h"
#include "blocks/ops/level.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>

// The carrier is the mean over four steps, which tracks fading but no audio above 150 Hz.
static const double step_seconds = 5e-3;

static int configure_envelope(void *state, saw_setup *setup) {
    saw_level *level = state;
    level->mode = *(const saw_level_mode *)saw_get_init_data(setup->node);
    saw_set_metadata_flag(setup->node, &setup->outputs[0], &saw_audio_key, true);
    return saw_configure_level(level, setup, step_seconds, 0);
}

static const saw_block envelope_block = {
    .type = "envelope",
    .help = "The magnitude minus its mean",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(saw_level),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_envelope,
    .start = saw_start_level,
    .work = saw_run_level,
};

typedef struct am_demod {
    saw_audio_params audio;
    bool agc;

    saw_level_mode level_mode;
} am_demod;

static int configure(void *state, saw_setup *setup) {
    am_demod *self = state;
    const bool has_agc = self->agc || !saw_is_param_set(setup->node, "agc");
    self->level_mode = has_agc ? SAW_LEVEL_MODULATION : SAW_LEVEL_ENVELOPE;
    if (saw_require_complex_input(setup) ||
        saw_add_internal_part(setup->node, envelope_block.type, &self->level_mode)) {
        return -1;
    }
    return saw_add_optional_audio_filter(setup, self->audio, 0);
}

static const saw_param params[] = {
    {"rate", SAW_PARAM_NUMBER, offsetof(am_demod, audio.rate),
     "Audio sample rate; by default the channel rate"},
    {"high", SAW_PARAM_NUMBER, offsetof(am_demod, audio.high),
     "Highest audio frequency; by default the maximum that the rates allow"},
    {"agc", SAW_PARAM_BOOL, offsetof(am_demod, agc),
     "Normalise the audio level of each channel; by default on for AM and off for SSB"},
    {0},
};

static const saw_block block = {
    .type = "am_demod",
    .help = "Demodulates AM on every channel, by its envelope",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(am_demod),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block, &envelope_block);
