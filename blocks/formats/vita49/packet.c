#include "blocks/formats/vita49/packet.h"

#include <endian.h>
#include <string.h>

enum { DATA_WITHOUT_ID = 0, DATA = 1, CONTEXT = 4, LAST_TYPE = 7 };
enum { DIFI_DATA_HEADER = 0x18 }; // first byte: stream ID, class ID, no trailer
enum { FIXED_POINT = 0x00, SINGLE_PRECISION = 0x0e };

// Bits of the first context indicator word, whose fields follow from the highest bit down.
enum {
    FIRST_FIELD = 30,
    RF_FREQUENCY = 27,
    RF_OFFSET = 26,
    SAMPLE_RATE = 21,
    STATE = 16,
    PAYLOAD_FORMAT = 15,
    TWO_WORD_FIELDS =
        1 << 29 | 1 << 28 | 1 << 27 | 1 << 26 | 1 << 25 | 1 << 21 | 1 << 20 | 1 << 17 | 1 << 15,
    MORE_INDICATORS = 1 << 1 | 1 << 2 | 1 << 3,
    FIELD_ATTRIBUTES = 1 << 7,
    SAMPLE_LOSS = 1 << 12,
};

static const int64_t nanoseconds_per_second = 1000000000, picoseconds_per_second = 1000000000000;
// GPS time starts on 6 January 1980 and has run 18 s ahead of UTC since 2017.
static const int64_t gps_to_utc_seconds = 315964800 - 18;

static unsigned extract_bits(uint64_t word, int lowest_bit, int bit_count) {
    return (unsigned)(word >> lowest_bit) & ((1U << bit_count) - 1);
}

static double decode_hertz(uint64_t field) {
    return ldexp((double)(int64_t)field, -20);
}

// gr-difi writes 16-bit components in host byte order, and is identified by its nonstandard
// packing field size: that of a whole complex sample, or 8 bits before October 2022.
static const struct {
    uint32_t word;
    saw_vita_format format;
} gr_difi_formats[] = {
    {0xa00003c7, {8}},
    {0xa00007cf, {16, .is_little_endian = true}},
    {0xa00001cf, {16, .is_little_endian = true}},
};

static void read_payload_format(uint64_t field, saw_vita_packet *packet) {
    const uint32_t word = (uint32_t)(field >> 32);
    for (size_t i = 0; i < sizeof gr_difi_formats / sizeof *gr_difi_formats; i++) {
        if (field == (uint64_t)gr_difi_formats[i].word << 32) {
            packet->format = gr_difi_formats[i].format;
            return;
        }
    }
    const unsigned sample_type = extract_bits(word, 29, 2), item_format = extract_bits(word, 24, 5);
    const unsigned bits = extract_bits(word, 0, 6) + 1, field_bits = extract_bits(word, 6, 6) + 1;
    const bool is_packed = field_bits == bits && (extract_bits(word, 31, 1) || 32 % bits == 0);
    const bool has_tags_or_repeats = extract_bits(word, 16, 8) || (uint32_t)field;
    const bool is_item_supported = item_format == FIXED_POINT
                                       ? bits >= 4 && bits <= 16
                                       : item_format == SINGLE_PRECISION && bits == 32;
    if (is_packed && !has_tags_or_repeats && is_item_supported && sample_type <= 1) {
        packet->format = (saw_vita_format){bits, sample_type == 0};
    } else {
        packet->unsupported_format = word;
    }
}

static const char *read_context(saw_byte_reader *reader, saw_vita_packet *packet) {
    const uint64_t indicators = saw_read_big_endian(reader, 4);
    if (indicators & FIELD_ATTRIBUTES) {
        return "context field attributes are not supported";
    }
    saw_read_bytes(reader, 4 * (uint64_t)__builtin_popcountll(indicators & MORE_INDICATORS));
    for (int bit = FIRST_FIELD; bit >= PAYLOAD_FORMAT; bit--) {
        if (!extract_bits(indicators, bit, 1)) {
            continue;
        }
        const uint64_t field =
            saw_read_big_endian(reader, extract_bits(TWO_WORD_FIELDS, bit, 1) ? 8 : 4);
        if (bit == RF_FREQUENCY) {
            packet->frequency = decode_hertz(field);
        } else if (bit == RF_OFFSET) {
            packet->frequency += decode_hertz(field);
        } else if (bit == SAMPLE_RATE) {
            packet->rate = decode_hertz(field);
        } else if (bit == STATE) {
            packet->has_sample_loss = field & SAMPLE_LOSS;
        } else if (bit == PAYLOAD_FORMAT) {
            read_payload_format(field, packet);
        }
    }
    if (reader->has_overrun) {
        return "the context fields are truncated";
    }
    return packet->rate <= 0 || packet->rate > 1e12 ? "the sample rate is not in (0, 1e12]" : NULL;
}

static const char *read_data(saw_bytes rest, size_t trailer_size, unsigned padding_bits,
                             saw_vita_packet *packet) {
    if (8 * rest.size < 8 * trailer_size + padding_bits) {
        return "the payload is shorter than its trailer and padding";
    }
    packet->payload = (saw_bytes){rest.data, rest.size - trailer_size};
    packet->payload_bits = 8 * packet->payload.size - padding_bits;
    return NULL;
}

