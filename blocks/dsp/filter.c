// A FIR filter on every channel, by overlap-save or directly, whichever is faster.
#include "blocks/ops/fir.h"
#include "blocks/ops/standard_stages.h"
#include "blocks/ops/taps_loader.h"

#include <bandsaw/metadata.h>

enum {
    MAX_TAPS = 1 << 20,
    MAX_DECIMATION = 1 << 20,
    MAX_HISTORY = 1 << 27, // samples, over all channels
    MIN_FFT_SIZE = 64,
    MAX_FFT_SIZE = 1 << 22,
    GPU_EFFICIENT_FFT_SIZE =
        4096, // above these sizes, the cost per sample grows faster than log2(size)
    CPU_EFFICIENT_FFT_SIZE = 8192,
};

// The maximum time to fill one row on a live stream.
static const double max_live_row_seconds = 2e-3;

typedef struct filter {
    const char *taps;
    double low, high, transition, attenuation;
    int64_t decimation;

    saw_fir fir;
    size_t fft_size; // 0 for the direct filter
    double delay;
} filter;

// The passband, in Hz from the centre of a channel.
typedef struct band_spec {
    double low, high;
    bool is_mirrored; // also passes -high to -low, so the taps are real
    bool is_inverted; // passes the complement of the band
    double max_transition;
} band_spec;

static int check_edge(const saw_setup *setup, const char *param, double edge, double min_edge) {
    const double nyquist = setup->inputs[0].rate / 2;
    if (!saw_is_param_set(setup->node, param) || (edge > min_edge && edge < nyquist)) {
        return 0;
    }
    return saw_fail_param(setup->node, param,
                          "`%s` is %s: use an offset from the channel's centre, between %s and %s",
                          param, saw_format_number(edge).text, saw_format_number(min_edge).text,
                          saw_format_number(nyquist).text);
}

static int choose_band(const filter *self, const saw_setup *setup, band_spec *band) {
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate;
    const bool is_complex = setup->inputs[0].type & SAW_COMPLEX;
    const bool has_high = saw_is_param_set(node, "high");
    const bool has_low =
        saw_is_param_set(node, "low") && (is_complex || !has_high || self->low != 0);
    const double min_edge = is_complex && has_low && has_high ? -rate / 2 : 0;
    if ((has_low && check_edge(setup, "low", self->low, min_edge)) ||
        check_edge(setup, "high", self->high, min_edge)) {
        return -1;
    }
    if (has_low && has_high) {
        if (self->low >= self->high) {
            return saw_fail_param(node, "low", "`low` (%s) must be less than `high` (%s)",
                                  saw_format_number(self->low).text,
                                  saw_format_number(self->high).text);
        }
        const double max_transition = is_complex ? (rate - self->high + self->low) / 2
                                                 : fmin(self->low, rate / 2 - self->high);
        *band = (band_spec){self->low, self->high, .is_mirrored = !is_complex,
                            .max_transition = max_transition};
    } else if (has_low) {
        *band =
            (band_spec){-self->low, self->low, .is_inverted = true, .max_transition = self->low};
    } else if (has_high || self->decimation > 1) {
        const double high = has_high ? self->high : 0.4 * rate / (double)self->decimation;
        *band = (band_spec){-high, high, .max_transition = rate / 2 - high};
    } else {
        return saw_fail(node, "set at least one of `taps`, `low`, `high` and `decimation`");
    }
    return 0;
}

// Returns a quarter of the bandwidth, or less if necessary to prevent aliasing into the passband.
static double choose_transition(const filter *self, double rate, const band_spec *band) {
    const double width = band->high - band->low;
    const double occupied_width = band->is_mirrored ? 2 * band->high : width;
    const double alias_free_width = rate / (double)self->decimation - occupied_width;
    const double transition = fmin(width / 4, band->max_transition);
    return alias_free_width > transition / 10 && !band->is_inverted
               ? fmin(transition, alias_free_width)
               : transition;
}

// Shifts a low-pass to the centre of the band.
static saw_taps modulate_taps(saw_node *node, float *taps, size_t count, const band_spec *band,
                              double rate) {
    const uint64_t increment = saw_compute_phase_increment((band->low + band->high) / 2, rate);
    const bool is_complex = increment != 0 && !band->is_mirrored;
    saw_cf32 *complex_taps = is_complex ? saw_alloc(node, count, sizeof *complex_taps) : NULL;
    if (is_complex && !complex_taps) {
        return (saw_taps){0};
    }
    for (size_t i = 0; increment != 0 && i < count; i++) {
        const saw_cf32 tap = saw_scale(saw_phasor(increment * (i - count / 2)), taps[i]);
        if (is_complex) {
            complex_taps[i] = tap;
        } else {
            taps[i] = 2 * tap.re;
        }
    }
    return (saw_taps){is_complex ? (const void *)complex_taps : taps, count, is_complex};
}

