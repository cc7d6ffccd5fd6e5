// Clusters the detected cells of one row into blobs, one per signal, and discards the cells that
// are splatter of a stronger signal.
#ifndef BANDSAW_DETECT_BLOB_FINDER_H
#define BANDSAW_DETECT_BLOB_FINDER_H

#include "kernels/portable/cfar.h"

// A signal below this multiple of the threshold is weak: only fragments of it are detected.
#define SAW_WEAK_SIGNAL_RATIO 2.5F
enum {
    SAW_MAX_HOLE_BINS = 2,    // this many undetected bins do not split a signal
    SAW_SKIRT_MASK_RADII = 6, // a skirt raises the noise up to this multiple of its radius
    SAW_MAX_SKIRTS = 64,
};

// Cells of one row in ascending order. Their `index` is the bin.
typedef struct saw_cell_list {
    saw_cell *items;
    size_t count;
} saw_cell_list;

typedef struct saw_peak {
    float power;
    uint32_t cell_index; // into the row's cell list
} saw_peak;

// Keying a signal spreads power that decays with the square of the frequency offset. The radius,
// at which the detected cells end, determines the level of that skirt.
typedef struct saw_skirt {
    float centre, radius; // in bins
    float peak_power;
} saw_skirt;

typedef struct saw_blob_finder {
    size_t bin_count, dc_bin;
    float threshold;
    saw_peak *peaks;   // scratch, `bin_count` elements
    bool *is_assigned; // scratch, `bin_count` elements: the cell is part of a blob or its skirt
    // Returns the maximum power of `bin` in the rows around the current one.
    float (*get_max_power)(void *context, uint32_t bin);
    // Called for each blob, in descending order of peak power.
    void (*add_blob)(void *context, saw_cell_list blob, const saw_cell *peak, float skirt_radius);
    void *context;
    // Skirts persist for several rows, since their measured radius fluctuates.
    saw_skirt skirts[SAW_MAX_SKIRTS];
    size_t skirt_count;
} saw_blob_finder;

void saw_find_blobs(saw_blob_finder *finder, saw_cell_list row);
// Call after every row, including rows without cells.
void saw_decay_skirts(saw_blob_finder *finder);

// Returns the maximum power of a skirt at `distance` bins from its centre, relative to the
// threshold.
float saw_get_skirt_bound(float radius, float distance);
// Counts the bins between `left` and `right`, except those where a DC spike may mask a signal.
uint32_t saw_count_hole_bins(const saw_blob_finder *finder, uint32_t left, uint32_t right);

#endif
