#include "blocks/ops/cpu/bluestein_fft.h"

#include <string.h>

// A multiple of this length factors into a matrix with whole vectors along both sides.
enum { LENGTH_UNIT = SAW_MAX_LANES * SAW_MAX_LANES };

// Returns the minimum length with small factors at which the circular convolution does not alias.
static size_t choose_padded_length(size_t size) {
    for (size_t unit = LENGTH_UNIT;; unit *= 2) {
        for (size_t factor = 2; factor <= 6; factor++) {
            if (factor * unit >= 2 * size - 1) {
                return factor * unit;
            }
        }
    }
}

SAW_VECTORISED static void multiply_elements(const saw_cf32 *a, const saw_cf32 *b,
                                             saw_cf32 *product, size_t count) {
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        saw_store_sample(&product[i], saw_mul(saw_load_sample(&a[i]), saw_load_sample(&b[i])));
    }
}

static saw_row_set wrap_row(saw_cf32 *row) {
    return (saw_row_set){row, 0, 1};
}

static const saw_cf32 *compute_chirp_response(const saw_bluestein_fft *fft, saw_node *node) {
    const size_t length = fft->forward.arguments.size;
    saw_cf32 *response =
        saw_alloc(node, 2 * length + fft->forward.scratch_samples, sizeof *response);
    if (!response) {
        return NULL;
    }
    saw_cf32 *taps = response + length;
    for (size_t i = 0; i < fft->size; i++) {
        taps[i] = taps[(length - i) % length] =
            saw_scale(saw_conj(fft->chirp[i]), 1 / (float)length);
    }
    saw_row_fft_run(&fft->forward, wrap_row(taps), wrap_row(response), taps + length,
                    &(saw_prefetch_state){0});
    return response;
}

int saw_bluestein_fft_plan(saw_bluestein_fft *fft, saw_node *node, size_t size, bool inverse,
                           const saw_stage *keep) {
    const size_t length = choose_padded_length(size);
    const size_t kept_count = keep ? keep->count : size;
    uint32_t *bins = saw_alloc(node, kept_count, sizeof *bins);
    saw_cf32 *chirp = saw_alloc(node, size, sizeof *chirp);
    saw_cf32 *kept_chirp = saw_alloc(node, kept_count, sizeof *kept_chirp);
    if (!bins || !chirp || !kept_chirp) {
        return -1;
    }
    for (size_t i = 0; i < size; i++) {
        const saw_cf32 root = saw_compute_root_of_unity(i * i, 2 * size);
        chirp[i] = inverse ? saw_conj(root) : root;
    }
    for (size_t i = 0; i < kept_count; i++) {
        bins[i] = (uint32_t)saw_get_kept_bin(keep, i);
        kept_chirp[i] = chirp[bins[i]];
    }
    *fft = (saw_bluestein_fft){.size = size, .chirp = chirp, .kept_chirp = kept_chirp};
    const saw_stage keep_bins = {SAW_ROLE_KEEP, .size = length, .count = kept_count, .table = bins};
    if (saw_row_fft_plan(&fft->forward, node, length, false, NULL) ||
        saw_row_fft_plan(&fft->backward, node, length, true, &keep_bins)) {
        return -1;
    }
    fft->scratch_samples = 2 * length + fft->forward.scratch_samples;
    return (fft->response = compute_chirp_response(fft, node)) ? 0 : -1;
}

void saw_bluestein_fft_run(const saw_bluestein_fft *fft, saw_row_set input, saw_row_set output,
                           saw_cf32 *scratch, saw_prefetch_state *prefetch) {
    const size_t length = fft->forward.arguments.size;
    saw_cf32 *padded = scratch;
    saw_cf32 *spectrum = scratch + length;
    saw_cf32 *fft_scratch = spectrum + length;
    memset(padded + fft->size, 0, (length - fft->size) * sizeof *padded);
    for (size_t row = 0; row < input.count; row++) {
        saw_cf32 *bins = output.first + row * output.stride;
        multiply_elements(input.first + row * input.stride, fft->chirp, padded, fft->size);
        saw_row_fft_run(&fft->forward, wrap_row(padded), wrap_row(spectrum), fft_scratch, prefetch);
        multiply_elements(spectrum, fft->response, spectrum, length);
        saw_row_fft_run(&fft->backward, wrap_row(spectrum), wrap_row(bins), fft_scratch, prefetch);
        multiply_elements(bins, fft->kept_chirp, bins, fft->backward.arguments.kept_count);
    }
}
