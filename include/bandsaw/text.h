// Parses and formats numbers, times and sample types, independently of the locale.
#ifndef BANDSAW_TEXT_H
#define BANDSAW_TEXT_H

#include <bandsaw/api.h>
#include <bandsaw/sample.h>

SAW_BEGIN_DECLARATIONS

// Reads a finite number such as 12.5k, 2.4Msps, 446.1 MHz or 2.4e6. Returns its end, or NULL if
// `text` does not start with a number. A following ".." is not consumed.
SAW_API const char *saw_scan_number(const char *text, double *value);
// Likewise, but only whitespace may follow.
SAW_API bool saw_parse_number(const char *text, double *value);
// Likewise, or the quotient of two numbers, such as 32/27.
SAW_API bool saw_parse_ratio(const char *text, double *value);
// Reads a plain number of seconds, or one with the unit us, ms, s, min or h.
SAW_API bool saw_parse_seconds(const char *text, double *seconds);

// Reads cu8, cs8, cs16, cf32, s16, f32 and the like, and SigMF's datatype names, in any letter
// case. Returns SAW_NO_TYPE for anything else.
SAW_API saw_type saw_parse_type(const char *name);

// A short string that is returned by value: printf("%s", saw_format_type(type).text).
typedef struct saw_label {
    char text[32];
} saw_label;

SAW_API saw_label saw_format_type(saw_type type);       // "cs16"
SAW_API saw_label saw_format_sigmf_type(saw_type type); // "ci16_le"
SAW_API saw_label saw_format_number(double value);  // "446.00625M", which saw_parse_number reads
SAW_API saw_label saw_format_time(int64_t time_ns); // "2024-05-01T12:00:00.250000Z"

SAW_END_DECLARATIONS

#endif
