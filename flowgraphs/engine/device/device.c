// Loads the CUDA module, and provides blocks with memory, kernels and FFTs on their device.
#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/core/registry.h"
#include "flowgraphs/engine/device/cpu_fft.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char sample_prelude[] = {
#include "include/bandsaw/sample.h.inc"
};
static const char packet_prelude[] = {
#include "include/bandsaw/packet.h.inc"
};

// __grid_constant__ only saves a copy of the arguments, and requires compute capability 7.0.
static const char compatibility_prelude[] = "#if __CUDA_ARCH__ < 700\n"
                                            "#undef __grid_constant__\n"
                                            "#define __grid_constant__\n"
                                            "#endif\n";

struct saw_kernel {
    void *loaded;
    size_t residency;
};

struct saw_fft {
    saw_cpu_fft *cpu;
    void *gpu;
};

static saw_error_message load_module(saw_graph *graph) {
    const char *path = saw_get_module_path(graph, "cuda.so");
    if (!path || access(path, F_OK) != 0) {
        return "this bandsaw was built without CUDA; install the CUDA toolkit and build it again";
    }
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const saw_backend *backend = module ? dlsym(module, "saw_cuda_backend") : NULL;
    if (!backend) {
        const char *error_message =
            saw_graph_format(graph, "a CUDA library is missing (%s)", dlerror());
        return error_message ? error_message : "out of memory";
    }
    if (strcmp(backend->version, SAW_VERSION) != 0) {
        return "the CUDA module is from another version of bandsaw; install both again";
    }
    graph->cuda = backend;
    graph->select_gpu = backend->select_device;
    return NULL;
}

// The limits in NVIDIA's table of compute capabilities, with a nominal multiprocessor count.
static saw_gpu get_nominal_gpu(int capability) {
    static const struct {
        int min_capability;
        unsigned shared_kib, max_cluster_size;
    } limits[] = {{120, 99, 8}, {110, 227, 8}, {90, 227, 16}, {88, 99, 1}, {87, 163, 1},
                  {86, 99, 1},  {80, 163, 1},  {75, 64, 1},   {70, 96, 1}, {0, 48, 1}};
    size_t row = 0;
    while (limits[row].min_capability > MAX(capability, 0)) {
        row++;
    }
    return (saw_gpu){capability, 100, (size_t)limits[row].shared_kib << 10,
                     limits[row].max_cluster_size};
}

saw_error_message saw_open_gpu(saw_graph *graph, int device) {
    if (graph->gpus[device]) {
        return NULL;
    }
    saw_device_info *info = saw_graph_alloc(graph, 1, sizeof *info);
    saw_error_message error_message = info ? load_module(graph) : "out of memory";
    if (error_message) {
        return error_message;
    }
    const int capability = graph->options.capability;
    const saw_gpu nominal = get_nominal_gpu(capability);
    graph->is_gpu_absent = graph->is_dry_run && capability;
    if (graph->is_gpu_absent) {
        *info = (saw_device_info){nominal, (size_t)2 << 20};
        snprintf(info->name, sizeof info->name, "a GPU of compute capability %d.%d",
                 capability / 10, capability % 10);
    } else if ((error_message = graph->cuda->open(device, info))) {
        return error_message;
    } else if (capability && capability < info->gpu.capability) {
        info->gpu.capability = capability;
        info->gpu.shared_bytes = MIN(info->gpu.shared_bytes, nominal.shared_bytes);
        info->gpu.max_cluster_size = MIN(info->gpu.max_cluster_size, nominal.max_cluster_size);
        info->is_capability_limited = true;
    }
    graph->gpus[device] = info;
    return NULL;
}

int saw_check_gpu(saw_node *node, saw_error_message error_message) {
    return error_message ? saw_fail(node, "cuda:%d: %s", node->device, error_message) : 0;
}

int saw_use_device(saw_node *node) {
    return node->device == SAW_ON_CPU || node->graph->is_gpu_absent
               ? 0
               : saw_check_gpu(node, node->graph->cuda->select_device(node->device));
}

const saw_gpu *saw_get_gpu(const saw_node *node) {
    return node->device == SAW_ON_CPU ? NULL : &node->graph->gpus[node->device]->gpu;
}

void *saw_device_alloc(saw_node *node, size_t count, size_t size) {
    saw_graph *graph = node->graph;
    if (node->device == SAW_ON_CPU) {
        return saw_alloc(node, count, size);
    }
    const size_t bytes = MAX(1, saw_rescale_up(count, size, 1));
    graph->device_bytes += bytes;
    if (graph->is_dry_run) {
        return saw_graph_alloc(graph, 1, 1); // only kernels would use it
    }
    void *memory = NULL;
    if (saw_check_gpu(node, graph->cuda->alloc(bytes, &memory)) != 0 ||
        saw_defer(graph, graph->cuda->free, memory, node->device) != 0) {
        return NULL;
    }
    return memory;
}

