// Assigns channels to the columns (slots) of a stream. A channel that survives a live change stays
// in its slot, so that the state of downstream blocks remains valid.
#ifndef BANDSAW_OPS_CHANNEL_SLOTS_H
#define BANDSAW_OPS_CHANNEL_SLOTS_H

#include <bandsaw/block.h>

#define SAW_MAX_CHANNEL_SLOTS ((size_t)1 << 20)

// clang-format off
#define SAW_MAX_CHANNELS_PARAM(state, field)                                                       \
    {"max_channels", SAW_PARAM_INTEGER, offsetof(state, field),                                    \
     "Maximum number of channels after live changes; by default the initial number, or 64 on "     \
     "demand", NULL, 1, SAW_MAX_CHANNEL_SLOTS}
// clang-format on

typedef struct saw_channel_slots {
    int64_t max_count; // `max_channels`, or 0 if it is not set
    size_t count;
    const double *frequencies; // per slot; NaN if the slot is inactive
    const double *bandwidths;  // per slot, or NULL; 0 if the slot is inactive
    bool has_inactive_channels;
} saw_channel_slots;

typedef struct saw_channel_list {
    size_t count;
    const double *frequencies, *bandwidths; // in Hz; a filter bank has no bandwidths
} saw_channel_list;

SAW_INLINE bool saw_is_slot_inactive(const saw_channel_slots *slots, size_t column) {
    return isnan(slots->frequencies[column]);
}

// Assigns the channels of `requested`, which `param` lists, to `slots`. `running` is the previous
// assignment in a live change, and NULL otherwise.
int saw_assign_channel_slots(saw_node *node, const char *param, saw_channel_list requested,
                             const saw_channel_slots *running, saw_channel_slots *slots);

// Sets the columns of the block's first output to `slots`.
int saw_describe_channel_slots(const saw_channel_slots *slots, saw_setup *setup);

#endif
