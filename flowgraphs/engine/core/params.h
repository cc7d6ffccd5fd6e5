// Validates values against a block's parameter table, and stores them in its state.
#ifndef BANDSAW_ENGINE_CORE_PARAMS_H
#define BANDSAW_ENGINE_CORE_PARAMS_H

#include "flowgraphs/engine/core/model.h"

// Validates `setting`, and appends a copy of it to the list `settings`.
int saw_add_setting(saw_graph *graph, const saw_block *block, saw_setting **settings,
                    saw_setting setting);
// Allocates the node's state, with its settings and the defaults.
int saw_apply_settings(saw_node *node);
// Returns NULL if `block` has no parameter `name`.
const saw_param *saw_find_param(const saw_block *block, const char *name);
// Parses auto, cpu, cuda or cuda:N.
bool saw_parse_device(const char *text, int *device);

#endif
