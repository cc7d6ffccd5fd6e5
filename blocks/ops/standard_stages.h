// Stages that several blocks share.
#ifndef BANDSAW_OPS_STANDARD_STAGES_H
#define BANDSAW_OPS_STANDARD_STAGES_H

#include "blocks/ops/filter_design.h"

#include <bandsaw/block.h>

// Each adds a map stage over frames of `width` samples.
int saw_add_scale(saw_node *node, size_t width, double factor);
int saw_add_real_part(saw_node *node, size_t width);
// Multiplies frame i by row (i modulo the row count) of `table`, whose rows have `width` values.
int saw_add_weights(saw_node *node, size_t width, saw_taps table);
// Multiplies a row of `size` by `window` and `factor`, and shifts its spectrum up by `bins`.
int saw_add_window(saw_node *node, size_t size, saw_window window, double factor, int64_t bins);

// Shifts every column of the block's input up by `offset` Hz.
int saw_add_shift(const saw_setup *setup, double offset);

// Keeps the elements first, first + step, ... of each row of `size`.
int saw_add_keep_from(saw_node *node, size_t size, size_t first, size_t step);
// Keeps the first `count` elements of each row of `size`.
int saw_add_keep_first(saw_node *node, size_t size, size_t count);

// For a block that convolves each column with `taps`. More than one tap mixes consecutive spectra
// and adds a tail, which ifft cannot invert, so this removes the output's STFT metadata.
int saw_invalidate_stft(saw_setup *setup, saw_taps taps);

// Returns the spectra of the `row_count` filters in `taps`, zero-padded to `size`, times `factor`.
saw_cf32 *saw_transform_taps(saw_node *node, saw_taps taps, size_t row_count, size_t size,
                             double factor);

#endif
