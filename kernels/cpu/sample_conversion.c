#include "kernels/cpu/sample_conversion.h"

#include "kernels/portable/sample_codec.h"
#include <bandsaw/stage.h>

// Each component type has its own loop, in which the codec reduces to a few instructions.
#define EACH_COMPONENT(X)                                                                          \
    X(SAW_S8)                                                                                      \
    X(SAW_U8)                                                                                      \
    EACH_WIDE_COMPONENT(X, 0)                                                                      \
    EACH_WIDE_COMPONENT(X, SAW_BIG_ENDIAN)
#define EACH_WIDE_COMPONENT(X, order)                                                              \
    X(SAW_SIGNED | 2 | (order))                                                                    \
    X(SAW_UNSIGNED | 2 | (order))                                                                  \
    X(SAW_SIGNED | 4 | (order))                                                                    \
    X(SAW_UNSIGNED | 4 | (order))                                                                  \
    X(SAW_FLOAT | 4 | (order))                                                                     \
    X(SAW_FLOAT | 8 | (order))

typedef uint16_t __attribute__((may_alias)) aliasing_uint16;
typedef uint32_t __attribute__((may_alias)) aliasing_uint32;
typedef uint64_t __attribute__((may_alias)) aliasing_uint64;

SAW_INLINE float read_component(saw_type type, const void *stored, size_t index) {
    switch (type & SAW_COMPONENT_BYTES) {
    case 1:
        return saw_decode(type, ((const uint8_t *)stored)[index]);
    case 2:
        return saw_decode(type, ((const aliasing_uint16 *)stored)[index]);
    case 4:
        return saw_decode(type, ((const aliasing_uint32 *)stored)[index]);
    default:
        return saw_decode(type, ((const aliasing_uint64 *)stored)[index]);
    }
}

// Returns 1 if the value was clipped.
SAW_INLINE uint32_t write_component(saw_type type, void *stored, size_t index, float value) {
    uint32_t clipped_count = 0;
    const uint64_t bits = saw_encode(type, value, &clipped_count);
    switch (type & SAW_COMPONENT_BYTES) {
    case 1:
        ((uint8_t *)stored)[index] = (uint8_t)bits;
        break;
    case 2:
        ((aliasing_uint16 *)stored)[index] = (uint16_t)bits;
        break;
    case 4:
        ((aliasing_uint32 *)stored)[index] = (uint32_t)bits;
        break;
    default:
        ((aliasing_uint64 *)stored)[index] = bits;
    }
    return clipped_count;
}

// Decodes `count` components. With `widens_to_complex`, each is followed by a zero imaginary part.
SAW_INLINE void decode_components(saw_type type, bool widens_to_complex, const void *stored,
                                  float *to, size_t count) {
    if (!widens_to_complex) {
        SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
            to[i] = read_component(type, stored, i);
        }
        return;
    }
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        to[2 * i] = read_component(type, stored, i);
        to[2 * i + 1] = 0;
    }
}

SAW_INLINE size_t encode_components(saw_type type, bool is_complex, const float *from, void *stored,
                                    size_t count) {
    uint32_t clipped_count = 0;
    if (is_complex) {
        SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
            clipped_count += write_component(type, stored, 2 * i, from[2 * i]) |
                             write_component(type, stored, 2 * i + 1, from[2 * i + 1]);
        }
        return clipped_count;
    }
    SAW_INDEPENDENT for (size_t i = 0; i < count; i++) {
        clipped_count += write_component(type, stored, i, from[2 * i]);
    }
    return clipped_count;
}

// Clears SAW_BIG_ENDIAN for single-byte components.
static saw_type get_component_type(saw_type type) {
    return type & ~SAW_COMPLEX & ((type & SAW_COMPONENT_BYTES) == 1 ? ~SAW_BIG_ENDIAN : ~0);
}

SAW_VECTORISED static void dispatch_decode(saw_type type, bool widens_to_complex,
                                           const void *stored, float *to, size_t count) {
    switch (get_component_type(type)) {
#define DECODE(component)                                                                          \
    case component:                                                                                \
        decode_components(component, widens_to_complex, stored, to, count);                        \
        break;
        EACH_COMPONENT(DECODE)
    default:
        break;
    }
}

SAW_VECTORISED static size_t dispatch_encode(saw_type type, const float *from, void *stored,
                                             size_t count) {
    switch (get_component_type(type)) {
#define ENCODE(component)                                                                          \
    case component:                                                                                \
        return encode_components(component, type & SAW_COMPLEX, from, stored, count);
        EACH_COMPONENT(ENCODE)
    default:
        return 0;
    }
}

void saw_decode_samples(saw_type type, const void *stored, saw_type output_type, void *samples,
                        size_t count) {
    const bool widens_to_complex = output_type & ~type & SAW_COMPLEX;
    dispatch_decode(type, widens_to_complex, stored, samples,
                    type & SAW_COMPLEX ? 2 * count : count);
}

size_t saw_encode_samples(saw_type type, const saw_cf32 *samples, void *stored, size_t count) {
    return dispatch_encode(type, (const float *)samples, stored, count);
}
