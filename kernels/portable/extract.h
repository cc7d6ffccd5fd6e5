// Overlap-save extraction of narrow bands from a wideband stream, for CPU and GPU. The bins of a
// shared forward FFT are weighted with a zero-phase filter, and a smaller inverse FFT decimates
// them. The middle three quarters of each transform are valid.
#ifndef BANDSAW_KERNELS_PORTABLE_EXTRACT_H
#define BANDSAW_KERNELS_PORTABLE_EXTRACT_H

#ifndef __CUDACC_RTC__
#include <bandsaw/packet.h>
#endif

enum {
    SAW_EXTRACT_GUARD_DIVISOR = 8,    // size / 8 samples are discarded at each end of a transform
    SAW_EXTRACT_TRANSITION_BINS = 20, // from the -6 dB point to the passband, and to -80 dB
};

typedef struct saw_extract_arguments {
    const void *input;
    saw_cf32 *output;
    uint32_t item_count;
    uint32_t forward_size, inverse_size; // powers of two
    uint32_t centre_bin;                 // the forward bin that is shifted to 0 Hz
    float cutoff_bins;                   // from the centre to the -6 dB point
    uint32_t sample_offset;              // valid output samples before the packet's first sample
    saw_packet header;
} saw_extract_arguments;

// Returns the number of valid samples in a transform of `size` samples.
SAW_INLINE uint32_t saw_get_extract_hop(uint32_t size) {
    return size / SAW_EXTRACT_GUARD_DIVISOR * (SAW_EXTRACT_GUARD_DIVISOR - 2);
}

// Replaces NaN and huge values with 0, since one would corrupt its whole transform.
SAW_INLINE float saw_sanitise_value(float value) {
    return fabsf(value) < 1e30F ? value : 0;
}

// The transition band is the integral of a Gaussian, which minimises the impulse response's length.
SAW_INLINE float saw_get_extract_gain(const saw_extract_arguments *extract, int32_t bin_offset) {
    const float excess = fabsf((float)bin_offset) - extract->cutoff_bins;
    const float gain = excess < -1.5F * SAW_EXTRACT_TRANSITION_BINS ? 1
                       : excess > 1.5F * SAW_EXTRACT_TRANSITION_BINS
                           ? 0
                           : erfcf(excess * (2.8F / SAW_EXTRACT_TRANSITION_BINS)) / 2;
    return gain / (float)extract->forward_size;
}

// Returns the signed offset from `centre_bin` of element `index` of an inverse transform's input.
SAW_INLINE int32_t saw_get_extract_bin_offset(const saw_extract_arguments *extract,
                                              uint32_t index) {
    const uint32_t size = extract->inverse_size;
    return (int32_t)((index + size / 2) & (size - 1)) - (int32_t)size / 2;
}

// Returns the index of the packet's `sample` in the output of the inverse transforms.
SAW_INLINE uint32_t saw_get_extract_sample_index(const saw_extract_arguments *extract,
                                                 uint32_t sample) {
    const uint32_t size = extract->inverse_size;
    const uint32_t hop = saw_get_extract_hop(size);
    const uint32_t valid_index = extract->sample_offset + sample;
    return valid_index / hop * size + size / SAW_EXTRACT_GUARD_DIVISOR + valid_index % hop;
}

#endif
