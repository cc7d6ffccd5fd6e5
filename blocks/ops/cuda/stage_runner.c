// Runs stages on a GPU: in one fused kernel if they fit, otherwise in several passes with cuFFT for
// the transforms.
#include "blocks/ops/stage_runner.h"
#include "blocks/ops/cuda/fused_kernel.h"
#include "kernels/portable/fused_arguments.h"

#include <bandsaw/composite.h>
#include <bandsaw/fft.h>
#include <glib.h>
#include <internal/integer.h>
#include <string.h>

#define MAX_GPU_PASSES 5 // a kernel before, between and after two transforms
#define MAX_INTERMEDIATE_BYTES ((size_t)256 << 20)
#define MAX_LAUNCH_SAMPLES ((size_t)1 << 29) // kernels count samples in 32 bits

typedef struct gpu_pass {
    saw_fft *fft; // NULL if the pass is a kernel
    saw_kernel *kernel;
    saw_fused_spec spec;
    saw_fused_layout layout;
    saw_fused_arguments arguments;
} gpu_pass;

struct saw_cuda_stages {
    saw_node *node;
    saw_fused_spec spec; // of all the stages
    gpu_pass passes[MAX_GPU_PASSES];
    size_t pass_count;
    size_t max_rows;        // per launch
    saw_cf32 *intermediate; // rows between passes; NULL if the output buffer holds them
    unsigned long long *clipped_count;
};

// A phase ramp of `constant` per sample shifts the row's spectrum circularly.
SAW_MAP(rotate_spectrum, { return saw_mul(x, saw_phasor(column * constant)); });

static const void *upload_taps(saw_node *node, const saw_fused_spec *spec) {
    const size_t tap_bytes = spec->load->complex_taps ? sizeof(saw_cf32) : sizeof(float);
    char *taps = saw_device_alloc(node, (spec->depth + 2) * spec->size, tap_bytes);
    return taps && saw_device_read(node, taps + spec->size * tap_bytes, spec->load->table,
                                   spec->load->count * tap_bytes) == 0
               ? taps
               : NULL;
}

static int upload_tables(saw_node *node, gpu_pass *pass) {
    const saw_fused_spec *spec = &pass->spec;
    saw_fused_arguments *arguments = &pass->arguments;
    bool is_uploaded = !spec->depth || (arguments->taps = upload_taps(node, spec));
    if (is_uploaded && spec->keep_stride == 0) {
        arguments->columns =
            saw_device_copy(node, spec->keep->table, spec->keep_count * sizeof(uint32_t));
        is_uploaded = arguments->columns;
    }
    for (size_t i = 0; is_uploaded && i < spec->stage_count; i++) {
        const saw_stage *stage = &spec->stages[i];
        if (stage->role == SAW_ROLE_MAP && stage->table_bytes) {
            arguments->tables[i] = saw_device_copy(node, stage->table, stage->table_bytes);
            is_uploaded = arguments->tables[i];
        }
    }
    return is_uploaded ? 0 : -1;
}

static saw_kernel *compile_pass(saw_node *node, const gpu_pass *pass) {
    const saw_fused_layout *layout = &pass->layout;
    g_autofree char *source = saw_generate_fused_source(&pass->spec, layout);
    return saw_kernel_compile(node, (saw_kernel_spec){source, "run_stages", layout->thread_count,
                                                      layout->cluster_size, layout->shared_bytes});
}

typedef enum add_result { FAILED = -1, ADDED, DOES_NOT_FIT } add_result;

// Adds the stages in [first, end) as one kernel.
static add_result add_kernel(saw_cuda_stages *runner, const saw_stage *first,
                             const saw_stage *end) {
    const saw_fused_spec *spec = &runner->spec;
    const saw_gpu *gpu = saw_get_gpu(runner->node);
    gpu_pass *pass = &runner->passes[runner->pass_count];
    const bool is_last = end == spec->stages + spec->stage_count;
    pass->spec = saw_describe_fused_kernel(first, (size_t)(end - first), spec->size,
                                           runner->pass_count ? SAW_CF32 : spec->input_type,
                                           is_last ? spec->output_type : SAW_CF32);
    // The cluster limit depends on the kernel's registers and shared memory, so it is known only
    // after loading.
    for (unsigned cluster_size = gpu->max_cluster_size;;) {
        if (cluster_size == 0 ||
            !saw_choose_fused_layout(&pass->spec, gpu, cluster_size, &pass->layout)) {
            return DOES_NOT_FIT;
        }
        pass->kernel = compile_pass(runner->node, pass);
        if (!pass->kernel) {
            return FAILED;
        }
        if (saw_get_kernel_residency(pass->kernel)) {
            break;
        }
        cluster_size = pass->layout.cluster_size - 1;
    }
    pass->arguments.clipped_count = runner->clipped_count;
    runner->pass_count++;
    return upload_tables(runner->node, pass) == 0 ? ADDED : FAILED;
}

