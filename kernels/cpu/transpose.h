// Transposes a tile of [frame][column] into [column][frame], on the CPU.
#ifndef BANDSAW_KERNELS_CPU_TRANSPOSE_H
#define BANDSAW_KERNELS_CPU_TRANSPOSE_H

#include <stddef.h>

typedef struct saw_tile_shape {
    size_t frame_count, column_count;
    size_t sample_bytes; // 1, 2, 4, 8 or 16
} saw_tile_shape;

void saw_transpose_tile(const saw_tile_shape *shape, const void *input, void *output);

#endif
