#include "blocks/ops/cpu/fold.h"

#include <string.h>

// The rounding error of a longer sum in float would approach the specified limit of 2e-6.
enum { MAX_FLOAT_SUM_TERMS = 128 };
// From this strip count on, one extra strip costs less than loads that cross cache lines.
enum { MIN_STRIPS_TO_ALIGN = 8 };
// Addresses with this stride map to the same set of the L1 cache.
enum { CACHE_WAY_BYTES = 4096 };

static size_t count_components(saw_type type) {
    return type & SAW_COMPLEX ? 2 : 1;
}

bool saw_fold_supports_type(const saw_stage *stage, saw_type type) {
#define IS_TYPE(candidate) type == (candidate) ||
    return stage->size > 1 && (SAW_EACH_FOLD_TYPE(IS_TYPE) false);
}

// A window starts one sample after the first sample of a step, so the strips from the second on are
// shifted back by one sample to align them to vectors.
static int plan_strips(saw_fold_arguments *arguments, saw_node *node, size_t lane_count) {
    arguments->is_half_hop = 2 * arguments->hop == arguments->width &&
                             arguments->hop >= lane_count &&
                             2 * saw_divide_round_up(arguments->hop, lane_count) <=
                                 saw_divide_round_up(arguments->width, lane_count) * 9 / 8;
    const size_t part = arguments->is_half_hop ? arguments->hop : arguments->width;
    const bool should_align = part >= MIN_STRIPS_TO_ALIGN * lane_count &&
                              arguments->hop % lane_count == 0 &&
                              arguments->width % lane_count == 0;
    const size_t alignment_shift = should_align ? count_components(arguments->type) : 0;
    const size_t part_strips = saw_divide_round_up(part + alignment_shift, lane_count);
    arguments->strip_count = arguments->width / part * part_strips;
    uint32_t *starts = saw_alloc(node, arguments->strip_count, sizeof *starts);
    for (size_t i = 0; starts && i < arguments->strip_count; i++) {
        const size_t offset = i % part_strips ? i % part_strips * lane_count - alignment_shift : 0;
        starts[i] =
            (uint32_t)(i / part_strips * part + saw_clamp_vector_start(offset, lane_count, part));
    }
    arguments->strip_starts = starts;
    return starts ? 0 : -1;
}

// `part` is 0 for the real parts of the taps, 1 for the imaginary ones.
static const float *lay_out_taps(const saw_fold *fold, saw_node *node, size_t part) {
    const saw_fold_arguments *arguments = &fold->arguments;
    const saw_stage *stage = fold->stage;
    const size_t component_count = count_components(arguments->type);
    const size_t branch_count = fold->simd->lane_count / component_count;
    const size_t floats_per_tap = stage->complex_taps ? 2 : 1;
    const int bits = 8 * (arguments->type & SAW_COMPONENT_BYTES);
    const float scale = arguments->type & SAW_FLOAT ? 1 : ldexpf(1, 1 - bits);
    float *taps =
        saw_alloc(node, arguments->strip_count * arguments->strip_tap_floats, sizeof *taps);
    for (size_t strip = 0; taps && strip < arguments->strip_count; strip++) {
        for (size_t tap = 0; tap < arguments->depth; tap++) {
            float *to = taps + strip * arguments->strip_tap_floats +
                        tap / component_count * fold->simd->lane_count + tap % component_count;
            size_t index = fold->history_samples - tap * stage->size -
                           arguments->strip_starts[strip] / component_count;
            for (size_t branch = 0; branch < branch_count;
                 branch++, index--, to += component_count) {
                if (index < stage->count) {
                    *to = ((const float *)stage->table)[index * floats_per_tap + part] * scale;
                }
            }
        }
    }
    return taps;
}