// Returns true if the stages in [first, end) would only copy their input.
static bool is_identity(const saw_cuda_stages *runner, const saw_stage *first,
                        const saw_stage *end) {
    const saw_fused_spec *spec = &runner->spec;
    const bool is_last = end == spec->stages + spec->stage_count;
    first += first < end && first->role == SAW_ROLE_ROWS && first->hop == first->size;
    return first == end && (runner->pass_count || spec->input_type == SAW_CF32) &&
           (!is_last || spec->output_type == SAW_CF32);
}

static const saw_stage *find_next_transform(const saw_stage *stage, const saw_stage *end) {
    while (stage < end && stage->role != SAW_ROLE_FFT && stage->role != SAW_ROLE_IFFT) {
        stage++;
    }
    return stage;
}

// Replaces a circular shift of the bins after the FFT by a phase ramp before it, which saves one
// pass after cuFFT.
static int rotate_before_transform(saw_cuda_stages *runner) {
    const saw_fused_spec *spec = &runner->spec;
    if (!spec->depth || spec->keep_count != spec->size || spec->keep_stride != 1 || !spec->keep ||
        spec->keep[-1].role != SAW_ROLE_FFT) {
        return 0;
    }
    saw_stage *stages = saw_alloc(runner->node, spec->stage_count, sizeof *stages);
    if (!stages) {
        return -1;
    }
    memcpy(stages, spec->stages, spec->stage_count * sizeof *stages);
    saw_stage *keep = stages + (spec->keep - spec->stages);
    const uint64_t phase_step =
        (uint64_t)(((unsigned __int128)spec->keep_first << 64) / spec->size);
    keep[0] = keep[-1];
    keep[-1] = (saw_stage){SAW_ROLE_MAP, .map = &rotate_spectrum, .constant = -phase_step,
                           .width = spec->size};
    runner->spec = saw_describe_fused_kernel(stages, spec->stage_count, spec->size,
                                             spec->input_type, spec->output_type);
    return 0;
}

static int add_passes(saw_cuda_stages *runner, bool allows_fusion) {
    const saw_fused_spec *spec = &runner->spec;
    const saw_stage *const end = spec->stages + spec->stage_count;
    for (const saw_stage *first = spec->stages;;) {
        const saw_stage *transform = find_next_transform(first, end);
        if (!is_identity(runner, first, transform) &&
            add_kernel(runner, first, transform) != ADDED) {
            return saw_fail(
                runner->node,
                "the kernel for rows of %zu samples does not fit this GPU; run it on the CPU",
                spec->size);
        }
        if (transform == end) {
            return 0;
        }
        // cuFFT is as fast for the transform alone, but the remaining stages would need another
        // pass.
        if (allows_fusion && spec->depth && !is_identity(runner, transform + 1, end)) {
            const add_result result = add_kernel(runner, transform, end);
            if (result != DOES_NOT_FIT) {
                return result;
            }
        }
        const saw_fft_shape shape = {spec->size, .max_count = runner->max_rows,
                                     .inverse = transform->role == SAW_ROLE_IFFT};
        if (!(runner->passes[runner->pass_count++].fft = saw_fft_plan(runner->node, shape))) {
            return -1;
        }
        first = transform + 1;
    }
}

static int split_into_passes(saw_cuda_stages *runner, bool allows_fusion) {
    const saw_fused_spec *spec = &runner->spec;
    if (rotate_before_transform(runner) != 0) {
        return -1;
    }
    const bool reuses_output = !spec->keep && spec->output_type == SAW_CF32;
    const size_t row_count = MAX_INTERMEDIATE_BYTES / sizeof(saw_cf32) / spec->size;
    runner->max_rows =
        row_count < runner->max_rows && !reuses_output ? row_count : runner->max_rows;
    if (add_passes(runner, allows_fusion) != 0) {
        return -1;
    }
    saw_log(runner->node, SAW_LOG_PLAN, "%zu pass%s over memory", runner->pass_count,
            runner->pass_count > 1 ? "es" : "");
    if (!reuses_output) {
        runner->intermediate =
            saw_device_alloc(runner->node, runner->max_rows * spec->size, sizeof(saw_cf32));
        return runner->intermediate ? 0 : -1;
    }
    return 0;
}

static void log_layout(saw_node *node, const saw_fused_layout *layout) {
    if (layout->cluster_size > 1) {
        saw_log(node, SAW_LOG_PLAN, "one kernel, clusters of %u x %u threads", layout->cluster_size,
                layout->thread_count);
    } else {
        saw_log(node, SAW_LOG_PLAN, "one kernel");
    }
}

