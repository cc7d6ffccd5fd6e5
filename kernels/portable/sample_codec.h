// Converts between stored components and floats, on both devices. Call with a constant `type`.
// Integers are scaled as in the SigMF library: an unsigned value is offset by half its range, and
// every value is divided by half its range.
#ifndef BANDSAW_KERNELS_PORTABLE_SAMPLE_CODEC_H
#define BANDSAW_KERNELS_PORTABLE_SAMPLE_CODEC_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

SAW_INLINE uint64_t saw_convert_byte_order(saw_type type, uint64_t bits) {
    if (!(type & SAW_BIG_ENDIAN)) {
        return bits;
    }
    uint64_t swapped = 0;
    for (int byte = 0; byte < (type & SAW_COMPONENT_BYTES); byte++) {
        swapped = swapped << 8 | (bits >> 8 * byte & 0xff);
    }
    return swapped;
}

typedef union saw_bits {
    uint32_t word;
    uint64_t double_word;
    float single;
    double double_value;
} saw_bits;

// `stored` holds the component in its low bytes, and zeros above.
SAW_INLINE float saw_decode(saw_type type, uint64_t stored) {
    const int width = 8 * (type & SAW_COMPONENT_BYTES);
    saw_bits bits;
    if (width == 64) {
        bits.double_word = saw_convert_byte_order(type, stored);
        return (float)bits.double_value;
    }
    bits.word = (uint32_t)saw_convert_byte_order(type, stored);
    if (type & SAW_FLOAT) {
        return bits.single;
    }
    const uint32_t half_range = 1U << (width - 1);
    if (width == 32) {
        return (float)(int32_t)(bits.word ^ (type & SAW_UNSIGNED ? half_range : 0)) /
               (float)half_range;
    }
    // Integer conversion is slow on a GPU. Inserting the integer into the mantissa of a float whose
    // unit in the last place is 1 / half_range needs only one subtraction.
    const uint32_t exponent_bits = (uint32_t)(127 + 24 - width) << 23;
    bits.word ^= exponent_bits | (type & SAW_SIGNED ? half_range : 0);
    return bits.single - ((float)(1U << (24 - width)) + 1);
}

// Rounds to the nearest integer. An out-of-range value saturates and NaN becomes 0; both increment
// `clipped_count`.
SAW_INLINE uint64_t saw_encode(saw_type type, float value, uint32_t *clipped_count) {
    const int width = 8 * (type & SAW_COMPONENT_BYTES);
    saw_bits bits;
    if (width == 64) {
        bits.double_value = value;
        return saw_convert_byte_order(type, bits.double_word);
    }
    if (type & SAW_FLOAT) {
        bits.single = value;
        return saw_convert_byte_order(type, bits.word);
    }
    const uint32_t half_range = 1U << (width - 1);
    const float max_value = width == 32 ? 2147483520.F : (float)(half_range - 1);
    const float rounded = rintf(value * (float)half_range);
    float clamped = rounded == rounded ? rounded : 0;
    clamped = clamped > max_value ? max_value : clamped;
    clamped = clamped < -(float)half_range ? -(float)half_range : clamped;
    *clipped_count += clamped != rounded;
    const uint32_t word = (uint32_t)(int32_t)clamped + (type & SAW_UNSIGNED ? half_range : 0);
    return saw_convert_byte_order(type, word & (2 * half_range - 1));
}

#endif
