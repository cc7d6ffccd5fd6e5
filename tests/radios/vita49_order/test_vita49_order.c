// The VITA 49 packet queue against simulated senders. Arrival times are simulated too, so the
// results do not depend on the machine's load.
#include "blocks/formats/vita49/reorder_buffer.h"

#include <bandsaw/block.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { EPOCH_SECONDS = 1714564800, EVENT_INDEX = 3000, MAX_PAYLOAD_BYTES = 4096 };
#define LENGTH(array) (sizeof(array) / sizeof *(array))

// Zero selects the default of each field. Times are in seconds.
typedef struct sender {
    double rate;
    unsigned packet_size, size_variation;
    int packet_count;
    bool is_untimed, is_frozen, is_count_constant;
    double scale_error, granularity, jitter; // of the timestamps
    double crystal_error;                    // of the sample clock against all other clocks
    int burst_length;
    double loss_probability, swap_probability, duplicate_probability; // per packet
    long seed;
    // Events at EVENT_INDEX
    int lost_count;
    double clock_step, stall, overflow;
    int loss_offset; // packets from EVENT_INDEX to the loss
} sender;

typedef struct result {
    uint64_t gap_count, estimated_count, lost_samples, expected_lost_samples;
    uint64_t misplaced_count; // packets that were output at a wrong position
    uint64_t output_count, sent_count, time_count, restart_count;
    double max_utc_error;
} result;

typedef struct simulation {
    saw_vita_queue queue;
    saw_vita_slot slots[SAW_VITA_QUEUE_CAPACITY];
    // Each payload starts with the true position of its first sample.
    uint64_t payloads[SAW_VITA_QUEUE_CAPACITY][MAX_PAYLOAD_BYTES / 8];
    uint64_t position, anchor_position;
    double anchor_time, true_rate;
    result result;
} simulation;

static void dequeue_packets(simulation *state, double now) {
    result *totals = &state->result;
    for (saw_vita_output output; (output = saw_vita_dequeue(&state->queue, now)).slot;) {
        uint64_t true_position;
        memcpy(&true_position, output.slot->packet.payload.data, sizeof true_position);
        state->position += output.gap_length;
        totals->gap_count += output.gap_length > 0;
        totals->estimated_count += output.gap_length > 0 && output.is_gap_estimated;
        totals->lost_samples += output.gap_length;
        totals->misplaced_count += true_position != state->position;
        totals->restart_count += output.is_restart;
        totals->output_count++;
        if (output.time_ns != SAW_NO_TIME) {
            totals->time_count++;
            state->anchor_position = state->position;
            state->anchor_time = 1e-9 * (double)(output.time_ns - EPOCH_SECONDS * 1000000000LL);
        }
        const double utc = state->anchor_time +
                           (double)(state->position - state->anchor_position) / state->queue.rate;
        totals->max_utc_error =
            fmax(totals->max_utc_error, fabs(utc - (double)true_position / state->true_rate));
        state->position += output.sample_count;
    }
}

static void receive_packet(simulation *state, saw_vita_packet packet, uint64_t position,
                           double now) {
    dequeue_packets(state, now);
    saw_vita_slot *slot = state->queue.slots[state->queue.length];
    memcpy(slot->buffer, &position, sizeof position);
    slot->arrival_time = now;
    slot->packet = packet;
    slot->packet.payload.data = slot->buffer;
    saw_vita_enqueue(&state->queue, state->queue.length);
}

static saw_vita_timestamp create_timestamp(const sender *config, int index, double time) {
    if (config->is_untimed) {
        return (saw_vita_timestamp){0};
    }
    time = config->is_frozen ? 0 : time * (1 + config->scale_error) + config->jitter * drand48();
    time += index >= EVENT_INDEX ? config->clock_step : 0;
    time = config->granularity ? floor(time / config->granularity) * config->granularity : time;
    return (saw_vita_timestamp){SAW_VITA_UTC, SAW_VITA_PICOSECONDS,
                                (uint32_t)(EPOCH_SECONDS + floor(time)),
                                (uint64_t)((time - floor(time)) * 1e12)};
}

