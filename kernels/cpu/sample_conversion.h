// Converts between stored samples of any type and saw_cf32.
#ifndef BANDSAW_KERNELS_CPU_SAMPLE_CONVERSION_H
#define BANDSAW_KERNELS_CPU_SAMPLE_CONVERSION_H

#include <bandsaw/sample.h>

// `output_type` is SAW_CF32; for a real `type` it may also be SAW_F32.
void saw_decode_samples(saw_type type, const void *stored, saw_type output_type, void *samples,
                        size_t count);
// A real `type` stores the real parts. Returns the number of clipped samples.
size_t saw_encode_samples(saw_type type, const saw_cf32 *samples, void *stored, size_t count);

#endif
