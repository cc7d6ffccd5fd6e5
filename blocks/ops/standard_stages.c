#include "blocks/ops/standard_stages.h"

#include <bandsaw/fft.h>
#include <bandsaw/metadata.h>
#include <internal/integer.h>

SAW_MAP(scale, { return saw_scale(x, *(const float *)table); });

SAW_MAP(real_part, { return saw_complex(x.re, 0); });

SAW_MAP(shift,
        { return saw_mul(x, saw_phasor(saw_phase_at(*(const saw_oscillator *)table, position))); });

SAW_MAP(real_weights, { return saw_scale(x, ((const float *)table)[column]); });

SAW_MAP(weights, {
    const saw_cf32 *weight = (const saw_cf32 *)table + column;
    return saw_mul(x, saw_complex(weight->re, weight->im));
});

SAW_MAP(real_weights_by_row,
        { return saw_scale(x, ((const float *)table)[position % constant * width + column]); });

SAW_MAP(weights_by_row, {
    const saw_cf32 *weight = (const saw_cf32 *)table + position % constant * width + column;
    return saw_mul(x, saw_complex(weight->re, weight->im));
});

static int add_linear_map(saw_node *node, const saw_map *map, size_t width, saw_taps table) {
    const size_t bytes = table.count * (table.is_complex ? sizeof(saw_cf32) : sizeof(float));
    return saw_add_stage(node, (saw_stage){.role = SAW_ROLE_MAP,
                                           .map = map,
                                           .width = width,
                                           .table = table.values,
                                           .table_bytes = bytes,
                                           .constant = table.count / width,
                                           .keeps_zero = true});
}

int saw_add_scale(saw_node *node, size_t width, double factor) {
    float *table = saw_alloc(node, 1, sizeof *table);
    if (!table) {
        return -1;
    }
    *table = (float)factor;
    return add_linear_map(node, &scale, width, (saw_taps){table, 1});
}

int saw_add_real_part(saw_node *node, size_t width) {
    return add_linear_map(node, &real_part, width, (saw_taps){0});
}

int saw_add_shift(const saw_setup *setup, double offset) {
    saw_oscillator *mixer = saw_alloc(setup->node, 1, sizeof *mixer);
    if (!mixer) {
        return -1;
    }
    *mixer = saw_create_oscillator(offset, setup->inputs[0].rate);
    return saw_add_stage(setup->node, (saw_stage){.role = SAW_ROLE_MAP,
                                                  .map = &shift,
                                                  .width = setup->inputs[0].width,
                                                  .table = mixer,
                                                  .table_bytes = sizeof *mixer,
                                                  .keeps_zero = true});
}

int saw_add_weights(saw_node *node, size_t width, saw_taps table) {
    const saw_map *single_row_map = table.is_complex ? &weights : &real_weights;
    const saw_map *multi_row_map = table.is_complex ? &weights_by_row : &real_weights_by_row;
    return add_linear_map(node, table.count == width ? single_row_map : multi_row_map, width,
                          table);
}

int saw_add_window(saw_node *node, size_t size, saw_window window, double factor, int64_t bins) {
    if (window == SAW_WINDOW_NONE && bins == 0) {
        return factor == 1 ? 0 : saw_add_scale(node, size, factor);
    }
    // A shift of half a cycle per sample only alternates signs, so the weights stay real.
    const bool is_complex = 2 * bins % (int64_t)size != 0;
    float *real_table = saw_alloc(node, size, sizeof *real_table);
    saw_cf32 *complex_table = is_complex ? saw_alloc(node, size, sizeof *complex_table) : NULL;
    if (!real_table || (is_complex && !complex_table)) {
        return -1;
    }
    saw_fill_window(real_table, size, window);
    const uint64_t increment = saw_compute_phase_increment((double)bins, (double)size);
    for (size_t i = 0; i < size; i++) {
        const saw_cf32 weight =
            saw_scale(saw_phasor(increment * i), (float)(real_table[i] * factor));
        if (is_complex) {
            complex_table[i] = weight;
        } else {
            real_table[i] = weight.re;
        }
    }
    const void *table = is_complex ? (const void *)complex_table : real_table;
    return saw_add_weights(node, size, (saw_taps){table, size, is_complex});
}

static int add_keep(saw_node *node, size_t size, size_t first, size_t step, size_t count) {
    if (count == size) {
        return 0;
    }
    uint32_t *indices = saw_alloc(node, count, sizeof *indices);
    if (!indices) {
        return -1;
    }
    for (size_t i = 0; i < count; i++) {
        indices[i] = (uint32_t)(first + i * step);
    }
    return saw_add_stage(
        node, (saw_stage){.role = SAW_ROLE_KEEP, .size = size, .count = count, .table = indices});
}

int saw_add_keep_from(saw_node *node, size_t size, size_t first, size_t step) {
    return add_keep(node, size, first, step, saw_divide_round_up(size - first, step));
}

int saw_add_keep_first(saw_node *node, size_t size, size_t count) {
    return add_keep(node, size, 0, 1, count);
}

int saw_invalidate_stft(saw_setup *setup, saw_taps taps) {
    return taps.count > 1 ? saw_set_metadata(setup->node, &setup->outputs[0], &saw_stft_key, NULL)
                          : 0;
}

saw_cf32 *saw_transform_taps(saw_node *node, saw_taps taps, size_t row_count, size_t size,
                             double factor) {
    saw_cf32 *spectra = saw_alloc(node, row_count, size * sizeof *spectra);
    if (!spectra) {
        return NULL;
    }
    const size_t length = taps.count / row_count;
    for (size_t row = 0; row < row_count; row++) {
        for (size_t i = 0; i < length; i++) {
            spectra[row * size + i] = saw_scale(saw_get_tap(taps, row * length + i), (float)factor);
        }
    }
    return saw_fft_transform_table(node, spectra, size, row_count) ? NULL : spectra;
}
