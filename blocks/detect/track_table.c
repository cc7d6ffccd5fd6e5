#include "blocks/detect/track_table.h"

#include <glib.h>
#include <string.h>

enum {
    ESTABLISHED_ROWS = 16,   // a blob does not merge two tracks that both have this `row_count`
    FRAGMENT_GATE_BINS = 24, // association gate for the fragments of a weak signal
    MEAN_POWER_ROWS = 16,    // time constant of `mean_power`
    SKIRT_RADIUS_ROWS = 128, // time constant of `skirt_radius`
};
#define FULL_POWER_FRACTION 0.7F   // of the ramp's maximum, since noise-like signals fluctuate
#define OUT_OF_BAND_FRACTION 0.005 // of the energy, on each side of the 99% bandwidth
#define TRIMMED_FRACTION 0.0002    // of the energy, on each side, in the bins that are released
#define BROADENING_BINS 2.5        // that the window and the cell add to a measured bandwidth
#define ENERGY_DECAY 0.9           // per call of saw_trim_track
#define MIN_EXCESS_FRACTION 0.01F  // of a cell's power; applies to cells near or below the floor

int saw_init_track_table(saw_track_table *table, saw_node *node,
                         const saw_detector_config *config) {
    const size_t bin_count = config->bin_count;
    *table = (saw_track_table){.bin_count = bin_count,
                               .threshold = (float)config->threshold,
                               .items = saw_alloc(node, bin_count, sizeof(saw_track)),
                               .bin_owners = saw_alloc(node, bin_count, sizeof(uint32_t)),
                               .bin_energies = saw_alloc(node, bin_count, sizeof(double))};
    return table->items && table->bin_owners && table->bin_energies ? 0 : -1;
}

static void assign_bins(saw_track_table *table, const saw_track *track, uint32_t low_bin,
                        uint32_t high_bin) {
    for (uint32_t bin = low_bin; bin <= high_bin; bin++) {
        table->bin_owners[bin] = (uint32_t)(track - table->items) + 1;
    }
}

static void release_bins(saw_track_table *table, uint32_t first, uint32_t end) {
    memset(table->bin_owners + first, 0, (end - first) * sizeof *table->bin_owners);
    memset(table->bin_energies + first, 0, (end - first) * sizeof *table->bin_energies);
}

static void free_slot(saw_track_table *table, saw_track *track) {
    if (track != &table->items[--table->count]) {
        *track = table->items[table->count];
        assign_bins(table, track, track->low_bin, track->high_bin);
    }
}

void saw_remove_track(saw_track_table *table, saw_track *track) {
    release_bins(table, track->low_bin, track->high_bin + 1);
    free_slot(table, track);
}

// No other track may lie between `track` and `bin`.
static void extend_track(saw_track_table *table, saw_track *track, uint32_t bin) {
    if (bin < track->low_bin) {
        assign_bins(table, track, bin, track->low_bin);
        track->low_bin = bin;
    } else if (bin > track->high_bin) {
        assign_bins(table, track, track->high_bin, bin);
        track->high_bin = bin;
    }
}

static bool is_established(const saw_track *track) {
    return track->id || track->row_count >= ESTABLISHED_ROWS;
}

static float get_skirt_weight(const saw_track *track) {
    return 1 / (float)MIN(track->row_count, SKIRT_RADIUS_ROWS);
}

// Makes `row` the track's last row, and updates its moving averages.
static void advance_track(saw_track *track, uint64_t row) {
    if (row == track->last_row) {
        return;
    }
    const float last_power = track->recent_powers[track->last_row % SAW_POWER_HISTORY_ROWS];
    track->mean_power +=
        (last_power - track->mean_power) / (float)MIN(track->row_count, MEAN_POWER_ROWS);
    for (uint64_t age = 0; age < row - track->last_row && age < SAW_POWER_HISTORY_ROWS; age++) {
        track->recent_powers[(row - age) % SAW_POWER_HISTORY_ROWS] = 0;
    }
    track->is_spur = false;
    track->last_row = row;
    track->row_count++;
    track->skirt_radius *= 1 - get_skirt_weight(track);
}

// Merges into the announced track, or else into the older one. Invalidates pointers to tracks.
static void merge_adjacent_tracks(saw_track_table *table, saw_track *a, saw_track *b) {
    const bool is_a_target = a->id != b->id ? a->id : a->first_row <= b->first_row;
    saw_track *target = is_a_target ? a : b;
    saw_track *source = is_a_target ? b : a;
    advance_track(target->last_row < source->last_row ? target : source,
                  MAX(target->last_row, source->last_row));
    for (size_t i = 0; i < SAW_RAMP_ROWS; i++) {
        const uint64_t index = source->first_row + i - target->first_row;
        if (index < SAW_RAMP_ROWS) {
            target->initial_powers[index] += source->initial_powers[i];
        }
    }
    for (size_t i = 0; i < SAW_POWER_HISTORY_ROWS; i++) {
        target->recent_powers[i] += source->recent_powers[i];
    }
    target->skirt_radius = fmaxf(target->skirt_radius, source->skirt_radius);
    target->row_count = MAX(target->row_count, source->row_count);
    target->energy += source->energy;
    target->floor_sum += source->floor_sum;
    target->cell_count += source->cell_count;
    target->mean_power += source->mean_power;
    target->peak_snr = fmaxf(target->peak_snr, source->peak_snr);
    extend_track(table, target, source->low_bin);
    extend_track(table, target, source->high_bin);
    free_slot(table, source);
}

