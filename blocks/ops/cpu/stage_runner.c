// Runs stages on the CPU. Each tile of rows passes through all stages while it is in the cache.
#include "blocks/ops/stage_runner.h"

#include "blocks/ops/cpu/stage_plan.h"
#include "kernels/cpu/sample_conversion.h"

#include <bandsaw/fft.h>
#include <stdatomic.h>

// The state of one call of work().
typedef struct work_context {
    const saw_cpu_stages *runner;
    const saw_io *io;
    uint64_t stream_step; // position in the stream of the call's first step
    saw_cf32 *chunk, *tiles[2], *operation_scratch;
    saw_prefetch_state prefetch;
    size_t clipped_count;
} work_context;

static void apply_map(const saw_stage *stage, const saw_cf32 *input, saw_cf32 *output,
                      size_t frame_count, uint64_t position) {
    stage->map->apply(&(saw_map_span){input, output, frame_count, stage->width ? stage->width : 1,
                                      position, stage->table, stage->constant});
}

static void map_rows(const saw_operation *map, uint64_t step, saw_row_set input,
                     saw_row_set output) {
    const size_t frame_count = map->width / (map->stage->width ? map->stage->width : 1);
    const size_t rows_per_call = input.stride == map->width ? input.count : 1;
    for (size_t row = 0; row < input.count; row += rows_per_call) {
        apply_map(map->stage, input.first + row * input.stride, output.first + row * output.stride,
                  rows_per_call * frame_count, (step + row) * frame_count);
    }
}

static int run_library_fft(const work_context *context, const saw_operation *fft, saw_row_set input,
                           saw_row_set output) {
    const size_t rows_per_call = input.stride == fft->width ? input.count : 1;
    for (size_t row = 0; row < input.count; row += rows_per_call) {
        if (saw_fft_run(context->io, fft->library_fft, input.first + row * input.stride,
                        output.first + row * output.stride, rows_per_call)) {
            return -1;
        }
    }
    return 0;
}

static void unpack_rows(const saw_operation *unpack, saw_row_set input, saw_row_set output) {
    for (size_t row = 0; row < input.count; row++) {
        unpack->simd->unpack_real(input.first + row * input.stride,
                                  output.first + row * output.stride, unpack->factors,
                                  unpack->width - 1);
    }
}

static void keep_columns(const saw_operation *keep, saw_row_set input, saw_row_set output) {
    const uint32_t *columns = keep->stage->table;
    const size_t width = keep->width;
    for (size_t row = 0; row < input.count; row++) {
        for (size_t i = 0; i < width; i++) {
            output.first[row * width + i] = input.first[row * input.stride + columns[i]];
        }
    }
}

static int run_operation(work_context *context, const saw_operation *operation, uint64_t step,
                         saw_row_set input, saw_row_set output) {
    switch (operation->kind) {
    case SAW_OPERATION_MAP:
        map_rows(operation, step, input, output);
        break;
    case SAW_OPERATION_FOLD:
        saw_fold_run(&operation->fold, input.first, step, output, context->operation_scratch,
                     &context->prefetch);
        break;
    case SAW_OPERATION_ROW_FFT:
        saw_row_fft_run(&operation->row_fft, input, output, context->operation_scratch,
                        &context->prefetch);
        break;
    case SAW_OPERATION_BLUESTEIN_FFT:
        saw_bluestein_fft_run(&operation->bluestein_fft, input, output, context->operation_scratch,
                              &context->prefetch);
        break;
    case SAW_OPERATION_LIBRARY_FFT:
        return run_library_fft(context, operation, input, output);
    case SAW_OPERATION_UNPACK_REAL:
        unpack_rows(operation, input, output);
        break;
    case SAW_OPERATION_KEEP:
        keep_columns(operation, input, output);
        break;
    }
    return 0;
}

static char *get_output(const work_context *context, size_t step) {
    return (char *)context->io->outputs[0].data +
           step * context->runner->output_samples * saw_sample_bytes(context->runner->output_type);
}

// Returns the start of the history of `step`, which counts from the start of this call.
static char *get_window(const work_context *context, size_t step) {
    const size_t bytes = saw_sample_bytes(context->runner->input_type);
    return (char *)context->io->inputs[0].data - context->runner->history_samples * bytes +
           step * context->runner->step_samples * bytes;
}

static void store_rows(work_context *context, saw_row_set rows, char *output) {
    const size_t width = context->runner->output_samples;
    const saw_type type = context->runner->output_type;
    const size_t rows_per_call = rows.stride == width ? rows.count : 1;
    for (size_t row = 0; row < rows.count; row += rows_per_call) {
        context->clipped_count += saw_encode_samples(type, rows.first + row * rows.stride,
                                                     output + row * width * saw_sample_bytes(type),
                                                     rows_per_call * width);
    }
}

