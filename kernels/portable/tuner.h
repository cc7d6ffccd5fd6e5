// The tuner's arithmetic, for both devices. A channel is a range of bins of the shared spectrum,
// which is weighted, inverse transformed, and mixed to baseband.
#ifndef BANDSAW_KERNELS_PORTABLE_TUNER_H
#define BANDSAW_KERNELS_PORTABLE_TUNER_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

enum { SAW_EDGE_TERMS = 18 };

// The parameters of one channel. If `bin_count` is 0, its output is zero.
typedef struct saw_tuner_channel {
    uint32_t first_bin, bin_count; // the range may wrap around the spectrum
    // The centre of each transition band, in bins from the nearer end of the range.
    float rise, fall;
    float steepness;        // 2 / transition width in bins
    uint64_t bin_increment; // phase increment of the first bin per output sample
    saw_oscillator centre;  // at the centre frequency
} saw_tuner_channel;

// The parameters that are common to all channels.
typedef struct saw_tuner_layout {
    uint32_t size;             // of the forward FFT
    uint32_t stored_bin_count; // bins per row: `size`, or size / 2 + 1 for real input
    uint32_t inverse_size;     // of the inverse FFT
    uint32_t first_valid_frame, valid_frame_count, delay; // in output samples
    uint32_t channel_count;
    float middle, edge[SAW_EDGE_TERMS]; // gain at x in -1..1: middle + x sum(edge[k] (1 - x^2)^k)
} saw_tuner_layout;

SAW_INLINE float saw_get_bin_gain(const saw_tuner_layout *layout, const saw_tuner_channel *channel,
                                  int32_t bin) {
    const float rise_distance = (float)bin - channel->rise;
    const float fall_distance = (float)((int32_t)channel->bin_count - 1 - bin) - channel->fall;
    const float edge_position =
        (rise_distance < fall_distance ? rise_distance : fall_distance) * channel->steepness;
    const float x = edge_position < 1 ? edge_position : 1;
    const float u = 1 - x * x;
    float sum = 0;
#ifdef __CUDACC_RTC__
#pragma unroll
#else
#pragma GCC unroll 32
#endif
    for (int k = SAW_EDGE_TERMS - 1; k >= 0; k--) {
        sum = sum * u + layout->edge[k];
    }
    return layout->middle + x * sum;
}

// Returns input `element` of the inverse FFT. Bins beyond the output rate alias, as in decimation.
SAW_INLINE saw_cf32 saw_sum_aliased_bins(const saw_tuner_layout *layout,
                                         const saw_tuner_channel *channel, const saw_cf32 *spectrum,
                                         uint32_t element) {
    saw_cf32 sum = saw_complex(0, 0);
    for (uint32_t bin = element; bin < channel->bin_count; bin += layout->inverse_size) {
        uint32_t index = channel->first_bin + bin;
        while (index >= layout->size) {
            index -= layout->size;
        }
        const saw_cf32 value = index < layout->stored_bin_count
                                   ? spectrum[index]
                                   : saw_conj(spectrum[layout->size - index]);
        sum = saw_add(sum, saw_scale(value, saw_get_bin_gain(layout, channel, (int32_t)bin)));
    }
    return sum;
}

// Returns the mixer's phasor for frame `frame` of the row that starts at output frame `position`.
SAW_INLINE saw_cf32 saw_get_mixer_phasor(const saw_tuner_layout *layout,
                                         const saw_tuner_channel *channel, uint64_t position,
                                         uint64_t frame) {
    return saw_phasor((layout->first_valid_frame + frame) * channel->bin_increment -
                      saw_phase_at(channel->centre, position + frame - layout->delay));
}

#endif
