// The header changes to RF64 at 4 GiB. libsndfile is unsuitable: it keeps a descriptor open for
// each channel's file, and writes the length only after the samples.
#include "blocks/formats/wav/writer.h"

#include "blocks/formats/wav/wav.h"
#include "blocks/util/utc_time.h"

#include <string.h>

enum { MAX_HEADER_BYTES = 512 };
static const uint64_t MAX_RIFF_DATA_BYTES = UINT32_MAX - MAX_HEADER_BYTES;

typedef struct header_buffer {
    uint8_t bytes[MAX_HEADER_BYTES];
    size_t size;
} header_buffer;

int saw_check_wav(const saw_writer *writer) {
    const saw_type component = writer->type & ~SAW_COMPLEX;
    const bool is_8_bit = (component & SAW_COMPONENT_BYTES) == 1;
    if (component & SAW_BIG_ENDIAN || is_8_bit != ((component & SAW_UNSIGNED) != 0)) {
        return saw_fail_param(writer->node, "format", "WAV does not support `format` %s; use %s",
                              saw_format_type(writer->type).text,
                              writer->type & SAW_COMPLEX ? "cu8, cs16, cs32, cf32 or cf64"
                                                         : "u8, s16, s32, f32 or f64");
    }
    if (saw_get_writer_frame_bytes(writer) > UINT16_MAX) {
        return saw_fail_param(writer->node, "path",
                              "WAV does not support %zu channels (a frame is limited to 65535 "
                              "bytes); write SigMF or a directory",
                              writer->channels);
    }
    if (writer->rate < 1 || writer->rate > UINT32_MAX) {
        return saw_fail_param(writer->node, "path",
                              "WAV does not support a rate of %s, only 1 to 2^32 - 1; write SigMF",
                              saw_format_number(writer->rate).text);
    }
    if (fabs(writer->rate - round(writer->rate)) > 1e-6) {
        saw_log(writer->node, SAW_LOG_WARNING,
                "WAV supports only integer rates, so its header specifies %.0f instead of %s",
                round(writer->rate), saw_format_number(writer->rate).text);
    }
    return 0;
}

static void append_uint(header_buffer *header, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++) {
        header->bytes[header->size++] = (uint8_t)(value >> 8 * i);
    }
}

static void append_id(header_buffer *header, const char *id) {
    memcpy(header->bytes + header->size, id, 4);
    header->size += 4;
}

static void append_saturated_uint32(header_buffer *header, uint64_t value) {
    append_uint(header, value < UINT32_MAX ? value : UINT32_MAX, 4);
}

static void append_chunk_header(header_buffer *header, const char *id, uint64_t bytes) {
    append_id(header, id);
    append_saturated_uint32(header, bytes);
}

static void append_fmt(header_buffer *header, const saw_writer *writer, uint64_t frames) {
    const bool is_float = writer->type & SAW_FLOAT;
    const uint64_t rate = (uint64_t)llround(writer->rate);
    append_chunk_header(header, "fmt ", is_float ? 18 : 16);
    append_uint(header, is_float ? SAW_WAV_FLOAT : SAW_WAV_PCM, 2);
    append_uint(header, writer->channels * (writer->type & SAW_COMPLEX ? 2 : 1), 2);
    append_saturated_uint32(header, rate);
    append_saturated_uint32(header, rate * saw_get_writer_frame_bytes(writer));
    append_uint(header, saw_get_writer_frame_bytes(writer), 2);
    append_uint(header, 8 * (writer->type & SAW_COMPONENT_BYTES), 2);
    if (is_float) {
        append_uint(header, 0, 2);
        append_chunk_header(header, "fact", 4);
        append_saturated_uint32(header, frames);
    }
}

static void append_date(header_buffer *header, int64_t time_ns) {
    struct tm date;
    const int milliseconds = saw_convert_time_to_date(time_ns, &date) / 1000000;
    const int fields[] = {date.tm_year + 1900, date.tm_mon + 1, date.tm_wday, date.tm_mday,
                          date.tm_hour,        date.tm_min,     date.tm_sec,  milliseconds};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        append_uint(header, time_ns == SAW_NO_TIME ? 0 : (uint64_t)fields[i], 2);
    }
}

// SDR programs read the centre frequency from this chunk.
static void append_auxi(header_buffer *header, const saw_writer *writer, uint64_t frames) {
    append_chunk_header(header, "auxi", SAW_WAV_AUXI_BYTES);
    const size_t end = header->size + SAW_WAV_AUXI_BYTES;
    append_date(header, writer->time_ns);
    append_date(header, saw_advance_time(writer->time_ns, (int64_t)frames, writer->rate));
    append_saturated_uint32(header, (uint64_t)llround(writer->frequency));
    append_saturated_uint32(header, (uint64_t)llround(writer->rate));
    header->size = end;
}

// A file that cannot exceed the limit gets the basic header, the only one that some programs read.
static bool may_exceed_riff_limit(const saw_writer *writer) {
    return writer->data.is_seekable &&
           writer->max_frames > MAX_RIFF_DATA_BYTES / saw_get_writer_frame_bytes(writer);
}

int saw_write_wav_header(saw_writer *writer, uint64_t frames) {
    const bool is_length_known = frames != SAW_UNKNOWN_LENGTH;
    const uint64_t bytes =
        is_length_known ? frames * saw_get_writer_frame_bytes(writer) : UINT32_MAX;
    const bool is_rf64 = may_exceed_riff_limit(writer) && bytes > MAX_RIFF_DATA_BYTES;
    const size_t ds64_offset = SAW_WAV_MAGIC_BYTES + SAW_WAV_CHUNK_HEADER_BYTES;

    header_buffer header = {.size = SAW_WAV_MAGIC_BYTES};
    if (may_exceed_riff_limit(writer)) {
        append_chunk_header(&header, is_rf64 ? "ds64" : "JUNK", SAW_WAV_DS64_BYTES);
        header.size += SAW_WAV_DS64_BYTES;
    }
    append_fmt(&header, writer, frames);
    if (writer->type & SAW_COMPLEX && writer->channels == 1 && writer->frequency >= 1 &&
        writer->frequency <= UINT32_MAX) {
        append_auxi(&header, writer, is_length_known ? frames : 0);
    }
    if (writer->channels > 1) {
        append_chunk_header(&header, SAW_WAV_CHANNELS_ID, 4);
        append_saturated_uint32(&header, writer->channels);
    }
    append_chunk_header(&header, "data", is_rf64 ? UINT32_MAX : bytes);
    writer->header_bytes = header.size;

    const uint64_t riff_bytes = header.size - SAW_WAV_CHUNK_HEADER_BYTES + bytes + bytes % 2;
    header.size = 0;
    append_chunk_header(&header, is_rf64 ? "RF64" : "RIFF", is_rf64 ? UINT32_MAX : riff_bytes);
    append_id(&header, "WAVE");
    if (is_rf64) {
        header.size = ds64_offset;
        append_uint(&header, riff_bytes, 8);
        append_uint(&header, bytes, 8);
        append_uint(&header, frames, 8);
    }
    return saw_output_write(&writer->data, 0, header.bytes, writer->header_bytes);
}
