// Runs saw_read_radio on a simulated radio and clock, so that a week takes seconds and every delay
// is reproducible. Each sample holds its own index.
#include "blocks/util/live/radio.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEED_COUNT = 40, SPAN_FRAMES = 4096 };
static const double start_time = 1000;
static const int64_t utc_offset_ns = 1800000000000000000;

typedef struct scenario {
    double rate, seconds, crystal_ppm;
    size_t transfer_frames;
    size_t fragment_count; // reads that make up a transfer; 0 for 1
    bool is_network;
    double mean_jitter;              // seconds, exponentially distributed
    double delay_period, max_delay;  // mean seconds between pauses of the reader, and their limit
    double loss_period;              // mean seconds between losses; 0 for none
    int max_lost_transfers;          // in one loss
    bool reports_losses;             // as overflows
    int timestamp_scale;             // ticks per frame; 0 for no timestamps
    double timestamp_jitter;         // frames
    double timestamp_step_period;    // mean seconds between settings of the device's clock
    double utc_step_time, utc_step;  // when the host's UTC is set, and by how many seconds
    double retune_period;            // mean seconds
    double link_slowdown, slow_time; // seconds of backlog per second, until `slow_time`
} scenario;

static struct {
    scenario parameters;
    GRand *random;
    double now, next_arrival_time, next_loss_time;
    uint64_t next_index, lost_count, loss_count;
    size_t fragment_index;
    int64_t timestamp_offset_ns;
    bool has_unreported_loss;

    uint64_t gap_frame_count, gap_count, estimated_gap_count, time_label_count, retune_position;
    uint64_t misplaced_count;
    double max_time_error;
} simulation;

static int64_t get_utc_ns(double time) {
    const scenario *parameters = &simulation.parameters;
    const bool is_set = simulation.now > start_time + parameters->utc_step_time;
    return utc_offset_ns + llround(1e9 * (time + is_set * parameters->utc_step));
}

static double get_sampling_time(uint64_t index) {
    const scenario *parameters = &simulation.parameters;
    return start_time + (double)index / (parameters->rate * (1 + 1e-6 * parameters->crystal_ppm));
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
    const int64_t ns =
        clock == CLOCK_REALTIME ? get_utc_ns(simulation.now) : llround(1e9 * simulation.now);
    *time = (struct timespec){ns / 1000000000, ns % 1000000000};
    return 0;
}

bool __wrap_saw_is_overrun(G_GNUC_UNUSED const saw_io *io) {
    return false;
}

bool __wrap_saw_is_stopping(G_GNUC_UNUSED const saw_node *node) {
    return false;
}

bool __wrap_saw_is_param_set(G_GNUC_UNUSED const saw_node *node, G_GNUC_UNUSED const char *param) {
    return false;
}

void __wrap_saw_increment_counter(G_GNUC_UNUSED saw_node *node, G_GNUC_UNUSED const char *name,
                                  G_GNUC_UNUSED uint64_t amount) {
}

void __wrap_saw_post_gap(G_GNUC_UNUSED saw_node *node, G_GNUC_UNUSED uint64_t position,
                         uint64_t frame_count, bool is_estimated) {
    simulation.gap_frame_count += frame_count;
    simulation.gap_count++;
    simulation.estimated_gap_count += is_estimated;
}

void __wrap_saw_post_time(G_GNUC_UNUSED saw_node *node, G_GNUC_UNUSED uint64_t position,
                          G_GNUC_UNUSED int64_t time_ns) {
    simulation.time_label_count++;
}

void __wrap_saw_post_retune(G_GNUC_UNUSED saw_node *node, uint64_t position,
                            G_GNUC_UNUSED double frequency) {
    simulation.retune_position = position;
}

static double draw_exponential(double mean) {
    return -mean * log(1 - g_rand_double(simulation.random));
}

static bool draw_event(double period) {
    const scenario *parameters = &simulation.parameters;
    return period && g_rand_double(simulation.random) * period <
                         (double)parameters->transfer_frames / parameters->rate;
}

