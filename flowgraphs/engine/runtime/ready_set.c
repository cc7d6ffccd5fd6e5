// Tracks the nodes that may have a task, so that a batch costs the same in a graph of any size. A
// node leaves the set when it has no task, and returns when a neighbour advances.
#include "flowgraphs/engine/runtime/scheduler.h"

#define WORD_BITS 64

static void mark_ready(const saw_node *node) {
    const size_t index = node->runtime->executor_index;
    node->runtime->executor->ready_set[index / WORD_BITS] |= (uint64_t)1 << index % WORD_BITS;
}

void saw_mark_neighbours_ready(const saw_node *node) {
    mark_ready(node);
    for (size_t port = 0; port < node->setup.input_count; port++) {
        mark_ready(node->inputs[port].edge->writer);
    }
    for (size_t port = 0; port < node->setup.output_count; port++) {
        SAW_FOR_EACH_READER(input, node->outputs[port]) {
            mark_ready(input->node);
        }
    }
}

void saw_mark_all_ready(const saw_graph *graph) {
    SAW_FOR_EACH_NODE(node, graph) {
        mark_ready(node);
    }
}

// Searches from the sinks up, so that data is consumed while it is in the cache.
saw_node *saw_find_ready_node(saw_executor *executor, saw_task *task) {
    for (size_t word = executor->nodes->len / WORD_BITS + 1;
         executor->graph->status == SAW_OK && word--;) {
        for (uint64_t remaining = executor->ready_set[word]; remaining;) {
            const int bit = WORD_BITS - 1 - __builtin_clzll(remaining);
            saw_node *node = g_ptr_array_index(executor->nodes, word * WORD_BITS + bit);
            if ((*task = saw_find_task(node)).type) {
                return node;
            }
            remaining ^= (uint64_t)1 << bit;
            if (!node->runtime->policy->has_nonlocal_dependency) {
                executor->ready_set[word] &= ~((uint64_t)1 << bit);
            }
        }
    }
    return NULL;
}