int saw_copy(const saw_io *io, void *to, const void *from, size_t bytes) {
    saw_node *node = io->node;
    if (bytes == 0 || node->graph->is_dry_run) {
        return 0;
    }
    if (node->device == SAW_ON_CPU) {
        memcpy(to, from, bytes);
        return 0;
    }
    const saw_stripes whole = {bytes, 1, bytes};
    return saw_check_gpu(node, node->graph->cuda->copy(to, from, whole, io->cuda_stream));
}

int saw_device_read(saw_node *node, void *to, const void *from, size_t bytes) {
    if (saw_copy(&(saw_io){.node = node}, to, from, bytes) != 0) {
        return -1;
    }
    return node->device == SAW_ON_CPU || node->graph->is_dry_run
               ? 0
               : saw_check_gpu(node, node->graph->cuda->stream_wait(NULL));
}

void *saw_device_copy(saw_node *node, const void *data, size_t bytes) {
    void *memory = saw_device_alloc(node, 1, bytes);
    return memory && saw_device_read(node, memory, data, bytes) == 0 ? memory : NULL;
}

saw_kernel *saw_kernel_compile(saw_node *node, saw_kernel_spec spec) {
    saw_graph *graph = node->graph;
    if (node->device == SAW_ON_CPU) {
        saw_fail(node, "it compiles a kernel although it runs on the CPU");
        return NULL;
    }
    const saw_device_info *info = graph->gpus[node->device];
    saw_kernel *kernel = saw_alloc(node, 1, sizeof *kernel);
    const char *source = saw_format_string(node, "%s%s%s\n#line 1\n%s", compatibility_prelude,
                                           sample_prelude, packet_prelude, spec.source);
    saw_kernel_image image = {0};
    if (!kernel || !source ||
        saw_check_gpu(node, graph->cuda->compile(source, info->gpu.capability,
                                                 info->is_capability_limited, &image)) != 0) {
        return NULL;
    }
    kernel->residency = (size_t)info->gpu.multiprocessors;
    const saw_error_message error_message =
        graph->is_gpu_absent ? NULL
                             : graph->cuda->kernel_new(image, &spec, info->gpu.multiprocessors,
                                                       &kernel->loaded, &kernel->residency);
    free(image.bytes);
    if (saw_check_gpu(node, error_message) != 0 ||
        (kernel->loaded &&
         saw_defer(graph, graph->cuda->kernel_free, kernel->loaded, node->device))) {
        return NULL;
    }
    return kernel;
}

size_t saw_get_kernel_residency(const saw_kernel *kernel) {
    return kernel->residency;
}

int saw_kernel_launch(const saw_io *io, const saw_kernel *kernel, size_t blocks,
                      const void *arguments) {
    const saw_backend *cuda = io->node->graph->cuda;
    // Checked even if `blocks` is 0, since callers derive it from the residency.
    if (kernel->residency == 0) {
        return saw_check_gpu(io->node, "the GPU cannot schedule the kernel: reduce its threads, "
                                       "cluster or shared_bytes");
    }
    return blocks ? saw_check_gpu(io->node,
                                  cuda->launch(kernel->loaded, blocks, arguments, io->cuda_stream))
                  : 0;
}

static void free_cpu_fft(void *fft) {
    saw_cpu_fft_free(fft);
}

saw_fft *saw_fft_plan(saw_node *node, saw_fft_shape shape) {
    saw_graph *graph = node->graph;
    saw_fft *fft = saw_alloc(node, 1, sizeof *fft);
    if (!fft || graph->is_dry_run) {
        return fft;
    }
    if (node->device == SAW_ON_CPU) {
        fft->cpu = saw_cpu_fft_new(shape);
        return saw_defer(graph, free_cpu_fft, fft->cpu, SAW_ON_CPU) == 0 ? fft : NULL;
    }
    if (saw_check_gpu(node, graph->cuda->fft_new(shape, &fft->gpu)) != 0 ||
        saw_defer(graph, graph->cuda->fft_free, fft->gpu, node->device) != 0) {
        return NULL;
    }
    return fft;
}

int saw_fft_run(const saw_io *io, saw_fft *fft, const saw_cf32 *input, saw_cf32 *output,
                size_t count) {
    if (fft->cpu) {
        saw_cpu_fft_run(fft->cpu, input, output, count);
        return 0;
    }
    const saw_backend *cuda = io->node->graph->cuda;
    return saw_check_gpu(io->node, cuda->fft_run(fft->gpu, input, output, count, io->cuda_stream));
}
