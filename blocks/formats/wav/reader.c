// libsndfile is unsuitable: it reports no data offset, and reads no samples beyond a length that is
// 0, stale or has wrapped around.
#include "blocks/formats/wav/reader.h"

#include "blocks/util/utc_time.h"

#include <internal/integer.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_CHUNKS = 1024, MAX_BODY_BYTES = 8192, ID3V1_BYTES = 128 };
// Programs that write to a pipe specify at least this length if the actual one is unknown.
static const uint64_t PLACEHOLDER_LENGTH = 0x7ff00000;

typedef struct wav_file {
    saw_recording *recording;
    bool is_big_endian;
    uint64_t riff_end;
    bool has_ds64;
    uint64_t data_offset, data_bytes;
    unsigned tag, channels, rate, frame_bytes, bits; // of the fmt chunk
    unsigned component_bytes;
    unsigned declared_channels; // of the chunk SAW_WAV_CHANNELS_ID, or 0
    double frequency;           // of the auxi chunk, or 0
    int64_t time_ns;
} wav_file;

typedef struct chunk_header {
    char id[5];
    uint64_t body, bytes;
} chunk_header;

bool saw_is_wav(const uint8_t magic[SAW_WAV_MAGIC_BYTES]) {
    return (!memcmp(magic, "RIFF", 4) || !memcmp(magic, "RIFX", 4) || !memcmp(magic, "RF64", 4) ||
            !memcmp(magic, "BW64", 4)) &&
           !memcmp(magic + 8, "WAVE", 4);
}

static uint64_t read_uint(const wav_file *wav, const uint8_t *bytes, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) {
        value = value << 8 | bytes[wav->is_big_endian ? i : count - 1 - i];
    }
    return value;
}

static uint64_t get_padded_end(uint64_t body, uint64_t bytes) {
    return body + bytes + bytes % 2;
}

// Returns 1 if a chunk starts at `offset`, 0 if not, and -1 on error.
static int read_chunk_header(const wav_file *wav, uint64_t offset, chunk_header *header) {
    uint8_t bytes[SAW_WAV_CHUNK_HEADER_BYTES] = {0};
    const int64_t read_bytes = saw_input_read(&wav->recording->data, offset, bytes, sizeof bytes);
    *header = (chunk_header){.body = offset + sizeof bytes, .bytes = read_uint(wav, bytes + 4, 4)};
    memcpy(header->id, bytes, 4);
    for (int i = 0; i < 4; i++) {
        if (bytes[i] < ' ' || bytes[i] > '~') {
            return read_bytes < 0 ? -1 : 0;
        }
    }
    return read_bytes < 0 ? -1 : read_bytes == sizeof bytes;
}

static void read_fmt(wav_file *wav, const uint8_t *body) {
    wav->tag = (unsigned)read_uint(wav, body, 2);
    wav->channels = (unsigned)read_uint(wav, body + 2, 2);
    wav->rate = (unsigned)read_uint(wav, body + 4, 4);
    wav->frame_bytes = (unsigned)read_uint(wav, body + 12, 2);
    wav->component_bytes = wav->channels ? wav->frame_bytes / wav->channels : 0;
    wav->bits = (unsigned)read_uint(wav, body + 14, 2);
    if (wav->tag == SAW_WAV_EXTENSIBLE) {
        wav->tag = (unsigned)read_uint(wav, body + 24, 4);
    }
}

static double parse_xml_attribute(const char *xml, const char *name) {
    const char *match = strstr(xml, name);
    double value = 0;
    return match && match[strlen(name)] && saw_scan_number(match + strlen(name) + 1, &value) ? value
                                                                                             : 0;
}

// SDR Console writes XML, in UTF-16 or 8 bits; other programs write a binary record that starts
// with a year. Its time is ignored, since some programs use UTC and others local time.
static void read_auxi(wav_file *wav, const uint8_t *body, size_t bytes) {
    char text[MAX_BODY_BYTES + 1] = "";
    for (size_t i = 0, length = 0; i < bytes; i++) {
        if (body[i] && body[i] < 0x80) {
            text[length++] = (char)body[i];
        }
    }
    if (text[0] != '<' || text[1] < '?') {
        wav->frequency = (double)read_uint(wav, body + SAW_WAV_AUXI_FREQUENCY_OFFSET, 4);
        return;
    }
    wav->frequency = parse_xml_attribute(text, "RadioCenterFreq=");
    const double seconds = parse_xml_attribute(text, "UTCSeconds=");
    if (seconds > 0 && seconds < 9e9) {
        wav->time_ns = saw_advance_time(0, (int64_t)seconds, 1);
    }
}

