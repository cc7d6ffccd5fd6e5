// An RTL-SDR behind an rtl_tcp server, which sends a greeting and then unframed cu8 samples. The
// server acknowledges no command, so every value is validated here.
#include "blocks/util/live/radio.h"
#include "blocks/util/live/rtl_tuner.h"
#include "blocks/util/socket.h"

#include <bandsaw/reconfigure.h>
#include <bandsaw/source.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { DEFAULT_PORT = 1234, GREETING_BYTES = 12, TRANSFER_FRAMES = 131072 };
// The server queues 500 transfers by default, and the sockets hold a few more.
enum { MAX_QUEUED_TRANSFERS = 550 };
// In the order in which they are sent: each may reset the effect of a later one.
typedef enum setting {
    RATE,
    DIRECT_SAMPLING,
    OFFSET_TUNING,
    BIAS_TEE,
    DIGITAL_AGC,
    PPM,
    FREQUENCY,
    MANUAL_GAIN,
    GAIN,
    SETTING_COUNT
} setting;
static const uint8_t command_codes[SETTING_COUNT] = {2, 9, 10, 14, 8, 5, 1, 3, 4};
// The keys that may follow the address. They are SoapyRTLSDR's.
static const char *const setting_keys[SETTING_COUNT] = {[DIRECT_SAMPLING] = "direct_samp",
                                                        [OFFSET_TUNING] = "offset_tune",
                                                        [BIAS_TEE] = "biastee",
                                                        [DIGITAL_AGC] = "digital_agc"};

// In seconds. The server pauses for up to 5 s after its previous client.
static const double connect_timeout = 3, greeting_timeout = 8, read_timeout = 0.1;
// How long the server may take to execute one retune, or all initial commands, over USB.
static const double tuning_time = 0.1, initial_tuning_time = 0.25;
// Less than the 41 ms in which an RTL-SDR fills its first transfer at the highest rate.
static const double replay_timeout = 0.035;

typedef struct rtl_tcp_source {
    const char *address, *gain_text;
    saw_live_source live;
    saw_radio radio;
    int64_t ppm;

    saw_net_address server;
    int64_t values[SETTING_COUNT];
    bool is_set[SETTING_COUNT]; // otherwise the server keeps its own value
    double gain;
    bool ignores_tuner_type, is_replay;
    const saw_rtl_tuner *tuner; // or NULL if unknown

    int socket;
    uint8_t greeting[GREETING_BYTES];
    size_t greeting_size;
    double connect_time;
    double settings_valid_time; // 0 once `stale_byte_count` is final
    uint64_t received_byte_count, stale_byte_count;
    uint8_t partial_frame; // valid while `received_byte_count` is odd
} rtl_tcp_source;

static const saw_param params[] = {
    {"address", SAW_PARAM_STRING, offsetof(rtl_tcp_source, address),
     "HOST:PORT of the rtl_tcp server, then any settings such as ,biastee=true", .required = true},
    SAW_LIVE_SOURCE_PARAMS(rtl_tcp_source, "2.048M", true),
    {"gain", SAW_PARAM_STRING, offsetof(rtl_tcp_source, gain_text), "gain in dB, or auto",
     .live = true},
    {"ppm", SAW_PARAM_INTEGER, offsetof(rtl_tcp_source, ppm),
     "error of the radio's crystal, in parts per million", .min = -1000, .max = 1000},
    SAW_RECONNECT_PARAM(rtl_tcp_source, "true"),
    {0},
};

// Settings ----------------------------------------------------------------------------------------

static void store_setting(rtl_tcp_source *source, setting index, int64_t value) {
    source->values[index] = value;
    source->is_set[index] = true;
}

