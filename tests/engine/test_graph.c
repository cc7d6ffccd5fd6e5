// The life cycle of a graph through graph.h: errors, stopping, the caller's threads, and resources.
#include "tests/support/testing.h"

#include <bandsaw/packet.h>
#include <bandsaw/reconfigure.h>
#include <bandsaw/sink.h>
#include <bandsaw/source.h>
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { TAP_COUNT = 3 };

// A sink that counts frames, and fails in the selected callback.
typedef struct counter {
    int failing_callback;
} counter;
enum { NONE, START, WORK, STOP, WORK_WITHOUT_MESSAGE };

static struct {
    _Atomic uint64_t frames;
    atomic_int starts, stops, destroys, gap_onsets;
} totals;

static int fail_if_selected(const counter *self, int callback, saw_node *node) {
    return self->failing_callback == callback ? saw_fail(node, "the disk\nis \033full") : 0;
}

static int start(void *state, const saw_setup *setup) {
    totals.starts += ((counter *)state)->failing_callback != START;
    return fail_if_selected(state, START, setup->node);
}

static int work(void *state, saw_io *io) {
    for (size_t i = 0; i < saw_get_segments(io, 0).count; i++) {
        totals.frames += saw_get_segments(io, 0).items[i].frames;
    }
    return ((counter *)state)->failing_callback == WORK_WITHOUT_MESSAGE
               ? -1
               : fail_if_selected(state, WORK, io->node);
}

static int stop(void *state, saw_node *node) {
    totals.stops++;
    return fail_if_selected(state, STOP, node);
}

static void destroy(void *state) {
    (void)state;
    totals.destroys++;
}

static const saw_block counter_block = {
    .type = "counter",
    .help = "Counts frames",
    .inputs = {"in"},
    .params = (const saw_param[]){{"failing_callback", SAW_PARAM_CHOICE,
                                   offsetof(counter, failing_callback), "",
                                   .choices = "none|start|work|stop|no_message"},
                                  {0}},
    .state_size = sizeof(counter),
    .start = start,
    .work = work,
    .stop = stop,
    .destroy = destroy,
};

static saw_graph *create_filter_graph(const char *source, const char *sink) {
    memset(&totals, 0, sizeof totals);
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu", .threads = 3, .batch = 700});
    saw_graph_register(graph, &counter_block);
    saw_graph_add(graph, "in", source);
    saw_graph_set(graph, "in", "format", "f32");
    saw_graph_add(graph, "sum", "filter");
    saw_graph_set(graph, "sum", "taps", "1,1,1");
    saw_graph_add(graph, "out", sink);
    saw_graph_connect(graph, "in -> sum -> out");
    return graph;
}

static void test_first_error_persists(G_GNUC_UNUSED void **state) {
    saw_graph *graph = create_filter_graph("app_source", "app_sink");
    saw_graph_at(graph, "line %d", 7);
    assert_int_equal(saw_graph_set(graph, "sum", "decimation", "0"), SAW_REFUSED);
    assert_int_equal(saw_graph_add(graph, "other", "no_such_type"), SAW_REFUSED);
    assert_int_equal(saw_graph_run(graph), SAW_REFUSED);
    assert_int_equal(saw_graph_push(graph, "in", &(float){0}, 1), -1);
    assert_null(saw_graph_stream(graph, "in"));
    assert_null(saw_graph_yaml(graph));
    assert_error(graph, "line 7: decimation: 0 is out of range");
}

static void test_calls_in_the_wrong_order_fail(G_GNUC_UNUSED void **state) {
    saw_graph *graph = create_filter_graph("app_source", "app_sink");
    assert_int_equal(saw_graph_plan(graph), SAW_OK);
    assert_int_equal(saw_graph_add(graph, "late", "null_sink"), SAW_REFUSED);
    assert_error(graph, "has been planned");

    graph = create_filter_graph("app_source", "app_sink");
    free(saw_graph_describe(graph));
    assert_int_equal(saw_graph_start(graph), SAW_REFUSED);
    assert_error(graph, "described");

    graph = create_filter_graph("app_source", "app_sink");
    assert_int_equal(saw_graph_pull(graph, "in", &(float){0}, 1), -1);
    assert_error(graph, "no block 'in' that the program pulls from");

    graph = create_filter_graph("app_source", "app_sink");
    saw_graph_finish(graph, "in");
    assert_int_equal(saw_graph_push(graph, "in", &(float){0}, 1), -1);
    assert_error(graph, "after the end");
}

