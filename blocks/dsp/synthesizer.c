// The inverse of the channelizer: an inverse FFT across the channels, then a polyphase
// interpolator.
#include "blocks/ops/synthesis_filter.h"
#include "blocks/ops/taps_loader.h"
#include "kernels/cpu/synthesis.h"

#include <bandsaw/fft.h>
#include <bandsaw/metadata.h>
#include <bandsaw/reconfigure.h>
#include <internal/integer.h>
#include <string.h>

#define MAX_ERROR_DB (-70)
#define MAX_ROW_SAMPLES ((size_t)1 << 27)
// Samples per chunk of rows, which must still be in the cache when the filter reads them.
#define CPU_CHUNK_SAMPLES ((size_t)1 << 16)
#define GPU_CHUNK_SAMPLES ((size_t)1 << 21)
#define GPU_THREADS 256
#define ROW_ALIGNMENT 64 // in samples; keeps each thread's rows on separate cache lines

static const char portable_source[] = {
#include "kernels/portable/synthesis.h.inc"
};

static const char kernel_source[] = {
#include "kernels/cuda/synthesis.cu.inc"
};

typedef struct synthesizer {
    const char *taps;

    saw_oscillator mixer;
    saw_synthesis_arguments arguments; // the fields that are the same for all chunks
    size_t delay, chunk_steps, row_samples;
    saw_fft *inverse;
    saw_kernel *scatter_kernel, *unfold_kernel;
} synthesizer;

static int check_input(const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    const saw_filterbank *bank = saw_get_filterbank(input);
    if (!bank || !input->frequencies || saw_is_audio(input)) {
        return saw_fail(
            setup->node,
            "its input is not the output of a filter bank: connect it after a channelizer whose "
            "spacing divides the rate, with no shift, resampling or demodulation in between");
    }
    if (bank->real_input && bank->origin != bank->input_frequency) {
        return saw_fail(setup->node, "channels on a shifted grid do not cover the band of a real "
                                     "signal: remove the channelizer's `grid`");
    }
    return 0;
}

static int map_columns(synthesizer *self, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    const saw_filterbank *bank = saw_get_filterbank(input);
    const double channels = (double)bank->channels;
    uint32_t *columns = saw_alloc(setup->node, bank->channels, sizeof *columns);
    if (!columns) {
        return -1;
    }
    memset(columns, 0xff, bank->channels * sizeof *columns);
    for (size_t column = 0; column < input->width; column++) {
        const double exact_index = (input->frequencies[column] - bank->origin) / bank->spacing;
        const double k = round(exact_index);
        if (!(fabs(exact_index - k) < 1e-3 && fabs(k) <= channels / 2)) {
            return saw_fail(setup->node, "the column at %s is not on the channelizer's grid",
                            saw_format_number(input->frequencies[column]).text);
        }
        columns[(size_t)(k < 0 ? k + channels : k)] = (uint32_t)column;
    }
    self->arguments.columns = columns;
    return 0;
}

static int choose_filter(const synthesizer *self, const saw_setup *setup,
                         saw_synthesis_filter *filter) {
    saw_node *node = setup->node;
    const saw_filterbank *bank = saw_get_filterbank(&setup->inputs[0]);
    if (!self->taps) {
        if (saw_design_synthesis_filter(node, bank, filter)) {
            return -1;
        }
        return filter->error_db <= MAX_ERROR_DB
                   ? 0
                   : saw_fail(node,
                              "the reconstruction error would be %.0f dB: use the channelizer's "
                              "default filter with `oversample` 2, or set matching `taps` here",
                              filter->error_db);
    }
    saw_taps taps;
    if (saw_read_taps(node, "taps", self->taps, 1, &taps)) {
        return -1;
    }
    if (taps.is_complex) {
        return saw_fail_param(node, "taps", "`taps` is complex: use a real low-pass filter");
    }
    if (saw_normalise_synthesis_filter(node, bank, taps, filter)) {
        return -1;
    }
    if (filter->error_db > MAX_ERROR_DB) {
        saw_log(node, SAW_LOG_WARNING, "with these `taps`, the reconstruction error is %.0f dB",
                filter->error_db);
    }
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    synthesizer *self = state;
    const saw_filterbank *bank = saw_get_filterbank(&setup->inputs[0]);
    saw_synthesis_filter filter = {0};
    if (check_input(setup) || map_columns(self, setup) || choose_filter(self, setup, &filter)) {
        return -1;
    }
    const size_t depth = saw_divide_round_up(filter.count, bank->decimation);
    if (depth * bank->channels > MAX_ROW_SAMPLES) {
        return saw_fail(setup->node,
                        "%zu taps for each of %zu channels are over the limit: use at most %zu",
                        depth, bank->channels, MAX_ROW_SAMPLES / bank->channels);
    }
    const double rate = bank->spacing * (double)bank->channels;
    self->delay = filter.delay;
    self->mixer = saw_create_oscillator(bank->origin - bank->input_frequency, rate);
    self->arguments = (saw_synthesis_arguments){.columns = self->arguments.columns,
                                                .taps = filter.taps,
                                                .increment = self->mixer.increment,
                                                .width = (uint32_t)setup->inputs[0].width,
                                                .channels = (uint32_t)bank->channels,
                                                .hop = (uint32_t)bank->decimation,
                                                .depth = (uint32_t)depth,
                                                .is_real = bank->real_input};
    if (saw_lock_param(bank->node, "taps",
                       "a synthesizer is matched to its taps; restart the graph")) {
        return -1;
    }
    setup->inputs[0].type = SAW_CF32;
    setup->produce = bank->decimation;
    setup->history = depth - 1;
    setup->delay =
        saw_get_group_delay((saw_taps){filter.taps, filter.count}) / (double)bank->decimation;
    setup->stateless = true;
    saw_stream *output = &setup->outputs[0];
    output->type = bank->real_input ? SAW_F32 : SAW_CF32;
    saw_set_shape(output, NULL, 0);
    output->centre = bank->input_frequency;
    output->frequencies = NULL;
    saw_log(setup->node, SAW_LOG_PLAN,
            "%zu taps; the channelizer's input %zu samples later, to %.0f dB", filter.count,
            filter.delay, filter.error_db);
    return 0;
}

