// Estimates and removes a receiver's DC offset and IQ image, for both devices.
// docs/guides/corrections.md describes the method.
//
// The stream is divided into steps, and each step into segments. A step is reduced to statistics
// that are kept in rings, and is corrected with an estimate from itself and the preceding steps.
#ifndef BANDSAW_KERNELS_PORTABLE_CORRECTION_H
#define BANDSAW_KERNELS_PORTABLE_CORRECTION_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

enum {
    SAW_SEGMENT_FRAMES = 512, // also the size of the FFT
    SAW_MIN_GAP_FRAMES = 32,  // shorter runs of zeros occur in 8-bit noise

    SAW_IQ_PAIRS = SAW_SEGMENT_FRAMES / 2, // of the bins +k and -k
    SAW_IQ_BAND_PAIRS = 4,
    SAW_IQ_BANDS = SAW_IQ_PAIRS / SAW_IQ_BAND_PAIRS,
    SAW_IQ_CENTRE_PAIRS = 2, // the main lobe of the DC offset, which band 0 excludes
    SAW_IQ_SPARSE_FFTS = 4,  // per step,
    SAW_IQ_DENSE_STEPS = 8,  // except in this many initial steps, which are transformed completely
    SAW_IQ_KEY_INTERVAL = 4, // steps between those that are transformed even if the input is steady
    SAW_IQ_MEMORY_STEPS = 128,
};

// The input types that need no conversion.
#define SAW_EACH_CORRECTION_TYPE(X) X(SAW_CF32) X(SAW_CS16) X(SAW_CS8) X(SAW_CU8)

typedef struct saw_moments {
    saw_cf32 sum;
    float re_re, im_im, re_im;
    uint32_t count; // of samples outside gaps; 0 if the sums are not finite
} saw_moments;

// Sums over the FFTs of a step.
typedef struct saw_iq_pair {
    float upper, lower; // |X[k]|^2 and |X[-k]|^2
    saw_cf32 product;   // X[k] X[-k]
} saw_iq_pair;

// An estimate of w in the model x = s + w conj(s).
typedef struct saw_iq_estimate {
    saw_cf32 image;
    float weight; // the inverse of its variance, or 0 if there is no estimate
} saw_iq_estimate;

typedef struct saw_iq_band {
    saw_iq_pair sums;
    saw_iq_estimate estimate;
    float outlier_cost; // the squared normalised error from which the band counts as an outlier
    bool has_signal;    // one side is much stronger than the other
} saw_iq_band;

// Quantisation noise has no image, so the estimates from signals and from noise are stored
// separately.
typedef struct saw_iq_step {
    saw_iq_estimate signal, noise;
    float sample_weight; // in the time-domain estimate
} saw_iq_step;

typedef struct saw_coefficients {
    saw_cf32 offset, image;
    bool has_offset;
} saw_coefficients;

// Step indices count from the start of the stream. The rings are [column][step & ring_mask].
typedef struct saw_correction_arguments {
    const void *input; // the first frame of step `first`
    saw_cf32 *output;
    int64_t first, count;
    int64_t first_valid; // earlier steps precede a retune, or were not measured
    int64_t dc_memory_steps, ring_mask;
    saw_moments *moments; // `segment_count` for each step
    saw_iq_step *iq_steps;
    saw_coefficients *coefficients;
    const saw_cf32 *window; // Hann, in both components
    uint32_t segment_count;
    bool is_key_pass; // a GPU analyses the key steps before the others
} saw_correction_arguments;

SAW_INLINE size_t saw_get_ring_index(const saw_correction_arguments *arguments, size_t column,
                                     int64_t step) {
    return column * (size_t)(arguments->ring_mask + 1) + (size_t)(step & arguments->ring_mask);
}

SAW_INLINE saw_moments *saw_get_moments(const saw_correction_arguments *arguments, size_t column,
                                        int64_t step) {
    return arguments->moments +
           saw_get_ring_index(arguments, column, step) * arguments->segment_count;
}

SAW_INLINE int64_t saw_get_oldest_step(const saw_correction_arguments *arguments, int64_t step,
                                       int64_t memory_steps) {
    const int64_t oldest = step + 1 - memory_steps;
    return oldest > arguments->first_valid ? oldest : arguments->first_valid;
}

