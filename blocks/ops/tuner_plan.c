#include "blocks/ops/tuner_plan.h"

#include "blocks/ops/cpu/row_fft.h"
#include "blocks/ops/filter_design.h"

#include <bandsaw/composite.h>
#include <internal/integer.h>

// Each transition band is the integral of a Kaiser window. The gain is therefore exactly 1 or 0
// elsewhere, and the impulse response is below 1e-6 outside the main lobe of the window's
// transform.
#define EDGE_BETA 13.0

#define MAX_SIZE SAW_MAX_WIDTH
#define MAX_OVERLAP (MAX_SIZE >> 2)
#define MAX_INVERSE_SAMPLES ((size_t)1 << 27) // inverse FFT points, over all channels
#define MIN_EFFICIENT_SIZE 4096               // below this, the overhead per call is significant
#define MAX_CACHED_SIZE ((size_t)1 << 20)
#define RATE_TOLERANCE 1e-6 // relative; makes 16.66667k equivalent to 50/3 kHz

typedef struct fraction {
    size_t up, down;
} fraction;

// Returns the first continued-fraction convergent within `tolerance` of `ratio`, or {0, 0}.
static fraction approximate_ratio(double ratio, double tolerance, size_t max_down) {
    double up[] = {0, 1};
    double down[] = {1, 0};
    long double residual = ratio;
    for (int next = 0;; next ^= 1) {
        const double term = (double)floorl(residual);
        up[next] += term * up[!next];
        down[next] += term * down[!next];
        if (!(down[next] <= (double)max_down)) {
            return (fraction){0, 0};
        }
        if (fabs(up[next] / down[next] - ratio) <= tolerance * ratio) {
            return (fraction){(size_t)up[next], (size_t)down[next]};
        }
        residual = 1 / (residual - term);
    }
}

static bool has_fast_ffts(fraction ratio) {
    return ratio.down && saw_row_fft_supports_size(2 * ratio.up) &&
           saw_row_fft_supports_size(2 * ratio.down);
}

// Returns the first ratio that neither lengthens nor slows the FFTs, among those for `rate`, for
// `rate` rounded up to two digits, and for an integer decimation.
static fraction choose_efficient_ratio(double rate, double input_rate, double overlap) {
    const double unit = pow(10, floor(log10(rate)) - 1);
    const double rates[] = {rate, ceil(rate / unit) * unit};
    for (size_t i = 0; i < 2; i++) {
        const fraction ratio = approximate_ratio(fmin(rates[i] / input_rate, 1), RATE_TOLERANCE,
                                                 (size_t)fmax(overlap, MIN_EFFICIENT_SIZE));
        if (has_fast_ffts(ratio)) {
            return ratio;
        }
    }
    fraction ratio = {1, (size_t)fmin(fmax(input_rate / rate, 1), overlap)};
    while (!has_fast_ffts(ratio)) {
        ratio.down--;
    }
    return ratio;
}

static int choose_ratio(saw_node *node, saw_tuner_plan *plan, double overlap) {
    const double input_rate = plan->input.rate;
    const double requested_ratio = plan->rate / input_rate;
    fraction ratio = plan->is_rate_exact ? approximate_ratio(requested_ratio, 1e-14, MAX_OVERLAP)
                                         : choose_efficient_ratio(plan->rate, input_rate, overlap);
    if (!ratio.down) {
        ratio = approximate_ratio(requested_ratio, RATE_TOLERANCE, MAX_OVERLAP);
        if (!ratio.down) {
            return saw_fail(node,
                            "a rate of %s is not a simple fraction of the input rate %s: use %s",
                            saw_format_number(plan->rate).text, saw_format_number(input_rate).text,
                            saw_format_number(input_rate / floor(1 / requested_ratio)).text);
        }
        saw_log(node, SAW_LOG_WARNING, "the rate is %s, which is %zu/%zu of the input's",
                saw_format_number(input_rate * (double)ratio.up / (double)ratio.down).text,
                ratio.up, ratio.down);
    }
    plan->up = ratio.up;
    plan->down = ratio.down;
    return 0;
}

