// Any radio for which SoapySDR has a driver.
#include "blocks/io/soapy/device.h"

#include <bandsaw/reconfigure.h>
#include <bandsaw/source.h>
#include <string.h>

// In seconds: for the synthesizer to lock, and for the samples in the device and on the bus, which
// the sample clock cannot see. A network adds up to the duration of a transfer.
static const double retune_settling_time = 0.01, remote_settling_time = 0.1;
// SoapyRemote reports an overflow when its window of 42 MiB is full.
static const double max_remote_backlog = 100;

typedef struct soapy_source {
    const char *args, *gain_param, *antenna;
    saw_live_source live;
    saw_radio radio;
    double bandwidth, ppm;
    int64_t channel;

    SoapySDRKwargs arguments;   // once the radio is open, they select only that radio
    char *gain;                 // the parameter, or the overall gain as last set, or NULL
    SoapySDRKwargs stage_gains; // set since then
    double frequency;           // as last requested, or NaN
    saw_type type;
    saw_soapy_device device;
    saw_soapy_stream stream;
} soapy_source;

static const saw_param params[] = {
    {"args", SAW_PARAM_STRING, offsetof(soapy_source, args),
     "the radio and its settings, such as driver=rtlsdr,biastee=true; by default the first radio"},
    SAW_LIVE_SOURCE_PARAMS(soapy_source, NULL, true),
    {"gain", SAW_PARAM_STRING, offsetof(soapy_source, gain_param),
     "gain in dB, auto, or SoapySDR's stages such as LNA=24,VGA=20", .live = true},
    {"antenna", SAW_PARAM_STRING, offsetof(soapy_source, antenna), "name of the antenna port"},
    {"bandwidth", SAW_PARAM_NUMBER, offsetof(soapy_source, bandwidth),
     "bandwidth of the radio's analogue filter, in Hz", .min = 1, .max = 1e12},
    {"ppm", SAW_PARAM_NUMBER, offsetof(soapy_source, ppm),
     "error of the radio's crystal, in parts per million", .min = -1000, .max = 1000},
    {"receiver", SAW_PARAM_INTEGER, offsetof(soapy_source, channel),
     "index of the radio's receive channel", "0", .min = 0, .max = 1023},
    SAW_RECONNECT_PARAM(soapy_source, "false"),
    {0},
};

// Opening -----------------------------------------------------------------------------------------

static int open_device(soapy_source *source, saw_radio_error *error) {
    saw_soapy_device *device = &source->device;
    const SoapySDRKwargs *arguments = &source->arguments;
    g_autoptr(GArray) radios = saw_find_soapy_radios(arguments);
    if (radios->len) {
        return saw_open_soapy_device(device, &g_array_index(radios, SoapySDRKwargs, 0), arguments,
                                     error);
    }
    // Some drivers of network radios enumerate nothing, and still open an address.
    if (SoapySDRKwargs_get(arguments, "driver") && !saw_is_soapy_selector(arguments) &&
        saw_open_soapy_device(device, &(SoapySDRKwargs){0}, arguments, error) == 0) {
        return 0;
    }
    // Listing the other radios opens them, which must not be repeated throughout an outage.
    return source->radio.is_interrupted ? saw_set_radio_error(error, NULL, "the radio is not found")
                                        : saw_report_missing_radio(arguments, error);
}

static void record_gain(soapy_source *source, const char *text) {
    if (!strchr(text, '=')) {
        g_free(source->gain);
        source->gain = g_strdup(text);
        SoapySDRKwargs_clear(&source->stage_gains);
        return;
    }
    g_autofree char *uppercase = g_ascii_strup(text, -1);
    g_auto(SoapySDRKwargs) stages = SoapySDRKwargs_fromString(uppercase);
    for (size_t i = 0; i < stages.size; i++) {
        SoapySDRKwargs_set(&source->stage_gains, stages.keys[i], stages.vals[i]);
    }
}

static int restore_gain(const soapy_source *source, saw_radio_error *error) {
    char *stages = SoapySDRKwargs_toString(&source->stage_gains);
    const bool has_failed =
        (source->gain && saw_set_soapy_gain(&source->device, source->gain, error)) ||
        (stages && *stages && saw_set_soapy_gain(&source->device, stages, error));
    SoapySDR_free(stages);
    return has_failed ? -1 : 0;
}

