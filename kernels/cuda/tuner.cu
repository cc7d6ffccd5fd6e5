// The tuner's kernels before and after the inverse FFTs. The host defines THREADS and TILE_SIZE,
// and prepends kernels/portable/tuner.h.

struct Arguments {
    const saw_cf32 *spectra;
    saw_cf32 *scratch; // [row][channel][inverse_size]
    saw_cf32 *output;
    const saw_tuner_channel *channels;
    uint64_t position;
    uint32_t row_count;
    saw_tuner_layout layout;
};

extern "C" __global__ void __launch_bounds__(THREADS) gather_bins(const Arguments arguments) {
    const saw_tuner_layout &layout = arguments.layout;
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    const uint32_t transform = index / layout.inverse_size;
    const uint32_t row = transform / layout.channel_count;
    if (row < arguments.row_count) {
        const saw_tuner_channel channel = arguments.channels[transform % layout.channel_count];
        arguments.scratch[index] = saw_sum_aliased_bins(
            &layout, &channel, arguments.spectra + (size_t)row * layout.stored_bin_count,
            index % layout.inverse_size);
    }
}

// Transposes a tile of channels and frames in shared memory, so that loads and stores coalesce.
extern "C" __global__ void __launch_bounds__(THREADS) mix_to_baseband(const Arguments arguments) {
    __shared__ saw_cf32 tile[TILE_SIZE][TILE_SIZE + 1];
    const saw_tuner_layout &layout = arguments.layout;
    const uint32_t column_tile_count = (layout.channel_count + TILE_SIZE - 1) / TILE_SIZE;
    const uint32_t frame_tile_count = (layout.valid_frame_count + TILE_SIZE - 1) / TILE_SIZE;
    const uint32_t first_column = blockIdx.x % column_tile_count * TILE_SIZE;
    const uint32_t first_frame = blockIdx.x / column_tile_count % frame_tile_count * TILE_SIZE;
    const size_t row = blockIdx.x / column_tile_count / frame_tile_count;
    const uint32_t x = threadIdx.x % TILE_SIZE;

    const saw_cf32 *samples = arguments.scratch + row * layout.channel_count * layout.inverse_size +
                              layout.first_valid_frame;
#pragma unroll
    for (uint32_t iteration = 0; iteration < TILE_SIZE * TILE_SIZE / THREADS; iteration++) {
        const uint32_t y = threadIdx.x / TILE_SIZE + iteration * (THREADS / TILE_SIZE);
        if (first_column + y < layout.channel_count && first_frame + x < layout.valid_frame_count) {
            tile[y][x] = samples[(first_column + y) * layout.inverse_size + first_frame + x];
        }
    }
    __syncthreads();
    const uint32_t column = first_column + x;
    if (column >= layout.channel_count) {
        return;
    }
    const saw_tuner_channel channel = arguments.channels[column];
    const uint64_t position = arguments.position + row * layout.valid_frame_count;
#pragma unroll
    for (uint32_t iteration = 0; iteration < TILE_SIZE * TILE_SIZE / THREADS; iteration++) {
        const uint32_t y = threadIdx.x / TILE_SIZE + iteration * (THREADS / TILE_SIZE);
        const uint32_t frame = first_frame + y;
        if (frame < layout.valid_frame_count) {
            arguments
                .output[(row * layout.valid_frame_count + frame) * layout.channel_count + column] =
                saw_mul(tile[x][y], saw_get_mixer_phasor(&layout, &channel, position, frame));
        }
    }
}
