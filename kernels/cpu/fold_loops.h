// The polyphase fold. Each iteration computes one vector of branches for several rows.
#ifndef BANDSAW_KERNELS_CPU_FOLD_LOOPS_H
#define BANDSAW_KERNELS_CPU_FOLD_LOOPS_H

#include "vectors.h"

// Each row needs one register for its sum and one for its sample.
#define FOLD_ROWS (REGISTERS * 3 / 8)
#define MEDIUM_GROUP_ROWS (REGISTERS / 4)
#define SMALL_GROUP_ROWS 4
// Each row needs two sums and one sample.
#define PAIRED_ROWS (REGISTERS / 4)
#define GATHERED_BYTES ((size_t)4 * SAW_CACHE_LINE)

// The current position within one strip.
typedef struct strip_cursor {
    const char *window;
    const float *taps;
    float *row;
    size_t element;
    size_t hop_bytes, pitch; // byte strides in the window between rows and between taps
} strip_cursor;

// Does not scale integers: the scale factor is part of the taps.
INLINE vector load_stored(saw_type type, const void *from) {
    switch (type & ~SAW_COMPLEX) {
    case SAW_S8:
        return __builtin_convertvector((integers)WIDEN_S8(from), vector);
    case SAW_U8:
        return __builtin_convertvector((integers)WIDEN_U8(from), vector) - 128;
    case SAW_S16:
        return __builtin_convertvector((integers)WIDEN_S16(from), vector);
    default:
        return load(from);
    }
}

INLINE vector load_tap(saw_type type, const float *taps, size_t index) {
    if (!(type & SAW_COMPLEX)) {
        return load(taps + index * LANES);
    }
    const vector pair = load(taps + index / 2 * LANES);
    return index % 2 ? SHUFFLE(pair, pair, DUPLICATE_ODDS) : SHUFFLE(pair, pair, DUPLICATE_EVENS);
}

INLINE const float *skip_taps(saw_type type, const float *taps, size_t even_count) {
    return taps + even_count / (type & SAW_COMPLEX ? 2 : 1) * LANES;
}

INLINE void skip_rows(const saw_fold_arguments *arguments, strip_cursor *cursor, size_t row_count,
                      size_t shift) {
    cursor->window += row_count * cursor->hop_bytes;
    cursor->row += row_count * 2 * arguments->rows.stride;
    if (shift) {
        cursor->element += shift;
        cursor->element -= cursor->element >= arguments->width ? arguments->width : 0;
    }
}

// A strip that crosses the end of its row wraps around to the start.
INLINE void store_rows(size_t row_count, const saw_fold_arguments *arguments, const vector *sums,
                       size_t period, size_t shift, strip_cursor *cursor) {
    UNROLLED for (size_t row = 0; row < row_count; row++) {
        store(cursor->row + cursor->element, sums[row]);
        if (cursor->element + LANES > arguments->width) {
            store(cursor->row + cursor->element - arguments->width, sums[row]);
        }
        skip_rows(arguments, cursor, period, shift);
    }
}

// The windows of rows that are `period` apart differ by `width` components, so each sample is
// loaded once and used for all of those rows.
INLINE void fold_sliding(saw_type type, size_t row_count, const saw_fold_arguments *arguments,
                         size_t period, strip_cursor *cursor, saw_prefetch_state *prefetch) {
    const size_t pitch = cursor->pitch;
    const char *next = cursor->window;
    vector sums[FOLD_ROWS], samples[FOLD_ROWS];
    UNROLLED for (size_t row = 0; row < row_count; row++) {
        sums[row] = (vector){0};
        if (row + 1 < row_count) {
            samples[row] = load_stored(type, next);
            next += pitch;
        }
    }
    size_t remaining = arguments->depth;
    for (const float *taps = cursor->taps; remaining; taps = skip_taps(type, taps, row_count)) {
        UNROLLED for (size_t tap_index = 0; tap_index < row_count; tap_index++) {
            const vector tap = load_tap(type, taps, tap_index);
            samples[(tap_index + row_count - 1) % row_count] = load_stored(type, next);
            next += pitch;
            UNROLLED for (size_t row = 0; row < row_count; row++) {
                sums[row] += tap * samples[(tap_index + row) % row_count];
            }
            prefetch_next(prefetch);
            if (--remaining == 0) {
                break;
            }
        }
    }
    store_rows(row_count, arguments, sums, period, 0, cursor);
}