// Whether the zeros from `start` up to `end` in a step are a gap. At either end of the step, a
// short run may be a part of a longer one.
SAW_INLINE bool saw_is_gap(uint32_t start, uint32_t end, uint32_t step_frames) {
    return end > start && (end - start >= SAW_MIN_GAP_FRAMES || start == 0 || end == step_frames);
}

SAW_INLINE bool saw_are_moments_finite(const saw_moments *moments) {
    return saw_power(moments->sum) + moments->re_re + moments->im_im < 1e30F;
}

// DC offset ---------------------------------------------------------------------------------------

typedef struct saw_weighted_sum {
    double re, im, weight;
} saw_weighted_sum;

// Sums every `stride`-th segment in the memory, from the one at `phase` on. A taper over the valid
// segments keeps signals near the centre out of the mean.
SAW_INLINE saw_weighted_sum saw_sum_offset(const saw_correction_arguments *arguments, size_t column,
                                           int64_t step, int phase, int stride) {
    const int64_t count = arguments->segment_count, mask = (arguments->ring_mask + 1) * count - 1;
    const saw_moments *ring = saw_get_moments(arguments, column, 0);
    int64_t start = saw_get_oldest_step(arguments, step, arguments->dc_memory_steps) * count;
    int64_t end = (step + 1) * count;
    while (start < end && ring[start & mask].count == 0) {
        start++;
    }
    while (start < end && ring[(end - 1) & mask].count == 0) {
        end--;
    }
    const int length = (int)(end - start);
    saw_weighted_sum total = {0, 0, 0};
    for (int i = phase; i < length; i += stride) {
        const saw_moments *segment = &ring[(start + i) & mask];
        const double parabola = (2 * i + 1) * (2 * (length - i) - 1);
        if (segment->count) {
            total.re += parabola * parabola * segment->sum.re;
            total.im += parabola * parabola * segment->sum.im;
            total.weight += parabola * parabola * segment->count;
        }
    }
    return total;
}

SAW_INLINE saw_cf32 saw_get_weighted_mean(saw_weighted_sum sum) {
    return sum.weight > 0 ? saw_complex((float)(sum.re / sum.weight), (float)(sum.im / sum.weight))
                          : saw_complex(0, 0);
}

// Interpolates from the previous step's estimate to this step's, so that the output has no
// discontinuity.
SAW_INLINE saw_cf32 saw_interpolate_offset(const saw_correction_arguments *arguments, size_t column,
                                           int64_t step, uint32_t segment) {
    const saw_coefficients *current =
        &arguments->coefficients[saw_get_ring_index(arguments, column, step)];
    const saw_coefficients *previous =
        &arguments->coefficients[saw_get_ring_index(arguments, column, step - 1)];
    if (step == arguments->first_valid || !previous->has_offset) {
        return current->offset;
    }
    const float fraction = (float)(segment + 1) / (float)arguments->segment_count;
    return saw_add(previous->offset,
                   saw_scale(saw_sub(current->offset, previous->offset), fraction));
}

// IQ image: the estimate from one step ------------------------------------------------------------

// An image above -14 dB is a property of the signal, not of the receiver.
SAW_INLINE bool saw_is_image_plausible(saw_cf32 image) {
    return saw_power(image) < 0.04F;
}

SAW_INLINE bool saw_is_segment_complete(const saw_moments *segment) {
    return segment->count == SAW_SEGMENT_FRAMES;
}

SAW_INLINE bool saw_is_dense_step(const saw_correction_arguments *arguments, int64_t step) {
    return step - arguments->first_valid < SAW_IQ_DENSE_STEPS;
}

SAW_INLINE uint32_t saw_count_ffts(const saw_correction_arguments *arguments, int64_t step) {
    return saw_is_dense_step(arguments, step) ? 2 * arguments->segment_count - 1
                                              : (uint32_t)SAW_IQ_SPARSE_FFTS;
}

SAW_INLINE float saw_get_max_energy(const saw_moments *segments, uint32_t count) {
    float max_energy = 0;
    for (const saw_moments *segment = segments; segment < segments + count; segment++) {
        const float energy = segment->re_re + segment->im_im;
        max_energy = saw_is_segment_complete(segment) && energy > max_energy ? energy : max_energy;
    }
    return max_energy;
}

