// Receives one VITA 49 stream over UDP.
#include "blocks/io/vita49/socket.h"
#include "blocks/util/live/live_source.h"

#include <bandsaw/source.h>
#include <poll.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    DEFAULT_PORT = 4991,
    COALESCE_NS = 200000, // sleep between batches: a wakeup per packet would occupy a core
};
// DIFI senders repeat their context packet about once per second.
static const double initial_wait_seconds = 1, dry_run_timeout = 2;

// A context packet that is stamped further ahead has an unrelated clock, and applies at once.
static const double max_retune_lead_seconds = 1;

typedef struct vita49_source {
    const char *address, *format;
    saw_live_source live;
    int64_t bits, stream_id;
    double timeout;
    bool reconnect;

    saw_net_address local_address;
    saw_vita_socket socket;
    bool is_stream_selected, is_byte_order_set, is_running, has_recent_packets;
    bool logged_malformed_packet, logged_foreign_stream, logged_byte_order;
    double context_frequency; // from the latest context packet, or NaN
    // The latest context packet may precede the samples that its timestamp refers to.
    double previous_frequency;
    saw_vita_timestamp retune_timestamp;
    bool is_retune_pending, is_silent;
    bool is_stopping;         // as of the start of work()
    double last_arrival_time; // of a data packet, or 0
    saw_vita_queue queue;
    saw_vita_slot slots[SAW_VITA_QUEUE_CAPACITY];

    saw_vita_output current; // the packet that is being delivered, if `slot` is not NULL
    size_t delivered_count;  // samples of `current`
} vita49_source;

static const saw_param params[] = {
    {"address", SAW_PARAM_STRING, offsetof(vita49_source, address),
     "ADDRESS:PORT of this machine, or of a multicast group, to listen at", .required = true},
    {"format", SAW_PARAM_STRING, offsetof(vita49_source, format),
     "sample format, overriding the context packets; a suffix _le or _be sets the byte order"},
    {"bits", SAW_PARAM_INTEGER, offsetof(vita49_source, bits),
     "bits per component, instead of format", .min = 4, .max = 16},
    SAW_LIVE_SOURCE_PARAMS(vita49_source, NULL, false),
    {"stream", SAW_PARAM_INTEGER, offsetof(vita49_source, stream_id),
     "ID of the stream to receive; by default the first that arrives", .min = 0, .max = UINT32_MAX},
    SAW_TIMEOUT_PARAM(vita49_source),
    {"reconnect", SAW_PARAM_BOOL, offsetof(vita49_source, reconnect),
     "keep listening when the sender is silent", "true"},
    {0},
};

// Receiving ---------------------------------------------------------------------------------------

// Sets `flag` and returns its previous value.
static bool test_and_set(bool *flag) {
    const bool previous = *flag;
    *flag = true;
    return previous;
}

static int apply_payload_format(vita49_source *source, const saw_vita_packet *packet) {
    saw_node *node = source->live.node;
    saw_vita_format *format = &source->queue.format;
    if (!source->format && !source->bits) {
        if (packet->unsupported_format) {
            return saw_fail(node,
                            "the payload format 0x%08X is not supported; configure the sender for "
                            "packed signed samples of 4 to 16 bits, or floats",
                            packet->unsupported_format);
        }
        if (!packet->format.bits) {
            return 0;
        }
        if (source->is_running &&
            (packet->format.bits != format->bits || packet->format.is_real != format->is_real)) {
            return saw_fail(node, "the sender changed its sample format; restart the receiver");
        }
        *format = packet->format;
    }
    if (!source->is_byte_order_set && packet->format.bits == format->bits) {
        format->is_little_endian = packet->format.is_little_endian;
        if (format->is_little_endian && !test_and_set(&source->logged_byte_order)) {
            saw_log(node, SAW_LOG_WARNING,
                    "the payload format is that of gr-difi: reading little-endian samples; "
                    "set `format` to cs16_be to override this");
        }
    }
    return 0;
}

