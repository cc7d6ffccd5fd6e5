#include "blocks/util/sample_bytes.h"

#include <bandsaw/stage.h>
#include <string.h>

typedef uint8_t bytes32 __attribute__((vector_size(32)));
typedef uint32_t words8 __attribute__((vector_size(32)));

void saw_fill_zero_samples(void *data, saw_type type, size_t sample_count) {
    const size_t bytes = sample_count * saw_sample_bytes(type),
                 component_bytes = type & SAW_COMPONENT_BYTES;
    memset(data, 0, bytes);
    if (type & SAW_UNSIGNED) {
        for (size_t i = type & SAW_BIG_ENDIAN ? 0 : component_bytes - 1; i < bytes;
             i += component_bytes) {
            ((uint8_t *)data)[i] = 0x80;
        }
    }
}

#define INDICES_4(first) (first), (first) + 1, (first) + 2, (first) + 2
#define INDICES_16(first)                                                                          \
    INDICES_4(first), INDICES_4((first) + 3), INDICES_4((first) + 6), INDICES_4((first) + 9)

SAW_VECTORISED static void unpack_components(uint8_t *unpacked, const uint8_t *packed, size_t count,
                                             int shift) {
    size_t i = 0;
    for (; i + 11 <= count; i += 8) { // each load takes 32 bytes, of which 24 are used
        words8 words;
        memcpy(&words, packed + 3 * i, sizeof words);
        const bytes32 halves =
            (bytes32)__builtin_shufflevector(words, words, 0, 1, 2, 3, 3, 4, 5, 6);
        words = (words8)__builtin_shufflevector(halves, halves, INDICES_16(0), INDICES_16(16));
        words = (words & 0xffffff) << shift;
        memcpy(unpacked + 4 * i, &words, sizeof words);
    }
    for (; i < count; i++) {
        uint32_t word = 0;
        memcpy(&word, packed + 3 * i, 3);
        word <<= shift;
        memcpy(unpacked + 4 * i, &word, sizeof word);
    }
}

void saw_unpack_24_bits(uint8_t *unpacked, const uint8_t *packed, size_t count,
                        bool is_big_endian) {
    unpack_components(unpacked, packed, count, is_big_endian ? 0 : 8);
}
