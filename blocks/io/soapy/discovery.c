// Finds and opens radios, and explains why one is missing.
#include "blocks/io/soapy/device.h"

#include <SoapySDR/Modules.h>
#include <string.h>

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

// The last entry applies to every other driver.
static const saw_soapy_quirks known_quirks[] = {
    {"RTLSDR", KEYS("serial", "tuner"), SAW_RATES_AS_LISTED, .output_type = SAW_CS8},
    {"HackRF", KEYS("serial", "hackrf"), SAW_RATES_CONTINUOUS, .is_hackrf = true,
     .output_type = SAW_CS8},
    {"Airspy", KEYS("serial"), SAW_RATES_AS_LISTED},
    {"SDRplay", KEYS("serial", "mode", "antenna"), SAW_RATES_AS_READ_BACK},
    {"PlutoSDR", KEYS("hostname", "uri"), SAW_RATES_AS_READ_BACK},
    // It lists the rates of its current master clock, which it changes to suit the request.
    {"b200", NULL, SAW_RATES_UNLIMITED},
    {NULL},
};

static const struct {
    const char *driver, *remedy;
} driver_sources[] = {
    {"airspy", "install the Debian package soapysdr-module-airspy"},
    {"audio", "install the Debian package soapysdr-module-audio"},
    {"bladerf", "install the Debian package soapysdr-module-bladerf"},
    {"hackrf", "install the Debian package soapysdr-module-hackrf"},
    {"lime", "install the Debian package soapysdr-module-lms7"},
    {"miri", "install the Debian package soapysdr-module-mirisdr"},
    {"osmosdr", "install the Debian package soapysdr-module-osmosdr"},
    {"plutosdr", "install SoapyPlutoSDR, which Debian 12 does not package"},
    {"redpitaya", "install the Debian package soapysdr-module-redpitaya"},
    {"remote", "install the Debian package soapysdr-module-remote"},
    {"rfspace", "install the Debian package soapysdr-module-rfspace"},
    {"rtlsdr", "install the Debian package soapysdr-module-rtlsdr"},
    {"sdrplay", "install SDRplay's API and SoapySDRPlay3, which Debian does not package"},
    {"uhd", "install the Debian package soapysdr-module-uhd"},
    {"xtrx", "install the Debian package soapysdr-module-xtrx"},
};

// Most drivers filter by `serial` alone. The audio driver lists every sound card, and its name
// sorts before most radios'.
static bool is_match(const SoapySDRKwargs *identity, const SoapySDRKwargs *arguments) {
    for (const char *const *key = KEYS("label", "manufacturer", "product"); *key; key++) {
        const char *requested = SoapySDRKwargs_get(arguments, *key);
        if (requested && g_strcmp0(SoapySDRKwargs_get(identity, *key), requested) != 0) {
            return false;
        }
    }
    return SoapySDRKwargs_get(arguments, "driver") ||
           g_strcmp0(SoapySDRKwargs_get(identity, "driver"), "audio") != 0;
}

GArray *saw_find_soapy_radios(const SoapySDRKwargs *arguments) {
    GArray *radios = g_array_new(false, false, sizeof(SoapySDRKwargs));
    g_array_set_clear_func(radios, (GDestroyNotify)SoapySDRKwargs_clear);
    size_t count = 0;
    SoapySDRKwargs *results = SoapySDRDevice_enumerate(arguments, &count);
    for (size_t i = 0; i < count; i++) {
        if (is_match(&results[i], arguments)) {
            g_array_append_val(radios, results[i]);
        } else {
            SoapySDRKwargs_clear(&results[i]);
        }
    }
    SoapySDR_free(results);
    return radios;
}

bool saw_is_soapy_selector(const SoapySDRKwargs *arguments) {
    for (const char *const *key = KEYS("serial", "label", "manufacturer", "product"); *key; key++) {
        if (SoapySDRKwargs_get(arguments, *key)) {
            return true;
        }
    }
    return false;
}

saw_type saw_predict_soapy_type(const SoapySDRKwargs *arguments) {
    const char *remote_driver = SoapySDRKwargs_get(arguments, "remote:driver");
    const char *driver = remote_driver ? remote_driver : SoapySDRKwargs_get(arguments, "driver");
    for (const saw_soapy_quirks *quirks = known_quirks; driver && quirks->driver_key; quirks++) {
        if (quirks->output_type && g_ascii_strcasecmp(quirks->driver_key, driver) == 0) {
            return quirks->output_type;
        }
    }
    return SAW_CF32;
}

void saw_copy_stable_identity(const SoapySDRKwargs *identity, SoapySDRKwargs *arguments) {
    for (const char *const *key = KEYS("driver", "remote", "remote:driver", "serial"); *key;
         key++) {
        const char *value = SoapySDRKwargs_get(identity, *key);
        if (value && *value) {
            SoapySDRKwargs_set(arguments, *key, value);
        }
    }
}

char *saw_format_soapy_selector(const SoapySDRKwargs *identity) {
    g_auto(SoapySDRKwargs) keys = {0};
    saw_copy_stable_identity(identity, &keys);
    GString *selector = g_string_new("soapy:");
    for (size_t i = 0; i < keys.size; i++) {
        g_string_append_printf(selector, "%s%s=%s", i ? "," : "", keys.keys[i], keys.vals[i]);
    }
    return g_string_free(selector, false);
}

