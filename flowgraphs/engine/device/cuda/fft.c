// cuFFT for any number of rows. A plan's batch is fixed, so there is one plan for the full batch,
// and a geometric series of smaller ones that add up to any other count.
#include "flowgraphs/engine/device/cuda/module.h"

#include <cufft.h>
#include <stdlib.h>

#define BATCH_SIZE_RATIO 8
#define MAX_PLANS 24

typedef struct fft_plans {
    cufftHandle plans[MAX_PLANS];
    size_t batches[MAX_PLANS];
    size_t count, points;
    int direction;
    void *work_area;
} fft_plans;

static saw_error_message check_cufft_result(cufftResult result) {
    if (result == CUFFT_ALLOC_FAILED) {
        return "planning an FFT: out of memory";
    }
    return result == CUFFT_SUCCESS ? NULL
                                   : saw_format_error("cuFFT failed with error %d", (int)result);
}

static saw_error_message add_plan(fft_plans *fft, saw_fft_shape shape, size_t batch,
                                  size_t *work_bytes) {
    cufftHandle *plan = &fft->plans[fft->count];
    SAW_TRY(check_cufft_result(cufftCreate(plan)));
    fft->batches[fft->count++] = batch;
    SAW_TRY(check_cufft_result(cufftSetAutoAllocation(*plan, 0)));
    long long sizes[] = {(long long)shape.image_rows, (long long)shape.size};
    const int rank = shape.image_rows ? 2 : 1;
    size_t bytes = 0;
    SAW_TRY(check_cufft_result(cufftMakePlanMany64(*plan, rank, sizes + 2 - rank, NULL, 1, 0, NULL,
                                                   1, 0, CUFFT_C2C, (long long)batch, &bytes)));
    *work_bytes = bytes > *work_bytes ? bytes : *work_bytes;
    return NULL;
}

static saw_error_message create_plans(fft_plans *fft, saw_fft_shape shape) {
    size_t work_bytes = 1;
    SAW_TRY(add_plan(fft, shape, shape.max_count, &work_bytes));
    size_t batch = 1;
    while (batch * BATCH_SIZE_RATIO < shape.max_count) {
        batch *= BATCH_SIZE_RATIO;
    }
    for (; batch && shape.max_count > 1; batch /= BATCH_SIZE_RATIO) {
        SAW_TRY(add_plan(fft, shape, batch, &work_bytes));
    }
    SAW_TRY(saw_check_runtime_result(cudaMalloc(&fft->work_area, work_bytes), "planning an FFT"));
    for (size_t i = 0; i < fft->count; i++) {
        SAW_TRY(check_cufft_result(cufftSetWorkArea(fft->plans[i], fft->work_area)));
    }
    return NULL;
}

saw_error_message saw_cuda_fft_new(saw_fft_shape shape, void **fft) {
    fft_plans *plans = calloc(1, sizeof *plans);
    if (!plans) {
        return "out of memory";
    }
    plans->points = shape.size * (shape.image_rows ? shape.image_rows : 1);
    plans->direction = shape.inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
    const saw_error_message error_message = create_plans(plans, shape);
    if (error_message) {
        saw_cuda_fft_free(plans);
        return error_message;
    }
    *fft = plans;
    return NULL;
}

saw_error_message saw_cuda_fft_run(void *fft, const saw_cf32 *input, saw_cf32 *output, size_t count,
                                   void *stream) {
    const fft_plans *plans = fft;
    size_t done = 0;
    for (size_t i = 0; i < plans->count; i++) {
        for (; count - done >= plans->batches[i]; done += plans->batches[i]) {
            const size_t offset = done * plans->points;
            SAW_TRY(check_cufft_result(cufftSetStream(plans->plans[i], stream)));
            SAW_TRY(check_cufft_result(
                cufftExecC2C(plans->plans[i], (cufftComplex *)(input + offset),
                             (cufftComplex *)(output + offset), plans->direction)));
        }
    }
    return NULL;
}

void saw_cuda_fft_free(void *fft) {
    fft_plans *plans = fft;
    for (size_t i = 0; i < plans->count; i++) {
        cufftDestroy(plans->plans[i]);
    }
    cudaFree(plans->work_area);
    free(plans);
}
