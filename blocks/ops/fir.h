// A direct polyphase FIR on every column of a stream, on either device:
// scipy.signal.upfirdn(taps, x, up, down, axis=0).
#ifndef BANDSAW_OPS_FIR_H
#define BANDSAW_OPS_FIR_H

#include "blocks/ops/filter_design.h"

#include <bandsaw/block.h>

typedef struct saw_cpu_fir saw_cpu_fir;

typedef struct saw_fir {
    saw_taps taps;
    size_t up, down;

    // Set by saw_fir_configure:
    size_t phase_length; // taps per output
    size_t frame_floats; // floats in a frame

    // Set by saw_fir_start:
    saw_cpu_fir *cpu;
    saw_kernel *kernel;
    const float *table; // the taps, on the GPU
    size_t threads_per_group;
} saw_fir;

// From `taps`, `up` and `down`, sets the types, the step, the history, the tail and `stateless`.
// Unless `up` is 1, the output may end with a few more zeros than that of upfirdn.
void saw_fir_configure(saw_fir *fir, saw_setup *setup);
int saw_fir_start(saw_fir *fir, const saw_setup *setup);
int saw_fir_work(const saw_fir *fir, saw_io *io);

// The CPU implementation of saw_fir_start and saw_fir_work.
int saw_cpu_fir_start(saw_fir *fir, const saw_setup *setup);
void saw_cpu_fir_work(const saw_fir *fir, const saw_io *io);

// Returns the weight of input i - delay in output m, where i = m down / up with remainder `phase`.
SAW_INLINE saw_cf32 saw_get_fir_tap(const saw_fir *fir, size_t phase, size_t delay) {
    const size_t index = phase + delay * fir->up;
    return index < fir->taps.count ? saw_get_tap(fir->taps, index) : saw_complex(0, 0);
}

#endif
