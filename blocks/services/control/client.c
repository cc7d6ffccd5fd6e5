// The `control_client` block: sends one request on a ZeroMQ REQ socket and outputs the reply.
#include "blocks/services/control/protocol.h"
#include "blocks/util/zmq/frames.h"
#include "blocks/util/zmq/socket.h"

#include <string.h>

typedef struct control_client {
    saw_zmq_socket link;
    const char *request;
    double timeout;
    saw_zmq_frames reply;
} control_client;

static int configure(void *state, saw_setup *setup) {
    control_client *self = state;
    if (strlen(self->request) > SAW_MAX_CONTROL_MESSAGE_BYTES) {
        return saw_fail(setup->node, "`request` has %zu bytes; the limit is %zu MiB",
                        strlen(self->request), SAW_MAX_CONTROL_MESSAGE_BYTES >> 20);
    }
    setup->outputs[0].type = SAW_U8;
    setup->outputs[0].rate = 1;
    setup->blocking = true;
    return saw_zmq_socket_configure(&self->link, setup->node);
}

static int fetch_reply(control_client *self) {
    saw_zmq_socket *link = &self->link;
    if (saw_zmq_socket_open(link, ZMQ_REQ, SAW_CONTROL_QUEUE_LENGTH)) {
        return -1;
    }
    if (zmq_send(link->socket, self->request, strlen(self->request), 0) < 0) {
        return saw_zmq_socket_fail(link, "send to");
    }
    zmq_pollitem_t item = {link->socket, .events = ZMQ_POLLIN};
    if (zmq_poll(&item, 1, (long)(1e3 * self->timeout)) > 0 &&
        saw_zmq_receive_frames(link->socket, &self->reply, 0) > 0) {
        return 0;
    }
    saw_zmq_socket_process_events(link);
    return saw_fail(link->node, "no reply from %s within the `timeout` of %g s; %s", link->endpoint,
                    self->timeout,
                    link->handshake_count
                        ? "the request may still take effect"
                        : "check that a graph's control socket listens at that address");
}

static int work(void *state, saw_io *io) {
    control_client *self = state;
    if (!self->reply.count && fetch_reply(self)) {
        return -1;
    }
    const saw_bytes reply = saw_zmq_get_bytes(&self->reply.frames[0]);
    saw_span *span = &io->outputs[0];
    io->end_of_stream = reply.size - span->position <= span->frames;
    span->frames = io->end_of_stream ? reply.size - span->position : span->frames;
    memcpy(span->data, reply.data + span->position, span->frames);
    return 0;
}

static void destroy(void *state) {
    control_client *self = state;
    saw_zmq_close_frames(&self->reply);
    saw_zmq_socket_close(&self->link);
}

static const saw_param params[] = {
    SAW_ZMQ_ADDRESS_PARAM(control_client),
    {"request", SAW_PARAM_STRING, offsetof(control_client, request), "The request, as JSON",
     .required = true},
    {"timeout", SAW_PARAM_SECONDS, offsetof(control_client, timeout),
     "Seconds to wait for the reply", "10", 0.001, 1e6},
    SAW_ZMQ_KEY_PARAMS(control_client),
    {0},
};

static const saw_block block = {
    .type = "control_client",
    .help = "Sends one request to a control socket, and outputs the bytes of the reply",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(control_client),
    .configure = configure,
    .work = work,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
