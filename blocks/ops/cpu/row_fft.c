#include "blocks/ops/cpu/row_fft.h"

// Up to these sizes, one row per lane fits the L1 and the L2 cache.
enum { MAX_L1_ROW_SIZE = 256, MAX_L2_ROW_SIZE = 2048 };

saw_cf32 saw_compute_root_of_unity(size_t numerator, size_t denominator) {
    const double angle = -2 * M_PI * (double)(numerator % denominator) / (double)denominator;
    return saw_complex((float)cos(angle), (float)sin(angle));
}

// Returns 0 if no supported radix divides `size`. Radix 16 is used only in the last pass, since
// with twiddles it would spill registers.
static size_t choose_next_radix(size_t size) {
    const size_t power_of_two = size & -size;
    if (size == power_of_two) {
        return size <= 16 ? size : 8;
    }
    for (size_t radix = 3; radix <= SAW_MAX_RADIX; radix += 2) {
        if (size % radix == 0) {
            return radix;
        }
    }
    return 0;
}

// Returns 0 if `size` is unsupported.
static size_t count_passes(size_t size) {
    size_t pass_count = 0;
    for (; size > 1; pass_count++) {
        const size_t radix = choose_next_radix(size);
        if (!radix) {
            return 0;
        }
        size /= radix;
    }
    return pass_count;
}

bool saw_row_fft_supports_size(size_t size) {
    return count_passes(size) > 0;
}

static int plan_pass(saw_simd_fft_pass *pass, saw_node *node, size_t size) {
    const size_t radix = choose_next_radix(size);
    const size_t half = radix / 2;
    const size_t span = size / radix;
    saw_cf32 *twiddles = saw_alloc(node, size, sizeof *twiddles);
    saw_cf32 *roots = saw_alloc(node, half * half, sizeof *roots);
    if (!twiddles || !roots) {
        return -1;
    }
    *pass = (saw_simd_fft_pass){radix, span, twiddles, roots};
    for (size_t i = 1; i < span; i++) {
        for (size_t k = 1; k < radix; k++) {
            *twiddles++ = saw_compute_root_of_unity(i * k, size);
        }
    }
    for (size_t k = 1; k <= half; k++) {
        for (size_t j = 1; j <= half; j++) {
            *roots++ = saw_compute_root_of_unity(j * k, radix);
        }
    }
    return 0;
}

static int plan_lane_fft(saw_lane_fft *fft, saw_node *node, size_t size, bool inverse) {
    uint32_t *bin_indices = saw_alloc(node, size, sizeof *bin_indices);
    if (!bin_indices) {
        return -1;
    }
    *fft = (saw_lane_fft){.size = size, .bin_indices = bin_indices};
    for (size_t remaining = size, radix_product = 1; remaining > 1;) {
        saw_simd_fft_pass *pass = &fft->passes[fft->pass_count++];
        if (plan_pass(pass, node, remaining)) {
            return -1;
        }
        for (size_t bin = 0; bin < size; bin++) {
            bin_indices[inverse ? (size - bin) % size : bin] +=
                (uint32_t)(bin / radix_product % pass->radix * pass->span);
        }
        remaining = pass->span;
        radix_product *= pass->radix;
    }
    return 0;
}

static int plan_short_rows(saw_row_fft *fft, saw_node *node, const saw_stage *keep) {
    saw_row_fft_arguments *arguments = &fft->arguments;
    uint32_t *bin_indices = saw_alloc(node, arguments->kept_count, sizeof *bin_indices);
    if (!bin_indices ||
        plan_lane_fft(&arguments->first, node, arguments->size, arguments->inverse)) {
        return -1;
    }
    for (size_t i = 0; i < arguments->kept_count; i++) {
        bin_indices[i] = arguments->first.bin_indices[saw_get_kept_bin(keep, i)];
    }
    arguments->kept_indices = bin_indices;
    fft->simd = saw_select_simd_kernels(2 * arguments->kept_count);
    fft->rows_per_call = fft->simd->lane_count;
    fft->scratch_samples = arguments->size * fft->simd->lane_count;
    return 0;
}

static int plan_twiddles(saw_row_fft_arguments *arguments, saw_node *node, size_t lane_count) {
    const size_t row_count = arguments->first.size;
    const size_t column_count = arguments->second.size;
    const size_t padded_rows = saw_round_up(row_count, lane_count);
    float *twiddles =
        saw_alloc(node, padded_rows * saw_round_up(column_count, lane_count), sizeof(saw_cf32));
    arguments->twiddles = twiddles;
    for (size_t offset = 0; twiddles && offset < column_count; offset += lane_count) {
        const size_t column = saw_clamp_vector_start(offset, lane_count, column_count);
        for (size_t i = 0; i < padded_rows; i++, twiddles += 2 * lane_count) {
            const size_t row =
                saw_clamp_vector_start(i - i % lane_count, lane_count, row_count) + i % lane_count;
            for (size_t lane = 0; lane < lane_count; lane++) {
                const saw_cf32 root =
                    saw_compute_root_of_unity(row * (column + lane), arguments->size);
                twiddles[lane] = root.re;
                twiddles[lane_count + lane] = arguments->inverse ? -root.im : root.im;
            }
        }
    }
    return twiddles ? 0 : -1;
}

