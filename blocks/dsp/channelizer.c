// The polyphase channelizer: a fold, an FFT, and a selection of channels in order of frequency.
// If the spacing does not divide the rate, the block expands to a tuner.
#include "blocks/ops/channel_grid.h"
#include "blocks/ops/standard_stages.h"
#include "blocks/ops/taps_loader.h"
#include "blocks/ops/tuner_plan.h"

#include <bandsaw/metadata.h>
#include <glib.h>
#include <internal/integer.h>
#include <string.h>

enum { MAX_CHANNELS = 1 << 20 };

typedef struct channelizer {
    int64_t channels, decimation, taps_per_channel;
    double spacing, oversample, grid;
    double passband, stopband, attenuation;
    const char *taps, *select;

    saw_tuner_plan plan; // `plan.slots` and the channel list are also used without a tuner
    saw_taps filter;
    double delay;
} channelizer;

// The specification of the filter. The bands are two-sided widths, in channel spacings.
typedef struct prototype_spec {
    size_t taps_per_channel;
    double passband, stopband, attenuation;
} prototype_spec;

// Accepts a rounded spacing such as 8333.333, provided that no channel is off by more than 0.5 Hz.
static bool is_divisor(double spacing, double rate) {
    return fabs(round(rate / spacing) * spacing - rate) <= fmin(1, rate * 1e-6);
}

static int get_channel_count(const channelizer *self, const saw_setup *setup,
                             size_t *channel_count) {
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate;
    *channel_count = (size_t)self->channels;
    if (!saw_is_param_set(node, "spacing")) {
        return *channel_count ? 0 : saw_fail(node, "set either `channels` or `spacing`");
    }
    const double exact_count = rate / self->spacing;
    if (!(round(exact_count) >= 2 && round(exact_count) <= MAX_CHANNELS)) {
        return saw_fail_param(
            node, "spacing", "`spacing` %s is out of range for an input rate of %s: use %s to %s",
            saw_format_number(self->spacing).text, saw_format_number(rate).text,
            saw_format_number(rate / MAX_CHANNELS).text, saw_format_number(rate / 2).text);
    }
    if (*channel_count &&
        (!is_divisor(self->spacing, rate) || (double)*channel_count != round(exact_count))) {
        return saw_fail_param(node, "spacing",
                              "%zu channels are %s apart, but `spacing` is %s: set only one of "
                              "`channels` and `spacing`",
                              *channel_count, saw_format_number(rate / (double)*channel_count).text,
                              saw_format_number(self->spacing).text);
    }
    *channel_count = (size_t)round(exact_count);
    return 0;
}

static int choose_decimation(const channelizer *self, saw_setup *setup, size_t channel_count) {
    saw_node *node = setup->node;
    if (!(self->oversample >= 1 && self->oversample <= (double)channel_count)) {
        return saw_fail_param(node, "oversample",
                              "`oversample` is %g: use 1 to %zu, the number of channels",
                              self->oversample, channel_count);
    }
    if ((size_t)self->decimation > channel_count) {
        return saw_fail_param(node, "decimation",
                              "`decimation` is %ld: use 1 to %zu, the number of channels",
                              self->decimation, channel_count);
    }
    // The tolerance makes 1.6666667 equivalent to 5/3.
    const size_t implied_decimation =
        (size_t)((double)channel_count / self->oversample * (1 + 1e-7));
    setup->consume = self->decimation ? (size_t)self->decimation : implied_decimation;
    if (saw_is_param_set(node, "oversample") && setup->consume != implied_decimation) {
        return saw_fail_param(node, "decimation",
                              "`oversample` %g implies a decimation of %zu, but `decimation` is "
                              "%zu: set only one of them",
                              self->oversample, implied_decimation, setup->consume);
    }
    return 0;
}

// Returns the smallest even number of taps per channel that achieves the transition width.
static double estimate_taps_per_channel(const prototype_spec *filter) {
    const double transition = (filter->stopband - filter->passband) / 2;
    return 2 * ceil(saw_get_kaiser_product(filter->attenuation) / transition / 2);
}

