// The second part of `detect`: associates the detected cells into tracks, one row at a time.
//
// A track is tentative until it ends or reaches SAW_CONFIRMATION_ROWS. It is then merged with its
// second FSK tone, discarded as a spur, or announced. It ends after the hang time without cells.
//
// A burst on top of a stationary signal is an overlay. Overlays are tracked in a separate layer,
// with the stationary signal's power as their floor.
#include "blocks/detect/track_association.h"
#include "blocks/ops/detections.h"
#include "blocks/util/utc_time.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <string.h>

enum {
    LOOKAHEAD_ROWS = 2, // the window has this many rows on each side of the current row
    WINDOW_ROWS = 2 * LOOKAHEAD_ROWS + 1,
    BAND_CHECK_ROWS = 64, // interval at which an announced track's band is measured again
    MIN_HANG_ROWS = 8,    // bridges the rows that a NaN or a short gap invalidates
    MIN_PARENT_ROWS = 8,  // `row_count` from which a track can have overlays
    OUTPUT_BYTES = 1 << 20,
};
enum { BASE_LAYER, OVERLAY_LAYER, LAYER_COUNT };
// An overlay raises the total power by at least this factor, which modulation does not.
#define OVERLAY_POWER_RATIO 2.F

typedef struct window_row {
    saw_cell_list cells;
    float *powers; // per bin; 0 without a cell
} window_row;

typedef struct tracker {
    saw_detector_config config;
    saw_power_spectrum spectrum;
    double row_rate;
    uint64_t hang_rows;

    window_row window[WINDOW_ROWS]; // ring buffer, indexed by row
    uint64_t next_row;              // to enter the window
    uint64_t row;                   // the current row, at the window's centre
    saw_packet step;                // header of the current input packet
    bool is_flushing;
    saw_blob_finder finder;
    saw_cell_list cells[LAYER_COUNT]; // of the current row
    saw_track_table tables[LAYER_COUNT];
    size_t layer; // the current layer

    uint64_t last_id;
    size_t announced_count; // active tracks; output capacity is reserved for their last packets
    saw_packet *output;
    size_t output_count, output_capacity; // in packets, per call of work()
    uint64_t dropped_count;
} tracker;

// Packets -----------------------------------------------------------------------------------------

// Measures `track` in seconds and Hz.
static saw_detection measure_detection(const tracker *self, const saw_track_table *table,
                                       const saw_track *track) {
    const saw_power_spectrum *spectrum = &self->spectrum;
    const saw_detection raw = saw_measure_track(table, track);
    const double start = raw.start / self->row_rate - spectrum->lag;
    const double seconds_from_step =
        fmax(start, 0) + spectrum->lag - (double)self->step.start / self->row_rate;
    return (saw_detection){
        .start = fmax(start, 0),
        .duration = raw.duration / self->row_rate + fmin(start, 0),
        .frequency =
            self->config.first_frequency + self->step.frequency + raw.frequency * spectrum->bin_hz,
        .bandwidth = raw.bandwidth * spectrum->bin_hz,
        .snr_db = raw.snr_db,
        .time_ns = saw_advance_time(self->step.time_ns, llround(seconds_from_step * 1e9), 1e9)};
}

static void emit_packet(tracker *self, const saw_track *track, saw_detection detection,
                        bool is_last) {
    self->output[self->output_count++] = (saw_packet){.id = track->id,
                                                      .start = self->row,
                                                      .time_ns = SAW_NO_TIME,
                                                      .frequency = detection.frequency,
                                                      .signal = detection,
                                                      .type = SAW_CF32,
                                                      .last = is_last};
}

static void widen_band(saw_detection *detection, saw_detection other) {
    const double low_edge = fmin(detection->frequency - detection->bandwidth / 2,
                                 other.frequency - other.bandwidth / 2);
    const double high_edge = fmax(detection->frequency + detection->bandwidth / 2,
                                  other.frequency + other.bandwidth / 2);
    detection->frequency = (low_edge + high_edge) / 2;
    detection->bandwidth = high_edge - low_edge;
}

// A decoder needs both FSK tones, so each track of an ambiguous pair announces the band of both.
static void include_paired_band(tracker *self, saw_track *track, saw_detection *detection) {
    const saw_track_table *table = &self->tables[self->layer];
    saw_track *paired_track = saw_find_paired_track(table, track);
    if (track->paired_detection.bandwidth > 0) {
        widen_band(detection, track->paired_detection);
    } else if (paired_track) {
        paired_track->paired_detection = *detection;
        widen_band(detection, measure_detection(self, table, paired_track));
    }
}

