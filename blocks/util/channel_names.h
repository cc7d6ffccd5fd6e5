// The name of a channel in file names and topics: its centre in Hz, such as "446006250".
#ifndef BANDSAW_UTIL_CHANNEL_NAMES_H
#define BANDSAW_UTIL_CHANNEL_NAMES_H

#include <bandsaw/block.h>

// The format that makes the names of one stream's columns unique.
typedef struct saw_channel_naming {
    int decimal_count;      // the minimum that is sufficient
    bool has_column_suffix; // columns share a frequency, so each name ends in _<column>
} saw_channel_naming;

int saw_choose_channel_naming(saw_node *node, const saw_stream *stream, saw_channel_naming *naming);

saw_label saw_format_channel_name(saw_channel_naming naming, double frequency, size_t column);

#endif
