// Driver settings among the device arguments. Most drivers ignore them there, and none rejects an
// unknown key or an invalid value.
#include "blocks/io/soapy/device.h"

#include <string.h>

// SoapyRemote passes a key with this prefix to the server's driver without it.
#define REMOTE_PREFIX "remote:"

SoapySDRArgInfo *saw_list_soapy_settings(const saw_soapy_device *device, saw_soapy_scope scope,
                                         size_t *count) {
    return scope == SAW_SCOPE_DEVICE ? SoapySDRDevice_getSettingInfo(device->handle, count)
           : scope == SAW_SCOPE_CHANNEL
               ? SoapySDRDevice_getChannelSettingInfo(SAW_SOAPY_RX(device), count)
               : SoapySDRDevice_getStreamArgsInfo(SAW_SOAPY_RX(device), count);
}

static char *parse_option(const SoapySDRArgInfo *info, const char *text, saw_radio_error *error) {
    g_autoptr(GString) options = g_string_new(NULL);
    for (size_t i = 0; i < info->numOptions; i++) {
        if (g_ascii_strcasecmp(info->options[i], text) == 0) {
            return g_strdup(info->options[i]);
        }
        g_string_append_printf(options, "%s%s", i ? ", " : "", info->options[i]);
    }
    saw_set_radio_error(error, "args", "invalid value '%s' for %s; specify one of %s", text,
                        info->key, options->str);
    return NULL;
}

static char *parse_number(const SoapySDRArgInfo *info, const char *text, saw_radio_error *error) {
    const bool is_integer = info->type == SOAPY_SDR_ARG_INFO_INT;
    const SoapySDRRange range = info->range;
    double number;
    if (!saw_parse_number(text, &number) || (is_integer && number != round(number))) {
        saw_set_radio_error(error, "args", "invalid value '%s' for %s; specify %s", text, info->key,
                            is_integer ? "an integer" : "a number");
        return NULL;
    }
    if (range.minimum < range.maximum && (number < range.minimum || number > range.maximum)) {
        saw_set_radio_error(error, "args", "%s=%s is outside the range of %g to %g", info->key,
                            text, range.minimum, range.maximum);
        return NULL;
    }
    char buffer[G_ASCII_DTOSTR_BUF_SIZE];
    return g_strdup(g_ascii_dtostr(buffer, sizeof buffer, number));
}

// Returns `text` in the form that drivers expect, or NULL. They compare a boolean with only one of
// "true" and "false", so that `biasT_ctrl=off` would switch an SDRplay's bias tee on.
static char *parse_value(const SoapySDRArgInfo *info, const char *text, saw_radio_error *error) {
    if (info->type == SOAPY_SDR_ARG_INFO_BOOL) {
        bool is_enabled;
        return saw_parse_boolean_setting("args", info->key, text, &is_enabled, error)
                   ? NULL
                   : g_strdup(is_enabled ? SOAPY_SDR_TRUE : SOAPY_SDR_FALSE);
    }
    if (info->numOptions) {
        return parse_option(info, text, error);
    }
    return info->type == SOAPY_SDR_ARG_INFO_STRING ? g_strdup(text)
                                                   : parse_number(info, text, error);
}

typedef struct setting_table {
    SoapySDRArgInfo *infos[SAW_SCOPE_COUNT];
    size_t counts[SAW_SCOPE_COUNT];
} setting_table;

static const char *remove_remote_prefix(const saw_soapy_device *device, const char *key) {
    return key +
           (device->is_remote && g_str_has_prefix(key, REMOTE_PREFIX) ? strlen(REMOTE_PREFIX) : 0);
}

// True for a key that selects or configures the device when it is opened.
static bool is_device_argument(const saw_soapy_device *device, const char *key) {
    static const char *const common_keys[] = {"driver", "label", "soapy", NULL};
    static const char *const remote_keys[] = {"remote", "timeout", "ipver", NULL};
    return g_strv_contains(common_keys, key) || SoapySDRKwargs_get(&device->identity, key) ||
           (device->is_remote && g_strv_contains(remote_keys, key)) ||
           (device->quirks->argument_keys && g_strv_contains(device->quirks->argument_keys, key));
}

