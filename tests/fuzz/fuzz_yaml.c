// A flowgraph file and its chains. No block is configured, so nothing that it names is opened.
#include "flowgraphs/engine/plan/plan.h"
#include "tests/fuzz/support.h"

#include <string.h>

// The file as bandsaw prints it, or NULL if it is rejected.
static char *load_and_print(const void *text, size_t size, const char *const *vars) {
    fuzz_write_file("graph.yaml", text, size);
    saw_graph *graph = fuzz_new_graph();
    const bool is_loaded = saw_graph_load(graph, "graph.yaml", vars) == SAW_OK;
    char *printed = saw_graph_yaml(graph);
    REQUIRE(is_loaded == (printed != NULL));
    if (is_loaded) {
        saw_build_graph(graph);
    }
    fuzz_free_graph(graph);
    return printed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const bool uses_input = memmem(data, size, "${input}", strlen("${input}"));
    char *printed =
        load_and_print(data, size, (const char *[]){uses_input ? "input=a\xff" : NULL, NULL});
    if (printed) {
        char *reparsed = load_and_print(printed, strlen(printed), NULL);
        REQUIRE(reparsed && strcmp(reparsed, printed) == 0);
        free(reparsed);
    }
    free(printed);
    return 0;
}
