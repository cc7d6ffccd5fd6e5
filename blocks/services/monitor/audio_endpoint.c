// /audio?frequency=HZ&mode=fm[&bandwidth=HZ][&squelch=DB]: the demodulated audio of any frequency
// in the band, as raw 16-bit samples.
#include "blocks/services/monitor/monitor.h"

enum {
    AUDIO_RATE = 48000,
    IDLE_TIMEOUT_SECONDS = 30, // without a write, a disconnected client cannot be detected
};

typedef struct audio_mode {
    const char *name, *block_type;
    double default_bandwidth;
    const char *param, *value;
    // As fractions of the bandwidth, or 0 for the block's default: the highest audio frequency, and
    // the deviation at full scale.
    double cutoff_fraction, deviation_fraction;
} audio_mode;

static const audio_mode modes[] = {
    {"fm", "fm_demod", 12.5e3, .cutoff_fraction = 0.32, .deviation_fraction = 0.5},
    {"wfm", "fm_demod", 200e3, "mode", "broadcast"},
    {"am", "am_demod", 10e3, .cutoff_fraction = 0.45},
    {"usb", "ssb_demod", 6e3, "sideband", "upper", 0.5},
    {"lsb", "ssb_demod", 6e3, "sideband", "lower", 0.5},
    {0},
};

typedef struct audio_state {
    const audio_mode *mode;
    double frequency, bandwidth;
    double squelch_db; // NaN for no squelch
    int idle_seconds;
} audio_state;

static void add_demodulator(saw_graph *graph, const audio_mode *mode, double bandwidth) {
    saw_graph_add(graph, "demod", mode->block_type);
    saw_set_numeric_param(graph, "demod", "rate", AUDIO_RATE);
    if (mode->param) {
        saw_graph_set(graph, "demod", mode->param, mode->value);
    }
    if (mode->cutoff_fraction != 0) {
        saw_set_numeric_param(graph, "demod", "high",
                              fmin(mode->cutoff_fraction * bandwidth, 15e3));
    }
    if (mode->deviation_fraction != 0) {
        saw_set_numeric_param(graph, "demod", "deviation", mode->deviation_fraction * bandwidth);
    }
    if (!g_str_equal(mode->block_type, "fm_demod")) {
        saw_graph_set(graph, "demod", "agc", "true");
    }
}

static void add_blocks(saw_session *session) {
    const audio_state *self = session->handler.state;
    saw_graph *graph = session->graph;
    g_autofree char *channel = g_strconcat(saw_format_number(self->frequency).text, ":",
                                           saw_format_number(self->bandwidth).text, NULL);
    saw_graph_add(graph, "tuner", "tuner");
    saw_graph_set(graph, "tuner", "tune", channel);
    add_demodulator(graph, self->mode, self->bandwidth);
    saw_graph_add(graph, "audio", "app_sink");
    saw_graph_set(graph, "audio", "format", "s16");
    if (isnan(self->squelch_db)) {
        saw_graph_connect(graph, "band -> tuner -> demod -> audio");
        return;
    }
    saw_graph_add(graph, "squelch", "squelch");
    saw_set_numeric_param(graph, "squelch", "threshold", self->squelch_db);
    saw_graph_connect(graph, "band -> tuner -> squelch -> demod -> audio");
}

static bool begin_chunk(saw_session *session, saw_tap_chunk chunk) {
    audio_state *self = session->handler.state;
    self->idle_seconds = chunk.sample_count ? 0 : self->idle_seconds + 1;
    return !chunk.is_snapshot && self->idle_seconds < IDLE_TIMEOUT_SECONDS;
}

static bool send_output(saw_session *session) {
    int16_t samples[4096];
    int64_t sample_count;
    do {
        sample_count = saw_graph_pull(session->graph, "audio", samples, G_N_ELEMENTS(samples));
    } while (sample_count > 0 &&
             saw_send_http_body(session->request, samples, (size_t)sample_count * sizeof *samples));
    return sample_count == 0;
}

// Leaves `value` unchanged if `name` is absent. Returns false after sending an error response.
static bool parse_query_number(saw_http_request request, const char *name, double *value) {
    const saw_label text = saw_get_query_param(request, name);
    if (*text.text && !saw_parse_number(text.text, value)) {
        saw_send_http_error(request, 400, "%s '%s' is not a number", name, text.text);
        return false;
    }
    return true;
}

void saw_serve_audio(saw_http_request request) {
    const saw_stream_tap *tap = &request.monitor->tap;
    const saw_label mode_name = saw_get_query_param(request, "mode");
    const audio_mode *mode = modes;
    while (mode->name && !g_str_equal(mode->name, mode_name.text)) {
        mode++;
    }
    audio_state self = {mode, NAN, mode->default_bandwidth, NAN};
    if (!parse_query_number(request, "frequency", &self.frequency) ||
        !parse_query_number(request, "bandwidth", &self.bandwidth) ||
        !parse_query_number(request, "squelch", &self.squelch_db)) {
        return;
    }
    if (isnan(self.frequency)) {
        saw_send_http_error(
            request, 400,
            "frequency is required: /audio?frequency=HZ&mode=fm[&bandwidth=HZ][&squelch=DB]");
    } else if (!mode->name) {
        saw_send_http_error(request, 400, "mode '%s' is not one of fm|wfm|am|usb|lsb",
                            mode_name.text);
    } else if (self.bandwidth < 1e3 || self.bandwidth > 500e3) {
        saw_send_http_error(request, 400, "bandwidth %s is outside the range 1k to 500k",
                            saw_format_number(self.bandwidth).text);
    } else if (tap->stream.rate > tap->max_rate) {
        saw_send_http_error(
            request, 409, "no audio: the sample rate %s exceeds the monitor's max_rate of %s",
            saw_format_number(tap->stream.rate).text, saw_format_number(tap->max_rate).text);
    } else if (!tap->is_continuous) {
        saw_send_http_error(
            request, 409,
            "no audio: the stream does not run in real time; enable realtime on its source");
    } else {
        saw_run_session(request,
                        (saw_session_handler){1, add_blocks, begin_chunk, send_output, &self});
    }
}
