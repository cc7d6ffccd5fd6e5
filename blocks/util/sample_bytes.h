// Byte-level operations on samples.
#ifndef BANDSAW_UTIL_SAMPLE_BYTES_H
#define BANDSAW_UTIL_SAMPLE_BYTES_H

#include <bandsaw/sample.h>

// Writes the value 0, which unsigned types encode as half their range.
void saw_fill_zero_samples(void *data, saw_type type, size_t sample_count);

// Widens `count` 24-bit components to 32 bits of the same byte order. `packed` may overlap
// `unpacked` if it starts at least `count` bytes after it.
void saw_unpack_24_bits(uint8_t *unpacked, const uint8_t *packed, size_t count, bool is_big_endian);

#endif