static int set_frequency(rtl_tcp_source *source, double frequency, saw_radio_error *error) {
    if (round(frequency) < 0 || round(frequency) > UINT32_MAX) {
        return saw_set_radio_error(error, "freq", "`freq` is %s, but rtl_tcp accepts 0 to 4.29G",
                                   saw_format_number(frequency).text);
    }
    if (frequency > 0 && frequency < 4295) {
        return saw_set_radio_error(error, "freq", "no RTL-SDR tunes to %g Hz; for MHz write %gM",
                                   frequency, frequency);
    }
    const saw_rtl_tuner *tuner = source->tuner;
    if (source->values[DIRECT_SAMPLING] && frequency > SAW_RTL_MAX_DIRECT_FREQUENCY) {
        return saw_set_radio_error(error, "freq",
                                   "`freq` is %s, but direct_samp supports up to 28.8M",
                                   saw_format_number(frequency).text);
    }
    if (!source->values[DIRECT_SAMPLING] && tuner &&
        (frequency < tuner->min_frequency || frequency > tuner->max_frequency)) {
        return saw_set_radio_error(
            error, "freq",
            "%s is outside the %s tuner's range of %s to %s; append ,direct_samp=2 to the address "
            "for shortwave, or ,tuner=any if the server has another radio",
            saw_format_number(frequency).text, tuner->name,
            saw_format_number(tuner->min_frequency).text,
            saw_format_number(tuner->max_frequency).text);
    }
    store_setting(source, FREQUENCY, llround(frequency));
    return 0;
}

static void set_gain(rtl_tcp_source *source, double gain) {
    source->gain = gain;
    store_setting(source, MANUAL_GAIN, !isnan(gain));
    source->is_set[GAIN] = false;
    if (isnan(gain)) {
        return;
    }
    const int tenths = (int)lround(10 * gain);
    const saw_rtl_gain selected = source->tuner ? saw_select_rtl_gain(source->tuner, gain, 1)
                                                : (saw_rtl_gain){tenths, tenths};
    store_setting(source, GAIN, selected.requested);
    if (selected.actual != tenths && !source->radio.is_interrupted) {
        saw_log(source->live.node, SAW_LOG_WARNING, "the radio uses gain %g instead of %g",
                selected.actual / 10.0, gain);
    }
}

static int parse_setting(rtl_tcp_source *source, char *key, saw_radio_error *error) {
    char *separator = strchr(key, '=');
    const char *value = separator ? g_strstrip(separator + 1) : "";
    *strchrnul(key, '=') = '\0';
    g_strstrip(key);
    if (strcmp(key, "tuner") == 0 && strcmp(value, "any") == 0) {
        source->ignores_tuner_type = true;
        return 0;
    }
    if (strcmp(key, "replay") == 0) {
        return saw_parse_boolean_setting("address", key, value, &source->is_replay, error);
    }
    setting index = 0;
    while (index < SETTING_COUNT && g_strcmp0(setting_keys[index], key) != 0) {
        index++;
    }
    if (index == SETTING_COUNT) {
        return saw_set_radio_error(error, "address",
                                   "unknown setting '%s'; rtl_tcp has biastee, digital_agc, "
                                   "direct_samp, offset_tune, replay and tuner=any",
                                   key);
    }
    guint64 mode = 0;
    bool is_enabled = false;
    if (index == DIRECT_SAMPLING && !g_ascii_string_to_unsigned(value, 10, 0, 2, &mode, NULL)) {
        return saw_set_radio_error(error, "address",
                                   "invalid value '%s' for direct_samp; specify 0, 1 or 2", value);
    }
    if (index != DIRECT_SAMPLING &&
        saw_parse_boolean_setting("address", key, value, &is_enabled, error)) {
        return -1;
    }
    store_setting(source, index, index == DIRECT_SAMPLING ? (int64_t)mode : is_enabled);
    return 0;
}

