// Changes the rate of every channel, with a polyphase filter.
#include "blocks/ops/resampler.h"
#include "blocks/ops/taps_loader.h"

typedef struct resample {
    saw_fir fir;
    double rate;
    const char *taps;
} resample;

static int choose_taps(resample *self, const saw_setup *setup) {
    static const float unit_tap = 1;
    saw_fir *fir = &self->fir;
    if (self->taps) {
        return saw_read_taps(setup->node, "taps", self->taps, 1, &fir->taps);
    }
    if (fir->up == fir->down) {
        fir->taps = (saw_taps){&unit_tap, 1};
        return 0;
    }
    return saw_design_resampler(setup, saw_get_max_passband(setup, fir), fir);
}

static int configure(void *state, saw_setup *setup) {
    resample *self = state;
    if (saw_choose_ratio(setup, self->rate, &self->fir) || choose_taps(self, setup)) {
        return -1;
    }
    return saw_configure_resampler(setup, &self->fir);
}

static const saw_param params[] = {
    {"rate", SAW_PARAM_NUMBER, offsetof(resample, rate), "Samples per second of the output",
     .required = true},
    {"taps", SAW_PARAM_PATH, offsetof(resample, taps),
     "Custom filter, as for scipy.signal.upfirdn: a taps file or a list"},
    {0},
};

static const saw_block block = {
    .type = "resample",
    .help = "Changes the rate of every channel; flat to 0.4 of the lower rate, without aliases",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(resample),
    .runs_on_gpu = true,
    .configure = configure,
    .compute_length = saw_resampler_compute_length,
    .start = saw_resampler_start,
    .work = saw_resampler_work,
};
SAW_EXPORT_BLOCKS(&block);
