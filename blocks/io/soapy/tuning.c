// Sets a radio's antenna, rate, bandwidth, frequency correction and frequency. Many drivers accept
// an impossible value silently, so each is checked before it is set and read back afterwards.
#include "blocks/io/soapy/device.h"

#include <string.h>

enum { MAX_LISTED_RANGES = 24 };
// A radio that lists no default gets the supported rate nearest to an RTL-SDR's default.
static const double default_rate = 2.048e6;
// An unlisted rate is accepted if the radio rounds it by no more than this fraction.
static const double max_rate_rounding = 0.01;

// Ranges ------------------------------------------------------------------------------------------

static int compare_ranges(const void *a, const void *b) {
    const double difference =
        ((const SoapySDRRange *)a)->minimum - ((const SoapySDRRange *)b)->minimum;
    return (difference > 0) - (difference < 0);
}

// `count` is a pointer, since the call that returns `list` sets it.
static GArray *take_ranges(SoapySDRRange *list, const size_t *count) {
    GArray *ranges = g_array_append_vals(g_array_new(false, false, sizeof *list), list, *count);
    SoapySDR_free(list);
    g_array_sort(ranges, compare_ranges);
    return ranges;
}

// The range that spans all `ranges`, which is unbounded if there are none.
static SoapySDRRange get_span(const GArray *ranges) {
    SoapySDRRange span = {ranges->len ? g_array_index(ranges, SoapySDRRange, 0).minimum : -INFINITY,
                          ranges->len ? -INFINITY : INFINITY};
    for (size_t i = 0; i < ranges->len; i++) {
        span.maximum = fmax(span.maximum, g_array_index(ranges, SoapySDRRange, i).maximum);
    }
    return span;
}

static GArray *replace_ranges(GArray *ranges, SoapySDRRange range) {
    return g_array_append_val(g_array_set_size(ranges, 0), range);
}

// Returns `value` itself if there are no ranges.
static double find_nearest_value(const GArray *ranges, double value) {
    double nearest = ranges->len ? INFINITY : value;
    for (size_t i = 0; i < ranges->len; i++) {
        const SoapySDRRange range = g_array_index(ranges, SoapySDRRange, i);
        const double candidate = CLAMP(value, range.minimum, range.maximum);
        nearest = fabs(candidate - value) < fabs(nearest - value) ? candidate : nearest;
    }
    return nearest;
}

static int reject_value(const char *param, double value, const GArray *ranges, const char *remedy,
                        saw_radio_error *error) {
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < ranges->len && ranges->len <= MAX_LISTED_RANGES; i++) {
        const SoapySDRRange range = g_array_index(ranges, SoapySDRRange, i);
        g_string_append_printf(list, "%s%s", i ? ", " : "", saw_format_number(range.minimum).text);
        if (range.maximum > range.minimum) {
            g_string_append_printf(list, " to %s", saw_format_number(range.maximum).text);
        }
    }
    if (ranges->len > MAX_LISTED_RANGES) {
        const SoapySDRRange span = get_span(ranges);
        g_string_printf(list, "%u values from %s to %s, of which %s is the nearest", ranges->len,
                        saw_format_number(span.minimum).text, saw_format_number(span.maximum).text,
                        saw_format_number(find_nearest_value(ranges, value)).text);
    }
    return saw_set_radio_error(error, param, "the radio does not support %s; it has %s%s",
                               saw_format_number(value).text, list->str, remedy);
}

static bool is_within_span(const GArray *ranges, double value) {
    const SoapySDRRange span = get_span(ranges);
    return value >= span.minimum && value <= span.maximum;
}

void saw_log_rounded_value(const saw_soapy_device *device, const char *param, double requested,
                           double actual, double tolerance) {
    if (device->log_node && fabs(actual - requested) > tolerance) {
        saw_log(device->log_node, SAW_LOG_WARNING, "the radio uses %s %s instead of %s", param,
                saw_format_number(actual).text, saw_format_number(requested).text);
    }
}