// Merges adjacent tracks in the range unless both are established. Returns the range's lowest
// track, or NULL.
static saw_track *merge_tracks_in_range(saw_track_table *table, uint32_t low_bin,
                                        uint32_t high_bin) {
    uint32_t first_bin = UINT32_MAX;
    uint32_t previous_bin = UINT32_MAX;
    for (uint32_t bin = low_bin; bin <= high_bin; bin++) {
        if (!table->bin_owners[bin]) {
            continue;
        }
        saw_track *track = saw_get_bin_owner(table, bin);
        saw_track *previous =
            previous_bin == UINT32_MAX ? NULL : saw_get_bin_owner(table, previous_bin);
        if (previous && !(is_established(previous) && is_established(track))) {
            merge_adjacent_tracks(table, previous, track);
        }
        first_bin = previous ? first_bin : bin;
        previous_bin = bin = saw_get_bin_owner(table, bin)->high_bin;
    }
    return first_bin == UINT32_MAX ? NULL : saw_get_bin_owner(table, first_bin);
}

bool saw_try_merge_tracks(saw_track_table *table, const saw_track *a, const saw_track *b) {
    const uint32_t low_bin = MIN(a->low_bin, b->low_bin);
    const uint32_t high_bin = MAX(a->high_bin, b->high_bin);
    for (uint32_t bin = low_bin; bin <= high_bin; bin++) {
        if (table->bin_owners[bin] && saw_get_bin_owner(table, bin)->id) {
            return false;
        }
    }
    for (uint32_t bin = low_bin; bin <= high_bin; bin++) {
        if (table->bin_owners[bin] && table->bin_owners[bin] != table->bin_owners[low_bin]) {
            merge_adjacent_tracks(table, saw_get_bin_owner(table, low_bin),
                                  saw_get_bin_owner(table, bin));
        }
    }
    return true;
}

// Returns NULL if no track lies within FRAGMENT_GATE_BINS of the range.
static saw_track *find_nearest_track(const saw_track_table *table, uint32_t low_bin,
                                     uint32_t high_bin) {
    for (uint32_t distance = 1; distance <= FRAGMENT_GATE_BINS; distance++) {
        if (distance <= low_bin && table->bin_owners[low_bin - distance]) {
            return saw_get_bin_owner(table, low_bin - distance);
        }
        if (high_bin + distance < table->bin_count && table->bin_owners[high_bin + distance]) {
            return saw_get_bin_owner(table, high_bin + distance);
        }
    }
    return NULL;
}

static saw_track *create_track(saw_track_table *table, uint64_t row, uint32_t bin) {
    saw_track *track = &table->items[table->count++];
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a NULL owner does not imply NULL `items`
    *track = (saw_track){.low_bin = bin,
                         .high_bin = bin,
                         .creation_row = row,
                         .first_row = row,
                         .last_row = row,
                         .row_count = 1};
    assign_bins(table, track, bin, bin);
    return track;
}

// Adds each cell to its bin's owner. Unowned bins extend `track`, or the last track below them.
static void add_cells(saw_track_table *table, saw_track *track, uint64_t row, saw_cell_list blob) {
    for (const saw_cell *cell = blob.items; cell < blob.items + blob.count; cell++) {
        track = table->bin_owners[cell->index] ? saw_get_bin_owner(table, cell->index) : track;
        while (track->high_bin + 1 < cell->index && !table->bin_owners[cell->index]) {
            saw_track *next = saw_get_bin_owner(table, track->high_bin + 1);
            track = next ? next : track;
            extend_track(table, track, track->high_bin + !next);
        }
        extend_track(table, track, cell->index);
        advance_track(track, row);
        const float excess = fmaxf(cell->power - cell->floor, MIN_EXCESS_FRACTION * cell->power);
        table->bin_energies[cell->index] += excess;
        track->energy += excess;
        track->floor_sum += cell->floor;
        track->cell_count++;
        track->recent_powers[row % SAW_POWER_HISTORY_ROWS] += excess;
        if (row - track->first_row < SAW_RAMP_ROWS) {
            track->initial_powers[row - track->first_row] += excess;
        }
    }
}

