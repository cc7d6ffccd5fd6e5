// The `control` block: serves control requests on a ZeroMQ REP socket, in a thread of its own.
#include "blocks/services/control/protocol.h"
#include "blocks/util/zmq/frames.h"
#include "blocks/util/zmq/socket.h"

#include <glib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { LINGER_MS = 200 }; // lets the reply to `stop` be sent before the socket closes

typedef struct control_server {
    saw_zmq_socket link;
    int shutdown_descriptor; // an eventfd
    pthread_t thread;
    bool has_thread;
} control_server;

static int configure(void *state, saw_setup *setup) {
    control_server *self = state;
    self->link.binds = true;
    self->link.max_message_bytes = SAW_MAX_CONTROL_MESSAGE_BYTES;
    if (saw_zmq_socket_configure(&self->link, setup->node)) {
        return -1;
    }
    saw_log(setup->node, SAW_LOG_PLAN, "listens at %s", self->link.endpoint);
    return 0;
}

static int serve_pending_request(saw_zmq_socket *link) {
    saw_zmq_frames request = {0};
    if (saw_zmq_receive_frames(link->socket, &request, ZMQ_DONTWAIT) < 0) {
        return errno == EAGAIN ? 0 : -1;
    }
    g_autofree char *reply =
        saw_handle_control_request(saw_graph_of(link->node), saw_zmq_get_bytes(&request.frames[0]));
    saw_zmq_close_frames(&request);
    const char *text = reply ? reply : "{\"ok\":false,\"error\":\"out of memory\"}";
    return zmq_send(link->socket, text, strlen(text), 0) < 0 ? -1 : 0;
}

static void *run_server(void *argument) {
    control_server *self = argument;
    zmq_pollitem_t items[] = {{.fd = self->shutdown_descriptor, .events = ZMQ_POLLIN},
                              {self->link.socket, .events = ZMQ_POLLIN},
                              {self->link.monitor, .events = ZMQ_POLLIN}};
    while (!items[0].revents) {
        if ((zmq_poll(items, G_N_ELEMENTS(items), -1) < 0 || serve_pending_request(&self->link)) &&
            errno != EINTR) {
            saw_zmq_socket_fail(&self->link, "serve");
            break;
        }
        saw_zmq_socket_process_events(&self->link);
    }
    return NULL;
}

static int start(void *state, const saw_setup *setup) {
    (void)setup;
    control_server *self = state;
    if (saw_zmq_socket_open(&self->link, ZMQ_REP, SAW_CONTROL_QUEUE_LENGTH)) {
        return -1;
    }
    self->shutdown_descriptor = eventfd(0, EFD_CLOEXEC);
    if (self->shutdown_descriptor < 0 ||
        saw_zmq_set_option(self->link.socket, ZMQ_LINGER, LINGER_MS) ||
        (errno = pthread_create(&self->thread, NULL, run_server, self))) {
        return saw_zmq_socket_fail(&self->link, "serve");
    }
    self->has_thread = true;
    return 0;
}

static int discard_samples(void *state, saw_io *io) {
    (void)state;
    (void)io;
    return 0;
}

static void destroy(void *state) {
    control_server *self = state;
    if (self->has_thread) {
        eventfd_write(self->shutdown_descriptor, 1);
        pthread_join(self->thread, NULL);
    }
    if (self->shutdown_descriptor > 0) {
        close(self->shutdown_descriptor);
    }
    saw_zmq_socket_close(&self->link);
    self->has_thread = false;
    self->shutdown_descriptor = 0;
}

static int stop(void *state, saw_node *node) {
    (void)node;
    destroy(state);
    return 0;
}

static const saw_param params[] = {
    SAW_ZMQ_ADDRESS_PARAM(control_server), SAW_ZMQ_KEY_PARAMS(control_server), {0}};

static const saw_block block = {
    .type = "control",
    .help = "Lets `bandsaw ctl` read and change the running graph; connect it to any output",
    .inputs = {"in"},
    .params = params,
    .state_size = sizeof(control_server),
    .runs_on_gpu = true,
    .accepts_packets = true,
    .accepts_dynamic_channels = true,
    .configure = configure,
    .start = start,
    .work = discard_samples,
    .stop = stop,
    .destroy = destroy,
};
SAW_EXPORT_BLOCKS(&block);
