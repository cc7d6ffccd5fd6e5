// Mutes each channel while its power is below a threshold.
#include "blocks/ops/dc_gate.h"
#include "blocks/ops/level.h"

#include <bandsaw/metadata.h>

enum { MIN_DECIBELS = -300, MAX_DECIBELS = 300 };

typedef struct squelch {
    saw_level level;
    double threshold, window, hang, dc_limit;
    bool has_dc_gate;
    saw_dc_gate dc_gate;
} squelch;

// The largest DC offset that is expected from the source, in dBFS.
static double get_default_dc_limit(const saw_stream *source) {
    if (source->type == SAW_CU8) {
        return -30; // 4 counts; an RTL-SDR has about 1
    }
    if (source->type == SAW_CS8 || source->pacing == SAW_PACING_LIVE) {
        return -23; // 9 counts of 8 bits, for a HackRF
    }
    return -38; // an RTL-SDR's samples after conversion to a wider type
}

static int configure_dc_gate(squelch *self, saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    const double limit = saw_is_param_set(setup->node, "dc_limit")
                             ? self->dc_limit
                             : get_default_dc_limit(saw_get_source_stream(setup->node));
    self->has_dc_gate =
        input->type & SAW_COMPLEX && !saw_find_axis(input, SAW_AXIS_BIN) && limit > MIN_DECIBELS;
    if (!self->has_dc_gate) {
        return 0;
    }
    const squelch *running = setup->change.previous_state;
    self->dc_gate = (saw_dc_gate){.threshold = self->level.threshold,
                                  .limit = (float)pow(10, limit / 10),
                                  .window_frames = self->level.step,
                                  .hang_windows = self->level.hold,
                                  .state = running ? running->dc_gate.state : NULL};
    return saw_configure_dc_gate(&self->dc_gate, setup);
}

static int configure(void *state, saw_setup *setup) {
    squelch *self = state;
    const saw_type type = setup->inputs[0].type;
    if (self->threshold > 0) {
        saw_log(setup->node, SAW_LOG_WARNING,
                "`threshold` is %g dB, which is relative to full scale, not to the noise floor; "
                "typical values are -90 to -30",
                self->threshold);
    }
    self->level.mode = type & SAW_COMPLEX ? SAW_LEVEL_GATE : SAW_LEVEL_REAL_GATE;
    self->level.threshold = (float)pow(10, self->threshold / 10);
    saw_set_metadata_flag(setup->node, &setup->outputs[0], &saw_squelched_key, true);
    if (saw_configure_level(&self->level, setup, self->window, self->hang)) {
        return -1;
    }
    return configure_dc_gate(self, setup);
}

static int start(void *state, const saw_setup *setup) {
    squelch *self = state;
    if (saw_start_level(&self->level, setup)) {
        return -1;
    }
    return self->has_dc_gate ? saw_start_dc_gate(&self->dc_gate, setup) : 0;
}

static int work_in_order(void *state, saw_io *io) {
    const squelch *self = state;
    return self->has_dc_gate ? saw_apply_dc_gate(&self->dc_gate, io) : 0;
}

static const saw_param params[] = {
    {"threshold", SAW_PARAM_NUMBER, offsetof(squelch, threshold),
     "Power that opens a channel, in dB relative to full scale", NULL, MIN_DECIBELS, MAX_DECIBELS,
     .required = true, .live = true},
    {"window", SAW_PARAM_SECONDS, offsetof(squelch, window),
     "Seconds over which the power is averaged", "0.005", 0, 10},
    {"hang", SAW_PARAM_SECONDS, offsetof(squelch, hang),
     "Seconds that a channel stays open after its power has fallen below the threshold", "0.02", 0,
     60},
    {"dc_limit", SAW_PARAM_NUMBER, offsetof(squelch, dc_limit),
     "Largest DC offset of the receiver that must not open a channel, in dB relative to full "
     "scale; by default -30 for cu8, -23 for cs8 and other live sources, else -38. -300 disables "
     "the check",
     NULL, MIN_DECIBELS, MAX_DECIBELS},
    {0},
};

static const saw_block block = {
    .type = "squelch",
    .help = "Outputs exact zeros for each channel whose power is below a threshold; precedes a "
            "demodulator",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(squelch),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = saw_run_level,
    .work_in_order = work_in_order,
};
SAW_EXPORT_BLOCKS(&block);
