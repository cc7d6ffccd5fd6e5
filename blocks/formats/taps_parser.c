#include "blocks/formats/taps_parser.h"

#include <bandsaw/text.h>
#include <glib.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define WHITESPACE " \t"
#define LINE_ENDS "\r\n"
#define PUNCTUATION ",;[](){}\"'"
#define NO_BREAK_SPACE "\xc2\xa0"
#define TYPESET_MINUS "\xe2\x88\x92"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct parser_state {
    const char *cursor;
    saw_cf32 *values;
    saw_taps_parse_result *result;
    size_t line_count;       // lines that contain numbers
    size_t max_column_count; // numbers on the widest line
    size_t widest_line;      // the first line with `max_column_count` numbers
    bool is_list;            // in brackets, line breaks are not significant
} parser_state;

SAW_PRINTF(2) static bool set_error(parser_state *parser, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(parser->result->error_message, sizeof parser->result->error_message, format,
                    arguments);
    va_end(arguments);
    return false;
}

static bool is_one_of(char c, const char *set) {
    return c != '\0' && strchr(set, c);
}

static bool skip_prefix(const char **cursor, const char *token) {
    const bool is_found = strncmp(*cursor, token, strlen(token)) == 0;
    *cursor += is_found ? strlen(token) : 0;
    return is_found;
}