// Leaves `track->id` at 0 if the output has no capacity for both of the track's packets.
static void announce_track(tracker *self, saw_track *track, saw_detection detection) {
    include_paired_band(self, track, &detection);
    if (self->output_count + self->announced_count + 2 <= self->output_capacity) {
        track->id = ++self->last_id;
        track->announced_detection = detection;
        self->announced_count++;
        emit_packet(self, track, detection, false);
    }
}

static void emit_last_packet(tracker *self, saw_track *track, saw_detection detection) {
    if (!track->id) {
        announce_track(self, track, detection);
    }
    if (!track->id) {
        self->dropped_count++;
        return;
    }
    emit_packet(self, track, detection, true);
    self->announced_count--;
    track->id = 0;
}

// Tracks ------------------------------------------------------------------------------------------

static bool exceeds_passband(const tracker *self, saw_detection announced, saw_detection current) {
    return 2 * fabs(current.frequency - announced.frequency) + current.bandwidth >
           saw_get_extraction_passband(announced.bandwidth, self->spectrum.bin_hz);
}

// Shortens the track to its last BAND_CHECK_ROWS rows, and scales its sums in proportion.
static void restart_track(const tracker *self, saw_track *track) {
    const double fraction = fmin(1, BAND_CHECK_ROWS / (double)(self->row - track->first_row));
    track->first_row = self->row - BAND_CHECK_ROWS;
    const double row_count = ceil(fraction * (double)track->row_count);
    const double scale = row_count / (double)track->row_count;
    track->energy *= scale;
    track->floor_sum *= scale;
    track->cell_count *= scale;
    track->row_count = (uint64_t)row_count;
    memset(track->initial_powers, 0, sizeof track->initial_powers);
}

// If the track exceeds its extraction passband, ends its signal at the previous band check, when it
// still fitted, and announces a new signal from there.
static void split_drifted_track(tracker *self, saw_track_table *table, saw_track *track) {
    saw_detection previous = track->announced_detection;
    if (self->row - track->last_row >= BAND_CHECK_ROWS ||
        !exceeds_passband(self, previous, measure_detection(self, table, track))) {
        return;
    }
    restart_track(self, track);
    const saw_detection next = measure_detection(self, table, track);
    previous.duration = next.start - previous.start;
    emit_last_packet(self, track, previous);
    announce_track(self, track, next);
}

#define FOR_EACH_TRACK(track, self)                                                                \
    for (const saw_track_table *layer = (self)->tables; layer < (self)->tables + LAYER_COUNT;      \
         layer++)                                                                                  \
        for (saw_track * (track) = layer->items; (track) < layer->items + layer->count; (track)++)

static bool is_spur_of_any_track(const tracker *self, const saw_track *track) {
    bool is_spur = track->is_spur;
    FOR_EACH_TRACK(parent, self) {
        is_spur =
            is_spur || (parent != track && saw_is_spur(track, parent, self->finder.threshold));
    }
    return is_spur;
}

// The track's spurs may end a few rows later, so they are marked before it is removed.
static void terminate_track(tracker *self, saw_track_table *table, saw_track *track) {
    if (track->id) {
        split_drifted_track(self, table, track);
    }
    if (track->id || !is_spur_of_any_track(self, track)) {
        emit_last_packet(self, track, measure_detection(self, table, track));
    }
    FOR_EACH_TRACK(other, self) {
        other->is_spur |= saw_is_spur(other, track, self->finder.threshold);
    }
    saw_remove_track(table, track);
}

static bool needs_confirmation(const tracker *self, const saw_track *track) {
    return !track->id && self->row - track->first_row >= SAW_CONFIRMATION_ROWS;
}

static bool has_ended(const tracker *self, const saw_track *track) {
    return self->is_flushing || self->row - track->last_row > self->hang_rows;
}

static void maintain_track(tracker *self, saw_track_table *table, saw_track *track) {
    const bool is_recent = self->row - track->last_row < BAND_CHECK_ROWS;
    if (!needs_confirmation(self, track)) {
        if (track->id && is_recent && (self->row - track->first_row) % BAND_CHECK_ROWS == 0) {
            split_drifted_track(self, table, track);
            saw_trim_track(table, track);
        }
    } else if (!is_spur_of_any_track(self, track)) {
        announce_track(self, track, measure_detection(self, table, track));
    } else if (is_recent) {
        restart_track(self, track); // it stays tentative, since it may outlast its parent
    } else {
        saw_remove_track(table, track);
    }
}

// Returns true after a merge, which invalidates pointers to tracks.
static bool try_merge_fsk_pair(const tracker *self, saw_track_table *table,
                               const saw_track *track) {
    if (track->id || !(needs_confirmation(self, track) || has_ended(self, track))) {
        return false;
    }
    for (const saw_track *other = table->items; other < table->items + table->count; other++) {
        if (other != track && saw_is_fsk_pair(table, track, other) &&
            saw_try_merge_tracks(table, track, other)) {
            return true;
        }
    }
    return false;
}

