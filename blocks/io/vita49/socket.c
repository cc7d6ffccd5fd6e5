#include "blocks/io/vita49/socket.h"

#include <errno.h>
#include <internal/clock.h>
#include <string.h>
#include <sys/socket.h>

enum { SOCKET_BUFFER_BYTES = 128 << 20 };
static const double min_buffer_seconds = 0.005, max_clock_read_seconds = 50e-6;

// Returns the monotonic time. Reads the clocks again if the thread was preempted between them.
static double update_clock_offset(saw_vita_socket *receiver) {
    for (int attempt = 0;; attempt++) {
        const double start_time = saw_get_monotonic_time();
        const double real_time = 1e-9 * (double)saw_get_utc_ns();
        const double end_time = saw_get_monotonic_time();
        if (end_time - start_time < max_clock_read_seconds || attempt == 3) {
            receiver->clock_offset = end_time - real_time;
            return end_time;
        }
    }
}

int saw_vita_open_socket(saw_vita_socket *receiver, saw_node *node, saw_net_address address) {
    const char *reason;
    receiver->node = node;
    const int descriptor = saw_open_net_socket(node, address, SOCK_DGRAM, 0, &reason);
    receiver->descriptor = descriptor;
    if (descriptor < 0) {
        return saw_fail_param(
            node, "address",
            "cannot listen at %s:%u: %s; specify an unused port and a local address", address.host,
            address.port, reason);
    }
    // The kernel doubles the value. SO_RCVBUFFORCE exceeds rmem_max, but requires CAP_NET_ADMIN.
    const int bytes = SOCKET_BUFFER_BYTES / 2, enable = 1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof bytes) &&
        setsockopt(descriptor, SOL_SOCKET, SO_RCVBUF, &bytes, sizeof bytes)) {
        return saw_fail(node, "cannot set SO_RCVBUF: %s", strerror(errno));
    }
    // Without SO_TIMESTAMPNS, a datagram's arrival time is the time at which it is read.
    (void)setsockopt(descriptor, SOL_SOCKET, SO_TIMESTAMPNS, &enable, sizeof enable);
    return 0;
}

void saw_vita_check_socket_buffer(const saw_vita_socket *receiver, double byte_rate) {
    int bytes;
    socklen_t size = sizeof bytes;
    // The kernel's per-datagram overhead takes about half of the buffer.
    if (!getsockopt(receiver->descriptor, SOL_SOCKET, SO_RCVBUF, &bytes, &size) &&
        bytes < SOCKET_BUFFER_BYTES && bytes / 2.0 < min_buffer_seconds * byte_rate) {
        saw_log(receiver->node, SAW_LOG_WARNING,
                "the socket's receive buffer of %d KiB is small for this rate; raise it "
                "with sysctl net.core.rmem_max=%d",
                bytes >> 10, SOCKET_BUFFER_BYTES / 2);
    }
}

// The kernel's timestamp is on CLOCK_REALTIME. Clamping limits the effect of a step of that clock.
static double read_arrival_time(saw_vita_socket *receiver, const struct msghdr *message,
                                double now) {
    const struct cmsghdr *control = CMSG_FIRSTHDR(message);
    double arrival_time = now;
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_TIMESTAMPNS) {
        struct timespec timestamp;
        memcpy(&timestamp, CMSG_DATA(control), sizeof timestamp);
        arrival_time =
            (double)timestamp.tv_sec + receiver->clock_offset + 1e-9 * (double)timestamp.tv_nsec;
    }
    if (arrival_time > receiver->last_arrival_time) {
        receiver->last_arrival_time = arrival_time < now ? arrival_time : now;
    }
    return receiver->last_arrival_time;
}

int saw_vita_receive_batch(saw_vita_socket *receiver, saw_vita_slot *const *slots, size_t max_count,
                           size_t *sizes) {
    struct iovec buffers[SAW_VITA_BATCH_SIZE];
    struct mmsghdr messages[SAW_VITA_BATCH_SIZE];
    _Alignas(
        struct cmsghdr) char controls[SAW_VITA_BATCH_SIZE][CMSG_SPACE(sizeof(struct timespec))];
    for (size_t i = 0; i < max_count; i++) {
        buffers[i] = (struct iovec){slots[i]->buffer, SAW_VITA_SLOT_BYTES};
        messages[i] = (struct mmsghdr){{.msg_iov = &buffers[i],
                                        .msg_iovlen = 1,
                                        .msg_control = controls[i],
                                        .msg_controllen = sizeof controls[i]}};
    }
    const double start_time = saw_get_monotonic_time();
    const int count = recvmmsg(receiver->descriptor, messages, (unsigned)max_count, 0, NULL);
    if (count < 0 && errno != EAGAIN) {
        return errno == EINTR ? 0 : saw_fail(receiver->node, "cannot receive: %s", strerror(errno));
    }
    if (count < (int)max_count) {
        receiver->drain_time = start_time;
    }
    if (count <= 0) {
        return 0;
    }
    const double now = update_clock_offset(receiver);
    for (int i = 0; i < count; i++) {
        slots[i]->arrival_time = read_arrival_time(receiver, &messages[i].msg_hdr, now);
        sizes[i] = messages[i].msg_len;
    }
    return count;
}
