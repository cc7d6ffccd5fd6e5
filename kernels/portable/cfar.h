// Order-statistic CFAR detection in power spectra, for CPU and GPU. The work is a sequence of
// passes over independent items: one thread per item on a GPU, one loop per pass on a CPU.
//
// A row is one power spectrum. The cell under test is the mean of three adjacent bins in two
// consecutive rows, and is detected if it exceeds `threshold` times the bin's noise floor.
//
// The floor is estimated once per step. A bin's level is the median over time of its recent chunk
// means, and is normally the floor. If the level exceeds the threshold over the levels of the
// surrounding subbands, the bin contains a stationary signal, and the subbands supply its floor.
#ifndef BANDSAW_KERNELS_PORTABLE_CFAR_H
#define BANDSAW_KERNELS_PORTABLE_CFAR_H

#ifdef __CUDACC_RTC__
#define SAW_CFAR_STRIP_BINS 1
#define saw_count_bits __popc
#define SAW_CFAR_UNROLL _Pragma("unroll 16") // hides load latency, since occupancy is low
#else
#include <bandsaw/packet.h>
#define SAW_CFAR_STRIP_BINS 32 // bins per item, for vectorisation
#define saw_count_bits __builtin_popcount
#define SAW_CFAR_UNROLL
#endif

enum {
    SAW_CFAR_STEP_ROWS = 128, // a step has one floor estimate and outputs one packet
    SAW_CFAR_CHUNK_ROWS = 32,
    SAW_CFAR_STEP_CHUNKS = SAW_CFAR_STEP_ROWS / SAW_CFAR_CHUNK_ROWS,
    SAW_CFAR_WINDOW_CHUNKS = 32, // length of the reference window in time
    SAW_CFAR_MAX_STEPS = 24,     // per invocation of the passes
    SAW_CFAR_RING_CHUNKS = SAW_CFAR_WINDOW_CHUNKS + SAW_CFAR_MAX_STEPS * SAW_CFAR_STEP_CHUNKS,
    SAW_CFAR_SUBBANDS = 64,
    SAW_CFAR_PROBE_BINS = 7,        // a subband's level is the median over this many bins
    SAW_CFAR_OPENING_SUBBANDS = 22, // a stationary signal at least this wide counts as floor
    SAW_CFAR_EDGE_SUBBANDS = 6,     // the same limit at either end of the spectrum
    SAW_CFAR_DC_RADIUS = 3,         // bins around 0 Hz in which stationary power counts as floor
    SAW_CFAR_MIN_BINS = 64,
};
#define SAW_CFAR_MAX_POWER 1e30F        // keeps sums of powers finite
#define SAW_CFAR_MAX_LEVEL_RATIO 1.6F   // slope limit of the floor, per subband
#define SAW_CFAR_MEDIAN_PER_OCTILE 1.2F // for noise: its median over its lowest octile
#define SAW_CFAR_MAX_GAIN 2.F           // a larger rise of the whole spectrum is a wideband signal

// A detected cell. A packet contains the cells of one step as bytes, sorted by `index`. Its `start`
// is the step's first row, and its `frequency` is the input's retune offset in Hz.
typedef struct saw_cell {
    uint32_t index; // row * bin_count + bin
    float power, floor;
    float stationary_power; // of a signal that occupies the bin throughout the window, or 0
} saw_cell;

typedef struct saw_cfar_step {
    uint64_t position;
    uint32_t valid_rows[SAW_CFAR_STEP_CHUNKS]; // one bit per row
    double frequency_offset;
    int64_t time_ns;             // of the first row
    uint32_t window_chunk_count; // chunks in the window since the start or the last retune
} saw_cfar_step;

