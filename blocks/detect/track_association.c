#include "blocks/detect/track_association.h"

#include <glib.h>

enum {
    TOLERANCE_ROWS = 3,      // events at most this far apart are simultaneous
    MAX_TONE_DELAY_ROWS = 8, // between the starts of two FSK tones, with slow keying
    MAX_FRAGMENT_ROWS = 6,
    MIN_FSK_CORRELATION_ROWS = 8,
    MIN_SPUR_CORRELATION_ROWS = 16,
    MAX_FSK_SHIFT_BINS = 128,
};
#define MAX_FSK_ENERGY_RATIO 6.
#define MAX_PAIR_ENERGY_RATIO 2.5
#define MIN_SPUR_ATTENUATION 8. // ratio of the parent's mean power to the spur's
#define FRAGMENT_EXCESS 0.5     // by which a fragment's cells exceed the threshold, in thresholds
#define MAX_ADJACENT_WIDTHS 0.2 // separation of adjacent tracks, relative to their mean width
#define MAX_PAIR_WIDTHS 2.      // likewise for paired tracks
#define MAX_FSK_CORRELATION (-0.6)
#define MIN_SPUR_CORRELATION 0.75

static bool are_rows_within(uint64_t a, uint64_t b, uint64_t tolerance) {
    return a <= b + tolerance && b <= a + tolerance;
}

// Returns the Pearson correlation of the powers in the recent rows that both tracks span, or 0 for
// fewer than `min_row_count` rows. Excludes both ends, where unrelated tracks also ramp together.
static double correlate_powers(const saw_track *a, const saw_track *b, uint64_t min_row_count) {
    const uint64_t newest_row = MAX(a->last_row, b->last_row);
    const uint64_t last_row = MIN(a->last_row, b->last_row);
    const uint64_t first_row = MAX(a->creation_row, b->creation_row) + TOLERANCE_ROWS;
    double count = 0;
    double sums[2] = {0};
    double square_sums[2] = {0};
    double product_sum = 0;
    for (uint64_t row = last_row - TOLERANCE_ROWS;
         row + SAW_POWER_HISTORY_ROWS > newest_row && row >= first_row && row < last_row; row--) {
        const double powers[] = {a->recent_powers[row % SAW_POWER_HISTORY_ROWS],
                                 b->recent_powers[row % SAW_POWER_HISTORY_ROWS]};
        for (size_t i = 0; i < 2; i++) {
            sums[i] += powers[i];
            square_sums[i] += powers[i] * powers[i];
        }
        product_sum += powers[0] * powers[1];
        count++;
    }
    const double variance_product =
        (count * square_sums[0] - sums[0] * sums[0]) * (count * square_sums[1] - sums[1] * sums[1]);
    return count >= (double)min_row_count && variance_product > 0
               ? (count * product_sum - sums[0] * sums[1]) / sqrt(variance_product)
               : 0;
}

// Returns the distance in bins between the tracks' ranges, or 0 if they overlap.
static uint32_t get_separation(const saw_track *a, const saw_track *b) {
    return a->high_bin < b->low_bin   ? b->low_bin - a->high_bin
           : b->high_bin < a->low_bin ? a->low_bin - b->high_bin
                                      : 0;
}

// Returns true if the tracks start and end simultaneously.
static bool are_coincident(const saw_track *a, const saw_track *b) {
    return !a->started_stationary && !b->started_stationary &&
           are_rows_within(a->creation_row, b->creation_row, TOLERANCE_ROWS) &&
           are_rows_within(a->last_row, b->last_row, TOLERANCE_ROWS);
}

static double get_energy_ratio(const saw_track *a, const saw_track *b) {
    return fmax(a->energy / b->energy, b->energy / a->energy);
}

static bool is_pair_candidate(const saw_track *a, const saw_track *b, double max_widths) {
    const double mean_width = (a->high_bin - a->low_bin + b->high_bin - b->low_bin) / 2. + 1;
    return get_energy_ratio(a, b) < MAX_PAIR_ENERGY_RATIO && are_coincident(a, b) &&
           get_separation(a, b) <= max_widths * mean_width;
}

static saw_track *find_unique_candidate(const saw_track_table *table, const saw_track *track) {
    saw_track *candidate = NULL;
    size_t candidate_count = 0;
    for (saw_track *other = table->items; other < table->items + table->count; other++) {
        if (other != track && is_pair_candidate(track, other, MAX_PAIR_WIDTHS)) {
            candidate = other;
            candidate_count++;
        }
    }
    return candidate_count == 1 ? candidate : NULL;
}

// The match must be unique in both directions: three or more similar tracks are separate channels.
saw_track *saw_find_paired_track(const saw_track_table *table, const saw_track *track) {
    saw_track *candidate = find_unique_candidate(table, track);
    return candidate && find_unique_candidate(table, candidate) ? candidate : NULL;
}

// With a balanced line code, both tones have constant power per row and are not anticorrelated, so
// an adjacent pair qualifies without the correlation test.
bool saw_is_fsk_pair(const saw_track_table *table, const saw_track *a, const saw_track *b) {
    return (is_pair_candidate(a, b, MAX_ADJACENT_WIDTHS) && saw_find_paired_track(table, a)) ||
           (get_energy_ratio(a, b) < MAX_FSK_ENERGY_RATIO &&
            are_rows_within(a->creation_row, b->creation_row, MAX_TONE_DELAY_ROWS) &&
            get_separation(a, b) <= MAX_FSK_SHIFT_BINS &&
            correlate_powers(a, b, MIN_FSK_CORRELATION_ROWS) < MAX_FSK_CORRELATION);
}

// A spur lies within its parent's time span and is much weaker. In addition, it either lies under
// the parent's skirt, or its power is correlated with the parent's.
bool saw_is_spur(const saw_track *track, const saw_track *parent, float threshold) {
    if (track->creation_row + TOLERANCE_ROWS < parent->creation_row ||
        track->last_row > parent->last_row + TOLERANCE_ROWS) {
        return false;
    }
    const bool is_coincident = are_coincident(track, parent);
    const uint32_t separation = get_separation(track, parent);
    if (is_coincident && separation == 0) { // one burst, tracked in the base and overlay layers
        return track->energy < parent->energy;
    }
    if (MIN_SPUR_ATTENUATION * track->energy / (double)track->row_count >
        parent->energy / (double)parent->row_count) {
        return false;
    }
    const uint64_t span_rows = track->last_row - track->first_row + 1;
    const float centre_distance = fabsf((float)(track->low_bin + track->high_bin) -
                                        (float)(parent->low_bin + parent->high_bin)) /
                                  2;
    const bool is_fragmented =
        track->row_count <= MAX_FRAGMENT_ROWS || 3 * track->row_count < 2 * span_rows;
    const double mean_snr = 1 + track->energy / track->floor_sum;
    const bool is_under_skirt =
        (float)separation < SAW_SKIRT_MASK_RADII * parent->skirt_radius &&
        mean_snr < threshold * (FRAGMENT_EXCESS +
                                saw_get_skirt_bound(parent->skirt_radius, centre_distance));
    return (is_under_skirt && (is_coincident || is_fragmented)) ||
           correlate_powers(track, parent, MIN_SPUR_CORRELATION_ROWS) > MIN_SPUR_CORRELATION;
}
