// Detects signals in power spectra, in two parts. cfar.c thresholds the cells on the block's
// device, and only the detected cells reach the CPU, where tracker.c associates them into signals.
#include "blocks/detect/detector_config.h"
#include "kernels/portable/cfar.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>

enum { MAX_BINS = 1 << 16 };
#define FALSE_ALARM_PROBABILITY 1e-10 // per cell of noise

typedef struct detect {
    double threshold_db;
    saw_detector_config config;
} detect;

// The sum x of `looks` unit noise powers has a gamma distribution. For large x, its tail
// probability has the tight upper bound density(x) / (1 - (looks - 1) / x).
static double compute_threshold(double looks) {
    const double log_gamma = lgamma_r(looks, &(int){0}); // lgamma writes a global
    double x = 2 * looks;
    while ((looks - 1) * log(x) - x - log_gamma - log1p((1 - looks) / x) >
           log(FALSE_ALARM_PROBABILITY)) {
        x *= 1.001;
    }
    return x / looks;
}

// The window correlates the three bins of a cell. The result slightly underestimates their
// effective number of looks in the tail, which leaves a margin for the floor's estimation error.
static double estimate_cell_looks(const saw_power_spectrum *spectrum) {
    return spectrum->looks * fmax(1, 2.2 / spectrum->noise_bins);
}

static int configure(void *state, saw_setup *setup) {
    detect *self = state;
    saw_node *node = setup->node;
    const saw_stream *input = &setup->inputs[0];
    const saw_power_spectrum *spectrum = saw_get_power_spectrum(input);
    if (!spectrum || input->type & SAW_COMPLEX) {
        return saw_fail(node, "requires power spectra as input; insert a spectrum block before it");
    }
    if (input->width < SAW_CFAR_MIN_BINS || input->width > MAX_BINS) {
        return saw_fail(node, "the spectra have %zu bins; set `size` so that they have %d to %d",
                        input->width, SAW_CFAR_MIN_BINS, MAX_BINS);
    }
    saw_detector_config *config = &self->config;
    config->threshold = saw_is_param_set(node, "threshold")
                            ? pow(10, self->threshold_db / 10)
                            : compute_threshold(estimate_cell_looks(spectrum));
    config->bin_count = input->width;
    config->first_frequency = saw_get_column_frequency(input, 0);
    config->dc_bin = (size_t)llround((input->centre - config->first_frequency) / spectrum->bin_hz);
    saw_log(node, SAW_LOG_PLAN, "%zu bins of %.4g Hz, threshold %.1f dB above the noise floor",
            input->width, spectrum->bin_hz, 10 * log10(config->threshold));
    return saw_add_internal_part(node, "hits", config)
               ? -1
               : saw_add_internal_part(node, "track", config);
}

static const saw_param params[] = {
    {"threshold", SAW_PARAM_NUMBER, offsetof(detect, threshold_db),
     "In dB above the noise floor; the default has a false alarm probability of 1e-10 per cell",
     NULL, 1, 100},
    {"hang", SAW_PARAM_SECONDS, offsetof(detect, config.hang_seconds),
     "Seconds of silence that end a signal; shorter pauses are part of it", "0.02", 0, 3600},
    {0},
};

static const saw_block block = {
    .type = "detect",
    .help = "Detects bursts and carriers in power spectra, and outputs their times and frequencies",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(detect),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
