// Exchanges the real and imaginary parts, which mirrors the spectrum about its centre.
#include <bandsaw/block.h>

SAW_MAP(swap_parts, { return saw_complex(x.im, x.re); });

static int configure(void *state, saw_setup *setup) {
    (void)state;
    const saw_stream *input = &setup->inputs[0];
    if (!(input->type & SAW_COMPLEX)) {
        return saw_fail(setup->node,
                        "swap_iq requires complex samples, but its input is %s; remove it",
                        saw_format_type(input->type).text);
    }
    setup->outputs[0].type = SAW_CF32;
    setup->stateless = true;
    return saw_add_stage(setup->node, (saw_stage){SAW_ROLE_MAP, .map = &swap_parts,
                                                  .width = input->width, .keeps_zero = true});
}

static const saw_block block = {
    .type = "swap_iq",
    .help = "Exchanges I and Q, for a source whose spectrum is mirrored",
    .inputs = {"in"},
    .outputs = {"out"},
    .runs_on_gpu = true,
    .configure = configure,
};
SAW_EXPORT_BLOCKS(&block);
