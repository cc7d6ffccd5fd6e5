// Compiles kernels with NVRTC, loads them, and launches them.
#include "flowgraphs/engine/device/cuda/module.h"

#include <limits.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PORTABLE_CLUSTER 8
#define MAX_ARCHITECTURES 64
#define QUERY_GRID_SIZE 128 // blocks; a multiple of the cluster sizes that the query may return
#define CLUSTER_CAPABILITY 90
#define CLUSTER_NVRTC_VERSION 1201 // 100 major + minor; kernels use st.async, from PTX ISA 8.1

typedef struct loaded_kernel {
    CUmodule module;
    CUfunction function;
    unsigned threads, shared_bytes;
} loaded_kernel;

// Returns the latest architecture that NVRTC supports and a GPU of `capability` runs, or 0.
static int find_architecture(int capability) {
    int architectures[MAX_ARCHITECTURES];
    int count = 0;
    if (nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > MAX_ARCHITECTURES ||
        nvrtcGetSupportedArchs(architectures) != NVRTC_SUCCESS) {
        return 0;
    }
    while (count && architectures[count - 1] > capability) {
        count--;
    }
    return count ? architectures[count - 1] : 0;
}

bool saw_cuda_can_compile(int capability) {
    return find_architecture(capability) != 0;
}

static saw_error_message format_compiler_error(nvrtcProgram program, nvrtcResult result) {
    size_t size = 0;
    char *log =
        nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS ? calloc(1, size + 1) : NULL;
    const char *error =
        log && nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS ? strstr(log, "error") : NULL;
    while (error && error > log && error[-1] != '\n') {
        error--;
    }
    const saw_error_message error_message =
        saw_format_error("compiling a kernel: %s", error ? error : nvrtcGetErrorString(result));
    free(log);
    return error_message;
}

static nvrtcResult read_image(nvrtcProgram program, bool as_ptx, saw_kernel_image *image) {
    const nvrtcResult result =
        (as_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &image->size);
    if (result != NVRTC_SUCCESS) {
        return result;
    }
    image->bytes = malloc(image->size);
    return image->bytes ? (as_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image->bytes)
                        : NVRTC_ERROR_OUT_OF_MEMORY;
}

static saw_error_message run_compiler(const char *source, const char *target, bool as_ptx,
                                      saw_kernel_image *image) {
    const char *const options[] = {target, "--std=c++17", "-default-device"};
    nvrtcProgram program = NULL;
    nvrtcResult result = nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL);
    if (result != NVRTC_SUCCESS) {
        return saw_format_error("compiling a kernel: %s", nvrtcGetErrorString(result));
    }
    result = nvrtcCompileProgram(program, sizeof options / sizeof *options, options);
    if (result == NVRTC_SUCCESS) {
        result = read_image(program, as_ptx, image);
    }
    const saw_error_message error_message =
        result == NVRTC_SUCCESS ? NULL : format_compiler_error(program, result);
    nvrtcDestroyProgram(&program);
    if (error_message) {
        free(image->bytes);
    }
    return error_message;
}

saw_error_message saw_cuda_compile(const char *source, int capability, bool is_portable,
                                   saw_kernel_image *image) {
    const int architecture = find_architecture(capability);
    int major = 0;
    int minor = 0;
    if (architecture == 0 || nvrtcVersion(&major, &minor) != NVRTC_SUCCESS) {
        return saw_format_error("CUDA %d cannot compile for compute capability %d.%d",
                                CUDART_VERSION / 1000, capability / 10, capability % 10);
    }
    // The driver compiles PTX for the installed GPU.
    const bool as_ptx = is_portable || architecture != capability;
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=%s_%d", as_ptx ? "compute" : "sm",
             architecture);
    char *key = NULL;
    if (asprintf(&key, "// NVRTC %d.%d %s\n%s", major, minor, target, source) < 0) {
        return "out of memory";
    }
    saw_error_message error_message = NULL;
    if (!saw_read_cached_kernel(key, image)) {
        error_message = run_compiler(source, target, as_ptx, image);
        if (!error_message) {
            saw_write_cached_kernel(key, *image);
        }
    }
    free(key);
    return error_message;
}

static CUresult count_resident_blocks(const loaded_kernel *kernel, unsigned cluster,
                                      int multiprocessors, size_t *residency) {
    int count = 0;
    CUresult result;
    if (cluster > 1) {
        const CUlaunchConfig launch = {cluster, 1, 1, kernel->threads, 1, 1, kernel->shared_bytes};
        result = saw_driver.cuOccupancyMaxActiveClusters(&count, kernel->function, &launch);
    } else {
        result = saw_driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &count, kernel->function, (int)kernel->threads, kernel->shared_bytes);
    }
    *residency = (size_t)count * (cluster > 1 ? cluster : (size_t)multiprocessors);
    return result;
}