static void update_tracks(tracker *self) {
    for (self->layer = 0; self->layer < LAYER_COUNT; self->layer++) {
        saw_track_table *table = &self->tables[self->layer];
        for (size_t i = 0; i < table->count;) {
            i = try_merge_fsk_pair(self, table, &table->items[i]) ? 0 : i + 1;
        }
        for (size_t i = table->count; i--;) {
            if (has_ended(self, &table->items[i])) {
                terminate_track(self, table, &table->items[i]);
            } else {
                maintain_track(self, table, &table->items[i]);
            }
        }
    }
}

// Rows --------------------------------------------------------------------------------------------

// Returns 0 if `run` has no overlay. Otherwise returns the geometric mean, at least 1, of the
// cells' power over their stationary power: the gain common to all bins, as from fading.
static float estimate_parent_gain(const tracker *self, saw_cell_list run) {
    const saw_track *parent = NULL;
    float parent_power = 0;
    float run_power = 0;
    for (const saw_cell *cell = run.items; cell < run.items + run.count; cell++) {
        const saw_track *owner = saw_get_bin_owner(&self->tables[BASE_LAYER], cell->index);
        if (cell->stationary_power > 0 && owner && owner != parent &&
            owner->row_count >= MIN_PARENT_ROWS) {
            parent = owner;
            parent_power += parent->mean_power;
        }
        run_power += cell->power - cell->floor;
    }
    if (!parent || run_power < OVERLAY_POWER_RATIO * parent_power) {
        return 0;
    }
    float log_sum = 0;
    float count = 0;
    for (const saw_cell *cell = run.items; cell < run.items + run.count; cell++) {
        log_sum += cell->stationary_power > 0 ? logf(cell->power / cell->stationary_power) : 0;
        count += cell->stationary_power > 0 ? 1 : 0;
    }
    return fmaxf(1, expf(log_sum / count));
}

static void append_cell(saw_cell_list *cells, saw_cell cell) {
    cells->items[cells->count++] = cell;
}

// Under an overlay, the base layer receives the stationary power instead of the measured power.
static void split_run_into_layers(tracker *self, saw_cell_list run) {
    const float gain = estimate_parent_gain(self, run);
    for (const saw_cell *cell = run.items; cell < run.items + run.count; cell++) {
        if (gain == 0) {
            append_cell(&self->cells[BASE_LAYER], *cell);
            continue;
        }
        if (cell->stationary_power > 0) {
            append_cell(&self->cells[BASE_LAYER],
                        (saw_cell){cell->index, cell->stationary_power, cell->floor});
        }
        const float floor = fmaxf(cell->floor, cell->stationary_power);
        if (cell->power > self->finder.threshold * fmaxf(floor, gain * cell->stationary_power)) {
            append_cell(&self->cells[OVERLAY_LAYER], (saw_cell){cell->index, cell->power, floor});
        }
    }
}

// A run is a sequence of cells without a hole of more than SAW_MAX_HOLE_BINS.
static void split_row_into_layers(tracker *self, saw_cell_list row) {
    self->cells[BASE_LAYER].count = self->cells[OVERLAY_LAYER].count = 0;
    for (size_t first = 0, end = 1; first < row.count; end++) {
        if (end == row.count || saw_count_hole_bins(&self->finder, row.items[end - 1].index,
                                                    row.items[end].index) > SAW_MAX_HOLE_BINS) {
            split_run_into_layers(self, (saw_cell_list){row.items + first, end - first});
            first = end;
        }
    }
}

// Returns 0 for a base track in a row with overlays, since the window includes their power.
static float get_max_power(void *context, uint32_t bin) {
    const tracker *self = context;
    const saw_track *owner = saw_get_bin_owner(&self->tables[self->layer], bin);
    float max_power = 0;
    for (size_t i = 0; i < WINDOW_ROWS; i++) {
        max_power = fmaxf(max_power, self->window[i].powers[bin]);
    }
    return self->layer == BASE_LAYER && owner && self->cells[OVERLAY_LAYER].count ? 0 : max_power;
}

static void add_blob(void *context, saw_cell_list blob, const saw_cell *peak, float skirt_radius) {
    tracker *self = context;
    saw_associate_blob(&self->tables[self->layer], self->row, blob, peak, skirt_radius);
}

