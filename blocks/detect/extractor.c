#include "blocks/detect/extractor.h"

#include "kernels/cpu/sample_conversion.h"

#include <bandsaw/packet.h>
#include <internal/integer.h>
#include <string.h>

enum { GPU_THREADS = 256, CPU_BATCH_SAMPLES = 1 << 14 };
typedef enum extract_pass { PASS_LOAD, PASS_GATHER, PASS_PACK } extract_pass; // as in extract.cu

static int compile_kernel(saw_extractor *extractor, saw_node *node) {
    static const char codec_source[] = {
#include "kernels/portable/sample_codec.h.inc"
    };
    static const char portable_source[] = {
#include "kernels/portable/extract.h.inc"
    };
    static const char kernel_source[] = {
#include "kernels/cuda/extract.cu.inc"
    };
    const saw_type type = extractor->input_type;
    const char *source = saw_format_string(
        node, "#define TYPE %d\ntypedef uint%d_t Component;\n%s%s%s", type,
        8 * (type & SAW_COMPONENT_BYTES), codec_source, portable_source, kernel_source);
    if (source) {
        extractor->kernel =
            saw_kernel_compile(node, (saw_kernel_spec){source, "run_extract_pass", GPU_THREADS});
    }
    return extractor->kernel ? 0 : -1;
}

int saw_start_extractor(saw_extractor *extractor, const saw_setup *setup) {
    saw_node *node = setup->node;
    const size_t size = extractor->forward_size;
    extractor->max_row_count =
        setup->on_gpu ? setup->max_steps : saw_divide_round_up(CPU_BATCH_SAMPLES, size);
    const size_t sample_count = extractor->max_row_count * size;
    saw_fft_shape shape = {.size = size, .max_count = extractor->max_row_count};
    if (!(extractor->fft_input = saw_device_alloc(node, sample_count, sizeof(saw_cf32))) ||
        !(extractor->spectra = saw_device_alloc(node, sample_count, sizeof(saw_cf32))) ||
        !(extractor->inverse_output = saw_device_alloc(node, sample_count, sizeof(saw_cf32))) ||
        !(extractor->forward_plan = saw_fft_plan(node, shape))) {
        return -1;
    }
    for (shape.inverse = true; shape.size >= SAW_EXTRACT_MIN_FFT_SIZE; shape.size /= 2) {
        if (!(extractor->inverse_plans[__builtin_ctzl(shape.size)] = saw_fft_plan(node, shape))) {
            return -1;
        }
    }
    return setup->on_gpu ? compile_kernel(extractor, node) : 0;
}

SAW_VECTORISED static void sanitise_values(float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[i] = saw_sanitise_value(values[i]);
    }
}

static void load_samples(saw_type type, const saw_extract_arguments *extract) {
    const uint32_t size = extract->forward_size;
    const size_t hop_bytes = saw_get_extract_hop(size) * saw_sample_bytes(type);
    for (size_t row = 0; row < extract->item_count / size; row++) {
        saw_decode_samples(type, (const char *)extract->input + row * hop_bytes, SAW_CF32,
                           extract->output + row * size, size);
    }
    if (type & SAW_FLOAT) {
        sanitise_values(&extract->output->re, 2 * (size_t)extract->item_count);
    }
}

static void gather_bins(const saw_extract_arguments *extract) {
    const saw_cf32 *spectrum = extract->input;
    for (uint32_t first = 0; first < extract->item_count; first += extract->inverse_size) {
        for (uint32_t i = 0; i < extract->inverse_size; i++) {
            const int32_t bin_offset = saw_get_extract_bin_offset(extract, i);
            const uint32_t bin =
                (extract->centre_bin + (uint32_t)bin_offset) & (extract->forward_size - 1);
            extract->output[first + i] =
                saw_scale(spectrum[bin], saw_get_extract_gain(extract, bin_offset));
        }
        spectrum += extract->forward_size;
    }
}

static void pack_samples(const saw_extract_arguments *extract) {
    saw_packet *packet = (saw_packet *)extract->output;
    *packet = extract->header;
    const uint32_t hop = saw_get_extract_hop(extract->inverse_size);
    for (uint32_t first = 0, count; first < packet->samples; first += count) {
        count = (uint32_t)saw_min_size(hop - (extract->sample_offset + first) % hop,
                                       packet->samples - first);
        memcpy((saw_cf32 *)(packet + 1) + first,
               (const saw_cf32 *)extract->input + saw_get_extract_sample_index(extract, first),
               count * sizeof(saw_cf32));
    }
}

static int run_pass(const saw_extractor *extractor, const saw_io *io, extract_pass pass,
                    const saw_extract_arguments *extract) {
    if (extractor->kernel) {
        const struct {
            saw_extract_arguments extract;
            uint32_t pass;
        } arguments = {*extract, pass};
        return saw_kernel_launch(io, extractor->kernel,
                                 saw_divide_round_up(extract->item_count, GPU_THREADS), &arguments);
    }
    if (pass == PASS_LOAD) {
        load_samples(extractor->input_type, extract);
    } else {
        (pass == PASS_GATHER ? gather_bins : pack_samples)(extract);
    }
    return 0;
}

// On a GPU, a full batch of transforms takes one launch and a partial batch takes many.
static size_t choose_transform_count(const saw_extractor *extractor, size_t row_count) {
    return extractor->kernel && row_count > 2 ? extractor->max_row_count : row_count;
}

int saw_compute_extractor_spectra(const saw_extractor *extractor, const saw_io *io,
                                  const void *samples, size_t row_count) {
    const uint32_t size = extractor->forward_size;
    const size_t guard_bytes =
        size / SAW_EXTRACT_GUARD_DIVISOR * saw_sample_bytes(extractor->input_type);
    const saw_extract_arguments load = {.input = (const char *)samples - guard_bytes,
                                        .output = extractor->fft_input,
                                        .item_count = (uint32_t)row_count * size,
                                        .forward_size = size};
    if (run_pass(extractor, io, PASS_LOAD, &load)) {
        return -1;
    }
    return saw_fft_run(io, extractor->forward_plan, extractor->fft_input, extractor->spectra,
                       choose_transform_count(extractor, row_count));
}

int saw_write_extracted_packet(const saw_extractor *extractor, const saw_io *io,
                               saw_extract_arguments extract) {
    extract.forward_size = extractor->forward_size;
    if (extract.header.samples) {
        const uint32_t hop = saw_get_extract_hop(extract.inverse_size);
        const size_t first_row = extract.sample_offset / hop;
        extract.sample_offset %= hop;
        const uint32_t row_count = (extract.sample_offset + extract.header.samples + hop - 1) / hop;
        saw_extract_arguments gather = extract;
        gather.input = extractor->spectra + first_row * extractor->forward_size;
        gather.output = extractor->fft_input;
        gather.item_count = row_count * extract.inverse_size;
        if (run_pass(extractor, io, PASS_GATHER, &gather) ||
            saw_fft_run(io, extractor->inverse_plans[__builtin_ctz(extract.inverse_size)],
                        extractor->fft_input, extractor->inverse_output,
                        choose_transform_count(extractor, row_count))) {
            return -1;
        }
    }
    extract.input = extractor->inverse_output;
    extract.item_count = extract.header.samples + 1; // a packet without samples has a header too
    return run_pass(extractor, io, PASS_PACK, &extract);
}
