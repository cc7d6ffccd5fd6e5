// Generates the source of one fused kernel: its maps, its constants and the files that it needs.
#include "blocks/ops/cuda/fused_kernel.h"

#include <glib.h>
#include <internal/integer.h>

static const char codec_source[] = {
#include "kernels/portable/sample_codec.h.inc"
};
static const char arguments_source[] = {
#include "kernels/portable/fused_arguments.h.inc"
};
static const char load_store_source[] = {
#include "kernels/cuda/fused_load_store.cu.inc"
};
static const char fold_source[] = {
#include "kernels/cuda/fused_fold.cu.inc"
};
static const char fft_source[] = {
#include "kernels/cuda/fused_fft.cu.inc"
};
static const char tile_source[] = {
#include "kernels/cuda/fused_tile.cu.inc"
};
static const char main_source[] = {
#include "kernels/cuda/fused.cu.inc"
};

static bool is_transform(const saw_stage *stage) {
    return stage->role == SAW_ROLE_FFT || stage->role == SAW_ROLE_IFFT;
}

static void describe_keep(saw_fused_spec *spec) {
    const uint32_t *columns = spec->keep->table;
    const size_t size = spec->size;
    spec->keep_count = spec->keep->count;
    spec->keep_first = columns[0];
    spec->keep_stride = spec->keep_count > 1 ? (columns[1] + size - columns[0]) % size : 1;
    for (size_t slot = 0; slot < spec->keep_count && spec->keep_stride; slot++) {
        const size_t expected_column = spec->keep_first + slot * spec->keep_stride;
        spec->keep_stride *=
            expected_column <= UINT32_MAX && columns[slot] == expected_column % size;
    }
}

saw_fused_spec saw_describe_fused_kernel(const saw_stage *stages, size_t count, size_t size,
                                         saw_type input_type, saw_type output_type) {
    saw_fused_spec spec = {stages, count, input_type, output_type, size};
    for (const saw_stage *stage = stages; stage < stages + count; stage++) {
        spec.size = stage->role == SAW_ROLE_MAP ? spec.size : stage->size;
        spec.transform_count += is_transform(stage);
        if (stage->role == SAW_ROLE_ROWS || stage->role == SAW_ROLE_FOLD) {
            spec.load = stage;
        } else if (stage->role == SAW_ROLE_KEEP) {
            spec.keep = stage;
        }
    }
    spec.hop = spec.load ? spec.load->hop : spec.size;
    if (spec.load && spec.load->role == SAW_ROLE_FOLD) {
        spec.depth = saw_divide_round_up(spec.load->count, spec.size);
    }
    spec.keep_count = spec.size;
    spec.keep_stride = 1;
    if (spec.keep) {
        describe_keep(&spec);
    }
    return spec;
}

static void write_constants(GString *source, const saw_fused_spec *spec,
                            const saw_fused_layout *layout) {
    size_t inverse_mask = 0;
    for (size_t i = spec->stage_count; i--;) {
        if (is_transform(&spec->stages[i])) {
            inverse_mask = 2 * inverse_mask + (spec->stages[i].role == SAW_ROLE_IFFT);
        }
    }
    const struct {
        const char *name;
        size_t value;
    } constants[] = {
        {"INPUT_TYPE", (size_t)spec->input_type},
        {"OUTPUT_TYPE", (size_t)spec->output_type},
        {"SIZE", spec->size},
        {"HOP", spec->hop},
        {"HAS_MAPS_BEFORE_LOAD", spec->load && spec->load != spec->stages},
        {"HAS_FOLD", spec->depth != 0},
        {"DEPTH", spec->depth},
        {"COMPLEX_TAPS", spec->load && spec->load->complex_taps},
        {"TRANSFORM_COUNT", spec->transform_count},
        {"INVERSE_MASK", inverse_mask},
        {"KEEP_COUNT", spec->keep_count},
        {"KEEP_FIRST", spec->keep_first},
        {"KEEP_STRIDE", spec->keep_stride},
        {"THREADS", layout->thread_count},
        {"CLUSTER_SIZE", layout->cluster_size},
        {"RESIDENT_BLOCKS", layout->resident_blocks},
        {"GROUP_COUNT", layout->group_count},
        {"ROWS_PER_ITERATION", layout->rows_per_iteration},
        {"IS_SLIDING", layout->is_sliding},
        {"HAS_TAPS_IN_REGISTERS", layout->has_taps_in_registers},
        {"HAS_WINDOW_IN_SHARED_MEMORY", layout->has_window_in_shared_memory},
        {"PREFETCHES_TO_REGISTERS", layout->prefetches_to_registers},
        {"THREADS_PER_ROW", layout->threads_per_row},
        {"CONCURRENT_ROWS", layout->concurrent_rows},
        {"POINT_COUNT", layout->point_count},
        {"PITCH", layout->pitch},
        {"TWIDDLE_COUNT", layout->twiddle_count},
        {"STORES_FROM_TILE", layout->stores_from_tile},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(constants); i++) {
        g_string_append_printf(source, "#define %s %zu\n", constants[i].name, constants[i].value);
    }
    g_string_append(source, "#define PASS_LIST");
    for (const saw_fused_fft_pass *pass = layout->passes;
         pass < layout->passes + layout->pass_count; pass++) {
        g_string_append_printf(source, " {%u, %u, %u, %u},", pass->radix, pass->radix_product,
                               pass->padding, pass->twiddle_offset);
    }
    g_string_append_c(source, '\n');
}

