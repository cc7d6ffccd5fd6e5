#include "blocks/formats/gnuradio_tags.h"

#include <string.h>

enum { MAGIC = 0x5ff0, VERSION = 1, NS_PER_SECOND = 1000000000 };

// The codes of GNU Radio's serialised polymorphic types. Their contents are big-endian.
enum {
    PMT_TRUE,
    PMT_FALSE,
    PMT_SYMBOL,
    PMT_INT32,
    PMT_DOUBLE,
    PMT_COMPLEX,
    PMT_NULL,
    PMT_PAIR,
    PMT_VECTOR,
    PMT_DICT,
    PMT_UNIFORM_VECTOR,
    PMT_UINT64,
    PMT_TUPLE,
    PMT_INT64,
};

typedef union double_bits {
    double value;
    uint64_t bits;
} double_bits;

static uint8_t *write_big_endian(uint8_t *cursor, uint64_t value, size_t size) {
    while (size--) {
        *cursor++ = (uint8_t)(value >> 8 * size);
    }
    return cursor;
}

static uint8_t *write_little_endian(uint8_t *cursor, uint64_t value, size_t size) {
    return write_big_endian(cursor, __builtin_bswap64(value) >> (64 - 8 * size), size);
}

static uint8_t *write_tag_key(uint8_t *cursor, uint64_t index, const char *key) {
    cursor = write_little_endian(cursor, index, 8);
    *cursor++ = PMT_SYMBOL;
    return mempcpy(write_big_endian(cursor, strlen(key), 2), key, strlen(key));
}

// Ends a tag with a double and an empty source ID.
static uint8_t *write_tag_value(uint8_t *cursor, double value) {
    *cursor++ = PMT_DOUBLE;
    cursor = write_big_endian(cursor, (double_bits){.value = value}.bits, 8);
    *cursor++ = PMT_FALSE;
    return cursor;
}

size_t saw_write_tag_header(uint8_t header[SAW_MAX_TAG_HEADER_BYTES], uint64_t first_index,
                            saw_radio_tags tags) {
    const bool has_time = tags.time_ns >= 0; // the seconds of rx_time are unsigned
    uint8_t *cursor = write_little_endian(header, MAGIC, 2);
    *cursor++ = VERSION;
    cursor = write_little_endian(cursor, first_index, 8);
    cursor = write_little_endian(
        cursor, (unsigned)(has_time + !isnan(tags.rate) + !isnan(tags.frequency)), 8);
    if (has_time) {
        cursor = write_tag_key(cursor, first_index, "rx_time");
        *cursor++ = PMT_TUPLE;
        cursor = write_big_endian(cursor, 2, 4);
        *cursor++ = PMT_UINT64;
        cursor = write_big_endian(cursor, (uint64_t)(tags.time_ns / NS_PER_SECOND), 8);
        cursor = write_tag_value(cursor, (double)(tags.time_ns % NS_PER_SECOND) / NS_PER_SECOND);
    }
    if (!isnan(tags.rate)) {
        cursor = write_tag_value(write_tag_key(cursor, first_index, "rx_rate"), tags.rate);
    }
    if (!isnan(tags.frequency)) {
        cursor = write_tag_value(write_tag_key(cursor, first_index, "rx_freq"), tags.frequency);
    }
    return (size_t)(cursor - header);
}

static void skip_uniform_vector(saw_byte_reader *reader) {
    static const uint8_t element_bytes[] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16};
    const uint64_t subtype = saw_read_big_endian(reader, 1);
    const uint64_t count = saw_read_big_endian(reader, 4);
    saw_read_bytes(reader, saw_read_big_endian(reader, 1));
    saw_read_bytes(reader,
                   subtype < sizeof element_bytes ? count * element_bytes[subtype] : UINT64_MAX);
}

// Counts the pending values instead of recursing, so that deep nesting cannot overflow the stack.
static void skip_value(saw_byte_reader *reader) {
    static const uint8_t body_bytes[] = {
        [PMT_INT32] = 4, [PMT_DOUBLE] = 8, [PMT_COMPLEX] = 16, [PMT_UINT64] = 8, [PMT_INT64] = 8};
    for (uint64_t pending_count = 1; pending_count && !reader->has_overrun; pending_count--) {
        const uint64_t code = saw_read_big_endian(reader, 1);
        if (code == PMT_SYMBOL) {
            saw_read_bytes(reader, saw_read_big_endian(reader, 2));
        } else if (code == PMT_PAIR || code == PMT_DICT) {
            pending_count += 2;
        } else if (code == PMT_VECTOR || code == PMT_TUPLE) {
            pending_count += saw_read_big_endian(reader, 4);
        } else if (code == PMT_UNIFORM_VECTOR) {
            skip_uniform_vector(reader);
        } else {
            saw_read_bytes(reader, code < sizeof body_bytes ? body_bytes[code] : UINT64_MAX);
        }
    }
}

