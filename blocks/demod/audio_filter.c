#include "blocks/demod/audio_filter.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>

int saw_require_complex_input(const saw_setup *setup) {
    if (setup->inputs[0].type & SAW_COMPLEX) {
        return 0;
    }
    return saw_fail(setup->node,
                    "demodulation requires complex samples, but the input is %s; insert a "
                    "channelizer or a tuner before it",
                    saw_format_type(setup->inputs[0].type).text);
}

static double get_output_rate(const saw_setup *setup, saw_audio_params audio) {
    return audio.rate != 0 || saw_is_param_set(setup->node, "rate") ? audio.rate
                                                                    : setup->inputs[0].rate;
}

int saw_choose_audio_band(const saw_setup *setup, saw_audio_params audio, saw_passband *band) {
    saw_fir ratio = {0};
    if (saw_choose_ratio(setup, get_output_rate(setup, audio), &ratio)) {
        return -1;
    }
    const double rate = saw_get_lower_rate(setup, &ratio);
    *band = saw_get_max_passband(setup, &ratio);
    if (saw_is_param_set(setup->node, "high")) {
        const double min_high = rate / 10000;
        const double max_high = rate * 0.48;
        if (!(audio.high >= min_high && audio.high <= max_high)) {
            return saw_fail_param(
                setup->node, "high",
                "`high` is %s, which is out of range for a sample rate of %s; use %s to %s",
                saw_format_number(audio.high).text, saw_format_number(rate).text,
                saw_format_number(min_high).text, saw_format_number(max_high).text);
        }
    } else if (audio.high == 0 || audio.high > band->high) {
        return 0;
    }
    *band = (saw_passband){-audio.high, audio.high, fmin(audio.high / 4, rate / 2 - audio.high)};
    return 0;
}

int saw_add_audio_filter(const saw_setup *setup, saw_audio_params audio, saw_passband band) {
    saw_fir *fir = saw_alloc(setup->node, 1, sizeof *fir);
    if (!fir || saw_choose_ratio(setup, get_output_rate(setup, audio), fir) ||
        saw_design_resampler(setup, band, fir)) {
        return -1;
    }
    return saw_add_internal_part(setup->node, "audio_filter", fir);
}

int saw_add_optional_audio_filter(const saw_setup *setup, saw_audio_params audio,
                                  double deemphasis) {
    saw_passband band = {0};
    if (saw_choose_audio_band(setup, audio, &band)) {
        return -1;
    }
    band.deemphasis = deemphasis;
    const bool keeps_rate = get_output_rate(setup, audio) == setup->inputs[0].rate;
    return keeps_rate && audio.high == 0 && deemphasis == 0
               ? 0
               : saw_add_audio_filter(setup, audio, band);
}

// The filter block --------------------------------------------------------------------------------

static int configure(void *state, saw_setup *setup) {
    saw_fir *fir = state;
    *fir = *(const saw_fir *)saw_get_init_data(setup->node);
    saw_set_metadata_flag(setup->node, &setup->outputs[0], &saw_audio_key, true);
    return saw_configure_resampler(setup, fir);
}

static const saw_block block = {
    .type = "audio_filter",
    .help = "Limits, de-emphasises and resamples a demodulator's audio in one filter",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(saw_fir),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure,
    .compute_length = saw_resampler_compute_length,
    .start = saw_resampler_start,
    .work = saw_resampler_work,
};
SAW_EXPORT_BLOCKS(&block);