SAW_INLINE saw_iq_step *saw_get_iq_step(const saw_correction_arguments *arguments, size_t column,
                                        int64_t step) {
    return &arguments->iq_steps[saw_get_ring_index(arguments, column, step)];
}

SAW_INLINE int64_t saw_get_key_step(const saw_correction_arguments *arguments, int64_t step) {
    return saw_is_dense_step(arguments, step) ? step : step - step % SAW_IQ_KEY_INTERVAL;
}

// A step needs no FFTs if the key steps alone give an accurate estimate, or if its key step permits
// the time-domain estimate and the power has not risen since.
SAW_INLINE bool saw_needs_spectrum(const saw_correction_arguments *arguments, size_t column,
                                   int64_t step) {
    const int64_t key_step = saw_get_key_step(arguments, step);
    if (step == key_step) {
        return true;
    }
    const saw_iq_step *key = saw_get_iq_step(arguments, column, key_step);
    const uint32_t count = arguments->segment_count;
    return key->signal.weight < 5e5F &&
           (key->sample_weight == 0 ||
            saw_get_max_energy(saw_get_moments(arguments, column, step), count) >
                1.3F * saw_get_max_energy(saw_get_moments(arguments, column, key_step), count));
}

// Returns the frame of the step at which FFT `index` starts, or -1 to skip it. Dense FFTs overlap
// by half. A sparse one takes a strong segment of its part of the step, so that no burst is missed.
SAW_INLINE int saw_find_fft_start(const saw_correction_arguments *arguments, size_t column,
                                  int64_t step, uint32_t index) {
    const saw_moments *segments = saw_get_moments(arguments, column, step);
    if (saw_is_dense_step(arguments, step)) {
        return saw_is_segment_complete(&segments[index / 2]) &&
                       saw_is_segment_complete(&segments[(index + 1) / 2])
                   ? (int)index * (SAW_SEGMENT_FRAMES / 2)
                   : -1;
    }
    const uint32_t count = arguments->segment_count / SAW_IQ_SPARSE_FFTS;
    const float max_energy = saw_get_max_energy(segments + index * count, count);
    for (uint32_t i = index * count; i < (index + 1) * count; i++) {
        if (saw_is_segment_complete(&segments[i]) &&
            segments[i].re_re + segments[i].im_im >= 0.7F * max_energy) {
            return (int)i * SAW_SEGMENT_FRAMES;
        }
    }
    return -1;
}

// The mean that is subtracted from the input of the FFT at frame `start`.
SAW_INLINE saw_cf32 saw_get_fft_mean(const saw_correction_arguments *arguments, size_t column,
                                     int64_t step, int start) {
    return saw_scale(saw_get_moments(arguments, column, step)[start / SAW_SEGMENT_FRAMES].sum,
                     1.F / SAW_SEGMENT_FRAMES);
}

SAW_INLINE void saw_accumulate_pair(saw_iq_pair *pair, saw_cf32 upper, saw_cf32 lower) {
    const saw_cf32 product = saw_mul(upper, lower);
    pair->upper += saw_power(upper);
    pair->lower += saw_power(lower);
    pair->product.re += product.re;
    pair->product.im += product.im;
}

SAW_INLINE saw_iq_pair saw_sum_pairs(const saw_iq_pair *pairs, int first, int end) {
    saw_iq_pair total = {0, 0, {0, 0}};
    for (int k = first; k < end; k++) {
        total.upper += pairs[k].upper;
        total.lower += pairs[k].lower;
        total.product = saw_add(total.product, pairs[k].product);
    }
    return total;
}

SAW_INLINE int saw_get_first_pair(int band) {
    return band ? band * SAW_IQ_BAND_PAIRS : SAW_IQ_CENTRE_PAIRS;
}

SAW_INLINE saw_iq_pair saw_sum_band(const saw_iq_pair *pairs, int band) {
    return saw_sum_pairs(pairs, saw_get_first_pair(band), saw_get_first_pair(band + 1));
}

SAW_INLINE float saw_sum_band_power(const saw_iq_band *bands) {
    float total = 0;
    for (int band = 0; band < SAW_IQ_BANDS; band++) {
        total += bands[band].sums.upper + bands[band].sums.lower;
    }
    return total;
}