static int apply_context(vita49_source *source, const saw_vita_packet *packet) {
    saw_node *node = source->live.node;
    saw_vita_queue *queue = &source->queue;
    if (!isnan(packet->frequency) && packet->frequency != source->context_frequency) {
        source->is_retune_pending = !isnan(source->context_frequency);
        source->previous_frequency = source->context_frequency;
        source->retune_timestamp = packet->timestamp;
        source->context_frequency = packet->frequency;
    }
    if (packet->has_sample_loss) {
        saw_increment_counter(node, "sample_loss_reports", 1);
    }
    if (!source->live.rate && !isnan(packet->rate)) {
        if (source->is_running && packet->rate != queue->rate) {
            return saw_fail(
                node, "the sender changed its sample rate from %s to %s; restart the receiver",
                saw_format_number(queue->rate).text, saw_format_number(packet->rate).text);
        }
        queue->rate = packet->rate;
    }
    return apply_payload_format(source, packet);
}

// Selects the first stream unless one is selected. Returns whether `packet` belongs to it.
static bool match_stream(vita49_source *source, const saw_vita_packet *packet) {
    if (packet->kind == SAW_VITA_OTHER) {
        return false;
    }
    // A version packet does not describe the samples, and may have a stream ID of its own.
    if (packet->kind == SAW_VITA_CONTEXT && !source->is_stream_selected && isnan(packet->rate) &&
        isnan(packet->frequency) && !packet->format.bits && !packet->unsupported_format) {
        return false;
    }
    if (!test_and_set(&source->is_stream_selected)) {
        source->stream_id = packet->stream_id;
    }
    if (packet->stream_id == source->stream_id) {
        return true;
    }
    saw_increment_counter(source->live.node, "foreign_packets", 1);
    if (!test_and_set(&source->logged_foreign_stream)) {
        saw_log(source->live.node, SAW_LOG_WARNING,
                "receiving stream %u and ignoring %u; `stream` selects another",
                (unsigned)source->stream_id, packet->stream_id);
    }
    return false;
}

static double get_packet_frequency(vita49_source *source, const saw_vita_packet *packet) {
    if (source->is_retune_pending) {
        const double lead =
            saw_vita_get_interval(packet->timestamp, source->retune_timestamp, source->queue.rate);
        source->is_retune_pending =
            lead >= 1 && lead <= max_retune_lead_seconds * source->queue.rate;
    }
    return source->is_retune_pending ? source->previous_frequency : source->context_frequency;
}

// Parses the datagram in the free slot at `index`, and enqueues it if it has samples.
static int process_datagram(vita49_source *source, size_t index, size_t size) {
    saw_vita_slot *slot = source->queue.slots[index];
    const char *error = saw_parse_vita_packet((saw_bytes){slot->buffer, size}, &slot->packet);
    if (error) {
        saw_increment_counter(source->live.node, "malformed_packets", 1);
        if (!test_and_set(&source->logged_malformed_packet)) {
            saw_log(source->live.node, SAW_LOG_WARNING,
                    "skipped a malformed packet of %zu bytes: %s", size, error);
        }
        return 0;
    }
    if (!match_stream(source, &slot->packet)) {
        return 0;
    }
    if (slot->packet.kind == SAW_VITA_CONTEXT) {
        return apply_context(source, &slot->packet);
    }
    if (slot->packet.payload_bits) {
        slot->frequency = get_packet_frequency(source, &slot->packet);
        source->last_arrival_time = saw_get_monotonic_time();
        source->is_silent = false;
        saw_vita_enqueue(&source->queue, index);
    }
    return 0;
}

// Processes one batch of datagrams without blocking. Returns their count, or -1 on failure.
static int receive_packets(vita49_source *source) {
    const size_t first_index = source->queue.length;
    const size_t free_count = SAW_VITA_QUEUE_CAPACITY - first_index;
    size_t sizes[SAW_VITA_BATCH_SIZE];
    const int count = saw_vita_receive_batch(
        &source->socket, &source->queue.slots[first_index],
        free_count < SAW_VITA_BATCH_SIZE ? free_count : SAW_VITA_BATCH_SIZE, sizes);
    for (int i = 0; i < count; i++) {
        if (process_datagram(source, first_index + (size_t)i, sizes[i])) {
            return -1;
        }
    }
    return count;
}

