// Feeds the tap's samples through the flowgraph of one client.
#include "blocks/services/monitor/monitor.h"

#include <internal/clock.h>

void saw_set_numeric_param(saw_graph *graph, const char *name, const char *param, double value) {
    saw_graph_set(graph, name, param, saw_format_number(value).text);
}

static bool build_graph(saw_session *session, double frequency_offset) {
    const saw_stream_tap *tap = &session->request.monitor->tap;
    saw_graph_free(session->graph);
    saw_graph *graph = session->graph =
        saw_graph_new(&(saw_options){.device = "cpu", .threads = 1});
    if (!graph) {
        return false;
    }
    session->frequency_offset = frequency_offset;
    saw_graph_add(graph, "band", "app_source");
    saw_graph_set(graph, "band", "format", saw_format_sigmf_type(tap->stream.type).text);
    saw_set_numeric_param(graph, "band", "rate", tap->stream.rate);
    saw_set_numeric_param(graph, "band", "freq",
                          saw_get_column_frequency(&tap->stream, tap->column) + frequency_offset);
    session->handler.add_blocks(session);
    return saw_graph_start(graph) == SAW_OK;
}

static bool process_chunk(saw_session *session, saw_tap_chunk chunk, const char *samples) {
    const bool is_retuned =
        chunk.sample_count && chunk.frequency_offset != session->frequency_offset;
    if ((is_retuned && !build_graph(session, chunk.frequency_offset)) ||
        !session->handler.begin_chunk(session, chunk)) {
        return false;
    }
    const size_t sample_bytes = saw_sample_bytes(session->request.monitor->tap.stream.type);
    for (size_t offset = 0; offset < chunk.sample_count;) {
        const int64_t pushed_count = saw_graph_push(
            session->graph, "band", samples + offset * sample_bytes, chunk.sample_count - offset);
        if (pushed_count < 0 || !session->handler.send_output(session)) {
            return false;
        }
        offset += (size_t)pushed_count;
    }
    return true;
}

static bool process_stream(saw_session *session, char *samples) {
    uint64_t cursor = UINT64_MAX;
    saw_monitor *monitor = session->request.monitor;
    for (double last_chunk_time = saw_get_monotonic_time(); !monitor->has_stream_ended;) {
        const saw_tap_chunk chunk =
            saw_read_tap(&monitor->tap, &cursor, session->handler.alignment, samples);
        const double now = saw_get_monotonic_time();
        if (chunk.sample_count == 0 && now < last_chunk_time + 1) {
            g_usleep(SAW_SESSION_POLL_INTERVAL_US);
            continue;
        }
        last_chunk_time = now;
        if (!process_chunk(session, chunk, samples)) {
            return false;
        }
    }
    return true;
}

bool saw_run_session(saw_http_request request, saw_session_handler handler) {
    saw_stream_tap *tap = &request.monitor->tap;
    saw_session session = {request, handler};
    char *samples = g_try_malloc_n(SAW_SNAPSHOT_SAMPLES, saw_sample_bytes(tap->stream.type));
    bool has_stream_ended = false;
    if (tap->reader_count++ >= SAW_MAX_SESSIONS) {
        saw_send_http_error(request, 503,
                            "the limit of %d spectrum and audio clients is reached; close one",
                            SAW_MAX_SESSIONS);
    } else if (!samples || !build_graph(&session, tap->frequency_offset)) {
        saw_send_http_error(request, 400, "%s",
                            session.graph ? saw_graph_error(session.graph) : "out of memory");
    } else if (saw_send_http_header(request, "application/octet-stream")) {
        has_stream_ended = process_stream(&session, samples);
    }
    saw_graph_free(session.graph);
    g_free(samples);
    tap->reader_count--;
    return has_stream_ended;
}
