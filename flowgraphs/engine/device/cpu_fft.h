// The CPU half of saw_fft_plan and saw_fft_run.
#ifndef BANDSAW_ENGINE_DEVICE_CPU_FFT_H
#define BANDSAW_ENGINE_DEVICE_CPU_FFT_H

#include <bandsaw/fft.h>

typedef struct saw_cpu_fft saw_cpu_fft;

// Returns NULL when out of memory.
saw_cpu_fft *saw_cpu_fft_new(saw_fft_shape shape);
// Accepts any count up to max_count and any alignment, and is thread-safe. An out-of-place
// transform preserves its input.
void saw_cpu_fft_run(const saw_cpu_fft *fft, const saw_cf32 *input, saw_cf32 *output, size_t count);
void saw_cpu_fft_free(saw_cpu_fft *fft);

#endif