static int parse_argument(const saw_soapy_device *device, const setting_table *table,
                          const char *full_key, const char *text,
                          SoapySDRKwargs settings[SAW_SCOPE_COUNT], saw_radio_error *error) {
    const char *key = remove_remote_prefix(device, full_key);
    g_autoptr(GString) known_keys = g_string_new(NULL);
    for (saw_soapy_scope scope = 0; scope < SAW_SCOPE_COUNT; scope++) {
        for (size_t i = 0; i < table->counts[scope]; i++) {
            const SoapySDRArgInfo *info = &table->infos[scope][i];
            if (g_ascii_strcasecmp(remove_remote_prefix(device, info->key), key) == 0) {
                g_autofree char *value = parse_value(info, text, error);
                return value ? SoapySDRKwargs_set(&settings[scope], info->key, value) : -1;
            }
            g_string_append_printf(known_keys, "%s%s", known_keys->len ? ", " : "", info->key);
        }
    }
    if (is_device_argument(device, key)) {
        return 0;
    }
    if (!*text) {
        return saw_set_radio_error(
            error, "args", "'%s' has no value; write KEY=VALUE, as in soapy:driver=rtlsdr", key);
    }
    if (device->quirks->argument_keys) {
        return saw_set_radio_error(error, "args", "the radio has no setting '%s'; it has %s", key,
                                   known_keys->len ? known_keys->str : "none");
    }
    if (device->log_node) {
        saw_log(device->log_node, SAW_LOG_WARNING,
                "the driver lists no setting '%s', so it is passed as a device argument", key);
    }
    return 0;
}

int saw_parse_soapy_settings(const saw_soapy_device *device, const SoapySDRKwargs *arguments,
                             SoapySDRKwargs settings[SAW_SCOPE_COUNT], saw_radio_error *error) {
    setting_table table;
    for (saw_soapy_scope scope = 0; scope < SAW_SCOPE_COUNT; scope++) {
        table.infos[scope] = saw_list_soapy_settings(device, scope, &table.counts[scope]);
    }
    int status = 0;
    for (size_t i = 0; i < arguments->size && status == 0; i++) {
        status =
            parse_argument(device, &table, arguments->keys[i], arguments->vals[i], settings, error);
    }
    for (saw_soapy_scope scope = 0; scope < SAW_SCOPE_COUNT; scope++) {
        SoapySDRArgInfoList_clear(table.infos[scope], table.counts[scope]);
    }
    return status;
}

// SoapyRTLSDR neither reports a setting that librtlsdr rejects, nor adapts its frequency range.
static int check_rtl_setting(saw_soapy_device *device, const char *key, const char *value,
                             saw_radio_error *error) {
    if (strcmp(key, "offset_tune") == 0 && strcmp(value, SOAPY_SDR_TRUE) == 0 &&
        !device->rtl_tuner->has_offset_tuning) {
        return saw_set_radio_error(error, "args", "the %s tuner does not support offset_tune",
                                   device->rtl_tuner->name);
    }
    device->is_direct_sampling |= strcmp(key, "direct_samp") == 0 && strcmp(value, "0") != 0;
    return 0;
}

int saw_write_soapy_settings(saw_soapy_device *device,
                             const SoapySDRKwargs settings[SAW_SCOPE_COUNT], saw_soapy_scope scope,
                             saw_radio_error *error) {
    for (size_t i = 0; i < settings[scope].size; i++) {
        const char *key = settings[scope].keys[i], *value = settings[scope].vals[i];
        if (device->rtl_tuner && check_rtl_setting(device, key, value, error)) {
            return -1;
        }
        if (scope == SAW_SCOPE_DEVICE
                ? SoapySDRDevice_writeSetting(device->handle, key, value)
                : SoapySDRDevice_writeChannelSetting(SAW_SOAPY_RX(device), key, value)) {
            g_autofree char *action = g_strdup_printf("set %s=%s", key, value);
            return saw_set_driver_error(error, "args", action);
        }
    }
    return 0;
}
