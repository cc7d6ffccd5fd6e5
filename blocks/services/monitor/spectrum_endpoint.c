// /band?size=N: spectra and detections. Each message is a line of JSON, followed by `bytes` bytes.
#include "blocks/services/monitor/monitor.h"

#include <bandsaw/metadata.h>
#include <bandsaw/packet.h>
#include <string.h>

enum {
    MIN_FFT_SIZE = 256,
    DEFAULT_FFT_SIZE = 2048,
    SPECTRA_PER_SECOND = 25,
    MAX_DISCONTINUITIES = 1024, // more than occur between a signal and its detection report
    PACKETS_PER_PULL = 64,
};

// Sample `session_position` of the session's graph is sample `stream_position` of the stream.
typedef struct discontinuity {
    uint64_t session_position, stream_position;
} discontinuity;

typedef struct spectrum_state {
    size_t fft_size;
    bool has_sent_band;
    uint64_t pushed_count;
    saw_tap_chunk last_chunk;
    size_t discontinuity_count;
    discontinuity discontinuities[MAX_DISCONTINUITIES]; // a ring

    size_t summed_row_count;
    float sums[SAW_SNAPSHOT_SAMPLES];
    float rows[SAW_SNAPSHOT_SAMPLES];
    int16_t levels[SAW_SNAPSHOT_SAMPLES]; // in units of 0.01 dB
} spectrum_state;

// The transforms do not overlap, so none spans a discontinuity.
static void add_blocks(saw_session *session) {
    const saw_monitor *monitor = session->request.monitor;
    saw_graph *graph = session->graph;
    spectrum_state *self = session->handler.state;
    memset(self, 0, sizeof *self);
    self->fft_size = session->handler.alignment; // each chunk is a multiple of the FFT size
    saw_graph_add(graph, "spectrum", "spectrum");
    saw_set_numeric_param(graph, "spectrum", "size", (double)self->fft_size);
    saw_graph_add(graph, "detect", "detect");
    saw_set_numeric_param(graph, "detect", "hang", monitor->hang);
    if (monitor->threshold != 0) {
        saw_set_numeric_param(graph, "detect", "threshold", monitor->threshold);
    }
    saw_graph_add(graph, "rows", "app_sink");
    saw_graph_add(graph, "signals", "app_sink");
    saw_graph_connect(graph, "band -> spectrum -> rows");
    saw_graph_connect(graph, "spectrum -> detect -> signals");
}

static bool send_band_description(const saw_session *session) {
    const saw_stream *rows = saw_graph_stream(session->graph, "rows");
    const saw_power_spectrum *spectrum = rows ? saw_get_power_spectrum(rows) : NULL;
    return spectrum &&
           saw_send_json_line(session->request,
                              json_pack("{s:s, s:f, s:f, s:f, s:i, s:f, s:f}", "type", "band",
                                        "centre", rows->centre, "retuned",
                                        session->frequency_offset, "first", rows->frequencies[0],
                                        "bins", (int)rows->width, "bin_hz", spectrum->bin_hz,
                                        "noise_bins", spectrum->noise_bins));
}

static bool begin_chunk(saw_session *session, saw_tap_chunk chunk) {
    spectrum_state *self = session->handler.state;
    if (!self->has_sent_band && !(self->has_sent_band = send_band_description(session))) {
        return false;
    }
    if (chunk.sample_count == 0) {
        return saw_send_json_line(session->request, json_pack("{s:s}", "type", "waiting"));
    }
    if (self->discontinuity_count == 0 ||
        chunk.position != self->last_chunk.position + self->last_chunk.sample_count) {
        self->discontinuities[self->discontinuity_count++ % MAX_DISCONTINUITIES] =
            (discontinuity){self->pushed_count, chunk.position};
    }
    self->last_chunk = chunk;
    self->pushed_count += chunk.sample_count;
    return true;
}

// Spectra -----------------------------------------------------------------------------------------

static bool send_mean_spectrum(const saw_session *session, size_t bin_count) {
    spectrum_state *self = session->handler.state;
    for (size_t bin = 0; bin < bin_count; bin++) {
        const float level = 1000 * log10f(self->sums[bin] / (float)self->summed_row_count);
        self->levels[bin] = (int16_t)rintf(fminf(fmaxf(level, -20000), 20000)); // NaN: -20000
        self->sums[bin] = 0;
    }
    self->summed_row_count = 0;
    const saw_tap_chunk *chunk = &self->last_chunk;
    const double rate = session->request.monitor->tap.stream.rate;
    const saw_label time =
        chunk->time_ns == SAW_NO_TIME ? (saw_label){0} : saw_format_time(chunk->time_ns);
    json_t *header =
        json_pack("{s:s, s:f, s:s*, s:b, s:i}", "type", "spectrum", "seconds",
                  (double)chunk->position / rate, "time", *time.text ? time.text : NULL, "snapshot",
                  chunk->is_snapshot, "bytes", (int)(bin_count * sizeof(int16_t)));
    return saw_send_json_line(session->request, header) &&
           saw_send_http_body(session->request, self->levels, bin_count * sizeof(int16_t));
}

