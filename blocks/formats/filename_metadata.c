#include "blocks/formats/filename_metadata.h"

#include "blocks/util/utc_time.h"

#include <ctype.h>
#include <string.h>

#define DIGITS "0123456789"

const char *saw_get_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *saw_get_extension(const char *path) {
    const char *dot = strrchr(saw_get_base_name(path), '.');
    return dot ? dot + 1 : "";
}

bool saw_is_one_of(const char *token, const char *alternatives) {
    while (*alternatives) {
        const size_t length = strcspn(alternatives, "|");
        if (strlen(token) == length && !strncasecmp(token, alternatives, length)) {
            return true;
        }
        alternatives += length + (alternatives[length] == '|');
    }
    return false;
}

saw_file_kind saw_infer_file_kind(const char *path) {
    static const char *const extensions[] = {
        [SAW_FILE_WAV] = "wav|wave|rf64",
        [SAW_FILE_SIGMF] = "sigmf-meta|sigmf-data",
        [SAW_FILE_ARCHIVE] = "sigmf|tar|tgz|gz|xz|bz2|zst|zip",
        [SAW_FILE_COLLECTION] = "sigmf-collection",
    };
    for (saw_file_kind kind = SAW_FILE_WAV; kind <= SAW_FILE_COLLECTION; kind++) {
        if (saw_is_one_of(saw_get_extension(path), extensions[kind])) {
            return kind;
        }
    }
    return SAW_FILE_RAW;
}

saw_type saw_infer_sample_type(const char *path) {
    // URH's "complexNN" counts the bits of both components.
    static const struct {
        const char *extensions;
        saw_type type;
    } aliases[] = {
        {"uc8|complex16u", SAW_CU8},       {"sc8|c8|complex16s", SAW_CS8},
        {"sc16|c16|complex32s", SAW_CS16}, {"complex32u", SAW_COMPLEX | SAW_UNSIGNED | 2},
        {"fc32|cfile|complex", SAW_CF32},  {"fc64", SAW_COMPLEX | SAW_FLOAT | 8},
    };
    for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++) {
        if (saw_is_one_of(saw_get_extension(path), aliases[i].extensions)) {
            return aliases[i].type;
        }
    }
    const char *name = saw_get_base_name(path);
    if (strcasestr(name, "gqrx_") && strcasestr(name, "_fc") &&
        saw_is_one_of(saw_get_extension(name), "raw")) {
        return SAW_CF32;
    }
    return saw_parse_type(saw_get_extension(path));
}

char *saw_build_sigmf_path(saw_node *node, const char *path, const char *suffix) {
    char *sibling = saw_format_string(node, "%s", path);
    if (!sibling) {
        return NULL;
    }
    char *end = sibling + strlen(sibling) - strlen(suffix);
    for (; *end; end++, suffix++) {
        *end = (char)(isupper((unsigned char)*end) ? toupper(*suffix) : *suffix);
    }
    return sibling;
}

static void merge_value(saw_filename_value *number, double value, bool is_ambiguous) {
    number->is_ambiguous |= is_ambiguous || (!isnan(number->value) && number->value != value);
    number->value = value;
}

// Parses `token`, which starts with a digit, if it is a number with a unit in the syntax of
// rtl_433. Returns the length of the token.
static size_t parse_token(const char *token, bool follows_separator,
                          saw_filename_metadata *metadata) {
    size_t digit_count = strspn(token, DIGITS);
    if (token[digit_count] == '.' && isdigit((unsigned char)token[digit_count + 1])) {
        digit_count += 1 + strspn(token + digit_count + 1, DIGITS);
    }
    size_t length = digit_count;
    while (isalnum((unsigned char)token[length])) {
        length++;
    }
    char text[40] = "";
    double value = 0;
    if (length >= sizeof text || !saw_parse_number(memcpy(text, token, length), &value)) {
        return length;
    }
    if (saw_is_one_of(text + digit_count, "M|Hz|kHz|MHz|GHz")) {
        merge_value(&metadata->frequency, value, follows_separator);
    } else if (saw_is_one_of(text + digit_count, "k|sps|ksps|Msps|Gsps") && value > 0) {
        merge_value(&metadata->rate, value, follows_separator);
    }
    return length;
}

static void parse_tokens(const char *name, saw_filename_metadata *metadata) {
    for (size_t i = 0; name[i];) {
        if (!isdigit((unsigned char)name[i]) || (i && isalnum((unsigned char)name[i - 1]))) {
            i++;
            continue;
        }
        const bool follows_separator =
            i >= 2 && strchr(".,", name[i - 1]) && isdigit((unsigned char)name[i - 2]);
        i += parse_token(name + i, follows_separator, metadata);
    }
}

// Parses PROGRAM_YYYYMMDD_HHMMSS in `name`. Returns the text after it, or NULL.
static const char *parse_program_date(const char *name, const char *program, int64_t *time_ns) {
    const char *start = strcasestr(name, program);
    struct tm date = {0};
    const char *suffix = start ? strptime(start + strlen(program), "_%Y%m%d_%H%M%S", &date) : NULL;
    if (suffix) {
        *time_ns = saw_convert_date_to_time(date);
    }
    return suffix;
}

static void parse_gqrx_name(const char *name, saw_filename_metadata *metadata) {
    const char *suffix = parse_program_date(name, "gqrx", &metadata->time_ns);
    double frequency = 0, rate = 0;
    if (!suffix || *suffix != '_' || !(suffix = saw_scan_number(suffix + 1, &frequency))) {
        return;
    }
    metadata->has_known_pattern = true;
    metadata->frequency = (saw_filename_value){frequency};
    if (*suffix == '_' && saw_scan_number(suffix + 1, &rate) && rate > 0) {
        metadata->rate = (saw_filename_value){rate};
    } else {
        metadata->is_audio = true;
    }
}

saw_filename_metadata saw_parse_filename(const char *path) {
    const char *name = saw_get_base_name(path);
    saw_filename_metadata metadata = {.rate = {NAN}, .frequency = {NAN}, .time_ns = SAW_NO_TIME};
    parse_tokens(name, &metadata);

    int64_t local_time = 0; // hackrf_transfer writes a Z after local time
    metadata.has_known_pattern = parse_program_date(name, "SDRSharp", &metadata.time_ns) ||
                                 parse_program_date(name, "HDSDR", &metadata.time_ns) ||
                                 parse_program_date(name, "SDRuno", &metadata.time_ns) ||
                                 parse_program_date(name, "HackRF", &local_time) ||
                                 strcasestr(name, "baseband_");
    metadata.is_audio = strcasestr(name, "Hz_AF.") ||
                        (!strncasecmp(name, "audio_", strlen("audio_")) && strcasestr(name, "Hz_"));
    parse_gqrx_name(name, &metadata);
    return metadata;
}
