// The active tracks. Each owns a range of bins, which grows to include the blobs that adjoin it.
// A track's powers and energies are the excess of its cells over the noise floor.
#ifndef BANDSAW_DETECT_TRACK_TABLE_H
#define BANDSAW_DETECT_TRACK_TABLE_H

#include "blocks/detect/blob_finder.h"
#include "blocks/detect/detector_config.h"

#include <bandsaw/packet.h>

enum {
    SAW_RAMP_ROWS = 4, // maximum rise and fall time of a signal
    SAW_POWER_HISTORY_ROWS = 64,
};

typedef struct saw_track {
    uint32_t low_bin, high_bin; // inclusive
    uint64_t creation_row;
    uint64_t first_row, last_row;                // of the detection that is reported next
    uint64_t row_count;                          // rows in which the track had cells
    float initial_powers[SAW_RAMP_ROWS];         // from `first_row` on
    float recent_powers[SAW_POWER_HISTORY_ROWS]; // ring buffer, indexed by row
    double energy, floor_sum, cell_count;        // sums over all of its cells
    float mean_power;                            // moving average of the power per row
    float peak_snr;                              // maximum ratio of a peak cell to the floor
    float skirt_radius;                          // moving average, in bins
    bool started_stationary; // it was stationary in its first row, so its true start is unknown
    bool is_spur;            // of a track that has been removed
    uint64_t id;             // 0 until it is announced
    saw_detection announced_detection;
    saw_detection paired_detection; // of a possible second FSK tone, or all 0
} saw_track;

// The bin ranges of the tracks do not overlap.
typedef struct saw_track_table {
    size_t bin_count;
    float threshold;
    saw_track *items; // unordered
    size_t count;
    uint32_t *bin_owners; // the track's index + 1, or 0
    double *bin_energies; // accumulated for the bin's owner; saw_trim_track decays them
} saw_track_table;

int saw_init_track_table(saw_track_table *table, saw_node *node, const saw_detector_config *config);
// Updates the tracks that `blob` adjoins, or creates a track. Invalidates pointers to tracks.
void saw_associate_blob(saw_track_table *table, uint64_t row, saw_cell_list blob,
                        const saw_cell *peak, float skirt_radius);
// Merges `a`, `b` and all tracks between them, which invalidates pointers to tracks. Returns false
// without a change if any of them has been announced.
bool saw_try_merge_tracks(saw_track_table *table, const saw_track *a, const saw_track *b);
// Moves the table's last track into the slot of `track`.
void saw_remove_track(saw_track_table *table, saw_track *track);
// Releases the outer bins that have negligible energy, and decays the energy of the others.
void saw_trim_track(saw_track_table *table, saw_track *track);
// The result is in rows and bins: row r lasts from r to r + 1, and bin k is centred on k.
saw_detection saw_measure_track(const saw_track_table *table, const saw_track *track);

// Returns NULL if no track owns `bin`.
SAW_INLINE saw_track *saw_get_bin_owner(const saw_track_table *table, uint32_t bin) {
    return table->bin_owners[bin] ? &table->items[table->bin_owners[bin] - 1] : NULL;
}

#endif