static result simulate_stream(sender config) {
    config.rate = config.rate ? config.rate : 1e6;
    config.packet_size = config.packet_size ? config.packet_size : 500;
    config.packet_count = (config.packet_count ? config.packet_count : 9600) + config.lost_count;
    config.burst_length = config.burst_length ? config.burst_length : 1;
    simulation *state = calloc(1, sizeof *state);
    state->queue = (saw_vita_queue){.format = {16}, .rate = config.rate};
    state->true_rate = config.rate * (1 + config.crystal_error);
    for (size_t i = 0; i < SAW_VITA_QUEUE_CAPACITY; i++) {
        state->queue.slots[i] = &state->slots[i];
        state->slots[i].buffer = (uint8_t *)state->payloads[i];
    }
    srand48(config.seed);
    const double packet_seconds = config.packet_size / state->true_rate;
    const int loss_index = EVENT_INDEX + config.loss_offset;
    uint64_t position = 0, delayed_start = 0;
    saw_vita_packet delayed_packet = {0};
    double now = 0;
    for (int index = 0; index < config.packet_count; index++) {
        const size_t size = config.packet_size - (unsigned)(config.size_variation * drand48());
        if (index == EVENT_INDEX) {
            position += (uint64_t)llround(config.overflow * config.rate);
            state->result.expected_lost_samples += (uint64_t)llround(config.overflow * config.rate);
            now += config.stall;
        }
        const uint64_t start = position;
        position += size;
        const bool is_interior = index > 0 && index < config.packet_count - 1;
        if ((index >= loss_index && index < loss_index + config.lost_count) ||
            (is_interior && drand48() < config.loss_probability)) {
            state->result.expected_lost_samples += size;
            continue;
        }
        // The link is twice as fast as the stream, or 50 times for a bursty sender.
        const int burst_remainder = config.burst_length - 1 - index % config.burst_length;
        now = fmax(now + packet_seconds / (config.burst_length > 1 ? 50 : 2),
                   (double)position / state->true_rate + burst_remainder * packet_seconds +
                       200e-6 * pow(drand48(), 4));
        const saw_vita_packet packet = {
            .count = config.is_count_constant ? 0 : (unsigned)index % 16,
            .timestamp = create_timestamp(&config, index, (double)start / state->true_rate),
            .payload = {NULL, 4 * size},
            .payload_bits = 32 * size};
        state->result.sent_count++;
        if (is_interior && !delayed_packet.payload_bits && drand48() < config.swap_probability) {
            delayed_packet = packet;
            delayed_start = start;
            continue;
        }
        receive_packet(state, packet, start, now);
        if (drand48() < config.duplicate_probability) {
            receive_packet(state, packet, start, now);
        }
        if (delayed_packet.payload_bits) {
            receive_packet(state, delayed_packet, delayed_start, now);
            delayed_packet.payload_bits = 0;
        }
    }
    dequeue_packets(state, INFINITY);
    const result totals = state->result;
    free(state);
    return totals;
}

// Checks that every packet is output at its true position.
static result check_stream(sender config) {
    const result totals = simulate_stream(config);
    if (totals.lost_samples != totals.expected_lost_samples || totals.misplaced_count ||
        totals.output_count != totals.sent_count ||
        (!config.loss_probability && totals.gap_count != (totals.expected_lost_samples > 0))) {
        fail_msg("lost %lu samples in %lu gaps, expected %lu; output %lu of %lu packets, %lu "
                 "misplaced (rate %g, untimed %d, frozen %d, scale_error %g, granularity %g, "
                 "jitter %g, burst_length %d, lost_count %d, clock_step %g, stall %g)",
                 totals.lost_samples, totals.gap_count, totals.expected_lost_samples,
                 totals.output_count, totals.sent_count, totals.misplaced_count, config.rate,
                 config.is_untimed, config.is_frozen, config.scale_error, config.granularity,
                 config.jitter, config.burst_length, config.lost_count, config.clock_step,
                 config.stall);
    }
    return totals;
}

