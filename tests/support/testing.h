// Helpers of the cmocka programs.
#ifndef BANDSAW_TESTS_SUPPORT_TESTING_H
#define BANDSAW_TESTS_SUPPORT_TESTING_H

#include <bandsaw/graph.h>

#include <glib.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { TIMEOUT_MS = 120000 }; // only a failing test waits this long

// Returns a count from the statistics.
static inline uint64_t get_statistic(saw_graph *graph, const char *name) {
    char *text = saw_graph_stats(graph);
    json_t *stats = json_loads(text, 0, NULL);
    const json_t *value = json_object_get(stats, name);
    assert_true(json_is_integer(value));
    const uint64_t count = (uint64_t)json_integer_value(value);
    json_decref(stats);
    free(text);
    return count;
}

// Frees the graph.
static inline void assert_error(saw_graph *graph, const char *expected_text) {
    if (!strstr(saw_graph_error(graph), expected_text)) {
        fail_msg("\"%s\" lacks \"%s\"", saw_graph_error(graph), expected_text);
    }
    saw_graph_free(graph);
}

#endif