typedef struct saw_cfar_arguments {
    const float *rows; // preceded by one row of history
    uint32_t bin_count, word_count, dc_bin;
    uint32_t step_count;
    uint32_t first_step;  // index of steps[0] within the call of work()
    uint32_t first_chunk; // index into `chunk_means`
    float threshold;

    float *chunk_means; // [SAW_CFAR_RING_CHUNKS][bin]
    float *levels;      // [step][bin]: median over the window
    float *octiles;     // [step][bin]: lowest octile; after the threshold pass, stationary power
    float *subband_levels, *subband_floors; // [step][subband]
    float *subband_gains, *gains; // [step][subband] and [step]: the step's power over the levels
    float *floors, *thresholds;   // [step][bin]
    uint32_t *masks;              // [row][word]: one bit per detected cell
    uint32_t *word_offsets;       // [row][word]: the row's cell count before the word
    uint32_t *row_offsets;        // [row]: the row's cell count, then its prefix sum in the step
    uint32_t *step_cell_counts;   // [step within the call]
    char *packets;
    uint64_t *packet_bytes;
    saw_cfar_step steps[SAW_CFAR_MAX_STEPS];
} saw_cfar_arguments;

SAW_INLINE uint32_t saw_count_inner_strips(const saw_cfar_arguments *cfar) {
    return (cfar->bin_count - 2 + SAW_CFAR_STRIP_BINS - 1) / SAW_CFAR_STRIP_BINS;
}

// Returns the first bin of strip `index`, for strips of `width` bins. The two outermost bins lack a
// neighbour and are excluded. The last strip overlaps the previous one to stay in range.
SAW_INLINE uint32_t saw_get_strip_start(const saw_cfar_arguments *cfar, uint32_t index,
                                        uint32_t width) {
    return 1 + (index * width + width + 2 <= cfar->bin_count ? index * width
                                                             : cfar->bin_count - 2 - width);
}

// Returns false for NaN, overflow and the zeros of a gap.
SAW_INLINE bool saw_is_valid_power(float power) {
    return (power > 0) & (power < SAW_CFAR_MAX_POWER);
}

// Averages each bin over the valid rows of a chunk.
SAW_INLINE void saw_cfar_average_chunk(const saw_cfar_arguments *cfar, uint32_t item) {
    const uint32_t strip_count = (cfar->bin_count + SAW_CFAR_STRIP_BINS - 1) / SAW_CFAR_STRIP_BINS;
    const uint32_t chunk = item / strip_count;
    const uint32_t bin = item % strip_count + 1 < strip_count
                             ? item % strip_count * SAW_CFAR_STRIP_BINS
                             : cfar->bin_count - SAW_CFAR_STRIP_BINS;
    const uint32_t valid_rows =
        cfar->steps[chunk / SAW_CFAR_STEP_CHUNKS].valid_rows[chunk % SAW_CFAR_STEP_CHUNKS];
    float sums[SAW_CFAR_STRIP_BINS] = {0};
    float counts[SAW_CFAR_STRIP_BINS] = {0};
    SAW_CFAR_UNROLL for (uint32_t row = 0; row < SAW_CFAR_CHUNK_ROWS; row++) {
        const float *power =
            cfar->rows + (size_t)(chunk * SAW_CFAR_CHUNK_ROWS + row) * cfar->bin_count + bin;
        const float weight = (float)(valid_rows >> row & 1);
        for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
            const float value = power[i] * weight;
            sums[i] += saw_is_valid_power(value) ? value : 0;
            counts[i] += saw_is_valid_power(value) ? 1.F : 0;
        }
    }
    // A mean of few rows is too noisy. The first chunk is exempt, as a short stream has no other.
    const float min_count = chunk + cfar->steps[0].position ? SAW_CFAR_CHUNK_ROWS / 2.F : 1;
    const size_t slot = (cfar->first_chunk + chunk) % SAW_CFAR_RING_CHUNKS;
    float *means = cfar->chunk_means + slot * cfar->bin_count;
    for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
        means[bin + i] = counts[i] >= min_count ? sums[i] / counts[i] : 0;
    }
}

