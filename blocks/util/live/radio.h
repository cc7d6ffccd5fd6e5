// The work() of a source for a tunable radio: reads it, detects losses and disconnections, reopens
// it, and discards the samples that a retune leaves with an unknown frequency.
#ifndef BANDSAW_UTIL_LIVE_RADIO_H
#define BANDSAW_UTIL_LIVE_RADIO_H

#include "blocks/util/live/live_source.h"
#include "blocks/util/live/loss_detector.h"

// Unlike saw_fail, this does not end the run, so the same code can open and reopen a radio.
typedef struct saw_radio_error {
    const char *param; // the parameter at fault, or NULL
    char message[768];
} saw_radio_error;

// Returns -1.
int saw_set_radio_error(saw_radio_error *error, const char *param, const char *format, ...)
    SAW_PRINTF(3);
// Calls saw_fail_param, and returns -1.
int saw_fail_with_radio_error(saw_node *node, const saw_radio_error *error);

// Each function receives the block's state, and returns 0 or -1 with `error` set.
typedef struct saw_radio_driver {
    // Waits about 0.1 s at most. Fills `transfer->samples` with up to `link.transfer_frames`
    // frames, and sets `frame_count`, and `timestamp_ns` and `follows_reported_loss` if known.
    int (*read)(void *state, saw_transfer *transfer, saw_radio_error *error);
    // Opens the radio again after close(), with its current settings.
    int (*reopen)(void *state, saw_radio_error *error);
    void (*close)(void *state);
} saw_radio_driver;

typedef struct saw_radio {
    // Set by the block before saw_start_radio.
    const saw_radio_driver *driver;
    const char *name; // for messages
    bool reconnect;   // parameter
    // Set by read() while a connection is being established, to defer the silence timeout.
    bool is_connecting;

    saw_live_source *live;
    saw_loss_detector detector;
    size_t frame_bytes, queued_frame_count, queue_capacity;
    GQueue discard_ranges;    // in ascending order
    uint64_t retune_position; // where the latest range that was reached ends, or 0
    double first_read_time, silence_start_time, outage_start_time, retry_time;
    unsigned empty_read_count, logged_error_count;
    bool has_pending_loss;
    bool is_open, is_interrupted; // interrupted: no frame has arrived since `error`
    saw_radio_error error;
} saw_radio;

// For a block whose state has the member `radio`.
// clang-format off
#define SAW_RECONNECT_PARAM(state, default_value)                                                  \
    {"reconnect", SAW_PARAM_BOOL, offsetof(state, radio.reconnect),                              \
     "reopen a radio that is unplugged or silent, and count the gap; the default for rtl_tcp and vita49",   \
     default_value}
// clang-format on

// Follows saw_configure_live_source, with the radio open.
void saw_start_radio(saw_radio *radio, saw_live_source *live, saw_type type,
                     saw_link_properties link);
int saw_read_radio(saw_radio *radio, void *state, saw_io *io);
// For stop(): fails the run if the stream ended because the radio was lost.
int saw_stop_radio(const saw_radio *radio);
void saw_destroy_radio(saw_radio *radio);

// Returns a position from which all frames were sampled after the monotonic `time`.
uint64_t saw_get_position_after(const saw_radio *radio, double time);
// Records a retune that is certain to be complete at `end_time`. The frames until then that have
// not arrived become a gap. Returns the first position with the new `frequency`.
uint64_t saw_record_retune(saw_radio *radio, double frequency, double end_time);

// Parses decibels, with or without the unit. "auto" is parsed as NaN.
int saw_parse_gain(const char *text, double *gain, saw_radio_error *error);
// Parses true, false, on, off, yes, no, 1 or 0 in any letter case.
int saw_parse_boolean_setting(const char *param, const char *key, const char *text, bool *value,
                              saw_radio_error *error);

#endif
