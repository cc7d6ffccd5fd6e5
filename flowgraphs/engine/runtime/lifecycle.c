#include "flowgraphs/engine/runtime/lifecycle.h"

#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/runtime/state.h"

// What is most likely to fail starts first. Radios start late, so that they do not overflow
// meanwhile, and files last, so that a failure leaves them untouched.
typedef enum start_phase { COMPUTE, HOST_SOURCES, SINKS, FILE_SINKS } start_phase;

static start_phase get_start_phase(const saw_node *node) {
    if (saw_is_sink(node)) {
        return node->traits.writes_files ? FILE_SINKS : SINKS;
    }
    return saw_is_source(node) && node->device == SAW_ON_CPU ? HOST_SOURCES : COMPUTE;
}

int saw_start_node(saw_node *node) {
    if (saw_use_device(node) ||
        (node->block->start &&
         saw_check_call(node, node->block->start(node->state, &node->setup)))) {
        return -1;
    }
    node->is_started = true;
    return 0;
}

int saw_start_nodes(saw_graph *graph) {
    for (start_phase phase = COMPUTE; phase <= (graph->is_dry_run ? COMPUTE : FILE_SINKS);
         phase++) {
        SAW_FOR_EACH_NODE(node, graph) {
            if (get_start_phase(node) == phase && saw_start_node(node)) {
                // Typically a wrong address, and no file has been modified yet.
                if (phase == HOST_SOURCES || phase == SINKS) {
                    graph->status = SAW_REFUSED;
                }
                return -1;
            }
        }
    }
    return 0;
}

void saw_stop_node(saw_node *node) {
    if (node->is_started && node->block->stop && saw_use_device(node) == 0) {
        void *state = node->runtime ? node->runtime->block_state : node->state;
        saw_check_call(node, node->block->stop(state, node));
    }
    node->is_started = false;
}

void saw_stop_nodes(saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        saw_stop_node(node);
    }
}
