// Multiplies two streams sample by sample.
struct Arguments {
    const saw_cf32 *first, *second;
    saw_cf32 *output;
    size_t count;
    float scale;
};

extern "C" __global__ void multiply_streams(Arguments arguments) {
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < arguments.count) {
        arguments.output[i] =
            saw_scale(saw_mul(arguments.first[i], arguments.second[i]), arguments.scale);
    }
}
