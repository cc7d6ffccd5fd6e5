// The product of a matrix with each frame, on the CPU.
#ifndef BANDSAW_KERNELS_CPU_MATRIX_H
#define BANDSAW_KERNELS_CPU_MATRIX_H

#include <bandsaw/sample.h>

// Inputs are summed in chunks of this size, which limits the rounding error of long sums.
#define SAW_MATRIX_CHUNK_INPUTS 256

// One chunk of inputs. Matches Arguments in kernels/cuda/matrix.cu.
typedef struct saw_matrix_arguments {
    const saw_cf32 *input, *weights; // [frame][input] and [output][input]
    saw_cf32 *output;
    uint32_t frame_count;
    uint32_t first_input, end_input; // if first_input > 0, the sum is added to the output
} saw_matrix_arguments;

void saw_multiply_matrix(const saw_matrix_arguments *arguments, size_t input_count,
                         size_t output_count);

#endif
