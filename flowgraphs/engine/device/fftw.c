// FFTs on the CPU. FFTW is under the GPL, so no other file calls it.
#include "flowgraphs/engine/device/cpu_fft.h"

#include <fftw3.h>
#include <pthread.h>
#include <stdlib.h>

// Short transforms run in groups of about this many samples, to amortise the cost of a call.
enum { GROUP_SAMPLES = 2048 };

// A plan is valid only for arrays with the alignment that it was created for: to 16 bytes or to 8.
typedef struct plan_set {
    fftwf_plan by_alignment[2][2]; // [input][output]
} plan_set;

struct saw_cpu_fft {
    size_t samples; // of one transform
    size_t group;
    plan_set single_plans, group_plans;
};

static bool is_misaligned(const saw_cf32 *samples) {
    return fftwf_alignment_of((float *)samples) != 0;
}

static fftwf_plan create_plan(saw_fft_shape shape, size_t count, saw_cf32 *input,
                              saw_cf32 *output) {
    const ptrdiff_t size = (ptrdiff_t)shape.size;
    const ptrdiff_t rows = shape.image_rows ? (ptrdiff_t)shape.image_rows : 1;
    const fftwf_iodim64 dimensions[] = {{rows, size, size}, {size, 1, 1}};
    const fftwf_iodim64 batch = {(ptrdiff_t)count, rows * size, rows * size};
    return fftwf_plan_guru64_dft(2, dimensions, 1, &batch, (fftwf_complex *)input,
                                 (fftwf_complex *)output,
                                 shape.inverse ? FFTW_BACKWARD : FFTW_FORWARD, FFTW_ESTIMATE);
}

static bool create_plans(plan_set *plans, saw_fft_shape shape, size_t samples, size_t count) {
    // Estimating reads only the arrays' addresses, so their pages are never touched.
    saw_cf32 *input = fftwf_malloc((samples * count + 1) * sizeof *input);
    saw_cf32 *output = shape.in_place ? input : fftwf_malloc((samples * count + 1) * sizeof *input);
    bool ok = input && output;
    for (int from = 0; from < 2; from++) {
        for (int to = 0; to < 2 && ok; to++) {
            if (from == to || !shape.in_place) {
                plans->by_alignment[from][to] =
                    create_plan(shape, count, input + from, output + to);
                ok = plans->by_alignment[from][to] != NULL;
            }
        }
    }
    if (output != input) {
        fftwf_free(output);
    }
    fftwf_free(input);
    return ok;
}

static void free_plans(plan_set *plans) {
    for (int from = 0; from < 2; from++) {
        for (int to = 0; to < 2; to++) {
            fftwf_destroy_plan(plans->by_alignment[from][to]);
        }
    }
}

static void execute_plan(const plan_set *plans, const saw_cf32 *input, saw_cf32 *output) {
    fftwf_execute_dft(plans->by_alignment[is_misaligned(input)][is_misaligned(output)],
                      (fftwf_complex *)input, (fftwf_complex *)output);
}

saw_cpu_fft *saw_cpu_fft_new(saw_fft_shape shape) {
    // The planner is shared with liquid-dsp and the host program, so a private lock would not
    // suffice.
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fftwf_make_planner_thread_safe);

    saw_cpu_fft *fft = calloc(1, sizeof *fft);
    if (!fft) {
        return NULL;
    }
    fft->samples = shape.size * (shape.image_rows ? shape.image_rows : 1);
    fft->group = GROUP_SAMPLES / fft->samples;
    if (fft->group > shape.max_count) {
        fft->group = shape.max_count;
    }
    if (!create_plans(&fft->single_plans, shape, fft->samples, 1) ||
        (fft->group > 1 && !create_plans(&fft->group_plans, shape, fft->samples, fft->group))) {
        saw_cpu_fft_free(fft);
        return NULL;
    }
    return fft;
}

void saw_cpu_fft_run(const saw_cpu_fft *fft, const saw_cf32 *input, saw_cf32 *output,
                     size_t count) {
    size_t done = 0;
    for (; fft->group > 1 && done + fft->group <= count; done += fft->group) {
        execute_plan(&fft->group_plans, input + done * fft->samples, output + done * fft->samples);
    }
    for (; done < count; done++) {
        execute_plan(&fft->single_plans, input + done * fft->samples, output + done * fft->samples);
    }
}

void saw_cpu_fft_free(saw_cpu_fft *fft) {
    if (fft) {
        free_plans(&fft->single_plans);
        free_plans(&fft->group_plans);
        free(fft);
    }
}

int saw_fft_transform_table(saw_node *node, saw_cf32 *rows, size_t size, size_t count) {
    saw_cpu_fft *fft =
        saw_cpu_fft_new((saw_fft_shape){.size = size, .max_count = 1, .in_place = true});
    if (!fft) {
        return saw_fail(node, "out of memory for an FFT of %zu points", size);
    }
    for (saw_cf32 *row = rows; row < rows + count * size; row += size) {
        saw_cpu_fft_run(fft, row, row, 1);
    }
    saw_cpu_fft_free(fft);
    return 0;
}
