// Generates noise, a tone or a chirp on the device of the consuming block.
#include "blocks/ops/filter_design.h"
#include "kernels/cpu/sample_conversion.h"
#include "kernels/portable/signal_generator.h"

#include <bandsaw/block.h>
#include <bandsaw/source.h>
#include <internal/integer.h>

enum { GPU_THREADS = 256, CPU_CHUNK_SAMPLES = 1024 };

typedef struct signal_source {
    int kind;
    int64_t samples, channels, seed;
    double rate, freq, offset, sweep, amplitude;
    saw_type format;
    bool replay;

    saw_signal signal;
    saw_kernel *kernel;
    unsigned long long *clipped_count; // on the GPU
} signal_source;

static int configure_signal(signal_source *self, saw_node *node) {
    if (saw_is_param_set(node, "offset") && self->kind != SAW_TONE) {
        return saw_fail_param(node, "offset", "`offset` requires `signal` to be tone");
    }
    if (saw_is_param_set(node, "sweep") && self->kind != SAW_CHIRP) {
        return saw_fail_param(node, "sweep", "`sweep` requires `signal` to be chirp");
    }
    if (fabs(self->offset) > self->rate / 2) {
        const saw_label max_offset = saw_format_number(self->rate / 2);
        return saw_fail_param(
            node, "offset", "`offset` is %s, which exceeds half of `rate`; use -%s to %s",
            saw_format_number(self->offset).text, max_offset.text, max_offset.text);
    }
    self->signal = (saw_signal){.key = saw_generate_random_bits((uint64_t)self->seed, 0),
                                .amplitude = (float)self->amplitude};
    if (self->kind == SAW_TONE) {
        const double offset = saw_is_param_set(node, "offset") ? self->offset : self->rate / 8;
        self->signal.increment = saw_compute_phase_increment(offset, self->rate);
    } else if (self->kind == SAW_CHIRP) {
        self->signal.increment = saw_compute_phase_increment(-0.5, 1);
        self->signal.acceleration = saw_compute_phase_increment(0.5, self->sweep * self->rate);
    }
    return 0;
}

static int configure(void *state, saw_setup *setup) {
    signal_source *self = state;
    saw_node *node = setup->node;
    setup->outputs[0] = (saw_stream){
        .type = self->format,
        .width = (size_t)self->channels,
        .rate = self->rate,
        .centre = self->freq,
        .has_frequency = saw_is_param_set(node, "freq"),
        .time_ns = SAW_NO_TIME,
        .frames = saw_is_param_set(node, "samples") ? (uint64_t)self->samples : SAW_UNKNOWN_LENGTH,
        .pacing = SAW_PACING_LOSSLESS,
        .tile_frames = 1,
    };
    setup->stateless = true;
    if (self->replay) {
        // Larger than any cache, so that timings include the memory traffic.
        const size_t min_bytes = (size_t)(setup->on_gpu ? 1024 : 128) << 20;
        const saw_stream *output = &setup->outputs[0];
        // The ring size is a multiple of the period and of the page size; a power of two keeps it
        // small.
        uint64_t period = 1;
        while (period * saw_get_frame_bytes(output) < min_bytes && period < output->frames) {
            period *= 2;
        }
        saw_set_source_period(node, period);
    }
    return configure_signal(self, node);
}

static int start(void *state, const saw_setup *setup) {
    static const char codec[] = {
#include "kernels/portable/sample_codec.h.inc"
    };
    static const char signal[] = {
#include "kernels/portable/signal_generator.h.inc"
    };
    static const char kernel[] = {
#include "kernels/cuda/signal_generator.cu.inc"
    };
    signal_source *self = state;
    if (!setup->on_gpu) {
        return 0;
    }
    const char *source = saw_format_string(
        setup->node, "#define TYPE %d\n#define IS_NOISE %d\ntypedef uint%d_t Component;\n%s%s%s",
        self->format, self->kind == SAW_NOISE, 8 * (self->format & SAW_COMPONENT_BYTES), codec,
        signal, kernel);
    self->clipped_count = saw_device_alloc(setup->node, 1, sizeof *self->clipped_count);
    if (!source || !self->clipped_count) {
        return -1;
    }
    self->kernel =
        saw_kernel_compile(setup->node, (saw_kernel_spec){source, "generate_samples", GPU_THREADS});
    return self->kernel ? 0 : -1;
}

