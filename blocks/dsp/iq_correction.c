// Cancels the image that a receiver's gain and phase imbalance causes, in every column.
#include "blocks/ops/correction.h"

static int configure(void *state, saw_setup *setup) {
    saw_correction *correction = state;
    if (!(setup->inputs[0].type & SAW_COMPLEX)) {
        return saw_fail(setup->node,
                        "iq_correction requires complex samples, but its input is %s; remove it",
                        saw_format_type(setup->inputs[0].type).text);
    }
    correction->corrects_iq = true;
    return saw_configure_correction(correction, setup);
}

static const saw_param params[] = {
    {"dc_removal", SAW_PARAM_BOOL, offsetof(saw_correction, removes_dc),
     "Also subtract the DC offset, which is faster than a separate dc_removal block", "false"},
    {0},
};

static const saw_block block = {
    .type = "iq_correction",
    .help = "Estimates and cancels a receiver's IQ image, in every column",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(saw_correction),
    .runs_on_gpu = true,
    .configure = configure,
    .start = saw_start_correction,
    .work = saw_run_correction,
};
SAW_EXPORT_BLOCKS(&block);
