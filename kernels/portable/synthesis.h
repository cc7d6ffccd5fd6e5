// The synthesizer's arithmetic, for both devices.
#ifndef BANDSAW_KERNELS_PORTABLE_SYNTHESIS_H
#define BANDSAW_KERNELS_PORTABLE_SYNTHESIS_H

#ifndef __CUDACC_RTC__
#include <bandsaw/sample.h>
#endif

#define SAW_NO_COLUMN 0xffffffffU

// The arguments for one chunk of steps. Each step reads one frame and writes `hop` samples.
typedef struct saw_synthesis_arguments {
    const saw_cf32 *input; // starts depth - 1 frames before the first step
    saw_cf32 *rows;        // one row of `channels` elements per input frame
    void *output;
    const uint32_t *columns; // the input column of each row element, or SAW_NO_COLUMN
    const float *taps;       // [depth][hop]
    uint64_t phase;          // of the mixer that undoes the grid offset, at the first sample
    uint64_t increment;
    uint32_t rotation; // the row element of the first output sample
    uint32_t steps, width, channels, hop, depth;
    uint32_t is_real;
} saw_synthesis_arguments;

// Returns one input of the inverse FFT. In a real signal each channel also has a conjugate image,
// which doubles its real part.
SAW_INLINE saw_cf32 saw_load_synthesis_bin(const saw_synthesis_arguments *arguments, size_t row,
                                           uint32_t element) {
    const uint32_t column = arguments->columns[element];
    if (column == SAW_NO_COLUMN) {
        return saw_complex(0, 0);
    }
    const bool has_image = arguments->is_real && element != 0 && 2 * element != arguments->channels;
    return saw_scale(arguments->input[row * arguments->width + column], has_image ? 2 : 1);
}

SAW_INLINE void saw_store_synthesis_sample(const saw_synthesis_arguments *arguments, size_t index,
                                           saw_cf32 sum) {
    if (arguments->is_real) {
        ((float *)arguments->output)[index] = sum.re;
        return;
    }
    if (arguments->increment) {
        sum = saw_mul(sum, saw_phasor(arguments->phase + index * arguments->increment));
    }
    ((float *)arguments->output)[2 * index] = sum.re;
    ((float *)arguments->output)[2 * index + 1] = sum.im;
}

#endif
