// Limits the time and memory that parsing untrusted JSON may take.
#ifndef BANDSAW_UTIL_JSON_LIMITS_H
#define BANDSAW_UTIL_JSON_LIMITS_H

#include <bandsaw/text.h>

// Returns the limit that `text` exceeds, such as "16384 keys in an object", or "". Does not
// validate the syntax. A parsed value occupies up to 280 bytes.
saw_label saw_find_exceeded_json_limit(const char *text, size_t bytes, unsigned max_value_count);

#endif