// Returns the value in effect. Drivers truncate or compute what they report, so that 2.4M may read
// back as 2399999 or 2400000.002; one that reports nothing reads back as 0.
static double resolve_value(const saw_soapy_device *device, const char *param, double requested,
                            double reported) {
    if (!(reported > 0 && isfinite(reported)) ||
        (fabs(reported - requested) <= 1 && requested == round(requested))) {
        return requested;
    }
    saw_log_rounded_value(device, param, requested, reported, 1);
    return reported;
}

// Antenna, rate and bandwidth ---------------------------------------------------------------------

int saw_set_soapy_antenna(const saw_soapy_device *device, const char *name,
                          saw_radio_error *error) {
    size_t count = 0;
    char **names = SoapySDRDevice_listAntennas(SAW_SOAPY_RX(device), &count);
    g_autoptr(GString) list = g_string_new(NULL);
    const char *match = count ? NULL : name;
    for (size_t i = 0; i < count; i++) {
        match = g_ascii_strcasecmp(names[i], name) ? match : names[i];
        g_string_append_printf(list, "%s%s", i ? ", " : "", names[i]);
    }
    int status = 0;
    if (!match) {
        status = saw_set_radio_error(error, "antenna", "the radio has no antenna '%s'; it has %s",
                                     name, list->str);
    } else if (SoapySDRDevice_setAntenna(SAW_SOAPY_RX(device), match)) {
        status = saw_set_driver_error(error, "antenna", "select the antenna");
    }
    SoapySDRStrings_clear(&names, count);
    return status;
}

GArray *saw_get_soapy_rates(const saw_soapy_device *device) {
    size_t count = 0;
    GArray *ranges =
        take_ranges(SoapySDRDevice_getSampleRateRange(SAW_SOAPY_RX(device), &count), &count);
    return device->quirks->rates == SAW_RATES_CONTINUOUS && count
               ? replace_ranges(ranges, get_span(ranges))
               : ranges;
}

int saw_set_soapy_rate(const saw_soapy_device *device, double *rate, saw_radio_error *error) {
    g_autoptr(GArray) ranges = saw_get_soapy_rates(device);
    if (isnan(*rate)) {
        const double reported = SoapySDRDevice_getSampleRate(SAW_SOAPY_RX(device));
        if (!(reported > 0) && ranges->len == 0) {
            return saw_set_radio_error(error, NULL, "the radio reports no sample rate; set `rate`");
        }
        *rate = find_nearest_value(ranges, reported > 0 ? reported : default_rate);
    }
    const bool is_listed = find_nearest_value(ranges, *rate) == *rate;
    const bool may_work =
        device->quirks->rates == SAW_RATES_UNLIMITED ||
        (device->quirks->rates != SAW_RATES_AS_LISTED && is_within_span(ranges, *rate));
    if (!is_listed && !may_work) {
        return reject_value("rate", *rate, ranges, "", error);
    }
    if (SoapySDRDevice_setSampleRate(SAW_SOAPY_RX(device), *rate)) {
        return is_listed ? saw_set_driver_error(error, "rate", "set the rate")
                         : reject_value("rate", *rate, ranges, "", error);
    }
    const double reported = SoapySDRDevice_getSampleRate(SAW_SOAPY_RX(device));
    if (!is_listed && !(fabs(reported / *rate - 1) <= max_rate_rounding)) {
        return reject_value("rate", *rate, ranges, "", error);
    }
    *rate = resolve_value(device, "rate", *rate, reported);
    return 0;
}

GArray *saw_get_soapy_bandwidths(const saw_soapy_device *device) {
    size_t count = 0;
    return take_ranges(SoapySDRDevice_getBandwidthRange(SAW_SOAPY_RX(device), &count), &count);
}

int saw_set_soapy_bandwidth(const saw_soapy_device *device, double bandwidth,
                            saw_radio_error *error) {
    g_autoptr(GArray) ranges = saw_get_soapy_bandwidths(device);
    if (!is_within_span(ranges, bandwidth)) {
        return reject_value("bandwidth", bandwidth, ranges, "", error);
    }
    if (SoapySDRDevice_setBandwidth(SAW_SOAPY_RX(device), bandwidth)) {
        return saw_set_driver_error(error, "bandwidth", "set the bandwidth");
    }
    const double reported = SoapySDRDevice_getBandwidth(SAW_SOAPY_RX(device));
    if (ranges->len == 0 && reported == 0) {
        return saw_set_radio_error(error, "bandwidth", "the radio has no adjustable bandwidth");
    }
    resolve_value(device, "bandwidth", bandwidth, reported);
    return 0;
}