// Derives the band edges or the attenuation that the user has not set from `taps_per_channel`.
static int fit_to_length(saw_node *node, prototype_spec *filter) {
    const double length = (double)filter->taps_per_channel;
    const double widening = 2 * saw_get_kaiser_product(filter->attenuation) / length;
    const bool has_passband = saw_is_param_set(node, "passband");
    const bool has_stopband = saw_is_param_set(node, "stopband");
    bool is_feasible = true;
    if (has_passband && has_stopband) {
        const double achieved_attenuation =
            saw_get_kaiser_attenuation((filter->stopband - filter->passband) / 2 * length);
        const bool is_attenuation_free = !saw_is_param_set(node, "attenuation");
        is_feasible = achieved_attenuation >=
                      (is_attenuation_free ? SAW_MIN_ATTENUATION : filter->attenuation);
        if (is_feasible && is_attenuation_free) {
            filter->attenuation = fmin(achieved_attenuation, SAW_MAX_ATTENUATION);
        }
    } else if (has_passband) {
        filter->stopband = filter->passband + widening;
    } else if (has_stopband) {
        is_feasible = filter->stopband >= widening;
        // For the error message, assume the default ratio of passband to stopband.
        filter->passband = is_feasible ? filter->stopband - widening : filter->stopband * 2 / 3;
    } else {
        filter->passband = 1 - widening / 2;
        filter->stopband = 1 + widening / 2;
    }
    if (!is_feasible) {
        return saw_fail_param(node, "taps_per_channel",
                              "`taps_per_channel` %zu cannot achieve these bands at %g dB: use "
                              "%.0f, or widen the transition",
                              filter->taps_per_channel, filter->attenuation,
                              estimate_taps_per_channel(filter));
    }
    return 0;
}

static int choose_prototype(const channelizer *self, saw_node *node, size_t channel_count,
                            prototype_spec *filter) {
    *filter = (prototype_spec){(size_t)self->taps_per_channel, self->passband, self->stopband,
                               self->attenuation};
    const bool has_both_edges =
        saw_is_param_set(node, "passband") && saw_is_param_set(node, "stopband");
    if ((has_both_edges || !self->taps_per_channel) && filter->passband >= filter->stopband) {
        return saw_fail_param(node, saw_is_param_set(node, "stopband") ? "stopband" : "passband",
                              "`stopband` (%g) must be larger than `passband` (%g)",
                              filter->stopband, filter->passband);
    }
    if (self->taps_per_channel && fit_to_length(node, filter)) {
        return -1;
    }
    if (filter->passband + filter->stopband >= 2 * (double)channel_count) {
        return saw_fail(node,
                        "`passband` %g and `stopband` %g are too wide for %zu channels: their mean "
                        "must be less than the number of channels",
                        filter->passband, filter->stopband, channel_count);
    }
    const double length =
        self->taps_per_channel ? (double)self->taps_per_channel : estimate_taps_per_channel(filter);
    if (length * (double)channel_count > SAW_MAX_TAPS) {
        return saw_fail(node,
                        "%zu channels of %.0f taps are over the limit of %zu taps: use at "
                        "most %zu per channel, or a wider transition",
                        channel_count, length, SAW_MAX_TAPS, SAW_MAX_TAPS / channel_count);
    }
    filter->taps_per_channel = (size_t)length;
    return 0;
}

static void log_band_edges(saw_node *node, const prototype_spec *filter, double stop_edge,
                           double spacing) {
    const char *passband_text = "have no flat passband";
    if (filter->passband > 0) {
        passband_text = saw_format_string(node, "pass +-%.3f spacings (%.6g Hz)",
                                          filter->passband / 2, filter->passband / 2 * spacing);
    }
    saw_log(node, SAW_LOG_WARNING,
            "%zu taps per channel %s and are %.0f dB down from +-%.3f spacings (%.6g Hz)",
            filter->taps_per_channel, passband_text ? passband_text : "",
            floor(filter->attenuation), stop_edge, stop_edge * spacing);
}

static int design_taps(const channelizer *self, saw_setup *setup, size_t channel_count,
                       saw_taps *taps) {
    prototype_spec filter;
    if (choose_prototype(self, setup->node, channel_count, &filter)) {
        return -1;
    }
    const size_t count = filter.taps_per_channel * channel_count;
    float *values = saw_alloc(setup->node, count, sizeof *values);
    if (!values) {
        return -1;
    }
    const double cutoff = (filter.passband + filter.stopband) / 4 / (double)channel_count;
    saw_design_kaiser_lowpass(values, count, cutoff, filter.attenuation);
    if (self->taps_per_channel) {
        const double stop_edge = saw_get_kaiser_stop_edge(count, cutoff, filter.attenuation);
        log_band_edges(setup->node, &filter,
                       fmax(stop_edge * (double)channel_count, filter.stopband / 2),
                       setup->inputs[0].rate / (double)channel_count);
    }
    *taps = (saw_taps){values, count, false};
    setup->delay = (double)(count - 1) / 2;
    return 0;
}