saw_cuda_stages *saw_cuda_stages_start(const saw_setup *setup) {
    const saw_stage_list stages = saw_get_stages(setup->node);
    saw_cuda_stages *runner = saw_alloc(setup->node, 1, sizeof *runner);
    if (!runner || !(runner->clipped_count =
                         saw_device_alloc(setup->node, 1, sizeof *runner->clipped_count))) {
        return NULL;
    }
    runner->node = setup->node;
    runner->spec = saw_describe_fused_kernel(stages.items, stages.count, setup->inputs[0].width,
                                             setup->inputs[0].type, setup->outputs[0].type);
    const size_t row_count = MAX_LAUNCH_SAMPLES / runner->spec.size;
    runner->max_rows = saw_min_size(row_count, setup->max_steps);

    add_result result = DOES_NOT_FIT;
    if (stages.allows_fusion || runner->spec.transform_count == 0) {
        result = add_kernel(runner, stages.items, stages.items + stages.count);
    }
    if (result == ADDED) {
        log_layout(runner->node, &runner->passes[0].layout);
        return runner;
    }
    return result == DOES_NOT_FIT && split_into_passes(runner, stages.allows_fusion) == 0 ? runner
                                                                                          : NULL;
}

// A sliding fold reads its history once per thread group, so it uses only as many groups as fill
// the GPU.
static size_t count_blocks(const gpu_pass *pass, size_t row_count, uint32_t *rows_per_group) {
    const saw_fused_layout *layout = &pass->layout;
    const size_t size = pass->spec.size;
    if (!layout->is_sliding) {
        *rows_per_group = layout->rows_per_iteration;
        return pass->spec.transform_count
                   ? saw_divide_round_up(row_count, *rows_per_group)
                   : saw_divide_round_up(row_count * pass->spec.keep_count,
                                         (size_t)layout->rows_per_iteration * layout->thread_count);
    }
    const size_t resident_blocks = saw_get_kernel_residency(pass->kernel);
    const size_t max_group_count =
        pass->spec.transform_count ? resident_blocks / layout->cluster_size * layout->group_count
                                   : resident_blocks * layout->thread_count / size;
    const size_t iteration_count = saw_divide_round_up(
        row_count, (max_group_count ? max_group_count : 1) * layout->rows_per_iteration);
    *rows_per_group = (uint32_t)(iteration_count * layout->rows_per_iteration);
    const size_t group_count = saw_divide_round_up(row_count, *rows_per_group);
    return pass->spec.transform_count
               ? saw_divide_round_up(group_count, layout->group_count) * layout->cluster_size
               : saw_divide_round_up(group_count * size, layout->thread_count);
}

static int launch_pass(const gpu_pass *pass, const saw_io *io, const void *input, void *output,
                       uint64_t first_row, size_t row_count) {
    if (pass->fft) {
        return saw_fft_run(io, pass->fft, input, output, row_count);
    }
    saw_fused_arguments arguments = pass->arguments;
    arguments.input = input;
    arguments.output = output;
    arguments.first_row = first_row;
    arguments.row_count = (uint32_t)row_count;
    arguments.rotation = (uint32_t)(first_row * pass->spec.hop % pass->spec.size);
    const size_t block_count = count_blocks(pass, row_count, &arguments.rows_per_group);
    return saw_kernel_launch(io, pass->kernel, block_count, &arguments);
}

int saw_cuda_stages_work(saw_cuda_stages *runner, saw_io *io) {
    const saw_fused_spec *spec = &runner->spec;
    const uint64_t first_row = io->inputs[0].position / (spec->load ? spec->hop : 1);
    for (size_t offset = 0; offset < io->steps; offset += runner->max_rows) {
        const size_t row_count = saw_min_size(io->steps - offset, runner->max_rows);
        const void *input =
            (char *)io->inputs[0].data + offset * spec->hop * saw_sample_bytes(spec->input_type);
        void *output = (char *)io->outputs[0].data +
                       offset * spec->keep_count * saw_sample_bytes(spec->output_type);
        for (size_t i = 0; i < runner->pass_count; i++) {
            void *target =
                runner->intermediate && i + 1 < runner->pass_count ? runner->intermediate : output;
            if (launch_pass(&runner->passes[i], io, input, target, first_row + offset, row_count) !=
                0) {
                return -1;
            }
            input = target;
        }
    }
    return 0;
}

int saw_cuda_stages_stop(saw_cuda_stages *runner, saw_node *node) {
    unsigned long long clipped_count = 0;
    const int result =
        saw_device_read(node, &clipped_count, runner->clipped_count, sizeof clipped_count);
    saw_increment_counter(node, "clipped", clipped_count);
    return result;
}