// Computes the median and the lowest octile of the three-bin chunk means in the window. Both are 0
// if the window has no valid chunk.
SAW_INLINE void saw_cfar_estimate_level(const saw_cfar_arguments *cfar, uint32_t item) {
    const uint32_t step = item / saw_count_inner_strips(cfar);
    const uint32_t bin =
        saw_get_strip_start(cfar, item % saw_count_inner_strips(cfar), SAW_CFAR_STRIP_BINS);
    const uint32_t newest_chunk = cfar->first_chunk + (step + 1) * SAW_CFAR_STEP_CHUNKS - 1;
    float values[SAW_CFAR_WINDOW_CHUNKS][SAW_CFAR_STRIP_BINS];
    int32_t invalid_counts[SAW_CFAR_STRIP_BINS] = {0};
    for (uint32_t age = 0; age < SAW_CFAR_WINDOW_CHUNKS; age++) {
        const size_t slot = (newest_chunk + SAW_CFAR_RING_CHUNKS - age) % SAW_CFAR_RING_CHUNKS;
        const float *means = cfar->chunk_means + slot * cfar->bin_count + bin - 1;
        const float weight = age < cfar->steps[step].window_chunk_count ? 1.F / 3 : 0;
        for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
            values[age][i] = (means[i] + means[i + 1] + means[i + 2]) * weight;
            invalid_counts[i] += values[age][i] == 0;
        }
    }
    // The q-quantile is the largest value whose rank is less than q times the valid count.
    float levels[SAW_CFAR_STRIP_BINS] = {0};
    float octiles[SAW_CFAR_STRIP_BINS] = {0};
    for (uint32_t age = 0; age < SAW_CFAR_WINDOW_CHUNKS; age++) {
        int32_t smaller_counts[SAW_CFAR_STRIP_BINS] = {0};
        for (uint32_t other = 0; other < SAW_CFAR_WINDOW_CHUNKS; other++) {
            for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
                smaller_counts[i] += values[other][i] < values[age][i];
            }
        }
        for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
            const float value = values[age][i];
            const int32_t rank = smaller_counts[i] - invalid_counts[i];
            const int32_t valid_count = SAW_CFAR_WINDOW_CHUNKS - invalid_counts[i];
            levels[i] = ((2 * rank < valid_count) & (value > levels[i])) ? value : levels[i];
            octiles[i] = ((8 * rank < valid_count) & (value > octiles[i])) ? value : octiles[i];
        }
    }
    for (size_t i = 0; i < SAW_CFAR_STRIP_BINS; i++) {
        cfar->levels[(size_t)step * cfar->bin_count + bin + i] = levels[i];
        cfar->octiles[(size_t)step * cfar->bin_count + bin + i] = octiles[i];
    }
}

// Returns true if a stable ascending sort would move values[index] to index `rank`.
SAW_INLINE bool saw_has_rank(const float *values, uint32_t count, uint32_t index, uint32_t rank) {
    uint32_t smaller_count = 0;
    for (uint32_t other = 0; other < count; other++) {
        smaller_count +=
            values[other] < values[index] || (values[other] == values[index] && other < index);
    }
    return smaller_count == rank;
}

// Computes a subband's level and gain as medians over evenly spaced probe bins.
SAW_INLINE void saw_cfar_probe_subband(const saw_cfar_arguments *cfar, uint32_t item) {
    const uint32_t step = item / SAW_CFAR_SUBBANDS;
    float levels[SAW_CFAR_PROBE_BINS];
    float gains[SAW_CFAR_PROBE_BINS];
    for (uint32_t i = 0; i < SAW_CFAR_PROBE_BINS; i++) {
        const uint32_t probe = item % SAW_CFAR_SUBBANDS * SAW_CFAR_PROBE_BINS + i;
        const uint32_t bin =
            1 + probe * (cfar->bin_count - 2) / (SAW_CFAR_SUBBANDS * SAW_CFAR_PROBE_BINS);
        float sum = 0;
        float valid_count = 0;
        for (uint32_t chunk = 0; chunk < SAW_CFAR_STEP_CHUNKS; chunk++) {
            const size_t slot =
                (cfar->first_chunk + step * SAW_CFAR_STEP_CHUNKS + chunk) % SAW_CFAR_RING_CHUNKS;
            sum += cfar->chunk_means[slot * cfar->bin_count + bin];
            valid_count += cfar->chunk_means[slot * cfar->bin_count + bin] > 0 ? 1 : 0;
        }
        levels[i] = cfar->levels[(size_t)step * cfar->bin_count + bin];
        gains[i] = levels[i] * valid_count > 0 ? sum / valid_count / levels[i] : 0;
    }
    for (uint32_t i = 0; i < SAW_CFAR_PROBE_BINS; i++) {
        if (saw_has_rank(levels, SAW_CFAR_PROBE_BINS, i, SAW_CFAR_PROBE_BINS / 2)) {
            cfar->subband_levels[item] = levels[i];
        }
        if (saw_has_rank(gains, SAW_CFAR_PROBE_BINS, i, SAW_CFAR_PROBE_BINS / 2)) {
            cfar->subband_gains[item] = gains[i];
        }
    }
}