// Returns the w for which x - w conj(x) is circular, from E[x^2] = (re, im) and E[|x|^2].
SAW_INLINE saw_cf32 saw_solve_image(double re, double im, double power) {
    const double discriminant = power * power - re * re - im * im;
    const double scale = 1 / (power + sqrt(discriminant > 0 ? discriminant : 0));
    return saw_complex((float)(re * scale), (float)(im * scale));
}

// Completes a band whose `sums` are set. The weight does not depend on w, so that weighted means
// are unbiased.
SAW_INLINE void saw_estimate_band(saw_iq_band *bands, int index, float total_power,
                                  uint32_t fft_count) {
    saw_iq_band *band = &bands[index];
    const double upper = band->sums.upper, lower = band->sums.lower, power = upper + lower;
    const double re = band->sums.product.re, im = band->sums.product.im;
    const saw_iq_estimate none = {{0, 0}, 0};
    band->estimate = none;
    band->outlier_cost = 0;
    band->has_signal = false;
    // Weaker bands contain the window's leakage, which is correlated between the two sides.
    if (!(power > 1e-6 * total_power)) {
        return;
    }
    const double determinant = upper * lower - re * re - im * im;
    const double asymmetry = (upper - lower) * (upper - lower) /
                             ((determinant > 0 ? determinant : 0) + 1e-6 * total_power * power);
    // With a Hann window, two bins count as one independent sample.
    const int pair_count = saw_get_first_pair(index + 1) - saw_get_first_pair(index);
    band->estimate.image = saw_solve_image(2 * re, 2 * im, power);
    band->estimate.weight = (float)(0.5 * pair_count * fft_count * (4 + asymmetry));
    const float log_weight = logf(band->estimate.weight);
    band->outlier_cost = log_weight * log_weight;
    band->has_signal = asymmetry > 30;
}

// The disagreement of a band with a hypothesis. It is bounded, so that a pair of signals at
// mirrored frequencies cannot dominate the total cost.
SAW_INLINE float saw_get_band_cost(const saw_iq_band *band, saw_cf32 hypothesis) {
    const float cost = band->estimate.weight * saw_power(saw_sub(band->estimate.image, hypothesis));
    return cost < band->outlier_cost ? cost : band->outlier_cost;
}

SAW_INLINE void saw_add_estimate(saw_weighted_sum *sum, saw_iq_estimate estimate) {
    sum->re += (double)estimate.weight * estimate.image.re;
    sum->im += (double)estimate.weight * estimate.image.im;
    sum->weight += estimate.weight;
}

SAW_INLINE saw_iq_estimate saw_get_mean_estimate(saw_weighted_sum sum) {
    const saw_iq_estimate mean = {saw_get_weighted_mean(sum), (float)sum.weight};
    return mean;
}

// Returns the weight of one sample in the time-domain estimate. It is 0 if any band, after
// correction by `image`, has a signal on both sides, or if the centre has one: these bias it.
SAW_INLINE double saw_get_sample_weight(const saw_iq_band *bands, saw_iq_pair centre,
                                        saw_cf32 image) {
    double weaker_sum = 0, weaker_max = 0, power = 0, products = 0;
    for (int band = 0; band < SAW_IQ_BANDS; band++) {
        const saw_iq_pair sums = bands[band].sums;
        const double cross = 2 * (image.re * sums.product.re + image.im * sums.product.im);
        const double upper = sums.upper - cross + saw_power(image) * sums.lower;
        const double lower = sums.lower - cross + saw_power(image) * sums.upper;
        const double weaker = upper < lower ? upper : lower;
        weaker_sum += weaker;
        weaker_max = weaker > weaker_max ? weaker : weaker_max;
        power += upper + lower;
        products += upper * lower;
    }
    const double max_power = 5 * weaker_sum / SAW_IQ_BANDS;
    if (!(weaker_max < max_power && centre.upper + centre.lower < max_power && products > 0)) {
        return 0;
    }
    const double weight = power * power / (2 * SAW_IQ_BANDS * products);
    return weight < 2 ? weight : 2; // that of white noise
}