typedef struct stream_tag {
    uint64_t index;
    saw_byte_reader key, value;
} stream_tag;

static stream_tag read_tag(saw_byte_reader *reader) {
    stream_tag entry = {.index = saw_read_little_endian(reader, 8)};
    entry.key = *reader;
    skip_value(reader);
    entry.value = *reader;
    skip_value(reader);
    skip_value(reader); // the source ID
    return entry;
}

bool saw_split_tag_header(saw_bytes frame, uint64_t *first_index, saw_bytes *tags,
                          saw_bytes *samples) {
    saw_byte_reader reader = {frame};
    if (saw_read_little_endian(&reader, 2) != MAGIC || saw_read_big_endian(&reader, 1) != VERSION) {
        return false;
    }
    const uint64_t index = saw_read_little_endian(&reader, 8);
    uint64_t count = saw_read_little_endian(&reader, 8);
    const saw_bytes body = reader.remaining;
    for (; count && !reader.has_overrun; count--) {
        read_tag(&reader);
    }
    if (reader.has_overrun || index > INT64_MAX) {
        return false;
    }
    *first_index = index;
    *tags = (saw_bytes){body.data, body.size - reader.remaining.size};
    *samples = reader.remaining;
    return true;
}

static bool is_symbol(saw_byte_reader reader, const char *name) {
    if (saw_read_big_endian(&reader, 1) != PMT_SYMBOL) {
        return false;
    }
    const saw_bytes symbol = saw_read_bytes(&reader, saw_read_big_endian(&reader, 2));
    return symbol.size == strlen(name) && !memcmp(symbol.data, name, symbol.size);
}

// Python flowgraphs may write integers. Returns NaN for anything but a finite number.
static double read_number(saw_byte_reader *reader) {
    const uint64_t code = saw_read_big_endian(reader, 1);
    const double_bits body = {.bits = saw_read_big_endian(reader, code == PMT_INT32 ? 4 : 8)};
    switch (code) {
    case PMT_INT32:
        return (int32_t)body.bits;
    case PMT_INT64:
        return (double)(int64_t)body.bits;
    case PMT_UINT64:
        return (double)body.bits;
    default:
        return code == PMT_DOUBLE && isfinite(body.value) ? body.value : NAN;
    }
}

static int64_t read_time(saw_byte_reader *reader) {
    if (saw_read_big_endian(reader, 1) != PMT_TUPLE || saw_read_big_endian(reader, 4) != 2) {
        return SAW_NO_TIME;
    }
    const double seconds = read_number(reader), fraction = read_number(reader);
    if (!(seconds >= 0 && fraction >= 0 && seconds + fraction < 9e9)) {
        return SAW_NO_TIME;
    }
    return (int64_t)seconds * NS_PER_SECOND + llround(fraction * NS_PER_SECOND);
}

static bool read_radio_tag(stream_tag entry, saw_radio_tags *tags) {
    if (is_symbol(entry.key, "rx_rate")) {
        tags->rate = read_number(&entry.value);
    } else if (is_symbol(entry.key, "rx_freq")) {
        tags->frequency = read_number(&entry.value);
    } else if (is_symbol(entry.key, "rx_time")) {
        tags->time_ns = read_time(&entry.value);
    } else {
        return false;
    }
    return true;
}

saw_radio_tags saw_read_radio_tags(saw_bytes *tags, uint64_t index, uint64_t *next_index) {
    saw_radio_tags current = SAW_NO_RADIO_TAGS, ignored;
    *next_index = UINT64_MAX;
    for (saw_byte_reader reader = {*tags}; reader.remaining.size; *tags = reader.remaining) {
        const stream_tag entry = read_tag(&reader);
        if (entry.index <= index) {
            read_radio_tag(entry, &current);
        } else if (read_radio_tag(entry, &ignored)) {
            *next_index = entry.index;
            break;
        }
    }
    return current;
}
