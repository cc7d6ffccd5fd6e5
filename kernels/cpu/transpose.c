#include "kernels/cpu/transpose.h"

#include <bandsaw/stage.h>
#include <internal/integer.h>
#include <string.h>

// Enough for long contiguous writes, and few enough that the block stays in the cache.
#define BLOCK_FRAMES 64

// If the column count is a power of two, all samples of one column map to the same cache set. So
// one cache line of each frame is first copied to a dense block.
SAW_INLINE void transpose_tile(const saw_tile_shape *shape, const char *input, char *output,
                               size_t bytes) {
    char block[BLOCK_FRAMES][64];
    const size_t line_samples = sizeof *block / bytes;
    for (size_t first_frame = 0; first_frame < shape->frame_count; first_frame += BLOCK_FRAMES) {
        const size_t block_frames = saw_min_size(shape->frame_count - first_frame, BLOCK_FRAMES);
        for (size_t first_column = 0; first_column < shape->column_count;
             first_column += line_samples) {
            const size_t block_columns =
                saw_min_size(shape->column_count - first_column, line_samples);
            for (size_t frame = 0; frame < block_frames; frame++) {
                const char *from =
                    input + ((first_frame + frame) * shape->column_count + first_column) * bytes;
                __builtin_prefetch(from + 2 * sizeof *block, 0, 2);
                if (block_columns == line_samples) {
                    memcpy(block[frame], from, sizeof *block);
                } else {
                    memcpy(block[frame], from, block_columns * bytes);
                }
            }
            for (size_t column = 0; column < block_columns; column++) {
                char *to =
                    output + ((first_column + column) * shape->frame_count + first_frame) * bytes;
                for (size_t offset = 0; offset < block_frames * bytes; offset += sizeof *block) {
                    __builtin_prefetch(to + line_samples * shape->frame_count * bytes + offset, 1);
                }
                for (size_t frame = 0; frame < block_frames; frame++) {
                    memcpy(to + frame * bytes, &block[frame][column * bytes], bytes);
                }
            }
        }
    }
}

SAW_VECTORISED static void dispatch_transpose(const saw_tile_shape *shape, const char *input,
                                              char *output) {
    switch (shape->sample_bytes) {
    case 1:
        transpose_tile(shape, input, output, 1);
        break;
    case 2:
        transpose_tile(shape, input, output, 2);
        break;
    case 4:
        transpose_tile(shape, input, output, 4);
        break;
    case 8:
        transpose_tile(shape, input, output, 8);
        break;
    default:
        transpose_tile(shape, input, output, 16);
    }
}

void saw_transpose_tile(const saw_tile_shape *shape, const void *input, void *output) {
    dispatch_transpose(shape, input, output);
}
