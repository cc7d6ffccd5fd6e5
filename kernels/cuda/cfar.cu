// Runs one pass of portable/cfar.h, which is prepended, with one thread per item.
struct Arguments {
    saw_cfar_arguments cfar;
    uint32_t pass, item_count;
};

#define RUN_IF_SELECTED(name, items_per_step)                                                      \
    if (arguments.pass == pass++) {                                                                \
        saw_cfar_##name(&arguments.cfar, item);                                                    \
    }

extern "C" __global__ void run_cfar_pass(const __grid_constant__ Arguments arguments) {
    const uint32_t item = blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t pass = 0;
    if (item < arguments.item_count) {
        SAW_CFAR_PASSES(RUN_IF_SELECTED, 1)
    }
}
