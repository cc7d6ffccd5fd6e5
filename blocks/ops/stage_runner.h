// The runners that execute a sequence of stages on the CPU and on a GPU.
#ifndef BANDSAW_OPS_STAGE_RUNNER_H
#define BANDSAW_OPS_STAGE_RUNNER_H

#include <bandsaw/block.h>

// A runner takes its stages from saw_get_stages, and its types from the first input and output.
// With no stages it only converts. With a load stage or a transform, a step is one row; otherwise
// it is one frame.
typedef struct saw_cpu_stages saw_cpu_stages;
saw_cpu_stages *saw_cpu_stages_start(const saw_setup *setup);
int saw_cpu_stages_work(saw_cpu_stages *runner, saw_io *io);

typedef struct saw_cuda_stages saw_cuda_stages;
saw_cuda_stages *saw_cuda_stages_start(const saw_setup *setup);
int saw_cuda_stages_work(saw_cuda_stages *runner, saw_io *io);
// Adds the number of clipped samples to the counter "clipped".
int saw_cuda_stages_stop(saw_cuda_stages *runner, saw_node *node);

#endif
