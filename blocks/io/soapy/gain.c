// Sets a radio's gain, overall or by stage.
#include "blocks/io/soapy/device.h"

#include <string.h>

static int check_range(const char *name, double gain, SoapySDRRange range, saw_radio_error *error) {
    if (range.minimum < range.maximum && (gain < range.minimum || gain > range.maximum)) {
        return saw_set_radio_error(error, "gain", "%s %g is outside the radio's range of %g to %g",
                                   name, gain, range.minimum, range.maximum);
    }
    return 0;
}

GStrv saw_list_soapy_gain_stages(const saw_soapy_device *device) {
    size_t count = 0;
    char **names = SoapySDRDevice_listGains(SAW_SOAPY_RX(device), &count);
    g_autoptr(GStrvBuilder) stages = g_strv_builder_new();
    for (size_t i = 0; i < count; i++) {
        g_strv_builder_add(stages, names[i]);
    }
    SoapySDRStrings_clear(&names, count);
    return g_strv_builder_end(stages);
}

// `gain` is replaced by the value in effect. SoapyRTLSDR passes only integer decibels to the tuner,
// and SoapyHackRF reports a request that libhackrf rounds down.
static int write_stage(const saw_soapy_device *device, const char *name, double *gain,
                       saw_radio_error *error) {
    double requested = *gain, actual = NAN;
    if (device->rtl_tuner && strcmp(name, "TUNER") == 0) {
        const saw_rtl_gain selected = saw_select_rtl_gain(device->rtl_tuner, *gain, 10);
        requested = selected.requested / 10.0;
        actual = selected.actual / 10.0;
    } else if (device->quirks->is_hackrf) {
        const double step = strcmp(name, "AMP") == 0 ? 14 : strcmp(name, "LNA") == 0 ? 8 : 2;
        requested = step * round(*gain / step);
    }
    if (SoapySDRDevice_setGainElement(SAW_SOAPY_RX(device), name, requested)) {
        return saw_set_driver_error(error, "gain", "set the gain");
    }
    *gain = isnan(actual) ? SoapySDRDevice_getGainElement(SAW_SOAPY_RX(device), name) : actual;
    return 0;
}

// SoapyHackRF's own distribution ignores the stages' steps, and overflows the VGA at high gains.
static int write_hackrf_gain(const saw_soapy_device *device, double *gain, saw_radio_error *error) {
    double amplifier = *gain > 51 ? 14 : 0;
    double lna = fmin(8 * floor((*gain - amplifier) / 12), 40);
    double vga = *gain - amplifier - lna;
    if (write_stage(device, "AMP", &amplifier, error) || write_stage(device, "LNA", &lna, error) ||
        write_stage(device, "VGA", &vga, error)) {
        return -1;
    }
    *gain = amplifier + lna + vga;
    return 0;
}

SoapySDRRange saw_get_soapy_gain_range(const saw_soapy_device *device) {
    return device->rtl_tuner ? SoapySDRDevice_getGainElementRange(SAW_SOAPY_RX(device), "TUNER")
                             : SoapySDRDevice_getGainRange(SAW_SOAPY_RX(device));
}

// `gain` is replaced by the value in effect.
static int write_overall_gain(const saw_soapy_device *device, double *gain,
                              saw_radio_error *error) {
    if (device->rtl_tuner) {
        return write_stage(device, "TUNER", gain, error);
    }
    if (device->quirks->is_hackrf) {
        return write_hackrf_gain(device, gain, error);
    }
    // An SDRplay's stages are gain reductions, which SoapySDR adds up as if they were gains.
    g_auto(GStrv) stages = saw_list_soapy_gain_stages(device);
    const bool is_reduction = g_strv_contains((const char *const *)stages, "IFGR");
    const double max_gain = saw_get_soapy_gain_range(device).maximum;
    if (SoapySDRDevice_setGain(SAW_SOAPY_RX(device), is_reduction ? max_gain - *gain : *gain)) {
        return saw_set_driver_error(error, "gain", "set the gain");
    }
    const double reported = SoapySDRDevice_getGain(SAW_SOAPY_RX(device));
    *gain = is_reduction ? max_gain - reported : reported;
    return 0;
}

// Most USRPs have no gain mode, and fail when it is set even to manual.
static int set_gain_mode(const saw_soapy_device *device, bool is_automatic,
                         saw_radio_error *error) {
    if (!SoapySDRDevice_hasGainMode(SAW_SOAPY_RX(device))) {
        return is_automatic
                   ? saw_set_radio_error(error, "gain",
                                         "the radio has no automatic gain; specify decibels")
                   : 0;
    }
    return SoapySDRDevice_setGainMode(SAW_SOAPY_RX(device), is_automatic)
               ? saw_set_driver_error(error, "gain", "set the gain mode")
               : 0;
}

// Parses "NAME=DB" into `gains`, which is parallel to `stages`.
static int parse_stage_gain(const saw_soapy_device *device, char *item, GStrv stages, double *gains,
                            saw_radio_error *error) {
    char *separator = strchr(item, '=');
    *strchrnul(item, '=') = '\0';
    g_strstrip(item);
    size_t index = 0;
    while (stages[index] && g_ascii_strcasecmp(stages[index], item) != 0) {
        index++;
    }
    if (!stages[index]) {
        g_autofree char *list = g_strjoinv(", ", stages);
        return saw_set_radio_error(error, "gain", "the radio has no gain stage '%s'; it has %s",
                                   item, *list ? list : "none");
    }
    if (!separator || saw_parse_gain(g_strstrip(separator + 1), &gains[index], error) ||
        isnan(gains[index])) {
        return saw_set_radio_error(error, "gain", "specify decibels for the stage, as in %s=10",
                                   stages[index]);
    }
    return check_range(stages[index], gains[index],
                       SoapySDRDevice_getGainElementRange(SAW_SOAPY_RX(device), stages[index]),
                       error);
}

static int set_stage_gains(const saw_soapy_device *device, const char *text,
                           saw_radio_error *error) {
    g_auto(GStrv) stages = saw_list_soapy_gain_stages(device);
    g_auto(GStrv) items = g_strsplit(text, ",", -1);
    g_autoptr(GArray) array = g_array_new(false, false, sizeof(double));
    for (size_t i = 0; stages[i]; i++) {
        g_array_append_vals(array, &(double){NAN}, 1);
    }
    double *gains = &g_array_index(array, double, 0);
    for (size_t i = 0; items[i]; i++) {
        if (parse_stage_gain(device, items[i], stages, gains, error)) {
            return -1;
        }
    }
    if (set_gain_mode(device, false, error)) {
        return -1;
    }
    for (size_t i = 0; stages[i]; i++) {
        double actual = gains[i];
        if (!isnan(actual) && write_stage(device, stages[i], &actual, error)) {
            return -1;
        }
        saw_log_rounded_value(device, stages[i], gains[i], actual, 0.05);
    }
    return 0;
}

int saw_set_soapy_gain(const saw_soapy_device *device, const char *text, saw_radio_error *error) {
    if (strchr(text, '=')) {
        return set_stage_gains(device, text, error);
    }
    double gain;
    if (saw_parse_gain(text, &gain, error) ||
        check_range("gain", gain, saw_get_soapy_gain_range(device), error) ||
        set_gain_mode(device, isnan(gain), error)) {
        return -1;
    }
    double actual = gain;
    if (!isnan(gain) && write_overall_gain(device, &actual, error)) {
        return -1;
    }
    saw_log_rounded_value(device, "gain", gain, actual, 0.05);
    return 0;
}
