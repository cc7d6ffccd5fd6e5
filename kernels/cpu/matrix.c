#include "kernels/cpu/matrix.h"

#include <bandsaw/stage.h>
#include <internal/integer.h>

enum { TILE_FRAMES = 16, TILE_OUTPUTS = 4 };

// One column of TILE_FRAMES frames. With frames in the SIMD lanes, any shape fills the vectors.
typedef struct column_vector {
    float re[TILE_FRAMES], im[TILE_FRAMES];
} column_vector;

SAW_INLINE void sum_outputs(const saw_matrix_arguments *chunk,
                            const saw_cf32 *const rows[TILE_OUTPUTS], const column_vector *columns,
                            column_vector sums[TILE_OUTPUTS]) {
    for (size_t input = chunk->first_input; input < chunk->end_input; input++, columns++) {
#pragma GCC unroll 4
        for (size_t j = 0; j < TILE_OUTPUTS; j++) {
            const saw_cf32 weight = saw_load_sample(&rows[j][input]);
#pragma GCC unroll 1
            for (size_t i = 0; i < TILE_FRAMES; i++) {
                sums[j].re[i] += columns->re[i] * weight.re - columns->im[i] * weight.im;
                sums[j].im[i] += columns->re[i] * weight.im + columns->im[i] * weight.re;
            }
        }
    }
}

SAW_VECTORISED static void multiply_frames(const saw_matrix_arguments *chunk, size_t input_count,
                                           size_t output_count, size_t frame) {
    const size_t frame_count = saw_min_size(chunk->frame_count - frame, TILE_FRAMES);
    SAW_ALIGNED(64) column_vector columns[SAW_MATRIX_CHUNK_INPUTS];
    for (size_t i = 0; i < TILE_FRAMES; i++) {
        const saw_cf32 *x = chunk->input + (frame + saw_min_size(i, frame_count - 1)) * input_count;
        for (size_t input = chunk->first_input; input < chunk->end_input; input++) {
            columns[input - chunk->first_input].re[i] = x[input].re;
            columns[input - chunk->first_input].im[i] = x[input].im;
        }
    }
    for (size_t first = 0; first < output_count; first += TILE_OUTPUTS) {
        SAW_ALIGNED(64) column_vector sums[TILE_OUTPUTS] = {0};
        const saw_cf32 *rows[TILE_OUTPUTS];
        for (size_t j = 0; j < TILE_OUTPUTS; j++) {
            rows[j] = chunk->weights + saw_min_size(first + j, output_count - 1) * input_count;
        }
        sum_outputs(chunk, rows, columns, sums);
        for (size_t j = 0; j < saw_min_size(output_count - first, TILE_OUTPUTS); j++) {
            saw_cf32 *y = chunk->output + frame * output_count + first + j;
            for (size_t i = 0; i < frame_count; i++, y += output_count) {
                const saw_cf32 sum = saw_complex(sums[j].re[i], sums[j].im[i]);
                *y = chunk->first_input ? saw_add(*y, sum) : sum;
            }
        }
    }
}

void saw_multiply_matrix(const saw_matrix_arguments *arguments, size_t input_count,
                         size_t output_count) {
    for (size_t frame = 0; frame < arguments->frame_count; frame += TILE_FRAMES) {
        multiply_frames(arguments, input_count, output_count, frame);
    }
}
