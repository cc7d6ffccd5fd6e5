// Discards a stream.
#include <bandsaw/block.h>
#include <bandsaw/sink.h>

static int configure(void *state, saw_setup *setup) {
    (void)state;
    saw_allow_shards(setup->node);
    return 0;
}

static int work(void *state, saw_io *io) {
    (void)state;
    (void)io;
    return 0;
}

static const saw_block null_sink = {
    .type = "null_sink",
    .help = "Discards its input; with device: cpu the samples are still downloaded from the GPU",
    .inputs = {"in"},
    .runs_on_gpu = true,
    .accepts_packets = true,
    .accepts_dynamic_channels = true,
    .configure = configure,
    .work = work,
};
SAW_EXPORT_BLOCKS(&null_sink);