// Estimates the image from all samples of a step, with the mean of each segment removed.
SAW_INLINE saw_iq_estimate saw_estimate_from_moments(const saw_moments *segments, uint32_t count,
                                                     double sample_weight) {
    double re_re = 0, im_im = 0, re_im = 0, energy = 0, sample_count = 0;
    for (const saw_moments *segment = segments; segment < segments + count; segment++) {
        if (saw_is_segment_complete(segment)) {
            const double re = segment->sum.re, im = segment->sum.im;
            re_re += segment->re_re - re * re / SAW_SEGMENT_FRAMES;
            im_im += segment->im_im - im * im / SAW_SEGMENT_FRAMES;
            re_im += segment->re_im - re * im / SAW_SEGMENT_FRAMES;
            energy += segment->re_re + segment->im_im;
            sample_count += SAW_SEGMENT_FRAMES;
        }
    }
    saw_iq_estimate estimate = {{0, 0}, 0};
    // If the mean is much larger than the variance, rounding errors in the sums dominate it.
    if (re_re + im_im > 1e-3 * energy) {
        estimate.image = saw_solve_image(re_re - im_im, 2 * re_im, re_re + im_im);
        estimate.weight = (float)(sample_weight * sample_count);
    }
    return estimate;
}

// Stores `result`, with the time-domain estimate as that of the noise if it is valid.
SAW_INLINE void saw_complete_iq_step(const saw_correction_arguments *arguments, size_t column,
                                     int64_t step, saw_iq_step result) {
    if (result.sample_weight > 0) {
        const saw_iq_estimate estimate =
            saw_estimate_from_moments(saw_get_moments(arguments, column, step),
                                      arguments->segment_count, result.sample_weight);
        result.noise = estimate.weight > 0 ? estimate : result.noise;
    }
    *saw_get_iq_step(arguments, column, step) = result;
}

// Returns the band with the plausible estimate that agrees best with the others, or -1. A band
// with a signal is preferred, since quantisation noise and spurs do not have the receiver's image.
SAW_INLINE int saw_find_consensus(const saw_iq_band *bands, const float *costs) {
    int best = -1;
    for (int index = 0; index < SAW_IQ_BANDS; index++) {
        const saw_iq_band *band = &bands[index];
        if (band->estimate.weight > 0 && saw_is_image_plausible(band->estimate.image) &&
            (best < 0 || (band->has_signal == bands[best].has_signal ? costs[index] < costs[best]
                                                                     : band->has_signal))) {
            best = index;
        }
    }
    return best;
}

// `costs` holds, for the estimate of each band, the sum of the costs of all bands.
SAW_INLINE void saw_store_iq_step(const saw_correction_arguments *arguments, size_t column,
                                  int64_t step, const saw_iq_pair *pairs, const saw_iq_band *bands,
                                  const float *costs) {
    const int best = saw_find_consensus(bands, costs);
    saw_weighted_sum signal = {0, 0, 0}, noise = {0, 0, 0};
    for (const saw_iq_band *band = bands; best >= 0 && band < bands + SAW_IQ_BANDS; band++) {
        if (saw_get_band_cost(band, bands[best].estimate.image) >= band->outlier_cost) {
            continue;
        }
        if (band->has_signal) {
            saw_add_estimate(&signal, band->estimate);
        } else {
            saw_add_estimate(&noise, band->estimate);
        }
    }
    saw_iq_step result = {saw_get_mean_estimate(signal), saw_get_mean_estimate(noise), 0};
    if (best >= 0) {
        result.sample_weight = (float)saw_get_sample_weight(
            bands, saw_sum_pairs(pairs, 0, SAW_IQ_CENTRE_PAIRS),
            signal.weight > 0 ? result.signal.image : result.noise.image);
    }
    saw_complete_iq_step(arguments, column, step, result);
}

SAW_INLINE void saw_store_step_without_spectrum(const saw_correction_arguments *arguments,
                                                size_t column, int64_t step) {
    const saw_iq_step *key = saw_get_iq_step(arguments, column, saw_get_key_step(arguments, step));
    const saw_iq_step result = {{{0, 0}, 0}, {{0, 0}, 0}, key->sample_weight};
    saw_complete_iq_step(arguments, column, step, result);
}

// IQ image: the estimate from the memory ----------------------------------------------------------

