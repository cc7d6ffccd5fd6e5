// The counters that blocks add to the statistics.
#ifndef BANDSAW_ENGINE_CORE_COUNTERS_H
#define BANDSAW_ENGINE_CORE_COUNTERS_H

#include <stdint.h>

typedef struct saw_counter {
    const char *name;
    uint64_t value;
    struct saw_counter *next;
} saw_counter;

#endif
