// Power spectra: one part for the window, the FFT and the power, and a second that averages rows.
#include "blocks/ops/standard_stages.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>

enum {
    MIN_DEFAULT_SIZE = 256,
    MAX_DEFAULT_SIZE = 8192,
    MAX_FITTED_SIZE = 2048,
    MAX_FITTED_AVERAGE = 16,
    MAX_OVERSAMPLE = 64,
    MAX_AVERAGE = 1 << 16,
    MAX_STEP_VALUES = 1 << 26,
};
#define DEFAULT_BIN_HZ 2500

typedef struct spectrum {
    int64_t size, average, oversample, fit;
    int window;
} spectrum;

// Power of each row -------------------------------------------------------------------------------

SAW_MAP(power, { return saw_complex(saw_power(x), 0); });

// Returns the effective number of independent transforms among `count` overlapping ones. The
// squared correlation would give the variance of their mean; the exponent 1.5 fits its upper tail.
static double count_independent_looks(const float *window, size_t size, size_t hop, size_t count,
                                      double energy) {
    double variance = 1;
    for (size_t lag = 1; lag < count && lag * hop < size; lag++) {
        double correlation = 0;
        for (size_t i = lag * hop; i < size; i++) {
            correlation += (double)window[i] * window[i - lag * hop];
        }
        variance += 2 * (1 - (double)lag / (double)count) * pow(fabs(correlation) / energy, 1.5);
    }
    return (double)count / variance;
}

// Sets the power spectrum metadata. Returns the sum of the window, or 0 on failure.
static double describe_power_spectrum(const spectrum *self, saw_setup *setup) {
    const size_t size = (size_t)self->size;
    const double rate = setup->inputs[0].rate;
    float *window = saw_alloc(setup->node, size, sizeof *window);
    if (!window) {
        return 0;
    }
    saw_fill_window(window, size, self->window);
    double sum = 0;
    double energy = 0;
    for (size_t i = 0; i < size; i++) {
        sum += window[i];
        energy += (double)window[i] * window[i];
    }
    const saw_power_spectrum description = {
        .bin_hz = rate / (double)size,
        .noise_bins = (double)size * energy / (sum * sum),
        .looks = count_independent_looks(window, size, setup->consume, 2 * (size_t)self->average,
                                         energy),
        .lag = (double)setup->history / 2 / rate};
    return saw_set_metadata(setup->node, &setup->outputs[0], &saw_power_spectrum_key, &description)
               ? 0
               : sum;
}

static int configure_rows(void *state, saw_setup *setup) {
    (void)state;
    const spectrum *self = saw_get_init_data(setup->node);
    saw_node *node = setup->node;
    saw_stream *output = &setup->outputs[0];
    const bool is_complex = setup->inputs[0].type & SAW_COMPLEX;
    const size_t size = (size_t)self->size;
    const size_t width = is_complex ? size : size / 2 + 1;
    const int64_t negative_bin_count = is_complex ? self->size / 2 : 0;
    setup->consume = size / (size_t)self->oversample;
    setup->history = setup->tail = size - setup->consume;
    setup->delay = (double)setup->history / 2;
    setup->stateless = true;

    const double gain = describe_power_spectrum(self, setup);
    double *frequencies = saw_alloc(node, width, sizeof *frequencies);
    if (gain == 0 || !frequencies) {
        return -1;
    }
    output->centre = saw_get_column_frequency(&setup->inputs[0], 0);
    for (size_t bin = 0; bin < width; bin++) {
        frequencies[bin] = output->centre + (double)((int64_t)bin - negative_bin_count) *
                                                saw_get_power_spectrum(output)->bin_hz;
    }
    output->frequencies = frequencies;
    output->type = SAW_F32;
    saw_set_single_axis(output, SAW_AXIS_BIN, width);
    if (saw_add_stage(node, (saw_stage){SAW_ROLE_ROWS, .size = size, .hop = setup->consume}) ||
        saw_add_window(node, size, self->window, 1 / gain, negative_bin_count) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_FFT, .size = size}) ||
        saw_add_keep_first(node, size, width)) {
        return -1;
    }
    return saw_add_stage(
        node, (saw_stage){SAW_ROLE_MAP, .map = &power, .width = width, .keeps_zero = true});
}

