// The mean of each group of `row_count` rows. Adjacent threads process adjacent columns. The host
// defines CHUNK_ROWS.
struct Arguments {
    const float *input;
    float *output;
    size_t width, row_count, output_count;
};

extern "C" __global__ void average_rows(Arguments arguments) {
    const size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= arguments.output_count) {
        return;
    }
    const float *column = arguments.input +
                          index / arguments.width * arguments.row_count * arguments.width +
                          index % arguments.width;
    float total = 0;
    for (size_t first = 0; first < arguments.row_count; first += CHUNK_ROWS) {
        float sum = 0;
        for (size_t row = first; row < first + CHUNK_ROWS && row < arguments.row_count; row++) {
            sum += column[row * arguments.width];
        }
        total += sum;
    }
    arguments.output[index] = total / (float)arguments.row_count;
}