static const sender timestamp_kinds[] = {
    {0},
    {.is_untimed = true},
    {.is_frozen = true},
    {.granularity = 1.024e-6},
    {.granularity = 300e-6},
    {.granularity = 1e-3},
    {.granularity = 8e-3},
    {.granularity = 8.5e-3},
    {.granularity = 1},
    {.jitter = 5e-6},
    {.jitter = 400e-6},
    {.jitter = 1.1e-3},
    {.jitter = 10e-3},
    {.jitter = 0.2},
    {.scale_error = 1},
    {.scale_error = 16},
    {.scale_error = -0.5},
    {.scale_error = 0.04},
    {.scale_error = 999},
    {.scale_error = -0.999},
    {.crystal_error = 100e-6},
    {.crystal_error = -100e-6},
};
static const int lost_counts[] = {1, 2, 11, 12, 13, 15, 16, 17, 31, 32, 100, 400, 405, 414, 20000};

static void test_faultless_stream_has_no_gap(void **unused) {
    (void)unused;
    static const int burst_lengths[] = {1, 16, 64, 600};
    for (size_t i = 0; i < LENGTH(timestamp_kinds); i++) {
        for (size_t j = 0; j < LENGTH(burst_lengths); j++) {
            sender config = timestamp_kinds[i];
            config.burst_length = burst_lengths[j];
            const result totals = check_stream(config);
            assert_in_range(totals.time_count, 0, 2);
            assert_int_equal(totals.restart_count, 0);
        }
    }
}

static void test_loss_has_exact_length(void **unused) {
    (void)unused;
    for (size_t i = 0; i < LENGTH(timestamp_kinds); i++) {
        for (size_t j = 0; j < LENGTH(lost_counts); j++) {
            sender config = timestamp_kinds[i];
            config.lost_count = lost_counts[j];
            check_stream(config);
        }
    }
}

static void test_random_loss_reordering_and_duplication(void **unused) {
    (void)unused;
    for (size_t i = 0; i < LENGTH(timestamp_kinds); i++) {
        sender config = timestamp_kinds[i];
        config.loss_probability = config.swap_probability = config.duplicate_probability = 0.01;
        for (config.seed = 0; config.seed < 10; config.seed++) {
            check_stream(config);
        }
    }
}

static void test_timestamps_resolve_losses_that_the_clock_cannot(void **unused) {
    (void)unused;
    for (int lost_count = 1; lost_count < 70; lost_count++) {
        const result totals = check_stream((sender){
            .rate = 100e6, .packet_size = 360, .granularity = 1.024e-6, .lost_count = lost_count});
        assert_int_equal(totals.estimated_count, 0);
    }
    check_stream((sender){.rate = 100e6, .crystal_error = 100e-6, .lost_count = 1000000});
}

static void test_variable_size_and_constant_count_keep_exact_length(void **unused) {
    (void)unused;
    for (int lost_count = 0; lost_count < 40; lost_count++) {
        check_stream((sender){.size_variation = 400, .lost_count = lost_count});
        check_stream((sender){.is_count_constant = true, .lost_count = lost_count});
    }
}

static void test_sender_overflow_has_exact_length(void **unused) {
    (void)unused;
    assert_int_equal(check_stream((sender){.overflow = 0.012345}).estimated_count, 0);
    assert_int_equal(check_stream((sender){.overflow = 3.000123}).estimated_count, 0);
    check_stream((sender){.rate = 100e6, .overflow = 0.01234567});
}

static void test_clock_step_changes_time_without_gap(void **unused) {
    (void)unused;
    static const double steps[] = {1e-3, 8e-3, 16e-3, 0.0123, 1, 37, 86400 * 365};
    for (size_t i = 0; i < 2 * LENGTH(steps); i++) {
        const double step = i % 2 ? steps[i / 2] : -steps[i / 2];
        const result totals = check_stream((sender){.clock_step = step});
        assert_int_equal(totals.time_count, 2);
        assert_true(fabs(totals.max_utc_error - fabs(step)) < 1e-6);
        check_stream((sender){.clock_step = step, .lost_count = 16, .loss_offset = 30});
    }
    check_stream((sender){.clock_step = 3600, .lost_count = 405});
    check_stream((sender){.clock_step = -3600, .lost_count = 3});
}

