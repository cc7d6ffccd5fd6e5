// Channels at any centres and bandwidths: parses the list and validates it against the band.
#include "blocks/formats/frequency_list.h"
#include "blocks/ops/tuner_plan.h"

#include <bandsaw/metadata.h>
#include <string.h>

#define DEFAULT_ON_DEMAND_SLOTS 64
#define LIMIT_TOLERANCE 1e-12 // relative; accepts a limit that was copied from an error message

typedef struct tuner {
    const char *tune;
    double rate, passband, stopband, on_demand;
    saw_tuner_plan plan;
    saw_channel_allocator allocator;
} tuner;

static double get_band_width(const saw_stream *input) {
    return input->type & SAW_COMPLEX ? input->rate : input->rate / 2;
}

static double get_upper_edge(const saw_stream *input) {
    return saw_get_column_frequency(input, 0) + input->rate / 2;
}

static int check_channel(const saw_setup *setup, double frequency, double bandwidth) {
    const saw_stream *input = &setup->inputs[0];
    const double upper_edge = get_upper_edge(input) + setup->change.frequency_offset;
    const double band_width = get_band_width(input);
    const double tolerance = LIMIT_TOLERANCE * (fabs(upper_edge) + band_width);
    if (!(bandwidth > 0 && bandwidth <= band_width + tolerance)) {
        return saw_fail_param(setup->node, "tune",
                              "the channel at %s has a bandwidth of %s: use more than 0, up to %s",
                              saw_format_number(frequency).text, saw_format_number(bandwidth).text,
                              saw_format_number(band_width).text);
    }
    const double min_centre = upper_edge - band_width + bandwidth / 2;
    const double max_centre = upper_edge - bandwidth / 2;
    if (frequency < min_centre - tolerance || frequency > max_centre + tolerance) {
        const saw_label width = saw_format_number(bandwidth);
        return saw_fail_param(
            setup->node, "tune",
            "%s:%s is outside the band: centre a channel of %s within %s..%s%s",
            saw_format_number(frequency).text, width.text, width.text,
            saw_format_number(min_centre).text, saw_format_number(max_centre).text,
            input->has_frequency ? "" : ", or specify the input's centre frequency");
    }
    return 0;
}

static int parse_channel_list(const tuner *self, const saw_setup *setup, saw_tuner_plan *plan) {
    saw_node *node = setup->node;
    const char *text =
        self->tune && !(setup->change.param && !strcmp(self->tune, "none")) ? self->tune : "";
    size_t capacity = 1;
    for (const char *separator = text;
         (separator = strpbrk(separator, self->on_demand ? "," SAW_WHITESPACE : ":"));
         separator++) {
        capacity++;
    }
    if (capacity > SAW_MAX_CHANNEL_SLOTS + 1) {
        return saw_fail_param(node, "tune", "`tune` lists %zu channels, but the limit is %zu",
                              capacity - 1, SAW_MAX_CHANNEL_SLOTS);
    }
    double *frequencies = saw_alloc(node, capacity, sizeof *frequencies);
    double *bandwidths = saw_alloc(node, capacity, sizeof *bandwidths);
    if (!frequencies || !bandwidths) {
        return -1;
    }
    plan->frequencies = frequencies;
    plan->bandwidths = bandwidths;
    for (; *text; plan->count++, frequencies++, bandwidths++) {
        saw_frequency_item item;
        const char *next = saw_scan_frequency_item(text, SAW_LIST_OF_CHANNELS, &item);
        // The bandwidth is optional if `on_demand` provides it.
        if (!next || (!item.has_second && self->on_demand == 0)) {
            return saw_fail_param(node, "tune",
                                  "cannot parse \"%.40s\": list centres with their bandwidths, as "
                                  "in 145.5M:12.5k,144.8M:25k",
                                  text);
        }
        *bandwidths = item.has_second ? item.second : self->on_demand;
        if (check_channel(setup, item.first, *bandwidths)) {
            return -1;
        }
        *frequencies = item.first - setup->change.frequency_offset;
        text = next;
    }
    return 0;
}

