// Vectors of LANES floats, for the instruction set in TARGET. The including file defines both.
#ifndef BANDSAW_KERNELS_CPU_VECTORS_H
#define BANDSAW_KERNELS_CPU_VECTORS_H

#include "kernels/cpu/simd_dispatch.h"

#define INLINE SAW_INLINE TARGET
#define UNROLLED _Pragma("GCC unroll 16")

typedef float vector __attribute__((vector_size(4 * LANES), may_alias));
typedef float unaligned_vector __attribute__((vector_size(4 * LANES), may_alias, aligned(4)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));

// LANES complex samples.
typedef struct split_complex {
    vector re, im;
} split_complex;

#define FOUR_LANES(F, first) F((first)), F((first) + 1), F((first) + 2), F((first) + 3)
#if LANES == 4
#define EACH_LANE(F) FOUR_LANES(F, 0)
#elif LANES == 8
#define EACH_LANE(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4)
#else
#define EACH_LANE(F) FOUR_LANES(F, 0), FOUR_LANES(F, 4), FOUR_LANES(F, 8), FOUR_LANES(F, 12)
#endif

// Lane i of the result is lane F(i) of `a` followed by `b`.
#ifdef __clang__
#define SHUFFLE(a, b, F) __builtin_shufflevector(a, b, EACH_LANE(F))
#else
#define SHUFFLE(a, b, F) __builtin_shuffle(a, b, (integers){EACH_LANE(F)})
#endif

#define EVENS(i) (2 * (i))
#define ODDS(i) (2 * (i) + 1)
#define ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)
#define DUPLICATE_EVENS(i) ((i) / 2 * 2)
#define DUPLICATE_ODDS(i) ((i) / 2 * 2 + 1)
#define REVERSED(i) (LANES - 1 - (i))
// A quad is four lanes. Shuffles within quads, and of whole quads, are the fastest.
#define QUAD_ZIP_LOW(i) ((i) / 4 * 4 + (i) % 4 / 2 + (i) % 2 * LANES)
#define QUAD_ZIP_HIGH(i) (QUAD_ZIP_LOW(i) + 2)
#define QUAD_HALVES_LOW(i) ((i) / 4 * 4 + (i) % 2 + (i) % 4 / 2 * LANES)
#define QUAD_HALVES_HIGH(i) (QUAD_HALVES_LOW(i) + 2)
#define EVEN_QUADS(i) ((i) / 4 * 8 + (i) % 4)
#define ODD_QUADS(i) (EVEN_QUADS(i) + 4)

INLINE vector load(const void *from) {
    return *(const unaligned_vector *)from;
}

INLINE void store(void *to, vector value) {
    *(unaligned_vector *)to = value;
}

INLINE split_complex load_split(const saw_cf32 *from) {
    const vector low = load(from);
    const vector high = load(from + LANES / 2);
    return (split_complex){SHUFFLE(low, high, EVENS), SHUFFLE(low, high, ODDS)};
}

INLINE void store_split(saw_cf32 *to, split_complex x) {
    store(to, SHUFFLE(x.re, x.im, ZIP_LOW));
    store(to + LANES / 2, SHUFFLE(x.re, x.im, ZIP_HIGH));
}

// Compilers keep vectors in registers more readily than structs of them.
INLINE split_complex read_split(const split_complex *from) {
    return (split_complex){from->re, from->im};
}

INLINE void write_split(split_complex *to, split_complex x) {
    to->re = x.re;
    to->im = x.im;
}

INLINE split_complex add(split_complex a, split_complex b) {
    return (split_complex){a.re + b.re, a.im + b.im};
}

INLINE split_complex subtract(split_complex a, split_complex b) {
    return (split_complex){a.re - b.re, a.im - b.im};
}

INLINE split_complex multiply(split_complex a, split_complex b) {
    return (split_complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE split_complex rotate(split_complex a, const saw_cf32 *phasor) {
    return (split_complex){a.re * phasor->re - a.im * phasor->im,
                           a.re * phasor->im + a.im * phasor->re};
}

INLINE split_complex scale(split_complex a, float factor) {
    return (split_complex){a.re * factor, a.im * factor};
}

// a - j b
INLINE split_complex subtract_times_j(split_complex a, split_complex b) {
    return (split_complex){a.re + b.im, a.im - b.re};
}

// a + j b
INLINE split_complex add_times_j(split_complex a, split_complex b) {
    return (split_complex){a.re - b.im, a.im + b.re};
}

INLINE void transpose(vector rows[LANES]) {
    UNROLLED for (int i = 0; i < LANES; i += 4) {
        const vector a = SHUFFLE(rows[i], rows[i + 1], QUAD_ZIP_LOW);
        const vector b = SHUFFLE(rows[i], rows[i + 1], QUAD_ZIP_HIGH);
        const vector c = SHUFFLE(rows[i + 2], rows[i + 3], QUAD_ZIP_LOW);
        const vector d = SHUFFLE(rows[i + 2], rows[i + 3], QUAD_ZIP_HIGH);
        rows[i] = SHUFFLE(a, c, QUAD_HALVES_LOW);
        rows[i + 1] = SHUFFLE(a, c, QUAD_HALVES_HIGH);
        rows[i + 2] = SHUFFLE(b, d, QUAD_HALVES_LOW);
        rows[i + 3] = SHUFFLE(b, d, QUAD_HALVES_HIGH);
    }
    UNROLLED for (int distance = 4; distance < LANES; distance *= 2) {
        UNROLLED for (int pair = 0; pair < LANES / 2; pair++) {
            const int i = pair + pair / distance * distance;
            const vector a = rows[i];
            const vector b = rows[i + distance];
            rows[i] = SHUFFLE(a, b, EVEN_QUADS);
            rows[i + distance] = SHUFFLE(a, b, ODD_QUADS);
        }
    }
}

INLINE void prefetch_next(saw_prefetch_state *prefetch) {
    __builtin_prefetch((const void *)prefetch->next, 0, 2);
    prefetch->next += prefetch->step;
    if (prefetch->output < prefetch->output_end) {
        __builtin_prefetch((const void *)prefetch->output, 1);
        prefetch->output += SAW_CACHE_LINE;
    }
}

#endif