static int read_chunk(wav_file *wav, const chunk_header *header) {
    if (!saw_is_one_of(header->id, "fmt |ds64|auxi|" SAW_WAV_CHANNELS_ID)) {
        return 0;
    }
    uint8_t body[MAX_BODY_BYTES] = {0};
    const size_t bytes = saw_min_size(header->bytes, sizeof body);
    if (saw_input_read(&wav->recording->data, header->body, body, bytes) < 0) {
        return -1;
    }
    if (!strcmp(header->id, "auxi")) {
        read_auxi(wav, body, bytes);
    } else if (!strcmp(header->id, SAW_WAV_CHANNELS_ID)) {
        wav->declared_channels = (unsigned)read_uint(wav, body, 4);
    } else if (!strcmp(header->id, "fmt ") && !wav->channels) {
        read_fmt(wav, body);
    } else if (!strcmp(header->id, "ds64") && !wav->data_offset) {
        wav->has_ds64 = true;
        wav->riff_end = read_uint(wav, body, 8) % SAW_MAX_POSITION + SAW_WAV_CHUNK_HEADER_BYTES;
        wav->data_bytes = saw_min_size(read_uint(wav, body + 8, 8), SAW_MAX_POSITION);
    }
    return 0;
}

// Reads chunks from `offset` up to the data chunk or the end. Returns 1 at the data chunk.
static int read_chunks(wav_file *wav, uint64_t offset, chunk_header *last) {
    for (int count = 0; count < MAX_CHUNKS; count++) {
        const int status = read_chunk_header(wav, offset, last);
        if (status <= 0 || !strcmp(last->id, "data")) {
            return status;
        }
        if (read_chunk(wav, last)) {
            return -1;
        }
        offset = get_padded_end(last->body, last->bytes);
    }
    return 0;
}

// Returns 1 if only chunks or an ID3 tag follow `offset`, 0 if samples may, and -1 on error.
static int has_only_chunks_from(const wav_file *wav, uint64_t offset) {
    const uint64_t size = wav->recording->data.size;
    for (int count = 0; count < MAX_CHUNKS; count++) {
        if (offset == size || offset == size + 1 ||
            (count && (offset == wav->riff_end || offset == wav->riff_end + 1))) {
            return 1;
        }
        chunk_header next;
        const int status = read_chunk_header(wav, offset, &next);
        const bool is_tag = (!strncmp(next.id, "TAG", 3) && size - offset == ID3V1_BYTES) ||
                            !strcmp(next.id, "ID3\3") || !strcmp(next.id, "ID3\4");
        if (status <= 0 || is_tag) {
            return status < 0 ? -1 : is_tag;
        }
        offset = get_padded_end(next.body, next.bytes);
    }
    return 0;
}

// Returns 1 if the samples can end after `bytes`. Some writers omit the pad byte.
static int can_end_after(const wav_file *wav, uint64_t bytes) {
    const int status = has_only_chunks_from(wav, get_padded_end(wav->data_offset, bytes));
    return status || bytes % 2 == 0 ? status : has_only_chunks_from(wav, wav->data_offset + bytes);
}

// Sets `data_bytes` to the actual length of the samples.
static int resolve_file_length(wav_file *wav) {
    const saw_file_input *data = &wav->recording->data;
    const uint64_t declared_bytes = wav->data_bytes, actual_bytes = data->size - wav->data_offset;
    const uint64_t wrapped_bytes =
        actual_bytes >= declared_bytes ? (actual_bytes - declared_bytes) >> 32 << 32 : 0;
    for (uint64_t bytes = declared_bytes; bytes <= actual_bytes; bytes += wrapped_bytes) {
        const int status = can_end_after(wav, bytes);
        if (status) {
            chunk_header last;
            wav->data_bytes = bytes;
            return status < 0 ||
                           read_chunks(wav, get_padded_end(wav->data_offset, bytes), &last) < 0
                       ? -1
                       : 0;
        }
        if (!wrapped_bytes) {
            break;
        }
    }
    wav->data_bytes = actual_bytes;
    saw_log(data->node, SAW_LOG_WARNING,
            "%s is %s: its header declares %" PRIu64 " bytes of samples; reading the %" PRIu64
            " that are present",
            data->name,
            declared_bytes > actual_bytes && declared_bytes != UINT32_MAX ? "truncated"
                                                                          : "not finalised",
            declared_bytes, actual_bytes);
    return 0;
}

// A pipe is read to its end, unless the header declares chunks after the samples.
static void resolve_pipe_length(wav_file *wav) {
    const bool is_length_known =
        wav->data_bytes && (wav->has_ds64 || wav->data_bytes < PLACEHOLDER_LENGTH);
    wav->recording->declared_bytes = is_length_known ? wav->data_offset + wav->data_bytes : 0;
    if (!is_length_known || wav->riff_end <= wav->data_offset + wav->data_bytes) {
        wav->data_bytes = SAW_UNKNOWN_LENGTH;
    }
}