static int design_taps(filter *self, const saw_setup *setup, saw_taps *taps) {
    saw_node *node = setup->node;
    const double rate = setup->inputs[0].rate;
    band_spec band = {0};
    if (choose_band(self, setup, &band)) {
        return -1;
    }
    const filter *running = setup->change.previous_state;
    if (!saw_is_param_set(node, "transition")) {
        self->transition = running ? running->transition : choose_transition(self, rate, &band);
    }
    const double transition = self->transition;
    // The ripple of two edges, or of a band and its mirror image, can add up.
    const double attenuation = self->attenuation + (band.is_mirrored || band.is_inverted ? 6 : 0);
    const double min_transition = saw_get_kaiser_product(attenuation) * rate / (MAX_TAPS - 2);
    if (min_transition > band.max_transition) {
        return saw_fail(
            node, "the filter for this band would be over the limit of %d taps: decimate first",
            MAX_TAPS);
    }
    if (!(transition >= min_transition && transition <= band.max_transition)) {
        return saw_fail_param(node, "transition",
                              "`transition` %.6g Hz %s: use %.6g to %.6g, or decimate in stages",
                              transition,
                              transition > band.max_transition ? "does not fit next to the passband"
                                                               : "is over the limit of taps",
                              min_transition, band.max_transition);
    }
    const size_t count = (size_t)ceil(saw_get_kaiser_product(attenuation) * rate / transition) | 1;
    float *values = saw_alloc(node, count, sizeof *values);
    if (!values) {
        return -1;
    }
    const double cutoff =
        (band.high - band.low + (band.is_inverted ? -transition : transition)) / 2;
    saw_design_kaiser_lowpass(values, count, cutoff / rate, attenuation);
    for (size_t i = 0; band.is_inverted && i < count; i++) {
        values[i] = (i == count / 2 ? 1.F : 0.F) - values[i];
    }
    *taps = modulate_taps(node, values, count, &band, rate);
    return taps->values ? 0 : -1;
}

static int read_taps(const filter *self, const saw_setup *setup, saw_taps *taps) {
    saw_node *node = setup->node;
    static const char *const design_params[] = {"low", "high", "transition", "attenuation", NULL};
    if (saw_reject_design_params(setup, design_params) ||
        saw_read_taps(node, "taps", self->taps, 1, taps)) {
        return -1;
    }
    if (taps->count > MAX_TAPS) {
        return saw_fail_param(node, "taps", "%zu taps are over the limit of %d: filter in stages",
                              taps->count, MAX_TAPS);
    }
    return 0;
}

// Returns the hop for an FFT of `size`: a multiple of the decimation, and for long rows a multiple
// of the cache line in the output.
static size_t get_hop(const saw_fir *fir, size_t size) {
    enum { LINE_SAMPLES = 16 };
    const size_t hop = size < fir->taps.count ? 0 : size - fir->taps.count + 1;
    const size_t outputs = hop / fir->down;
    return (outputs < (size_t)8 * LINE_SAMPLES ? outputs : outputs / LINE_SAMPLES * LINE_SAMPLES) *
           fir->down;
}

// Costs are per input sample, in real multiply-adds of the direct filter.
static double estimate_direct_cost(const saw_fir *fir, const saw_setup *setup) {
    const bool is_complex = setup->inputs[0].type & SAW_COMPLEX;
    const double products_per_tap = fir->taps.is_complex ? 4 : is_complex ? 2 : 1;
    const double products_per_output = products_per_tap * (double)fir->taps.count;
    if (setup->on_gpu) {
        // The direct kernel is never fused, and reads a single channel fastest at a high
        // decimation.
        return 100 + products_per_output * (fir->down < 32 ? 6 : 3) / (double)fir->down;
    }
    // The decimating loop vectorises along time, with twice the loads and one reduction per output.
    return fir->down > 1 ? (2 * products_per_output + 100) / (double)fir->down
                         : 15 + products_per_output;
}

static double estimate_overlap_save_cost(size_t size, size_t hop, const saw_gpu *gpu) {
    // On a GPU, a long row occupies a whole multiprocessor, and one that exceeds shared memory
    // takes seven passes over device memory.
    const bool fits_gpu = gpu && size * sizeof(saw_cf32) < gpu->shared_bytes;
    const double memory_penalty = size <= (gpu ? GPU_EFFICIENT_FFT_SIZE : CPU_EFFICIENT_FFT_SIZE)
                                      ? 1
                                  : !gpu     ? 1.3
                                  : fits_gpu ? 1.5
                                             : 6;
    // Below 512 points, the cost per sample stops falling.
    return 8 * fmax(log2((double)size), 9) * memory_penalty * (double)size / (double)hop;
}