static CUresult load_kernel(loaded_kernel *kernel, saw_kernel_image image,
                            const saw_kernel_spec *spec) {
    CUresult result = saw_driver.cuModuleLoadData(&kernel->module, image.bytes);
    if (result == CUDA_SUCCESS) {
        result = saw_driver.cuModuleGetFunction(&kernel->function, kernel->module, spec->name);
    }
    if (result == CUDA_SUCCESS && spec->shared_bytes) {
        result = saw_driver.cuFuncSetAttribute(kernel->function,
                                               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               (int)spec->shared_bytes);
    }
    if (result == CUDA_SUCCESS && spec->cluster > PORTABLE_CLUSTER) {
        result = saw_driver.cuFuncSetAttribute(
            kernel->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    }
    return result;
}

saw_error_message saw_cuda_kernel_new(saw_kernel_image image, const saw_kernel_spec *spec,
                                      int multiprocessors, void **kernel, size_t *residency) {
    loaded_kernel *loaded = calloc(1, sizeof *loaded);
    if (!loaded) {
        return "out of memory";
    }
    loaded->threads = spec->threads;
    loaded->shared_bytes = (unsigned)spec->shared_bytes;
    CUresult result = load_kernel(loaded, image, spec);
    if (result == CUDA_SUCCESS) {
        result = count_resident_blocks(loaded, spec->cluster, multiprocessors, residency);
    }
    // The driver reports an oversized cluster either as 0 active clusters or as this error.
    if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) {
        *residency = 0;
    } else if (result != CUDA_SUCCESS) {
        saw_cuda_kernel_free(loaded);
        return saw_check_driver_result(result, "loading a kernel");
    }
    *kernel = loaded;
    return NULL;
}

static bool can_compile_clusters(int capability) {
    int major = 0;
    int minor = 0;
    return find_architecture(capability) >= CLUSTER_CAPABILITY &&
           nvrtcVersion(&major, &minor) == NVRTC_SUCCESS &&
           100 * major + minor >= CLUSTER_NVRTC_VERSION;
}

// No device attribute holds the limit, so this queries the occupancy of an empty kernel. The result
// is an upper bound: a kernel that fills a multiprocessor may be limited to a smaller cluster.
unsigned saw_cuda_query_max_cluster_size(int capability) {
    const saw_kernel_spec spec = {"extern \"C\" __global__ void empty() {}", "empty", .threads = 1};
    saw_kernel_image image = {0};
    if (!can_compile_clusters(capability) ||
        saw_cuda_compile(spec.source, capability, false, &image)) {
        return 1;
    }
    loaded_kernel kernel = {0};
    int cluster_size = 1;
    if (load_kernel(&kernel, image, &spec) == CUDA_SUCCESS) {
        // If this fails, the query returns at most the portable size.
        saw_driver.cuFuncSetAttribute(kernel.function,
                                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
        const CUlaunchConfig launch = {QUERY_GRID_SIZE, 1, 1, spec.threads, 1, 1};
        if (saw_driver.cuOccupancyMaxPotentialClusterSize(&cluster_size, kernel.function,
                                                          &launch) != CUDA_SUCCESS) {
            cluster_size = PORTABLE_CLUSTER;
        }
    }
    if (kernel.module) {
        saw_driver.cuModuleUnload(kernel.module);
    }
    free(image.bytes);
    return cluster_size > 1 ? (unsigned)cluster_size : 1;
}

saw_error_message saw_cuda_launch(void *kernel, size_t blocks, const void *arguments,
                                  void *stream) {
    const loaded_kernel *loaded = kernel;
    if (blocks > INT_MAX) {
        return "launching a kernel: too many blocks";
    }
    void *parameters[] = {(void *)arguments};
    return saw_check_driver_result(
        saw_driver.cuLaunchKernel(loaded->function, (unsigned)blocks, 1, 1, loaded->threads, 1, 1,
                                  loaded->shared_bytes, stream, parameters, NULL),
        "launching a kernel");
}

void saw_cuda_kernel_free(void *kernel) {
    loaded_kernel *loaded = kernel;
    if (loaded->module) {
        saw_driver.cuModuleUnload(loaded->module);
    }
    free(loaded);
}
