// FM demodulator: a discriminator, followed by an optional audio filter.
#include "blocks/demod/audio_filter.h"
#include "kernels/portable/discriminator.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>
#include <internal/integer.h>

enum { GPU_THREADS = 256 };

// The discriminator -------------------------------------------------------------------------------

typedef struct discriminator {
    size_t width;
    float gain;
    saw_kernel *kernel;
} discriminator;

static int configure_discriminator(void *state, saw_setup *setup) {
    discriminator *self = state;
    const double deviation = *(const double *)saw_get_init_data(setup->node);
    self->width = setup->inputs[0].width;
    self->gain = (float)(setup->inputs[0].rate / (2 * M_PI * deviation));
    setup->inputs[0].type = SAW_CF32;
    setup->outputs[0].type = SAW_F32;
    saw_set_metadata_flag(setup->node, &setup->outputs[0], &saw_audio_key, true);
    setup->history = 1;
    setup->tail = 0; // the phase difference between zero and any sample is 0
    setup->delay = 0.5;
    setup->stateless = true;
    saw_log(setup->node, SAW_LOG_PLAN, "full scale at %.6g Hz", deviation);
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    static const char header[] = {
#include "kernels/portable/discriminator.h.inc"
    };
    static const char kernel[] = {
#include "kernels/cuda/discriminator.cu.inc"
    };
    discriminator *self = state;
    if (!setup->on_gpu) {
        return 0;
    }
    const char *source = saw_format_string(setup->node, "%s%s", header, kernel);
    if (source) {
        self->kernel = saw_kernel_compile(
            setup->node, (saw_kernel_spec){source, "run_discriminator", GPU_THREADS});
    }
    return self->kernel ? 0 : -1;
}

SAW_VECTORISED static void run_discriminator(saw_discriminator_arguments arguments) {
    SAW_INDEPENDENT for (size_t i = 0; i < arguments.sample_count; i++) {
        arguments.output[i] =
            arguments.gain * saw_compute_phase_difference(saw_load_sample(&arguments.input[i]),
                                                          saw_load_sample(&arguments.previous[i]));
    }
}

static int work(void *state, saw_io *io) {
    const discriminator *self = state;
    const saw_cf32 *input = io->inputs[0].data;
    const saw_discriminator_arguments arguments = {input, input - self->width, io->outputs[0].data,
                                                   io->steps * self->width, self->gain};
    if (self->kernel) {
        return saw_kernel_launch(
            io, self->kernel, saw_divide_round_up(arguments.sample_count, GPU_THREADS), &arguments);
    }
    run_discriminator(arguments);
    return 0;
}

static const saw_block discriminator_block = {
    .type = "discriminator",
    .help = "The phase difference between consecutive samples",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(discriminator),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_discriminator,
    .start = start,
    .work = work,
};

// The demodulator ---------------------------------------------------------------------------------

enum { NARROW, BROADCAST };

typedef struct fm_demod {
    int mode;
    saw_audio_params audio;
    double deviation, deemphasis;
} fm_demod;

// The nominal deviation is 75 kHz; the rest of the scale is headroom for overdeviation and
// frequency error. The filter's stopband starts just below the stereo pilot at 19 kHz.
static const fm_demod broadcast_defaults = {
    BROADCAST, {48e3, 15e3}, .deviation = 100e3, .deemphasis = 50};
static const double min_broadcast_rate = 160e3;

static int configure(void *state, saw_setup *setup) {
    fm_demod *self = state;
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate;
    if (saw_require_complex_input(setup)) {
        return -1;
    }
    if (self->mode == BROADCAST && rate < min_broadcast_rate) {
        return saw_fail_param(node, "mode",
                              "broadcast FM requires a channel rate of at least %s, but the rate "
                              "is %s; use wider channels, such as 200k",
                              saw_format_number(min_broadcast_rate).text,
                              saw_format_number(rate).text);
    }
    if (self->deemphasis > 0 && self->deemphasis < 1) {
        return saw_fail_param(
            node, "deemphasis",
            "`deemphasis` is %g, but its unit is microseconds; use 0, or at least 1, such as 75",
            self->deemphasis);
    }
    const fm_demod defaults =
        self->mode == BROADCAST ? broadcast_defaults : (fm_demod){.deviation = rate / 2};
    self->deviation = saw_is_param_set(node, "deviation") ? self->deviation : defaults.deviation;
    const double deemphasis =
        saw_is_param_set(node, "deemphasis") ? self->deemphasis : defaults.deemphasis;
    const saw_audio_params audio = {
        saw_is_param_set(node, "rate") ? self->audio.rate : defaults.audio.rate,
        saw_is_param_set(node, "high") ? self->audio.high : defaults.audio.high};
    if (saw_add_internal_part(node, discriminator_block.type, &self->deviation)) {
        return -1;
    }
    return saw_add_optional_audio_filter(setup, audio, deemphasis * 1e-6);
}

static const saw_param params[] = {
    {"mode", SAW_PARAM_CHOICE, offsetof(fm_demod, mode),
     "Two-way radio and data, unfiltered; or a broadcast station, in mono", "narrow",
     .choices = "narrow|broadcast"},
    {"rate", SAW_PARAM_NUMBER, offsetof(fm_demod, audio.rate),
     "Audio sample rate; by default the channel rate, or 48k for broadcast FM"},
    {"high", SAW_PARAM_NUMBER, offsetof(fm_demod, audio.high),
     "Highest audio frequency; by default the maximum that the rates allow, or 15k for broadcast "
     "FM"},
    {"deviation", SAW_PARAM_NUMBER, offsetof(fm_demod, deviation),
     "FM: deviation in Hz that maps to full scale; by default half the channel rate, or 100k "
     "for broadcast",
     NULL, 1e-6, 1e15},
    {"deemphasis", SAW_PARAM_NUMBER, offsetof(fm_demod, deemphasis),
     "FM: time constant in microseconds; by default none, or 50 for broadcast (the Americas use "
     "75)",
     NULL, 0, 1e4},
    {0},
};

static const saw_block block = {
    .type = "fm_demod",
    .help = "Demodulates narrow or broadcast FM on every channel",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(fm_demod),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block, &discriminator_block);