// The mean of `count` estimates, whose weighted squares sum to `squares`. Its weight is reduced if
// they scatter more than their own weights predict.
SAW_INLINE saw_iq_estimate saw_get_scattered_mean(saw_weighted_sum sum, double squares, int count) {
    saw_iq_estimate mean = saw_get_mean_estimate(sum);
    if (count > 1) {
        const double scatter =
            (squares - (sum.re * sum.re + sum.im * sum.im) / sum.weight) / (count - 1);
        mean.weight /= scatter > 1 ? (float)scatter : 1;
    }
    return mean;
}

SAW_INLINE bool saw_has_image_changed(saw_iq_estimate earlier, saw_iq_estimate later) {
    const float change = saw_power(saw_sub(earlier.image, later.image));
    return change > 1e-5F && change > 36 * (1 / earlier.weight + 1 / later.weight);
}

// Averages the latest steps until the error is 75 dB down, the memory ends, or the signals show
// that the imbalance has changed.
SAW_INLINE saw_iq_estimate saw_average_iq_steps(const saw_correction_arguments *arguments,
                                                size_t column, int64_t step, bool uses_signal) {
    const int64_t oldest = saw_get_oldest_step(arguments, step, SAW_IQ_MEMORY_STEPS);
    saw_weighted_sum sum = {0, 0, 0};
    double squares = 0;
    int count = 0;
    for (int64_t i = step; i >= oldest && sum.weight < 3e7; i--) {
        const saw_iq_step *entry = saw_get_iq_step(arguments, column, i);
        const saw_iq_estimate estimate = uses_signal ? entry->signal : entry->noise;
        if (estimate.weight == 0) {
            continue;
        }
        if (uses_signal && count >= 3 &&
            saw_has_image_changed(estimate, saw_get_scattered_mean(sum, squares, count))) {
            break;
        }
        const double re = estimate.image.re, im = estimate.image.im;
        saw_add_estimate(&sum, estimate);
        squares += estimate.weight * (re * re + im * im);
        count++;
    }
    return saw_get_scattered_mean(sum, squares, count);
}

// Returns 0 unless the estimate is plausible and 4 standard deviations from 0, so that input
// without an image passes unchanged.
SAW_INLINE saw_cf32 saw_estimate_image(const saw_correction_arguments *arguments, size_t column,
                                       int64_t step) {
    const saw_iq_estimate signal = saw_average_iq_steps(arguments, column, step, true);
    const saw_iq_estimate noise = saw_average_iq_steps(arguments, column, step, false);
    saw_weighted_sum sum = {0, 0, 0};
    saw_add_estimate(&sum, signal);
    if (noise.weight > signal.weight &&
        signal.weight * saw_power(saw_sub(signal.image, noise.image)) < 9) {
        saw_add_estimate(&sum, noise);
    }
    const saw_cf32 image = saw_get_weighted_mean(sum);
    return sum.weight * saw_power(image) > 16 && saw_is_image_plausible(image) ? image
                                                                               : saw_complex(0, 0);
}

// Correction --------------------------------------------------------------------------------------

SAW_INLINE void saw_store_coefficients(const saw_correction_arguments *arguments, size_t column,
                                       int64_t step, saw_weighted_sum offset, bool corrects_iq) {
    saw_coefficients *result =
        &arguments->coefficients[saw_get_ring_index(arguments, column, step)];
    result->offset = saw_get_weighted_mean(offset);
    result->has_offset = offset.weight > 0;
    result->image = corrects_iq ? saw_estimate_image(arguments, column, step) : saw_complex(0, 0);
}

// One component of (x - offset) - image conj(x - offset) is
// direct * component + crossed * other component + bias.
typedef struct saw_affine_map {
    saw_cf32 direct, bias;
    float crossed;
} saw_affine_map;

#define SAW_CORRECT_COMPONENT(component, other, direct, crossed, bias)                             \
    ((direct) * (component) + (bias) + (crossed) * (other))

SAW_INLINE saw_affine_map saw_get_affine_map(const saw_correction_arguments *arguments,
                                             size_t column, int64_t step, uint32_t segment) {
    const saw_cf32 image =
        arguments->coefficients[saw_get_ring_index(arguments, column, step)].image;
    const saw_cf32 offset = saw_interpolate_offset(arguments, column, step, segment);
    const saw_affine_map map = {saw_complex(1 - image.re, 1 + image.re),
                                saw_sub(saw_mul(image, saw_conj(offset)), offset), -image.im};
    return map;
}

#endif
