// A source whose output is a JSON description of the radios that SoapySDR finds.
#include "blocks/io/soapy/device.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

typedef struct soapy_inventory {
    const char *args;
    char *text;
} soapy_inventory;

// A device's strings come from its EEPROM, and need not be UTF-8.
static json_t *create_string(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text ? text : "", -1);
    return json_string(valid);
}

static json_t *create_string_array(char **strings, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(array, create_string(strings[i]));
    }
    return array;
}

static json_t *describe_range(SoapySDRRange range) {
    return json_pack("[ff]", range.minimum, range.maximum);
}

// Frees `ranges`.
static json_t *describe_ranges(GArray *ranges) {
    json_t *array = json_array();
    for (size_t i = 0; i < ranges->len; i++) {
        json_array_append_new(array, describe_range(g_array_index(ranges, SoapySDRRange, i)));
    }
    g_array_unref(ranges);
    return array;
}

static json_t *describe_gain_stages(const saw_soapy_device *device) {
    g_auto(GStrv) names = saw_list_soapy_gain_stages(device);
    json_t *stages = json_object();
    for (size_t i = 0; names[i]; i++) {
        json_object_set_new(
            stages, names[i],
            describe_range(SoapySDRDevice_getGainElementRange(SAW_SOAPY_RX(device), names[i])));
    }
    return stages;
}

static json_t *describe_settings(const saw_soapy_device *device) {
    static const char *const type_names[] = {[SOAPY_SDR_ARG_INFO_BOOL] = "boolean",
                                             [SOAPY_SDR_ARG_INFO_INT] = "integer",
                                             [SOAPY_SDR_ARG_INFO_FLOAT] = "number",
                                             [SOAPY_SDR_ARG_INFO_STRING] = "text"};
    json_t *settings = json_array();
    for (saw_soapy_scope scope = 0; scope < SAW_SCOPE_COUNT; scope++) {
        size_t count = 0;
        SoapySDRArgInfo *infos = saw_list_soapy_settings(device, scope, &count);
        for (size_t i = 0; i < count; i++) {
            const SoapySDRArgInfo *info = &infos[i];
            json_array_append_new(
                settings, json_pack("{so, ss, so, so, so}", "key", create_string(info->key), "type",
                                    type_names[MIN(info->type, SOAPY_SDR_ARG_INFO_STRING)],
                                    "default", create_string(info->value), "options",
                                    create_string_array(info->options, info->numOptions),
                                    "description", create_string(info->description)));
        }
        SoapySDRArgInfoList_clear(infos, count);
    }
    return settings;
}

static json_t *describe_capabilities(const saw_soapy_device *device) {
    size_t antenna_count = 0;
    char **antennas = SoapySDRDevice_listAntennas(SAW_SOAPY_RX(device), &antenna_count);
    json_t *capabilities = json_pack(
        "{sI, so, so, so, so?, so, sb, so, so}", "receivers",
        (json_int_t)SoapySDRDevice_getNumChannels(device->handle, SOAPY_SDR_RX), "rates",
        describe_ranges(saw_get_soapy_rates(device)), "frequencies",
        describe_ranges(saw_get_soapy_frequencies(device)), "bandwidths",
        describe_ranges(saw_get_soapy_bandwidths(device)), "gain",
        describe_range(saw_get_soapy_gain_range(device)), "gain_stages",
        describe_gain_stages(device), "automatic_gain",
        SoapySDRDevice_hasGainMode(SAW_SOAPY_RX(device)), "antennas",
        create_string_array(antennas, antenna_count), "settings", describe_settings(device));
    SoapySDRStrings_clear(&antennas, antenna_count);
    return capabilities;
}

// A radio that cannot be opened, such as one in use, is listed with the error.
static json_t *describe_radio(const SoapySDRKwargs *identity, const SoapySDRKwargs *arguments) {
    g_autofree char *selector = saw_format_soapy_selector(identity);
    json_t *radio = json_pack("{so, so}", "input", create_string(selector), "label",
                              create_string(SoapySDRKwargs_get(identity, "label")));
    saw_soapy_device device = {0};
    saw_radio_error error;
    if (saw_open_soapy_device(&device, identity, arguments, &error)) {
        json_object_set_new(radio, "error", create_string(error.message));
    } else {
        json_object_update_new(radio, describe_capabilities(&device));
    }
    saw_close_soapy_device(&device);
    return radio;
}

static int configure(void *state, saw_setup *setup) {
    soapy_inventory *inventory = state;
    g_auto(SoapySDRKwargs) arguments =
        SoapySDRKwargs_fromString(inventory->args ? inventory->args : "");
    saw_begin_soapy_log(setup->node);
    g_autoptr(GArray) radios = saw_find_soapy_radios(&arguments);
    json_t *list = json_array();
    for (size_t i = 0; i < radios->len; i++) {
        json_array_append_new(
            list, describe_radio(&g_array_index(radios, SoapySDRKwargs, i), &arguments));
    }
    saw_radio_error error;
    const bool is_missing = radios->len == 0 && saw_report_missing_radio(&arguments, &error);
    saw_end_soapy_log();
    inventory->text = json_dumps(list, 0);
    json_decref(list);
    if (is_missing || !inventory->text) {
        return is_missing ? saw_fail_with_radio_error(setup->node, &error)
                          : saw_fail(setup->node, "out of memory");
    }
    setup->outputs[0].type = SAW_U8;
    setup->outputs[0].rate = 1;
    setup->outputs[0].frames = strlen(inventory->text);
    setup->stateless = true;
    return 0;
}

static int work(void *state, saw_io *io) {
    const char *text = ((const soapy_inventory *)state)->text;
    const saw_span *span = &io->outputs[0];
    memcpy(span->data, text + span->position, span->frames);
    return 0;
}

static void destroy(void *state) {
    free(((soapy_inventory *)state)->text);
}

const saw_block saw_soapy_inventory_block = {
    .type = "soapy_inventory",
    .help = "Outputs the bytes of a JSON list of SoapySDR's radios and their capabilities",
    .outputs = {"out"},
    .params =
        (const saw_param[]){
            {"args", SAW_PARAM_STRING, offsetof(soapy_inventory, args),
             "selects the radios, such as driver=rtlsdr; by default all"},
            {0},
        },
    .state_size = sizeof(soapy_inventory),
    .configure = configure,
    .work = work,
    .destroy = destroy,
};