const char *saw_parse_vita_packet(saw_bytes datagram, saw_vita_packet *packet) {
    saw_byte_reader reader = {datagram};
    const uint64_t header = saw_read_big_endian(&reader, 4);
    const unsigned type = extract_bits(header, 28, 4);
    *packet =
        (saw_vita_packet){.count = extract_bits(header, 16, 4), .rate = NAN, .frequency = NAN};
    if (type > LAST_TYPE || reader.has_overrun) {
        return "the header is truncated or has an invalid packet type";
    }
    // gr-difi does not pad an odd number of 8-bit samples, and rounds the size field down.
    const size_t declared_size = 4 * (size_t)extract_bits(header, 0, 16);
    const bool is_unpadded = header >> 24 == DIFI_DATA_HEADER && datagram.size == declared_size + 2;
    if (datagram.size != declared_size && !is_unpadded) {
        return "the header's packet size differs from the datagram size";
    }
    if (type > DATA && type != CONTEXT) {
        return NULL;
    }
    packet->kind = type == CONTEXT ? SAW_VITA_CONTEXT : SAW_VITA_DATA;
    packet->stream_id = (uint32_t)saw_read_big_endian(&reader, type == DATA_WITHOUT_ID ? 0 : 4);
    const uint64_t class_id = saw_read_big_endian(&reader, extract_bits(header, 27, 1) ? 8 : 0);
    saw_vita_timestamp *timestamp = &packet->timestamp;
    timestamp->epoch = extract_bits(header, 22, 2);
    timestamp->unit = extract_bits(header, 20, 2);
    timestamp->seconds = (uint32_t)saw_read_big_endian(&reader, timestamp->epoch ? 4 : 0);
    timestamp->fraction = saw_read_big_endian(&reader, timestamp->unit ? 8 : 0);
    if (reader.has_overrun) {
        return "the packet is shorter than its header fields";
    }
    if (type == CONTEXT) {
        return read_context(&reader, packet);
    }
    if (timestamp->epoch && timestamp->unit == SAW_VITA_PICOSECONDS &&
        timestamp->fraction >= (uint64_t)picoseconds_per_second) {
        return "the fractional timestamp is 1e12 picoseconds or more";
    }
    return read_data(reader.remaining, extract_bits(header, 26, 1) ? 4 : 0,
                     extract_bits(class_id, 59, 5), packet);
}

double saw_vita_get_interval(saw_vita_timestamp start, saw_vita_timestamp end, double rate) {
    if (!end.unit || end.unit != start.unit || end.epoch != start.epoch) {
        return NAN;
    }
    const double fraction = (double)(int64_t)(end.fraction - start.fraction);
    const double seconds = (double)end.seconds - start.seconds;
    if (end.unit == SAW_VITA_PICOSECONDS) {
        return (seconds + fraction / (double)picoseconds_per_second) * rate;
    }
    return end.unit == SAW_VITA_SAMPLES ? seconds * rate + fraction : fraction;
}

int64_t saw_vita_get_time_ns(saw_vita_timestamp timestamp, double rate) {
    const double fraction_ns =
        timestamp.unit == SAW_VITA_PICOSECONDS ? (double)timestamp.fraction / 1000
        : timestamp.unit == SAW_VITA_SAMPLES   ? (double)timestamp.fraction / rate * 1e9
                                               : INFINITY;
    if (!timestamp.epoch || fraction_ns > 1e9) {
        return SAW_NO_TIME;
    }
    return (timestamp.seconds + (timestamp.epoch == SAW_VITA_GPS ? gps_to_utc_seconds : 0)) *
               nanoseconds_per_second +
           llround(fraction_ns);
}

saw_type saw_vita_get_sample_type(saw_vita_format format) {
    return (format.bits <= 8    ? SAW_S8
            : format.bits <= 16 ? SAW_S16
                                : SAW_F32) |
           (format.is_real ? 0 : SAW_COMPLEX);
}

size_t saw_vita_get_sample_count(const saw_vita_packet *packet, saw_vita_format format) {
    return packet->payload_bits / format.bits / (format.is_real ? 1 : 2);
}

// Returns the component at bit `offset` of `payload`, left-aligned in 16 bits.
static uint16_t read_component(saw_bytes payload, size_t offset, unsigned bits) {
    uint32_t window = 0;
    for (size_t index = offset / 8; index < offset / 8 + 3; index++) {
        window = window << 8 | (index < payload.size ? payload.data[index] : 0);
    }
    return (uint16_t)((window >> (8 - offset % 8)) & (0xffffU << (16 - bits)));
}

void saw_vita_unpack_samples(const saw_vita_packet *packet, saw_vita_format format, size_t first,
                             size_t count, void *output) {
    const size_t components_per_sample = format.is_real ? 1 : 2,
                 component_count = count * components_per_sample;
    const size_t offset = first * components_per_sample * format.bits;
    const saw_bytes payload = packet->payload;
    const uint8_t *restrict input = payload.data + offset / 8;
    uint8_t *restrict bytes = output;
    if (format.bits == 8 || (format.is_little_endian && format.bits % 16 == 0)) {
        memcpy(bytes, input, component_count * (format.bits / 8));
    } else if (format.bits == 16) {
        for (size_t i = 0; i < component_count; i++) {
            uint16_t stored;
            memcpy(&stored, input + 2 * i, 2);
            ((uint16_t *)bytes)[i] = be16toh(stored);
        }
    } else if (format.bits == 32) {
        for (size_t i = 0; i < component_count; i++) {
            uint32_t stored;
            memcpy(&stored, input + 4 * i, 4);
            ((uint32_t *)bytes)[i] = be32toh(stored);
        }
    } else {
        for (size_t i = 0; i < component_count; i++) {
            const uint16_t value = read_component(payload, offset + i * format.bits, format.bits);
            if (format.bits < 8) {
                bytes[i] = (uint8_t)(value >> 8);
            } else {
                ((uint16_t *)bytes)[i] = value;
            }
        }
    }
}
