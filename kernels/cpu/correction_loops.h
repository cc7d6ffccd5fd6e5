// The two passes of the corrections over all samples, which read them in their stored type.
#ifndef BANDSAW_KERNELS_CPU_CORRECTION_LOOPS_H
#define BANDSAW_KERNELS_CPU_CORRECTION_LOOPS_H

#include "fold_loops.h"

#define PREFETCH_BYTES 2048
#define SWAP_COMPONENTS(i) ((i) ^ 1)
#define INTERLEAVE_COMPONENTS(i) ((i) % 2 * LANES)

// The factor that load_stored omits.
INLINE float get_full_scale_factor(saw_type type) {
    return type & SAW_FLOAT ? 1 : 1 / (float)(1 << (8 * (type & SAW_COMPONENT_BYTES) - 1));
}

INLINE saw_cf32 sum_complex_lanes(vector values, float factor) {
    saw_cf32 total = {0, 0};
    UNROLLED for (int lane = 0; lane < LANES; lane += 2) {
        total = saw_add(total, saw_complex(values[lane], values[lane + 1]));
    }
    return saw_scale(total, factor);
}

INLINE vector broadcast_complex(saw_cf32 value) {
    return SHUFFLE((vector){0} + value.re, (vector){0} + value.im, INTERLEAVE_COMPONENTS);
}

INLINE saw_moments measure_typed_segment(saw_type type, const char *stored, bool with_squares) {
    enum { ACCUMULATOR_COUNT = 4 }; // independent sums, which hide the latency of an addition
    const size_t vector_bytes = (size_t)LANES * (type & SAW_COMPONENT_BYTES);
    vector sums[ACCUMULATOR_COUNT] = {0}, squares[ACCUMULATOR_COUNT] = {0},
           products[ACCUMULATOR_COUNT] = {0};
    for (int component = 0; component < 2 * SAW_SEGMENT_FRAMES;
         component += ACCUMULATOR_COUNT * LANES) {
        UNROLLED for (int i = 0; i < ACCUMULATOR_COUNT; i++, stored += vector_bytes) {
            const vector x = load_stored(type, stored);
            sums[i] += x;
            if (with_squares) {
                squares[i] += x * x;
                products[i] += x * SHUFFLE(x, x, SWAP_COMPONENTS);
            }
        }
    }
    UNROLLED for (int i = 1; i < ACCUMULATOR_COUNT; i++) {
        sums[0] += sums[i];
        squares[0] += squares[i];
        products[0] += products[i];
    }
    const float factor = get_full_scale_factor(type);
    const saw_cf32 energies = sum_complex_lanes(squares[0], factor * factor);
    return (saw_moments){sum_complex_lanes(sums[0], factor), energies.re, energies.im,
                         sum_complex_lanes(products[0], factor * factor).re};
}

INLINE void correct_typed_segment(saw_type type, const char *stored, const saw_affine_map *map,
                                  saw_cf32 *output) {
    const size_t vector_bytes = (size_t)LANES * (type & SAW_COMPONENT_BYTES);
    const float factor = get_full_scale_factor(type), crossed = map->crossed * factor;
    const vector direct = broadcast_complex(map->direct) * factor,
                 bias = broadcast_complex(map->bias);
    UNROLLED for (int frame = 0; frame < SAW_SEGMENT_FRAMES; frame += LANES / 2) {
        if (frame * sizeof *output % SAW_CACHE_LINE == 0) {
            // The core that last read this part of the ring may still have it in its cache.
            __builtin_prefetch((const void *)((uintptr_t)(output + frame) + PREFETCH_BYTES), 1);
        }
        const vector x = load_stored(type, stored);
        store(output + frame,
              SAW_CORRECT_COMPONENT(x, SHUFFLE(x, x, SWAP_COMPONENTS), direct, crossed, bias));
        stored += vector_bytes;
    }
}

TARGET static void measure_segment(saw_type type, const void *stored, bool with_squares,
                                   saw_moments *moments) {
    switch (type) {
#define MEASURE_TYPE(type)                                                                         \
    case type:                                                                                     \
        *moments = with_squares ? measure_typed_segment(type, stored, true)                        \
                                : measure_typed_segment(type, stored, false);                      \
        break;
        SAW_EACH_CORRECTION_TYPE(MEASURE_TYPE)
    default:
        break;
    }
}

TARGET static void correct_segment(saw_type type, const void *stored, const saw_affine_map *map,
                                   saw_cf32 *output) {
    switch (type) {
#define CORRECT_TYPE(type)                                                                         \
    case type:                                                                                     \
        correct_typed_segment(type, stored, map, output);                                          \
        break;
        SAW_EACH_CORRECTION_TYPE(CORRECT_TYPE)
    default:
        break;
    }
}

#endif
