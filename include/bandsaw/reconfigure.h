// Changes of live parameters while the graph runs.
//
// A stateless block needs nothing from here. The engine configures and starts a new state, with
// setup->change set, and swaps it in between two batches. The new state must have the same steps,
// history, types and width. Of a composite block, only the last part may differ.
#ifndef BANDSAW_RECONFIGURE_H
#define BANDSAW_RECONFIGURE_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

// The argument of change(), for a block that cannot be replaced, such as a radio.
typedef struct saw_change_request {
    saw_node *node; // saw_fail on this node rejects the change, and the graph keeps running
    const char *param;
    const void *new_state; // contains only the parameters; copy what is to persist
    uint64_t position;     // set by the block: its first output frame with the new value
} saw_change_request;

// For configure(): rejects later changes of the parameter `param` of `target`, with `reason`.
SAW_API int saw_lock_param(saw_node *target, const char *param, const char *reason);

// A controller is a sink that sets a live parameter of an upstream block. That block waits at a
// barrier, at its start and at each retune, until a call of the controller's work() without steps
// has returned.

// For configure(). Returns false, and records no error, if `target` already has a controller.
SAW_API bool saw_attach_controller(saw_node *controller, saw_node *target);
// For work(): the Hz that the target's input has been retuned as of the latest barrier.
SAW_API double saw_get_barrier_frequency_offset(const saw_node *controller);
// For work(). Ignores a lock on `param`. A rejection is logged.
SAW_API void saw_change_controlled_param(saw_node *controller, const char *param,
                                         const char *value);

SAW_END_DECLARATIONS

#endif