// Decides what is lost before the next transfer, and when that transfer arrives.
static void schedule_transfer(void) {
    const scenario *parameters = &simulation.parameters;
    const double elapsed = get_sampling_time(simulation.next_index) - start_time;
    if (parameters->loss_period && elapsed > simulation.next_loss_time &&
        elapsed < parameters->seconds - 15) {
        const uint64_t count =
            parameters->transfer_frames *
            (uint64_t)g_rand_int_range(simulation.random, 1, parameters->max_lost_transfers + 1);
        simulation.next_index += count;
        simulation.lost_count += count;
        simulation.loss_count++;
        simulation.has_unreported_loss = parameters->reports_losses;
        simulation.next_loss_time =
            elapsed + (double)count / parameters->rate +
            parameters->loss_period * g_rand_double_range(simulation.random, 0.5, 1.5);
    }
    if (draw_event(parameters->timestamp_step_period)) {
        simulation.timestamp_offset_ns +=
            llround(g_rand_double_range(simulation.random, -5e9, 5e9));
    }
    const double backlog = parameters->link_slowdown *
                           fmax(parameters->slow_time - fabs(elapsed - parameters->slow_time), 0);
    const double pause = elapsed > 2 && draw_event(parameters->delay_period)
                             ? g_rand_double(simulation.random) * parameters->max_delay
                             : 0;
    simulation.next_arrival_time =
        get_sampling_time(simulation.next_index + parameters->transfer_frames) + 2e-4 + backlog +
        pause + draw_exponential(parameters->mean_jitter);
}

static int read_transfer(G_GNUC_UNUSED void *state, saw_transfer *transfer,
                         G_GNUC_UNUSED saw_radio_error *error) {
    const scenario *parameters = &simulation.parameters;
    if (simulation.next_arrival_time > simulation.now + 0.1) {
        simulation.now += 0.1;
        return 0;
    }
    simulation.now = fmax(simulation.now + 1e-6, simulation.next_arrival_time);
    const size_t fragment_count = MAX(parameters->fragment_count, 1);
    transfer->frame_count = parameters->transfer_frames / fragment_count;
    transfer->follows_reported_loss = simulation.has_unreported_loss;
    simulation.has_unreported_loss = false;
    if (parameters->timestamp_scale) {
        // Like SoapyRTLSDR's, the scale applies only to the start of a transfer.
        const uint64_t offset = simulation.fragment_index * transfer->frame_count;
        const double tick =
            (double)((simulation.next_index - offset) * parameters->timestamp_scale + offset) +
            parameters->timestamp_jitter * g_rand_double(simulation.random);
        transfer->timestamp_ns =
            simulation.timestamp_offset_ns + llround(1e9 * tick / parameters->rate);
    }
    for (size_t i = 0; i < transfer->frame_count; i++) {
        ((uint64_t *)transfer->samples)[i] = simulation.next_index++;
    }
    if (++simulation.fragment_index == fragment_count) {
        simulation.fragment_index = 0;
        schedule_transfer();
    }
    return 0;
}