// `first` is a sample index relative to the frame at `position`, over all columns.
SAW_VECTORISED static void generate_samples(const signal_source *self, uint64_t position,
                                            size_t first, saw_cf32 *values, size_t count) {
    const saw_signal signal = self->signal;
    const size_t width = (size_t)self->channels;
    if (self->kind == SAW_NOISE) {
        for (size_t i = 0; i < count; i++) {
            saw_store_sample(&values[i],
                             saw_generate_noise_sample(signal, position * width + first + i));
        }
    } else if (width == 1) {
        for (size_t i = 0; i < count; i++) {
            saw_store_sample(&values[i], saw_generate_chirp_sample(signal, position + first + i));
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            saw_store_sample(&values[i],
                             saw_generate_chirp_sample(signal, position + (first + i) / width));
        }
    }
}

static int work(void *state, saw_io *io) {
    const signal_source *self = state;
    const saw_span *output = &io->outputs[0];
    const size_t sample_count = output->frames * (size_t)self->channels;
    if (self->kernel) {
        const saw_signal_arguments arguments = {self->signal,           output->position,
                                                (size_t)self->channels, sample_count,
                                                output->data,           self->clipped_count};
        return saw_kernel_launch(io, self->kernel, saw_divide_round_up(sample_count, GPU_THREADS),
                                 &arguments);
    }
    size_t clipped_count = 0;
    for (size_t first = 0; first < sample_count; first += CPU_CHUNK_SAMPLES) {
        saw_cf32 values[CPU_CHUNK_SAMPLES];
        const size_t count = saw_min_size(sample_count - first, CPU_CHUNK_SAMPLES);
        generate_samples(self, output->position, first, values, count);
        char *encoded = (char *)output->data + first * saw_sample_bytes(self->format);
        clipped_count += saw_encode_samples(self->format, values, encoded, count);
    }
    if (clipped_count) {
        saw_increment_counter(io->node, "clipped", clipped_count);
    }
    return 0;
}

static int stop(void *state, saw_node *node) {
    const signal_source *self = state;
    unsigned long long clipped_count = 0;
    if (self->clipped_count &&
        saw_device_read(node, &clipped_count, self->clipped_count, sizeof clipped_count)) {
        return -1;
    }
    if (clipped_count) {
        saw_increment_counter(node, "clipped", clipped_count);
    }
    return 0;
}

static const saw_param params[] = {
    {"signal", SAW_PARAM_CHOICE, offsetof(signal_source, kind),
     "Gaussian noise, independent in each channel; a tone; or a chirp across the band", "noise",
     .choices = "noise|tone|chirp"},
    {"samples", SAW_PARAM_INTEGER, offsetof(signal_source, samples),
     "Samples per channel; by default the stream runs until it is stopped", NULL, 0, 0x1p62},
    {"rate", SAW_PARAM_NUMBER, offsetof(signal_source, rate), "Samples per second", "1M", 1e-6,
     1e15},
    {"freq", SAW_PARAM_NUMBER, offsetof(signal_source, freq), "Centre frequency in Hz"},
    {"format", SAW_PARAM_TYPE, offsetof(signal_source, format),
     "Sample type; a real type contains the real part", "cf32"},
    {"channels", SAW_PARAM_INTEGER, offsetof(signal_source, channels), "Number of channels", "1", 1,
     SAW_MAX_WIDTH},
    {"amplitude", SAW_PARAM_NUMBER, offsetof(signal_source, amplitude),
     "RMS magnitude of the complex signal", "0.25", 0, 1e30},
    {"offset", SAW_PARAM_NUMBER, offsetof(signal_source, offset),
     "Frequency of the tone relative to the centre, in Hz; by default an eighth of the rate"},
    {"sweep", SAW_PARAM_SECONDS, offsetof(signal_source, sweep),
     "Seconds in which the chirp rises through the band", "1", 1e-12, 1e9},
    {"seed", SAW_PARAM_INTEGER, offsetof(signal_source, seed), "Seed of the noise generator", "1"},
    {"replay", SAW_PARAM_BOOL, offsetof(signal_source, replay),
     "Generate one large buffer and repeat it, to benchmark the downstream blocks", "false"},
    {0},
};

static const saw_block block = {
    .type = "signal_source",
    .help = "Generates noise, a tone or a chirp",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(signal_source),
    .runs_on_gpu = true,
    .configure = configure,
    .start = start,
    .work = work,
    .stop = stop,
};
SAW_EXPORT_BLOCKS(&block);
