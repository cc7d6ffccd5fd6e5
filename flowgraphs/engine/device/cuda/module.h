// What the files of the CUDA module share.
#ifndef BANDSAW_ENGINE_DEVICE_CUDA_MODULE_H
#define BANDSAW_ENGINE_DEVICE_CUDA_MODULE_H

#include "flowgraphs/engine/device/backend.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

// Returns from the calling function if `call` returns an error message.
#define SAW_TRY(call)                                                                              \
    do {                                                                                           \
        const saw_error_message try_error = (call);                                                \
        if (try_error) {                                                                           \
            return try_error;                                                                      \
        }                                                                                          \
    } while (0)

#define SAW_DRIVER_FUNCTIONS(EACH)                                                                 \
    EACH(cuGetErrorString)                                                                         \
    EACH(cuDeviceGet)                                                                              \
    EACH(cuDeviceGetAttribute)                                                                     \
    EACH(cuMemGetAllocationGranularity)                                                            \
    EACH(cuMemCreate)                                                                              \
    EACH(cuMemAddressReserve)                                                                      \
    EACH(cuMemMap)                                                                                 \
    EACH(cuMemSetAccess)                                                                           \
    EACH(cuMemUnmap)                                                                               \
    EACH(cuMemRelease)                                                                             \
    EACH(cuMemAddressFree)                                                                         \
    EACH(cuModuleLoadData)                                                                         \
    EACH(cuModuleUnload)                                                                           \
    EACH(cuModuleGetFunction)                                                                      \
    EACH(cuFuncSetAttribute)                                                                       \
    EACH(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                              \
    EACH(cuOccupancyMaxActiveClusters)                                                             \
    EACH(cuOccupancyMaxPotentialClusterSize)                                                       \
    EACH(cuLaunchKernel)

// Resolved through the runtime, so that the module also loads without a driver.
#define SAW_DRIVER_FIELD(name) __typeof__(name) *(name);
typedef struct saw_driver_functions {
    SAW_DRIVER_FUNCTIONS(SAW_DRIVER_FIELD)
} saw_driver_functions;
extern saw_driver_functions saw_driver;

// backend.c
saw_error_message saw_format_error(const char *format, ...) SAW_PRINTF(1);
saw_error_message saw_check_runtime_result(cudaError_t error, const char *action);
saw_error_message saw_check_driver_result(CUresult result, const char *action);

// memory.c
saw_error_message saw_cuda_get_granularity(int device, size_t *bytes);
saw_error_message saw_cuda_alloc(size_t bytes, void **memory);
void saw_cuda_free(void *memory);
saw_error_message saw_cuda_ring_new(int device, size_t bytes, void **base);
void saw_cuda_ring_free(void *base, size_t bytes);
saw_error_message saw_cuda_alloc_mapped(size_t bytes, void **memory);
void saw_cuda_free_mapped(void *memory);
saw_error_message saw_cuda_pin(void *memory, size_t bytes);
void saw_cuda_unpin(void *memory);
saw_error_message saw_cuda_copy(void *to, const void *from, saw_stripes stripes, void *stream);
saw_error_message saw_cuda_fill(void *to, int byte, saw_stripes stripes, void *stream);

// kernel.c
bool saw_cuda_can_compile(int capability);
saw_error_message saw_cuda_compile(const char *source, int capability, bool is_portable,
                                   saw_kernel_image *image);
saw_error_message saw_cuda_kernel_new(saw_kernel_image image, const saw_kernel_spec *spec,
                                      int multiprocessors, void **kernel, size_t *residency);
// Requires a current device that supports cluster launch.
unsigned saw_cuda_query_max_cluster_size(int capability);
saw_error_message saw_cuda_launch(void *kernel, size_t blocks, const void *arguments, void *stream);
void saw_cuda_kernel_free(void *kernel);

// kernel_cache.c: errors are ignored, since a kernel can always be compiled again
bool saw_read_cached_kernel(const char *key, saw_kernel_image *image);
void saw_write_cached_kernel(const char *key, saw_kernel_image image);

// fft.c
saw_error_message saw_cuda_fft_new(saw_fft_shape shape, void **fft);
saw_error_message saw_cuda_fft_run(void *fft, const saw_cf32 *input, saw_cf32 *output, size_t count,
                                   void *stream);
void saw_cuda_fft_free(void *fft);

#endif
