#include "blocks/util/zmq/socket.h"

#include "blocks/util/socket.h"
#include "blocks/util/timeline.h"

#include <glib.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

// A sender receives only subscriptions, requests and handshakes.
enum { MAX_MESSAGE_BYTES_TO_SENDER = 4096 };

enum {
    HANDSHAKE_FAILED = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                       ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
    MONITORED_EVENTS = ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                       ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED | HANDSHAKE_FAILED,
};

static const char monitor_endpoint[] = "inproc://monitor";

static const char *get_ipc_path(const char *address) {
    return g_str_has_prefix(address, "ipc://") ? address + strlen("ipc://") : NULL;
}

static int configure_tcp(saw_zmq_socket *link) {
    saw_net_address address;
    if (saw_parse_net_address(link->node, link->address, "tcp", 0, &address)) {
        return -1;
    }
    // ZeroMQ does not resolve host names when it binds.
    const char *host = strcmp(address.host, "localhost") ? address.host : "127.0.0.1";
    if (!link->binds && !strcmp(host, "*")) {
        return saw_fail_param(link->node, "address",
                              "cannot connect to %s; specify a host, or set `bind` to true",
                              link->address);
    }
    link->is_exposed =
        !g_str_has_prefix(host, "127.") && strcmp(host, "::1") != 0 && strcmp(host, "lo") != 0;
    link->endpoint = saw_format_string(
        link->node, strchr(host, ':') ? "tcp://[%s]:%u" : "tcp://%s:%u", host, address.port);
    return link->endpoint ? 0 : -1;
}

int saw_zmq_socket_configure(saw_zmq_socket *link, saw_node *node) {
    link->node = node;
    link->endpoint = link->address;
    const char *path = get_ipc_path(link->address);
    const size_t max_length = sizeof((struct sockaddr_un){0}).sun_path - 1;
    if (path && (!*path || *path == '*' || strlen(path) > max_length)) {
        return saw_fail_param(
            node, "address",
            "invalid address '%s'; specify ipc://PATH, with a path of 1 to %zu bytes",
            link->address, max_length);
    }
    if (!path && configure_tcp(link)) {
        return -1;
    }
    return saw_zmq_curve_load(&link->curve, node, link->key_file, link->peer_keys_file,
                              link->binds);
}

// zmq_bind unlinks an existing path, even a recording or the socket of another process.
static int check_path_is_free(const saw_zmq_socket *link) {
    const char *path = get_ipc_path(link->endpoint);
    struct stat status;
    if (!path || lstat(path, &status)) {
        return 0;
    }
    if (!S_ISSOCK(status.st_mode)) {
        return saw_fail_param(link->node, "address",
                              "%s exists and is not a socket; specify another path", path);
    }
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    memcpy(name.sun_path, path, strlen(path));
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0) {
        return saw_zmq_socket_fail(link, "bind");
    }
    const bool is_stale =
        connect(probe, (struct sockaddr *)&name, sizeof name) && errno == ECONNREFUSED;
    close(probe);
    if (!is_stale) {
        return saw_fail_param(link->node, "address",
                              "%s is in use by another process; specify another path", path);
    }
    return 0;
}

static int set_options(const saw_zmq_socket *link, int type, int queue_length) {
    const bool is_sender = type == ZMQ_XPUB || type == ZMQ_PUSH || type == ZMQ_REP;
    const int options[][2] = {
        {is_sender ? ZMQ_SNDHWM : ZMQ_RCVHWM, queue_length},
        {ZMQ_LINGER, 0},
        {ZMQ_IMMEDIATE, is_sender}, // or a sender would queue stale samples before it connects
        {ZMQ_IPV6, g_str_has_prefix(link->endpoint, "tcp://[")},
        // An unreachable host is disconnected after 30 s.
        {ZMQ_TCP_KEEPALIVE, 1},
        {ZMQ_TCP_KEEPALIVE_IDLE, 15},
        {ZMQ_TCP_KEEPALIVE_INTVL, 5},
        {ZMQ_TCP_KEEPALIVE_CNT, 3},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
        if (saw_zmq_set_option(link->socket, options[i][0], options[i][1])) {
            return -1;
        }
    }
    const int64_t default_bytes =
        is_sender ? MAX_MESSAGE_BYTES_TO_SENDER : SAW_ZMQ_MAX_MESSAGE_BYTES;
    const int64_t max_bytes =
        link->max_message_bytes ? (int64_t)link->max_message_bytes : default_bytes;
    // A ZAP domain disables ZMTP 1.0, as which an HTTP request from a web page could be parsed.
    return zmq_setsockopt(link->socket, ZMQ_ZAP_DOMAIN, "bandsaw", strlen("bandsaw")) ||
           zmq_setsockopt(link->socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof max_bytes) ||
           (type == ZMQ_XPUB && saw_zmq_set_option(link->socket, ZMQ_XPUB_VERBOSE, 1));
}