// Returns the names of the drivers that an enumeration has loaded.
static GStrv list_drivers(void) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    size_t count = 0;
    char **paths = SoapySDR_listModules(&count);
    for (size_t i = 0; i < count; i++) {
        g_auto(SoapySDRKwargs) errors = SoapySDR_getLoaderResult(paths[i]);
        for (size_t j = 0; j < errors.size; j++) {
            if (!*errors.vals[j]) {
                g_strv_builder_add(names, errors.keys[j]);
            }
        }
    }
    SoapySDRStrings_clear(&paths, count);
    return g_strv_builder_end(names);
}

static int report_missing_driver(const char *driver, const char *installed,
                                 saw_radio_error *error) {
    for (size_t i = 0; i < G_N_ELEMENTS(driver_sources); i++) {
        if (g_ascii_strcasecmp(driver_sources[i].driver, driver) != 0) {
            continue;
        }
        return strcmp(driver_sources[i].driver, driver) == 0
                   ? saw_set_radio_error(error, "args", "SoapySDR has no driver '%s'; %s", driver,
                                         driver_sources[i].remedy)
                   : saw_set_radio_error(error, "args", "SoapySDR has no driver '%s'; write '%s'",
                                         driver, driver_sources[i].driver);
    }
    return saw_set_radio_error(error, "args",
                               "SoapySDR has no driver '%s' (installed: %s); the Debian package "
                               "soapysdr-module-all has most drivers",
                               driver, *installed ? installed : "none");
}

int saw_report_missing_radio(const SoapySDRKwargs *arguments, saw_radio_error *error) {
    g_auto(GStrv) drivers = list_drivers();
    g_autofree char *installed = g_strjoinv(", ", drivers);
    const char *driver = SoapySDRKwargs_get(arguments, "driver");
    if (driver && !g_strv_contains((const char *const *)drivers, driver)) {
        return report_missing_driver(driver, installed, error);
    }
    if (!*drivers) {
        return saw_set_radio_error(error, "args",
                                   "SoapySDR has no drivers; install the Debian package "
                                   "soapysdr-module-rtlsdr for an RTL-SDR, or soapysdr-module-all");
    }
    g_auto(SoapySDRKwargs) filter = {0};
    const char *server = SoapySDRKwargs_get(arguments, "remote");
    if (server) {
        SoapySDRKwargs_set(&filter, "driver", "remote");
        SoapySDRKwargs_set(&filter, "remote", server);
    }
    g_autoptr(GArray) radios = saw_find_soapy_radios(&filter);
    if (radios->len == 0) {
        return server ? saw_set_radio_error(error, "args",
                                            "no radio found at %s; check that SoapySDRServer runs "
                                            "there and has a radio",
                                            server)
                      : saw_set_radio_error(error, "args",
                                            "no radio found with the installed drivers (%s); check "
                                            "its cable, or install the Debian package "
                                            "soapysdr-module-all for other radios",
                                            installed);
    }
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < radios->len; i++) {
        g_autofree char *selector =
            saw_format_soapy_selector(&g_array_index(radios, SoapySDRKwargs, i));
        g_string_append_printf(list, "%s%s", i ? " and " : "", selector);
    }
    return saw_set_radio_error(
        error, "args", "no radio matches the arguments, unless it is in use; found %s", list->str);
}

int saw_open_soapy_device(saw_soapy_device *device, const SoapySDRKwargs *identity,
                          const SoapySDRKwargs *arguments, saw_radio_error *error) {
    g_auto(SoapySDRKwargs) merged = {0};
    for (size_t i = 0; i < arguments->size; i++) {
        SoapySDRKwargs_set(&merged, arguments->keys[i], arguments->vals[i]);
    }
    for (size_t i = 0; i < identity->size; i++) {
        SoapySDRKwargs_set(&merged, identity->keys[i], identity->vals[i]);
        SoapySDRKwargs_set(&device->identity, identity->keys[i], identity->vals[i]);
    }
    device->handle = SoapySDRDevice_make(&merged);
    if (!device->handle) {
        return saw_set_driver_error(
            error, "args", "be opened (it may be in use, or this user may lack the permission)");
    }
    char *driver_key = SoapySDRDevice_getDriverKey(device->handle);
    char *hardware_key = SoapySDRDevice_getHardwareKey(device->handle);
    device->quirks = known_quirks;
    while (device->quirks->driver_key && g_strcmp0(device->quirks->driver_key, driver_key) != 0) {
        device->quirks++;
    }
    device->rtl_tuner = g_strcmp0(driver_key, "RTLSDR") ? NULL : saw_find_rtl_tuner(hardware_key);
    device->is_remote = g_strcmp0(SoapySDRKwargs_get(&merged, "driver"), "remote") == 0;
    SoapySDR_free(driver_key);
    SoapySDR_free(hardware_key);
    return 0;
}

void saw_close_soapy_device(saw_soapy_device *device) {
    if (device->handle) {
        (void)SoapySDRDevice_unmake(device->handle);
    }
    SoapySDRKwargs_clear(&device->identity);
    *device = (saw_soapy_device){0};
}
