// Assigns a stream position to each transfer that a radio delivers, and so finds lost frames.
//
// The evidence is the driver's loss reports, its timestamps, and the arrival times. A delay and a
// loss both raise the latency of a transfer, but only a loss raises it permanently. A late transfer
// therefore stays pending until a later one is on time, or until the latency has stayed high for a
// window. The detector reads no clock itself.
#ifndef BANDSAW_UTIL_LIVE_LOSS_DETECTOR_H
#define BANDSAW_UTIL_LIVE_LOSS_DETECTOR_H

#include "blocks/util/live/sample_clock.h"

#include <bandsaw/sample.h>
#include <glib.h>

// The frames of one read.
typedef struct saw_transfer {
    // Set by the caller.
    size_t frame_count;
    double arrival_time;
    int64_t timestamp_ns;       // of the first frame, or SAW_NO_TIME
    bool follows_reported_loss; // the driver reported a loss since the previous transfer

    // Set by the detector, which also clears a `timestamp_ns` that it does not trust.
    uint64_t position;
    bool is_position_estimated; // the length of the gap before it comes from the clock

    // Private to the detector.
    uint64_t received_end; // frames received up to its end
    double timestamp_jump; // frames that the timestamps claim are missing before it

    _Alignas(8) uint8_t samples[];
} saw_transfer;

// The path from the radio's converter to this process.
typedef struct saw_link_properties {
    size_t transfer_frames; // drivers lose multiples of this
    bool is_network;        // latency varies by milliseconds for seconds at a time
    double max_backlog;     // seconds of samples that may be queued without a loss; at least 0
} saw_link_properties;

typedef struct saw_loss_detector {
    saw_sample_clock *clock;
    saw_link_properties link;
    double window; // seconds for which the latency is observed before a loss is confirmed

    GQueue pending, ready; // of saw_transfer, from g_malloc; the caller pops and frees `ready`
    uint64_t received_count, lost_count;
    double first_arrival_time, next_evaluation_time;

    int64_t last_timestamp_ns;
    size_t last_frame_count;
    double timestamp_scale; // timestamp ticks per frame; 0 until known
    uint64_t distrust_end;  // timestamps are ignored until so many frames have been received
} saw_loss_detector;

void saw_init_loss_detector(saw_loss_detector *detector, saw_sample_clock *clock,
                            saw_link_properties link, double max_window);
void saw_free_transfers(saw_loss_detector *detector);

// Takes ownership of `transfer`.
void saw_add_transfer(saw_loss_detector *detector, saw_transfer *transfer);
// Moves each pending transfer whose position is known at time `now` to `ready`.
void saw_resolve_transfers(saw_loss_detector *detector, double now);
// Moves all pending transfers to `ready`, with the best positions known so far.
void saw_flush_transfers(saw_loss_detector *detector);
// For a radio that is disconnected: flushes, and counts all frames up to `now` as lost. An empty
// transfer marks the end of the gap.
void saw_record_outage(saw_loss_detector *detector, double now);
// True until the first transfers have established the epoch of the sample clock.
bool saw_is_acquiring_epoch(const saw_loss_detector *detector);

#endif