static int read_taps(const channelizer *self, saw_setup *setup, saw_taps *taps) {
    static const char *const design_params[] = {"taps_per_channel", "passband", "stopband",
                                                "attenuation", NULL};
    if (saw_reject_design_params(setup, design_params) ||
        saw_read_taps(setup->node, "taps", self->taps, 1, taps)) {
        return -1;
    }
    setup->delay = saw_get_group_delay(*taps);
    return 0;
}

// Returns the offset in Hz from the input's centre to the nearest frequency on `grid`.
static double get_grid_offset(const channelizer *self, const saw_setup *setup, double spacing) {
    const saw_stream *input = &setup->inputs[0];
    const double offset = remainder(self->grid - saw_get_column_frequency(input, 0), spacing);
    // A negligible offset is rounding error, and needs no mixer.
    const bool is_significant = fabs(offset) > 1e-15 * (fabs(self->grid) + input->rate);
    return saw_is_param_set(setup->node, "grid") && is_significant ? offset : 0;
}

static saw_channel_grid create_grid(const channelizer *self, const saw_setup *setup,
                                    size_t channel_count) {
    const saw_stream *input = &setup->inputs[0];
    const int64_t half = (int64_t)channel_count / 2;
    const bool is_complex = input->type & SAW_COMPLEX;
    saw_channel_grid grid = {.origin = saw_get_column_frequency(input, 0),
                             .spacing = input->rate / (double)channel_count,
                             .first = is_complex ? -half : 0,
                             .last = is_complex ? (int64_t)channel_count - 1 - half : half};
    grid.origin += get_grid_offset(self, setup, grid.spacing);
    return grid;
}

// Sets the centres of the selected channels. A live change of another parameter retains them.
static int select_channels(channelizer *self, const saw_setup *setup, saw_channel_grid grid) {
    const channelizer *running = setup->change.previous_state;
    saw_tuner_plan *plan = &self->plan;
    const int64_t *selected = NULL;
    if (running && strcmp(setup->change.param, "select") != 0) {
        plan->count = running->plan.count;
    } else {
        saw_channel_grid retuned = grid;
        retuned.origin += setup->change.frequency_offset;
        if (!(selected = saw_select_channels(setup->node, &retuned, self->select, &plan->count))) {
            return -1;
        }
    }
    double *centres = saw_alloc(setup->node, plan->count, sizeof *centres);
    for (size_t i = 0; centres && i < plan->count; i++) {
        centres[i] =
            selected ? saw_get_channel_centre(&grid, selected[i]) : running->plan.frequencies[i];
    }
    plan->frequencies = centres;
    plan->slots.max_count = MIN(plan->slots.max_count, grid.last - grid.first + 1);
    return centres ? 0 : -1;
}

// Describes the output's columns, and completes the stage `keep` that selects their FFT bins.
static int assign_columns(channelizer *self, saw_setup *setup, const saw_channel_grid *grid,
                          saw_stage *keep) {
    const channelizer *running = setup->change.previous_state;
    saw_channel_slots *slots = &self->plan.slots;
    if (select_channels(self, setup, *grid) ||
        saw_assign_channel_slots(setup->node, "select",
                                 (saw_channel_list){self->plan.count, self->plan.frequencies},
                                 running ? &running->plan.slots : NULL, slots)) {
        return -1;
    }
    uint32_t *bins = saw_alloc(setup->node, slots->count, sizeof *bins);
    bool *is_bin_used = saw_alloc(setup->node, keep->size, sizeof *is_bin_used);
    if (!bins || !is_bin_used) {
        return -1;
    }
    for (size_t column = 0; column < slots->count; column++) {
        if (!saw_is_slot_inactive(slots, column)) {
            const int64_t k = llround((slots->frequencies[column] - grid->origin) / grid->spacing);
            bins[column] = (uint32_t)(k < 0 ? k + (int64_t)keep->size : k);
            is_bin_used[bins[column]] = true;
        }
    }
    // A keep stage must list each bin at most once, so inactive slots get unused bins.
    for (uint32_t column = 0, unused_bin = 0; column < slots->count; column++) {
        if (saw_is_slot_inactive(slots, column)) {
            while (is_bin_used[unused_bin]) {
                unused_bin++;
            }
            bins[column] = unused_bin++;
        }
    }
    keep->count = slots->count;
    keep->table = bins;
    setup->outputs[0].type = SAW_CF32;
    return saw_describe_channel_slots(slots, setup);
}

