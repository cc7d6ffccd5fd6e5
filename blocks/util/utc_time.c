#include "blocks/util/utc_time.h"

#include <ctype.h>
#include <string.h>

static const int64_t NS_PER_SECOND = 1000000000;

static int64_t round_if_in_range(long double time_ns) {
    return fabsl(time_ns) < 9.2e18L ? llroundl(time_ns) : SAW_NO_TIME;
}

int64_t saw_convert_date_to_time(struct tm date) {
    struct tm midnight = {.tm_year = date.tm_year, .tm_mon = date.tm_mon, .tm_mday = date.tm_mday};
    (void)timegm(&midnight);
    if (midnight.tm_mday != date.tm_mday) { // such as 30 February
        return SAW_NO_TIME;
    }
    return round_if_in_range((long double)timegm(&date) * NS_PER_SECOND);
}

// Parses "Z", "+02:00" or "-0500" as an offset from UTC.
static bool parse_zone(const char *text, long *seconds) {
    struct tm zone = {0};
    const char *end = strptime(strcmp(text, "z") ? text : "Z", "%z", &zone);
    *seconds = zone.tm_gmtoff;
    return end && !*end;
}

int64_t saw_parse_time(const char *rfc3339) {
    struct tm date = {0};
    const char *text = strptime(rfc3339, "%Y-%m-%d", &date);
    if (!text || !*text || !strchr("Tt ", *text)) {
        return SAW_NO_TIME;
    }
    text = strptime(text + 1, "%H:%M:%S", &date);
    if (!text) {
        return SAW_NO_TIME;
    }
    int64_t fraction_ns = 0;
    if (*text == '.') {
        for (int64_t unit = NS_PER_SECOND / 10; isdigit((unsigned char)*++text); unit /= 10) {
            fraction_ns += (*text - '0') * unit;
        }
    }
    long utc_offset = 0;
    const int64_t local_ns = saw_convert_date_to_time(date);
    if (local_ns == SAW_NO_TIME || !parse_zone(text, &utc_offset)) {
        return SAW_NO_TIME;
    }
    return local_ns + fraction_ns - utc_offset * NS_PER_SECOND;
}

int saw_convert_time_to_date(int64_t time_ns, struct tm *date) {
    const int64_t remainder = time_ns % NS_PER_SECOND;
    const time_t seconds = time_ns / NS_PER_SECOND - (remainder < 0);
    gmtime_r(&seconds, date);
    return (int)(remainder < 0 ? remainder + NS_PER_SECOND : remainder);
}