// Returns true if the levels descend from `subband` to `floor` within the slope limit, which the
// edges of a signal exceed.
SAW_INLINE bool saw_has_smooth_descent(const float *levels, int subband, int direction,
                                       float floor) {
    for (int next = subband + direction; next >= 0 && next < SAW_CFAR_SUBBANDS; next += direction) {
        const float previous_level = levels[next - direction];
        if (previous_level > SAW_CFAR_MAX_LEVEL_RATIO * levels[next] ||
            levels[next] > SAW_CFAR_MAX_LEVEL_RATIO * previous_level) {
            return false;
        }
        if (levels[next] < SAW_CFAR_MAX_LEVEL_RATIO * floor) {
            return true;
        }
    }
    return false;
}

// The floor is a morphological opening of the subband levels: the maximum of the minima of all
// windows that contain or adjoin the subband. This preserves slopes and steps, and removes signals
// narrower than the window. A local maximum with a smooth flank is part of the floor too.
SAW_INLINE void saw_cfar_estimate_floor(const saw_cfar_arguments *cfar, uint32_t item) {
    const int subband = (int)(item % SAW_CFAR_SUBBANDS);
    const float *levels = cfar->subband_levels + (item - subband);
    float opening = 0;
    for (int left = subband - SAW_CFAR_OPENING_SUBBANDS; left <= subband + 1; left++) {
        const int first = left > 0 ? left : 0;
        const int end = left + SAW_CFAR_OPENING_SUBBANDS < SAW_CFAR_SUBBANDS
                            ? left + SAW_CFAR_OPENING_SUBBANDS
                            : SAW_CFAR_SUBBANDS;
        float minimum = end - first < SAW_CFAR_EDGE_SUBBANDS ? 0 : levels[first];
        SAW_CFAR_UNROLL for (int i = first; i < end; i++) {
            minimum = levels[i] < minimum ? levels[i] : minimum;
        }
        opening = minimum > opening ? minimum : opening;
    }
    const bool is_smooth_maximum = levels[subband] > SAW_CFAR_MAX_LEVEL_RATIO * opening &&
                                   (saw_has_smooth_descent(levels, subband, -1, opening) ||
                                    saw_has_smooth_descent(levels, subband, 1, opening));
    cfar->subband_floors[item] = is_smooth_maximum ? levels[subband] : opening;
    // The medians lag a rising floor, as under AGC. The subband gains' lowest octile corrects that.
    if (saw_has_rank(cfar->subband_gains + (item - subband), SAW_CFAR_SUBBANDS, (uint32_t)subband,
                     SAW_CFAR_SUBBANDS / 8)) {
        cfar->gains[item / SAW_CFAR_SUBBANDS] =
            fminf(fmaxf(cfar->subband_gains[item], 1), SAW_CFAR_MAX_GAIN);
    }
}

// Selects a bin's floor and absolute threshold. For hysteresis, the threshold of a weak stationary
// signal is half of its level.
SAW_INLINE void saw_cfar_set_threshold(const saw_cfar_arguments *cfar, uint32_t item) {
    const uint32_t step = item / cfar->bin_count;
    const uint32_t bin = item % cfar->bin_count;
    const float subband_floor =
        cfar->subband_floors[step * SAW_CFAR_SUBBANDS + bin * SAW_CFAR_SUBBANDS / cfar->bin_count];
    const float level = cfar->levels[item];
    const float octile = cfar->octiles[item];
    const bool is_dc = bin + SAW_CFAR_DC_RADIUS - cfar->dc_bin <= 2 * SAW_CFAR_DC_RADIUS;
    const bool is_stationary = !is_dc && level > cfar->threshold * subband_floor;
    const bool is_continuous = is_stationary && octile > cfar->threshold * subband_floor;
    // Bursts raise the median but not the octile, from which the noise level can then be derived.
    const float idle_level =
        fminf(level, fmaxf(subband_floor, SAW_CFAR_MEDIAN_PER_OCTILE * octile));
    const float noise_level =
        !is_dc && level > SAW_CFAR_MAX_LEVEL_RATIO * subband_floor ? idle_level : level;
    const float stationary_floor =
        !is_continuous && octile > subband_floor ? octile : subband_floor;
    const float floor = cfar->gains[step] * (is_stationary ? stationary_floor : noise_level);
    const float threshold = cfar->threshold * floor;
    cfar->floors[item] = floor;
    cfar->thresholds[item] = floor == 0                               ? SAW_CFAR_MAX_POWER
                             : is_stationary && level < 2 * threshold ? level / 2
                                                                      : threshold;
    cfar->octiles[item] = is_continuous ? octile : 0;
}

