// Runs the FFTs and passes of kernels/portable/extract.h on a block's device. A row is one forward
// transform; the valid samples of row r start r hops into the input.
#ifndef BANDSAW_DETECT_EXTRACTOR_H
#define BANDSAW_DETECT_EXTRACTOR_H

#include "kernels/portable/extract.h"

#include <bandsaw/block.h>
#include <bandsaw/fft.h>

enum { SAW_EXTRACT_MIN_FFT_SIZE = 128, SAW_EXTRACT_MAX_FFT_SIZE = 1 << 20 };

typedef struct saw_extractor {
    saw_type input_type;
    uint32_t forward_size;
    size_t max_row_count;
    saw_cf32 *fft_input; // of both directions
    saw_cf32 *spectra, *inverse_output;
    saw_fft *forward_plan, *inverse_plans[32]; // indexed by log2 of the size
    saw_kernel *kernel;
} saw_extractor;

// The caller sets `input_type` and `forward_size` first.
int saw_start_extractor(saw_extractor *extractor, const saw_setup *setup);
// Transforms at most `max_row_count` rows. `samples` points to the first valid sample of row 0.
int saw_compute_extractor_spectra(const saw_extractor *extractor, const saw_io *io,
                                  const void *samples, size_t row_count);
// Writes `extract.header` to `extract.output`, followed by its samples from those spectra.
int saw_write_extracted_packet(const saw_extractor *extractor, const saw_io *io,
                               saw_extract_arguments extract);

#endif
