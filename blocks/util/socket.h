// Parses network addresses, and opens TCP and UDP sockets.
#ifndef BANDSAW_UTIL_SOCKET_H
#define BANDSAW_UTIL_SOCKET_H

#include <bandsaw/block.h>

typedef struct saw_net_address {
    const char *host; // without the brackets of an IPv6 address; loopback if omitted
    unsigned port;
} saw_net_address;

// Parses the parameter `address`, SCHEME://HOST:PORT. The scheme and the host are optional, and so
// is the port unless `default_port` is 0.
int saw_parse_net_address(saw_node *node, const char *text, const char *scheme,
                          unsigned default_port, saw_net_address *address);

// Returns a non-blocking socket, or -1 with `*reason` set. A stream socket is connected, which
// fails at `deadline` or on a stop. A datagram socket is bound, and joins the group if `address` is
// a multicast address.
int saw_open_net_socket(saw_node *node, saw_net_address address, int type, double deadline,
                        const char **reason);

// Waits until `descriptor` (ignored if negative) has `events`. Returns false at `deadline` or on a
// stop.
bool saw_wait_for_descriptor(saw_node *node, int descriptor, short events, double deadline);

#endif
