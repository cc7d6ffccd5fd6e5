// Chooses the thread layout of a fused kernel: searches every block size, cluster size and set of
// radices that fits the GPU for the lowest estimated instruction count per sample.
#include "blocks/ops/cuda/fused_kernel.h"

#include <glib.h>

#define WARP_SIZE 32U
#define DEFAULT_THREADS 256U
#define MAX_THREADS 512U // at 128 registers each, they fill a multiprocessor
#define REGISTERS 128U
#define BANKS 16U              // of shared memory, counted in samples
#define RESERVED_REGISTERS 26U // for addresses and twiddles
#define DEFAULT_POINTS 16U     // of an FFT in one thread
#define MAX_POINTS 32U
#define MAX_PRIME 13U
#define MAX_DEPTH 64U
#define MAX_PHASES 8U
#define RESERVED_SHARED_BYTES 1024U // that the driver reserves for each block
#define MULTIPROCESSORS_PER_GPC 16U // a cluster must fit in one GPU processing cluster (GPC)

static unsigned divide_round_up(size_t value, size_t divisor) {
    return (unsigned)((value + divisor - 1) / divisor);
}

typedef struct radix_plan {
    unsigned values[SAW_MAX_FUSED_FFT_PASSES]; // the largest first
    unsigned count, point_count;
    double cost; // instructions per thread and row
} radix_plan;

