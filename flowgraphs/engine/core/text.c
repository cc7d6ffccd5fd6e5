#include <bandsaw/text.h>

#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define DIGITS "0123456789"
#define WHITESPACE " \t\r\n"
#define MAX_EXPONENT 100000

static const char *skip_sign(const char *text) {
    return text + (*text == '+' || *text == '-');
}

// A decimal number in a text. strtod alone would also accept hexadecimal, "inf", and the first dot
// of "1..2".
typedef struct decimal {
    const char *start, *mantissa_end, *end;
    int64_t exponent;
} decimal;

static bool scan_decimal(const char *text, decimal *number) {
    text += strspn(text, WHITESPACE);
    const char *digits = skip_sign(text);
    const char *end = digits + strspn(digits, DIGITS);
    if (end[0] == '.' && end[1] != '.') {
        end += 1 + strspn(end + 1, DIGITS);
    }
    *number = (decimal){text, end, end, 0};
    if ((*end == 'e' || *end == 'E') && g_ascii_isdigit(*skip_sign(end + 1))) {
        const int64_t exponent = g_ascii_strtoll(end + 1, (char **)&number->end, 10);
        number->exponent = CLAMP(exponent, -MAX_EXPONENT, MAX_EXPONENT);
    }
    return end != digits && (end != digits + 1 || *digits != '.');
}

// Returns `number` times 10^`exponent` with one rounding, so that 446.00625M is an integer.
static double convert_decimal(decimal number, int exponent) {
    g_autofree char *text = g_strdup_printf("%.*se%ld", (int)(number.mantissa_end - number.start),
                                            number.start, number.exponent + exponent);
    return g_ascii_strtod(text, NULL);
}

// Returns the end of `unit` if `text` starts with it, in any letter case; otherwise NULL.
static const char *skip_unit(const char *text, const char *unit) {
    return g_ascii_strncasecmp(text, unit, strlen(unit)) == 0 ? text + strlen(unit) : NULL;
}

static bool is_end_of_text(const char *text) {
    return text && text[strspn(text, WHITESPACE)] == '\0';
}

const char *saw_scan_number(const char *text, double *value) {
    static const char prefixes[] = "kmg";
    static const char *const units[] = {"hz", "sps", "s/s", ""};
    decimal number;
    if (!scan_decimal(text, &number)) {
        return NULL;
    }
    const char *suffix = number.end + (*number.end == ' ');
    const char *prefix = *suffix ? strchr(prefixes, g_ascii_tolower(*suffix)) : NULL;
    const char *end = NULL;
    for (size_t i = 0; !end; i++) {
        end = skip_unit(suffix + (prefix != NULL), units[i]);
    }
    *value = convert_decimal(number, prefix ? 3 * (int)(prefix - prefixes + 1) : 0);
    return !isfinite(*value) ? NULL : end == suffix ? number.end : end;
}

bool saw_parse_number(const char *text, double *value) {
    return is_end_of_text(saw_scan_number(text, value));
}

bool saw_parse_ratio(const char *text, double *value) {
    const char *end = saw_scan_number(text, value);
    double denominator = 1;
    if (!end || *end != '/') {
        return is_end_of_text(end);
    }
    return saw_parse_number(end + 1, &denominator) && isfinite(*value /= denominator);
}

bool saw_parse_seconds(const char *text, double *seconds) {
    static const struct {
        const char *name;
        int exponent, factor;
    } units[] = {{"", 0, 1},         {"s", 0, 1},    {"ms", -3, 1}, {"us", -6, 1},
                 {"\u00b5s", -6, 1}, {"min", 0, 60}, {"h", 0, 3600}};
    decimal number;
    const bool is_number = scan_decimal(text, &number);
    for (size_t i = 0; is_number && i < G_N_ELEMENTS(units); i++) {
        if (is_end_of_text(skip_unit(number.end + (*number.end == ' '), units[i].name))) {
            *seconds = convert_decimal(number, units[i].exponent) * units[i].factor;
            return isfinite(*seconds);
        }
    }
    return false;
}

saw_label saw_format_number(double value) {
    static const char *const prefixes[] = {"", "k", "M", "G"};
    size_t prefix = 0;
    double factor = 1;
    while (prefix < 3 && fabs(value) >= factor * 1000) {
        prefix++;
        factor *= 1000;
    }
    saw_label label;
    g_ascii_formatd(label.text, sizeof label.text, "%.13g", value / factor + 0.0);
    g_strlcat(label.text, prefixes[prefix], sizeof label.text);
    return label;
}

saw_label saw_format_time(int64_t time_ns) {
    const int64_t remainder = time_ns % 1000000000;
    const time_t seconds = time_ns / 1000000000 - (remainder < 0);
    const int fraction = (int)(remainder < 0 ? remainder + 1000000000 : remainder);
    const bool is_microseconds = fraction % 1000 == 0;
    struct tm date;
    saw_label label;
    const size_t length =
        strftime(label.text, sizeof label.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &date));
    g_snprintf(label.text + length, sizeof label.text - length, ".%0*dZ", is_microseconds ? 6 : 9,
               is_microseconds ? fraction / 1000 : fraction);
    return label;
}

static saw_label format_type(saw_type type, const char *real_prefix, char signed_letter,
                             const char *little_endian) {
    const int bytes = type & SAW_COMPONENT_BYTES;
    const int integer_letter = type & SAW_SIGNED ? signed_letter : 'u';
    const char *order = type & SAW_BIG_ENDIAN ? "_be" : little_endian;
    saw_label label = {"packets"};
    if (type != SAW_PACKETS) {
        snprintf(label.text, sizeof label.text, "%s%c%d%s", type & SAW_COMPLEX ? "c" : real_prefix,
                 type & SAW_FLOAT ? 'f' : integer_letter, 8 * bytes, bytes > 1 ? order : "");
    }
    return label;
}

saw_label saw_format_type(saw_type type) {
    return format_type(type, "", 's', "");
}

saw_label saw_format_sigmf_type(saw_type type) {
    return format_type(type, "r", 'i', "_le");
}

static bool has_name(saw_type type, const char *name) {
    return g_ascii_strcasecmp(name, saw_format_type(type).text) == 0 ||
           g_ascii_strcasecmp(name, saw_format_sigmf_type(type).text) == 0 ||
           g_ascii_strcasecmp(name, format_type(type, "r", 'i', "").text) == 0;
}

saw_type saw_parse_type(const char *name) {
    static const saw_type components[] = {
        SAW_F32,          SAW_S16,        SAW_S8,           SAW_U8,
        SAW_UNSIGNED | 2, SAW_SIGNED | 4, SAW_UNSIGNED | 4, SAW_FLOAT | 8,
    };
    static const saw_type forms[] = {0, SAW_COMPLEX, SAW_BIG_ENDIAN, SAW_COMPLEX | SAW_BIG_ENDIAN};
    for (size_t form = 0; form < G_N_ELEMENTS(forms); form++) {
        for (size_t i = 0; i < G_N_ELEMENTS(components); i++) {
            if (has_name(components[i] | forms[form], name)) {
                return components[i] | forms[form];
            }
        }
    }
    return SAW_NO_TYPE;
}