// The event queue is unbounded, because a full queue would block ZeroMQ's I/O thread.
static int open_monitor(saw_zmq_socket *link) {
    link->monitor = zmq_socket(link->context, ZMQ_PAIR);
    return !link->monitor || saw_zmq_set_option(link->monitor, ZMQ_RCVHWM, 0) ||
           zmq_socket_monitor(link->socket, monitor_endpoint, MONITORED_EVENTS) ||
           zmq_connect(link->monitor, monitor_endpoint);
}

int saw_zmq_socket_open(saw_zmq_socket *link, int type, int queue_length) {
    if (link->binds && check_path_is_free(link)) {
        return -1;
    }
    link->context = zmq_ctx_new();
    link->socket = link->context ? zmq_socket(link->context, type) : NULL;
    if (!link->socket || set_options(link, type, queue_length) || open_monitor(link) ||
        saw_zmq_curve_apply(&link->curve, link->context, link->socket)) {
        return saw_zmq_socket_fail(link, "create a socket for");
    }
    if ((link->binds ? zmq_bind : zmq_connect)(link->socket, link->endpoint)) {
        return saw_fail_param(link->node, "address", "cannot %s %s: %s; specify another address",
                              link->binds ? "bind" : "connect to", link->endpoint,
                              zmq_strerror(errno));
    }
    if (link->binds && link->is_exposed && !link->peer_keys_file) {
        saw_log(link->node, SAW_LOG_WARNING,
                "%s is reachable from other hosts; set `key` and `peer_keys` to protect it",
                link->endpoint);
    }
    return 0;
}

// The event does not report whether the connection had completed its handshake.
static void remove_connection(saw_zmq_socket *link, int descriptor) {
    for (size_t i = 0; i < link->connection_count; i++) {
        if (link->connections[i] == descriptor) {
            link->connections[i] = link->connections[--link->connection_count];
        }
    }
    link->peer_count = MIN(link->peer_count, link->connection_count);
}

static void handle_event(saw_zmq_socket *link, int event, int descriptor) {
    if (event & (ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED)) {
        if (link->connection_count < SAW_ZMQ_MAX_PEERS) {
            link->connections[link->connection_count++] = descriptor;
        }
    } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
        link->peer_count++;
        link->handshake_count++;
    } else if (event == ZMQ_EVENT_DISCONNECTED) {
        remove_connection(link, descriptor);
        link->disconnect_time = link->binds ? 0 : saw_get_monotonic_time();
    } else if (event == ZMQ_EVENT_CONNECT_RETRIED) {
        link->disconnect_time = 0;
    } else if (!link->has_failed_handshake) {
        link->has_failed_handshake = true;
        saw_log(link->node, SAW_LOG_WARNING,
                "a handshake at %s failed: the peer's CURVE keys or socket type do not match",
                link->endpoint);
    }
}

void saw_zmq_socket_process_events(saw_zmq_socket *link) {
    struct __attribute__((packed)) {
        uint16_t kind;
        int32_t value;
    } event;
    while (zmq_recv(link->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        handle_event(link, event.kind, event.value);
        if (zmq_recv(link->monitor, &event, 0, ZMQ_DONTWAIT) < 0) { // the endpoint frame
            return;
        }
    }
}

bool saw_zmq_socket_is_flushed(const saw_zmq_socket *link) {
    for (size_t i = 0; i < link->connection_count; i++) {
        int queued_bytes;
        if (!ioctl(link->connections[i], SIOCOUTQ, &queued_bytes) && queued_bytes > 0) {
            return false;
        }
    }
    return true;
}

int saw_zmq_socket_fail(const saw_zmq_socket *link, const char *action) {
    return saw_fail(link->node, "cannot %s %s: %s", action, link->endpoint, zmq_strerror(errno));
}

void saw_zmq_socket_close(saw_zmq_socket *link) {
    if (link->socket) {
        zmq_socket_monitor(link->socket, NULL, 0);
        zmq_close(link->socket);
    }
    if (link->monitor) {
        zmq_close(link->monitor);
    }
    while (link->context && zmq_ctx_term(link->context) && errno == EINTR) {
    }
    link->context = link->socket = link->monitor = NULL;
    link->connection_count = link->peer_count = 0;
    saw_zmq_curve_release(&link->curve);
}