int saw_fold_plan(saw_fold *fold, saw_node *node, const saw_stage *stage, saw_type type) {
    const size_t component_count = count_components(type);
    const size_t width = stage->size * component_count;
    const size_t depth = saw_divide_round_up(stage->count, stage->size);
    *fold = (saw_fold){.stage = stage,
                       .simd = saw_select_simd_kernels(width),
                       .arguments = {.type = type,
                                     .width = width,
                                     .hop = stage->hop * component_count,
                                     .depth = depth},
                       .history_samples = depth * stage->size - 1,
                       .stride = 1,
                       .rows_per_call = 1};
    if (!fold->simd) {
        return 0;
    }
    const size_t lane_count = fold->simd->lane_count;
    fold->stride = saw_round_up(width + lane_count, lane_count) / 2;
    fold->scratch_per_row =
        stage->complex_taps || depth > MAX_FLOAT_SUM_TERMS ? 2 * fold->stride : 0;
    fold->arguments.strip_tap_floats = saw_divide_round_up(depth, component_count) * lane_count;
    if (plan_strips(&fold->arguments, node, lane_count) ||
        !(fold->arguments.taps = lay_out_taps(fold, node, 0))) {
        return -1;
    }
    const size_t period = stage->size % stage->hop ? 1 : stage->size / stage->hop;
    fold->rows_per_call = fold->arguments.is_half_hop ? fold->simd->half_hop_fold_rows
                                                      : fold->simd->fold_rows * period;
    // The widest vectors read each cache line once, so a copy would not speed them up.
    fold->arguments.should_gather = width * (type & SAW_COMPONENT_BYTES) % CACHE_WAY_BYTES == 0 &&
                                    lane_count < SAW_MAX_LANES &&
                                    (fold->arguments.is_half_hop || stage->hop == stage->size);
    fold->rows_per_call *= fold->arguments.should_gather ? 2 : 1;
    return stage->complex_taps && !(fold->imaginary_taps = lay_out_taps(fold, node, 1)) ? -1 : 0;
}

// With rows of one sample, the fold is a direct FIR filter.
static void filter_directly(const saw_fold *fold, const saw_cf32 *window, saw_row_set rows) {
    const saw_stage *stage = fold->stage;
    for (size_t row = 0; row < rows.count; row++, window += stage->hop) {
        double re = 0;
        double im = 0;
        for (size_t i = 0; i < stage->count; i++) {
            const saw_cf32 x = window[fold->history_samples - i];
            const saw_cf32 term = stage->complex_taps
                                      ? saw_mul(x, ((const saw_cf32 *)stage->table)[i])
                                      : saw_scale(x, ((const float *)stage->table)[i]);
            re += term.re;
            im += term.im;
        }
        rows.first[row * rows.stride] = saw_complex((float)re, (float)im);
    }
}

SAW_VECTORISED static void add_partial_sums(double *totals, const saw_cf32 *partial_sums,
                                            size_t count, bool is_imaginary) {
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        totals[2 * i] += is_imaginary ? -partial_sums[i].im : partial_sums[i].re;
        totals[2 * i + 1] += is_imaginary ? partial_sums[i].re : partial_sums[i].im;
    }
}

SAW_VECTORISED static void round_totals(const double *totals, float *rounded, size_t count) {
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        rounded[i] = (float)totals[i];
    }
}

// Folds with up to MAX_FLOAT_SUM_TERMS real taps per branch at a time, and accumulates in double.
static void fold_with_partial_sums(const saw_fold *fold, saw_fold_arguments arguments,
                                   double *totals, saw_prefetch_state *prefetch) {
    const size_t sample_count = arguments.rows.count * arguments.rows.stride;
    const size_t depth = arguments.depth;
    memset(totals, 0, 2 * sample_count * sizeof *totals);
    for (size_t tap = 0; tap < depth; tap += MAX_FLOAT_SUM_TERMS) {
        const size_t skipped = tap / count_components(arguments.type) * fold->simd->lane_count;
        arguments.depth = saw_min_size(depth - tap, MAX_FLOAT_SUM_TERMS);
        for (int is_imaginary = 0; is_imaginary <= fold->stage->complex_taps; is_imaginary++) {
            arguments.taps = (is_imaginary ? fold->imaginary_taps : fold->arguments.taps) + skipped;
            fold->simd->run_fold(&arguments, prefetch);
            add_partial_sums(totals, arguments.rows.first, sample_count, is_imaginary);
        }
        arguments.window +=
            arguments.depth * arguments.width * (arguments.type & SAW_COMPONENT_BYTES);
    }
    round_totals(totals, (float *)arguments.rows.first, 2 * sample_count);
}

void saw_fold_run(const saw_fold *fold, const void *window, uint64_t step, saw_row_set rows,
                  saw_cf32 *scratch, saw_prefetch_state *prefetch) {
    if (!fold->simd) {
        filter_directly(fold, window, rows);
        return;
    }
    const size_t size = fold->stage->size;
    saw_fold_arguments arguments = fold->arguments;
    arguments.window = window;
    arguments.rows = rows;
    arguments.rotation =
        (step % size * fold->stage->hop + 1) % size * count_components(arguments.type);
    if (fold->scratch_per_row) {
        fold_with_partial_sums(fold, arguments, (double *)scratch, prefetch);
    } else {
        fold->simd->run_fold(&arguments, prefetch);
    }
}
