#include "blocks/ops/resampler.h"

#include "blocks/ops/standard_stages.h"

enum {
    MAX_FACTOR = 1 << 14,            // between the two rates
    MAX_EXACT_PHASE_COUNT = 1 << 10, // up to this many phases, the exact ratio is always used
    MAX_TERM = 1 << 16,    // for `up` and `down`; keeps the widest passband within MAX_TAPS
    MAX_TAPS = 1 << 23,    // of all phases
    MAX_SAMPLES = 1 << 27, // of a step with its history, over all channels
};

static const double attenuation = 80;
static const double rounding_tolerance = 1e-12;
static const double clock_tolerance = 1e-6;    // relative; better than the clock of most radios
static const double decay_time_constants = 12; // for a decay of 104 dB

typedef struct fraction {
    double up, down;
} fraction;

static double get_relative_error(fraction ratio, double exact) {
    return fabs(ratio.up / ratio.down / exact - 1);
}

// Returns the last continued-fraction convergent of `exact` whose terms are at most `max_term`,
// which must be at least `exact` and 1 / `exact`.
static fraction approximate_ratio(double exact, double max_term) {
    fraction previous = {1, 0};
    fraction ratio = {floor(exact), 1};
    for (double residual = exact; get_relative_error(ratio, exact) > rounding_tolerance;) {
        residual = 1 / (residual - floor(residual));
        const fraction next = {floor(residual) * ratio.up + previous.up,
                               floor(residual) * ratio.down + previous.down};
        if (!(fmax(next.up, next.down) <= max_term) ||
            (next.up > MAX_EXACT_PHASE_COUNT &&
             get_relative_error(ratio, exact) <= clock_tolerance)) {
            break;
        }
        previous = ratio;
        ratio = next;
    }
    return ratio;
}

int saw_choose_ratio(const saw_setup *setup, double rate, saw_fir *fir) {
    const saw_stream *input = &setup->inputs[0];
    const double max_term = fmin(MAX_TERM, floor(MAX_SAMPLES / 2. / (double)input->width));
    const double max_factor = fmin(MAX_FACTOR, max_term);
    if (!(rate >= input->rate / max_factor && rate <= input->rate * max_factor)) {
        return saw_fail_param(setup->node, "rate",
                              "a rate of %s cannot be made from %s: use %s to %s",
                              saw_format_number(rate).text, saw_format_number(input->rate).text,
                              saw_format_number(input->rate / max_factor).text,
                              saw_format_number(input->rate * max_factor).text);
    }
    const fraction ratio = approximate_ratio(rate / input->rate, max_term);
    if (get_relative_error(ratio, rate / input->rate) > clock_tolerance) {
        return saw_fail_param(
            setup->node, "rate", "%s / %s is not a ratio of integers up to %.0f: use a rate of %s",
            saw_format_number(rate).text, saw_format_number(input->rate).text, max_term,
            saw_format_number(input->rate * ratio.up / ratio.down).text);
    }
    fir->up = (size_t)ratio.up;
    fir->down = (size_t)ratio.down;
    return 0;
}

double saw_get_lower_rate(const saw_setup *setup, const saw_fir *fir) {
    return setup->inputs[0].rate * fmin(1, (double)fir->up / (double)fir->down);
}

saw_passband saw_get_max_passband(const saw_setup *setup, const saw_fir *fir) {
    const double rate = saw_get_lower_rate(setup, fir);
    return (saw_passband){-0.4 * rate, 0.4 * rate, 0.1 * rate};
}

// Applies a one-pole low-pass with unit gain to the taps.
static void apply_deemphasis(float *taps, size_t count, double time_constant) {
    const double alpha = -expm1(-1 / time_constant);
    double value = 0;
    for (size_t i = 0; i < count; i++) {
        value += alpha * (taps[i] - value);
        taps[i] = (float)value;
    }
}

// Shifts a low-pass up by `increment`, with zero phase at its centre tap.
static const saw_cf32 *modulate_taps(saw_node *node, const float *taps, size_t count,
                                     uint64_t increment) {
    saw_cf32 *complex_taps = saw_alloc(node, count, sizeof *complex_taps);
    for (size_t i = 0; complex_taps && i < count; i++) {
        complex_taps[i] = saw_scale(saw_phasor(increment * (i - count / 2)), taps[i]);
    }
    return complex_taps;
}

int saw_design_resampler(const saw_setup *setup, saw_passband band, saw_fir *fir) {
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate * (double)fir->up; // the sample rate of the taps
    const double length = ceil(saw_get_kaiser_product(attenuation) * rate / band.transition);
    const double decay_length = ceil(decay_time_constants * band.deemphasis * rate);
    if (length + decay_length >= MAX_TAPS) {
        return saw_fail(node,
                        "its filter would have %.0f taps, over the limit of %d: resample the input "
                        "to twice the output's rate first",
                        length + decay_length, MAX_TAPS);
    }
    const size_t lowpass_length = (size_t)length | 1;
    const size_t count = lowpass_length + (size_t)decay_length;
    float *taps = saw_alloc(node, count, sizeof *taps);
    if (!taps) {
        return -1;
    }
    const double cutoff = (band.high - band.low + band.transition) / 2;
    saw_design_kaiser_lowpass(taps, lowpass_length, cutoff / rate, attenuation);
    for (size_t i = 0; i < lowpass_length; i++) {
        taps[i] *= (float)fir->up;
    }
    if (band.deemphasis > 0) {
        apply_deemphasis(taps, count, band.deemphasis * rate);
    }
    const uint64_t increment = saw_compute_phase_increment((band.low + band.high) / 2, rate);
    fir->taps = increment ? (saw_taps){modulate_taps(node, taps, count, increment), count, true}
                          : (saw_taps){taps, count, false};
    return fir->taps.values ? 0 : -1;
}

int saw_configure_resampler(saw_setup *setup, saw_fir *fir) {
    saw_fir_configure(fir, setup);
    const size_t width = setup->inputs[0].width;
    if ((setup->history + fir->down) * width > MAX_SAMPLES) {
        return saw_fail(setup->node,
                        "a filter that spans %zu frames supports up to %zu channels, not %zu: "
                        "select fewer, or resample in stages",
                        fir->phase_length, MAX_SAMPLES / (setup->history + fir->down), width);
    }
    setup->delay = saw_get_group_delay(fir->taps) / (double)fir->up;
    saw_log(setup->node, SAW_LOG_PLAN, "rate times %zu/%zu, %zu taps for each output", fir->up,
            fir->down, fir->phase_length);
    return saw_invalidate_stft(setup, fir->taps);
}

void saw_resampler_compute_length(const void *state, saw_length input, saw_length *output) {
    const saw_fir *fir = state;
    const unsigned __int128 last = (unsigned __int128)(input.frames - 1) * fir->up;
    const unsigned __int128 frames = (last + fir->taps.count - 1) / fir->down + 1;
    output->frames = frames < output->frames ? (uint64_t)frames : output->frames;
}

int saw_resampler_start(void *state, const saw_setup *setup) {
    return saw_fir_start(state, setup);
}

int saw_resampler_work(void *state, saw_io *io) {
    return saw_fir_work(state, io);
}
