#include "blocks/detect/blob_finder.h"

#include <glib.h>
#include <stdlib.h>
#include <string.h>

#define BLOB_RANGE 300.F        // a blob extends down to its peak power divided by this
#define MAIN_LOBE_RANGE 10.F    // likewise for its main lobe
#define DYNAMIC_RANGE 1e9F      // peaks this far below the row's strongest are rounding errors
#define SKIRT_MARGIN 8.F        // over a skirt's mean power, to cover its fluctuation
#define NULL_WIDTH_RATIO 0.4F   // width of a null between sidelobes, relative to the main lobe
#define SKIRT_DECAY 0.85F       // of the radius, per row
enum { BINS_PER_HOLE_BIN = 8 }; // the hole limit grows by 1 bin per this many from the peak

uint32_t saw_count_hole_bins(const saw_blob_finder *finder, uint32_t left, uint32_t right) {
    const int64_t dc_bin = (int64_t)finder->dc_bin;
    const int64_t dc_first = MAX(left + 1, dc_bin - SAW_CFAR_DC_RADIUS);
    const int64_t dc_end = MIN(right, dc_bin + SAW_CFAR_DC_RADIUS + 1);
    return right - left - 1 - (uint32_t)MAX(dc_end - dc_first, 0);
}

typedef struct growth_limits {
    float min_power;        // if not 0, the region also ends at an assigned cell
    uint32_t max_hole_bins; // next to the peak; wider signals have wider holes
} growth_limits;

// Grows a region from cell `peak` in `direction`. Returns its last cell with at least `min_power`.
static ptrdiff_t grow_region(const saw_blob_finder *finder, saw_cell_list row, ptrdiff_t peak,
                             ptrdiff_t direction, growth_limits limits) {
    ptrdiff_t last = peak;
    for (ptrdiff_t i = peak + direction; i >= 0 && i < (ptrdiff_t)row.count; i += direction) {
        const uint32_t last_bin = row.items[last].index;
        const uint32_t bin = row.items[i].index;
        const uint32_t hole_bins =
            saw_count_hole_bins(finder, MIN(last_bin, bin), MAX(last_bin, bin));
        const uint32_t distance = (uint32_t)abs((int)last_bin - (int)row.items[peak].index);
        if (hole_bins > limits.max_hole_bins + distance / BINS_PER_HOLE_BIN ||
            (limits.min_power > 0 && finder->is_assigned[i])) {
            break;
        }
        last = row.items[i].power >= limits.min_power ? i : last;
    }
    return last;
}

// A skirt is symmetric, so its radius is the shorter side, unless the end of the spectrum truncates
// that side. The radius is 0 if the cells barely extend beyond the main lobe.
static saw_skirt measure_skirt(const saw_blob_finder *finder, saw_cell_list row, ptrdiff_t peak,
                               saw_cell_list blob, float peak_power) {
    const saw_cell *first = blob.items;
    const saw_cell *last = blob.items + blob.count - 1;
    const float min_lobe_power = row.items[peak].power / MAIN_LOBE_RANGE;
    while (first->power < min_lobe_power) {
        first++;
    }
    while (last->power < min_lobe_power) {
        last--;
    }
    const float lobe_width = (float)(last->index - first->index);
    const float centre = (float)(first->index + last->index) / 2;
    const growth_limits limits = {0, SAW_MAX_HOLE_BINS + (uint32_t)(lobe_width * NULL_WIDTH_RATIO)};
    const float left = (float)row.items[grow_region(finder, row, peak, -1, limits)].index;
    const float right = (float)row.items[grow_region(finder, row, peak, 1, limits)].index;
    const float margin = (float)limits.max_hole_bins;
    const float bin_count = (float)finder->bin_count;
    const bool is_left_truncated = left <= margin + centre / BINS_PER_HOLE_BIN;
    const bool is_right_truncated =
        right >= bin_count - margin - (bin_count - centre) / BINS_PER_HOLE_BIN;
    const float shorter_side = fminf(centre - left, right - centre);
    const float longer_side = fmaxf(centre - left, right - centre);
    const float radius = is_left_truncated && is_right_truncated ? longer_side
                         : is_left_truncated                     ? right - centre
                         : is_right_truncated                    ? centre - left
                                                                 : shorter_side;
    return (saw_skirt){centre, radius > 0.75F * lobe_width + 4 ? radius : 0, peak_power};
}

float saw_get_skirt_bound(float radius, float distance) {
    return 1 + SKIRT_MARGIN * radius * radius / (distance * distance);
}

// A cell within BLOB_RANGE of the skirt's peak power is masked only if it is also weak.
static bool is_masked(const saw_blob_finder *finder, const saw_cell *cell, saw_skirt skirt) {
    const float offset = fabsf((float)cell->index - skirt.centre);
    const float distance = fminf(offset, (float)finder->bin_count - offset); // skirts alias
    const float threshold = finder->threshold * cell->floor;
    const float max_power =
        fmaxf(skirt.peak_power / BLOB_RANGE,
              fminf(skirt.peak_power / MAIN_LOBE_RANGE, SAW_WEAK_SIGNAL_RATIO * threshold));
    return distance < SAW_SKIRT_MASK_RADII * skirt.radius &&
           cell->power < fminf(threshold * saw_get_skirt_bound(skirt.radius, distance), max_power);
}

