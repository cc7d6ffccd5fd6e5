// The two parts of a tuner: the shared forward FFT, and the extraction of channels from it.
#include "blocks/ops/standard_stages.h"
#include "blocks/ops/tuner_plan.h"
#include "kernels/cpu/tuner.h"

#include <bandsaw/composite.h>
#include <bandsaw/fft.h>
#include <bandsaw/length.h>
#include <bandsaw/metadata.h>
#include <internal/integer.h>
#include <string.h>

#define GPU_THREADS 256
#define GPU_TILE_SIZE 32
#define CPU_GROUP_CHANNELS 8 // channels per cache line of the output

static const char portable_source[] = {
#include "kernels/portable/tuner.h.inc"
};

static const char kernel_source[] = {
#include "kernels/cuda/tuner.cu.inc"
};

static int configure_spectra(void *state, saw_setup *setup) {
    (void)state;
    saw_node *node = setup->node;
    const saw_tuner_plan *plan = saw_get_init_data(setup->node);
    const size_t size = plan->layout.size;
    setup->history = plan->overlap;
    setup->consume = size - plan->overlap;
    setup->stateless = true;
    saw_stream *output = &setup->outputs[0];
    output->type = SAW_CF32;
    saw_set_single_axis(output, SAW_AXIS_BIN, plan->layout.stored_bin_count);
    output->frequencies = NULL;
    saw_log(node, SAW_LOG_PLAN, "one FFT of %zu for all channels, overlap %zu", size,
            plan->overlap);
    if (saw_add_stage(node, (saw_stage){SAW_ROLE_ROWS, .size = size, .hop = setup->consume}) ||
        saw_add_stage(node, (saw_stage){SAW_ROLE_FFT, .size = size})) {
        return -1;
    }
    return saw_add_keep_first(node, size, output->width);
}

typedef struct tuner_channels {
    const saw_tuner_plan *plan;
    const saw_tuner_channel *table; // on the block's device
    saw_cf32 *scratch;              // input and output of the inverse FFTs
    size_t thread_scratch_samples;
    saw_fft *inverse;
    saw_kernel *gather_kernel, *mix_kernel;
} tuner_channels;

static int configure_channels(void *state, saw_setup *setup) {
    tuner_channels *self = state;
    const saw_tuner_plan *plan = self->plan = saw_get_init_data(setup->node);
    saw_stream *output = &setup->outputs[0];
    if (saw_describe_channel_slots(&plan->slots, setup) ||
        saw_set_metadata(setup->node, output, &saw_channel_allocator_key, plan->allocator)) {
        return -1;
    }
    setup->produce = plan->layout.valid_frame_count;
    setup->delay = (double)plan->layout.delay / plan->layout.valid_frame_count;
    setup->stateless = true;
    saw_log(setup->node, SAW_LOG_PLAN, "%zu inverse FFTs of %u", output->width,
            plan->layout.inverse_size);
    return 0;
}

// The default length would include the whole overlap, which is longer than the filter.
static void compute_length(const void *state, saw_length input, saw_length *output) {
    const saw_tuner_plan *plan = ((const tuner_channels *)state)->plan;
    output->frames =
        input.time_domain_frames / plan->down * plan->up +
        saw_divide_round_up(input.time_domain_frames % plan->down * plan->up, plan->down) +
        2 * (uint64_t)plan->layout.delay;
}

static int compile_kernels(tuner_channels *self, saw_node *node) {
    const char *source =
        saw_format_string(node, "#define THREADS %d\n#define TILE_SIZE %d\n%s\n%s", GPU_THREADS,
                          GPU_TILE_SIZE, portable_source, kernel_source);
    if (!source) {
        return -1;
    }
    self->gather_kernel =
        saw_kernel_compile(node, (saw_kernel_spec){source, "gather_bins", GPU_THREADS});
    self->mix_kernel =
        saw_kernel_compile(node, (saw_kernel_spec){source, "mix_to_baseband", GPU_THREADS});
    return self->gather_kernel && self->mix_kernel ? 0 : -1;
}