static int check_fmt(const wav_file *wav) {
    const saw_recording *recording = wav->recording;
    if (!wav->channels) {
        return SAW_REJECT(recording,
                          "the WAV header is damaged: no fmt chunk specifies the channels");
    }
    if (wav->tag != SAW_WAV_PCM && wav->tag != SAW_WAV_FLOAT) {
        return SAW_REJECT(
            recording, "WAV encoding 0x%x is neither PCM nor float; convert it with sox", wav->tag);
    }
    const unsigned bytes = wav->component_bytes;
    const bool is_supported = wav->tag == SAW_WAV_FLOAT
                                  ? wav->bits == 8 * bytes && (bytes == 4 || bytes == 8)
                                  : bytes >= 1 && bytes <= 4 && bytes == (wav->bits + 7) / 8;
    if (!recording->type && (!is_supported || wav->frame_bytes != bytes * wav->channels)) {
        return SAW_REJECT(recording,
                          "the WAV header specifies %u channels of %u bits in frames of %u bytes, "
                          "which is not supported; set `format` to override it",
                          wav->channels, wav->bits, wav->frame_bytes);
    }
    return 0;
}

static int choose_type(const wav_file *wav, bool is_audio) {
    saw_recording *recording = wav->recording;
    if (recording->type) {
        const size_t component_count = recording->type & SAW_COMPLEX ? 2 : 1;
        if (!recording->channels) {
            recording->channels =
                wav->channels % component_count ? 1 : wav->channels / component_count;
        }
        return 0;
    }
    if (!recording->channels) {
        const unsigned default_channels = wav->channels == 2 && !is_audio ? 1 : wav->channels;
        recording->channels = wav->declared_channels ? wav->declared_channels : default_channels;
    }
    if (wav->channels != recording->channels && wav->channels != 2 * recording->channels) {
        return saw_fail_param(
            recording->node, "channels",
            "%s has %u WAV channels, but `channels` requires %zu real channels or %zu I/Q pairs",
            recording->data.name, wav->channels, recording->channels, recording->channels);
    }
    const int bytes = (int)wav->component_bytes;
    const int kind = wav->tag == SAW_WAV_FLOAT ? SAW_FLOAT : bytes == 1 ? SAW_UNSIGNED : SAW_SIGNED;
    recording->is_packed = bytes == 3;
    recording->type = kind | (recording->is_packed ? 4 : bytes) |
                      (wav->channels != recording->channels ? SAW_COMPLEX : 0) |
                      (wav->is_big_endian && bytes > 1 ? SAW_BIG_ENDIAN : 0);
    return 0;
}

static int choose_frequency(const wav_file *wav, const saw_filename_metadata *metadata) {
    saw_recording *recording = wav->recording;
    const double filename_frequency = metadata->frequency.value;
    if (!isnan(recording->frequency) || metadata->is_audio) {
        return 0;
    }
    // A binary auxi chunk has only 32 bits for it.
    if (wav->frequency > 0 && (wav->frequency > UINT32_MAX || !(filename_frequency > UINT32_MAX))) {
        recording->frequency = wav->frequency;
        return 0;
    }
    // In "take-44100Hz.wav" or "tone_1kHz.wav", the number is not a centre frequency.
    if (metadata->has_known_pattern ||
        (filename_frequency >= 1e6 && filename_frequency != wav->rate)) {
        return saw_apply_filename_value(recording, metadata->frequency, "freq",
                                        &recording->frequency);
    }
    return 0;
}

int saw_read_wav(saw_recording *recording, const uint8_t magic[SAW_WAV_MAGIC_BYTES]) {
    const saw_filename_metadata metadata = saw_parse_filename(recording->data.name);
    wav_file wav = {recording, .is_big_endian = magic[3] == 'X', .time_ns = metadata.time_ns};
    wav.riff_end = read_uint(&wav, magic + 4, 4) + SAW_WAV_CHUNK_HEADER_BYTES;
    recording->container = "WAV";

    chunk_header data;
    const int status = read_chunks(&wav, SAW_WAV_MAGIC_BYTES, &data);
    if (status <= 0) {
        return status
                   ? -1
                   : SAW_REJECT(recording,
                                "the WAV header is truncated or damaged: there is no data chunk");
    }
    wav.data_offset = data.body;
    if (!wav.has_ds64 || data.bytes != UINT32_MAX) {
        wav.data_bytes = data.bytes;
    }
    if (!recording->data.is_seekable) {
        resolve_pipe_length(&wav);
    } else if (resolve_file_length(&wav)) {
        return -1;
    }
    if (check_fmt(&wav) || choose_type(&wav, metadata.is_audio) ||
        choose_frequency(&wav, &metadata)) {
        return -1;
    }
    recording->rate = recording->rate > 0 ? recording->rate : wav.rate;
    return saw_set_single_capture(recording, wav.data_offset, wav.data_bytes, wav.time_ns);
}