// Appends a row to the window, and processes the row at the window's centre.
static void push_row(tracker *self, const saw_cell *cells, size_t cell_count) {
    window_row *slot = &self->window[self->next_row % WINDOW_ROWS];
    for (size_t i = 0; i < slot->cells.count; i++) {
        slot->powers[slot->cells.items[i].index] = 0;
    }
    const uint32_t row_offset =
        (uint32_t)(self->next_row % SAW_CFAR_STEP_ROWS * self->config.bin_count);
    for (size_t i = 0; i < cell_count; i++) {
        slot->cells.items[i] = cells[i];
        slot->cells.items[i].index -= row_offset;
        slot->powers[cells[i].index - row_offset] = cells[i].power;
    }
    slot->cells.count = cell_count;
    self->row = self->next_row++ - LOOKAHEAD_ROWS;
    const saw_cell_list row = self->window[(self->next_row + LOOKAHEAD_ROWS) % WINDOW_ROWS].cells;
    if (row.count) {
        split_row_into_layers(self, row);
        for (self->layer = 0; self->layer < LAYER_COUNT; self->layer++) {
            saw_find_blobs(&self->finder, self->cells[self->layer]);
        }
    }
    saw_decay_skirts(&self->finder);
    update_tracks(self);
}

// Drains the window and terminates all tracks.
static void flush_tracks(tracker *self) {
    for (size_t i = 0; i < WINDOW_ROWS; i++) {
        push_row(self, NULL, 0);
    }
    self->is_flushing = true;
    update_tracks(self);
    self->is_flushing = false;
}

// No track continues across a position jump or a retune.
static void process_step(tracker *self, const saw_packet *packet) {
    if (packet->start != self->next_row || packet->frequency != self->step.frequency) {
        flush_tracks(self);
        self->next_row = packet->start;
    }
    self->step = *packet;
    const saw_cell *cell = (const saw_cell *)(packet + 1);
    const saw_cell *const end = cell + packet->samples / sizeof *cell;
    for (size_t row = 1; row <= SAW_CFAR_STEP_ROWS; row++) {
        const saw_cell *first = cell;
        while (cell < end && cell->index < row * self->config.bin_count) {
            cell++;
        }
        push_row(self, first, (size_t)(cell - first));
    }
}

// Block callbacks ---------------------------------------------------------------------------------

static int configure(void *state, saw_setup *setup) {
    tracker *self = state;
    self->config = *(const saw_detector_config *)saw_get_init_data(setup->node);
    self->spectrum = *saw_get_power_spectrum(&setup->inputs[0]);
    self->row_rate = setup->inputs[0].rate;
    self->hang_rows = (uint64_t)fmax(self->config.hang_seconds * self->row_rate, MIN_HANG_ROWS);
    self->output_capacity = OUTPUT_BYTES / sizeof(saw_packet) + self->config.bin_count;
    saw_set_packet_limits(setup->node, 0, self->output_capacity * sizeof(saw_packet));
    return 0;
}

static int start(void *state, const saw_setup *setup) {
    tracker *self = state;
    saw_node *node = setup->node;
    const size_t bin_count = self->config.bin_count;
    for (window_row *slot = self->window; slot < self->window + WINDOW_ROWS; slot++) {
        if (!(slot->cells.items = saw_alloc(node, bin_count, sizeof(saw_cell))) ||
            !(slot->powers = saw_alloc(node, bin_count, sizeof(float)))) {
            return -1;
        }
    }
    for (size_t layer = 0; layer < LAYER_COUNT; layer++) {
        if (!(self->cells[layer].items = saw_alloc(node, bin_count, sizeof(saw_cell))) ||
            saw_init_track_table(&self->tables[layer], node, &self->config)) {
            return -1;
        }
    }
    self->finder = (saw_blob_finder){.bin_count = bin_count,
                                     .dc_bin = self->config.dc_bin,
                                     .threshold = (float)self->config.threshold,
                                     .peaks = saw_alloc(node, bin_count, sizeof(saw_peak)),
                                     .is_assigned = saw_alloc(node, bin_count, sizeof(bool)),
                                     .get_max_power = get_max_power,
                                     .add_blob = add_blob,
                                     .context = self};
    return self->finder.peaks && self->finder.is_assigned ? 0 : -1;
}

static int work(void *state, saw_io *io) {
    tracker *self = state;
    self->output = io->outputs[0].data;
    self->output_count = self->dropped_count = 0;
    SAW_FOR_EACH_PACKET(packet, io->inputs[0]) {
        process_step(self, packet);
    }
    if (io->end_of_stream) {
        flush_tracks(self);
    }
    if (self->dropped_count) {
        saw_increment_counter(io->node, "signals left out, as too many came at once",
                              self->dropped_count);
    }
    *saw_get_packet_byte_counter(io) = self->output_count * sizeof(saw_packet);
    return 0;
}

static const saw_block block = {
    .type = "track",
    .help = "Associates detected cells into signals",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(tracker),
    .accepts_packets = true,
    .internal = true,
    .configure = configure,
    .start = start,
    .work = work,
};
SAW_EXPORT_BLOCKS(&block);
