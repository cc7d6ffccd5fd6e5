// Limits of the RTL-SDR's tuner chips. librtlsdr rounds or ignores a value outside them, and
// neither rtl_tcp nor SoapyRTLSDR reports that.
#ifndef BANDSAW_UTIL_LIVE_RTL_TUNER_H
#define BANDSAW_UTIL_LIVE_RTL_TUNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Direct sampling bypasses the tuner, and reaches the frequency of the crystal.
#define SAW_RTL_MAX_DIRECT_FREQUENCY 28.8e6

typedef struct saw_rtl_tuner {
    const char *name;
    double min_frequency, max_frequency;
    const int16_t *gain_steps; // ascending, in tenths of a dB
    size_t gain_step_count;
    bool rounds_gain_up; // otherwise librtlsdr requires one of the steps exactly
    bool has_offset_tuning;
} saw_rtl_tuner;

// Both return NULL for an unknown tuner. `type` is librtlsdr's enum rtlsdr_tuner.
const saw_rtl_tuner *saw_get_rtl_tuner(uint32_t type);
const saw_rtl_tuner *saw_find_rtl_tuner(const char *name);

typedef struct saw_rtl_gain {
    int requested, actual; // in tenths of a dB: the argument for librtlsdr, and its effect
} saw_rtl_gain;

// Chooses the first step at or above `gain` dB that a driver can request if it passes only
// multiples of `resolution` tenths of a dB, or else the highest step.
saw_rtl_gain saw_select_rtl_gain(const saw_rtl_tuner *tuner, double gain, int resolution);

#endif
