// The protocol between `detect` and the blocks that consume its detections.
//
// `detect` outputs two packets without samples for each signal: an announcement as soon as its band
// is known, and a last packet when it has ended. Their `start` is the row (the index of the power
// spectrum) at which the packet was emitted.
#ifndef BANDSAW_OPS_DETECTIONS_H
#define BANDSAW_OPS_DETECTIONS_H

#include <bandsaw/block.h>
#include <bandsaw/packet.h>
#include <glib.h>

enum {
    // A signal that is still active after this many rows is announced with its band so far.
    SAW_CONFIRMATION_ROWS = 192,
    // The maximum latency of an announcement, from the signal's start.
    SAW_MAX_ANNOUNCEMENT_ROWS = SAW_CONFIRMATION_ROWS + 8,
};

// Returns the width in Hz of the band that is extracted for a signal. A signal that exceeds this
// band continues as a new signal.
SAW_INLINE double saw_get_extraction_passband(double bandwidth, double bin_hz) {
    return 1.5 * bandwidth + 8 * bin_hz;
}

// For configure(): fails unless input 0 has samples and input 1 has the packets of `detect`.
int saw_check_signal_inputs(const saw_setup *setup);

// Appends the saw_detection of each signal that has ended on input 1.
void saw_append_detections(GArray *detections, const saw_io *io);

#endif
