// For blocks whose output length is not ceil((N + tail) produce / consume) for N input frames.
#ifndef BANDSAW_LENGTH_H
#define BANDSAW_LENGTH_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

// The length of a finished stream. compute_length() receives the default in `output`.
typedef struct saw_length {
    uint64_t frames;
    // With a bin axis, the length of the time-domain stream that the spectra represent.
    uint64_t time_domain_frames;
} saw_length;

SAW_END_DECLARATIONS

#endif