static void test_failure_has_a_message_and_stops_every_block(G_GNUC_UNUSED void **state) {
    const char *const callbacks[] = {"start", "work", "stop", "no_message"};
    for (size_t i = 0; i < sizeof callbacks / sizeof *callbacks; i++) {
        saw_graph *graph = create_filter_graph("signal_source", "counter");
        saw_graph_set(graph, "in", "samples", "100k");
        saw_graph_set(graph, "out", "failing_callback", callbacks[i]);
        saw_graph_add(graph, "other", "counter");
        saw_graph_connect(graph, "in -> other");
        assert_int_equal(saw_graph_run(graph), i ? SAW_FAILED : SAW_REFUSED);
        assert_int_equal(totals.stops, totals.starts);
        assert_error(graph, i < 3 ? "out: the disk is ?full" : "without an error message");
        assert_int_equal(totals.destroys, 2);
    }
}

static void test_stop_at_any_time_flushes_all_input(G_GNUC_UNUSED void **state) {
    for (unsigned microseconds = 0; microseconds < 3000; microseconds += 100) {
        saw_graph *graph = create_filter_graph("signal_source", "counter");
        assert_int_equal(saw_graph_start(graph), SAW_OK);
        assert_int_equal(saw_graph_wait(graph, 0), SAW_RUNNING);
        usleep(microseconds);
        saw_graph_stop(graph);
        assert_int_equal(saw_graph_wait(graph, TIMEOUT_MS), SAW_OK);
        const uint64_t samples = get_statistic(graph, "samples_in");
        assert_int_equal(totals.frames, samples ? samples + TAP_COUNT - 1 : 0);
        saw_graph_free(graph);
    }
}

enum { RAMP_FRAMES = 200000, CHUNK_FRAMES = 333 };

static void *push_ramp(void *graph) {
    for (int64_t next = 0, pushed_count = 0; next < RAMP_FRAMES && pushed_count >= 0;
         next += pushed_count) {
        float chunk[CHUNK_FRAMES];
        for (int64_t i = 0; i < CHUNK_FRAMES; i++) {
            chunk[i] = (float)(next + i);
        }
        pushed_count =
            saw_graph_push(graph, "in", chunk,
                           RAMP_FRAMES - next < CHUNK_FRAMES ? RAMP_FRAMES - next : CHUNK_FRAMES);
    }
    saw_graph_finish(graph, "in");
    saw_graph_wait(graph, TIMEOUT_MS);
    return NULL;
}

// Either thread may start the graph, and both wait for its end.
static void test_one_thread_pushes_while_another_pulls(G_GNUC_UNUSED void **state) {
    saw_graph *graph = create_filter_graph("app_source", "app_sink");
    pthread_t pusher;
    assert_int_equal(pthread_create(&pusher, NULL, push_ramp, graph), 0);
    for (int64_t next = 0; next < RAMP_FRAMES + TAP_COUNT - 1;) {
        float chunk[CHUNK_FRAMES * 2];
        const int64_t frames = saw_graph_pull(graph, "out", chunk, CHUNK_FRAMES * 2);
        assert_true(frames >= 0);
        for (int64_t i = 0; i < frames; i++, next++) {
            int64_t sum = 0;
            for (int64_t index = next; index > next - TAP_COUNT; index--) {
                sum += index > 0 && index < RAMP_FRAMES ? index : 0;
            }
            assert_int_equal(chunk[i], sum);
        }
    }
    assert_int_equal(saw_graph_wait(graph, TIMEOUT_MS), SAW_OK);
    pthread_join(pusher, NULL);
    saw_graph_free(graph);
}

enum { CHANGE_COUNT = 60 };

// Change n sets the only tap of its filter to n + 2, and records the position from which it
// applies.
typedef struct changer {
    saw_graph *graph;
    const char *block;
    uint64_t positions[CHANGE_COUNT];
    atomic_int change_count, rejection_count;
} changer;

static void *change_taps(void *argument) {
    changer *self = argument;
    for (; self->change_count < CHANGE_COUNT; self->change_count++) {
        char taps[16];
        saw_answer answer;
        snprintf(taps, sizeof taps, "%d.0", self->change_count + 2);
        self->rejection_count +=
            saw_graph_change(self->graph, self->block, "taps", taps, &answer) != SAW_OK;
        self->positions[self->change_count] = answer.position;
        free(saw_graph_get(self->graph, self->block, "taps", &answer));
        free(saw_graph_stats(self->graph));
        free(saw_graph_channels(self->graph, 1));
    }
    return NULL;
}