static int parse_params(rtl_tcp_source *source, char **settings, saw_radio_error *error) {
    saw_node *node = source->live.node;
    for (; *settings; settings++) {
        if (parse_setting(source, *settings, error)) {
            return -1;
        }
    }
    const double rate = source->live.rate = round(source->live.rate);
    if (!(rate > 225e3 && rate <= 300e3) && !(rate > 900e3 && rate <= 3.2e6)) {
        return saw_set_radio_error(
            error, "rate", "an RTL-SDR cannot sample at %s; it has 225001 to 300k, 900001 to 3.2M",
            saw_format_number(rate).text);
    }
    store_setting(source, RATE, (int64_t)rate);
    if (saw_is_param_set(node, "ppm")) {
        store_setting(source, PPM, source->ppm);
    }
    if (source->gain_text) {
        if (saw_parse_gain(source->gain_text, &source->gain, error)) {
            return -1;
        }
        set_gain(source, source->gain);
    }
    return saw_is_param_set(node, "freq") ? set_frequency(source, source->live.frequency, error)
                                          : 0;
}

// Validates the settings against the tuner that the greeting names.
static int adapt_settings_to_tuner(rtl_tcp_source *source, saw_radio_error *error) {
    uint32_t tuner_type;
    memcpy(&tuner_type, source->greeting + 4, sizeof tuner_type);
    source->tuner = source->ignores_tuner_type ? NULL : saw_get_rtl_tuner(ntohl(tuner_type));
    if (source->values[OFFSET_TUNING] && source->tuner && !source->tuner->has_offset_tuning) {
        return saw_set_radio_error(error, "address", "the %s tuner does not support offset_tune",
                                   source->tuner->name);
    }
    if (source->is_set[MANUAL_GAIN]) {
        set_gain(source, source->gain);
    }
    return source->is_set[FREQUENCY]
               ? set_frequency(source, (double)source->values[FREQUENCY], error)
               : 0;
}

// Sends the settings from `first` to `last`. A failed send also fails the next receive.
static void send_settings(const rtl_tcp_source *source, setting first, setting last) {
    uint8_t commands[SETTING_COUNT][5];
    size_t count = 0;
    for (setting index = first; index <= last; index++) {
        if (source->is_set[index]) {
            const uint32_t value = htonl((uint32_t)source->values[index]);
            commands[count][0] = command_codes[index];
            memcpy(&commands[count++][1], &value, sizeof value);
        }
    }
    if (send(source->socket, commands, count * sizeof *commands, MSG_NOSIGNAL) !=
        (ssize_t)(count * sizeof *commands)) {
        shutdown(source->socket, SHUT_RDWR);
    }
}

