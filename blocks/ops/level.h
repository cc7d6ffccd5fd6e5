// Measures the level of every column once per step, and gates or scales the samples by it, on
// either device. Levels are computed from finite windows of the history, so calls share no state
// and a NaN affects a bounded number of frames.
#ifndef BANDSAW_OPS_LEVEL_H
#define BANDSAW_OPS_LEVEL_H

#include "kernels/portable/level.h"

#include <bandsaw/block.h>

#define SAW_LEVEL_PARTIAL_SUM_TERMS                                                                \
    64 // terms per partial sum, which bounds the single-precision rounding error

typedef struct saw_level {
    // Set by the caller:
    saw_level_mode mode;
    float threshold; // the power that opens a gate

    // Set by saw_configure_level:
    size_t step;   // frames from one window to the next
    size_t length; // of a window, which ends with its step
    size_t hold;   // the level is the maximum over a window and this many preceding windows
    size_t past_window_count; // windows that a call measures before that of its first step
    size_t delay;             // frames
    saw_stream input;
    bool is_input_squelched;

    // Set by saw_start_level:
    const float *weights;
    float *scratch;
    size_t scratch_float_count; // per thread
    saw_kernel *kernel;
} saw_level;

// Sets the types, the step, the history, the delay and `stateless`. A gate uses the mean power of
// each step. The other modes use a Kaiser window of four steps, centred on each sample.
int saw_configure_level(saw_level *level, saw_setup *setup, double step_seconds,
                        double hold_seconds);

// For the descriptor of a block whose state starts with its saw_level.
int saw_start_level(void *state, const saw_setup *setup);
int saw_run_level(void *state, saw_io *io);

// `span.levels` has one row per window, followed by two rows of scratch memory.
void saw_run_level_on_cpu(const saw_level *level, saw_level_span span, size_t step_count);

#endif