enum { BEFORE_LOAD, AFTER_LOAD, AFTER_KEEP = AFTER_LOAD + 3, MAP_POSITION_COUNT };

static int get_map_position(const saw_fused_spec *spec, const saw_stage *map) {
    if (spec->load && map < spec->load) {
        return BEFORE_LOAD;
    }
    int map_position = AFTER_LOAD;
    for (const saw_stage *stage = spec->stages; stage < map; stage++) {
        map_position += is_transform(stage);
    }
    return spec->keep && map > spec->keep ? AFTER_KEEP : map_position;
}

// Writes one function per map position, which applies the maps there to element `i` of `row`.
static void write_maps(GString *source, const saw_fused_spec *spec) {
    static const char *const names[MAP_POSITION_COUNT] = {
        "before_load", "after_load", "after_transform_0", "after_transform_1", "after_keep"};
    for (size_t i = 0; i < spec->stage_count; i++) {
        if (spec->stages[i].role == SAW_ROLE_MAP) {
            g_string_append_printf(
                source,
                "SAW_INLINE saw_cf32 map_%zu(saw_cf32 x, uint64_t position, size_t column, "
                "size_t width, const void *table, uint64_t constant) { %s }\n",
                i, spec->stages[i].map->source);
        }
    }
    for (int map_position = 0; map_position < MAP_POSITION_COUNT; map_position++) {
        const size_t row_size = map_position == AFTER_KEEP ? spec->keep_count : spec->size;
        const size_t element_count = map_position == BEFORE_LOAD ? 1 : row_size;
        g_string_append_printf(
            source,
            "SAW_INLINE saw_cf32 apply_maps_%s(const Arguments &a, saw_cf32 x, uint64_t row, "
            "uint32_t i) {\n",
            names[map_position]);
        for (size_t i = 0; i < spec->stage_count; i++) {
            const saw_stage *map = &spec->stages[i];
            if (map->role != SAW_ROLE_MAP || get_map_position(spec, map) != map_position) {
                continue;
            }
            if (map->width == element_count) {
                g_string_append_printf(source, "    x = map_%zu(x, row, i, ", i);
            } else {
                g_string_append_printf(source, "    x = map_%zu(x, row * %zu + i / %zu, i %% %zu, ",
                                       i, element_count / map->width, map->width, map->width);
            }
            g_string_append_printf(source, "%zu, a.tables[%zu], %luUL);\n", map->width, i,
                                   map->constant);
        }
        g_string_append(source, "    return x;\n}\n");
    }
}

char *saw_generate_fused_source(const saw_fused_spec *spec, const saw_fused_layout *layout) {
    GString *source = g_string_new(NULL);
    g_string_append_printf(source, "%s%stypedef saw_fused_arguments Arguments;\n", codec_source,
                           arguments_source);
    write_maps(source, spec);
    write_constants(source, spec, layout);
    g_string_append_printf(source, "%s%s%s%s%s", load_store_source, spec->depth ? fold_source : "",
                           spec->transform_count ? fft_source : "",
                           spec->transform_count ? tile_source : "", main_source);
    return g_string_free(source, false);
}
