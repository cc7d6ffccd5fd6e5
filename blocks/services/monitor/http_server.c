// The HTTP server: access control and routing. CivetWeb only parses requests; its built-in
// handlers are never reached.
#include "blocks/services/monitor/monitor.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <internal/clock.h>
#include <netdb.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define THREAD_COUNT "16" // sessions occupy up to SAW_MAX_SESSIONS of them
#define REQUEST_TIMEOUT_MS "10000"
#define SHUTDOWN_GRACE_SECONDS 0.2
#define NICE_INCREMENT 10

static const struct {
    const char *path, *content_type, *body;
    void (*serve)(saw_http_request request);
} routes[] = {
    {"/band", .serve = saw_serve_spectrum},   {"/audio", .serve = saw_serve_audio},
    {"/status", .serve = saw_serve_status},   {"/channels", .serve = saw_serve_channels},
    {"/metrics", .serve = saw_serve_metrics},
#include "blocks/services/monitor/routes.inc"
};

// Requests ----------------------------------------------------------------------------------------

static bool is_loopback(struct in_addr address) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

// Prevents DNS rebinding: another site can resolve its own name to this machine, so only names that
// the user chose are allowed. The port is ignored, since a tunnel may change it.
static bool is_allowed_host(const saw_monitor *monitor, const char *host) {
    g_autofree char *name =
        g_strndup(host, *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":"));
    const bool is_public = !is_loopback(monitor->listen_address.sin_addr);
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1) {
        return is_public || is_loopback(address);
    }
    return !g_ascii_strcasecmp(name, "localhost") || g_str_equal(name, "[::1]") ||
           !g_ascii_strcasecmp(name, monitor->address.host) ||
           (is_public && !g_ascii_strcasecmp(name, g_get_host_name()));
}

// Cross-site image and audio requests have no Origin, so Sec-Fetch-Site is checked too. A link to
// the page itself is allowed.
static bool is_allowed_origin(saw_http_request request, const char *host, const char *path) {
    const char *origin = mg_get_header(request.connection, "Origin");
    const char *site = mg_get_header(request.connection, "Sec-Fetch-Site");
    if (origin) {
        const char *separator = strstr(origin, "://");
        return separator && !g_ascii_strcasecmp(separator + strlen("://"), host);
    }
    return !site || g_str_equal(site, "same-origin") || g_str_equal(site, "none") ||
           g_str_equal(path, "/");
}

static void route_request(saw_http_request request, const char *path) {
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++) {
        if (!g_str_equal(path, routes[i].path)) {
            continue;
        }
        if (routes[i].serve) {
            routes[i].serve(request);
        } else if (saw_send_http_header(request, routes[i].content_type)) {
            saw_send_http_body(request, routes[i].body, strlen(routes[i].body));
        }
        return;
    }
    saw_send_http_error(request, 404, "path '%.80s' not found; the monitor's page is at /", path);
}

static int handle_request(struct mg_connection *connection) {
    const struct mg_request_info *info = mg_get_request_info(connection);
    const saw_http_request request = {info->user_data, connection};
    const char *host = mg_get_header(connection, "Host");
    const char *path = info->local_uri ? info->local_uri : "";
    if (!host || !is_allowed_host(request.monitor, host)) {
        saw_send_http_error(request, 403,
                            "Host '%.80s' is not allowed; use the URL that bandsaw printed",
                            host ? host : "");
    } else if (!is_allowed_origin(request, host, path)) {
        saw_send_http_error(request, 403, "cross-origin requests are not allowed");
    } else if (!saw_has_http_method(request, "GET") && !saw_has_http_method(request, "HEAD")) {
        saw_send_http_error(request, 405, "method %s is not allowed; use GET or HEAD",
                            info->request_method);
    } else {
        route_request(request, path);
    }
    return 1;
}

// Startup and shutdown ----------------------------------------------------------------------------

