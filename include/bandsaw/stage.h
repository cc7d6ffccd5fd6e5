// Stages: a block that is made of per-sample maps and FFTs of rows describes itself in stages and
// needs no work() of its own. It then runs on both devices, takes any sample type, and fuses with
// its neighbours into one pass over memory. A fused sequence has the form
//
//     map... [rows | fold] (map | fft | ifft)... [keep] map...
//
// Between stages a sample is a saw_cf32. A real one has im = 0.
#ifndef BANDSAW_STAGE_H
#define BANDSAW_STAGE_H

#include <bandsaw/sample.h>

// Compiles a function once for each generation of vector unit and selects one at load time.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__) && __GNUC__ >= 12
#define SAW_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__clang__) && __clang_major__ >= 15
#define SAW_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SAW_VECTORISED
#endif

// The whole frames that a map processes. `input` and `output` may be the same.
typedef struct saw_map_span {
    const saw_cf32 *input;
    saw_cf32 *output;
    size_t frames, width;
    uint64_t position; // of the first frame
    const void *table;
    uint64_t constant;
} saw_map_span;

typedef struct saw_map {
    const char *name;
    const char *source; // the body, for the GPU's compiler
    void (*apply)(const saw_map_span *span);
} saw_map;

// Defines `static const saw_map name` from a function body that returns the new value of `x`:
//
//     SAW_MAP(gain, { return saw_scale(x, *(const float *)table); });
//
// The body also sees `position` (of the frame), `column`, `width`, and the stage's `table` and
// `constant`. It may call what sample.h and math.h define.
#define SAW_MAP(name, ...)                                                                         \
    SAW_INLINE saw_cf32 name##_sample(                                                             \
        saw_cf32 x, __attribute__((unused)) uint64_t position,                                     \
        __attribute__((unused)) size_t column, __attribute__((unused)) size_t width,               \
        __attribute__((unused)) const void *table, __attribute__((unused)) uint64_t constant){     \
        __VA_ARGS__} SAW_VECTORISED static void name##_apply(const saw_map_span *span) {           \
        const saw_map_span s = *span;                                                              \
        if (s.width == 1) {                                                                        \
            SAW_INDEPENDENT for (size_t i = 0; i < s.frames; i++) {                                \
                saw_store_sample(&s.output[i],                                                     \
                                 name##_sample(saw_load_sample(&s.input[i]), s.position + i, 0, 1, \
                                               s.table, s.constant));                              \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        for (size_t frame = 0; frame < s.frames; frame++) {                                        \
            const size_t first = frame * s.width;                                                  \
            SAW_INDEPENDENT for (size_t i = 0; i < s.width; i++) {                                 \
                saw_store_sample(&s.output[first + i],                                             \
                                 name##_sample(saw_load_sample(&s.input[first + i]),               \
                                               s.position + frame, i, s.width, s.table,            \
                                               s.constant));                                       \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static const saw_map name = {#name, #__VA_ARGS__, name##_apply}

#ifdef __clang__
#define SAW_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define SAW_INDEPENDENT _Pragma("GCC ivdep")
#endif

// Compilers vectorise copies of floats, but not copies of structs.
SAW_INLINE saw_cf32 saw_load_sample(const saw_cf32 *from) {
    return saw_complex(from->re, from->im);
}

SAW_INLINE void saw_store_sample(saw_cf32 *to, saw_cf32 value) {
    to->re = value.re;
    to->im = value.im;
}

typedef enum saw_role {
    // Applies `map` to every sample.
    SAW_ROLE_MAP,
    // Row r is x[(r + 1) hop - size : (r + 1) hop]. Needs a history of size - hop.
    SAW_ROLE_ROWS,
    // Element i of row r is the sum of taps[r hop - n] x[n] over all n = i modulo size, so that an
    // FFT of it gives the channels. `table` holds `count` real taps (float), or complex ones
    // (saw_cf32) if `complex_taps`. Needs a history of `count` rounded up to a multiple of size.
    SAW_ROLE_FOLD,
    // Transforms each row of `size`, without scaling.
    SAW_ROLE_FFT,
    SAW_ROLE_IFFT,
    // Of each row of `size`, keeps the `count` elements that `table` lists (uint32_t, each once).
    SAW_ROLE_KEEP,
} saw_role;

typedef struct saw_stage {
    saw_role role;
    size_t size, hop, count;
    const void *table; // host memory that lives as long as the block
    bool complex_taps;

    // For maps:
    const saw_map *map;
    size_t table_bytes;
    uint64_t constant; // compiled into the GPU kernel: for sizes, not for values that often differ
    size_t width;      // of the frames that the map sees: a row holds one or several
    bool keeps_zero;   // 0 maps to 0, so the map may also be applied to a later block's history
} saw_stage;

#endif