// Returns the smallest number that is at least `minimum` and is 1, 3 or 5 times a power of two.
static size_t round_up_to_fast_size(size_t minimum) {
    size_t best = SIZE_MAX;
    for (size_t odd = 1; odd <= 5; odd += 2) {
        size_t candidate = odd;
        while (candidate < minimum) {
            candidate *= 2;
        }
        best = saw_min_size(candidate, best);
    }
    return best;
}

// Returns the number of periods per row, where a period is `down` input and `up` output samples.
// Longer rows have less overhead from the overlap, but add latency and can exceed the cache.
static size_t choose_periods(const saw_tuner_plan *plan, size_t overlap_periods) {
    const size_t min_periods = round_up_to_fast_size(2 * overlap_periods);
    const size_t efficient_periods = round_up_to_fast_size(
        saw_divide_round_up(MIN_EFFICIENT_SIZE, plan->down) + 3 * overlap_periods);
    const bool fits_cache = efficient_periods * plan->down <= MAX_CACHED_SIZE &&
                            efficient_periods * plan->up * plan->slots.count <= 4 * MAX_CACHED_SIZE;
    if (fits_cache && plan->input.pacing != SAW_PACING_LIVE) {
        return efficient_periods;
    }
    return min_periods * plan->down <= MAX_SIZE ? min_periods : MAX_SIZE / plan->down;
}

// With u = 1 - x^2, the window is the sum of (beta^2 u / 4)^k / k!^2. Integrating by parts leaves
// positive coefficients only, which single precision sums without loss.
static void compute_edge_coefficients(saw_tuner_layout *layout) {
    double terms[SAW_EDGE_TERMS] = {1};
    for (int k = 1; k < SAW_EDGE_TERMS; k++) {
        terms[k] = terms[k - 1] * EDGE_BETA * EDGE_BETA / (4. * k * k);
    }
    for (int k = SAW_EDGE_TERMS - 1; k > 0; k--) {
        terms[k - 1] += terms[k] * 2 * k / (2 * k + 1);
    }
    const double middle = 0.5 / layout->size; // normalises the two FFTs
    layout->middle = (float)middle;
    for (int k = 0; k < SAW_EDGE_TERMS; k++) {
        layout->edge[k] = (float)(middle * terms[k] / (2 * k + 1) / terms[0]);
    }
}

static int choose_row_layout(saw_node *node, saw_tuner_plan *plan, double overlap) {
    const size_t delay = (size_t)ceil(overlap / 2 * (double)plan->up / (double)plan->down);
    const size_t overlap_periods = saw_divide_round_up(2 * delay, plan->up);
    const size_t period_count = choose_periods(plan, overlap_periods);
    const size_t size = period_count * plan->down;
    const size_t inverse_size = period_count * plan->up;
    if (inverse_size * plan->slots.count > MAX_INVERSE_SAMPLES) {
        return saw_fail_param(node, plan->param,
                              "%zu channels with inverse FFTs of %zu require over 1 GiB: use at "
                              "most %zu, or separate tuners for narrow and wide channels",
                              plan->slots.count, inverse_size, MAX_INVERSE_SAMPLES / inverse_size);
    }
    plan->overlap = overlap_periods * plan->down;
    plan->layout = (saw_tuner_layout){
        .size = (uint32_t)size,
        .stored_bin_count = (uint32_t)(plan->input.type & SAW_COMPLEX ? size : size / 2 + 1),
        .inverse_size = (uint32_t)inverse_size,
        .first_valid_frame = (uint32_t)(overlap_periods * plan->up - delay),
        .valid_frame_count = (uint32_t)((period_count - overlap_periods) * plan->up),
        .delay = (uint32_t)delay,
        .channel_count = (uint32_t)plan->slots.count};
    compute_edge_coefficients(&plan->layout);
    return 0;
}

