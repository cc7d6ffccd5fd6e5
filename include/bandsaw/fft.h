// Unscaled FFTs of consecutive rows or images on a block's device.
#ifndef BANDSAW_FFT_H
#define BANDSAW_FFT_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

typedef struct saw_fft saw_fft;
typedef struct saw_fft_shape {
    size_t size;
    size_t image_rows; // for a 2-D transform of image_rows x size; otherwise 0
    size_t max_count;  // transforms per call
    bool inverse, in_place;
} saw_fft_shape;

// From start() on. The plan is freed with the graph.
SAW_API saw_fft *saw_fft_plan(saw_node *node, saw_fft_shape shape);
SAW_API int saw_fft_run(const saw_io *io, saw_fft *fft, const saw_cf32 *input, saw_cf32 *output,
                        size_t count);
// From configure() on: transforms `count` rows in host memory, in place.
SAW_API int saw_fft_transform_table(saw_node *node, saw_cf32 *rows, size_t size, size_t count);

SAW_END_DECLARATIONS

#endif