// `power` and `previous` point to the cell's lowest bin in its row and in the previous row.
SAW_INLINE float saw_get_cell_power(const float *power, const float *previous) {
    return (power[0] + power[1] + power[2] + previous[0] + previous[1] + previous[2]) * (1.F / 6);
}

// Sets one word of the detection mask. On a GPU, each thread of a warp contributes one bit.
SAW_INLINE void saw_cfar_test_cells(const saw_cfar_arguments *cfar, uint32_t item) {
    const uint32_t mask_index = item / (32 / SAW_CFAR_STRIP_BINS);
    const uint32_t row = mask_index / cfar->word_count;
    const uint32_t word = mask_index % cfar->word_count;
    const uint32_t bin = saw_get_strip_start(cfar, word, 32);
    const float *power = cfar->rows + (size_t)row * cfar->bin_count + bin - 1;
    const float *previous = power - cfar->bin_count;
    const float *thresholds =
        cfar->thresholds + (size_t)(row / SAW_CFAR_STEP_ROWS) * cfar->bin_count + bin;
    const uint32_t first_bit = item % (32 / SAW_CFAR_STRIP_BINS);
    uint32_t mask = 0;
    for (uint32_t i = first_bit; i < first_bit + SAW_CFAR_STRIP_BINS; i++) {
        const float cell_power = saw_get_cell_power(power + i, previous + i);
        mask |= (uint32_t)((cell_power > thresholds[i]) & (cell_power < SAW_CFAR_MAX_POWER)) << i;
    }
#ifdef __CUDACC_RTC__
    mask = __ballot_sync(~0U, mask != 0);
#endif
    const uint32_t valid_rows = cfar->steps[row / SAW_CFAR_STEP_ROWS]
                                    .valid_rows[row % SAW_CFAR_STEP_ROWS / SAW_CFAR_CHUNK_ROWS];
    if (first_bit == 0) {
        cfar->masks[mask_index] =
            valid_rows >> row % SAW_CFAR_CHUNK_ROWS & 1 ? mask >> (1 + 32 * word - bin) : 0;
    }
}

// Computes the exclusive prefix sum of the masks' bit counts.
SAW_INLINE void saw_sum_bit_counts(const uint32_t *__restrict__ masks,
                                   uint32_t *__restrict__ offsets, uint32_t word_count,
                                   uint32_t *__restrict__ total) {
    uint32_t cell_count = 0;
    SAW_CFAR_UNROLL for (uint32_t word = 0; word < word_count; word++) {
        offsets[word] = cell_count;
        cell_count += (uint32_t)saw_count_bits(masks[word]);
    }
    *total = cell_count;
}

SAW_INLINE void saw_cfar_count_row_cells(const saw_cfar_arguments *cfar, uint32_t row) {
    const size_t first_word = (size_t)row * cfar->word_count;
    saw_sum_bit_counts(cfar->masks + first_word, cfar->word_offsets + first_word, cfar->word_count,
                       cfar->row_offsets + row);
}

