// Plans a sequence of stages for the CPU.
#include "blocks/ops/cpu/stage_plan.h"

#include "blocks/ops/stage_runner.h"

#include <bandsaw/composite.h>

// A tile should fit the L1 cache. A fold reads its history once per tile, so its tile has as many
// rows as fit in its registers, up to the size of the last-level cache.
enum { TILE_SAMPLES = 2048, MAX_TILE_SAMPLES = 1 << 20 };
// The length of a chunk, as a multiple of the history.
enum { CHUNK_HISTORY_RATIO = 4 };

static bool has_role(saw_stage_list stages, size_t index, saw_role role) {
    return index < stages.count && stages.items[index].role == role;
}

static saw_operation *add_operation(saw_cpu_stages *runner, saw_operation_kind kind,
                                    const saw_stage *stage, size_t width) {
    saw_operation *operation = &runner->operations[runner->operation_count++];
    *operation = (saw_operation){.kind = kind, .stage = stage, .width = width, .stride = width};
    return operation;
}

static size_t get_current_width(const saw_cpu_stages *runner) {
    return runner->operation_count ? runner->operations[runner->operation_count - 1].width
                                   : runner->row_samples;
}

static bool is_identity_selection(const saw_stage *keep, size_t width) {
    const uint32_t *columns = keep->table;
    for (size_t i = 0; i < keep->count; i++) {
        if (columns[i] != i) {
            return false;
        }
    }
    return keep->count == width;
}

// A real row of even size is transformed as half as many complex samples.
static bool channelizes_real_input(const saw_setup *setup, saw_stage_list stages) {
    if (setup->inputs[0].type & SAW_COMPLEX || !has_role(stages, 0, SAW_ROLE_FOLD) ||
        !has_role(stages, 1, SAW_ROLE_FFT) || !has_role(stages, 2, SAW_ROLE_KEEP)) {
        return false;
    }
    const saw_stage *fold = &stages.items[0];
    const saw_stage *keep = &stages.items[2];
    for (size_t i = 0; i < keep->count; i++) {
        if (((const uint32_t *)keep->table)[i] > fold->size / 2) {
            return false;
        }
    }
    return !fold->complex_taps && fold->size % 2 == 0 && fold->size / 2 >= SAW_MIN_LANES;
}

// Returns the number of stages consumed, or -1.
static ptrdiff_t add_load(saw_cpu_stages *runner, saw_node *node, saw_stage_list stages,
                          bool is_real) {
    size_t map_count = 0;
    while (has_role(stages, map_count, SAW_ROLE_MAP)) {
        map_count++;
    }
    const bool has_fold = has_role(stages, map_count, SAW_ROLE_FOLD);
    runner->loaded_type = is_real ? SAW_F32 : SAW_CF32;
    runner->needs_staging = runner->input_type != runner->loaded_type;
    if (!has_fold && !has_role(stages, map_count, SAW_ROLE_ROWS)) {
        return 0;
    }
    const saw_stage *load = &stages.items[map_count];
    runner->input_maps = stages.items;
    runner->input_map_count = map_count;
    runner->row_samples = load->size;
    runner->history_samples = load->size - load->hop;
    if (has_fold && !map_count && (is_real || runner->input_type & SAW_COMPLEX) &&
        saw_fold_supports_type(load, runner->input_type)) {
        runner->loaded_type = runner->input_type;
    }
    runner->needs_staging = map_count || runner->input_type != runner->loaded_type;
    if (has_fold) {
        saw_operation *operation =
            add_operation(runner, SAW_OPERATION_FOLD, load, load->size / (is_real + 1));
        if (saw_fold_plan(&operation->fold, node, load, runner->loaded_type)) {
            return -1;
        }
        operation->stride = operation->fold.stride;
        runner->history_samples = operation->fold.history_samples;
    }
    return (ptrdiff_t)map_count + 1;
}

static int add_unpacking(saw_cpu_stages *runner, saw_node *node) {
    const size_t half = get_current_width(runner);
    saw_cf32 *factors = saw_alloc(node, half, sizeof *factors);
    if (!factors) {
        return -1;
    }
    for (size_t bin = 0; bin < half; bin++) {
        const saw_cf32 root = saw_compute_root_of_unity(bin, 2 * half);
        factors[bin] = saw_complex((1 + root.im) / 2, -root.re / 2);
    }
    saw_operation *operation = add_operation(runner, SAW_OPERATION_UNPACK_REAL, NULL, half + 1);
    operation->factors = factors;
    operation->simd = saw_select_simd_kernels(half);
    return 0;
}

// Returns the number of stages consumed, or -1.
static ptrdiff_t add_transform(saw_cpu_stages *runner, saw_node *node, saw_stage_list stages,
                               size_t index, bool is_real) {
    const saw_stage *stage = &stages.items[index];
    const size_t size = get_current_width(runner);
    const bool inverse = stage->role == SAW_ROLE_IFFT;
    const bool uses_simd_fft = stages.allows_fusion && size > 1;
    const bool fuses_keep = uses_simd_fft && !is_real &&
                            has_role(stages, index + 1, SAW_ROLE_KEEP) && stage[1].count > 1;
    const saw_stage *keep = fuses_keep ? &stage[1] : NULL;
    saw_operation *fft =
        add_operation(runner, SAW_OPERATION_LIBRARY_FFT, stage, keep ? keep->count : size);
    if (uses_simd_fft) {
        fft->kind =
            saw_row_fft_supports_size(size) ? SAW_OPERATION_ROW_FFT : SAW_OPERATION_BLUESTEIN_FFT;
        if (fft->kind == SAW_OPERATION_ROW_FFT
                ? saw_row_fft_plan(&fft->row_fft, node, size, inverse, keep)
                : saw_bluestein_fft_plan(&fft->bluestein_fft, node, size, inverse, keep)) {
            return -1;
        }
    }
    if (is_real && add_unpacking(runner, node)) {
        return -1;
    }
    return keep ? 2 : 1;
}

