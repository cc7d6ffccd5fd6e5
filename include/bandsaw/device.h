// Memory and kernels on a block's device. Everything here is available from start() on, and is
// freed with the graph. A function that returns NULL or -1 has recorded the error.
#ifndef BANDSAW_DEVICE_H
#define BANDSAW_DEVICE_H

#include <bandsaw/stream.h>

SAW_BEGIN_DECLARATIONS

struct saw_io;

// Memory on the block's device: zeroed, or a copy of `data`.
SAW_API void *saw_device_alloc(saw_node *node, size_t count, size_t size);
SAW_API void *saw_device_copy(saw_node *node, const void *data, size_t bytes);
// Copies on the block's device, or from it to the host; on a GPU, in the order of the stream.
SAW_API int saw_copy(const struct saw_io *io, void *to, const void *from, size_t bytes);
// Outside work(): copies between the block's device and the host, and waits for the copy.
SAW_API int saw_device_read(saw_node *node, void *to, const void *from, size_t bytes);

typedef struct saw_gpu {
    int capability; // 90 for 9.0
    int multiprocessors;
    size_t shared_bytes;       // the maximum for one thread block
    unsigned max_cluster_size; // in thread blocks; 1 if the GPU cannot launch clusters
} saw_gpu;
// Returns NULL on the CPU. Also valid in configure().
SAW_API const saw_gpu *saw_get_gpu(const saw_node *node);

// A kernel is `extern "C" __global__ void name(Arguments arguments)`, with one struct parameter.
typedef struct saw_kernel saw_kernel;
typedef struct saw_kernel_spec {
    const char *source; // CUDA C; sample.h and packet.h are prepended
    const char *name;
    unsigned threads;    // per thread block
    unsigned cluster;    // thread blocks in its __cluster_dims__, if it has that attribute
    size_t shared_bytes; // dynamic shared memory
} saw_kernel_spec;
SAW_API saw_kernel *saw_kernel_compile(saw_node *node, saw_kernel_spec spec);
// The number of thread blocks that the GPU runs concurrently; 0 if it cannot schedule the kernel.
SAW_API size_t saw_get_kernel_residency(const saw_kernel *kernel);
SAW_API int saw_kernel_launch(const struct saw_io *io, const saw_kernel *kernel, size_t blocks,
                              const void *arguments);

SAW_END_DECLARATIONS

#endif
