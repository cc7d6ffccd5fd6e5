#include "blocks/formats/frequency_list.h"

#include <bandsaw/text.h>
#include <string.h>

static const char *skip_whitespace(const char *text) {
    return text + strspn(text, SAW_WHITESPACE);
}

// Returns NULL if neither a separator nor the end of the list follows.
static const char *skip_separator(const char *text, saw_frequency_list_syntax syntax) {
    if (syntax == SAW_LIST_OF_CHANNELS) {
        const size_t length = strspn(text, "," SAW_WHITESPACE);
        return length || !*text ? text + length : NULL;
    }
    text = skip_whitespace(text);
    if (*text == ',') {
        return skip_whitespace(text + 1);
    }
    return *text ? NULL : text;
}

const char *saw_scan_frequency_item(const char *text, saw_frequency_list_syntax syntax,
                                    saw_frequency_item *item) {
    const char *delimiter = syntax == SAW_LIST_OF_RANGES ? ".." : ":";
    text = saw_scan_number(skip_whitespace(text), &item->first);
    if (!text) {
        return NULL;
    }
    const char *next = skip_whitespace(text);
    item->second = item->first;
    item->has_second = strncmp(next, delimiter, strlen(delimiter)) == 0;
    if (item->has_second) {
        text = saw_scan_number(skip_whitespace(next + strlen(delimiter)), &item->second);
    }
    return text ? skip_separator(text, syntax) : NULL;
}