static int choose_rate(const tuner *self, const saw_setup *setup, saw_tuner_plan *plan) {
    double max_bandwidth = self->on_demand;
    for (size_t i = 0; i < plan->count; i++) {
        max_bandwidth = fmax(max_bandwidth, plan->bandwidths[i]);
    }
    plan->is_rate_exact = saw_is_param_set(setup->node, "rate");
    plan->rate = plan->is_rate_exact ? self->rate : max_bandwidth * fmax(2, self->stopband);
    // At a lower rate, the transition bands would alias into the passband.
    const double max_rate = setup->inputs[0].rate;
    const double min_rate = fmin(max_bandwidth * (self->passband + self->stopband) / 2, max_rate);
    if (plan->is_rate_exact && (self->rate < min_rate * (1 - LIMIT_TOLERANCE) ||
                                self->rate > max_rate * (1 + LIMIT_TOLERANCE))) {
        return saw_fail_param(
            setup->node, "rate", "a rate of %s is out of range for a bandwidth of %s: use %s to %s",
            saw_format_number(self->rate).text, saw_format_number(max_bandwidth).text,
            saw_format_number(min_rate).text, saw_format_number(max_rate).text);
    }
    return 0;
}

static int configure_allocator(tuner *self, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    if (!(self->on_demand > 0 && self->on_demand <= get_band_width(input))) {
        return saw_fail_param(
            setup->node, "on_demand", "`on_demand` %s is out of range: use more than 0, up to %s",
            saw_format_number(self->on_demand).text, saw_format_number(get_band_width(input)).text);
    }
    self->allocator = (saw_channel_allocator){
        setup->node, "tune", get_upper_edge(input) - get_band_width(input) + self->on_demand / 2,
        get_upper_edge(input) - self->on_demand / 2};
    saw_tuner_plan *plan = &self->plan;
    plan->param = "on_demand";
    plan->allocator = &self->allocator;
    plan->min_bandwidth = self->on_demand;
    plan->slots.max_count = plan->slots.max_count ? plan->slots.max_count : DEFAULT_ON_DEMAND_SLOTS;
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    tuner *self = state;
    const tuner *running = setup->change.previous_state;
    saw_node *node = setup->node;
    if (saw_require_single_channel(setup->node)) {
        return -1;
    }
    if (self->passband >= self->stopband) {
        return saw_fail_param(node, saw_is_param_set(node, "stopband") ? "stopband" : "passband",
                              "`stopband` (%g) must be larger than `passband` (%g)", self->stopband,
                              self->passband);
    }
    const bool is_on_demand = saw_is_param_set(node, "on_demand");
    if (!running && is_on_demand == (self->tune != NULL)) {
        return saw_fail(node, "set exactly one of `tune`, a list of HZ:BW, and `on_demand`");
    }
    saw_tuner_plan *plan = &self->plan;
    plan->param = "tune";
    plan->passband = self->passband;
    plan->stopband = self->stopband;
    if ((is_on_demand && configure_allocator(self, setup)) ||
        parse_channel_list(self, setup, plan) || choose_rate(self, setup, plan)) {
        return -1;
    }
    return saw_expand_to_tuner(setup, plan, running ? &running->plan : NULL);
}

static const saw_param params[] = {
    {"tune", SAW_PARAM_STRING, offsetof(tuner, tune),
     "Channels at any centres and bandwidths: HZ:BW,HZ:BW", .live = true},
    {"on_demand", SAW_PARAM_NUMBER, offsetof(tuner, on_demand),
     "Instead of a list: create a channel of this bandwidth for each ZeroMQ subscription"},
    SAW_MAX_CHANNELS_PARAM(tuner, plan.slots.max_count),
    {"rate", SAW_PARAM_NUMBER, offsetof(tuner, rate),
     "Samples per second of every tuned channel; twice the widest bandwidth by default"},
    {"passband", SAW_PARAM_NUMBER, offsetof(tuner, passband),
     "Width of a channel's passband, in bandwidths", "1", 0, 4},
    {"stopband", SAW_PARAM_NUMBER, offsetof(tuner, stopband),
     "Width between a channel's stopband edges, in bandwidths", "1.2", 0, 4},
    {0},
};

static const saw_block block = {
    .type = "tuner",
    .help = "Extracts channels at any centres and bandwidths from a band, in the order of the list",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(tuner),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