static const saw_block rows_block = {
    .type = "power_rows",
    .help = "The power in each bin of each transform",
    .inputs = {"in"},
    .outputs = {"out"},
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_rows,
};

// The public block --------------------------------------------------------------------------------

// Balances time and frequency resolution, for an image of the whole input with `fit` rows.
static void fit_to_length(spectrum *self, const saw_setup *setup) {
    const double sample_count = (double)setup->inputs[0].frames;
    if (!saw_is_param_set(setup->node, "size")) {
        self->size = (int64_t)saw_round_up_to_power_of_two(sqrt(sample_count / 4), MIN_DEFAULT_SIZE,
                                                           MAX_FITTED_SIZE);
    }
    const double transforms_per_row = sample_count / (double)self->size / (double)self->fit;
    if (!saw_is_param_set(setup->node, "oversample")) {
        const int64_t max_oversample =
            self->size < MAX_OVERSAMPLE ? self->size / 2 : MAX_OVERSAMPLE;
        self->oversample = (int64_t)saw_round_up_to_power_of_two(4 / transforms_per_row, 2,
                                                                 (size_t)max_oversample);
    }
    if (!saw_is_param_set(setup->node, "average")) {
        self->average =
            (int64_t)fmin(transforms_per_row * (double)self->oversample + 1.05, MAX_FITTED_AVERAGE);
    }
}

static int configure(void *state, saw_setup *setup) {
    spectrum *self = state;
    saw_node *node = setup->node;
    const saw_stream *input = &setup->inputs[0];
    if (saw_require_single_channel(setup->node)) {
        return -1;
    }
    if (self->fit) {
        fit_to_length(self, setup);
    } else if (!saw_is_param_set(node, "size")) {
        self->size = (int64_t)saw_round_up_to_power_of_two(input->rate / DEFAULT_BIN_HZ,
                                                           MIN_DEFAULT_SIZE, MAX_DEFAULT_SIZE);
    }
    if (self->oversample > self->size) {
        return saw_fail_param(node, "oversample",
                              "`oversample` is %ld, but transforms of %ld samples allow 1 to %ld",
                              self->oversample, self->size, self->size);
    }
    if (self->average * self->size > MAX_STEP_VALUES) {
        return saw_fail_param(node, "average",
                              "`average` is %ld, but transforms of %ld samples allow 1 to %ld",
                              self->average, self->size, MAX_STEP_VALUES / self->size);
    }
    if (saw_add_internal_part(node, rows_block.type, self)) {
        return -1;
    }
    return self->average > 1 ? saw_add_internal_part(node, "average_rows", &self->average) : 0;
}

static const saw_param params[] = {
    {"size", SAW_PARAM_INTEGER, offsetof(spectrum, size),
     "Samples per transform; by default a power of two from 256 to 8192, for bins of about 2 kHz",
     NULL, 4, 1 << 22},
    {"average", SAW_PARAM_INTEGER, offsetof(spectrum, average), "Transforms per output spectrum",
     "1", 1, MAX_AVERAGE},
    {"oversample", SAW_PARAM_INTEGER, offsetof(spectrum, oversample),
     "A transform starts every size / oversample samples", "1", 1, MAX_OVERSAMPLE},
    {"window", SAW_PARAM_CHOICE, offsetof(spectrum, window),
     "Window that is applied before each transform", "hann", .choices = SAW_WINDOW_CHOICES},
    {"fit", SAW_PARAM_INTEGER, offsetof(spectrum, fit),
     "Number of image rows from which to derive the defaults of size, average and oversample", NULL,
     1, 1 << 16},
    {0},
};

static const saw_block block = {
    .type = "spectrum",
    .help = "Outputs the power in each bin, by ascending frequency; a full-scale tone has power 1",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(spectrum),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block, &rows_block);