SAW_VECTORISED static void add_row(float *restrict sums, const float *restrict row,
                                   size_t bin_count) {
    for (size_t bin = 0; bin < bin_count; bin++) {
        sums[bin] += row[bin];
    }
}

static bool send_spectra(saw_session *session) {
    spectrum_state *self = session->handler.state;
    const saw_stream *stream = &session->request.monitor->tap.stream;
    const size_t bin_count = stream->type & SAW_COMPLEX ? self->fft_size : self->fft_size / 2 + 1;
    const double samples_per_spectrum =
        self->last_chunk.is_snapshot ? SAW_SNAPSHOT_SAMPLES : stream->rate / SPECTRA_PER_SECOND;
    int64_t row_count;
    while ((row_count = saw_graph_pull(session->graph, "rows", self->rows,
                                       SAW_SNAPSHOT_SAMPLES / bin_count)) > 0) {
        for (size_t row = 0; row < (size_t)row_count; row++) {
            add_row(self->sums, self->rows + row * bin_count, bin_count);
            if ((double)(++self->summed_row_count * self->fft_size) >= samples_per_spectrum &&
                !send_mean_spectrum(session, bin_count)) {
                return false;
            }
        }
    }
    return row_count == 0;
}

// Detections --------------------------------------------------------------------------------------

// `seconds` counts only the samples that were pushed into the session's graph.
static double convert_to_stream_seconds(const spectrum_state *self, double seconds, double rate) {
    size_t index = self->discontinuity_count - 1;
    while (index > 0 && self->discontinuity_count - index < MAX_DISCONTINUITIES &&
           (double)self->discontinuities[index % MAX_DISCONTINUITIES].session_position >
               seconds * rate) {
        index--;
    }
    const discontinuity *previous = &self->discontinuities[index % MAX_DISCONTINUITIES];
    return seconds + (double)(previous->stream_position - previous->session_position) / rate;
}

static bool send_detection(const saw_session *session, const saw_packet *packet) {
    const spectrum_state *self = session->handler.state;
    const saw_detection *signal = &packet->signal;
    const double rate = session->request.monitor->tap.stream.rate;
    const double seconds = signal->start + (packet->last ? signal->duration : 0);
    return saw_send_json_line(session->request,
                              json_pack("{s:s, s:I, s:f, s:o?, s:o?, s:o?}", "type", "signal", "id",
                                        (json_int_t)packet->id, packet->last ? "end" : "start",
                                        convert_to_stream_seconds(self, seconds, rate), "frequency",
                                        json_real(signal->frequency), "bandwidth",
                                        json_real(signal->bandwidth), "snr_db",
                                        json_real(signal->snr_db)));
}

// The packets of `detect` have no samples, so all have the same size.
static bool send_detections(saw_session *session) {
    saw_packet packets[PACKETS_PER_PULL];
    int64_t byte_count;
    while ((byte_count = saw_graph_pull(session->graph, "signals", packets, sizeof packets)) > 0) {
        for (size_t i = 0; i < (size_t)byte_count / sizeof *packets; i++) {
            if (!send_detection(session, &packets[i])) {
                return false;
            }
        }
    }
    return byte_count == 0;
}

static bool send_output(saw_session *session) {
    return send_spectra(session) && send_detections(session);
}

void saw_serve_spectrum(saw_http_request request) {
    const saw_label text = saw_get_query_param(request, "size");
    double fft_size = DEFAULT_FFT_SIZE;
    if ((*text.text && !saw_parse_number(text.text, &fft_size)) || fft_size < MIN_FFT_SIZE ||
        fft_size > SAW_SNAPSHOT_SAMPLES || fft_size != exp2(round(log2(fft_size)))) {
        saw_send_http_error(request, 400, "size '%s' is not a power of two from %d to %d",
                            text.text, MIN_FFT_SIZE, SAW_SNAPSHOT_SAMPLES);
        return;
    }
    g_autofree spectrum_state *self = g_try_new(spectrum_state, 1);
    const saw_session_handler handler = {(size_t)fft_size, add_blocks, begin_chunk, send_output,
                                         self};
    if (!self) {
        saw_send_http_error(request, 503, "out of memory");
    } else if (saw_run_session(request, handler)) {
        saw_send_json_line(request, json_pack("{s:s}", "type", "end"));
    }
}
