// The init data that `detect` passes to its parts, cfar.c and tracker.c.
#ifndef BANDSAW_DETECT_DETECTOR_CONFIG_H
#define BANDSAW_DETECT_DETECTOR_CONFIG_H

#include <stddef.h>

typedef struct saw_detector_config {
    double threshold; // minimum ratio of a cell's power to the noise floor
    double hang_seconds;
    size_t bin_count, dc_bin;
    double first_frequency; // of bin 0, in Hz
} saw_detector_config;

#endif