static int compile_kernels(synthesizer *self, saw_node *node) {
    saw_synthesis_arguments *arguments = &self->arguments;
    arguments->columns =
        saw_device_copy(node, arguments->columns, arguments->channels * sizeof *arguments->columns);
    arguments->taps = saw_device_copy(
        node, arguments->taps, (size_t)arguments->depth * arguments->hop * sizeof *arguments->taps);
    const char *source = saw_format_string(node, "#define THREADS %d\n%s\n%s", GPU_THREADS,
                                           portable_source, kernel_source);
    if (!arguments->columns || !arguments->taps || !source) {
        return -1;
    }
    self->scatter_kernel =
        saw_kernel_compile(node, (saw_kernel_spec){source, "scatter_channels", GPU_THREADS});
    self->unfold_kernel =
        saw_kernel_compile(node, (saw_kernel_spec){source, "unfold_rows", GPU_THREADS});
    return self->scatter_kernel && self->unfold_kernel ? 0 : -1;
}

static int start(void *state, const saw_setup *setup) {
    synthesizer *self = state;
    saw_synthesis_arguments *arguments = &self->arguments;
    const size_t cached_rows =
        (setup->on_gpu ? GPU_CHUNK_SAMPLES : CPU_CHUNK_SAMPLES) / arguments->channels;
    self->chunk_steps = saw_min_size(cached_rows + 2 * (size_t)arguments->depth, setup->max_steps);
    const size_t row_count = self->chunk_steps + arguments->depth - 1;
    self->row_samples = saw_round_up(row_count * arguments->channels, ROW_ALIGNMENT);
    arguments->rows =
        saw_device_alloc(setup->node, setup->thread_count * self->row_samples, sizeof(saw_cf32));
    self->inverse =
        saw_fft_plan(setup->node, (saw_fft_shape){arguments->channels, .max_count = row_count,
                                                  .inverse = true, .in_place = true});
    if (!arguments->rows || !self->inverse) {
        return -1;
    }
    return setup->on_gpu ? compile_kernels(self, setup->node) : 0;
}

static int synthesize_chunk(const synthesizer *self, const saw_io *io,
                            const saw_synthesis_arguments *arguments) {
    const size_t row_count = arguments->steps + arguments->depth - 1;
    if (!self->scatter_kernel) {
        saw_scatter_channels(*arguments);
    } else if (saw_kernel_launch(io, self->scatter_kernel,
                                 saw_divide_round_up(row_count * arguments->channels, GPU_THREADS),
                                 arguments)) {
        return -1;
    }
    if (saw_fft_run(io, self->inverse, arguments->rows, arguments->rows, row_count)) {
        return -1;
    }
    if (!self->unfold_kernel) {
        saw_unfold_rows(*arguments);
        return 0;
    }
    return saw_kernel_launch(
        io, self->unfold_kernel,
        saw_divide_round_up((size_t)arguments->steps * arguments->hop, GPU_THREADS), arguments);
}

static int work(void *state, saw_io *io) {
    const synthesizer *self = state;
    saw_synthesis_arguments arguments = self->arguments;
    arguments.rows += io->thread_index * self->row_samples;
    const size_t sample_bytes = arguments.is_real ? sizeof(float) : sizeof(saw_cf32);
    const saw_cf32 *oldest_frame =
        (const saw_cf32 *)io->inputs[0].data - (size_t)(arguments.depth - 1) * arguments.width;
    for (size_t step = 0; step < io->steps; step += self->chunk_steps) {
        // Phases are relative to the index of the corresponding input sample of the channelizer.
        const uint64_t position = io->outputs[0].position + step * arguments.hop;
        arguments.rotation =
            (uint32_t)((position + arguments.channels - self->delay % arguments.channels) %
                       arguments.channels);
        arguments.phase = saw_phase_at(self->mixer, position - self->delay);
        arguments.steps = (uint32_t)saw_min_size(io->steps - step, self->chunk_steps);
        arguments.input = oldest_frame + step * arguments.width;
        arguments.output = (char *)io->outputs[0].data + step * arguments.hop * sample_bytes;
        if (synthesize_chunk(self, io, &arguments)) {
            return -1;
        }
    }
    return 0;
}

static const saw_param params[] = {
    {"taps", SAW_PARAM_PATH, offsetof(synthesizer, taps),
     "Custom low-pass filter, instead of the one that is matched to the channelizer"},
    {0},
};

static const saw_block block = {
    .type = "synthesizer",
    .help = "Reconstructs one stream from the channels of a channelizer",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(synthesizer),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
