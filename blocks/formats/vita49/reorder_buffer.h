// Reorders VITA 49 data packets and measures the gaps between them, from the 4-bit packet count,
// the timestamps and the arrival times. Times are in seconds on the caller's monotonic clock.
#ifndef BANDSAW_FORMATS_VITA49_REORDER_BUFFER_H
#define BANDSAW_FORMATS_VITA49_REORDER_BUFFER_H

#include "blocks/formats/vita49/arrival_clock.h"
#include "blocks/formats/vita49/packet.h"
#include "blocks/formats/vita49/timestamps.h"

enum {
    SAW_VITA_REORDER_WINDOW = 64,
    SAW_VITA_QUEUE_CAPACITY = 1024, // fills only while an outage is measured
    SAW_VITA_HISTORY_LENGTH = 256,
};

typedef struct saw_vita_slot {
    uint8_t *buffer;
    saw_vita_packet packet;
    double arrival_time;
    double frequency;         // from the latest context packet at `arrival_time`, or NaN
    unsigned overtaken_count; // later arrivals that were dequeued before it
} saw_vita_slot;

typedef struct saw_vita_queue {
    saw_vita_format format;
    double rate;
    saw_vita_slot *slots[SAW_VITA_QUEUE_CAPACITY]; // `length` in arrival order, then the free ones
    size_t length;
    uint64_t stale_count, invalid_count; // dropped packets; the caller reads and clears them

    uint64_t position;        // of the sample after the last dequeued packet
    uint64_t sequence_number; // of the next packet, counting lost packets; 0 before the first
    unsigned last_packet_count;
    saw_vita_timestamp last_timestamp;
    size_t last_sample_count;
    double packet_size;                 // mean sample count
    unsigned variable_size_countdown;   // packets until the size counts as constant again
    unsigned irregular_count_countdown; // packets until the packet count is used again
    uint64_t fingerprints[SAW_VITA_HISTORY_LENGTH]; // by sequence number; 0 if not received

    saw_vita_timestamp_quality quality;
    saw_vita_utc_tracker utc;
    saw_vita_arrival_clock clock;
    // The measurement of an outage continues on dequeued packets if it outlasts the capacity.
    bool is_outage_deferred;
    saw_vita_delay_filter deferred_filter;
} saw_vita_queue;

typedef struct saw_vita_output {
    const saw_vita_slot *slot; // valid until the next packet is received; NULL if none is ready
    double deadline;           // if `slot` is NULL: when to call again without a new packet
    size_t sample_count;
    uint64_t gap_length; // samples that are missing before the packet
    bool is_gap_estimated;
    bool is_restart;
    int64_t time_ns; // corrected UTC of the packet's first sample, or SAW_NO_TIME
} saw_vita_output;

// Appends the free slot at `index`, whose `packet` and `arrival_time` the caller has set.
void saw_vita_enqueue(saw_vita_queue *queue, size_t index);
// Returns the next packet in stream order. All packets that arrived before `drain_time` must have
// been enqueued. A packet is always ready if the queue is full.
saw_vita_output saw_vita_dequeue(saw_vita_queue *queue, double drain_time);
void saw_vita_remove_slot(saw_vita_queue *queue, size_t index);

#endif
