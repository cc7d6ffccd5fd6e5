// The design of a synthesis filter that inverts a channelizer's analysis filter.
#ifndef BANDSAW_OPS_SYNTHESIS_FILTER_H
#define BANDSAW_OPS_SYNTHESIS_FILTER_H

#include "blocks/ops/filter_design.h"

#include <bandsaw/block.h>
#include <bandsaw/metadata.h>

typedef struct saw_synthesis_filter {
    float *taps; // scaled for a combined gain of 1; zero-padded to a multiple of the decimation
    size_t count;
    size_t delay;    // of both filters, in output samples
    double error_db; // reconstruction error for white noise
} saw_synthesis_filter;

// Normalises the real parts of `taps` for the analysis filter of `bank`, and measures the error.
int saw_normalise_synthesis_filter(saw_node *node, const saw_filterbank *bank, saw_taps taps,
                                   saw_synthesis_filter *filter);

// Designs the shortest candidate that reaches an error of -80 dB, or else the most accurate one.
int saw_design_synthesis_filter(saw_node *node, const saw_filterbank *bank,
                                saw_synthesis_filter *filter);

#endif
