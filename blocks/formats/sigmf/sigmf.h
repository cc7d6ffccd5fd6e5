// The optional SigMF extension "bandsaw", for metadata that the core namespace lacks.
#ifndef BANDSAW_FORMATS_SIGMF_SIGMF_H
#define BANDSAW_FORMATS_SIGMF_SIGMF_H

// Global: each channel's offset from the capture's core:frequency, in Hz.
#define SAW_SIGMF_OFFSETS "bandsaw:channel_offsets"
// Global: a rate that core:sample_rate does not allow, such as one spectrum a minute.
#define SAW_SIGMF_RATE "bandsaw:sample_rate"
// Capture: the length of the preceding gap comes from a clock.
#define SAW_SIGMF_ESTIMATED "bandsaw:gap_estimated"

#endif