SAW_INLINE void saw_cfar_count_step_cells(const saw_cfar_arguments *cfar, uint32_t step) {
    const uint32_t *row_cell_counts = cfar->row_offsets + (size_t)step * SAW_CFAR_STEP_ROWS;
    uint32_t offsets[SAW_CFAR_STEP_ROWS];
    uint32_t cell_count = 0;
    SAW_CFAR_UNROLL for (uint32_t row = 0; row < SAW_CFAR_STEP_ROWS; row++) {
        offsets[row] = cell_count;
        cell_count += row_cell_counts[row];
    }
    for (uint32_t row = 0; row < SAW_CFAR_STEP_ROWS; row++) {
        cfar->row_offsets[(size_t)step * SAW_CFAR_STEP_ROWS + row] = offsets[row];
    }
    cfar->step_cell_counts[cfar->first_step + step] = cell_count;
}

SAW_INLINE size_t saw_get_cfar_packet_offset(const saw_cfar_arguments *cfar, uint32_t step) {
    size_t offset = 0;
    for (uint32_t i = 0; i < cfar->first_step + step; i++) {
        offset += sizeof(saw_packet) + cfar->step_cell_counts[i] * sizeof(saw_cell);
    }
    return offset;
}

SAW_INLINE void saw_write_cfar_header(const saw_cfar_arguments *cfar, uint32_t step) {
    saw_packet header = {0};
    header.start = cfar->steps[step].position;
    header.frequency = cfar->steps[step].frequency_offset;
    header.time_ns = cfar->steps[step].time_ns;
    header.type = SAW_U8;
    header.samples = cfar->step_cell_counts[cfar->first_step + step] * (uint32_t)sizeof(saw_cell);
    const size_t offset = saw_get_cfar_packet_offset(cfar, step);
    *(saw_packet *)(cfar->packets + offset) = header;
    if (step + 1 == cfar->step_count) {
        *cfar->packet_bytes = offset + saw_get_packet_bytes(&header);
    }
}

// Stream compaction: writes the cells of one mask word at their offsets in the step's packet.
SAW_INLINE void saw_cfar_write_cells(const saw_cfar_arguments *cfar, uint32_t item) {
    uint32_t mask = cfar->masks[item];
    if (item % (SAW_CFAR_STEP_ROWS * cfar->word_count) == 0) {
        saw_write_cfar_header(cfar, item / cfar->word_count / SAW_CFAR_STEP_ROWS);
    }
    if (!mask) {
        return;
    }
    const uint32_t row = item / cfar->word_count;
    const uint32_t step = row / SAW_CFAR_STEP_ROWS;
    saw_cell *cell =
        (saw_cell *)(cfar->packets + saw_get_cfar_packet_offset(cfar, step) + sizeof(saw_packet)) +
        cfar->row_offsets[row] + cfar->word_offsets[item];
    for (uint32_t bin = 1 + item % cfar->word_count * 32; mask; bin++, mask >>= 1) {
        if (mask & 1) {
            const float *power = cfar->rows + (size_t)row * cfar->bin_count + bin - 1;
            cell->index = row % SAW_CFAR_STEP_ROWS * cfar->bin_count + bin;
            cell->power = saw_get_cell_power(power, power - cfar->bin_count);
            cell->floor = cfar->floors[(size_t)step * cfar->bin_count + bin];
            cell->stationary_power = cfar->octiles[(size_t)step * cfar->bin_count + bin];
            cell++;
        }
    }
}

// Expands PASS(name, items per step) for each pass in order, for strips of `strip` bins.
#define SAW_CFAR_PASSES(PASS, strip)                                                               \
    PASS(average_chunk, (cfar->bin_count + (strip)-1) / (strip)*SAW_CFAR_STEP_CHUNKS)              \
    PASS(estimate_level, (cfar->bin_count - 2 + (strip)-1) / (strip))                              \
    PASS(probe_subband, SAW_CFAR_SUBBANDS)                                                         \
    PASS(estimate_floor, SAW_CFAR_SUBBANDS)                                                        \
    PASS(set_threshold, cfar->bin_count)                                                           \
    PASS(test_cells, SAW_CFAR_STEP_ROWS * cfar->word_count * (32 / (strip)))                       \
    PASS(count_row_cells, SAW_CFAR_STEP_ROWS)                                                      \
    PASS(count_step_cells, 1)                                                                      \
    PASS(write_cells, SAW_CFAR_STEP_ROWS * cfar->word_count)

#endif