static int start(void *state, const saw_setup *setup) {
    tuner_channels *self = state;
    saw_node *node = setup->node;
    const saw_tuner_plan *plan = self->plan;
    const saw_channel_slots *slots = &plan->slots;
    const size_t count = slots->count;
    saw_tuner_channel *table = saw_alloc(node, count, sizeof *table);
    if (!table) {
        return -1;
    }
    for (size_t column = 0; column < count; column++) {
        if (!saw_is_slot_inactive(slots, column)) {
            table[column] =
                saw_plan_tuner_channel(plan, slots->frequencies[column], slots->bandwidths[column]);
        }
    }
    const size_t transform_count =
        setup->on_gpu ? setup->max_steps * count : saw_min_size(count, CPU_GROUP_CHANNELS);
    self->thread_scratch_samples =
        saw_round_up(transform_count * plan->layout.inverse_size, CPU_GROUP_CHANNELS);
    self->table = saw_device_copy(node, table, count * sizeof *table);
    self->scratch = saw_device_alloc(node, setup->thread_count * self->thread_scratch_samples,
                                     sizeof(saw_cf32));
    self->inverse =
        saw_fft_plan(node, (saw_fft_shape){plan->layout.inverse_size, .max_count = transform_count,
                                           .inverse = true, .in_place = true});
    if (!self->table || !self->scratch || !self->inverse) {
        return -1;
    }
    return setup->on_gpu ? compile_kernels(self, node) : 0;
}

static int work_on_gpu(const tuner_channels *self, const saw_io *io) {
    const saw_tuner_layout *layout = &self->plan->layout;
    const struct {
        const saw_cf32 *spectra;
        saw_cf32 *scratch, *output;
        const saw_tuner_channel *channels;
        uint64_t position;
        uint32_t row_count;
        saw_tuner_layout layout;
    } arguments = {io->inputs[0].data,
                   self->scratch,
                   io->outputs[0].data,
                   self->table,
                   io->outputs[0].position,
                   (uint32_t)io->steps,
                   *layout};
    const size_t transform_count = io->steps * layout->channel_count;
    const size_t tile_count = saw_divide_round_up(layout->channel_count, GPU_TILE_SIZE) *
                              saw_divide_round_up(layout->valid_frame_count, GPU_TILE_SIZE);
    if (saw_kernel_launch(io, self->gather_kernel,
                          saw_divide_round_up(transform_count * layout->inverse_size, GPU_THREADS),
                          &arguments) ||
        saw_fft_run(io, self->inverse, self->scratch, self->scratch, transform_count)) {
        return -1;
    }
    return saw_kernel_launch(io, self->mix_kernel, io->steps * tile_count, &arguments);
}

static bool are_all_inactive(const saw_tuner_channel *table, size_t count) {
    while (count && table[count - 1].bin_count == 0) {
        count--;
    }
    return count == 0;
}

static int work(void *state, saw_io *io) {
    const tuner_channels *self = state;
    if (self->gather_kernel) {
        return work_on_gpu(self, io);
    }
    const saw_tuner_layout *layout = &self->plan->layout;
    saw_cf32 *scratch = self->scratch + io->thread_index * self->thread_scratch_samples;
    for (size_t row = 0; row < io->steps; row++) {
        const saw_cf32 *spectrum =
            (const saw_cf32 *)io->inputs[0].data + row * layout->stored_bin_count;
        saw_cf32 *output = (saw_cf32 *)io->outputs[0].data +
                           row * layout->valid_frame_count * layout->channel_count;
        for (size_t first = 0; first < layout->channel_count; first += CPU_GROUP_CHANNELS) {
            const size_t count = saw_min_size(layout->channel_count - first, CPU_GROUP_CHANNELS);
            if (are_all_inactive(self->table + first, count)) {
                for (size_t frame = 0; frame < layout->valid_frame_count; frame++) {
                    memset(output + frame * layout->channel_count + first, 0,
                           count * sizeof *output);
                }
                continue;
            }
            for (size_t i = 0; i < count; i++) {
                saw_gather_bins(layout, &self->table[first + i], spectrum,
                                scratch + i * layout->inverse_size);
            }
            if (saw_fft_run(io, self->inverse, scratch, scratch, count)) {
                return -1;
            }
            saw_mix_to_baseband(layout, self->table + first, count,
                                io->outputs[0].position + row * layout->valid_frame_count, scratch,
                                output + first);
        }
    }
    return 0;
}

static const saw_block spectra_block = {
    .type = "tuner_spectra",
    .help = "Transforms overlapping rows once for all channels of a tuner",
    .inputs = {"in"},
    .outputs = {"out"},
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_spectra,
};

static const saw_block channels_block = {
    .type = "tuner_channels",
    .help = "Extracts each channel of a tuner from the shared spectrum",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(tuner_channels),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure_channels,
    .compute_length = compute_length,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&spectra_block, &channels_block);
