#include "blocks/formats/zmq_wire.h"

#include "blocks/util/json_limits.h"

#include <glib.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

// Sufficient for the frequencies of 2^20 channels.
enum { MAX_JSON_BYTES = 24 << 20, MAX_JSON_VALUES = (1 << 20) + 1024 };

// Members that are written only when true.
static const struct {
    const char *name;
    size_t offset;
} flags[] = {
    {"relative", offsetof(saw_wire_header, is_relative)},
    {"estimated", offsetof(saw_wire_header, is_estimated)},
    {"lossless", offsetof(saw_wire_header, is_lossless)},
    {"gated", offsetof(saw_wire_header, is_gated)},
    {"audio", offsetof(saw_wire_header, is_audio)},
    {"aborted", offsetof(saw_wire_header, is_aborted)},
};

// Uses sprintf, since a JSON library would cost more than sending the message.
size_t saw_write_wire_header(char *text, const saw_wire_header *header, const char *frequencies) {
    char rate[G_ASCII_DTOSTR_BUF_SIZE], frequency[G_ASCII_DTOSTR_BUF_SIZE];
    char *cursor = text + sprintf(text,
                                  "{\"v\":1,\"datatype\":\"%s\",\"sample_rate\":%s,"
                                  "\"frequency\":%s,\"sample_start\":%" PRIu64,
                                  saw_format_sigmf_type(header->type).text,
                                  g_ascii_dtostr(rate, sizeof rate, header->rate),
                                  g_ascii_dtostr(frequency, sizeof frequency, header->frequency),
                                  header->start);
    if (header->time_ns != SAW_NO_TIME) {
        cursor += sprintf(cursor, ",\"time_ns\":%" PRId64, header->time_ns);
    }
    cursor = stpcpy(cursor, header->is_end ? ",\"end\":true" : ",\"end\":false");
    if (header->topic_count > 1) {
        cursor += sprintf(cursor, ",\"topics\":%zu", header->topic_count);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        if (*(const bool *)((const char *)header + flags[i].offset)) {
            cursor += sprintf(cursor, ",\"%s\":true", flags[i].name);
        }
    }
    if (frequencies) {
        cursor += sprintf(cursor, ",\"channels\":%zu,\"frequencies\":", header->channel_count);
        cursor = stpcpy(cursor, frequencies);
    }
    return (size_t)(stpcpy(cursor, "}") - text);
}

static json_t *load_json(saw_bytes text) {
    if (text.size == 0 || text.size > MAX_JSON_BYTES ||
        *saw_find_exceeded_json_limit((const char *)text.data, text.size, MAX_JSON_VALUES).text) {
        return NULL;
    }
    return json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, NULL);
}

// Senders in other languages write null for unknown values.
static void remove_nulls(json_t *root) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(root, next, key, value) {
        if (json_is_null(value)) {
            json_object_del(root, key);
        }
    }
}

static const char *read_header(json_t *root, saw_wire_header *header) {
    if (json_number_value(json_object_get(root, "v")) != 1) {
        return "the header's version v is not 1";
    }
    const char *datatype;
    json_int_t start, time_ns = SAW_NO_TIME, channels = 0, topic_count = 0;
    int is_end = 0;
    remove_nulls(root);
    if (json_unpack(root, "{s:s s:F s?F s:I s?I s?I s?I s?b}", "datatype", &datatype, "sample_rate",
                    &header->rate, "frequency", &header->frequency, "sample_start", &start,
                    "time_ns", &time_ns, "channels", &channels, "topics", &topic_count, "end",
                    &is_end)) {
        return "the header lacks datatype, sample_rate or sample_start, or has a mistyped field";
    }
    const saw_type type = saw_parse_type(datatype);
    if (type == SAW_NO_TYPE) {
        return "the header's datatype is unknown";
    }
    if (header->rate <= 0 || header->rate > 1e12 || fabs(header->frequency) > 1e15 || start < 0 ||
        topic_count < 0 || channels < 0 || channels > (json_int_t)SAW_MAX_WIDTH) {
        return "the header's sample_rate, frequency, sample_start, topics or channels is out of "
               "range";
    }
    header->type = type;
    header->start = (uint64_t)start;
    header->time_ns = time_ns;
    header->channel_count = (size_t)channels;
    header->topic_count = (size_t)topic_count;
    header->is_end = is_end;
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        *(bool *)((char *)header + flags[i].offset) =
            json_is_true(json_object_get(root, flags[i].name));
    }
    return NULL;
}

const char *saw_parse_wire_message(const saw_bytes *frames, size_t frame_count,
                                   saw_wire_message *message) {
    *message =
        (saw_wire_message){.header = {.rate = NAN, .frequency = NAN, .time_ns = SAW_NO_TIME}};
    if (frame_count < 1 || frame_count > SAW_MAX_WIRE_FRAMES) {
        return "the message has more than 3 frames";
    }
    if (frame_count > 1) {
        message->topic = frames[0];
    }
    message->samples = frames[frame_count - 1];
    if (frame_count < SAW_MAX_WIRE_FRAMES) {
        const bool has_tags = saw_split_tag_header(message->samples, &message->header.start,
                                                   &message->tags, &message->samples);
        message->wire = has_tags ? SAW_WIRE_GNURADIO_TAGS : SAW_WIRE_GNURADIO;
        return NULL;
    }
    message->json = frames[1];
    json_t *root = load_json(message->json);
    const char *error = json_is_object(root)
                            ? read_header(root, &message->header)
                            : "the second frame is not a JSON object, or exceeds the JSON limits";
    json_decref(root);
    return error;
}

bool saw_parse_wire_frequencies(const saw_wire_message *message, double *frequencies) {
    json_t *root = load_json(message->json);
    const json_t *list = json_object_get(root, "frequencies");
    bool is_valid = json_array_size(list) == message->header.channel_count;
    for (size_t column = 0; is_valid && column < message->header.channel_count; column++) {
        const json_t *entry = json_array_get(list, column);
        frequencies[column] = json_number_value(entry);
        is_valid = json_is_number(entry) && fabs(frequencies[column]) <= 1e15;
    }
    json_decref(root);
    return is_valid;
}