static void run_scenario(scenario parameters, guint32 seed) {
    static const saw_radio_driver driver = {read_transfer};
    static uint64_t samples[SPAN_FRAMES];
    simulation = (__typeof__(simulation)){parameters, g_rand_new_with_seed(seed), start_time,
                                          .next_loss_time = 3};
    schedule_transfer();
    saw_live_source live = {.rate = parameters.rate,
                            .count = llround(parameters.seconds * parameters.rate)};
    saw_stream stream;
    saw_setup setup = {.outputs = &stream};
    assert_int_equal(
        saw_configure_live_source(&live, &setup, saw_create_live_stream(&live, NULL, SAW_CF32)), 0);
    saw_radio radio = {&driver};
    saw_start_radio(
        &radio, &live, SAW_CF32,
        (saw_link_properties){parameters.transfer_frames / MAX(parameters.fragment_count, 1),
                              parameters.is_network, parameters.is_network ? 30 : 0});
    double retune_time = -INFINITY;
    saw_span output;
    for (saw_io io = {.outputs = &output}; !io.end_of_stream;) {
        if (radio.first_read_time && draw_event(parameters.retune_period)) {
            retune_time = simulation.now + 0.004; // when the hardware follows
            saw_record_retune(&radio, 1e8, retune_time + 0.01);
        }
        const uint64_t position = live.position;
        io.outputs[0] = (saw_span){samples, SPAN_FRAMES};
        assert_int_equal(saw_read_radio(&radio, NULL, &io), 0);
        const size_t count = io.outputs[0].frames;
        if (count == 0) {
            continue;
        }
        simulation.misplaced_count +=
            (samples[0] != position || samples[count - 1] != position + count - 1) * count;
        assert_true(position < simulation.retune_position ||
                    get_sampling_time(samples[0]) >= retune_time);
        assert_true(position >= simulation.retune_position ||
                    get_sampling_time(samples[count - 1]) < retune_time);
        if (live.timeline.position <= position) {
            const int64_t error_ns = saw_get_timeline_time(live.timeline, position) -
                                     get_utc_ns(get_sampling_time(samples[0]));
            simulation.max_time_error =
                fmax(simulation.max_time_error, fabs(1e-9 * (double)error_ns));
        }
    }
    saw_destroy_radio(&radio);
    g_rand_free(simulation.random);
}

// The durations of the transfers are those of an RTL-SDR at 2.4 MS/s and an Airspy at 10 MS/s.
static const scenario rtl_sdr = {
    .rate = 9375, .seconds = 60, .transfer_frames = 512, .mean_jitter = 2e-4};
static const scenario airspy = {
    .rate = 19531.25, .seconds = 60, .transfer_frames = 128, .mean_jitter = 2e-4};

static void assert_no_gaps(scenario parameters) {
    for (guint32 seed = 0; seed < SEED_COUNT; seed++) {
        run_scenario(parameters, seed);
        assert_int_equal(simulation.gap_count, 0);
        assert_int_equal(simulation.misplaced_count, 0);
        assert_true(simulation.max_time_error < 0.05);
    }
}

static void assert_exact_gaps(scenario parameters, bool are_estimated) {
    for (guint32 seed = 0; seed < SEED_COUNT; seed++) {
        run_scenario(parameters, seed);
        assert_true(simulation.loss_count > 2);
        assert_int_equal(simulation.gap_count, simulation.loss_count);
        assert_int_equal(simulation.gap_frame_count, simulation.lost_count);
        assert_int_equal(simulation.estimated_gap_count, are_estimated * simulation.loss_count);
        assert_int_equal(simulation.misplaced_count, 0);
    }
}

static void test_crystal_error_for_a_week_causes_no_gap_and_utc_holds(G_GNUC_UNUSED void **state) {
    for (int sign = -1; sign <= 1; sign += 2) {
        run_scenario((scenario){.rate = 64,
                                .seconds = 7 * 86400,
                                .crystal_ppm = sign * 100,
                                .transfer_frames = 32,
                                .mean_jitter = 1e-3,
                                .delay_period = 600,
                                .max_delay = 2,
                                .timestamp_scale = 2},
                     1);
        assert_int_equal(simulation.gap_count, 0);
        assert_true(simulation.max_time_error < 0.05);
        assert_in_range(simulation.time_label_count, 1200, 2500); // 60 s of drift
    }
}

static void test_labels_follow_a_step_of_the_host_clock(G_GNUC_UNUSED void **state) {
    scenario parameters = rtl_sdr;
    parameters.utc_step_time = 30;
    parameters.utc_step = -3600;
    assert_no_gaps(parameters);
    assert_int_equal(simulation.time_label_count, 2);
}

static void test_delays_on_a_loaded_host_are_not_losses(G_GNUC_UNUSED void **state) {
    for (scenario *parameters = (scenario[]){rtl_sdr, airspy, {0}}; parameters->rate;
         parameters++) {
        parameters->mean_jitter = 4e-3;
        parameters->delay_period = 3;
        parameters->max_delay = 1.5;
        parameters->crystal_ppm = -100;
        assert_no_gaps(*parameters);
    }
}

