#include "blocks/ops/fir.h"
#include "kernels/cpu/simd_dispatch.h"

enum { WARP_SIZE = 32, GPU_THREADS = 128, STEPS_PER_THREAD = 8 };

// Matches Arguments in kernels/cuda/fir.cu.
typedef struct kernel_arguments {
    const void *input;
    void *output;
    const void *taps;
    size_t steps;
} kernel_arguments;

void saw_fir_configure(saw_fir *fir, saw_setup *setup) {
    saw_stream *input = &setup->inputs[0];
    input->type = fir->taps.is_complex ? SAW_CF32 : saw_float_type(input->type);
    setup->outputs[0].type = input->type;
    fir->frame_floats = saw_get_frame_bytes(input) / sizeof(float);
    fir->phase_length = saw_divide_round_up(fir->taps.count, fir->up);
    setup->consume = fir->down;
    setup->produce = fir->up;
    setup->tail = fir->phase_length - 1;
    // The CPU reads narrow frames in whole vectors.
    setup->history = setup->tail + (fir->frame_floats < SAW_MAX_LANES ? SAW_MAX_LANES : 0);
    setup->lookahead = 0;
    setup->stateless = true;
}

// The layout is [phase][delay].
static const float *upload_taps(const saw_fir *fir, saw_node *node) {
    const size_t component_count = fir->taps.is_complex ? 2 : 1;
    const size_t count = fir->up * fir->phase_length;
    float *table = saw_alloc(node, count, component_count * sizeof *table);
    if (!table) {
        return NULL;
    }
    float *next = table;
    for (size_t phase = 0; phase < fir->up; phase++) {
        for (size_t delay = 0; delay < fir->phase_length; delay++) {
            const saw_cf32 tap = saw_get_fir_tap(fir, phase, delay);
            *next++ = tap.re;
            if (fir->taps.is_complex) {
                *next++ = tap.im;
            }
        }
    }
    return saw_device_copy(node, table, count * component_count * sizeof *table);
}

// Several threads share one sum, so that a warp's reads are coalesced even for narrow frames.
static size_t choose_threads_per_sum(const saw_fir *fir, size_t column_count) {
    size_t threads_per_sum = 1;
    while (WARP_SIZE % (2 * threads_per_sum * column_count) == 0 && threads_per_sum < fir->down &&
           threads_per_sum < fir->phase_length) {
        threads_per_sum *= 2;
    }
    return threads_per_sum;
}

static int start_on_gpu(saw_fir *fir, saw_node *node) {
    static const char kernel[] = {
#include "kernels/cuda/fir.cu.inc"
    };
    // With real taps, two real columns are filtered like one complex column.
    const bool pairs_floats = fir->frame_floats % 2 == 0;
    const size_t column_count = pairs_floats ? fir->frame_floats / 2 : fir->frame_floats;
    const size_t threads_per_sum = choose_threads_per_sum(fir, column_count);
    fir->threads_per_group = column_count * threads_per_sum * fir->up;
    const char *source = saw_format_string(
        node,
        "typedef %s Sample;\ntypedef %s Tap;\nconstexpr int UP = %zu, DOWN = %zu, LENGTH = %zu, "
        "COLUMNS = %zu, THREADS_PER_SUM = %zu, STEPS = %d;\n%s",
        pairs_floats ? "saw_cf32" : "float", fir->taps.is_complex ? "saw_cf32" : "float", fir->up,
        fir->down, fir->phase_length, column_count, threads_per_sum, STEPS_PER_THREAD, kernel);
    fir->table = upload_taps(fir, node);
    if (!source || !fir->table) {
        return -1;
    }
    fir->kernel = saw_kernel_compile(node, (saw_kernel_spec){source, "fir", GPU_THREADS});
    return fir->kernel ? 0 : -1;
}

int saw_fir_start(saw_fir *fir, const saw_setup *setup) {
    return setup->on_gpu ? start_on_gpu(fir, setup->node) : saw_cpu_fir_start(fir, setup);
}

int saw_fir_work(const saw_fir *fir, saw_io *io) {
    if (!fir->kernel) {
        saw_cpu_fir_work(fir, io);
        return 0;
    }
    const size_t group_count = saw_divide_round_up(io->steps, STEPS_PER_THREAD);
    const size_t block_count =
        saw_divide_round_up(group_count * fir->threads_per_group, GPU_THREADS);
    const kernel_arguments arguments = {io->inputs[0].data, io->outputs[0].data, fir->table,
                                        io->steps};
    return saw_kernel_launch(io, fir->kernel, block_count, &arguments);
}