// Configuration -----------------------------------------------------------------------------------

// The suffix is parsed here because a saw_type does not distinguish cs16 from cs16_le.
static int parse_format(vita49_source *source, saw_node *node) {
    char *name = saw_format_string(node, "%s", source->format);
    if (!name) {
        return -1;
    }
    char *suffix = strrchr(name, '_');
    const bool is_little_endian = suffix && !strcasecmp(suffix, "_le");
    source->is_byte_order_set = is_little_endian || (suffix && !strcasecmp(suffix, "_be"));
    if (source->is_byte_order_set) {
        *suffix = 0;
    }
    const saw_type type = saw_parse_type(name), component = type & ~SAW_COMPLEX;
    if (component != SAW_S8 && component != SAW_S16 && component != SAW_F32) {
        return saw_fail_param(node, "format",
                              "'%s' is not a VITA 49 format; specify cs8, cs16, cf32, s8, s16 or "
                              "f32, optionally with _le or _be, or set `bits` for another depth",
                              source->format);
    }
    source->queue.format = (saw_vita_format){8 * (unsigned)(component & SAW_COMPONENT_BYTES),
                                             !(type & SAW_COMPLEX), is_little_endian};
    return 0;
}

static int read_params(vita49_source *source, saw_node *node) {
    if (source->format && source->bits) {
        return saw_fail_param(node, "bits", "`bits` conflicts with `format`; remove one");
    }
    source->queue.format.bits = (unsigned)source->bits;
    if (source->format && parse_format(source, node)) {
        return -1;
    }
    source->queue.rate = source->live.rate;
    source->is_stream_selected = saw_is_param_set(node, "stream");
    source->context_frequency = NAN;
    return saw_parse_net_address(node, source->address, "vita49", DEFAULT_PORT,
                                 &source->local_address);
}

static int allocate_slots(vita49_source *source, saw_node *node) {
    uint8_t *buffers = saw_alloc(node, SAW_VITA_QUEUE_CAPACITY, SAW_VITA_SLOT_BYTES);
    if (!buffers) {
        return -1;
    }
    for (size_t i = 0; i < SAW_VITA_QUEUE_CAPACITY; i++) {
        source->slots[i].buffer = buffers + i * SAW_VITA_SLOT_BYTES;
        source->queue.slots[i] = &source->slots[i];
    }
    return 0;
}

static bool has_format_and_rate(const vita49_source *source) {
    return source->queue.format.bits && source->queue.rate;
}

static bool are_format_and_rate_params_set(const vita49_source *source) {
    return source->live.rate && (source->format || source->bits);
}

// If the parameters set the format and the rate but not `freq`, the first packet may provide it.
static bool is_stream_described(const vita49_source *source) {
    return has_format_and_rate(source) &&
           (!are_format_and_rate_params_set(source) ||
            saw_is_param_set(source->live.node, "freq") || source->queue.length ||
            !isnan(source->context_frequency));
}

// Retains the latest data packets while it waits.
static int receive_until_described(vita49_source *source, double deadline) {
    while (
        !is_stream_described(source) && saw_get_monotonic_time() < deadline &&
        saw_wait_for_descriptor(source->live.node, source->socket.descriptor, POLLIN, deadline)) {
        while (source->queue.length > SAW_VITA_REORDER_WINDOW) {
            saw_vita_remove_slot(&source->queue, 0);
        }
        if (receive_packets(source) < 0) {
            return -1;
        }
    }
    return 0;
}

