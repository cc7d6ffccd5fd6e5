#include "blocks/util/zmq/curve.h"

#include "blocks/util/byte_reader.h"

#include <bandsaw/source.h>
#include <stdio.h>
#include <string.h>

enum { KEY_TEXT_LENGTH = 40, MAX_KEYS = 1024, MAX_LINES = 65536 };

// Parses a line of a ZeroMQ certificate, `public-key = "..."`, or a line with only a key.
static bool parse_key_line(const char *line, const char *field, saw_curve_key *key) {
    char name[16], text[KEY_TEXT_LENGTH + 2], extra;
    const bool has_name = sscanf(line, " %15[a-z-] = \"%41[^\"]", name, text) == 2;
    if (has_name ? strcmp(name, field) != 0 : sscanf(line, " %41s %c", text, &extra) != 1) {
        return false;
    }
    return strlen(text) == KEY_TEXT_LENGTH && zmq_z85_decode(key->bytes, text);
}

// Returns the number of keys, or -1.
static int read_keys(saw_node *node, const char *param, const char *path, const char *field,
                     saw_curve_key *keys, int max_count) {
    FILE *file = fopen(path, "re");
    if (!file) {
        return saw_fail_param(node, param, "cannot open %s: %s", path, strerror(errno));
    }
    int key_count = 0;
    char line[256];
    saw_curve_key key;
    for (size_t line_count = 0; line_count < MAX_LINES && fgets(line, sizeof line, file);
         line_count++) {
        const char *text = strncmp(line, "\xef\xbb\xbf", 3) ? line : line + 3;
        if (parse_key_line(text, field, &key) && key_count++ < max_count) {
            keys[key_count - 1] = key;
        }
    }
    const bool is_complete = feof(file);
    (void)fclose(file);
    if (!is_complete) {
        return saw_fail_param(node, param,
                              "cannot read %s: a key file must be a text file of at most %d lines",
                              path, MAX_LINES);
    }
    if (key_count < 1 || key_count > max_count) {
        return saw_fail_param(
            node, param, "%s has %d lines of the form %s = \"<40 characters>\"; `%s` requires %s%d",
            path, key_count, field, param, max_count > 1 ? "1 to " : "", max_count);
    }
    return saw_register_input_path(node, path) ? -1 : key_count;
}

int saw_zmq_curve_load(saw_zmq_curve *curve, saw_node *node, const char *key_file,
                       const char *peer_keys_file, bool is_server) {
    curve->is_server = is_server;
    curve->is_enabled = key_file || peer_keys_file;
    if (!curve->is_enabled) {
        return 0;
    }
    // Without `peer_keys`, a server would accept any client that knows its public key.
    if (!key_file || !peer_keys_file) {
        return saw_fail_param(
            node, key_file ? "key" : "peer_keys",
            "CURVE requires both `key`, the local secret key, and `peer_keys`, the "
            "public keys of the peers");
    }
    if (!zmq_has("curve")) {
        return saw_fail_param(node, "key", "`key` requires a libzmq that is built with CURVE");
    }
    curve->trusted_keys = saw_alloc(node, MAX_KEYS, sizeof *curve->trusted_keys);
    if (!curve->trusted_keys ||
        read_keys(node, "key", key_file, "secret-key", &curve->secret_key, 1) < 0) {
        return -1;
    }
    const int key_count = read_keys(node, "peer_keys", peer_keys_file, "public-key",
                                    curve->trusted_keys, is_server ? MAX_KEYS : 1);
    curve->trusted_count = key_count < 0 ? 0 : (size_t)key_count;
    return key_count < 0 ? -1 : 0;
}

static bool is_trusted(const saw_zmq_curve *curve, saw_bytes key) {
    for (size_t i = 0; i < curve->trusted_count; i++) {
        if (key.size == sizeof(saw_curve_key) &&
            !memcmp(key.data, &curve->trusted_keys[i], key.size)) {
            return true;
        }
    }
    return false;
}

// ZAP is ZeroMQ's authentication protocol. Returns false once the context is terminated.
static bool handle_zap_request(const saw_zmq_curve *curve) {
    enum { REQUEST_ID = 1, CLIENT_KEY = 6, FRAME_COUNT };
    uint8_t frames[FRAME_COUNT][sizeof(saw_curve_key) + 1];
    saw_bytes request[FRAME_COUNT];
    for (size_t i = 0; i < FRAME_COUNT; i++) {
        int size;
        while ((size = zmq_recv(curve->zap_socket, frames[i], sizeof *frames, 0)) < 0) {
            if (errno != EINTR) {
                return false;
            }
        }
        request[i] = (saw_bytes){frames[i], (size_t)size < sizeof *frames ? (size_t)size : 0};
    }
    const char *status = is_trusted(curve, request[CLIENT_KEY]) ? "200" : "400";
    return zmq_send(curve->zap_socket, "1.0", 3, ZMQ_SNDMORE) >= 0 &&
           zmq_send(curve->zap_socket, request[REQUEST_ID].data, request[REQUEST_ID].size,
                    ZMQ_SNDMORE) >= 0 &&
           zmq_send(curve->zap_socket, status, 3, ZMQ_SNDMORE) >= 0 &&
           zmq_send(curve->zap_socket, "", 0, ZMQ_SNDMORE) >= 0 && // status text
           zmq_send(curve->zap_socket, "", 0, ZMQ_SNDMORE) >= 0 && // user ID
           zmq_send(curve->zap_socket, "", 0, 0) >= 0;             // metadata
}

static void *run_zap_handler(void *argument) {
    const saw_zmq_curve *curve = argument;
    while (handle_zap_request(curve)) {
    }
    zmq_close(curve->zap_socket);
    return NULL;
}

static int start_zap_handler(saw_zmq_curve *curve, void *context) {
    curve->zap_socket = zmq_socket(context, ZMQ_REP);
    if (!curve->zap_socket) {
        return -1;
    }
    const bool is_bound = !saw_zmq_set_option(curve->zap_socket, ZMQ_LINGER, 0) &&
                          !zmq_bind(curve->zap_socket, "inproc://zeromq.zap.01");
    const int error =
        is_bound ? pthread_create(&curve->zap_thread, NULL, run_zap_handler, curve) : errno;
    if (error) {
        zmq_close(curve->zap_socket);
        curve->zap_socket = NULL;
        errno = error;
    }
    return error;
}

int saw_zmq_curve_apply(saw_zmq_curve *curve, void *context, void *socket) {
    if (!curve->is_enabled) {
        return 0;
    }
    if (zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &curve->secret_key, sizeof curve->secret_key)) {
        return -1;
    }
    if (curve->is_server) {
        return saw_zmq_set_option(socket, ZMQ_CURVE_SERVER, 1) || start_zap_handler(curve, context);
    }
    char secret_key[KEY_TEXT_LENGTH + 1], public_key[KEY_TEXT_LENGTH + 1];
    return !zmq_z85_encode(secret_key, curve->secret_key.bytes, sizeof curve->secret_key) ||
           zmq_curve_public(public_key, secret_key) ||
           zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public_key, sizeof public_key) ||
           zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, curve->trusted_keys,
                          sizeof *curve->trusted_keys);
}

void saw_zmq_curve_release(saw_zmq_curve *curve) {
    if (curve->zap_socket) {
        pthread_join(curve->zap_thread, NULL);
    }
    curve->zap_socket = NULL;
}