static int plan_rows(saw_node *node, saw_tuner_plan *plan) {
    double min_bandwidth = plan->min_bandwidth != 0 ? plan->min_bandwidth : INFINITY;
    for (size_t i = 0; i < plan->count; i++) {
        min_bandwidth = fmin(min_bandwidth, plan->bandwidths[i]);
    }
    plan->min_bandwidth = min_bandwidth;
    const double edge_width = (plan->stopband - plan->passband) / 2 * min_bandwidth;
    const double overlap = 2 * EDGE_BETA / M_PI * plan->input.rate / edge_width;
    if (!(overlap <= (double)MAX_OVERLAP)) {
        return saw_fail_param(
            node, plan->param,
            "channels of %s are too narrow for a rate of %s: use %s or more, widen the stopband, "
            "or narrow the band first",
            saw_format_number(min_bandwidth).text, saw_format_number(plan->input.rate).text,
            saw_format_number(ceil(min_bandwidth * overlap / (double)MAX_OVERLAP)).text);
    }
    return choose_ratio(node, plan, overlap) || choose_row_layout(node, plan, overlap) ? -1 : 0;
}

static int reuse_plan(saw_node *node, saw_tuner_plan *plan, const saw_tuner_plan *running) {
    const double rate = plan->input.rate * (double)running->up / (double)running->down;
    const double max_bandwidth = 2 * rate / (plan->passband + plan->stopband);
    for (size_t i = 0; i < plan->count; i++) {
        const double bandwidth = plan->bandwidths[i];
        if (bandwidth < running->min_bandwidth ||
            (bandwidth > max_bandwidth && running->up < running->down)) {
            return saw_fail(
                node, "a running tuner supports bandwidths of %s to %s, not %s; restart the graph",
                saw_format_number(running->min_bandwidth).text,
                saw_format_number(floor(max_bandwidth)).text, saw_format_number(bandwidth).text);
        }
    }
    plan->min_bandwidth = running->min_bandwidth;
    plan->up = running->up;
    plan->down = running->down;
    plan->overlap = running->overlap;
    plan->layout = running->layout;
    return 0;
}

int saw_expand_to_tuner(const saw_setup *setup, saw_tuner_plan *plan,
                        const saw_tuner_plan *running) {
    saw_node *node = setup->node;
    plan->input = setup->inputs[0];
    const saw_channel_list list = {plan->count, plan->frequencies, plan->bandwidths};
    if (saw_assign_channel_slots(node, plan->param, list, running ? &running->slots : NULL,
                                 &plan->slots) ||
        (running ? reuse_plan(node, plan, running) : plan_rows(node, plan)) ||
        saw_add_internal_part(node, "tuner_spectra", plan)) {
        return -1;
    }
    return saw_add_internal_part(node, "tuner_channels", plan);
}

saw_tuner_channel saw_plan_tuner_channel(const saw_tuner_plan *plan, double frequency,
                                         double bandwidth) {
    const double rate = plan->input.rate;
    const double size = plan->layout.size;
    const double offset = frequency - saw_get_column_frequency(&plan->input, 0);
    const double centre = offset / rate * size;
    const double half_width = bandwidth / 2 / rate * size;
    const double first = ceil(centre - plan->stopband * half_width);
    const double last = floor(centre + plan->stopband * half_width);
    const double cutoff = (plan->passband + plan->stopband) / 2 * half_width;
    return (saw_tuner_channel){
        .first_bin = (uint32_t)(first - floor(first / size) * size),
        .bin_count = (uint32_t)(last - first + 1),
        .rise = (float)(centre - cutoff - first),
        .fall = (float)(last - centre - cutoff),
        .steepness = (float)(2 / ((plan->stopband - plan->passband) * half_width)),
        .bin_increment = saw_compute_phase_increment(first, plan->layout.inverse_size),
        .centre = saw_create_oscillator(offset * (double)plan->down, rate * (double)plan->up)};
}