static int choose_taps(channelizer *self, saw_setup *setup, size_t channel_count) {
    const channelizer *running = setup->change.previous_state;
    if (running && strcmp(setup->change.param, "taps") != 0) {
        self->filter = running->filter;
    } else if (self->taps ? read_taps(self, setup, &self->filter)
                          : design_taps(self, setup, channel_count, &self->filter)) {
        return -1;
    }
    setup->delay = self->delay = running ? running->delay : setup->delay;
    return running ? saw_pad_taps(setup->node, running->filter, self->delay, &self->filter) : 0;
}

static int describe_filterbank(channelizer *self, saw_setup *setup, const saw_channel_grid *grid,
                               size_t channel_count) {
    const saw_filterbank filterbank = {.node = setup->node,
                                       .channels = channel_count,
                                       .decimation = setup->consume,
                                       .spacing = grid->spacing,
                                       .origin = grid->origin,
                                       .input_frequency =
                                           saw_get_column_frequency(&setup->inputs[0], 0),
                                       .real_input = !(setup->inputs[0].type & SAW_COMPLEX),
                                       .taps = self->filter.values,
                                       .tap_count = self->filter.count,
                                       .complex_taps = self->filter.is_complex};
    return saw_set_metadata(setup->node, &setup->outputs[0], &saw_filterbank_key, &filterbank);
}

// Lists the selected channels whose centres lie in the band, for the tuner.
static int list_channels(channelizer *self, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    const double offset = get_grid_offset(self, setup, self->spacing);
    const double min_offset = input->type & SAW_COMPLEX ? -input->rate / 2 : 0;
    const saw_channel_grid grid = {saw_get_column_frequency(input, 0) + offset, self->spacing,
                                   (int64_t)ceil((min_offset - offset) / self->spacing),
                                   (int64_t)floor((input->rate / 2 - offset) / self->spacing)};
    if (grid.last < grid.first) {
        return saw_fail_param(
            setup->node, "grid",
            "`grid` %s puts no channel centre inside the band: use a frequency in the band",
            saw_format_number(self->grid).text);
    }
    saw_tuner_plan *plan = &self->plan;
    double *bandwidths = select_channels(self, setup, grid)
                             ? NULL
                             : saw_alloc(setup->node, plan->count, sizeof *bandwidths);
    for (size_t i = 0; bandwidths && i < plan->count; i++) {
        bandwidths[i] = self->spacing;
    }
    plan->bandwidths = bandwidths;
    return bandwidths ? 0 : -1;
}

static int expand_to_tuner(channelizer *self, const saw_setup *setup, size_t channel_count) {
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate;
    if (self->taps) {
        return saw_fail_param(node, "taps",
                              "`taps` requires a spacing that divides the rate of %s: use "
                              "`channels` %zu (%s apart), or `passband` and `stopband`",
                              saw_format_number(rate).text, channel_count,
                              saw_format_number(rate / (double)channel_count).text);
    }
    prototype_spec filter;
    if (choose_prototype(self, node, channel_count, &filter)) {
        return -1;
    }
    if (self->taps_per_channel) {
        log_band_edges(node, &filter, filter.stopband / 2, self->spacing);
    }
    self->plan = (saw_tuner_plan){"spacing",
                                  .slots = self->plan.slots,
                                  .passband = fmax(filter.passband, 0),
                                  .stopband = filter.stopband,
                                  .is_rate_exact = self->decimation != 0,
                                  .rate = self->decimation ? rate / (double)self->decimation
                                                           : self->spacing * self->oversample};
    const channelizer *running = setup->change.previous_state;
    return list_channels(self, setup)
               ? -1
               : saw_expand_to_tuner(setup, &self->plan, running ? &running->plan : NULL);
}

// The airband's "8.33 kHz" is 25/3 kHz. Used literally, it misplaces channels by kilohertz.
static void warn_of_rounded_airband_spacing(const channelizer *self, const saw_setup *setup) {
    const double centre = saw_get_column_frequency(&setup->inputs[0], 0);
    if ((self->spacing == 8330 || self->spacing == 8333) && centre > 108e6 && centre < 138e6) {
        saw_log(setup->node, SAW_LOG_WARNING,
                "the airband's channel spacing is 25k/3, not %s: use 8333.333333",
                saw_format_number(self->spacing).text);
    }
}

