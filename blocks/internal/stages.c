// Runs the stages of one block or of several fused ones.
#include "blocks/ops/stage_runner.h"

typedef struct stages_state {
    saw_cpu_stages *cpu;
    saw_cuda_stages *cuda;
} stages_state;

static int start(void *state, const saw_setup *setup) {
    stages_state *self = state;
    if (setup->on_gpu) {
        self->cuda = saw_cuda_stages_start(setup);
    } else {
        self->cpu = saw_cpu_stages_start(setup);
    }
    return self->cpu || self->cuda ? 0 : -1;
}

static int work(void *state, saw_io *io) {
    const stages_state *self = state;
    return self->cuda ? saw_cuda_stages_work(self->cuda, io) : saw_cpu_stages_work(self->cpu, io);
}

static int stop(void *state, saw_node *node) {
    const stages_state *self = state;
    return self->cuda ? saw_cuda_stages_stop(self->cuda, node) : 0;
}

static const saw_block stages_block = {
    .type = "stages",
    .help = "Runs blocks that are made of stages, fused into one pass",
    .inputs = {"in"},
    .outputs = {"out"},
    .state_size = sizeof(stages_state),
    .runs_on_gpu = true,
    .internal = true,
    .start = start,
    .work = work,
    .stop = stop,
};

SAW_EXPORT_BLOCKS(&stages_block);