// Returns the FFT size with the lowest cost, or 0 for the direct filter.
static size_t choose_fft_size(const saw_fir *fir, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    // More latency is acceptable if it is small compared with the filter's own delay.
    const double max_hop =
        input->pacing == SAW_PACING_LOSSLESS
            ? INFINITY
            : fmax(max_live_row_seconds * input->rate, (double)fir->taps.count / 8);
    // The FFT's rounding error spreads over a row, and would destroy the zeros of a closed squelch.
    if (input->width > 1 || saw_is_squelched(input)) {
        return 0;
    }
    size_t best_size = 0;
    double best_cost = estimate_direct_cost(fir, setup);
    for (size_t size = MIN_FFT_SIZE; size <= MAX_FFT_SIZE; size *= 2) {
        const size_t hop = get_hop(fir, size);
        if (hop == 0 || (double)hop > max_hop) {
            continue;
        }
        const double cost = estimate_overlap_save_cost(size, hop, saw_get_gpu(setup->node));
        if (cost < best_cost) {
            best_size = size;
            best_cost = cost;
        }
    }
    return best_size;
}

static int add_overlap_save(const saw_fir *fir, saw_setup *setup, size_t size) {
    saw_node *node = setup->node;
    const size_t hop = get_hop(fir, size);
    const bool is_real = !(setup->inputs[0].type & SAW_COMPLEX) && !fir->taps.is_complex;
    setup->outputs[0].type = is_real ? SAW_F32 : SAW_CF32;
    setup->consume = hop;
    setup->produce = hop / fir->down;
    setup->history = size - hop;
    setup->tail = fir->taps.count - 1;
    setup->lookahead = 0;
    setup->stateless = true;
    const saw_cf32 *response = saw_transform_taps(node, fir->taps, 1, size, 1 / (double)size);
    if (!response || saw_add_stage(node, (saw_stage){SAW_ROLE_ROWS, .size = size, .hop = hop}) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_FFT, .size = size}) ||
        saw_add_weights(node, size, (saw_taps){response, size, true}) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_IFFT, .size = size}) ||
        saw_add_keep_from(node, size, size - hop, fir->down)) {
        return -1;
    }
    return is_real ? saw_add_real_part(node, 1) : 0;
}

static int configure(void *state, saw_setup *setup) {
    filter *self = state;
    saw_node *node = setup->node;
    saw_fir *fir = &self->fir;
    *fir = (saw_fir){.up = 1, .down = (size_t)self->decimation};
    if (self->taps ? read_taps(self, setup, &fir->taps) : design_taps(self, setup, &fir->taps)) {
        return -1;
    }
    const filter *running = setup->change.previous_state;
    if (running && saw_pad_taps(node, running->fir.taps, running->delay, &fir->taps)) {
        return -1;
    }
    const size_t width = setup->inputs[0].width;
    if ((fir->taps.count + fir->down) * width > MAX_HISTORY) {
        return saw_fail(node,
                        "%zu taps on %zu channels are over the limit of %d for their product: "
                        "select fewer channels, or filter in stages",
                        fir->taps.count, width, MAX_HISTORY);
    }
    setup->delay = self->delay = running ? running->delay : saw_get_group_delay(fir->taps);
    if (saw_invalidate_stft(setup, fir->taps)) {
        return -1;
    }
    const size_t size = self->fft_size = running ? running->fft_size : choose_fft_size(fir, setup);
    if (size) {
        saw_log(node, SAW_LOG_PLAN, "%zu taps, by FFTs of %zu", fir->taps.count, size);
        return add_overlap_save(fir, setup, size);
    }
    saw_log(node, SAW_LOG_PLAN, "%zu taps, direct", fir->taps.count);
    saw_fir_configure(fir, setup);
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    filter *self = state;
    return self->fir.phase_length ? saw_fir_start(&self->fir, setup) : 0;
}

// Only the direct filter gets here. Overlap-save runs as stages.
static int work(void *state, saw_io *io) {
    const filter *self = state;
    return saw_fir_work(&self->fir, io);
}

static const saw_param params[] = {
    {"taps", SAW_PARAM_PATH, offsetof(filter, taps), "Custom filter: a taps file or a list",
     .live = true},
    {"low", SAW_PARAM_NUMBER, offsetof(filter, low),
     "Lower edge of the passband, in Hz from the centre; alone, it selects a high-pass",
     .live = true},
    {"high", SAW_PARAM_NUMBER, offsetof(filter, high),
     "Upper edge of the passband; alone, it selects a low-pass", .live = true},
    {"transition", SAW_PARAM_NUMBER, offsetof(filter, transition),
     "Transition width in Hz; by default a quarter of the bandwidth"},
    {"attenuation", SAW_PARAM_NUMBER, offsetof(filter, attenuation), "Stopband attenuation in dB",
     "80", SAW_MIN_ATTENUATION, SAW_MAX_ATTENUATION},
    {"decimation", SAW_PARAM_INTEGER, offsetof(filter, decimation),
     "Decimation factor; alone, it selects an anti-aliasing low-pass", "1", 1, MAX_DECIMATION},
    {0},
};

static const saw_block block = {
    .type = "filter",
    .help = "Convolves every channel with a FIR filter, and decimates",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(filter),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