static int wait_for_context(vita49_source *source, saw_node *node) {
    const saw_net_address address = source->local_address;
    const double start_time = saw_get_monotonic_time();
    const double timeout = saw_is_dry_run(node) && !saw_is_param_set(node, "timeout")
                               ? dry_run_timeout
                               : source->timeout;
    if (receive_until_described(source, start_time + fmin(initial_wait_seconds, timeout))) {
        return -1;
    }
    if (!has_format_and_rate(source) && timeout > initial_wait_seconds) {
        saw_log(node, SAW_LOG_STATUS, "waiting for a context packet at %s:%u", address.host,
                address.port);
        if (receive_until_described(source, start_time + timeout)) {
            return -1;
        }
    }
    if (has_format_and_rate(source)) {
        return 0;
    }
    return saw_fail(node, "received %s at %s:%u; start the sender, or specify `format` and `rate`",
                    source->queue.length
                        ? "samples, but no context packet with their format and rate,"
                        : "no samples and no context packet",
                    address.host, address.port);
}

static double get_initial_frequency(const vita49_source *source) {
    for (size_t i = 0; i < source->queue.length; i++) {
        if (!isnan(source->queue.slots[i]->frequency)) {
            return source->queue.slots[i]->frequency;
        }
    }
    return source->context_frequency;
}

static int configure(void *state, saw_setup *setup) {
    vita49_source *source = state;
    saw_node *node = source->live.node = setup->node;
    source->socket.descriptor = -1;
    saw_drain_on_stop(node);
    if (read_params(source, node) || allocate_slots(source, node)) {
        return -1;
    }
    const bool requires_socket = !saw_is_dry_run(node) || !are_format_and_rate_params_set(source);
    if (requires_socket && (saw_vita_open_socket(&source->socket, node, source->local_address) ||
                            wait_for_context(source, node))) {
        return -1;
    }
    saw_stream stream =
        saw_create_live_stream(&source->live, node, saw_vita_get_sample_type(source->queue.format));
    stream.rate = source->queue.rate;
    saw_set_initial_frequency(&source->live, &stream, get_initial_frequency(source));
    source->is_running = true;
    if (requires_socket) {
        saw_vita_check_socket_buffer(&source->socket,
                                     stream.rate * (double)saw_get_frame_bytes(&stream));
    }
    return saw_configure_live_source(&source->live, setup, stream);
}

// Streaming ---------------------------------------------------------------------------------------

// Posts the events that precede the current packet. Returns whether there were any.
static bool post_packet_events(vita49_source *source, bool checks_host_clock) {
    saw_live_source *live = &source->live;
    const saw_vita_output *packet = &source->current;
    if (packet->is_restart) {
        saw_increment_counter(live->node, "restarts", 1);
    }
    const bool posted_gap = saw_insert_gap(live, packet->gap_length, packet->is_gap_estimated);
    saw_update_sample_clock(&live->clock, live->position + packet->sample_count,
                            packet->slot->arrival_time);
    const bool posted_time = source->queue.utc.is_started
                                 ? saw_set_live_time(live, packet->time_ns)
                                 : checks_host_clock && saw_follow_host_clock(live);
    return saw_follow_frequency(live, packet->slot->frequency) || posted_gap || posted_time;
}

static size_t deliver_samples(vita49_source *source, uint8_t *output, size_t capacity) {
    const size_t remaining = source->current.sample_count - source->delivered_count;
    const size_t count =
        saw_limit_frame_count(&source->live, remaining < capacity ? remaining : capacity);
    saw_vita_unpack_samples(&source->current.slot->packet, source->queue.format,
                            source->delivered_count, count, output);
    source->delivered_count += count;
    source->live.position += count;
    if (count == remaining) {
        source->current.slot = NULL;
    }
    return count;
}

static void wait_for_packets(vita49_source *source, double deadline) {
    if (source->has_recent_packets) {
        nanosleep(&(struct timespec){.tv_nsec = COALESCE_NS}, NULL);
    }
    source->has_recent_packets = false;
    saw_wait_for_descriptor(source->live.node, source->socket.descriptor, POLLIN, deadline);
}