// For each bin of the vector, `slots` holds its output index plus 1, or 0 if it is not selected.
static bool is_contiguous_in_output(const uint32_t *slots, size_t lane_count) {
    for (size_t lane = 0; lane < lane_count; lane++) {
        if (!slots[0] || slots[lane] != slots[0] + lane) {
            return false;
        }
    }
    return true;
}

static int plan_targets(saw_row_fft_arguments *arguments, saw_node *node, size_t lane_count,
                        const saw_stage *keep) {
    const size_t row_count = arguments->first.size;
    const size_t column_count = arguments->second.size;
    uint32_t *slots = saw_alloc(node, arguments->size, sizeof *slots);
    int32_t *targets =
        saw_alloc(node, saw_divide_round_up(row_count, lane_count) * column_count, sizeof *targets);
    saw_bin_copy *bin_copies = saw_alloc(node, arguments->kept_count, sizeof *bin_copies);
    if (!slots || !targets || !bin_copies) {
        return -1;
    }
    arguments->targets = targets;
    arguments->bin_copies = bin_copies;
    for (size_t i = 0; i < arguments->kept_count; i++) {
        slots[saw_get_kept_bin(keep, i)] = (uint32_t)i + 1;
    }
    for (size_t offset = 0; offset < row_count; offset += lane_count, targets += column_count) {
        for (size_t column = 0; column < column_count; column++) {
            const size_t first =
                column * row_count + saw_clamp_vector_start(offset, lane_count, row_count);
            const bool is_contiguous = is_contiguous_in_output(slots + first, lane_count);
            targets[arguments->second.bin_indices[column]] =
                is_contiguous ? (int32_t)slots[first] - 1 : ~(int32_t)first;
            for (size_t bin = column * row_count + offset; bin < first + lane_count; bin++) {
                if (!is_contiguous && slots[bin]) {
                    bin_copies[arguments->bin_copy_count++] =
                        (saw_bin_copy){(uint32_t)bin, slots[bin] - 1};
                }
            }
        }
    }
    return 0;
}

static int plan_long_rows(saw_row_fft *fft, saw_node *node, size_t row_count,
                          const saw_stage *keep) {
    saw_row_fft_arguments *arguments = &fft->arguments;
    const size_t lane_count = fft->simd->lane_count;
    const size_t column_count = arguments->size / row_count;
    fft->rows_per_call = 1;
    fft->scratch_samples = row_count * lane_count +
                           saw_round_up(row_count, lane_count) * column_count + arguments->size;
    return plan_lane_fft(&arguments->first, node, row_count, arguments->inverse) ||
                   plan_lane_fft(&arguments->second, node, column_count, arguments->inverse) ||
                   plan_twiddles(arguments, node, lane_count) ||
                   plan_targets(arguments, node, lane_count, keep)
               ? -1
               : 0;
}

// The unit is one pass over the samples. Loading, storing and transposing each cost about one.
static double estimate_matrix_cost(size_t row_count, size_t column_count, size_t lane_count) {
    const double row_padding = (double)saw_round_up(row_count, lane_count) / (double)row_count;
    const double column_padding =
        (double)saw_round_up(column_count, lane_count) / (double)column_count;
    const double imbalance = fabs(log2((double)row_count / (double)column_count / 2)) / 4;
    return column_padding * (1 + (double)count_passes(row_count) + 2 * row_padding) +
           row_padding * (1 + (double)count_passes(column_count)) + imbalance;
}

// Returns the row count of the cheapest matrix, or 0 if one transform per lane is cheaper.
static size_t choose_matrix_rows(size_t size, size_t lane_count) {
    double min_cost = size <= MAX_L2_ROW_SIZE ? 4 + (double)count_passes(size) : INFINITY;
    min_cost *= size > MAX_L1_ROW_SIZE ? 1.3 : 1;
    size_t best_row_count = 0;
    for (size_t row_count = lane_count; row_count <= size / lane_count; row_count++) {
        const double cost = size % row_count
                                ? INFINITY
                                : estimate_matrix_cost(row_count, size / row_count, lane_count);
        if (cost <= min_cost && cost < INFINITY) {
            min_cost = cost;
            best_row_count = row_count;
        }
    }
    return best_row_count;
}

int saw_row_fft_plan(saw_row_fft *fft, saw_node *node, size_t size, bool inverse,
                     const saw_stage *keep) {
    *fft = (saw_row_fft){
        .simd = saw_select_simd_kernels(SAW_MAX_LANES),
        .arguments = {.size = size, .kept_count = keep ? keep->count : size, .inverse = inverse}};
    const size_t row_count = choose_matrix_rows(size, fft->simd->lane_count);
    return row_count ? plan_long_rows(fft, node, row_count, keep)
                     : plan_short_rows(fft, node, keep);
}

void saw_row_fft_run(const saw_row_fft *fft, saw_row_set input, saw_row_set output,
                     saw_cf32 *scratch, saw_prefetch_state *prefetch) {
    if (fft->arguments.kept_indices) {
        fft->simd->run_short_ffts(&fft->arguments, input, output, scratch, prefetch);
        return;
    }
    for (size_t row = 0; row < input.count; row++) {
        fft->simd->run_long_fft(&fft->arguments, input.first + row * input.stride,
                                output.first + row * output.stride, scratch, prefetch);
    }
}
