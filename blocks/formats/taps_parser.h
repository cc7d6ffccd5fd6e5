// Parses numbers in the text formats of NumPy, MATLAB, GNU Radio's filter designer and
// spreadsheets.
#ifndef BANDSAW_FORMATS_TAPS_PARSER_H
#define BANDSAW_FORMATS_TAPS_PARSER_H

#include <bandsaw/sample.h>

#define SAW_MAX_TEXT_TAPS ((size_t)1 << 21)

typedef struct saw_taps_parse_result {
    size_t count;
    size_t line;             // of the error, from 1
    char error_message[200]; // the error message
} saw_taps_parse_result;

// Returns the maximum number of values that saw_parse_taps stores for a text of length `bytes`.
size_t saw_get_taps_capacity(size_t bytes);

// Returns false on an error. A table of 2 or 3 columns is rejected as ambiguous unless it has
// `row_count` lines.
bool saw_parse_taps(const char *text, size_t row_count, saw_cf32 *values,
                    saw_taps_parse_result *result);

#endif