// Placeholders for missing values must not be mistaken for a heading or a comment.
static bool is_missing_value(const char *cursor) {
    static const char *const placeholders[] = {"nan",   "inf",     "n/a",   "#n/a",  "#div/0",
                                               "#num!", "#value!", "#ref!", "#name?"};
    for (size_t i = 0; i < G_N_ELEMENTS(placeholders); i++) {
        if (g_ascii_strncasecmp(cursor, placeholders[i], strlen(placeholders[i])) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_line_end(const char *cursor) {
    if (*cursor == '#') {
        return !is_missing_value(cursor);
    }
    return *cursor == '\0' || is_one_of(*cursor, LINE_ENDS "%") || skip_prefix(&cursor, "//");
}

static bool is_value_end(const char *cursor) {
    // A percent sign directly after a number does not start a comment.
    return *cursor != '%' && (is_line_end(cursor) || is_one_of(*cursor, WHITESPACE PUNCTUATION) ||
                              skip_prefix(&cursor, NO_BREAK_SPACE));
}

// Returns 1, -1, or 0 if there is no sign.
static int scan_sign(const char **cursor) {
    return skip_prefix(cursor, "-") || skip_prefix(cursor, TYPESET_MINUS)
               ? -1
               : skip_prefix(cursor, "+");
}

static bool scan_magnitude(const char **cursor, double *value) {
    if (!is_one_of(**cursor, DIGITS ".") || (**cursor == '0' && is_one_of((*cursor)[1], "xX"))) {
        return false;
    }
    char *end = NULL;
    *value = g_ascii_strtod(*cursor, &end);
    const bool is_found = end != *cursor;
    *cursor = end + is_one_of(*end, "fF");
    return is_found;
}

static bool scan_imaginary_unit(const char **cursor) {
    return skip_prefix(cursor, "j") || skip_prefix(cursor, "i") || skip_prefix(cursor, "J");
}

// Parses "+2j" after a real part. NumPy and MATLAB put whitespace around the sign.
static void scan_imaginary_part(const char **cursor, saw_cf32 *value) {
    const char *lookahead = *cursor + strspn(*cursor, WHITESPACE);
    int sign = scan_sign(&lookahead);
    sign *= skip_prefix(&lookahead, "-") ? -1 : 1; // numpy.savetxt can write "1+-2j"
    lookahead += strspn(lookahead, WHITESPACE);
    double magnitude = 0;
    const bool is_imaginary = is_one_of(lookahead[strspn(lookahead, DIGITS ".eE+-")], "ijJ");
    if (sign && is_imaginary && scan_magnitude(&lookahead, &magnitude) &&
        scan_imaginary_unit(&lookahead)) {
        value->im = (float)(sign * magnitude);
        *cursor = lookahead;
    }
}

static bool scan_value(const char **cursor, saw_cf32 *value) {
    const int sign = scan_sign(cursor) < 0 ? -1 : 1;
    double magnitude = 0;
    if (!scan_magnitude(cursor, &magnitude)) {
        return false;
    }
    const float first = (float)(sign * magnitude);
    if (scan_imaginary_unit(cursor)) {
        *value = saw_complex(0, first);
    } else {
        *value = saw_complex(first, 0);
        scan_imaginary_part(cursor, value);
    }
    return is_value_end(*cursor) && isfinite(value->re) && isfinite(value->im);
}

static bool report_invalid_number(parser_state *parser) {
    int length = 0;
    while (length < 24 && !is_value_end(parser->cursor + length) &&
           (unsigned char)parser->cursor[length] >= ' ') {
        length++;
    }
    return set_error(parser,
                     "\"%.*s\" is not a finite number: write taps as 0.25, -1e-3 or 0.5+0.1j",
                     length, parser->cursor);
}

// The numbers and separators that have been parsed on the current line.
typedef struct line_state {
    size_t count;
    bool in_quotes, has_point, has_semicolon;
    bool has_tight_comma;     // directly before a digit
    bool has_other_separator; // any separator between numbers other than a comma without whitespace
} line_state;

// Advances to the next value or to the end of the line, and validates the separators.
static bool skip_separators(parser_state *parser, line_state *line) {
    const char *separator = parser->cursor;
    size_t separator_count = 0;
    for (;;) {
        if (is_one_of(*parser->cursor, WHITESPACE PUNCTUATION)) {
            if (*parser->cursor == ',' && line->in_quotes) {
                return set_error(parser, "a number in quotes has a comma: write 1234.5 or 0.5");
            }
            separator_count += is_one_of(*parser->cursor, ",;");
            line->in_quotes ^= *parser->cursor == '"';
            parser->is_list |= is_one_of(*parser->cursor, "[{");
            parser->cursor++;
        } else if (!skip_prefix(&parser->cursor, NO_BREAK_SPACE)) {
            break;
        }
    }
    if (is_line_end(parser->cursor)) {
        return true;
    }
    if (separator_count > (line->count > 0) && !parser->is_list) {
        return set_error(parser,
                         "a value is missing before a separator: write 0, or remove the separator");
    }
    if (line->count > 0) {
        line->has_tight_comma |= *separator == ',' && is_one_of(separator[1], DIGITS);
        line->has_other_separator |= *separator != ',' || is_one_of(separator[1], WHITESPACE);
        line->has_semicolon |= *separator == ';';
    }
    return true;
}

static bool parse_value(parser_state *parser, line_state *line, bool follows_parenthesis) {
    if (parser->result->count == SAW_MAX_TEXT_TAPS) {
        return set_error(parser,
                         "a text file can have at most %zu taps: save them as raw .f32 or .cf32",
                         SAW_MAX_TEXT_TAPS);
    }
    const char *end = parser->cursor;
    saw_cf32 value;
    if (!scan_value(&end, &value)) {
        return report_invalid_number(parser);
    }
    if (follows_parenthesis && *end == ')' && !is_one_of(end[-1], "ijJ")) {
        return set_error(parser, "a number in parentheses may be negative: write it with its sign");
    }
    parser->values[parser->result->count++] = value;
    line->count++;
    line->has_point |= memchr(parser->cursor, '.', (size_t)(end - parser->cursor)) != NULL;
    parser->cursor = end;
    return true;
}

static bool parse_line(parser_state *parser) {
    line_state line = {0};
    for (const char *start = parser->cursor;;) {
        if (!skip_separators(parser, &line)) {
            return false;
        }
        if (is_line_end(parser->cursor)) {
            break;
        }
        if (!parse_value(parser, &line, parser->cursor > start && parser->cursor[-1] == '(')) {
            return false;
        }
    }
    const bool mixes_separators =
        line.has_semicolon || (line.has_other_separator && !line.has_point);
    if (line.has_tight_comma && mixes_separators && !parser->is_list) {
        return set_error(parser, "its commas may be decimal commas: write 0.5, not 0,5");
    }
    parser->line_count += line.count > 0;
    if (line.count > parser->max_column_count) {
        parser->max_column_count = line.count;
        parser->widest_line = parser->result->line;
    }
    return true;
}

static void advance_line(parser_state *parser) {
    parser->cursor += strcspn(parser->cursor, LINE_ENDS);
    skip_prefix(&parser->cursor, "\r");
    skip_prefix(&parser->cursor, "\n");
    parser->result->line++;
}

// Skips a heading or the start of an assignment before the first number.
static void skip_heading(parser_state *parser) {
    const char *token = parser->cursor + strspn(parser->cursor, WHITESPACE PUNCTUATION);
    if (!g_ascii_isalpha(*token) || is_missing_value(token)) {
        return;
    }
    const char *end = token + strcspn(token, LINE_ENDS "#%");
    const char *equals = memchr(token, '=', (size_t)(end - token));
    const char *list = equals ? equals : token;
    list += strcspn(list, "[{" LINE_ENDS);
    if (token + strcspn(token, DIGITS LINE_ENDS) >= end && !equals) {
        parser->cursor = end;
    } else if (list < end) {
        parser->cursor = list;
    }
}

static bool parse_lines(parser_state *parser, size_t row_count) {
    for (; *parser->cursor; advance_line(parser)) {
        if (parser->result->count == 0) {
            skip_heading(parser);
        }
        if (!parse_line(parser)) {
            return false;
        }
    }
    if (parser->line_count > 1 && parser->line_count != row_count && parser->max_column_count > 1 &&
        parser->max_column_count <= 3 && !parser->is_list) {
        parser->result->line = parser->widest_line;
        return set_error(parser,
                         "%zu numbers on a line may be an index, real and imaginary parts, or a "
                         "decimal comma: write one tap a line, as 0.5 or 0.5+0.1j",
                         parser->max_column_count);
    }
    return true;
}

// GNU Radio's filter designer writes one setting per line, and the taps on the line "taps,...".
static bool parse_designer_file(parser_state *parser) {
    while (*parser->cursor && !skip_prefix(&parser->cursor, "taps,")) {
        advance_line(parser);
    }
    return parse_line(parser);
}

size_t saw_get_taps_capacity(size_t bytes) {
    return bytes / 2 < SAW_MAX_TEXT_TAPS ? bytes / 2 + 1 : SAW_MAX_TEXT_TAPS;
}

bool saw_parse_taps(const char *text, size_t row_count, saw_cf32 *values,
                    saw_taps_parse_result *result) {
    *result = (saw_taps_parse_result){.line = 1};
    parser_state parser = {text, values, result};
    skip_prefix(&parser.cursor, BYTE_ORDER_MARK);
    const bool is_valid = skip_prefix(&parser.cursor, "restype,fir")
                              ? parse_designer_file(&parser)
                              : parse_lines(&parser, row_count);
    if (is_valid && result->count == 0) {
        result->line = 1;
        return set_error(&parser, "there are no numbers: list at least one tap");
    }
    return is_valid;
}
