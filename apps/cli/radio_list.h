#ifndef BANDSAW_APPS_CLI_RADIO_LIST_H
#define BANDSAW_APPS_CLI_RADIO_LIST_H

#include "apps/cli/command.h"

// Runs the empty `graph` to describe the SoapySDR radios that match `arguments`. Returns NULL with
// the graph's error set if there is none.
json_t *saw_list_radios(saw_graph *graph, const char *arguments);
void saw_print_radios(const json_t *radios);

#endif