// At a hop of half a row, a branch of the lower half and a branch of the upper half in the previous
// row read the same samples, so they share each load. `upper` starts `lag` * `width` components
// after `lower`.
INLINE void fold_paired(saw_type type, size_t lag, const saw_fold_arguments *arguments,
                        strip_cursor *lower, strip_cursor *upper, saw_prefetch_state *prefetch) {
    enum { WINDOW_LENGTH = PAIRED_ROWS + 2 };
    const size_t pitch = lower->pitch;
    const size_t newest = PAIRED_ROWS - 1 + lag;
    const char *next = lower->window;
    vector sums[2][PAIRED_ROWS] = {0}, samples[WINDOW_LENGTH];
    UNROLLED for (size_t i = 0; i < newest; i++, next += pitch) {
        samples[i] = load_stored(type, next);
    }
    for (size_t first_tap = 0, remaining = arguments->depth; remaining;
         first_tap += WINDOW_LENGTH) {
        UNROLLED for (size_t tap_index = 0; tap_index < WINDOW_LENGTH; tap_index++) {
            const vector low = load_tap(type, skip_taps(type, lower->taps, first_tap), tap_index);
            const vector high = load_tap(type, skip_taps(type, upper->taps, first_tap), tap_index);
            samples[(tap_index + newest) % WINDOW_LENGTH] = load_stored(type, next);
            next += pitch;
            UNROLLED for (size_t row = 0; row < PAIRED_ROWS; row++) {
                sums[0][row] += low * samples[(tap_index + row) % WINDOW_LENGTH];
                sums[1][row] += high * samples[(tap_index + row + lag) % WINDOW_LENGTH];
            }
            prefetch_next(prefetch);
            if (--remaining == 0) {
                break;
            }
        }
    }
    store_rows(PAIRED_ROWS, arguments, sums[0], 2, 0, lower);
    store_rows(PAIRED_ROWS, arguments, sums[1], 2, 0, upper);
}

// For any hop: adjacent rows share their taps but not their loads.
INLINE void fold_independent(saw_type type, size_t row_count, const saw_fold_arguments *arguments,
                             size_t period, size_t shift, strip_cursor *cursor) {
    const char *next = cursor->window;
    vector sums[FOLD_ROWS] = {0};
    size_t remaining = arguments->depth;
    for (const float *taps = cursor->taps; remaining; taps = skip_taps(type, taps, 2)) {
        UNROLLED for (size_t i = 0; i < 2; i++) {
            const vector tap = load_tap(type, taps, i);
            UNROLLED for (size_t row = 0; row < row_count; row++) {
                sums[row] += tap * load_stored(type, next + row * period * cursor->hop_bytes);
            }
            next += cursor->pitch;
            if (--remaining == 0) {
                break;
            }
        }
    }
    store_rows(row_count, arguments, sums, period, shift, cursor);
}

