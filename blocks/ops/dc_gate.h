// The second stage of the squelch: mutes the windows that only the receiver's DC offset has opened,
// on either device. It never changes the samples of a window that stays open.
#ifndef BANDSAW_OPS_DC_GATE_H
#define BANDSAW_OPS_DC_GATE_H

#include <bandsaw/block.h>

typedef struct saw_dc_gate_state saw_dc_gate_state;

typedef struct saw_dc_gate {
    // Set by the caller:
    float threshold; // the power that opens the squelch
    float limit;     // the largest power of a DC offset
    size_t window_frames, hang_windows;
    saw_dc_gate_state *state; // NULL, or in a live change that of the running gate

    saw_kernel *kernel; // NULL on the CPU
} saw_dc_gate;

// Sets `state_frames` and requests segments.
int saw_configure_dc_gate(saw_dc_gate *gate, saw_setup *setup);
int saw_start_dc_gate(saw_dc_gate *gate, const saw_setup *setup);
// Calls must be in stream order. The cf32 output of `io` must already be gated by its power.
int saw_apply_dc_gate(const saw_dc_gate *gate, const saw_io *io);

#endif