// Returns the instructions per point for the butterfly, its twiddles and the exchange, or 0 if
// `radix` has a prime factor above MAX_PRIME.
static double estimate_pass_cost(unsigned radix) {
    double cost = 10;
    for (unsigned prime = 2; prime <= MAX_PRIME; prime++) {
        for (; radix % prime == 0; radix /= prime) {
            cost += prime == 2 ? 2.6 : prime + 2.5;
        }
    }
    return radix == 1 ? cost : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each pass
static void search_radices(unsigned size, unsigned remaining_size, unsigned threads_per_row,
                           unsigned max_points, radix_plan partial, radix_plan *best) {
    if (partial.cost >= best->cost) {
        return;
    }
    if (remaining_size == 1) {
        *best = partial;
        return;
    }
    const unsigned max_radix = partial.count ? partial.values[partial.count - 1] : max_points;
    for (unsigned radix = max_radix; radix > 1 && partial.count < SAW_MAX_FUSED_FFT_PASSES;
         radix--) {
        const unsigned point_count =
            remaining_size % radix ? 0 : divide_round_up(size / radix, threads_per_row) * radix;
        if (point_count && point_count <= max_points && estimate_pass_cost(radix) != 0) {
            radix_plan extended = partial;
            extended.values[extended.count++] = radix;
            extended.point_count = MAX(extended.point_count, point_count);
            extended.cost += point_count * estimate_pass_cost(radix) + 10;
            search_radices(size, remaining_size / radix, threads_per_row, max_points, extended,
                           best);
        }
    }
}

// The two largest radices are first and last: a large first radix needs little padding, and a large
// last one few twiddles. A second transform uses the reverse order.
static void list_passes(const saw_fused_spec *spec, const radix_plan *chosen,
                        saw_fused_layout *layout) {
    const unsigned size = (unsigned)spec->size;
    const unsigned count = chosen->count;
    layout->pitch = size;
    layout->twiddle_count = 1;
    layout->pass_count = count * spec->transform_count;
    for (unsigned index = 0, radix_product = 1; index < layout->pass_count; index++) {
        const unsigned radix_index = index < count ? index : 2 * count - 1 - index;
        const unsigned radix = chosen->values[radix_index == 0 ? 0 : count - radix_index];
        const unsigned span = radix_product * radix;
        // The padding makes consecutive threads write to consecutive banks.
        const unsigned padding =
            radix_product == 1 ? 1 - radix % 2 : (radix_product - span) % BANKS;
        layout->passes[index] =
            (saw_fused_fft_pass){radix, radix_product, padding, layout->twiddle_count};
        layout->twiddle_count += radix_product;
        if (span < size) {
            layout->pitch = MAX(layout->pitch, size / span * (span + padding));
        }
        radix_product = span < size ? span : 1;
    }
    // The pitch does the same across the boundary between two rows.
    layout->pitch += (layout->threads_per_row - layout->pitch) % BANKS;
}

// Sets the FFT fields of the layout, and returns its cost per thread and row.
static double lay_out_fft(const saw_fused_spec *spec, unsigned max_points,
                          saw_fused_layout *layout) {
    radix_plan best = {.cost = INFINITY};
    search_radices((unsigned)spec->size, (unsigned)spec->size, layout->threads_per_row, max_points,
                   (radix_plan){0}, &best);
    if (best.count == 0) {
        return INFINITY;
    }
    list_passes(spec, &best, layout);
    layout->point_count = best.point_count;
    const size_t run_bytes = layout->threads_per_row * saw_sample_bytes(spec->output_type);
    layout->stores_from_tile = spec->keep_stride != 1 || run_bytes < 32;
    const size_t tile_rows =
        layout->group_count * layout->rows_per_iteration / layout->cluster_size;
    layout->shared_bytes =
        (tile_rows * layout->pitch + layout->twiddle_count + 1) * sizeof(saw_cf32);
    return spec->transform_count * best.cost + layout->stores_from_tile * 6.0 * best.point_count;
}

static unsigned count_resident_blocks(const saw_fused_layout *layout, const saw_gpu *gpu,
                                      unsigned registers) {
    const unsigned register_limit = MAX_THREADS * REGISTERS / registers / layout->thread_count;
    const size_t memory_limit = (gpu->shared_bytes + RESERVED_SHARED_BYTES) /
                                (layout->shared_bytes + RESERVED_SHARED_BYTES);
    return memory_limit < register_limit ? (unsigned)memory_limit : register_limit;
}

// Decides which state of a branch stays in registers between iterations, when `busy_registers` are
// already in use.
static void allocate_branch_registers(const saw_fused_spec *spec, unsigned busy_registers,
                                      saw_fused_layout *layout) {
    const unsigned phase_count = (unsigned)(spec->size / spec->hop);
    const unsigned window_samples = (unsigned)spec->depth - (phase_count == 1);
    const unsigned tap_registers =
        (phase_count * ((unsigned)spec->depth + 1) - 1) * (spec->load->complex_taps ? 2 : 1);
    layout->is_sliding = true;
    layout->has_taps_in_registers = tap_registers + busy_registers <= REGISTERS;
    const unsigned used_registers =
        busy_registers + tap_registers * layout->has_taps_in_registers + 2 * window_samples;
    const unsigned prefetch_registers = 2 * layout->rows_per_iteration / phase_count;
    layout->has_window_in_shared_memory = used_registers > REGISTERS;
    // Narrow sample types are cheaper to read from L2 than to hold in registers.
    layout->prefetches_to_registers =
        spec->input_type == SAW_CF32 && used_registers + prefetch_registers <= REGISTERS + 8;
    layout->shared_bytes += layout->has_window_in_shared_memory * sizeof(saw_cf32) *
                            window_samples * layout->thread_count;
}

static bool can_slide(const saw_fused_spec *spec) {
    return spec->depth && spec->depth <= MAX_DEPTH && spec->size % spec->hop == 0 &&
           spec->size / spec->hop <= MAX_PHASES;
}

typedef struct layout_search {
    const saw_fused_spec *spec;
    const saw_gpu *gpu;
    saw_fused_layout best;
    double best_cost;
} layout_search;

static void update_best_layout(layout_search *search, const saw_fused_layout *layout, double cost) {
    if (layout->resident_blocks && cost < search->best_cost) {
        search->best = *layout;
        search->best_cost = cost;
    }
}

// The slowdown from low occupancy, and from having no other block to run during a barrier.
static double estimate_occupancy_penalty(const saw_fused_layout *layout) {
    const unsigned block_count = MAX(1, layout->resident_blocks);
    const unsigned gpc_blocks = MULTIPROCESSORS_PER_GPC * block_count;
    const double occupancy = fmin(1, (double)(block_count * layout->thread_count) / MAX_THREADS);
    return (block_count == 1 ? 1.05 : 1) / sqrt(occupancy) * gpc_blocks /
           (gpc_blocks - gpc_blocks % layout->cluster_size);
}

static void evaluate_fold_layout(layout_search *search, saw_fused_layout layout) {
    const saw_fused_spec *spec = search->spec;
    const unsigned tile_rows = layout.group_count * layout.rows_per_iteration / layout.cluster_size;
    const unsigned branch_count =
        divide_round_up(spec->size, (size_t)layout.cluster_size * layout.thread_count);
    const double depth = (double)spec->depth;
    const double init_cost = branch_count > 1 ? 12 * depth : 2 * depth;
    const double barrier_cost = layout.cluster_size > 1 ? 200 + 10 * layout.cluster_size : 100;
    const double fold_cost =
        branch_count * (layout.rows_per_iteration * (2 * depth + 8) + init_cost) + barrier_cost;
    for (unsigned round_count = 1; round_count <= tile_rows; round_count++) {
        layout.concurrent_rows = tile_rows / round_count;
        layout.threads_per_row = layout.thread_count / layout.concurrent_rows;
        if (tile_rows % round_count || layout.threads_per_row == 0 ||
            layout.threads_per_row > spec->size) {
            continue;
        }
        // A branch that stays in registers leaves only half of them to the FFT.
        const double fft_cost =
            lay_out_fft(spec, branch_count > 1 ? MAX_POINTS : DEFAULT_POINTS, &layout);
        layout.is_sliding = true;
        if (branch_count == 1) {
            allocate_branch_registers(
                spec, 2 * MAX(layout.point_count, layout.rows_per_iteration) + RESERVED_REGISTERS,
                &layout);
        }
        layout.resident_blocks = count_resident_blocks(&layout, search->gpu, REGISTERS);
        const double sample_count = (double)tile_rows * (double)spec->size;
        update_best_layout(search, &layout,
                           layout.thread_count * (fold_cost + round_count * fft_cost) /
                               sample_count * estimate_occupancy_penalty(&layout) *
                               (branch_count > 1 ? 1.4 : 1));
    }
}

static void search_fold_layouts(layout_search *search, unsigned cluster_size,
                                unsigned thread_count) {
    const size_t phase_count = search->spec->size / search->spec->hop;
    const unsigned branch_count = divide_round_up(search->spec->size, cluster_size);
    const unsigned group_count = cluster_size == 1 ? MAX(1, thread_count / branch_count) : 1;
    for (unsigned rows_per_iteration = DEFAULT_POINTS / 4; rows_per_iteration <= DEFAULT_POINTS;
         rows_per_iteration++) {
        if (rows_per_iteration % phase_count == 0 && rows_per_iteration % cluster_size == 0) {
            evaluate_fold_layout(search, (saw_fused_layout){thread_count, cluster_size, 0,
                                                            group_count, rows_per_iteration});
        }
    }
}

static void search_row_layouts(layout_search *search) {
    const size_t size = search->spec->size;
    for (unsigned threads_per_row = 1; threads_per_row <= MAX_THREADS && threads_per_row <= size;
         threads_per_row++) {
        const unsigned row_count = MAX(1, DEFAULT_THREADS / threads_per_row);
        saw_fused_layout layout = {divide_round_up((size_t)row_count * threads_per_row, WARP_SIZE) *
                                       WARP_SIZE,
                                   1, 0, 1, row_count};
        layout.threads_per_row = threads_per_row;
        layout.concurrent_rows = row_count;
        const unsigned max_points = size > (size_t)DEFAULT_POINTS * MAX_THREADS ? MAX_POINTS : 20;
        const double fft_cost =
            size % threads_per_row ? INFINITY : lay_out_fft(search->spec, max_points, &layout);
        layout.resident_blocks =
            count_resident_blocks(&layout, search->gpu, layout.point_count > 16 ? REGISTERS : 80);
        // With few threads per row, reads are poorly coalesced.
        update_best_layout(search, &layout,
                           layout.thread_count * fft_cost / row_count *
                               (threads_per_row < BANKS / 2 ? 1.3 : 1));
    }
}

static saw_fused_layout lay_out_without_fft(const saw_fused_spec *spec, const saw_gpu *gpu) {
    saw_fused_layout layout = {DEFAULT_THREADS, 1, 1, 1, spec->depth ? 2 : 8};
    if (can_slide(spec) && !spec->keep) {
        const unsigned phase_count = (unsigned)(spec->size / spec->hop);
        layout.thread_count = DEFAULT_THREADS / 4;
        layout.rows_per_iteration = DEFAULT_POINTS / phase_count * phase_count;
        allocate_branch_registers(spec, 2 * layout.rows_per_iteration + RESERVED_REGISTERS,
                                  &layout);
        layout.resident_blocks = count_resident_blocks(&layout, gpu, REGISTERS);
    }
    return layout;
}

bool saw_choose_fused_layout(const saw_fused_spec *spec, const saw_gpu *gpu, unsigned max_cluster,
                             saw_fused_layout *layout) {
    layout_search search = {spec, gpu, .best_cost = INFINITY};
    if (spec->transform_count == 0) {
        *layout = lay_out_without_fft(spec, gpu);
        return true;
    }
    if (spec->depth == 0) {
        search_row_layouts(&search);
    }
    for (unsigned cluster_size = 1; can_slide(spec) && cluster_size <= max_cluster;
         cluster_size++) {
        for (unsigned thread_count = DEFAULT_THREADS / 2; thread_count <= MAX_THREADS;
             thread_count += WARP_SIZE) {
            search_fold_layouts(&search, cluster_size, thread_count);
        }
    }
    *layout = search.best;
    return !isinf(search.best_cost);
}