static int add_operations(saw_cpu_stages *runner, const saw_setup *setup, saw_stage_list stages) {
    const bool is_real = channelizes_real_input(setup, stages);
    ptrdiff_t consumed_count = add_load(runner, setup->node, stages, is_real);
    for (size_t i = (size_t)consumed_count; consumed_count >= 0 && i < stages.count;
         i += (size_t)consumed_count) {
        const saw_stage *stage = &stages.items[i];
        consumed_count = 1;
        if (stage->role == SAW_ROLE_MAP) {
            add_operation(runner, SAW_OPERATION_MAP, stage, get_current_width(runner));
        } else if (stage->role != SAW_ROLE_KEEP) {
            consumed_count = add_transform(runner, setup->node, stages, i, is_real);
        } else if (!is_identity_selection(stage, get_current_width(runner))) {
            add_operation(runner, SAW_OPERATION_KEEP, stage, stage->count);
        }
    }
    return consumed_count < 0 ? -1 : 0;
}

static size_t choose_tile_steps(const saw_cpu_stages *runner) {
    size_t fold_rows = 1;
    size_t fft_rows = 1;
    for (size_t i = 0; i < runner->operation_count; i++) {
        const saw_operation *operation = &runner->operations[i];
        if (operation->kind == SAW_OPERATION_FOLD) {
            fold_rows = operation->fold.rows_per_call;
        } else if (operation->kind == SAW_OPERATION_ROW_FFT) {
            fft_rows = operation->row_fft.rows_per_call;
        }
    }
    const size_t max_steps = saw_divide_round_up(MAX_TILE_SAMPLES, runner->row_samples);
    size_t unit = fft_rows;
    while (unit % fold_rows && unit < max_steps) {
        unit += fft_rows;
    }
    return saw_round_up(saw_divide_round_up(TILE_SAMPLES, runner->row_samples), unit);
}

static size_t round_up_to_cache_lines(size_t samples) {
    return saw_round_up(samples, SAW_CACHE_LINE / sizeof(saw_cf32));
}

static int allocate_buffers(saw_cpu_stages *runner, const saw_setup *setup) {
    size_t max_stride = runner->row_samples;
    size_t operation_samples = 0;
    for (size_t i = 0; i < runner->operation_count; i++) {
        saw_operation *operation = &runner->operations[i];
        const size_t required_samples = operation->row_fft.scratch_samples +
                                        operation->bluestein_fft.scratch_samples +
                                        operation->fold.scratch_per_row * runner->tile_steps;
        operation_samples = saw_max_size(operation_samples, required_samples);
        max_stride = saw_max_size(max_stride, operation->stride);
        if (operation->kind == SAW_OPERATION_LIBRARY_FFT) {
            const saw_fft_shape shape = {.size = operation->width,
                                         .max_count = runner->tile_steps,
                                         .inverse = operation->stage->role == SAW_ROLE_IFFT};
            if (!(operation->library_fft = saw_fft_plan(setup->node, shape))) {
                return -1;
            }
        }
    }
    const size_t staged_samples =
        runner->history_samples + runner->chunk_steps * runner->step_samples;
    runner->chunk_samples =
        runner->needs_staging ? round_up_to_cache_lines(staged_samples + SAW_MAX_LANES) : 0;
    runner->tile_samples =
        round_up_to_cache_lines(runner->tile_steps * max_stride + (size_t)2 * SAW_TILE_MARGIN);
    runner->thread_samples = runner->chunk_samples + 2 * runner->tile_samples +
                             round_up_to_cache_lines(operation_samples);
    runner->scratch =
        saw_alloc(setup->node, setup->thread_count, runner->thread_samples * sizeof(saw_cf32));
    return runner->scratch ? 0 : -1;
}

saw_cpu_stages *saw_cpu_stages_start(const saw_setup *setup) {
    const saw_stage_list stages = saw_get_stages(setup->node);
    saw_cpu_stages *runner = saw_alloc(setup->node, 1, sizeof *runner);
    saw_operation *operations = saw_alloc(setup->node, stages.count + 1, sizeof *operations);
    if (!runner || !operations) {
        return NULL;
    }
    const size_t step_samples = setup->consume * setup->inputs[0].width;
    *runner = (saw_cpu_stages){.input_type = setup->inputs[0].type,
                               .output_type = setup->outputs[0].type,
                               .consume = setup->consume,
                               .step_samples = step_samples,
                               .output_samples = setup->produce * setup->outputs[0].width,
                               .row_samples = step_samples,
                               .operations = operations,
                               .prefetch_step = 1};
    if (add_operations(runner, setup, stages)) {
        return NULL;
    }
    runner->tile_steps = saw_min_size(choose_tile_steps(runner), setup->max_steps);
    const size_t chunk_steps = CHUNK_HISTORY_RATIO * runner->history_samples / step_samples + 1;
    runner->chunk_steps =
        saw_min_size(saw_round_up(chunk_steps, runner->tile_steps), setup->max_steps);
    return allocate_buffers(runner, setup) ? NULL : runner;
}
