// What the engine guarantees to blocks, and what it rejects: ports, shapes, metadata and counts.
#include "tests/support/testing.h"

#include <bandsaw/composite.h>
#include <bandsaw/metadata.h>
#include <bandsaw/sink.h>
#include <bandsaw/source.h>

enum { FRAME_COUNT = 5000, GAP_START = 1000, GAP_FRAMES = 300, MAX_PORTS = 70 };

static saw_graph *create_graph(const saw_block *blocks, size_t count) {
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu", .threads = 3, .batch = 333});
    for (size_t i = 0; i < count; i++) {
        saw_graph_register(graph, &blocks[i]);
        saw_graph_add(graph, blocks[i].type, blocks[i].type);
    }
    return graph;
}

static int do_nothing(G_GNUC_UNUSED void *state, G_GNUC_UNUSED saw_io *io) {
    return 0;
}

// Ports -------------------------------------------------------------------------------------------

// Output p of a source has the constant value p + 1.
static int configure_source(void *state, saw_setup *setup) {
    *(size_t *)state = setup->output_count;
    for (size_t port = 0; port < setup->output_count; port++) {
        setup->outputs[port].type = SAW_F32;
        setup->outputs[port].rate = 1000;
        setup->outputs[port].frames = FRAME_COUNT;
        setup->outputs[port].time_ns = 0;
    }
    setup->stateless = true;
    return 0;
}

static int write_constants(void *state, saw_io *io) {
    for (size_t port = 0; port < *(const size_t *)state; port++) {
        for (size_t i = 0; i < io->outputs[port].frames; i++) {
            ((float *)io->outputs[port].data)[i] = (float)port + 1;
        }
    }
    return 0;
}

static int post_gap(G_GNUC_UNUSED void *state, const saw_setup *setup) {
    saw_post_gap(setup->node, GAP_START, GAP_FRAMES, false);
    return 0;
}

static int post_retune(G_GNUC_UNUSED void *state, const saw_setup *setup) {
    saw_post_retune(setup->node, GAP_START, 500);
    return 0;
}

#define SOURCE(name, ...)                                                                          \
    {                                                                                              \
        .type = (name), .help = "", .outputs = {"out"}, .state_size = sizeof(size_t),              \
        .variadic_outputs = true, .configure = configure_source, .work = write_constants,          \
        __VA_ARGS__                                                                                \
    }

typedef struct port_record {
    uint64_t frame_count, lost_count, label_position;
    double sum, frequency_offset;
} port_record;
static port_record records[MAX_PORTS];

static int count_inputs(void *state, saw_setup *setup) {
    *(size_t *)state = setup->input_count;
    memset(records, 0, sizeof records);
    return 0;
}

static int record_inputs(void *state, saw_io *io) {
    for (size_t port = 0; port < *(const size_t *)state; port++) {
        const saw_segment_list segments = saw_get_segments(io, port);
        port_record *record = &records[port];
        for (const saw_segment *s = segments.items; s < segments.items + segments.count; s++) {
            record->frame_count += s->frames;
            record->lost_count += s->is_lost ? s->frames : 0;
            record->label_position = s->starts_at_label ? s->position : record->label_position;
            record->frequency_offset = s->frequency_offset;
            for (size_t i = 0; i < s->frames; i++) {
                record->sum += ((const float *)io->inputs[port].data)[s->offset + i];
            }
        }
    }
    return 0;
}

#define RECORDER                                                                                   \
    {                                                                                              \
        .type = "recorder", .help = "", .inputs = {"in"}, .state_size = sizeof(size_t),            \
        .variadic_inputs = true, .configure = count_inputs, .work = record_inputs                  \
    }

static int add_inputs(G_GNUC_UNUSED void *state, saw_io *io) {
    const float *a = io->inputs[0].data, *b = io->inputs[1].data;
    for (size_t i = 0; i < io->steps; i++) {
        ((float *)io->outputs[0].data)[i] = a[i] + b[i];
    }
    return 0;
}