// Assigns the monotonic flank next to the blob's cell `edge`, and the masked cells beyond it.
static void assign_skirt_cells(const saw_blob_finder *finder, saw_cell_list row, ptrdiff_t edge,
                               ptrdiff_t direction, saw_skirt skirt) {
    bool is_flank = true;
    for (ptrdiff_t i = edge + direction; i >= 0 && i < (ptrdiff_t)row.count; i += direction) {
        const saw_cell *cell = &row.items[i];
        const saw_cell *previous = cell - direction;
        is_flank = is_flank && cell->power <= previous->power &&
                   (ptrdiff_t)cell->index - (ptrdiff_t)previous->index == direction;
        if (!is_flank &&
            fabsf((float)cell->index - skirt.centre) > SAW_SKIRT_MASK_RADII * skirt.radius) {
            return;
        }
        finder->is_assigned[i] |= is_flank || is_masked(finder, cell, skirt);
    }
}

// Merges `skirt` into a stored skirt with nearly the same centre, or else appends it.
static void store_skirt(saw_blob_finder *finder, saw_skirt skirt) {
    for (saw_skirt *old = finder->skirts; old < finder->skirts + finder->skirt_count; old++) {
        if (fabsf(old->centre - skirt.centre) < fminf(old->radius, skirt.radius) / 4) {
            *old = (saw_skirt){old->peak_power > skirt.peak_power ? old->centre : skirt.centre,
                               fmaxf(old->radius, skirt.radius),
                               fmaxf(old->peak_power, skirt.peak_power)};
            return;
        }
    }
    if (skirt.radius > 0 && finder->skirt_count < SAW_MAX_SKIRTS) {
        finder->skirts[finder->skirt_count++] = skirt;
    }
}

void saw_decay_skirts(saw_blob_finder *finder) {
    for (size_t i = finder->skirt_count; i--;) {
        saw_skirt *skirt = &finder->skirts[i];
        skirt->radius *= SKIRT_DECAY;
        skirt->peak_power *= SKIRT_DECAY * SKIRT_DECAY;
        if (skirt->radius < 2) {
            *skirt = finder->skirts[--finder->skirt_count];
        }
    }
}

static void grow_blob(saw_blob_finder *finder, saw_cell_list row, ptrdiff_t peak) {
    const saw_cell *peak_cell = &row.items[peak];
    for (size_t i = 0; i < finder->skirt_count; i++) {
        if (is_masked(finder, peak_cell, finder->skirts[i])) {
            return;
        }
    }
    // In a signal's first and last row, its peak is low and its splatter is at the maximum, so the
    // reference power includes the adjacent rows.
    const float peak_power =
        fmaxf(peak_cell->power, finder->get_max_power(finder->context, peak_cell->index));
    const growth_limits limits = {peak_power / BLOB_RANGE, SAW_MAX_HOLE_BINS};
    const ptrdiff_t first = grow_region(finder, row, peak, -1, limits);
    const ptrdiff_t last = grow_region(finder, row, peak, 1, limits);
    const saw_cell_list blob = {row.items + first, (size_t)(last - first + 1)};
    const saw_skirt skirt = measure_skirt(finder, row, peak, blob, peak_power);
    memset(finder->is_assigned + first, true, blob.count);
    assign_skirt_cells(finder, row, first, -1, skirt);
    assign_skirt_cells(finder, row, last, 1, skirt);
    store_skirt(finder, skirt);
    if (peak_cell->power >= limits.min_power) {
        finder->add_blob(finder->context, blob, peak_cell, skirt.radius);
    }
}

// Orders by descending power, then by ascending bin.
static int compare_peaks(const void *left, const void *right) {
    const saw_peak *a = left;
    const saw_peak *b = right;
    if (a->power != b->power) {
        return a->power > b->power ? -1 : 1;
    }
    return a->cell_index < b->cell_index ? -1 : 1;
}

void saw_find_blobs(saw_blob_finder *finder, saw_cell_list row) {
    saw_peak *peaks = finder->peaks;
    size_t peak_count = 0;
    for (size_t i = 0; i < row.count; i++) {
        const saw_cell *cell = &row.items[i];
        const bool exceeds_left =
            i == 0 || cell[-1].index + 1 < cell->index || cell[-1].power < cell->power;
        const bool exceeds_right =
            i + 1 == row.count || cell[1].index > cell->index + 1 || cell[1].power <= cell->power;
        if (exceeds_left && exceeds_right) {
            peaks[peak_count++] = (saw_peak){cell->power, (uint32_t)i};
        }
    }
    qsort(peaks, peak_count, sizeof *peaks, compare_peaks);
    memset(finder->is_assigned, false, row.count);
    for (size_t i = 0; i < peak_count && peaks[i].power > peaks[0].power / DYNAMIC_RANGE; i++) {
        if (!finder->is_assigned[peaks[i].cell_index]) {
            grow_blob(finder, row, peaks[i].cell_index);
        }
    }
}
