// Bounds-checked reading of untrusted bytes.
#ifndef BANDSAW_UTIL_BYTE_READER_H
#define BANDSAW_UTIL_BYTE_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct saw_bytes {
    const uint8_t *data;
    size_t size;
} saw_bytes;

// A read past the end returns no bytes and sets `overrun`, so one final check is sufficient.
typedef struct saw_byte_reader {
    saw_bytes remaining;
    bool has_overrun;
} saw_byte_reader;

static inline saw_bytes saw_read_bytes(saw_byte_reader *reader, uint64_t count) {
    if (count > reader->remaining.size) {
        reader->has_overrun = true;
        reader->remaining.size = 0;
    }
    if (reader->remaining.size == 0) {
        return reader->remaining;
    }
    const saw_bytes bytes = {reader->remaining.data, count};
    reader->remaining = (saw_bytes){bytes.data + count, reader->remaining.size - count};
    return bytes;
}

static inline uint64_t saw_read_big_endian(saw_byte_reader *reader, size_t count) {
    const saw_bytes bytes = saw_read_bytes(reader, count);
    uint64_t value = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        value = value << 8 | bytes.data[i];
    }
    return value;
}

// `count` is 1 to 8.
static inline uint64_t saw_read_little_endian(saw_byte_reader *reader, size_t count) {
    return __builtin_bswap64(saw_read_big_endian(reader, count)) >> (64 - 8 * count);
}

#endif