// An upper bound on the time that the network adds between a command and its effect on the samples.
static double get_network_delay(const rtl_tcp_source *source) {
    struct tcp_info info = {0};
    (void)getsockopt(source->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return 1e-6 * (info.tcpi_rtt + 4.0 * info.tcpi_rttvar);
}

// Connection --------------------------------------------------------------------------------------

static void close_connection(void *state) {
    rtl_tcp_source *source = state;
    if (source->socket >= 0) {
        close(source->socket);
    }
    source->socket = -1;
}

static int open_connection(void *state, saw_radio_error *error) {
    rtl_tcp_source *source = state;
    const char *reason = NULL;
    source->connect_time = saw_get_monotonic_time();
    source->socket = saw_open_net_socket(source->live.node, source->server, SOCK_STREAM,
                                         source->connect_time + connect_timeout, &reason);
    if (source->socket < 0) {
        return saw_set_radio_error(error, NULL, "%s", reason);
    }
    (void)setsockopt(source->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    source->greeting_size = source->received_byte_count = source->stale_byte_count = 0;
    source->radio.is_connecting = true;
    return 0;
}

// Returns the number of bytes received, which is 0 after `timeout` seconds, or -1.
static ssize_t receive_bytes(const rtl_tcp_source *source, uint8_t *buffer, size_t capacity,
                             double timeout, saw_radio_error *error) {
    if (!saw_wait_for_descriptor(source->live.node, source->socket, POLLIN,
                                 saw_get_monotonic_time() + timeout)) {
        return 0;
    }
    const ssize_t size = recv(source->socket, buffer, capacity, 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        return saw_set_radio_error(error, NULL, "%s",
                                   size ? strerror(errno) : "the server closed the connection");
    }
    return MAX(size, 0);
}

// Waits briefly for more of the greeting. Once it is complete, sends the settings.
static int receive_greeting(rtl_tcp_source *source, saw_radio_error *error) {
    const double elapsed = saw_get_monotonic_time() - source->connect_time;
    const ssize_t size = receive_bytes(source, source->greeting + source->greeting_size,
                                       GREETING_BYTES - source->greeting_size, read_timeout, error);
    if (size < 0) {
        return -1;
    }
    if ((source->greeting_size += (size_t)size) < GREETING_BYTES) {
        return elapsed < greeting_timeout
                   ? 0
                   : saw_set_radio_error(error, NULL,
                                         "no greeting in %g s, as when it has another client",
                                         greeting_timeout);
    }
    if (memcmp(source->greeting, "RTL0", 4) != 0) {
        return saw_set_radio_error(error, NULL, "the greeting is not rtl_tcp's");
    }
    if (adapt_settings_to_tuner(source, error)) {
        return -1;
    }
    send_settings(source, RATE, GAIN);
    source->radio.is_connecting = false;
    // A server that sends sooner than a radio can, such as one that replays a file, has no
    // samples with earlier settings.
    const double replay_deadline = source->connect_time + replay_timeout;
    const bool is_replay =
        source->is_replay ||
        (saw_wait_for_descriptor(source->live.node, source->socket, POLLIN, replay_deadline) &&
         saw_get_monotonic_time() < replay_deadline);
    source->settings_valid_time =
        is_replay ? 0 : saw_get_monotonic_time() + initial_tuning_time + get_network_delay(source);
    return 0;
}

// The server starts the radio before it executes the settings. The stale samples end with the
// transfer that is being filled when the settings are certain to be in effect.
static int discard_stale_samples(rtl_tcp_source *source, uint8_t *buffer, saw_radio_error *error) {
    const uint64_t transfer_bytes = 2 * TRANSFER_FRAMES;
    if (source->settings_valid_time && saw_get_monotonic_time() >= source->settings_valid_time) {
        const uint64_t byte_count = MAX(source->received_byte_count,
                                        (uint64_t)(2 * initial_tuning_time * source->live.rate));
        source->stale_byte_count = (byte_count / transfer_bytes + 1) * transfer_bytes;
        source->settings_valid_time = 0;
    }
    const uint64_t capacity =
        source->settings_valid_time
            ? transfer_bytes
            : MIN(transfer_bytes, source->stale_byte_count - source->received_byte_count);
    const ssize_t size = receive_bytes(source, buffer, capacity, read_timeout, error);
    source->received_byte_count += (uint64_t)MAX(size, 0);
    return size < 0 ? -1 : 0;
}

static int read_samples(void *state, saw_transfer *transfer, saw_radio_error *error) {
    rtl_tcp_source *source = state;
    if (source->radio.is_connecting) {
        return receive_greeting(source, error);
    }
    if (source->settings_valid_time || source->received_byte_count < source->stale_byte_count) {
        return discard_stale_samples(source, transfer->samples, error);
    }
    const size_t offset = source->received_byte_count % 2;
    transfer->samples[0] = source->partial_frame;
    const ssize_t size = receive_bytes(source, transfer->samples + offset,
                                       2 * TRANSFER_FRAMES - offset, read_timeout, error);
    if (size <= 0) {
        return (int)size;
    }
    source->received_byte_count += (uint64_t)size;
    source->partial_frame = transfer->samples[offset + (size_t)size - 1];
    transfer->frame_count = (offset + (size_t)size) / 2;
    return 0;
}

// The block ---------------------------------------------------------------------------------------

static int configure(void *state, saw_setup *setup) {
    rtl_tcp_source *source = state;
    saw_node *node = source->live.node = setup->node;
    source->socket = -1;
    saw_drain_on_stop(setup->node);
    g_auto(GStrv) fields = g_strsplit(source->address, ",", -1);
    saw_radio_error error;
    if (saw_parse_net_address(node, g_strstrip(fields[0]), "rtl_tcp", DEFAULT_PORT,
                              &source->server)) {
        return -1;
    }
    if (parse_params(source, fields + 1, &error)) {
        return saw_fail_with_radio_error(node, &error);
    }
    source->live.frequency = (double)source->values[FREQUENCY];
    return saw_configure_live_source(&source->live, setup,
                                     saw_create_live_stream(&source->live, node, SAW_CU8));
}

static int start(void *state, const saw_setup *setup) {
    static const saw_radio_driver driver = {read_samples, open_connection, close_connection};
    rtl_tcp_source *source = state;
    saw_radio *radio = &source->radio;
    radio->driver = &driver;
    radio->name = saw_format_string(setup->node, "%s:%u", source->server.host, source->server.port);
    saw_start_radio(radio, &source->live, SAW_CU8,
                    (saw_link_properties){.transfer_frames = TRANSFER_FRAMES,
                                          .is_network = true,
                                          .max_backlog = MAX_QUEUED_TRANSFERS * TRANSFER_FRAMES /
                                                         source->live.rate});
    saw_radio_error error;
    int status = open_connection(source, &error);
    while (status == 0 && radio->is_connecting && !saw_is_stopping(setup->node)) {
        status = receive_greeting(source, &error);
    }
    if (status == 0 || !radio->name) {
        return radio->name ? 0 : -1;
    }
    return error.param ? saw_fail_with_radio_error(setup->node, &error)
                       : saw_fail_param(setup->node, "address",
                                        "cannot use %s: %s; check that rtl_tcp is running there",
                                        radio->name, error.message);
}

static int work(void *state, saw_io *io) {
    return saw_read_radio(&((rtl_tcp_source *)state)->radio, state, io);
}

// A server that is disconnected receives the new value with all others on reconnection.
static int change(void *state, saw_change_request *request) {
    rtl_tcp_source *source = state;
    const rtl_tcp_source *new_state = request->new_state;
    const bool is_retune = strcmp(request->param, "freq") == 0;
    if (is_retune && !source->is_set[FREQUENCY]) {
        return saw_fail(request->node,
                        "the server's frequency is unknown; restart with `freq` set");
    }
    saw_radio_error error;
    double gain = 0;
    if (is_retune ? set_frequency(source, new_state->live.frequency, &error)
                  : saw_parse_gain(new_state->gain_text, &gain, &error)) {
        return saw_fail_with_radio_error(request->node, &error);
    }
    if (!is_retune) {
        set_gain(source, gain);
    }
    double end_time = saw_get_monotonic_time();
    if (source->socket >= 0 && !source->radio.is_connecting) {
        send_settings(source, is_retune ? FREQUENCY : MANUAL_GAIN, is_retune ? FREQUENCY : GAIN);
        // On a slow link, the minimum latency includes up to the duration of a transfer.
        end_time = saw_get_monotonic_time() + tuning_time + get_network_delay(source) +
                   MIN(TRANSFER_FRAMES / source->live.rate, tuning_time);
    }
    request->position =
        is_retune ? saw_record_retune(&source->radio, (double)source->values[FREQUENCY], end_time)
                  : saw_get_position_after(&source->radio, end_time);
    return 0;
}

static int stop(void *state, saw_node *node) {
    (void)node;
    return saw_stop_radio(&((rtl_tcp_source *)state)->radio);
}

static void destroy(void *state) {
    close_connection(state);
    saw_destroy_radio(&((rtl_tcp_source *)state)->radio);
}

static const saw_block block = {
    .type = "rtl_tcp_source",
    .help = "Receives from an RTL-SDR through an rtl_tcp server, and reconnects to it",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(rtl_tcp_source),
    .configure = configure,
    .start = start,
    .work = work,
    .change = change,
    .stop = stop,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