INLINE void fold_strip_sliding(saw_type type, const saw_fold_arguments *arguments, size_t period,
                               strip_cursor start, saw_prefetch_state *prefetch) {
    const size_t rows_per_phase = arguments->rows.count / period;
    const size_t remainder = arguments->rows.count % period;
    for (size_t phase = 0; phase < saw_min_size(period, arguments->rows.count); phase++) {
        strip_cursor cursor = start;
        size_t remaining = rows_per_phase + (phase < remainder);
        for (; remaining >= FOLD_ROWS; remaining -= FOLD_ROWS) {
            fold_sliding(type, FOLD_ROWS, arguments, period, &cursor, prefetch);
        }
        for (; remaining >= MEDIUM_GROUP_ROWS; remaining -= MEDIUM_GROUP_ROWS) {
            fold_sliding(type, MEDIUM_GROUP_ROWS, arguments, period, &cursor, prefetch);
        }
        for (; MEDIUM_GROUP_ROWS > SMALL_GROUP_ROWS && remaining >= SMALL_GROUP_ROWS;
             remaining -= SMALL_GROUP_ROWS) {
            fold_sliding(type, SMALL_GROUP_ROWS, arguments, period, &cursor, prefetch);
        }
        for (; remaining; remaining--) {
            fold_independent(type, 1, arguments, period, 0, &cursor);
        }
        skip_rows(arguments, &start, 1, arguments->hop);
    }
}

INLINE void fold_strip_independent(saw_type type, const saw_fold_arguments *arguments,
                                   strip_cursor cursor) {
    size_t remaining = arguments->rows.count;
    for (; remaining >= MEDIUM_GROUP_ROWS; remaining -= MEDIUM_GROUP_ROWS) {
        fold_independent(type, MEDIUM_GROUP_ROWS, arguments, 1, arguments->hop, &cursor);
    }
    for (; MEDIUM_GROUP_ROWS > SMALL_GROUP_ROWS && remaining >= SMALL_GROUP_ROWS;
         remaining -= SMALL_GROUP_ROWS) {
        fold_independent(type, SMALL_GROUP_ROWS, arguments, 1, arguments->hop, &cursor);
    }
    for (; remaining; remaining--) {
        fold_independent(type, 1, arguments, 1, arguments->hop, &cursor);
    }
}

// The input of a strip: `gathered` is a copy of its samples, or NULL to read the window.
typedef struct fold_source {
    const char *gathered;
    size_t strip;
} fold_source;

INLINE strip_cursor get_strip_start(saw_type type, const saw_fold_arguments *arguments,
                                    fold_source from, bool is_upper, bool is_second_row) {
    const size_t bytes = type & SAW_COMPONENT_BYTES;
    const size_t strip = from.strip + is_upper * arguments->strip_count / 2;
    const size_t branch = arguments->strip_starts[strip];
    strip_cursor cursor = {arguments->window + branch * bytes,
                           arguments->taps + strip * arguments->strip_tap_floats,
                           (float *)arguments->rows.first,
                           branch,
                           arguments->hop * bytes,
                           arguments->width * bytes};
    if (from.gathered) {
        cursor.window = from.gathered + is_upper * GATHERED_BYTES;
        cursor.hop_bytes = GATHERED_BYTES;
        cursor.pitch = GATHERED_BYTES << arguments->is_half_hop;
    }
    skip_rows(arguments, &cursor, 0, arguments->rotation);
    skip_rows(arguments, &cursor, is_second_row, is_second_row * arguments->hop);
    return cursor;
}

// Folds a strip of the lower half and the matching strip of the upper half, for complete groups of
// 2 * PAIRED_ROWS rows.
INLINE void fold_halves(saw_type type, const saw_fold_arguments *arguments, fold_source from,
                        saw_prefetch_state *prefetch) {
    const size_t group_count = arguments->rows.count / PAIRED_ROWS / 2;
    strip_cursor lower = get_strip_start(type, arguments, from, false, false);
    strip_cursor upper = get_strip_start(type, arguments, from, true, true);
    for (size_t i = 0; i < group_count; i++) {
        fold_paired(type, 1, arguments, &lower, &upper, prefetch);
    }
    lower = get_strip_start(type, arguments, from, false, true);
    upper = get_strip_start(type, arguments, from, true, false);
    for (size_t i = 0; i < group_count; i++) {
        fold_paired(type, 0, arguments, &lower, &upper, prefetch);
    }
}

