// Computes one sample per thread. discriminator.h is prepended.
extern "C" __global__ void run_discriminator(saw_discriminator_arguments arguments) {
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < arguments.sample_count) {
        arguments.output[i] = arguments.gain * saw_compute_phase_difference(arguments.input[i],
                                                                            arguments.previous[i]);
    }
}
