// The jobs of `bandsaw bench` for fft2d and matrix.
#include "apps/bench/bench.h"

static void prepare_fft2d(saw_bench *bench) {
    bench->consume = saw_bench_get_count(bench, "size");
    bench->history = bench->lookahead = bench->consume * bench->consume;
}

static void build_fft2d(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, "fft2d");
    saw_bench_set_param(chain, "rows", "%zu", bench->consume);
    saw_bench_set_param(chain, "columns", "%zu", bench->consume);
}

// Applies Horner's rule along each row, and then across the rows.
static double complex compute_fft2d_bin(const saw_bench *bench, saw_bench_input input,
                                        uint64_t frame, size_t column) {
    const size_t size = bench->consume;
    const double complex *image = input.samples + ((frame - frame % size) * size - input.position);
    const double complex column_twiddle = cexp(-2 * I * M_PI * (double)column / (double)size);
    const double complex row_twiddle = cexp(-2 * I * M_PI * (double)(frame % size) / (double)size);
    double complex sum = 0;
    for (size_t row = size; row--;) {
        double complex row_sum = 0;
        for (size_t i = size; i--;) {
            row_sum = row_sum * column_twiddle + image[row * size + i];
        }
        sum = sum * row_twiddle + row_sum;
    }
    return sum;
}

const saw_bench_kind saw_bench_fft2d = {
    .name = "fft2d",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("size", "256", 2, 4096), {0}},
    .prepare = prepare_fft2d,
    .build = build_fft2d,
    .reference = compute_fft2d_bin,
};

static size_t get_output_count(const saw_bench *bench) {
    const size_t output_count = saw_bench_get_count(bench, "outputs");
    return output_count ? output_count : bench->width;
}

static void prepare_matrix(saw_bench *bench) {
    bench->consume = bench->width = saw_bench_get_count(bench, "inputs");
    bench->tap_count = get_output_count(bench) * bench->width;
}

static void build_matrix(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, "matrix");
    saw_bench_set_param(chain, "weights", "%s", bench->taps_path);
}

static double complex compute_weighted_sum(const saw_bench *bench, saw_bench_input input,
                                           uint64_t frame, size_t column) {
    const double complex *x = input.samples + (frame * bench->width - input.position);
    double complex sum = 0;
    for (size_t i = 0; i < bench->width; i++) {
        sum += bench->taps[column * bench->width + i] * x[i];
    }
    return sum;
}

const saw_bench_kind saw_bench_matrix = {
    .name = "matrix",
    .params = (const saw_param[]){SAW_BENCH_INTEGER("inputs", "64", 1, 4096),
                                  SAW_BENCH_INTEGER("outputs", "0", 0, 4096),
                                  {0}},
    .prepare = prepare_matrix,
    .build = build_matrix,
    .reference = compute_weighted_sum,
};
