// The first part of `detect`: runs the passes of kernels/portable/cfar.h on the block's device.
#include "kernels/portable/cfar.h"
#include "blocks/detect/detector_config.h"
#include "blocks/util/utc_time.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>

enum {
    GPU_THREADS = 128,
    // A discontinuity in the samples splatters across the band, so this many rows are invalid
    STREAM_EDGE_ROWS = 2,   // at each end of the stream,
    DISCONTINUITY_ROWS = 5, // and at a gap or a retune.
};

typedef struct cfar_detector {
    saw_cfar_arguments arguments;
    saw_kernel *kernel;
    double row_rate;
    uint64_t valid_from;         // the first row that no discontinuity affects
    saw_segment segment;         // the current one
    uint32_t window_chunk_count; // since the start or the last retune
} cfar_detector;

static int configure(void *state, saw_setup *setup) {
    cfar_detector *self = state;
    const saw_detector_config *config = saw_get_init_data(setup->node);
    self->arguments =
        (saw_cfar_arguments){.bin_count = (uint32_t)config->bin_count,
                             .word_count = (uint32_t)(config->bin_count - 2 + 31) / 32,
                             .dc_bin = (uint32_t)config->dc_bin,
                             .threshold = (float)config->threshold};
    self->valid_from = STREAM_EDGE_ROWS;
    self->row_rate = setup->inputs[0].rate;
    setup->inputs[0].type = SAW_F32;
    setup->outputs[0].type = SAW_PACKETS;
    setup->consume = SAW_CFAR_STEP_ROWS;
    setup->history = 1;
    setup->tail = 0;
    const size_t max_cell_count = SAW_CFAR_STEP_ROWS * config->bin_count;
    saw_set_packet_limits(setup->node, sizeof(saw_packet) + max_cell_count * sizeof(saw_cell), 0);
    return saw_set_metadata(setup->node, &setup->outputs[0], &saw_power_spectrum_key,
                            saw_get_power_spectrum(&setup->inputs[0]));
}

static int compile_kernel(cfar_detector *self, saw_node *node) {
    static const char passes_source[] = {
#include "kernels/portable/cfar.h.inc"
    };
    static const char kernel_source[] = {
#include "kernels/cuda/cfar.cu.inc"
    };
    const char *source = saw_format_string(node, "%s%s", passes_source, kernel_source);
    if (source) {
        self->kernel =
            saw_kernel_compile(node, (saw_kernel_spec){source, "run_cfar_pass", GPU_THREADS});
    }
    return self->kernel ? 0 : -1;
}

static int start(void *state, const saw_setup *setup) {
    cfar_detector *self = state;
    saw_cfar_arguments *cfar = &self->arguments;
    saw_node *node = setup->node;
    const size_t step_count = saw_min_size(setup->max_steps, SAW_CFAR_MAX_STEPS);
    const size_t row_count = step_count * SAW_CFAR_STEP_ROWS;
    const size_t row_bytes = cfar->bin_count * sizeof(float);
    const size_t subband_bytes = SAW_CFAR_SUBBANDS * sizeof(float);
    const size_t mask_bytes = cfar->word_count * sizeof(uint32_t);
    if (!(cfar->chunk_means = saw_device_alloc(node, SAW_CFAR_RING_CHUNKS, row_bytes)) ||
        !(cfar->levels = saw_device_alloc(node, step_count, row_bytes)) ||
        !(cfar->octiles = saw_device_alloc(node, step_count, row_bytes)) ||
        !(cfar->floors = saw_device_alloc(node, step_count, row_bytes)) ||
        !(cfar->thresholds = saw_device_alloc(node, step_count, row_bytes)) ||
        !(cfar->subband_levels = saw_device_alloc(node, step_count, subband_bytes)) ||
        !(cfar->subband_floors = saw_device_alloc(node, step_count, subband_bytes)) ||
        !(cfar->subband_gains = saw_device_alloc(node, step_count, subband_bytes)) ||
        !(cfar->gains = saw_device_alloc(node, step_count, sizeof(float))) ||
        !(cfar->masks = saw_device_alloc(node, row_count, mask_bytes)) ||
        !(cfar->word_offsets = saw_device_alloc(node, row_count, mask_bytes)) ||
        !(cfar->row_offsets = saw_device_alloc(node, row_count, sizeof(uint32_t))) ||
        !(cfar->step_cell_counts = saw_device_alloc(node, setup->max_steps, sizeof(uint32_t)))) {
        return -1;
    }
    return setup->on_gpu ? compile_kernel(self, node) : 0;
}

// The floor depends on the tuning, so a retune clears the window and the step's earlier rows.
static void enter_segment(cfar_detector *self, const saw_segment *segment, saw_cfar_step *step) {
    const bool is_retune = segment->frequency_offset != self->segment.frequency_offset;
    if (is_retune) {
        *step = (saw_cfar_step){.position = step->position};
        self->window_chunk_count = 0;
    }
    if (segment->is_lost || segment->starts_at_gap_onset || is_retune) {
        self->valid_from =
            segment->position + (segment->is_lost ? segment->frames : 0) + DISCONTINUITY_ROWS;
    }
    self->segment = *segment;
}

