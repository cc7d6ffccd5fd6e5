#include "blocks/util/channel_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DECIMAL_COUNT = 6 };

// Prints integers only, so that the caller's locale cannot change the decimal point.
saw_label saw_format_channel_name(saw_channel_naming naming, double frequency, size_t column) {
    const double scale = pow(10, naming.decimal_count);
    double integer_part = floor(fabs(frequency));
    double fraction = round((fabs(frequency) - integer_part) * scale);
    if (fraction == scale) {
        integer_part += 1;
        fraction = 0;
    }
    saw_label decimals = {""}, suffix = {""}, name;
    if (naming.decimal_count) {
        (void)snprintf(decimals.text, sizeof decimals.text, ".%0*.0f", naming.decimal_count,
                       fraction);
    }
    if (naming.has_column_suffix) {
        (void)snprintf(suffix.text, sizeof suffix.text, "_%zu", column);
    }
    const char *sign = frequency < 0 && integer_part + fraction > 0 ? "-" : "";
    const int length = snprintf(name.text, sizeof name.text, "%s%.0f%s%s", sign, integer_part,
                                decimals.text, suffix.text);
    if (length >= (int)sizeof name.text) { // far above any radio frequency
        (void)snprintf(name.text, sizeof name.text, "_%zu", column);
    }
    return name;
}

static int compare_doubles(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool are_names_unique(saw_channel_naming naming, const double *sorted, size_t count) {
    for (size_t i = 1; i < count; i++) {
        if (sorted[i] - sorted[i - 1] <= 1 &&
            !strcmp(saw_format_channel_name(naming, sorted[i - 1], 0).text,
                    saw_format_channel_name(naming, sorted[i], 0).text)) {
            return false;
        }
    }
    return true;
}

int saw_choose_channel_naming(saw_node *node, const saw_stream *stream,
                              saw_channel_naming *naming) {
    double *sorted = malloc(stream->width * sizeof *sorted);
    if (!sorted) {
        return saw_fail(node, "out of memory while naming %zu channels", stream->width);
    }
    size_t count = 0;
    for (size_t column = 0; column < stream->width; column++) {
        if (!isnan(saw_get_column_frequency(stream, column))) {
            sorted[count++] = saw_get_column_frequency(stream, column);
        }
    }
    qsort(sorted, count, sizeof *sorted, compare_doubles);

    *naming = (saw_channel_naming){0};
    while (naming->decimal_count <= MAX_DECIMAL_COUNT &&
           !are_names_unique(*naming, sorted, count)) {
        naming->decimal_count++;
    }
    if (naming->decimal_count > MAX_DECIMAL_COUNT) {
        *naming = (saw_channel_naming){.has_column_suffix = true};
    }
    free(sorted);
    return 0;
}
