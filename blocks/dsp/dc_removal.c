// Subtracts a receiver's DC offset from every column.
#include "blocks/ops/correction.h"

#include <bandsaw/composite.h>

// The estimator processes complex samples.
static int expand_for_real_input(saw_node *node) {
    if (saw_set_part_param(saw_add_part(node, "convert"), "format", "cf32") ||
        !saw_add_part(node, "dc_removal")) {
        return -1;
    }
    return saw_set_part_param(saw_add_part(node, "convert"), "real", "true");
}

static int configure(void *state, saw_setup *setup) {
    saw_correction *correction = state;
    if (!(setup->inputs[0].type & SAW_COMPLEX)) {
        return expand_for_real_input(setup->node);
    }
    correction->removes_dc = true;
    return saw_configure_correction(correction, setup);
}

static const saw_block block = {
    .type = "dc_removal",
    .help = "Estimates and subtracts a receiver's DC offset, in every column",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(saw_correction),
    .runs_on_gpu = true,
    .configure = configure,
    .start = saw_start_correction,
    .work = saw_run_correction,
};
SAW_EXPORT_BLOCKS(&block);
