#include "blocks/ops/synthesis_filter.h"

#include "blocks/ops/taps_loader.h"

#include <glib.h>
#include <internal/integer.h>

#define TARGET_ERROR_DB (-80)
#define FLAT_ATTENUATION 90
#define MAX_SAMPLED_PHASES                                                                         \
    16 // the error changes slowly from one phase of the decimation to the next

static saw_taps get_analysis_taps(const saw_filterbank *bank) {
    return (saw_taps){bank->taps, bank->tap_count, bank->complex_taps};
}

// Summed over all M channels, an output sample depends only on the input samples at lags of `delay`
// plus a multiple of M. Returns the power of those weights, except for the one at `delay`, which is
// stored in `main_weight`.
static double compute_echo_power(const saw_filterbank *bank, saw_taps taps, size_t delay,
                                 size_t phase, double *main_weight) {
    const saw_taps analysis = get_analysis_taps(bank);
    double power = 0;
    for (size_t lag = delay % bank->channels; lag < taps.count + analysis.count;
         lag += bank->channels) {
        double re = 0;
        double im = 0;
        const size_t skipped_count =
            lag < phase + analysis.count ? 0 : lag - phase - analysis.count + 1;
        for (size_t i = phase + saw_round_up(skipped_count, bank->decimation);
             i < taps.count && i <= lag; i += bank->decimation) {
            re += (double)saw_get_tap(taps, i).re * saw_get_tap(analysis, lag - i).re;
            im += (double)saw_get_tap(taps, i).re * saw_get_tap(analysis, lag - i).im;
        }
        *main_weight = lag == delay ? re : *main_weight;
        power += (lag == delay ? 0 : re * re) + im * im;
    }
    return power;
}

int saw_normalise_synthesis_filter(saw_node *node, const saw_filterbank *bank, saw_taps taps,
                                   saw_synthesis_filter *filter) {
    const size_t delay =
        (size_t)llround(saw_get_group_delay(get_analysis_taps(bank)) + saw_get_group_delay(taps));
    float *scaled = saw_alloc(node, saw_round_up(taps.count, bank->decimation), sizeof *scaled);
    const size_t phase_count = saw_min_size(bank->decimation, MAX_SAMPLED_PHASES);
    double sum = 0;
    double power = 0;
    for (size_t i = 0; i < phase_count; i++) {
        double main_weight = 0;
        power +=
            compute_echo_power(bank, taps, delay, i * bank->decimation / phase_count, &main_weight);
        power += main_weight * main_weight;
        sum += main_weight;
    }
    const double gain = sum / (double)phase_count;
    const double error = isnormal(gain) ? power / (double)phase_count / (gain * gain) - 1 : 1;
    *filter = (saw_synthesis_filter){scaled, taps.count, delay, 10 * log10(fmax(error, 1e-15))};
    for (size_t i = 0; filter->taps && isnormal(gain) && i < taps.count; i++) {
        filter->taps[i] = (float)(saw_get_tap(taps, i).re / gain / (double)bank->channels);
    }
    return filter->taps ? 0 : -1;
}

// If the gains of the channels sum to 1, as with the default filter, a flat low-pass that removes
// the images of each channel is sufficient.
static int design_flat_filter(saw_node *node, const saw_filterbank *bank, size_t count,
                              saw_synthesis_filter *filter) {
    float *taps = saw_alloc(node, count, sizeof *taps);
    if (!taps) {
        return -1;
    }
    saw_design_kaiser_lowpass(taps, count, 0.5 / (double)bank->decimation, FLAT_ATTENUATION);
    return saw_normalise_synthesis_filter(node, bank, (saw_taps){taps, count}, filter);
}

// If the power responses of the channels sum to 1, the match is the time-reversed analysis filter.
static int design_reversed_filter(saw_node *node, const saw_filterbank *bank,
                                  saw_synthesis_filter *filter) {
    float *taps = saw_alloc(node, bank->tap_count, sizeof *taps);
    if (!taps) {
        return -1;
    }
    for (size_t i = 0; i < bank->tap_count; i++) {
        taps[i] = saw_get_tap(get_analysis_taps(bank), bank->tap_count - 1 - i).re;
    }
    return saw_normalise_synthesis_filter(node, bank, (saw_taps){taps, bank->tap_count}, filter);
}

int saw_design_synthesis_filter(saw_node *node, const saw_filterbank *bank,
                                saw_synthesis_filter *filter) {
    static const size_t depths[] = {16, 24, 48, 96, 192};
    // The combined delay must be an integer.
    const size_t parity = (size_t)llround(2 * saw_get_group_delay(get_analysis_taps(bank))) % 2;
    filter->error_db = INFINITY;
    for (size_t i = 0; i < G_N_ELEMENTS(depths) && filter->error_db > TARGET_ERROR_DB; i++) {
        const size_t count = depths[i] * bank->decimation - !parity;
        saw_synthesis_filter flat;
        if (count > SAW_MAX_TAPS) {
            break;
        }
        if (design_flat_filter(node, bank, count, &flat)) {
            return -1;
        }
        // Accept a longer filter only if it improves the error by more than 1 dB.
        *filter = flat.error_db < filter->error_db - 1 ? flat : *filter;
    }
    saw_synthesis_filter reversed = *filter;
    if (filter->error_db > TARGET_ERROR_DB && design_reversed_filter(node, bank, &reversed)) {
        return -1;
    }
    *filter = reversed.error_db < filter->error_db ? reversed : *filter;
    return 0;
}
