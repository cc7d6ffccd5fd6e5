// Arithmetic on counts of frames, samples and bytes.
#ifndef BANDSAW_INTERNAL_INTEGER_H
#define BANDSAW_INTERNAL_INTEGER_H

#include <stddef.h>
#include <stdint.h>

static inline size_t saw_min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t saw_max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t saw_divide_round_up(size_t count, size_t divisor) {
    return (count + divisor - 1) / divisor;
}

static inline size_t saw_round_up(size_t count, size_t multiple) {
    return saw_divide_round_up(count, multiple) * multiple;
}

// ceil(value * numerator / denominator), which saturates instead of overflowing.
static inline uint64_t saw_rescale_up(uint64_t value, uint64_t numerator, uint64_t denominator) {
    const unsigned __int128 exact =
        ((unsigned __int128)value * numerator + denominator - 1) / denominator;
    return exact < UINT64_MAX ? (uint64_t)exact : UINT64_MAX;
}

static inline uint64_t saw_gcd(uint64_t a, uint64_t b) {
    while (b) {
        const uint64_t remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}

#endif