#define ADDER                                                                                      \
    { "adder", "", {"a", "b"}, {"out"}, .work = add_inputs }

static void test_every_variadic_port_has_its_samples_gaps_and_end(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {SOURCE("source", .start = post_gap), RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    for (int port = 0; port < MAX_PORTS; port++) {
        g_autofree char *chain =
            g_strdup_printf("source.out%d -> recorder.in%d", port, MAX_PORTS - 1 - port);
        saw_graph_connect(graph, chain);
    }
    saw_graph_start(graph);
    assert_int_equal(saw_graph_wait(graph, TIMEOUT_MS), SAW_OK);
    for (int port = 0; port < MAX_PORTS; port++) {
        assert_int_equal(records[port].frame_count, FRAME_COUNT);
        assert_int_equal(records[port].lost_count, GAP_FRAMES);
        assert_int_equal(records[port].sum, (MAX_PORTS - port) * (FRAME_COUNT - GAP_FRAMES));
    }
    assert_int_equal(get_statistic(graph, "samples_lost"), MAX_PORTS * GAP_FRAMES);
    saw_graph_free(graph);
}

static void test_a_sink_has_separate_events_for_each_input(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {SOURCE("clean"), SOURCE("lossy", .start = post_gap),
                                SOURCE("retuned", .start = post_retune), RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_connect(graph, "clean -> recorder");
    saw_graph_connect(graph, "lossy -> recorder");
    saw_graph_connect(graph, "retuned -> recorder");
    assert_int_equal(saw_graph_run(graph), SAW_OK);
    for (int port = 0; port < 3; port++) {
        assert_int_equal(records[port].lost_count, port == 1 ? GAP_FRAMES : 0);
        assert_int_equal(records[port].frequency_offset, port == 2 ? 500 : 0);
    }
    saw_graph_free(graph);
}

static void run_adder(const saw_block *other, const char *other_port) {
    const saw_block blocks[] = {SOURCE("clean"), *other, ADDER, RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    const bool is_first = *other_port == 'a';
    saw_graph_connect(graph, is_first ? "other -> adder.a" : "clean -> adder.a");
    saw_graph_connect(graph, is_first ? "clean -> adder.b" : "other -> adder.b");
    saw_graph_connect(graph, "adder -> recorder");
    assert_int_equal(saw_graph_run(graph), SAW_OK);
    saw_graph_free(graph);
}

static void test_an_event_on_either_input_reaches_the_output(G_GNUC_UNUSED void **state) {
    const saw_block lossy = SOURCE("other", .start = post_gap),
                    retuned = SOURCE("other", .start = post_retune);
    for (const char *port = "ab"; *port; port++) {
        run_adder(&lossy, port);
        assert_int_equal(records[0].lost_count, GAP_FRAMES);
        run_adder(&retuned, port);
        assert_int_equal(records[0].label_position, GAP_START);
        assert_int_equal(records[0].frequency_offset, *port == 'a' ? 500 : 0);
    }
}

static int configure_slow_branch(G_GNUC_UNUSED void *state, saw_setup *setup) {
    setup->consume = setup->produce = FRAME_COUNT;
    return 0;
}

static void test_outputs_rejoin_after_a_branch_with_a_long_step(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {
        SOURCE("source"),
        {"slow", "", {"in"}, {"out"}, .configure = configure_slow_branch, .work = do_nothing},
        ADDER,
        RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_connect(graph, "source.out0 -> slow -> adder -> recorder");
    saw_graph_connect(graph, "source.out1 -> adder.b");
    assert_int_equal(saw_graph_run(graph), SAW_OK);
    assert_int_equal(records[0].frame_count, FRAME_COUNT);
    saw_graph_free(graph);
}

static int configure_late_source(void *state, saw_setup *setup) {
    configure_source(state, setup);
    setup->outputs[0].time_ns = 3600000000000;
    return 0;
}

static void store_line(void *context, G_GNUC_UNUSED saw_log_level level, const char *line) {
    g_string_append(context, line);
}

static void test_inputs_with_different_start_times_cause_a_warning(G_GNUC_UNUSED void **state) {
    saw_block blocks[] = {SOURCE("early"), SOURCE("late"), RECORDER};
    blocks[1].configure = configure_late_source;
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    g_autoptr(GString) log = g_string_new(NULL);
    saw_graph_set_log_handler(graph, store_line, log);
    saw_graph_connect(graph, "early -> recorder");
    saw_graph_connect(graph, "late -> recorder");
    assert_int_equal(saw_graph_plan(graph), SAW_OK);
    assert_non_null(strstr(log->str, "late starts 3600 s after early"));
    saw_graph_free(graph);
}

static void test_invalid_connections_are_rejected(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {SOURCE("source"), RECORDER};
    const char *const cases[][2] = {{"source -> recorder.in1", "in0"},
                                    {"source.out1 -> recorder", "out0"},
                                    {"source -> recorder.in99999", "in99999"},
                                    {"source -> recorder.in-1", "in-1"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
        saw_graph_connect(graph, cases[i][0]);
        assert_int_equal(saw_graph_run(graph), SAW_REFUSED);
        assert_error(graph, cases[i][1]);
    }
}

static void test_inputs_of_different_rates_are_rejected(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {SOURCE("source"), ADDER, RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_add(graph, "fast", "signal_source");
    saw_graph_set(graph, "fast", "rate", "2k");
    saw_graph_connect(graph, "source -> adder -> recorder");
    saw_graph_connect(graph, "fast -> adder.b");
    assert_int_equal(saw_graph_run(graph), SAW_REFUSED);
    assert_error(graph, "source has 1k and fast has 2k");
}

// Shapes and metadata -----------------------------------------------------------------------------

static const saw_metadata_key keys[] = {{"constant", sizeof(int), 0},
                                        {"rate", sizeof(int), SAW_DEPENDS_ON_RATE},
                                        {"shape", sizeof(int), SAW_DEPENDS_ON_SHAPE},
                                        {"frequencies", sizeof(int), SAW_DEPENDS_ON_FREQUENCIES}};

static int configure_array(void *state, saw_setup *setup) {
    configure_source(state, setup);
    saw_set_shape(setup->outputs, (saw_axis[]){{SAW_AXIS_INPUT, 2}, {SAW_AXIS_CHANNEL, 3}}, 2);
    for (int i = 0; i < (int)G_N_ELEMENTS(keys); i++) {
        saw_set_metadata(setup->node, setup->outputs, &keys[i], &i);
    }
    return 0;
}

typedef enum modification {
    NONE,
    DECIMATE,
    TRANSPOSE,
    TRANSPOSE_AND_SET,
    NARROW,
    SHIFT,
    ZERO_WIDTH,
    HUGE_WIDTH,
    WRONG_AXES,
    FIVE_AXES,
    INPUT_WIDTH,
    ZERO_STEP,
    WRONG_STAGE,
} modification;
static modification current_modification;

static int modify_stream(G_GNUC_UNUSED void *state, saw_setup *setup) {
    static const saw_axis axes[5] = {
        {SAW_AXIS_CHANNEL, 3}, {SAW_AXIS_INPUT, 2}, {0, 1}, {0, 1}, {0, 1}};
    saw_stream *output = setup->outputs;
    switch (current_modification) {
    case DECIMATE:
    case ZERO_STEP:
        setup->consume = current_modification == DECIMATE ? 2 : 0;
        break;
    case TRANSPOSE_AND_SET:
        saw_set_metadata(setup->node, output, &keys[2], &(int){2});
        G_GNUC_FALLTHROUGH;
    case TRANSPOSE:
    case FIVE_AXES:
    case WRONG_AXES:
        saw_set_shape(output, axes, current_modification == FIVE_AXES ? 5 : 2);
        output->width += current_modification == WRONG_AXES;
        break;
    case NARROW:
    case ZERO_WIDTH:
    case HUGE_WIDTH:
        output->width = current_modification == NARROW       ? 4
                        : current_modification == HUGE_WIDTH ? SIZE_MAX
                                                             : 0;
        break;
    case SHIFT:
        output->centre += 1;
        break;
    case INPUT_WIDTH:
        setup->inputs[0].width = 7;
        break;
    case WRONG_STAGE:
        return saw_add_stage(setup->node, (saw_stage){SAW_ROLE_KEEP, .size = 6, .count = 2});
    case NONE:
        break;
    }
    return 0;
}

static saw_graph *plan_modification(modification kind) {
    static const saw_block blocks[] = {
        {"array", "", .outputs = {"out"}, .state_size = sizeof(size_t),
         .configure = configure_array, .work = do_nothing},
        {"modifier", "", {"in"}, {"out"}, .configure = modify_stream, .work = do_nothing},
        RECORDER};
    current_modification = kind;
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_connect(graph, "array -> modifier -> recorder");
    saw_graph_plan(graph);
    return graph;
}

static void test_metadata_is_dropped_when_its_dependency_changes(G_GNUC_UNUSED void **state) {
    const int dropped_keys[] = {
        [NONE] = -1,  [DECIMATE] = 1, [TRANSPOSE] = 2, [TRANSPOSE_AND_SET] = -1,
        [NARROW] = 2, [SHIFT] = 3};
    for (modification kind = NONE; kind <= SHIFT; kind++) {
        saw_graph *graph = plan_modification(kind);
        const saw_stream *stream = saw_graph_stream(graph, "recorder");
        assert_non_null(stream);
        for (int i = 0; i < (int)G_N_ELEMENTS(keys); i++) {
            const int *value = saw_get_metadata(stream, &keys[i]);
            assert_int_equal(value ? *value : -1, i == dropped_keys[kind] ? -1 : i);
            assert_non_null(saw_get_metadata(saw_graph_stream(graph, "array"), &keys[i]));
        }
        assert_null(saw_get_metadata(stream, &(saw_metadata_key){"constant", sizeof(double)}));
        assert_int_equal(stream->axis_count, kind == NARROW ? 1 : 2);
        assert_int_equal(stream->width, kind == NARROW ? 4 : 6);
        assert_int_equal(saw_find_axis(stream, SAW_AXIS_CHANNEL) != NULL, kind != NARROW);
        saw_graph_free(graph);
    }
}

static void test_invalid_declarations_are_rejected(G_GNUC_UNUSED void **state) {
    const char *const messages[] = {[ZERO_WIDTH] = "0 samples",          [HUGE_WIDTH] = "16777216",
                                    [WRONG_AXES] = "width of 7",         [FIVE_AXES] = "5 axes",
                                    [INPUT_WIDTH] = "from 6 to 7",       [ZERO_STEP] = "step of 0",
                                    [WRONG_STAGE] = "2 samples per step"};
    for (modification kind = ZERO_WIDTH; kind <= WRONG_STAGE; kind++) {
        saw_graph *graph = plan_modification(kind);
        assert_int_equal(saw_graph_plan(graph), SAW_REFUSED);
        assert_error(graph, messages[kind]);
    }
}

// Faulty blocks -----------------------------------------------------------------------------------

static int configure_composite(G_GNUC_UNUSED void *state, saw_setup *setup) {
    return saw_add_part(setup->node, "convert") ? 0 : -1;
}

static int configure_stateful_source(void *state, saw_setup *setup) {
    configure_source(state, setup);
    setup->stateless = false;
    return 0;
}

static int configure_partial_step(void *state, saw_setup *setup) {
    setup->produce = FRAME_COUNT - 1;
    return configure_source(state, setup);
}

static void test_stateless_source_needs_whole_steps(G_GNUC_UNUSED void **state) {
    saw_block blocks[] = {SOURCE("source"), RECORDER};
    blocks[0].configure = configure_partial_step;
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_connect(graph, "source -> recorder");
    assert_int_equal(saw_graph_run(graph), SAW_REFUSED);
    assert_error(graph, "step of 4999");
}

static int overstate_frames(G_GNUC_UNUSED void *state, saw_io *io) {
    io->outputs[0].frames++;
    return 0;
}

static void test_faulty_sources_fail_with_a_message(G_GNUC_UNUSED void **state) {
    const saw_block blocks[][2] = {
        {{"source", "", .outputs = {"out"}, .configure = configure_composite}, RECORDER},
        {{"source", "", .outputs = {"out"}, .state_size = sizeof(size_t),
          .configure = configure_stateful_source, .work = overstate_frames},
         RECORDER}};
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++) {
        saw_graph *graph = create_graph(blocks[i], 2);
        saw_graph_connect(graph, "source -> recorder");
        assert_int_equal(saw_graph_run(graph), i ? SAW_FAILED : SAW_REFUSED);
        assert_error(graph, i ? "334 frames for a span of 333" : "can have parts");
    }
}

static void test_reserved_types_cannot_be_replaced(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {{"stages", ""}, {"tiles", ""}};
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++) {
        assert_error(create_graph(&blocks[i], 1), "already");
    }
}

// A service's thread may request the statistics as soon as its start() has created it.
static int read_statistics(G_GNUC_UNUSED void *state, const saw_setup *setup) {
    return (int)get_statistic(saw_graph_of(setup->node), "samples_in");
}

static void test_statistics_are_available_during_the_start(G_GNUC_UNUSED void **state) {
    const saw_block blocks[] = {SOURCE("source", .start = read_statistics), RECORDER};
    saw_graph *graph = create_graph(blocks, G_N_ELEMENTS(blocks));
    saw_graph_connect(graph, "source -> recorder");
    assert_int_equal(saw_graph_run(graph), SAW_OK);
    saw_graph_free(graph);
}

// Times -------------------------------------------------------------------------------------------

static void test_times_have_units(G_GNUC_UNUSED void **state) {
    const struct {
        const char *text;
        double seconds;
    } times[] = {{"2.5", 2.5},     {"1e-3", 1e-3},   {"90s", 90},
                 {"250 ms", 0.25}, {"20us", 20e-6},  {"20\u00b5s", 20e-6},
                 {"5min", 300},    {" 1.5h ", 5400}, {"0.7ms", 0.7e-3}};
    const char *const invalid_texts[] = {"5m", "5M", "1k",  "3Hz",   "2sps",
                                         "s",  "",   "1ss", "1e999", "inf"};
    double seconds;
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
        assert_true(saw_parse_seconds(times[i].text, &seconds));
        assert_true(seconds == times[i].seconds);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(invalid_texts); i++) {
        assert_false(saw_parse_seconds(invalid_texts[i], &seconds));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_variadic_port_has_its_samples_gaps_and_end),
        cmocka_unit_test(test_a_sink_has_separate_events_for_each_input),
        cmocka_unit_test(test_an_event_on_either_input_reaches_the_output),
        cmocka_unit_test(test_outputs_rejoin_after_a_branch_with_a_long_step),
        cmocka_unit_test(test_inputs_with_different_start_times_cause_a_warning),
        cmocka_unit_test(test_invalid_connections_are_rejected),
        cmocka_unit_test(test_inputs_of_different_rates_are_rejected),
        cmocka_unit_test(test_metadata_is_dropped_when_its_dependency_changes),
        cmocka_unit_test(test_invalid_declarations_are_rejected),
        cmocka_unit_test(test_faulty_sources_fail_with_a_message),
        cmocka_unit_test(test_stateless_source_needs_whole_steps),
        cmocka_unit_test(test_reserved_types_cannot_be_replaced),
        cmocka_unit_test(test_statistics_are_available_during_the_start),
        cmocka_unit_test(test_times_have_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
