#include "flowgraphs/engine/core/counters.h"

#include "flowgraphs/engine/core/model.h"

#include <string.h>

void saw_increment_counter(saw_node *node, const char *name, uint64_t amount) {
    if (amount == 0) {
        return;
    }
    pthread_mutex_lock(&node->graph->context_mutex);
    saw_counter **link = &node->counters;
    while (*link && strcmp((*link)->name, name) != 0) {
        link = &(*link)->next;
    }
    if (!*link) {
        *link = saw_alloc(node, 1, sizeof **link);
    }
    if (*link) {
        (*link)->name = name;
        (*link)->value += amount;
    }
    pthread_mutex_unlock(&node->graph->context_mutex);
}