// Where possible, the first operation reads `window` and the last writes the output directly.
static int run_tile(work_context *context, void *window, size_t first_step, size_t step_count) {
    const saw_cpu_stages *runner = context->runner;
    void *output = get_output(context, first_step);
    saw_row_set rows = {window, runner->step_samples, step_count};
    for (size_t i = 0; i < runner->operation_count; i++) {
        const saw_operation *operation = &runner->operations[i];
        saw_row_set result = {context->tiles[rows.first == context->tiles[0]], operation->stride,
                              step_count};
        if (i + 1 == runner->operation_count && runner->output_type == SAW_CF32 &&
            operation->kind != SAW_OPERATION_FOLD) {
            result.first = output;
        } else if (operation->kind == SAW_OPERATION_MAP && i > 0 && rows.stride == result.stride) {
            result.first = rows.first;
        }
        if (run_operation(context, operation, context->stream_step + first_step, rows, result)) {
            return -1;
        }
        rows = result;
    }
    if (rows.first != output) {
        store_rows(context, rows, output);
    }
    return 0;
}

// Converts and maps one chunk. Returns the start of its history.
static void *fill_staging_buffer(const work_context *context, size_t first_step,
                                 size_t step_count) {
    const saw_cpu_stages *runner = context->runner;
    const size_t sample_count = runner->history_samples + step_count * runner->step_samples;
    const void *from = get_window(context, first_step);
    // The first step starts on a cache line, as it does in a ring.
    const size_t bytes = saw_sample_bytes(runner->loaded_type);
    void *staged = (char *)context->chunk + (0 - runner->history_samples * bytes) % SAW_CACHE_LINE;
    if (runner->input_type != runner->loaded_type) {
        saw_decode_samples(runner->input_type, from, runner->loaded_type, staged, sample_count);
        from = staged;
    }
    for (size_t i = 0; i < runner->input_map_count; i++) {
        apply_map(&runner->input_maps[i], from, staged, sample_count,
                  (context->stream_step + first_step) * runner->step_samples -
                      runner->history_samples);
        from = staged;
    }
    return staged;
}

// Every tile has the same number of prefetch points, so the count of the previous tile determines
// the step that covers `bytes` during the next.
static void update_prefetch_step(saw_prefetch_state *prefetch, uintptr_t start, size_t bytes) {
    const size_t prefetch_count = (prefetch->next - start) / prefetch->step + 1;
    prefetch->step = saw_min_size(saw_divide_round_up(bytes, prefetch_count), SAW_CACHE_LINE);
}

static int run_chunk(work_context *context, size_t first_step, size_t step_count) {
    const saw_cpu_stages *runner = context->runner;
    char *window = runner->needs_staging ? fill_staging_buffer(context, first_step, step_count)
                                         : get_window(context, first_step);
    const size_t loaded_step_bytes = runner->step_samples * saw_sample_bytes(runner->loaded_type);
    const size_t stored_bytes = saw_sample_bytes(runner->input_type);
    const size_t prefetch_distance =
        runner->history_samples +
        (runner->needs_staging ? step_count : runner->tile_steps) * runner->step_samples;
    for (size_t offset = 0; offset < step_count; offset += runner->tile_steps) {
        const size_t tile_steps = saw_min_size(step_count - offset, runner->tile_steps);
        const uintptr_t prefetch_start =
            (uintptr_t)get_window(context, first_step + offset) + prefetch_distance * stored_bytes;
        context->prefetch.next = prefetch_start;
        context->prefetch.output = (uintptr_t)get_output(context, first_step + offset);
        context->prefetch.output_end =
            (uintptr_t)get_output(context, first_step + offset + tile_steps);
        if (run_tile(context, window + offset * loaded_step_bytes, first_step + offset,
                     tile_steps)) {
            return -1;
        }
        update_prefetch_step(&context->prefetch, prefetch_start,
                             tile_steps * runner->step_samples * stored_bytes);
    }
    return 0;
}

int saw_cpu_stages_work(saw_cpu_stages *runner, saw_io *io) {
    saw_cf32 *chunk = runner->scratch + io->thread_index * runner->thread_samples;
    saw_cf32 *tiles = chunk + runner->chunk_samples;
    work_context context = {
        .runner = runner,
        .io = io,
        .stream_step = io->inputs[0].position / runner->consume,
        .chunk = chunk,
        .tiles = {tiles + SAW_TILE_MARGIN, tiles + runner->tile_samples + SAW_TILE_MARGIN},
        .prefetch.step = atomic_load_explicit(&runner->prefetch_step, memory_order_relaxed),
        .operation_scratch = tiles + 2 * runner->tile_samples};
    for (size_t first_step = 0; first_step < io->steps; first_step += runner->chunk_steps) {
        if (run_chunk(&context, first_step,
                      saw_min_size(io->steps - first_step, runner->chunk_steps))) {
            return -1;
        }
    }
    atomic_store_explicit(&runner->prefetch_step, context.prefetch.step, memory_order_relaxed);
    if (context.clipped_count) {
        saw_increment_counter(io->node, "clipped", context.clipped_count);
    }
    return 0;
}