static void test_backlog_on_a_slow_network_is_not_a_loss(G_GNUC_UNUSED void **state) {
    scenario parameters = rtl_sdr;
    parameters.is_network = true;
    parameters.fragment_count = 8;
    parameters.mean_jitter = 10e-3;
    parameters.link_slowdown = 0.2;
    parameters.slow_time = 25;
    assert_no_gaps(parameters);
}

static void test_false_timestamps_are_not_losses(G_GNUC_UNUSED void **state) {
    scenario byte_counting = rtl_sdr, jittering = airspy, stepping = airspy;
    byte_counting.timestamp_scale = 2;
    assert_no_gaps(byte_counting);
    byte_counting.is_network = true;
    byte_counting.fragment_count = 16;
    assert_no_gaps(byte_counting);
    jittering.timestamp_scale = stepping.timestamp_scale = 1;
    jittering.timestamp_jitter = 8;
    assert_no_gaps(jittering);
    stepping.timestamp_step_period = 20;
    assert_no_gaps(stepping);
}

static void test_losses_have_their_exact_length_and_position(G_GNUC_UNUSED void **state) {
    for (scenario *parameters = (scenario[]){rtl_sdr, airspy, {0}}; parameters->rate;
         parameters++) {
        parameters->loss_period = 4;
        parameters->max_lost_transfers = 20;
        parameters->crystal_ppm = 100;
        assert_exact_gaps(*parameters, true);
        parameters->reports_losses = true;
        assert_exact_gaps(*parameters, true);
        parameters->timestamp_scale = 2;
        assert_exact_gaps(*parameters, false);
        parameters->timestamp_scale = 1;
        parameters->reports_losses = false;
        assert_exact_gaps(*parameters, false);
    }
}

static void test_loss_behind_a_network_is_found(G_GNUC_UNUSED void **state) {
    scenario parameters = rtl_sdr;
    parameters.is_network = true;
    parameters.fragment_count = 8;
    parameters.loss_period = 8;
    parameters.max_lost_transfers = 10;
    parameters.timestamp_scale = 2;
    assert_exact_gaps(parameters, true);
    parameters.loss_period = 1;
    assert_exact_gaps(parameters, true);
}

// As with a Pluto whose rate exceeds what USB carries.
static void test_continual_silent_losses_are_counted(G_GNUC_UNUSED void **state) {
    for (double *period = (double[]){0.01, 0.05, 0.3, 0}; *period; period++) {
        scenario parameters = airspy;
        parameters.loss_period = *period;
        parameters.max_lost_transfers = 2;
        run_scenario(parameters, 1);
        assert_int_equal(simulation.gap_frame_count, simulation.lost_count);
        assert_true(simulation.max_time_error < 0.05);
    }
}

// run_scenario checks the samples on both sides of each retune.
static void test_retunes_discard_only_the_uncertain_samples(G_GNUC_UNUSED void **state) {
    scenario parameters = rtl_sdr;
    parameters.retune_period = 2;
    parameters.delay_period = 3;
    parameters.max_delay = 0.5;
    for (guint32 seed = 0; seed < SEED_COUNT; seed++) {
        run_scenario(parameters, seed);
        assert_true(simulation.gap_count > 5);
        assert_true((double)simulation.gap_frame_count <
                    0.15 * parameters.rate * (double)simulation.gap_count);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_crystal_error_for_a_week_causes_no_gap_and_utc_holds),
        cmocka_unit_test(test_labels_follow_a_step_of_the_host_clock),
        cmocka_unit_test(test_delays_on_a_loaded_host_are_not_losses),
        cmocka_unit_test(test_backlog_on_a_slow_network_is_not_a_loss),
        cmocka_unit_test(test_false_timestamps_are_not_losses),
        cmocka_unit_test(test_losses_have_their_exact_length_and_position),
        cmocka_unit_test(test_loss_behind_a_network_is_found),
        cmocka_unit_test(test_continual_silent_losses_are_counted),
        cmocka_unit_test(test_retunes_discard_only_the_uncertain_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
