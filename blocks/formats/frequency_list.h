// Parses lists whose items are one frequency or a pair of frequencies.
#ifndef BANDSAW_FORMATS_FREQUENCY_LIST_H
#define BANDSAW_FORMATS_FREQUENCY_LIST_H

#include <stdbool.h>

#define SAW_WHITESPACE " \t\r\n"

typedef enum saw_frequency_list_syntax {
    SAW_LIST_OF_RANGES,   // F or LO..HI, separated by one comma
    SAW_LIST_OF_CHANNELS, // F or F:BANDWIDTH, separated by commas or whitespace
} saw_frequency_list_syntax;

typedef struct saw_frequency_item {
    double first, second; // in Hz; equal unless `has_second`
    bool has_second;
} saw_frequency_item;

// Parses one item and its separator. Returns the start of the next item, or NULL on a syntax error.
const char *saw_scan_frequency_item(const char *text, saw_frequency_list_syntax syntax,
                                    saw_frequency_item *item);

#endif
