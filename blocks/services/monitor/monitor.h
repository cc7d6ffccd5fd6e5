// The monitor: a block that taps a stream, and an HTTP server. The only cost to the stream is a
// copy into the tap. Each client session runs a small flowgraph of its own in its server thread.
#ifndef BANDSAW_SERVICES_MONITOR_MONITOR_H
#define BANDSAW_SERVICES_MONITOR_MONITOR_H

#include "blocks/services/monitor/stream_tap.h"
#include "blocks/util/socket.h"

#include <bandsaw/graph.h>
#include <civetweb.h>
#include <glib.h>
#include <jansson.h>
#include <netinet/in.h>

enum { SAW_MAX_SESSIONS = 8, SAW_SESSION_POLL_INTERVAL_US = 20000 };

typedef struct saw_monitor {
    const char *address_text; // parameters
    int64_t column;
    double threshold, hang;

    saw_node *node;
    saw_stream_tap tap;
    saw_net_address address;
    struct sockaddr_in listen_address;
    struct mg_context *server;
    atomic_bool has_stream_ended;
} saw_monitor;

typedef struct saw_http_request {
    saw_monitor *monitor;
    struct mg_connection *connection;
} saw_http_request;

// http_response.c ---------------------------------------------------------------------------------

bool saw_has_http_method(saw_http_request request, const char *method);
// Returns "" if the query string has no parameter `name`.
saw_label saw_get_query_param(saw_http_request request, const char *name);
// Sends status 200. Returns true if a body must follow.
bool saw_send_http_header(saw_http_request request, const char *content_type);
void saw_send_http_error(saw_http_request request, int status, const char *format, ...)
    SAW_PRINTF(3);
// These return false if the client has disconnected.
bool saw_send_http_body(saw_http_request request, const void *data, size_t byte_count);
bool saw_send_json_line(saw_http_request request, json_t *json); // takes ownership of `json`

// client_session.c --------------------------------------------------------------------------------

typedef struct saw_session saw_session;

// The part of a session that depends on the endpoint. A callback that returns false ends it.
typedef struct saw_session_handler {
    size_t alignment; // the length of each chunk is a multiple of this many samples
    // Adds blocks after the source "band". Called again after each retune.
    void (*add_blocks)(saw_session *session);
    // Called before `chunk` is pushed, and with an empty chunk after each second without samples.
    bool (*begin_chunk)(saw_session *session, saw_tap_chunk chunk);
    // Pulls the graph's output and sends it to the client.
    bool (*send_output)(saw_session *session);
    void *state;
} saw_session_handler;

struct saw_session {
    saw_http_request request;
    saw_session_handler handler;
    saw_graph *graph;
    double frequency_offset; // the retune, in Hz, for which `graph` was built
};

// Streams a response. Returns true if the tapped stream has ended, and false if the session was
// rejected, has failed or has lost its client.
bool saw_run_session(saw_http_request request, saw_session_handler handler);
void saw_set_numeric_param(saw_graph *graph, const char *name, const char *param, double value);

// spectrum_endpoint.c, audio_endpoint.c, status_endpoints.c ---------------------------------------

void saw_serve_spectrum(saw_http_request request);
void saw_serve_audio(saw_http_request request);
void saw_serve_status(saw_http_request request);
void saw_serve_channels(saw_http_request request);
void saw_serve_metrics(saw_http_request request);

// http_server.c -----------------------------------------------------------------------------------

int saw_resolve_listen_address(saw_monitor *monitor);
int saw_start_http_server(saw_monitor *monitor);
void saw_stop_http_server(saw_monitor *monitor);

#endif