static int get_expected_gain(const changer *self, uint64_t position) {
    int applied_count = 0;
    while (applied_count < CHANGE_COUNT && self->positions[applied_count] <= position) {
        applied_count++;
    }
    return applied_count + 1;
}

static void test_two_threads_change_running_blocks(G_GNUC_UNUSED void **state) {
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu", .threads = 3, .batch = 50});
    changer changers[] = {{graph, "first"}, {graph, "second"}};
    saw_graph_add(graph, "in", "app_source");
    saw_graph_set(graph, "in", "format", "f32");
    saw_graph_add(graph, "out", "app_sink");
    for (size_t i = 0; i < 2; i++) {
        saw_graph_add(graph, changers[i].block, "filter");
        saw_graph_set(graph, changers[i].block, "taps", "1.0");
    }
    saw_graph_connect(graph, "in -> first -> second -> out");
    assert_int_equal(saw_graph_start(graph), SAW_OK);
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, change_taps, &changers[i]), 0);
    }
    float ones[CHUNK_FRAMES], *output = NULL;
    size_t count = 0;
    for (size_t i = 0; i < CHUNK_FRAMES; i++) {
        ones[i] = 1;
    }
    for (bool last = false; !last; count += CHUNK_FRAMES) {
        last = changers[0].change_count + changers[1].change_count == 2 * CHANGE_COUNT;
        assert_non_null(output = reallocarray(output, count + CHUNK_FRAMES, sizeof *output));
        for (int64_t pushed = 0, pulled = 0; pulled < CHUNK_FRAMES;) {
            pushed += saw_graph_push(graph, "in", ones, CHUNK_FRAMES - pushed);
            pulled += saw_graph_pull(graph, "out", output + count + pulled, CHUNK_FRAMES - pulled);
            assert_string_equal(saw_graph_error(graph), "");
        }
    }
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(changers[i].rejection_count, 0);
    }
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(output[i],
                         get_expected_gain(&changers[0], i) * get_expected_gain(&changers[1], i));
    }
    free(output);
    saw_graph_free(graph);
}

// A live source of zeros that implements change().
typedef struct radio {
    double freq;
    saw_node *node;
    uint64_t position;
} radio;

static int configure_radio(void *state, saw_setup *setup) {
    ((radio *)state)->node = setup->node;
    setup->outputs[0].rate = 4000;
    setup->outputs[0].pacing = SAW_PACING_LIVE;
    setup->blocking = true;
    return 0;
}

static int read_zeros(void *state, saw_io *io) {
    const saw_span *span = &io->outputs[0];
    memset(span->data, 0, span->frames * sizeof(saw_cf32));
    ((radio *)state)->position = span->position + span->frames;
    return usleep(100);
}

static int change_frequency(void *state, saw_change_request *request) {
    radio *self = state;
    self->freq = ((const radio *)request->new_state)->freq;
    request->position = self->position;
    saw_post_retune(self->node, self->position, self->freq);
    return 0;
}

static const saw_block radio_block = {
    .type = "radio",
    .help = "Outputs zeros",
    .outputs = {"out"},
    .params =
        (const saw_param[]){{"freq", SAW_PARAM_NUMBER, offsetof(radio, freq), "", .live = true},
                            {0}},
    .state_size = sizeof(radio),
    .configure = configure_radio,
    .work = read_zeros,
    .change = change_frequency,
};

// Each selection is in the band only after the retune before it.
static void *scan_until_rejected(void *argument) {
    changer *self = argument;
    for (saw_answer answer = {0}; !*answer.refusal; self->change_count++) {
        char freq[16], select[16];
        snprintf(freq, sizeof freq, "%dM", self->change_count);
        snprintf(select, sizeof select, "%d.00%dM", self->change_count, self->change_count % 2);
        if (saw_graph_change(self->graph, "in", "freq", freq, &answer) == SAW_OK) {
            saw_graph_change(self->graph, "split", "select", select, &answer);
        }
        self->rejection_count += *answer.refusal && !strstr(answer.refusal, "the stream has ended");
    }
    return NULL;
}

