// For blocks without inputs. All outputs of a source have one rate, length and position.
//
// A stateless source knows its length and fills every span. Any other source lowers
// outputs[0].frames to what it wrote to each output, 0 included, and sets `end_of_stream` with or
// after its last frames.
#ifndef BANDSAW_SOURCE_H
#define BANDSAW_SOURCE_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

// Events apply to all outputs. `position` is not before the end of what the source has delivered
// when the current call of work() returns. A stateless source posts all its events in start().
// The engine writes zeros for a gap, and next requests the position after it.
SAW_API void saw_post_gap(saw_node *node, uint64_t position, uint64_t frames, bool is_estimated);
SAW_API void saw_post_time(saw_node *node, uint64_t position, int64_t time_ns);
// `centre` is that of the first output; the others move by the same amount.
SAW_API void saw_post_retune(saw_node *node, uint64_t position, double centre);

// True if a live source's ring is full: the frames that it delivers in this call become a gap.
SAW_API bool saw_is_overrun(const saw_io *io);

// The functions below are for configure().

// True if the graph is only being described. A source should then not occupy a device or wait for
// a peer.
SAW_API bool saw_is_dry_run(const saw_node *node);
// Declares that the output repeats after `frames`. work() then only has to fill the ring once.
SAW_API void saw_set_source_period(saw_node *node, uint64_t frames);
// Declares that the source queues frames. After a stop, it is called until it sets `end_of_stream`
// or the stop deadline expires.
SAW_API void saw_drain_on_stop(saw_node *node);
// Registers a file that the block reads, so that no sink overwrites it. Any block may call this.
SAW_API int saw_register_input_path(saw_node *node, const char *path);

SAW_END_DECLARATIONS

#endif
