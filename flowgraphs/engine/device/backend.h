// The interface of the CUDA module. Functions return NULL, or an error message that is valid until
// the thread's next call. They act on the thread's current device.
#ifndef BANDSAW_ENGINE_DEVICE_BACKEND_H
#define BANDSAW_ENGINE_DEVICE_BACKEND_H

#include <bandsaw/fft.h>

typedef const char *saw_error_message;

// `count` ranges of `bytes` each, `pitch` apart.
typedef struct saw_stripes {
    size_t bytes, count, pitch;
} saw_stripes;

typedef struct saw_device_info {
    saw_gpu gpu;
    size_t granularity; // of a ring's size
    char name[256];
    bool is_capability_limited; // the option `capability` has lowered the values in `gpu`
} saw_device_info;

typedef struct saw_kernel_image {
    char *bytes; // the caller frees it
    size_t size;
} saw_kernel_image;

typedef struct saw_backend {
    const char *version; // of the bandsaw that it was built with

    saw_error_message (*open)(int device, saw_device_info *info);
    saw_error_message (*select_device)(int device);

    saw_error_message (*alloc)(size_t bytes, void **memory); // zeroed
    void (*free)(void *memory);
    saw_error_message (*ring_new)(int device, size_t bytes, void **base); // mapped twice
    void (*ring_free)(void *base, size_t bytes);
    // Host memory that kernels can access through the same pointer.
    saw_error_message (*alloc_mapped)(size_t bytes, void **memory);
    void (*free_mapped)(void *memory);
    // Speeds up copy(), which also accepts pageable memory. Kernels must not access `memory`.
    saw_error_message (*pin)(void *memory, size_t bytes);
    void (*unpin)(void *memory);

    saw_error_message (*stream_new)(void **stream);
    saw_error_message (*stream_wait)(void *stream);
    void (*stream_free)(void *stream);
    saw_error_message (*event_new)(void **event);
    saw_error_message (*event_record)(void *event, void *stream);
    saw_error_message (*event_wait)(void *event);
    void (*event_free)(void *event);

    saw_error_message (*copy)(void *to, const void *from, saw_stripes stripes, void *stream);
    saw_error_message (*fill)(void *to, int byte, saw_stripes stripes, void *stream);

    // Needs no GPU. A portable image also runs on GPUs of a later capability.
    saw_error_message (*compile)(const char *source, int capability, bool is_portable,
                                 saw_kernel_image *image);
    // Sets `residency` to 0 if the device cannot schedule the kernel.
    saw_error_message (*kernel_new)(saw_kernel_image image, const saw_kernel_spec *spec,
                                    int multiprocessors, void **kernel, size_t *residency);
    saw_error_message (*launch)(void *kernel, size_t blocks, const void *arguments, void *stream);
    void (*kernel_free)(void *kernel);

    saw_error_message (*fft_new)(saw_fft_shape shape, void **fft);
    saw_error_message (*fft_run)(void *fft, const saw_cf32 *input, saw_cf32 *output, size_t count,
                                 void *stream);
    void (*fft_free)(void *fft);
} saw_backend;

#endif
