#include "blocks/util/socket.h"

#include "blocks/util/timeline.h"

#include <errno.h>
#include <glib.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool is_digits(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

int saw_parse_net_address(saw_node *node, const char *text, const char *scheme,
                          unsigned default_port, saw_net_address *address) {
    const size_t scheme_length = strlen(scheme);
    const bool has_scheme = !g_ascii_strncasecmp(text, scheme, scheme_length) &&
                            g_str_has_prefix(text + scheme_length, "://");
    char *host = saw_format_string(node, "%s", has_scheme ? text + scheme_length + 3 : text);
    if (!host) {
        return -1;
    }
    if (g_str_has_suffix(host, "/")) {
        host[strlen(host) - 1] = 0;
    }
    const char *port = NULL;
    char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    char *colon = strchr(bracket ? bracket : host, ':');
    if (colon) {
        *colon = 0;
        port = colon + 1;
    } else if (is_digits(host)) {
        port = host;
    }
    if (bracket && !bracket[1]) {
        *bracket = 0;
        host++;
    }
    guint64 port_number = default_port;
    if ((port && !g_ascii_string_to_unsigned(port, 10, 1, UINT16_MAX, &port_number, NULL)) ||
        !port_number || strpbrk(host, "[]/ ")) {
        return saw_fail_param(
            node, "address",
            "invalid address '%s'; specify %s://HOST:PORT, with a port from 1 to 65535", text,
            scheme);
    }
    *address = (saw_net_address){*host && host != port ? host : "127.0.0.1", (unsigned)port_number};
    return 0;
}

bool saw_wait_for_descriptor(saw_node *node, int descriptor, short events, double deadline) {
    struct pollfd descriptors[] = {{descriptor, events}, {saw_get_stop_descriptor(node), POLLIN}};
    while (poll(descriptors, 2, saw_get_milliseconds_until(deadline)) < 0 && errno == EINTR) {
    }
    return descriptors[0].revents && !descriptors[1].revents;
}

// Returns 0 or an errno value.
static int connect_with_deadline(saw_node *node, int descriptor, const struct addrinfo *address,
                                 double deadline) {
    if (connect(descriptor, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS) {
        return errno;
    }
    if (!saw_wait_for_descriptor(node, descriptor, POLLOUT, deadline)) {
        return ETIMEDOUT;
    }
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size) ? errno : error;
}

// Returns 0 or an errno value.
static int bind_datagram_socket(int descriptor, const struct addrinfo *address) {
    struct group_req request = {0};
    memcpy(&request.gr_group, address->ai_addr, address->ai_addrlen);
    const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)&request.gr_group;
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)&request.gr_group;
    const bool is_ipv6 = address->ai_family == AF_INET6;
    const int is_multicast = is_ipv6 ? IN6_IS_ADDR_MULTICAST(&ipv6->sin6_addr)
                                     : IN_MULTICAST(ntohl(ipv4->sin_addr.s_addr));
    // Only multicast receivers may share a port: a unicast datagram would reach just one socket.
    if (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &is_multicast, sizeof is_multicast) ||
        bind(descriptor, address->ai_addr, address->ai_addrlen) ||
        (is_multicast && setsockopt(descriptor, is_ipv6 ? IPPROTO_IPV6 : IPPROTO_IP,
                                    MCAST_JOIN_GROUP, &request, sizeof request))) {
        return errno;
    }
    return 0;
}

int saw_open_net_socket(saw_node *node, saw_net_address address, int type, double deadline,
                        const char **reason) {
    saw_label port;
    (void)snprintf(port.text, sizeof port.text, "%u", address.port);
    const char *host = strcmp(address.host, "*") ? address.host : "0.0.0.0";
    struct addrinfo *candidates;
    const int lookup_error =
        getaddrinfo(host, port.text, &(struct addrinfo){.ai_socktype = type}, &candidates);
    if (lookup_error) {
        *reason = gai_strerror(lookup_error);
        return -1;
    }
    int descriptor = -1;
    for (const struct addrinfo *entry = candidates; entry && descriptor < 0;
         entry = entry->ai_next) {
        descriptor = socket(entry->ai_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        const int error = descriptor < 0 ? errno
                          : type == SOCK_DGRAM
                              ? bind_datagram_socket(descriptor, entry)
                              : connect_with_deadline(node, descriptor, entry, deadline);
        if (error) {
            *reason = strerror(error);
            if (descriptor >= 0) {
                close(descriptor);
            }
            descriptor = -1;
        }
    }
    freeaddrinfo(candidates);
    return descriptor;
}