void saw_associate_blob(saw_track_table *table, uint64_t row, saw_cell_list blob,
                        const saw_cell *peak, float skirt_radius) {
    const uint32_t low_bin = blob.items[0].index;
    const uint32_t high_bin = blob.items[blob.count - 1].index;
    const float snr = peak->power / peak->floor;
    const float weak_snr = SAW_WEAK_SIGNAL_RATIO * table->threshold;
    // Only the CFAR hysteresis passes a peak below the threshold: it is a fading stationary signal,
    // or the noise after one has ended. It may sustain a weak track, but creates none.
    if (snr < table->threshold) {
        saw_track *owner = saw_get_bin_owner(table, peak->index);
        if (owner && owner->peak_snr < 2 * weak_snr) {
            add_cells(table, owner, row, (saw_cell_list){(saw_cell *)peak, 1});
        }
        return;
    }
    const uint32_t gate = SAW_MAX_HOLE_BINS + 1;
    saw_track *track =
        merge_tracks_in_range(table, low_bin > gate ? low_bin - gate : 0,
                              high_bin + gate < table->bin_count ? high_bin + gate : high_bin);
    if (!track && snr < weak_snr) {
        track = find_nearest_track(table, low_bin, high_bin);
        if (track && track->peak_snr > 4 * weak_snr) {
            return; // a weak blob next to a strong track is splatter
        }
    }
    add_cells(table, track ? track : create_track(table, row, low_bin), row, blob);
    track = saw_get_bin_owner(table, peak->index);
    track->peak_snr = fmaxf(track->peak_snr, snr);
    track->skirt_radius += skirt_radius * get_skirt_weight(track);
    track->started_stationary |= track->row_count == 1 && peak->stationary_power > 0;
}

// Returns the fractional bin above (`is_upper`) or below which `fraction` of the energy lies.
static double find_band_edge(const saw_track_table *table, const saw_track *track, double fraction,
                             bool is_upper) {
    double remaining = 0;
    for (uint32_t bin = track->low_bin; bin <= track->high_bin; bin++) {
        remaining += fraction * table->bin_energies[bin];
    }
    uint32_t skipped_count = 0;
    const double *energy = &table->bin_energies[is_upper ? track->high_bin : track->low_bin];
    for (; skipped_count < track->high_bin - track->low_bin && *energy < remaining;
         skipped_count++) {
        remaining -= *energy;
        energy += is_upper ? -1 : 1;
    }
    const double offset = skipped_count + (*energy > remaining ? remaining / *energy : 0) - 0.5;
    return is_upper ? track->high_bin - offset : track->low_bin + offset;
}

void saw_trim_track(saw_track_table *table, saw_track *track) {
    const uint32_t low_bin =
        (uint32_t)lround(find_band_edge(table, track, TRIMMED_FRACTION, false) + 0.01);
    const uint32_t high_bin =
        (uint32_t)lround(find_band_edge(table, track, TRIMMED_FRACTION, true) - 0.01);
    if (track->low_bin <= low_bin && low_bin <= high_bin && high_bin <= track->high_bin) {
        release_bins(table, track->low_bin, low_bin);
        release_bins(table, high_bin + 1, track->high_bin + 1);
        track->low_bin = low_bin;
        track->high_bin = high_bin;
    }
    for (uint32_t bin = track->low_bin; bin <= track->high_bin; bin++) {
        table->bin_energies[bin] *= ENERGY_DECAY;
    }
}

// Returns the fractional number of rows before `powers` reaches full power.
static double measure_ramp(const float powers[SAW_RAMP_ROWS]) {
    float full_power = 0;
    for (size_t i = 0; i < SAW_RAMP_ROWS; i++) {
        full_power = fmaxf(full_power, FULL_POWER_FRACTION * powers[i]);
    }
    double ramp_rows = 0;
    for (size_t i = 0; i < SAW_RAMP_ROWS && powers[i] < full_power; i++) {
        ramp_rows += 1 - powers[i] / full_power;
    }
    return ramp_rows;
}

// A cell spans its row and the previous one, so it is centred on the start of its row.
saw_detection saw_measure_track(const saw_track_table *table, const saw_track *track) {
    const double low_edge = find_band_edge(table, track, OUT_OF_BAND_FRACTION, false);
    const double high_edge = find_band_edge(table, track, OUT_OF_BAND_FRACTION, true);
    const double span_rows = (double)(track->last_row - track->first_row + 1);
    const double rise_rows = measure_ramp(track->initial_powers);
    float final_powers[SAW_RAMP_ROWS]; // in reverse order
    for (size_t i = 0; i < SAW_RAMP_ROWS; i++) {
        final_powers[i] = track->recent_powers[(track->last_row - i) % SAW_POWER_HISTORY_ROWS];
    }
    const double duration = fmax(span_rows - rise_rows - measure_ramp(final_powers), 1);
    const double bandwidth = fmax(high_edge - low_edge - BROADENING_BINS, 1);
    const double noise_energy =
        track->floor_sum / track->cell_count * bandwidth * fmin(duration, (double)track->row_count);
    return (saw_detection){.start = (double)track->first_row - 0.5 + rise_rows,
                           .duration = duration,
                           .frequency = (low_edge + high_edge) / 2,
                           .bandwidth = bandwidth,
                           .snr_db = 10 * log10(track->energy / noise_energy)};
}