static uint64_t get_segment_end(const cfar_detector *self) {
    return self->segment.position + self->segment.frames;
}

// Removes the segments that start within the step from the front of `pending`.
static saw_cfar_step describe_step(cfar_detector *self, saw_segment_list *pending,
                                   uint64_t position) {
    saw_cfar_step step = {.position = position};
    for (uint64_t row = 0; row < SAW_CFAR_STEP_ROWS; row++) {
        if (position + row >= get_segment_end(self) && pending->count) {
            enter_segment(self, pending->items++, &step);
            pending->count--;
        }
        const uint32_t is_valid = position + row >= self->valid_from;
        step.valid_rows[row / SAW_CFAR_CHUNK_ROWS] |= is_valid << row % SAW_CFAR_CHUNK_ROWS;
    }
    const bool is_padded = get_segment_end(self) < position + SAW_CFAR_STEP_ROWS && !pending->count;
    if (is_padded) {
        const uint64_t row_count = get_segment_end(self) - position;
        for (uint64_t row = row_count > STREAM_EDGE_ROWS ? row_count - STREAM_EDGE_ROWS : 0;
             row < SAW_CFAR_STEP_ROWS; row++) {
            step.valid_rows[row / SAW_CFAR_CHUNK_ROWS] &= ~(1U << row % SAW_CFAR_CHUNK_ROWS);
        }
    }
    if (self->window_chunk_count < SAW_CFAR_WINDOW_CHUNKS) {
        self->window_chunk_count += SAW_CFAR_STEP_CHUNKS;
    }
    step.window_chunk_count = self->window_chunk_count;
    step.frequency_offset = self->segment.frequency_offset;
    step.time_ns = saw_advance_time(self->segment.time_ns,
                                    (int64_t)(position - self->segment.position), self->row_rate);
    return step;
}

#define RUN_PASS(name, items_per_step)                                                             \
    for (uint32_t item = 0, count = cfar->step_count * (items_per_step); item < count; item++) {   \
        saw_cfar_##name(cfar, item);                                                               \
    }

// NOLINTNEXTLINE(readability-function-cognitive-complexity): a sequence of simple loops
SAW_VECTORISED static void run_cpu_passes(const saw_cfar_arguments *restrict cfar) {
    SAW_CFAR_PASSES(RUN_PASS, SAW_CFAR_STRIP_BINS)
}

#define COUNT_ITEMS(name, items_per_step) cfar->step_count *(items_per_step),

static int launch_gpu_passes(const cfar_detector *self, const saw_io *io) {
    const saw_cfar_arguments *cfar = &self->arguments;
    const uint32_t item_counts[] = {SAW_CFAR_PASSES(COUNT_ITEMS, 1)};
    struct {
        saw_cfar_arguments cfar;
        uint32_t pass, item_count;
    } arguments = {*cfar};
    for (; arguments.pass < sizeof item_counts / sizeof *item_counts; arguments.pass++) {
        arguments.item_count = item_counts[arguments.pass];
        const size_t block_count = saw_divide_round_up(arguments.item_count, GPU_THREADS);
        if (saw_kernel_launch(io, self->kernel, block_count, &arguments)) {
            return -1;
        }
    }
    return 0;
}

static int work(void *state, saw_io *io) {
    cfar_detector *self = state;
    saw_cfar_arguments *cfar = &self->arguments;
    const saw_span *input = &io->inputs[0];
    saw_segment_list segments = saw_get_segments(io, 0);
    cfar->packets = io->outputs[0].data;
    cfar->packet_bytes = saw_get_packet_byte_counter(io);
    for (size_t first = 0; first < io->steps; first += cfar->step_count) {
        cfar->first_step = (uint32_t)first;
        cfar->step_count = (uint32_t)saw_min_size(io->steps - first, SAW_CFAR_MAX_STEPS);
        cfar->rows = (const float *)input->data + first * SAW_CFAR_STEP_ROWS * cfar->bin_count;
        for (size_t i = 0; i < cfar->step_count; i++) {
            cfar->steps[i] =
                describe_step(self, &segments, input->position + (first + i) * SAW_CFAR_STEP_ROWS);
        }
        if (!self->kernel) {
            run_cpu_passes(cfar);
        } else if (launch_gpu_passes(self, io)) {
            return -1;
        }
        cfar->first_chunk =
            (cfar->first_chunk + cfar->step_count * SAW_CFAR_STEP_CHUNKS) % SAW_CFAR_RING_CHUNKS;
    }
    return 0;
}

static const saw_block block = {
    .type = "hits",
    .help = "Outputs the cells of power spectra that exceed the CFAR threshold",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(cfar_detector),
    .runs_on_gpu = true,
    .internal = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
