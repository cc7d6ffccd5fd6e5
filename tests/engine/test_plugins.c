// Plugins load only from the search path, and an invalid one is reported with its path.
#include "tests/support/testing.h"

#include <unistd.h>

static saw_graph *create_probe_graph(const char *search_path) {
    assert_int_equal(setenv("BANDSAW_PLUGIN_PATH", search_path, 1), 0);
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu"});
    saw_graph_add(graph, "middle", "probe");
    return graph;
}

static void test_plugin_loads_from_a_directory_or_a_file(G_GNUC_UNUSED void **state) {
    assert_int_equal(chdir(PLUGINS "/good"), 0);
    const char *const paths[] = {PLUGINS "/good", "probe.so", ":.:" PLUGINS "/good/probe.so:"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        saw_graph *graph = create_probe_graph(paths[i]);
        saw_graph_add(graph, "in", "app_source");
        saw_graph_add(graph, "out", "app_sink");
        saw_graph_connect(graph, "in -> middle -> out");
        const saw_cf32 input[] = {{1, 2}, {3, 4}, {5, 6}};
        saw_cf32 output[4];
        assert_int_equal(saw_graph_push(graph, "in", input, 3), 3);
        saw_graph_finish(graph, "in");
        assert_int_equal(saw_graph_pull(graph, "out", output, 4), 3);
        assert_memory_equal(output, input, sizeof input);
        assert_int_equal(saw_graph_wait(graph, TIMEOUT_MS), SAW_OK);
        saw_graph_free(graph);
    }
}

static void test_working_directory_is_not_searched(G_GNUC_UNUSED void **state) {
    assert_int_equal(chdir(PLUGINS "/good"), 0);
    assert_error(create_probe_graph(""), "no block type 'probe'");
    assert_error(create_probe_graph("::"), "no block type 'probe'");
    assert_error(create_probe_graph(PLUGINS), "no block type 'probe'"); // nor are subdirectories
}

static void test_invalid_plugin_is_rejected_with_its_path(G_GNUC_UNUSED void **state) {
    assert_error(create_probe_graph(PLUGINS "/old_abi"), "probe.so: built for plugin ABI 1");
    assert_error(create_probe_graph(PLUGINS "/old_abi"), "upgrade table in CHANGELOG.md");
    assert_error(create_probe_graph(PLUGINS "/no_entry"), "probe.so: not a bandsaw plugin");
    assert_error(create_probe_graph(PLUGINS "/duplicate_type"),
                 "probe.so: there is a block type 'fft'");
    assert_error(create_probe_graph(PLUGINS "/cmake_install.cmake"), "cannot load a plugin");
    assert_error(create_probe_graph(PLUGINS "/absent"), "absent: No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_plugin_loads_from_a_directory_or_a_file),
        cmocka_unit_test(test_working_directory_is_not_searched),
        cmocka_unit_test(test_invalid_plugin_is_rejected_with_its_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