static void test_stop_during_changes(G_GNUC_UNUSED void **state) {
    for (int changes = 1; changes < 12; changes++) {
        changer scanner = {saw_graph_new(&(saw_options){.device = "cpu", .threads = 3})};
        saw_graph *graph = scanner.graph;
        saw_graph_register(graph, &radio_block);
        saw_graph_add(graph, "in", "radio");
        saw_graph_add(graph, "split", "channelizer");
        saw_graph_set(graph, "split", "channels", "4");
        saw_graph_set(graph, "split", "select", "0");
        saw_graph_add(graph, "out", "null_sink");
        saw_graph_connect(graph, "in -> split -> out");
        assert_int_equal(saw_graph_start(graph), SAW_OK);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, scan_until_rejected, &scanner), 0);
        while (scanner.change_count < changes && !scanner.rejection_count) {
            usleep(100);
        }
        saw_graph_stop(graph);
        assert_int_equal(saw_graph_wait(graph, TIMEOUT_MS), SAW_OK);
        pthread_join(thread, NULL);
        assert_int_equal(scanner.rejection_count, 0);
        saw_graph_free(graph);
    }
}

// One gap, posted in parts, as by a radio whose ring stays full.
static int post_adjacent_gaps(void *state, const saw_setup *setup) {
    (void)state;
    for (uint64_t position = 100; position < 200; position += 10) {
        saw_post_gap(setup->node, position, 10, false);
    }
    return 0;
}

static int configure_packet_output(void *state, saw_setup *setup) {
    (void)state;
    setup->outputs[0].type = SAW_PACKETS;
    saw_set_packet_limits(setup->node, 0, sizeof(saw_packet));
    return 0;
}

static int count_gap_onsets(void *state, saw_io *io) {
    (void)state;
    for (size_t i = 0; i < saw_get_segments(io, 0).count; i++) {
        totals.gap_onsets += saw_get_segments(io, 0).items[i].starts_at_gap_onset;
    }
    return 0;
}

static int configure_recording(void *state, saw_setup *setup) {
    (void)state;
    setup->outputs[0].rate = 1000;
    setup->outputs[0].frames = 1000;
    setup->stateless = true;
    return 0;
}

static int do_nothing(void *state, saw_io *io) {
    (void)state, (void)io;
    return 0;
}

static void test_adjacent_gaps_have_one_onset(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {
        {"recording", "", .outputs = {"out"}, .configure = configure_recording,
         .start = post_adjacent_gaps, .work = do_nothing},
        {"onsets",
         "",
         {"in"},
         {"out"},
         .configure = configure_packet_output,
         .work = count_gap_onsets},
        {"packets", "", {"in"}, .accepts_packets = true, .work = do_nothing},
    };
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu"});
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        saw_graph_register(graph, &blocks[i]);
        saw_graph_add(graph, blocks[i].type, blocks[i].type);
    }
    saw_graph_connect(graph, "recording -> onsets -> packets");
    assert_int_equal(saw_graph_run(graph), SAW_OK);
    assert_int_equal(totals.gap_onsets, 1);
    saw_graph_free(graph);
}

static int count_descriptors_and_rings(void) {
    int count = 0;
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    while (descriptors && readdir(descriptors)) {
        count++;
    }
    for (char line[1024]; maps && fgets(line, sizeof line, maps);) {
        count += strstr(line, "bandsaw ring") != NULL;
    }
    assert_true(descriptors && closedir(descriptors) == 0 && maps && fclose(maps) == 0);
    return count;
}

static void test_freeing_a_running_graph_releases_everything(G_GNUC_UNUSED void **state) {
    const int before = count_descriptors_and_rings();
    const char *const sinks[] = {"counter", "app_sink"};
    for (size_t i = 0; i < 2; i++) {
        saw_graph *graph = create_filter_graph("signal_source", sinks[i]);
        assert_int_equal(saw_graph_start(graph), SAW_OK);
        assert_true(count_descriptors_and_rings() > before + 2);
        saw_graph_free(graph);
        assert_int_equal(count_descriptors_and_rings(), before);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_first_error_persists),
        cmocka_unit_test(test_calls_in_the_wrong_order_fail),
        cmocka_unit_test(test_failure_has_a_message_and_stops_every_block),
        cmocka_unit_test(test_stop_at_any_time_flushes_all_input),
        cmocka_unit_test(test_one_thread_pushes_while_another_pulls),
        cmocka_unit_test(test_two_threads_change_running_blocks),
        cmocka_unit_test(test_stop_during_changes),
        cmocka_unit_test(test_adjacent_gaps_have_one_onset),
        cmocka_unit_test(test_freeing_a_running_graph_releases_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
