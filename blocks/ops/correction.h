// Removes the DC offset, the IQ image or both from every column of a complex stream, in one block
// on either device.
#ifndef BANDSAW_OPS_CORRECTION_H
#define BANDSAW_OPS_CORRECTION_H

#include "blocks/ops/cpu/row_fft.h"
#include "kernels/portable/correction.h"

#include <bandsaw/block.h>

typedef struct saw_correction {
    bool removes_dc, corrects_iq; // set before saw_configure_correction

    saw_type input_type;
    size_t width, step_frames;
    saw_correction_arguments arguments; // `first` is the next step that is expected
    double frequency_offset;            // of the latest retune

    // On a GPU:
    saw_kernel *measure, *analyse, *estimate, *correct;
    // On the CPU:
    const saw_simd_kernels *simd;
    saw_row_fft fft;
    saw_cf32 *fft_rows;       // the input, the output and the scratch memory of one FFT
    saw_cf32 *column_samples; // the input and the output of one column, if `width` exceeds 1
} saw_correction;

int saw_configure_correction(saw_correction *correction, saw_setup *setup);

// For the descriptor of a block whose state starts with its saw_correction.
int saw_start_correction(void *state, const saw_setup *setup);
int saw_run_correction(void *state, saw_io *io);

// Processes the steps that `correction->arguments` describes.
void saw_correct_on_cpu(const saw_correction *correction);

#endif