// If the row stride is a power of two, all samples of a strip map to one cache set and their loads
// are serialised. So GROUP adjacent strips are first copied to a dense buffer, hop by hop.
INLINE void fold_gathered(saw_type type, const saw_fold_arguments *arguments, size_t hop_count,
                          saw_prefetch_state *prefetch) {
    enum { GROUP = GATHERED_BYTES / sizeof(vector) };
    const saw_type float_type = SAW_F32 | (type & SAW_COMPLEX);
    const size_t bytes = type & SAW_COMPONENT_BYTES;
    const size_t strip_count = arguments->strip_count >> arguments->is_half_hop;
    vector gathered[SAW_MAX_GATHERED_HOPS][GROUP];
    for (size_t first = 0; first < strip_count; first += GROUP) {
        const size_t count = saw_min_size(strip_count - first, GROUP);
        const char *starts[GROUP];
        UNROLLED for (size_t i = 0; i < GROUP; i++) {
            starts[i] = arguments->window +
                        arguments->strip_starts[first + saw_min_size(i, count - 1)] * bytes;
        }
        for (size_t hop = 0; hop < hop_count; hop++) {
            UNROLLED for (size_t i = 0; i < GROUP; i++) {
                gathered[hop][i] = load_stored(type, starts[i] + hop * arguments->hop * bytes);
            }
        }
        for (size_t i = 0; i < count; i++) {
            const fold_source from = {(const char *)&gathered[0][i], first + i};
            if (arguments->is_half_hop) {
                fold_halves(float_type, arguments, from, prefetch);
            } else {
                fold_strip_sliding(float_type, arguments, 1,
                                   get_strip_start(type, arguments, from, false, false), prefetch);
            }
        }
    }
}

INLINE void fold_type(saw_type type, saw_fold_arguments *arguments, saw_prefetch_state *prefetch) {
    const size_t period = arguments->width % arguments->hop ? 0 : arguments->width / arguments->hop;
    const size_t row_count =
        arguments->rows.count -
        (arguments->is_half_hop ? arguments->rows.count % (2 * PAIRED_ROWS) : 0);
    const size_t hop_count = row_count - 1 + arguments->depth * period;
    const bool should_gather = arguments->should_gather && row_count >= SMALL_GROUP_ROWS &&
                               hop_count <= SAW_MAX_GATHERED_HOPS;
    if (should_gather) {
        fold_gathered(type, arguments, hop_count, prefetch);
    }
    for (size_t strip = 0; !should_gather && arguments->is_half_hop && row_count &&
                           strip < arguments->strip_count / 2;
         strip++) {
        fold_halves(type, arguments, (fold_source){NULL, strip}, prefetch);
    }
    if (should_gather || arguments->is_half_hop) {
        arguments->window += row_count * arguments->hop * (type & SAW_COMPONENT_BYTES);
        arguments->rows.first += row_count * arguments->rows.stride;
        arguments->rows.count -= row_count;
    }
    for (size_t strip = 0; arguments->rows.count && strip < arguments->strip_count; strip++) {
        const strip_cursor cursor =
            get_strip_start(type, arguments, (fold_source){NULL, strip}, false, false);
        if (period && arguments->rows.count >= period * SMALL_GROUP_ROWS) {
            fold_strip_sliding(type, arguments, period, cursor, prefetch);
        } else {
            fold_strip_independent(type, arguments, cursor);
        }
    }
}

TARGET static void run_fold(const saw_fold_arguments *shared_job,
                            saw_prefetch_state *shared_ahead) {
    // Local copies, which vector stores cannot alias.
    saw_fold_arguments arguments = *shared_job;
    saw_prefetch_state prefetch = *shared_ahead;
    switch (arguments.type) {
#define FOLD_TYPE(type)                                                                            \
    case type:                                                                                     \
        fold_type(type, &arguments, &prefetch);                                                    \
        break;
        SAW_EACH_FOLD_TYPE(FOLD_TYPE)
    default:
        break;
    }
    *shared_ahead = prefetch;
}

#endif