// The order matters: the rate resets the filter, direct sampling changes the frequency range and
// resets the gain, and a calibration depends on all of them.
static int apply_settings(soapy_source *source, const SoapySDRKwargs settings[SAW_SCOPE_COUNT],
                          double *rate, double *frequency, saw_radio_error *error) {
    saw_soapy_device *device = &source->device;
    const saw_node *node = source->live.node;
    *rate = saw_is_param_set(node, "rate") ? source->live.rate : NAN;
    *frequency = source->frequency;
    // librtlsdr retunes when the rate is set, and prints a PLL error if it was never tuned.
    return -((device->rtl_tuner && saw_set_soapy_frequency(device, &(double){NAN}, error)) ||
             (source->antenna && saw_set_soapy_antenna(device, source->antenna, error)) ||
             saw_set_soapy_rate(device, rate, error) ||
             saw_write_soapy_settings(device, settings, SAW_SCOPE_DEVICE, error) ||
             (source->bandwidth && saw_set_soapy_bandwidth(device, source->bandwidth, error)) ||
             (saw_is_param_set(node, "ppm") && saw_set_soapy_ppm(device, source->ppm, error)) ||
             saw_set_soapy_frequency(device, frequency, error) || restore_gain(source, error) ||
             saw_write_soapy_settings(device, settings, SAW_SCOPE_CHANNEL, error));
}

// Returns the `rate` and `frequency` in effect. Call close_radio also after a failure.
static int open_radio(soapy_source *source, double *rate, double *frequency,
                      saw_radio_error *error) {
    saw_soapy_device *device = &source->device;
    if (open_device(source, error)) {
        return -1;
    }
    device->channel = (size_t)source->channel;
    const size_t channel_count = SoapySDRDevice_getNumChannels(device->handle, SOAPY_SDR_RX);
    if (device->channel && device->channel >= channel_count) {
        return saw_set_radio_error(
            error, "receiver",
            "`receiver` is %zu, but the radio has %zu receive channels, indexed from 0",
            device->channel, channel_count);
    }
    SoapySDRKwargs settings[SAW_SCOPE_COUNT] = {0};
    const bool has_failed =
        saw_parse_soapy_settings(device, &source->arguments, settings, error) ||
        apply_settings(source, settings, rate, frequency, error) ||
        saw_open_soapy_stream(device, &settings[SAW_SCOPE_STREAM], &source->stream, error);
    for (saw_soapy_scope scope = 0; scope < SAW_SCOPE_COUNT; scope++) {
        SoapySDRKwargs_clear(&settings[scope]);
    }
    return has_failed ? -1 : 0;
}

// A radio that fails to shut down affects no sample, so its messages are discarded.
static void close_radio(void *state) {
    soapy_source *source = state;
    saw_begin_soapy_log(NULL);
    saw_close_soapy_stream(&source->device, &source->stream);
    saw_close_soapy_device(&source->device);
    saw_end_soapy_log();
}

static int reopen_radio(void *state, saw_radio_error *error) {
    soapy_source *source = state;
    double rate = NAN, frequency = NAN;
    saw_begin_soapy_log(NULL);
    int status = open_radio(source, &rate, &frequency, error);
    saw_end_soapy_log();
    if (status == 0 &&
        (rate != source->live.clock.rate || source->stream.type != source->type ||
         source->stream.transfer_frames > source->radio.detector.link.transfer_frames)) {
        status = saw_set_radio_error(error, NULL, "the radio's rate or format has changed");
    }
    if (status) {
        close_radio(source);
    }
    return status;
}

// Reading -----------------------------------------------------------------------------------------

// Not in start(), where the radio would overflow while the other blocks start.
static int activate_stream(soapy_source *source, saw_radio_error *error) {
    saw_soapy_device *device = &source->device;
    if (saw_activate_soapy_stream(device, &source->stream, error)) {
        return -1;
    }
    // SoapyHackRF switches its amplifier only while it is receiving.
    device->log_node = NULL;
    return device->quirks->is_hackrf ? restore_gain(source, error) : 0;
}

static int read_samples(void *state, saw_transfer *transfer, saw_radio_error *error) {
    soapy_source *source = state;
    saw_soapy_stream *stream = &source->stream;
    saw_begin_soapy_log(source->radio.is_interrupted ? NULL : source->live.node);
    const int status = stream->is_active
                           ? saw_read_soapy_stream(&source->device, stream, transfer, error)
                           : activate_stream(source, error);
    const bool has_missing_datagram = saw_end_soapy_log();
    transfer->follows_reported_loss |= has_missing_datagram;
    saw_increment_counter(source->live.node, "sequence_errors", has_missing_datagram);
    saw_increment_counter(source->live.node, "overflows", stream->overflow_count);
    stream->overflow_count = 0;
    return status;
}

// The block ---------------------------------------------------------------------------------------

