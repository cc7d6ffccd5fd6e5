// Times as nanoseconds since 1970 UTC, which covers the years 1678 to 2261.
#ifndef BANDSAW_UTIL_UTC_TIME_H
#define BANDSAW_UTIL_UTC_TIME_H

#include <bandsaw/text.h>
#include <internal/clock.h>

// These return SAW_NO_TIME for a time that is malformed, unknown or out of range.
int64_t saw_convert_date_to_time(struct tm date);
int64_t saw_parse_time(const char *rfc3339);

// Returns the nanoseconds within the second.
int saw_convert_time_to_date(int64_t time_ns, struct tm *date);

#endif