int saw_resolve_listen_address(saw_monitor *monitor) {
    saw_net_address *address = &monitor->address;
    if (saw_parse_net_address(monitor->node, monitor->address_text, "http", 0, address)) {
        return -1;
    }
    const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    struct addrinfo *results;
    const int error = getaddrinfo(g_str_equal(address->host, "*") ? "0.0.0.0" : address->host, NULL,
                                  &hints, &results);
    if (error) {
        return saw_fail_param(monitor->node, "address",
                              "'%s' has no IPv4 address (%s); specify only a port to use loopback",
                              address->host, gai_strerror(error));
    }
    memcpy(&monitor->listen_address, results->ai_addr, sizeof monitor->listen_address);
    monitor->listen_address.sin_port = htons((uint16_t)address->port);
    freeaddrinfo(results);
    return 0;
}

// CivetWeb reports why it failed to start only through its log callback, in the calling thread.
static _Thread_local int startup_errno;

static int record_errno(const struct mg_connection *connection, const char *message) {
    (void)connection;
    (void)message;
    startup_errno = startup_errno ? startup_errno : errno;
    return 1;
}

// Under CPU contention the stream takes priority. On Linux the nice value is per thread.
static void *lower_thread_priority(const struct mg_context *server, int thread_type) {
    (void)server;
    (void)thread_type;
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICE_INCREMENT);
    return NULL;
}

int saw_start_http_server(saw_monitor *monitor) {
    char host[INET_ADDRSTRLEN];
    inet_ntop(AF_INET, &monitor->listen_address.sin_addr, host, sizeof host);
    g_autofree char *address = g_strdup_printf("%s:%u", host, monitor->address.port);
    const char *options[] = {
        "listening_ports",  address,       "num_threads", THREAD_COUNT, "request_timeout_ms",
        REQUEST_TIMEOUT_MS, "tcp_nodelay", "1",           NULL};
    const struct mg_callbacks callbacks = {.begin_request = handle_request,
                                           .log_message = record_errno,
                                           .init_thread = lower_thread_priority};

    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals); // the server's threads inherit the mask, and so handle no signal
    pthread_sigmask(SIG_BLOCK, &all_signals, &previous_mask);
    startup_errno = 0;
    mg_init_library(0);
    monitor->server = mg_start(&callbacks, monitor, options);
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    if (!monitor->server) {
        mg_exit_library();
        return saw_fail_param(monitor->node, "address",
                              "cannot listen at %s: %s; use another address", address,
                              strerror(startup_errno));
    }
    saw_log(monitor->node, SAW_LOG_WARNING, "listening at http://%s/%s", address,
            is_loopback(monitor->listen_address.sin_addr)
                ? ""
                : ", without authentication, for every host that can reach it");
    return 0;
}

static bool is_server_socket(const saw_monitor *monitor, int descriptor) {
    const struct sockaddr_in *server = &monitor->listen_address;
    struct sockaddr_in local = {0};
    int type = 0;
    return !getsockname(descriptor, (struct sockaddr *)&local, &(socklen_t){sizeof local}) &&
           !getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) &&
           type == SOCK_STREAM && local.sin_family == AF_INET &&
           local.sin_port == server->sin_port &&
           (!server->sin_addr.s_addr || local.sin_addr.s_addr == server->sin_addr.s_addr);
}

// Wakes CivetWeb's threads, which check for a stop only every 2 s. It does not expose its sockets.
static void shut_down_sockets(const saw_monitor *monitor) {
    g_autoptr(GDir) directory = g_dir_open("/proc/self/fd", 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        const int descriptor = (int)g_ascii_strtoll(name, NULL, 10);
        // Check a duplicate, since another thread may close and reuse `descriptor` at any time.
        const int duplicate =
            is_server_socket(monitor, descriptor) ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
        if (duplicate < 0) {
            continue;
        }
        if (is_server_socket(monitor, duplicate)) {
            shutdown(duplicate, SHUT_RDWR);
        }
        close(duplicate);
    }
}

void saw_stop_http_server(saw_monitor *monitor) {
    if (!monitor->server) {
        return;
    }
    monitor->has_stream_ended = true;
    const double deadline = saw_get_monotonic_time() + SHUTDOWN_GRACE_SECONDS;
    while (monitor->tap.reader_count && saw_get_monotonic_time() < deadline) {
        g_usleep(SAW_SESSION_POLL_INTERVAL_US);
    }
    shut_down_sockets(monitor);
    mg_stop(monitor->server);
    mg_exit_library();
}
