// The arguments of one launch of the fused kernel. Compiled for both devices.
#ifndef BANDSAW_KERNELS_PORTABLE_FUSED_ARGUMENTS_H
#define BANDSAW_KERNELS_PORTABLE_FUSED_ARGUMENTS_H

#define SAW_MAX_FUSED_STAGES 33

typedef struct saw_fused_arguments {
    const void *input;
    void *output;
    const void *taps;        // of the fold, padded with one row of zeros before and zeros after
    const uint32_t *columns; // the selected columns, unless they are evenly spaced
    unsigned long long *clipped_count;
    uint64_t first_row; // position in the stream
    uint32_t row_count;
    uint32_t rows_per_group; // consecutive rows that one thread group processes
    uint32_t rotation;       // of a fold: the position of the first input sample, modulo the size
    const void *tables[SAW_MAX_FUSED_STAGES];
} saw_fused_arguments;

#endif