// For an empty socket and an empty queue. Returns as fetch_packet does.
static int check_silence(vita49_source *source) {
    saw_live_source *live = &source->live;
    const double now = saw_get_monotonic_time();
    if (!source->last_arrival_time || now < source->last_arrival_time + SAW_SILENCE_TIMEOUT) {
        return 0;
    }
    if (!source->reconnect) {
        return saw_fail(live->node, "the sender has been silent for %g s", SAW_SILENCE_TIMEOUT);
    }
    if (!test_and_set(&source->is_silent)) {
        saw_log(live->node, SAW_LOG_WARNING, "the sender has been silent for %g s; still listening",
                SAW_SILENCE_TIMEOUT);
    }
    return live->count && saw_get_clock_position(&live->clock, now) >= (double)live->count &&
           saw_insert_gap(live, UINT64_MAX, true);
}

// Returns 0 if `source->current` has samples to deliver, 1 if work() must return, -1 on failure.
static int fetch_packet(vita49_source *source, bool may_block) {
    for (bool is_socket_empty = false; !source->current.slot;) {
        // After a stop no packet is received, so every reorder timeout counts as expired.
        source->current = saw_vita_dequeue(
            &source->queue, source->is_stopping ? INFINITY : source->socket.drain_time);
        if (source->current.slot) {
            source->delivered_count = 0;
            return post_packet_events(source, may_block); // reads the clock once per work()
        }
        if (!may_block || saw_is_stopping(source->live.node)) {
            return 1;
        }
        if (is_socket_empty) {
            const int status = source->queue.length ? 0 : check_silence(source);
            if (status) {
                return status;
            }
            wait_for_packets(source,
                             fmin(source->current.deadline, saw_get_monotonic_time() + 0.25));
        }
        const int count = receive_packets(source);
        if (count < 0) {
            return -1;
        }
        is_socket_empty = count == 0;
        source->has_recent_packets |= count > 0;
    }
    return 0;
}

static void report_dropped_packets(saw_vita_queue *queue, saw_node *node) {
    if (queue->stale_count) {
        saw_increment_counter(node, "late_or_repeated_packets", queue->stale_count);
    }
    if (queue->invalid_count) {
        saw_increment_counter(node, "malformed_packets", queue->invalid_count);
    }
    queue->stale_count = queue->invalid_count = 0;
}

static bool is_drain_complete(const vita49_source *source) {
    return source->is_stopping && !source->current.slot && !source->queue.length;
}

static int work(void *state, saw_io *io) {
    vita49_source *source = state;
    source->is_stopping = saw_is_stopping(io->node);
    if (source->is_stopping) {
        source->live.last_gap_time = saw_get_monotonic_time(); // the queue empties in a burst
    }
    if (!is_drain_complete(source) && saw_apply_back_pressure(&source->live, io)) {
        return 0;
    }
    const saw_span *span = &io->outputs[0];
    const size_t sample_bytes = saw_sample_bytes(saw_vita_get_sample_type(source->queue.format));
    size_t count = 0;
    int status = 0;
    while (count < span->frames && saw_limit_frame_count(&source->live, 1) &&
           !(status = fetch_packet(source, count == 0))) {
        count += deliver_samples(source, (uint8_t *)span->data + count * sample_bytes,
                                 span->frames - count);
    }
    if (count) {
        saw_record_delivery(&source->live);
    }
    report_dropped_packets(&source->queue, io->node);
    saw_finish_live_work(&source->live, io, count);
    io->end_of_stream |= is_drain_complete(source);
    return status < 0 ? -1 : 0;
}

static void destroy(void *state) {
    const vita49_source *source = state;
    if (source->socket.descriptor >= 0) {
        close(source->socket.descriptor);
    }
}

static const saw_block block = {
    .type = "vita49_source",
    .help = "Receives a VITA 49 (DIFI) stream over UDP",
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(vita49_source),
    .configure = configure,
    .work = work,
    .destroy = destroy,
};

SAW_EXPORT_BLOCKS(&block);
