// A grid of evenly spaced channels, and the selection of channels from it.
#ifndef BANDSAW_OPS_CHANNEL_GRID_H
#define BANDSAW_OPS_CHANNEL_GRID_H

#include <bandsaw/block.h>

typedef struct saw_channel_grid {
    double origin, spacing; // channel k is centred on origin + k spacing, in Hz
    int64_t first, last;    // the range of k in the band, inclusive
} saw_channel_grid;

SAW_INLINE double saw_get_channel_centre(const saw_channel_grid *grid, int64_t k) {
    return grid->origin + (double)k * grid->spacing;
}

// Returns the distinct k, in ascending order, of the channels that the parameter `select` lists as
// "F,F,LO..HI", or of all channels if it is NULL. Returns NULL on failure.
int64_t *saw_select_channels(saw_node *node, const saw_channel_grid *grid, const char *select,
                             size_t *count);

#endif
