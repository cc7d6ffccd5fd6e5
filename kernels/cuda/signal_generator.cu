// Generates one sample per thread. sample_codec.h and signal_generator.h are prepended. The host
// defines TYPE, IS_NOISE and Component, an unsigned integer of the size of a component of TYPE.
constexpr int COMPONENTS = TYPE & SAW_COMPLEX ? 2 : 1;

struct SAW_ALIGNED(COMPONENTS * sizeof(Component)) Sample {
    Component components[COMPONENTS];
};

extern "C" __global__ void generate_samples(saw_signal_arguments arguments) {
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= arguments.sample_count) {
        return;
    }
    const saw_cf32 value =
        IS_NOISE
            ? saw_generate_noise_sample(arguments.signal, arguments.position * arguments.width + i)
            : saw_generate_chirp_sample(arguments.signal,
                                        arguments.position +
                                            (arguments.width > 1 ? i / arguments.width : i));
    uint32_t clipped_count = 0;
    Sample sample;
    for (int c = 0; c < COMPONENTS; c++) {
        sample.components[c] = (Component)saw_encode(TYPE, c ? value.im : value.re, &clipped_count);
    }
    ((Sample *)arguments.output)[i] = sample;
    if (clipped_count) {
        atomicAdd(arguments.clipped_count, 1ULL);
    }
}
