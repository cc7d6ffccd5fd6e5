// Device memory, rings that are mapped twice, pinning, and copies.
#include "flowgraphs/engine/device/cuda/module.h"

#include <stdio.h>

static saw_label describe_allocation(size_t bytes) {
    saw_label label;
    snprintf(label.text, sizeof label.text, "allocating %u MiB", (unsigned)(bytes >> 20));
    return label;
}

saw_error_message saw_cuda_alloc(size_t bytes, void **memory) {
    SAW_TRY(saw_check_runtime_result(cudaMalloc(memory, bytes), describe_allocation(bytes).text));
    cudaError_t error = cudaMemset(*memory, 0, bytes);
    if (error == cudaSuccess) {
        error = cudaStreamSynchronize(NULL);
    }
    if (error != cudaSuccess) {
        cudaFree(*memory);
    }
    return saw_check_runtime_result(error, "clearing memory");
}

void saw_cuda_free(void *memory) {
    cudaFree(memory);
}

static CUmemAllocationProp get_allocation_properties(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

saw_error_message saw_cuda_get_granularity(int device, size_t *bytes) {
    const CUmemAllocationProp memory = get_allocation_properties(device);
    return saw_check_driver_result(
        saw_driver.cuMemGetAllocationGranularity(bytes, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "mapping memory on the GPU");
}

static CUresult map_twice(CUdeviceptr base, size_t bytes, const CUmemAllocationProp *memory) {
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = saw_driver.cuMemCreate(&handle, bytes, memory, 0);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    for (size_t half = 0; half < 2 && result == CUDA_SUCCESS; half++) {
        result = saw_driver.cuMemMap(base + half * bytes, bytes, 0, handle, 0);
    }
    saw_driver.cuMemRelease(handle); // the mappings keep the memory
    const CUmemAccessDesc access = {memory->location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return result == CUDA_SUCCESS ? saw_driver.cuMemSetAccess(base, 2 * bytes, &access, 1) : result;
}

saw_error_message saw_cuda_ring_new(int device, size_t bytes, void **base) {
    const CUmemAllocationProp memory = get_allocation_properties(device);
    size_t alignment = 0;
    SAW_TRY(saw_cuda_get_granularity(device, &alignment));
    CUdeviceptr address = 0;
    SAW_TRY(saw_check_driver_result(
        saw_driver.cuMemAddressReserve(&address, 2 * bytes, alignment, 0, 0),
        describe_allocation(bytes).text));
    *base =
        (void *)address; // NOLINT(performance-no-int-to-ptr): the driver's pointers are integers
    const CUresult result = map_twice(address, bytes, &memory);
    if (result != CUDA_SUCCESS) {
        saw_cuda_ring_free(*base, bytes);
    }
    return saw_check_driver_result(result, describe_allocation(bytes).text);
}

void saw_cuda_ring_free(void *base, size_t bytes) {
    saw_driver.cuMemUnmap((CUdeviceptr)base, bytes);
    saw_driver.cuMemUnmap((CUdeviceptr)base + bytes, bytes);
    saw_driver.cuMemAddressFree((CUdeviceptr)base, 2 * bytes);
}

// With unified addressing, memory from cudaHostAlloc has the same address on the host and on every
// device. Memory from cudaHostRegister does not, for example under WSL 2.
saw_error_message saw_cuda_alloc_mapped(size_t bytes, void **memory) {
    return saw_check_runtime_result(
        cudaHostAlloc(memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        "allocating mapped host memory");
}

void saw_cuda_free_mapped(void *memory) {
    cudaFreeHost(memory);
}

saw_error_message saw_cuda_pin(void *memory, size_t bytes) {
    const cudaError_t error = cudaHostRegister(memory, bytes, cudaHostRegisterPortable);
    if (error != cudaSuccess) {
        // The caller continues, so other users of this runtime must not see a pending error.
        cudaGetLastError();
    }
    return saw_check_runtime_result(error, "pinning host memory");
}

void saw_cuda_unpin(void *memory) {
    cudaHostUnregister(memory);
}

saw_error_message saw_cuda_copy(void *to, const void *from, saw_stripes stripes, void *stream) {
    const cudaError_t error =
        stripes.count == 1 || stripes.pitch == stripes.bytes
            ? cudaMemcpyAsync(to, from, stripes.bytes * stripes.count, cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(to, stripes.pitch, from, stripes.pitch, stripes.bytes,
                                stripes.count, cudaMemcpyDefault, stream);
    return saw_check_runtime_result(error, "copying");
}

saw_error_message saw_cuda_fill(void *to, int byte, saw_stripes stripes, void *stream) {
    const cudaError_t error =
        stripes.count == 1
            ? cudaMemsetAsync(to, byte, stripes.bytes, stream)
            : cudaMemset2DAsync(to, stripes.pitch, byte, stripes.bytes, stripes.count, stream);
    return saw_check_runtime_result(error, "filling memory");
}