static int configure(void *state, saw_setup *setup) {
    channelizer *self = state;
    saw_node *node = setup->node;
    if (saw_require_single_channel(setup->node)) {
        return -1;
    }
    size_t channel_count = 0;
    if (get_channel_count(self, setup, &channel_count) ||
        choose_decimation(self, setup, channel_count)) {
        return -1;
    }
    warn_of_rounded_airband_spacing(self, setup);
    if (saw_is_param_set(node, "spacing") && !is_divisor(self->spacing, setup->inputs[0].rate)) {
        return expand_to_tuner(self, setup, channel_count);
    }
    const saw_channel_grid grid = create_grid(self, setup, channel_count);
    saw_stage keep = {SAW_ROLE_KEEP, .size = channel_count};
    if (assign_columns(self, setup, &grid, &keep) || choose_taps(self, setup, channel_count) ||
        describe_filterbank(self, setup, &grid, channel_count)) {
        return -1;
    }
    const saw_taps taps = self->filter;
    setup->history = saw_round_up(taps.count, channel_count);
    setup->tail = taps.count - 1;
    setup->lookahead = 0;
    setup->stateless = true;
    saw_log(node, SAW_LOG_PLAN, "%zu channels %s apart, decimation %zu, %zu taps", channel_count,
            saw_format_number(grid.spacing).text, setup->consume, taps.count);

    const double offset = grid.origin - saw_get_column_frequency(&setup->inputs[0], 0);
    const saw_stage fold = {SAW_ROLE_FOLD,         .size = channel_count,
                            .hop = setup->consume, .count = taps.count,
                            .table = taps.values,  .complex_taps = taps.is_complex};
    if ((offset != 0 && saw_add_shift(setup, -offset)) || saw_add_stage(node, fold) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_FFT, .size = channel_count})) {
        return -1;
    }
    return saw_add_stage(node, keep);
}

static const saw_param params[] = {
    {"channels", SAW_PARAM_INTEGER, offsetof(channelizer, channels),
     "Number of channels across the band", NULL, 2, MAX_CHANNELS},
    {"spacing", SAW_PARAM_NUMBER, offsetof(channelizer, spacing),
     "Channel spacing in Hz, instead of the number of channels"},
    {"oversample", SAW_PARAM_NUMBER, offsetof(channelizer, oversample),
     "Ratio of the channel rate to the spacing, from 1 to the number of channels", "2"},
    {"decimation", SAW_PARAM_INTEGER, offsetof(channelizer, decimation),
     "Input samples per output frame, instead of oversample", NULL, 1, MAX_CHANNELS},
    {"taps", SAW_PARAM_PATH, offsetof(channelizer, taps),
     "Custom low-pass filter: a taps file or a list", .live = true},
    {"taps_per_channel", SAW_PARAM_INTEGER, offsetof(channelizer, taps_per_channel),
     "Length of the designed filter; fewer taps widen the transition", NULL, 1, SAW_MAX_TAPS},
    {"passband", SAW_PARAM_NUMBER, offsetof(channelizer, passband),
     "Width of a channel's passband, in spacings", "0.8", 0, MAX_CHANNELS},
    {"stopband", SAW_PARAM_NUMBER, offsetof(channelizer, stopband),
     "Width between a channel's stopband edges, in spacings", "1.2", 0, MAX_CHANNELS},
    {"attenuation", SAW_PARAM_NUMBER, offsetof(channelizer, attenuation),
     "Stopband attenuation in dB", "80", SAW_MIN_ATTENUATION, SAW_MAX_ATTENUATION},
    {"select", SAW_PARAM_STRING, offsetof(channelizer, select),
     "Output only the channels at these frequencies: F,F,LO..HI", .live = true},
    SAW_MAX_CHANNELS_PARAM(channelizer, plan.slots.max_count),
    {"grid", SAW_PARAM_NUMBER, offsetof(channelizer, grid),
     "Centre frequency of any one channel, which aligns the others"},
    {0},
};

static const saw_block block = {
    .type = "channelizer",
    .help = "Splits a band into evenly spaced channels, in ascending order of frequency",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(channelizer),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