// Describes the stream from the parameters alone, since another process may need the radio.
static int configure_dry_run(soapy_source *source, saw_setup *setup) {
    saw_radio_error error;
    if (source->gain && !strchr(source->gain, '=') &&
        saw_parse_gain(source->gain, &(double){0}, &error)) {
        return saw_fail_with_radio_error(setup->node, &error);
    }
    const saw_type type = saw_predict_soapy_type(&source->arguments);
    saw_log(setup->node, SAW_LOG_PLAN,
            "the radio was not opened: its settings are unchecked, and its format is assumed");
    return saw_configure_live_source(&source->live, setup,
                                     saw_create_live_stream(&source->live, setup->node, type));
}

static int configure(void *state, saw_setup *setup) {
    static const saw_radio_driver driver = {read_samples, reopen_radio, close_radio};
    soapy_source *source = state;
    saw_node *node = source->device.log_node = source->live.node = setup->node;
    source->arguments = SoapySDRKwargs_fromString(source->args ? source->args : "");
    source->gain = g_strdup(source->gain_param);
    saw_drain_on_stop(node);
    if (saw_is_dry_run(node) && saw_is_param_set(node, "rate")) {
        return configure_dry_run(source, setup);
    }
    source->frequency = saw_is_param_set(node, "freq") ? source->live.frequency : NAN;
    double rate = NAN, frequency = NAN;
    saw_radio_error error;
    saw_begin_soapy_log(node);
    const int status = open_radio(source, &rate, &frequency, &error);
    saw_end_soapy_log();
    if (status) {
        if (saw_is_dry_run(node) && !source->device.handle) {
            g_strlcat(error.message, "; to plan without the radio, specify `rate` and `freq`",
                      sizeof error.message);
        }
        return saw_fail_with_radio_error(node, &error);
    }
    const saw_soapy_device *device = &source->device;
    saw_copy_stable_identity(&device->identity, &source->arguments);
    source->frequency = saw_is_param_set(node, "freq") ? source->frequency : frequency;
    source->type = source->stream.type;

    saw_stream stream = saw_create_live_stream(&source->live, node, source->type);
    stream.rate = rate;
    stream.has_frequency = !isnan(frequency);
    stream.centre = stream.has_frequency ? frequency : 0;
    const char *label = SoapySDRKwargs_get(&device->identity, "label");
    source->radio.driver = &driver;
    source->radio.name = label ? saw_format_string(node, "%s", label) : "the radio";
    if (!source->radio.name || saw_configure_live_source(&source->live, setup, stream)) {
        return -1;
    }
    saw_start_radio(&source->radio, &source->live, source->type,
                    (saw_link_properties){source->stream.transfer_frames, device->is_remote,
                                          device->is_remote ? max_remote_backlog : 0});
    return 0;
}

static int work(void *state, saw_io *io) {
    return saw_read_radio(&((soapy_source *)state)->radio, state, io);
}

static int change_frequency(soapy_source *source, double requested, saw_change_request *request,
                            saw_radio_error *error) {
    double frequency = requested;
    if (saw_set_soapy_frequency(&source->device, &frequency, error)) {
        return -1;
    }
    source->frequency = requested;
    const double settling_time =
        source->device.is_remote ? remote_settling_time : retune_settling_time;
    request->position =
        saw_record_retune(&source->radio, frequency, saw_get_monotonic_time() + settling_time);
    return 0;
}

static int change_gain(soapy_source *source, const char *gain, saw_change_request *request,
                       saw_radio_error *error) {
    if (saw_set_soapy_gain(&source->device, gain, error)) {
        return -1;
    }
    record_gain(source, gain);
    request->position = saw_get_position_after(&source->radio, saw_get_monotonic_time());
    return 0;
}

static int change(void *state, saw_change_request *request) {
    soapy_source *source = state;
    const soapy_source *new_state = request->new_state;
    if (!source->radio.is_open) {
        return saw_fail(request->node, "the radio is disconnected; retry after it has reconnected");
    }
    saw_radio_error error;
    saw_begin_soapy_log(source->device.log_node = source->live.node);
    const int status = strcmp(request->param, "freq") == 0
                           ? change_frequency(source, new_state->live.frequency, request, &error)
                           : change_gain(source, new_state->gain_param, request, &error);
    saw_end_soapy_log();
    return status ? saw_fail_with_radio_error(request->node, &error) : 0;
}

static int stop(void *state, saw_node *node) {
    (void)node;
    return saw_stop_radio(&((soapy_source *)state)->radio);
}

static void destroy(void *state) {
    soapy_source *source = state;
    close_radio(source);
    saw_destroy_radio(&source->radio);
    SoapySDRKwargs_clear(&source->arguments);
    SoapySDRKwargs_clear(&source->stage_gains);
    g_free(source->gain);
}

static const saw_block block = {
    .type = "soapy_source",
    .help = "Receives from a radio through SoapySDR",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(soapy_source),
    .configure = configure,
    .work = work,
    .change = change,
    .stop = stop,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block, &saw_soapy_inventory_block);