// Frequency ---------------------------------------------------------------------------------------

int saw_set_soapy_ppm(saw_soapy_device *device, double ppm, saw_radio_error *error) {
    if (!SoapySDRDevice_hasFrequencyCorrection(SAW_SOAPY_RX(device))) {
        device->software_ppm = ppm;
        return 0;
    }
    // SoapyRTLSDR truncates to an integer.
    if (SoapySDRDevice_setFrequencyCorrection(SAW_SOAPY_RX(device),
                                              device->rtl_tuner ? round(ppm) : ppm)) {
        return saw_set_driver_error(error, "ppm", "set the frequency correction");
    }
    saw_log_rounded_value(device, "ppm", ppm,
                          SoapySDRDevice_getFrequencyCorrection(SAW_SOAPY_RX(device)), 0.01);
    return 0;
}

// Some drivers list the correction as a frequency component "CORR" after "RF". SoapySDR's generic
// functions then overwrite it when they tune, and add it to the frequency and its range as hertz.
static bool has_correction_component(const saw_soapy_device *device) {
    size_t count = 0;
    char **names = SoapySDRDevice_listFrequencies(SAW_SOAPY_RX(device), &count);
    const bool result = count == 2 && strcmp(names[0], "RF") == 0 && strcmp(names[1], "CORR") == 0;
    SoapySDRStrings_clear(&names, count);
    return result;
}

GArray *saw_get_soapy_frequencies(const saw_soapy_device *device) {
    size_t count = 0;
    GArray *ranges = take_ranges(
        has_correction_component(device)
            ? SoapySDRDevice_getFrequencyRangeComponent(SAW_SOAPY_RX(device), "RF", &count)
            : SoapySDRDevice_getFrequencyRange(SAW_SOAPY_RX(device), &count),
        &count);
    return device->is_direct_sampling
               ? replace_ranges(ranges, (SoapySDRRange){0, SAW_RTL_MAX_DIRECT_FREQUENCY})
               : ranges;
}

static double read_frequency(const saw_soapy_device *device) {
    return has_correction_component(device)
               ? SoapySDRDevice_getFrequencyComponent(SAW_SOAPY_RX(device), "RF")
               : SoapySDRDevice_getFrequency(SAW_SOAPY_RX(device));
}

int saw_set_soapy_frequency(const saw_soapy_device *device, double *frequency,
                            saw_radio_error *error) {
    g_autoptr(GArray) ranges = saw_get_soapy_frequencies(device);
    if (isnan(*frequency)) {
        const double reported = read_frequency(device);
        if (!(reported > 0)) {
            return 0;
        }
        if (device->is_direct_sampling) {
            return saw_set_radio_error(error, "args", "direct_samp requires `freq`");
        }
        *frequency = reported;
    } else if (find_nearest_value(ranges, *frequency) != *frequency) {
        const bool is_shortwave =
            device->rtl_tuner && *frequency > 1e5 && *frequency <= SAW_RTL_MAX_DIRECT_FREQUENCY;
        return reject_value("freq", *frequency, ranges,
                            is_shortwave ? "; for shortwave add the setting direct_samp=2" : "",
                            error);
    }
    const double crystal_ratio = 1 + 1e-6 * device->software_ppm;
    const double programmed = device->software_ppm ? round(*frequency / crystal_ratio) : *frequency;
    const SoapySDRKwargs arguments = {1, (char *[]){"CORR"}, (char *[]){"IGNORE"}};
    if (SoapySDRDevice_setFrequency(SAW_SOAPY_RX(device), programmed,
                                    has_correction_component(device) ? &arguments : NULL)) {
        return saw_set_driver_error(error, "freq", "tune to the frequency");
    }
    *frequency = resolve_value(device, "freq", *frequency, read_frequency(device) * crystal_ratio);
    return 0;
}
