#include "blocks/ops/channel_grid.h"

#include "blocks/formats/frequency_list.h"

// File names and topics round frequencies to 1 Hz, and these must still match their channel.
static double get_tolerance(const saw_channel_grid *grid) {
    return grid->spacing >= 2 ? 0.5001 : grid->spacing / 1000;
}

static saw_label format_centre(const saw_channel_grid *grid, double k) {
    return saw_format_number(saw_get_channel_centre(grid, (int64_t)k));
}

static int report_out_of_band(saw_node *node, const saw_channel_grid *grid, double frequency) {
    return saw_fail_param(node, "select", "%s is outside the band: select within %s..%s",
                          saw_format_number(frequency).text,
                          format_centre(grid, (double)grid->first).text,
                          format_centre(grid, (double)grid->last).text);
}

// Finds the channels from `low` to `high` Hz, as indices relative to `grid->first`.
static int find_range(saw_node *node, const saw_channel_grid *grid, double low, double high,
                      size_t range[2]) {
    const double first_index = ceil((low - grid->origin - get_tolerance(grid)) / grid->spacing);
    const double last_index = floor((high - grid->origin + get_tolerance(grid)) / grid->spacing);
    // A range may extend to the band edge, where the centre after the last is an alias of the
    // first.
    const double margin = low < high ? 1 : 0;
    if (first_index < (double)grid->first - margin || last_index < (double)grid->first) {
        return report_out_of_band(node, grid, low);
    }
    if (last_index > (double)grid->last + margin || first_index > (double)grid->last) {
        return report_out_of_band(node, grid, high);
    }
    if (first_index > last_index) {
        const saw_label low_text = saw_format_number(low);
        return saw_fail_param(node, "select",
                              "no channel is centred on %s%s%s: the nearest are %s and %s; `grid` "
                              "%s would centre one there",
                              low_text.text, low < high ? ".." : "",
                              low < high ? saw_format_number(high).text : "",
                              format_centre(grid, last_index).text,
                              format_centre(grid, first_index).text, low_text.text);
    }
    range[0] = (size_t)(fmax(first_index, (double)grid->first) - (double)grid->first);
    range[1] = (size_t)(fmin(last_index, (double)grid->last) - (double)grid->first);
    return 0;
}

// Adds 1 to `edges` at the start of each selected range, and -1 after its end.
static int mark_edges(saw_node *node, const saw_channel_grid *grid, const char *select,
                      int64_t *edges) {
    do {
        saw_frequency_item item;
        const char *next = saw_scan_frequency_item(select, SAW_LIST_OF_RANGES, &item);
        if (!next) {
            return saw_fail_param(
                node, "select",
                "cannot parse \"%.40s\": list frequencies and ranges, as in 433.92M,446M..446.2M",
                select);
        }
        size_t range[2] = {0};
        if (find_range(node, grid, fmin(item.first, item.second), fmax(item.first, item.second),
                       range)) {
            return -1;
        }
        edges[range[0]]++;
        edges[range[1] + 1]--;
        select = next;
    } while (*select);
    return 0;
}

int64_t *saw_select_channels(saw_node *node, const saw_channel_grid *grid, const char *select,
                             size_t *count) {
    const size_t grid_size = (size_t)(grid->last - grid->first + 1);
    int64_t *channels = saw_alloc(node, grid_size + 1, sizeof *channels);
    if (!channels || (select && mark_edges(node, grid, select, channels))) {
        return NULL;
    }
    // The result overwrites the entries of `edges` that have been consumed.
    int64_t open_range_count = select ? 0 : 1;
    *count = 0;
    for (size_t i = 0; i < grid_size; i++) {
        open_range_count += channels[i];
        if (open_range_count > 0) {
            channels[(*count)++] = grid->first + (int64_t)i;
        }
    }
    return channels;
}
