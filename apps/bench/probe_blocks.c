// The probe and copy blocks of `bandsaw bench`, and its rate calculations.
#include "apps/bench/bench.h"

#include <internal/clock.h>
#include <stdlib.h>

saw_bench_probe saw_bench_probes[2];

saw_bench_reading saw_bench_read_clocks(uint64_t frames) {
    return (saw_bench_reading){frames, saw_get_monotonic_time(), (double)clock() / CLOCKS_PER_SEC};
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double saw_bench_compute_median_rate(const saw_bench_reading *readings, size_t count) {
    double rates[SAW_BENCH_INTERVAL_COUNT];
    if (count < 2) {
        return 0;
    }
    for (size_t interval = 0; interval + 1 < count; interval++) {
        const saw_bench_reading from = readings[interval];
        const saw_bench_reading to = readings[interval + 1];
        rates[interval] = (double)(to.frames - from.frames) / (to.seconds - from.seconds);
    }
    qsort(rates, count - 1, sizeof *rates, compare_doubles);
    return rates[(count - 2) / 2];
}

double saw_bench_compute_cpu_rate(const saw_bench_reading *readings, size_t count) {
    const saw_bench_reading last = readings[count ? count - 1 : 0];
    return (double)(last.frames - readings->frames) / (last.cpu_seconds - readings->cpu_seconds);
}

typedef struct probe_state {
    int64_t index;
    char *captured; // on the block's device, so that the capture does not stall the graph
    size_t frame_bytes, captured_bytes;
} probe_state;

static int start_probe(void *state, const saw_setup *setup) {
    probe_state *self = state;
    saw_bench_probe *probe = &saw_bench_probes[self->index];
    probe->stream = setup->inputs[0];
    self->frame_bytes = saw_get_frame_bytes(&probe->stream);
    self->captured_bytes = SAW_BENCH_WINDOW_COUNT * probe->window_frames * self->frame_bytes;
    probe->captured = malloc(self->captured_bytes);
    if (!probe->captured) {
        return saw_fail(setup->node, "out of memory");
    }
    self->captured = saw_device_alloc(setup->node, self->captured_bytes, 1);
    return self->captured ? 0 : -1;
}

static int capture_windows(const probe_state *self, const saw_bench_probe *probe,
                           const saw_io *io) {
    const saw_span *span = &io->inputs[0];
    for (size_t window = 0; window < SAW_BENCH_WINDOW_COUNT; window++) {
        const uint64_t start = probe->window_starts[window];
        const uint64_t window_end = start + probe->window_frames;
        const uint64_t span_end = span->position + span->frames;
        const uint64_t first = MAX(start, span->position);
        const uint64_t end = MIN(window_end, span_end);
        if (first < end &&
            saw_copy(io,
                     self->captured +
                         (window * probe->window_frames + first - start) * self->frame_bytes,
                     (const char *)span->data + (first - span->position) * self->frame_bytes,
                     (end - first) * self->frame_bytes)) {
            return -1;
        }
    }
    return 0;
}

static int work_probe(void *state, saw_io *io) {
    const probe_state *self = state;
    saw_bench_probe *probe = &saw_bench_probes[self->index];
    if (capture_windows(self, probe, io)) {
        return -1;
    }
    const uint64_t frames = io->inputs[0].position + io->inputs[0].frames;
    if (!probe->interval_frames || probe->reading_count > SAW_BENCH_INTERVAL_COUNT ||
        frames < (probe->reading_count + 1) * probe->interval_frames) {
        return 0;
    }
    // A copy from a GPU to pageable memory waits for all earlier work.
    if (saw_copy(io, probe->captured, self->captured, 1)) {
        return -1;
    }
    probe->readings[probe->reading_count++] = saw_bench_read_clocks(frames);
    return 0;
}

static int stop_probe(void *state, saw_node *node) {
    const probe_state *self = state;
    return saw_device_read(node, saw_bench_probes[self->index].captured, self->captured,
                           self->captured_bytes);
}

const saw_block saw_bench_probe_block = {
    .type = "bench_probe",
    .help = "Times a stream and captures a few windows of it",
    .inputs = {"in"},
    .params = (const saw_param[]){{"index", SAW_PARAM_INTEGER, offsetof(probe_state, index),
                                   "0 for the input, 1 for the output", "0", 0, 1},
                                  {0}},
    .state_size = sizeof(probe_state),
    .runs_on_gpu = true,
    .start = start_probe,
    .work = work_probe,
    .stop = stop_probe,
};

static int configure_copy(void *state, saw_setup *setup) {
    *(size_t *)state = saw_get_frame_bytes(&setup->inputs[0]);
    setup->stateless = true;
    return 0;
}

static int work_copy(void *state, saw_io *io) {
    return saw_copy(io, io->outputs[0].data, io->inputs[0].data, io->steps * *(size_t *)state);
}

const saw_block saw_bench_copy_block = {
    .type = "bench_copy",
    .help = "Copies its input",
    .inputs = {"in"},
    .outputs = {"out"},
    .params = (const saw_param[]){{0}},
    .state_size = sizeof(size_t),
    .runs_on_gpu = true,
    .configure = configure_copy,
    .work = work_copy,
};
