// Loads filter taps and other numeric tables from parameters and files.
#ifndef BANDSAW_OPS_TAPS_LOADER_H
#define BANDSAW_OPS_TAPS_LOADER_H

#include "blocks/ops/filter_design.h"

#include <bandsaw/block.h>

#define SAW_MAX_TAPS ((size_t)1 << 25)

// Reads `value`, the setting of `param`: a list of numbers, a text file, or a raw .f32 or .cf32
// file. `row_count` is the expected number of filters or spectra. The result is non-empty, finite,
// real unless a value has an imaginary part, and lives as long as the graph.
int saw_read_taps(saw_node *node, const char *param, const char *value, size_t row_count,
                  saw_taps *taps);

// For a live change: zero-pads `taps` to the length of `running`, with a group delay as close to
// `delay` as that length allows.
int saw_pad_taps(saw_node *node, saw_taps running, double delay, saw_taps *taps);

// Fails if a parameter in the NULL-terminated `design_params` is set, since `taps` overrides them.
int saw_reject_design_params(const saw_setup *setup, const char *const *design_params);

#endif
