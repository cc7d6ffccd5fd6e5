// Changes the sample type and the gain. The stage runner performs the type conversion.
#include "blocks/ops/standard_stages.h"

#include <float.h>

typedef struct convert {
    saw_type format;
    double scale;
    bool real;
} convert;

static int configure(void *state, saw_setup *setup) {
    const convert *self = state;
    const saw_stream *input = &setup->inputs[0];
    const saw_type float_type = self->real ? SAW_F32 : saw_float_type(input->type);
    const saw_type format = self->format ? self->format : float_type;
    if (float_type & ~format & SAW_COMPLEX) {
        return saw_fail_param(setup->node, "format",
                              "`format` %s is real, but the input is complex: use %s, or set "
                              "`real` to drop the imaginary part",
                              saw_format_type(format).text,
                              saw_format_type(format | SAW_COMPLEX).text);
    }
    setup->outputs[0].type = format;
    setup->stateless = true;
    if (self->real && saw_add_real_part(setup->node, input->width)) {
        return -1;
    }
    return self->scale == 1 ? 0 : saw_add_scale(setup->node, input->width, self->scale);
}

static const saw_param params[] = {
    {"format", SAW_PARAM_TYPE, offsetof(convert, format),
     "Sample type of the output; by default cf32, or f32 for a real input"},
    {"scale", SAW_PARAM_NUMBER, offsetof(convert, scale), "Factor for every sample", "1", -FLT_MAX,
     FLT_MAX},
    {"real", SAW_PARAM_BOOL, offsetof(convert, real), "Keep only the real part", "false"},
    {0},
};

static const saw_block block = {
    .type = "convert",
    .help = "Changes the sample type and scales; integers round and saturate",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = params,
    .state_size = sizeof(convert),
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
