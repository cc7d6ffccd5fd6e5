// The CUDA module's entry point: devices, streams and events.
#include "flowgraphs/engine/device/cuda/module.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MIN_CAPABILITY 60
#define DRIVER_API_VERSION 12000

saw_driver_functions saw_driver;

saw_error_message saw_format_error(const char *format, ...) {
    static _Thread_local char text[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

saw_error_message saw_check_runtime_result(cudaError_t error, const char *action) {
    return error == cudaSuccess ? NULL
                                : saw_format_error("%s: %s", action, cudaGetErrorString(error));
}

saw_error_message saw_check_driver_result(CUresult result, const char *action) {
    if (result == CUDA_SUCCESS) {
        return NULL;
    }
    const char *text = NULL;
    saw_driver.cuGetErrorString(result, &text);
    return saw_format_error("%s: %s", action, text ? text : "unknown error");
}

static const char *missing_function;

static void *find_function(const char *name) {
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, DRIVER_API_VERSION, cudaEnableDefault, NULL);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL);
#endif
    missing_function = function ? missing_function : name;
    return function;
}

static void find_driver_functions(void) {
#define FIND(name) saw_driver.name = (__typeof__(saw_driver.name))find_function(#name);
    SAW_DRIVER_FUNCTIONS(FIND)
}

static saw_error_message select_device(int device) {
    return saw_check_runtime_result(cudaSetDevice(device), "selecting the GPU");
}

static saw_error_message count_devices(int *count) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
        return "no NVIDIA driver is installed";
    }
    const cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaErrorInsufficientDriver) {
        return saw_format_error("the NVIDIA driver is for CUDA %d, and CUDA %d is needed",
                                driver / 1000, CUDART_VERSION / 1000);
    }
    return saw_check_runtime_result(error, "enumerating GPUs");
}

static bool has_attribute(int device, CUdevice_attribute attribute) {
    CUdevice handle = 0;
    int value = 0;
    return saw_driver.cuDeviceGet(&handle, device) == CUDA_SUCCESS &&
           saw_driver.cuDeviceGetAttribute(&value, attribute, handle) == CUDA_SUCCESS && value;
}

static saw_error_message query_features(int device, saw_device_info *info) {
    if (!has_attribute(device, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)) {
        return saw_format_error("the %s does not support unified addressing", info->name);
    }
    if (!has_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
        return saw_format_error("the %s does not support virtual memory management", info->name);
    }
    info->gpu.max_cluster_size = has_attribute(device, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)
                                     ? saw_cuda_query_max_cluster_size(info->gpu.capability)
                                     : 1;
    return saw_cuda_get_granularity(device, &info->granularity);
}

static saw_error_message open_device(int device, saw_device_info *info) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int count = 0;
    SAW_TRY(count_devices(&count));
    if (device >= count) {
        return saw_format_error("this machine has %d GPU(s), numbered from 0", count);
    }
    struct cudaDeviceProp properties;
    SAW_TRY(
        saw_check_runtime_result(cudaGetDeviceProperties(&properties, device), "querying the GPU"));
    info->gpu = (saw_gpu){10 * properties.major + properties.minor, properties.multiProcessorCount,
                          properties.sharedMemPerBlockOptin};
    snprintf(info->name, sizeof info->name, "%s", properties.name);
    if (info->gpu.capability < MIN_CAPABILITY || !saw_cuda_can_compile(info->gpu.capability)) {
        return saw_format_error("the %s is too old for CUDA %d", info->name, CUDART_VERSION / 1000);
    }
    SAW_TRY(select_device(device));
    pthread_once(&once, find_driver_functions);
    if (missing_function) {
        return saw_format_error("the NVIDIA driver lacks %s", missing_function);
    }
    return query_features(device, info);
}

static saw_error_message create_stream(void **stream) {
    return saw_check_runtime_result(
        cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking),
        "creating a stream");
}

static saw_error_message wait_for_stream(void *stream) {
    return saw_check_runtime_result(cudaStreamSynchronize(stream), "executing on the GPU");
}

static void destroy_stream(void *stream) {
    cudaStreamDestroy(stream);
}

// A thread that waits for an event sleeps, and leaves its core to sources and sinks.
static saw_error_message create_event(void **event) {
    const unsigned flags = cudaEventDisableTiming | cudaEventBlockingSync;
    return saw_check_runtime_result(cudaEventCreateWithFlags((cudaEvent_t *)event, flags),
                                    "creating an event");
}

static saw_error_message record_event(void *event, void *stream) {
    return saw_check_runtime_result(cudaEventRecord(event, stream), "executing on the GPU");
}

static saw_error_message wait_for_event(void *event) {
    return saw_check_runtime_result(cudaEventSynchronize(event), "executing on the GPU");
}

static void destroy_event(void *event) {
    cudaEventDestroy(event);
}

SAW_API const saw_backend saw_cuda_backend = {
    .version = SAW_VERSION,
    .open = open_device,
    .select_device = select_device,
    .alloc = saw_cuda_alloc,
    .free = saw_cuda_free,
    .ring_new = saw_cuda_ring_new,
    .ring_free = saw_cuda_ring_free,
    .alloc_mapped = saw_cuda_alloc_mapped,
    .free_mapped = saw_cuda_free_mapped,
    .pin = saw_cuda_pin,
    .unpin = saw_cuda_unpin,
    .stream_new = create_stream,
    .stream_wait = wait_for_stream,
    .stream_free = destroy_stream,
    .event_new = create_event,
    .event_record = record_event,
    .event_wait = wait_for_event,
    .event_free = destroy_event,
    .copy = saw_cuda_copy,
    .fill = saw_cuda_fill,
    .compile = saw_cuda_compile,
    .kernel_new = saw_cuda_kernel_new,
    .launch = saw_cuda_launch,
    .kernel_free = saw_cuda_kernel_free,
    .fft_new = saw_cuda_fft_new,
    .fft_run = saw_cuda_fft_run,
    .fft_free = saw_cuda_fft_free,
};
