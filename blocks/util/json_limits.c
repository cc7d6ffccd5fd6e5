#include "blocks/util/json_limits.h"

#include <stdio.h>

// In an object that exceeds the CPU cache, parsing a key takes five times as long.
enum { MAX_KEYS = 16384, MAX_DEPTH = 64 };

static saw_label format_limit(unsigned limit, const char *unit) {
    saw_label label;
    (void)snprintf(label.text, sizeof label.text, "%u %s", limit, unit);
    return label;
}

saw_label saw_find_exceeded_json_limit(const char *text, size_t bytes, unsigned max_value_count) {
    unsigned value_count = 0, depth = 0, key_counts[MAX_DEPTH + 1] = {0};
    bool is_in_string = false;
    for (size_t i = 0; i < bytes && value_count <= max_value_count; i++) {
        const char character = text[i];
        is_in_string ^= character == '"';
        if (is_in_string) {
            i += character == '\\';
        } else if (character == '{' || character == '[') {
            if (++depth > MAX_DEPTH) {
                return format_limit(MAX_DEPTH, "levels of nesting");
            }
            key_counts[depth] = 0;
            value_count++;
        } else if (character == ':' && ++key_counts[depth] > MAX_KEYS) {
            return format_limit(MAX_KEYS, "keys in an object");
        } else {
            depth -= depth && (character == '}' || character == ']');
            value_count += character == ',';
        }
    }
    return value_count > max_value_count ? format_limit(max_value_count, "values")
                                         : (saw_label){""};
}