static void test_stalled_sender_that_catches_up_has_no_gap(void **unused) {
    (void)unused;
    static const double stalls[] = {0.008, 0.016, 0.1, 0.8, 2};
    for (size_t i = 0; i < LENGTH(stalls); i++) {
        sender config = {.is_untimed = true, .stall = stalls[i], .packet_count = 16000};
        check_stream(config);
        config.lost_count = stalls[i] < 0.2 ? 3 : 0;
        check_stream(config);
    }
    check_stream((sender){.rate = 100e6, .is_untimed = true, .stall = 0.3, .packet_count = 200000});
}

static void test_outage_that_outlasts_the_queue_is_counted(void **unused) {
    (void)unused;
    for (int lost_count = 160000; lost_count < 160002; lost_count++) {
        const result totals = simulate_stream((sender){
            .rate = 100e6, .is_untimed = true, .packet_count = 100000, .lost_count = lost_count});
        assert_int_equal(totals.gap_count, 1);
        // The arrival jitter of 200 us spans 20,000 samples.
        assert_in_range(totals.lost_samples, totals.expected_lost_samples - 20000,
                        totals.expected_lost_samples + 20000);
    }
}

static void test_crystal_error_causes_few_time_corrections(void **unused) {
    (void)unused;
    enum { HOUR_PACKETS = 3600 * 100 };
    for (int sign = -1; sign <= 1; sign += 2) {
        sender config = {
            .rate = 50e3, .crystal_error = sign * 100e-6, .packet_count = HOUR_PACKETS};
        const result totals = check_stream(config);
        assert_in_range(totals.time_count, 2, 19);
        assert_true(totals.max_utc_error < 0.021);
        config.is_untimed = true;
        config.lost_count = 1000;
        config.loss_offset = HOUR_PACKETS - 2 * EVENT_INDEX;
        check_stream(config);
    }
}

static void test_outage_of_slow_sender_has_exact_length(void **unused) {
    (void)unused;
    static const double rate_errors[] = {-1e-3, -3e-3, -1e-2};
    for (size_t i = 0; i < LENGTH(rate_errors); i++) {
        check_stream((sender){.is_untimed = true,
                              .crystal_error = rate_errors[i],
                              .packet_count = 63000,
                              .lost_count = 100,
                              .loss_offset = 57000});
    }
}

static void test_outage_within_burst_has_exact_length(void **unused) {
    (void)unused;
    static const struct { int burst_length, lost_count; } cases[] = {{64, 16}, {600, 405}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        // The stream ends with a complete burst. Arrival times cannot locate the gap exactly.
        const result totals = simulate_stream((sender){.is_untimed = true,
                                                       .burst_length = cases[i].burst_length,
                                                       .packet_count = 19200 - cases[i].lost_count,
                                                       .lost_count = cases[i].lost_count,
                                                       .loss_offset = 4007});
        assert_int_equal(totals.gap_count, 1);
        assert_int_equal(totals.lost_samples, totals.expected_lost_samples);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_faultless_stream_has_no_gap),
        cmocka_unit_test(test_loss_has_exact_length),
        cmocka_unit_test(test_random_loss_reordering_and_duplication),
        cmocka_unit_test(test_timestamps_resolve_losses_that_the_clock_cannot),
        cmocka_unit_test(test_variable_size_and_constant_count_keep_exact_length),
        cmocka_unit_test(test_sender_overflow_has_exact_length),
        cmocka_unit_test(test_clock_step_changes_time_without_gap),
        cmocka_unit_test(test_stalled_sender_that_catches_up_has_no_gap),
        cmocka_unit_test(test_outage_that_outlasts_the_queue_is_counted),
        cmocka_unit_test(test_crystal_error_causes_few_time_corrections),
        cmocka_unit_test(test_outage_of_slow_sender_has_exact_length),
        cmocka_unit_test(test_outage_within_burst_has_exact_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
