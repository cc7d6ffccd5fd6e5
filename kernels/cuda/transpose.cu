// Transposes tiles of [frame][column] into [column][frame], one square at a time through shared
// memory so that reads and writes are both coalesced. The host defines Sample, SIDE and THREADS.

struct Arguments {
    const Sample *input;
    Sample *output;
    uint32_t frame_count, column_count; // of a tile
};

extern "C" __global__ void __launch_bounds__(THREADS) transpose(const Arguments arguments) {
    __shared__ Sample square[SIDE][SIDE + (sizeof(Sample) + 3) / sizeof(Sample)];
    const uint32_t column_squares = (arguments.column_count + SIDE - 1) / SIDE;
    const uint32_t frame_squares = (arguments.frame_count + SIDE - 1) / SIDE;
    const uint32_t first_column = blockIdx.x % column_squares * SIDE;
    const uint32_t first_frame = blockIdx.x / column_squares % frame_squares * SIDE;
    const size_t tile_offset = (size_t)(blockIdx.x / column_squares / frame_squares) *
                               arguments.frame_count * arguments.column_count;
    const uint32_t inner = threadIdx.x % SIDE;

#pragma unroll
    for (uint32_t iteration = 0; iteration < SIDE * SIDE / THREADS; iteration++) {
        const uint32_t outer = threadIdx.x / SIDE + iteration * (THREADS / SIDE);
        const size_t frame = first_frame + outer, column = first_column + inner;
        if (frame < arguments.frame_count && column < arguments.column_count) {
            square[outer][inner] =
                arguments.input[tile_offset + frame * arguments.column_count + column];
        }
    }
    __syncthreads();
#pragma unroll
    for (uint32_t iteration = 0; iteration < SIDE * SIDE / THREADS; iteration++) {
        const uint32_t outer = threadIdx.x / SIDE + iteration * (THREADS / SIDE);
        const size_t frame = first_frame + inner, column = first_column + outer;
        if (frame < arguments.frame_count && column < arguments.column_count) {
            arguments.output[tile_offset + column * arguments.frame_count + frame] =
                square[inner][outer];
        }
    }
}
