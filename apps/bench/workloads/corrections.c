// The job of `bandsaw bench` that runs dc_removal, iq_correction or both. The input is noise
// without an image or gaps, so only the subtraction of its mean changes it.
#include "apps/bench/bench.h"

// The sizes of docs/guides/corrections.md at the benchmark's rate.
enum { SEGMENT_FRAMES = 512, STEP_FRAMES = 1 << 15, MEMORY_STEPS = 16, CHECKED_SAMPLES = 8 };

static bool is_selected(const saw_bench *bench, const char *correction) {
    return saw_bench_has_value(bench, "remove", correction) ||
           saw_bench_has_value(bench, "remove", "both");
}

static void prepare(saw_bench *bench) {
    bench->history = (size_t)(MEMORY_STEPS + 1) * STEP_FRAMES;
    bench->lookahead = STEP_FRAMES;
    bench->check_count = CHECKED_SAMPLES;
}

static void build(const saw_bench *bench, saw_bench_chain *chain) {
    saw_bench_append_block(chain, is_selected(bench, "image") ? "iq_correction" : "dc_removal");
    if (is_selected(bench, "image") && is_selected(bench, "dc")) {
        saw_bench_set_param(chain, "dc_removal", "true");
    }
}

// Returns the tapered mean of the memory that ends with `step`.
static double complex estimate_offset(saw_bench_input input, uint64_t step) {
    const uint64_t first_step = step < MEMORY_STEPS ? 0 : step + 1 - MEMORY_STEPS;
    const size_t segment_count = (step + 1 - first_step) * (STEP_FRAMES / SEGMENT_FRAMES);
    const double complex *sample = input.samples + (first_step * STEP_FRAMES - input.position);
    double complex sum = 0;
    double total_weight = 0;
    for (size_t segment = 0; segment < segment_count; segment++) {
        const double time = ((double)segment + 0.5) / (double)segment_count;
        const double weight = pow(time * (1 - time), 2);
        for (size_t i = 0; i < SEGMENT_FRAMES; i++) {
            sum += weight * *sample++;
        }
        total_weight += weight * SEGMENT_FRAMES;
    }
    return sum / total_weight;
}

static double complex compute_reference(const saw_bench *bench, saw_bench_input input,
                                        uint64_t frame, size_t column) {
    (void)column;
    const double complex sample = input.samples[frame - input.position];
    if (!is_selected(bench, "dc")) {
        return sample;
    }
    const uint64_t step = frame / STEP_FRAMES, segment = frame % STEP_FRAMES / SEGMENT_FRAMES;
    const double fraction = (double)(segment + 1) * SEGMENT_FRAMES / STEP_FRAMES;
    return sample - (1 - fraction) * estimate_offset(input, step - (step > 0)) -
           fraction * estimate_offset(input, step);
}

const saw_bench_kind saw_bench_correction = {
    .name = "correction",
    .params = (const saw_param[]){SAW_BENCH_CHOICE("remove", "both", "dc|image|both"), {0}},
    .prepare = prepare,
    .build = build,
    .reference = compute_reference,
};
