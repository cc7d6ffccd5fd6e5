// The job of `bandsaw bench` that detects and extracts bursts in noise. Its error is the fraction
// of bursts that are missed, spurious, or have an incorrect time, frequency or power.
#include "apps/bench/bench.h"

#include <bandsaw/packet.h>
#include <bandsaw/source.h>
#include <string.h>

#define RATE 20e6
#define SWEEP_HZ 100e3
#define AMPLITUDE 0.1
#define NOISE_PEAK 0.15
#define GOLDEN_RATIO_FRACTION 0.6180339887
enum { PERIOD = 1 << 26, MAX_BURST_SAMPLES = 1000000, SWEEP_SAMPLES = 4000 };

// Each slot of the input has a burst in its middle.
static struct {
    saw_type type;
    uint64_t slot_count, slot_samples, burst_samples, sample_count;
    uint64_t correct_count, detection_count, bytes;
    double energies[64]; // of the active signals, indexed by id
} band;

static double get_burst_frequency(uint64_t slot) {
    return RATE * (0.05 + 0.35 * fmod((double)(slot % band.slot_count) * GOLDEN_RATIO_FRACTION, 1));
}

static uint64_t get_burst_start(uint64_t slot) {
    return slot * band.slot_samples + (band.slot_samples - band.burst_samples) / 2;
}

static double complex generate_burst_sample(uint64_t position) {
    const uint64_t slot = position / band.slot_samples;
    const uint64_t offset = position - get_burst_start(slot);
    if (offset >= band.burst_samples) {
        return 0;
    }
    const double modulation_index = SWEEP_HZ / 2 / RATE * SWEEP_SAMPLES;
    return AMPLITUDE *
           cexp(I * (2 * M_PI * get_burst_frequency(slot) / RATE * (double)offset +
                     modulation_index * sin(2 * M_PI * (double)offset / SWEEP_SAMPLES)));
}

static double generate_noise_value(uint64_t index) {
    uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15;
    for (int round = 0; round < 2; round++) {
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    }
    return NOISE_PEAK * 0x1p-31 * (int32_t)(bits >> 32);
}

static int configure_source(void *state, saw_setup *setup) {
    (void)state;
    setup->outputs[0].type = band.type;
    setup->outputs[0].rate = RATE;
    setup->outputs[0].frames = band.sample_count;
    saw_set_source_period(setup->node, band.sample_count > PERIOD ? PERIOD : 0);
    setup->stateless = true;
    return 0;
}

static int work_source(void *state, saw_io *io) {
    (void)state;
    const saw_span *span = &io->outputs[0];
    uint8_t *stored = span->data;
    const int zero = band.type == SAW_CU8 ? 128 : 0;
    for (size_t i = 0; i < span->frames; i++) {
        const uint64_t position = (span->position + i) % PERIOD;
        const double complex burst = generate_burst_sample(position);
        *stored++ =
            (uint8_t)(zero + lrint(128 * (creal(burst) + generate_noise_value(2 * position))));
        *stored++ =
            (uint8_t)(zero + lrint(128 * (cimag(burst) + generate_noise_value(2 * position + 1))));
    }
    return 0;
}

static bool is_detection_correct(const saw_detection *signal, double energy) {
    const uint64_t slot = (uint64_t)(signal->start * RATE) / band.slot_samples;
    const double seconds = (double)band.burst_samples / RATE;
    return fabs(signal->start - (double)get_burst_start(slot) / RATE) < 2e-3 &&
           fabs(signal->frequency - get_burst_frequency(slot)) < SWEEP_HZ / 10 &&
           fabs(energy / (AMPLITUDE * AMPLITUDE * seconds) - 1) < 0.1;
}

static int work_verifier(void *state, saw_io *io) {
    (void)state;
    band.bytes += io->inputs[0].frames;
    SAW_FOR_EACH_PACKET(packet, io->inputs[0]) {
        double *energy = &band.energies[packet->id % G_N_ELEMENTS(band.energies)];
        float sum = 0;
        for (size_t i = 0; i < packet->samples; i++) {
            sum += saw_power(((const saw_cf32 *)(packet + 1))[i]);
        }
        *energy += packet->samples ? sum / packet->rate : 0;
        if (packet->last) {
            band.detection_count++;
            band.correct_count += is_detection_correct(&packet->signal, *energy);
            *energy = 0;
        }
    }
    return 0;
}

static const saw_block source_block = {.type = "bench_bursts",
                                       .help = "Generates bursts in noise",
                                       .outputs = {"out"},
                                       .params = (const saw_param[]){{0}},
                                       .configure = configure_source,
                                       .work = work_source};

static const saw_block verifier_block = {.type = "bench_verifier",
                                         .help = "Compares the signals with the bursts",
                                         .inputs = {"in"},
                                         .params = (const saw_param[]){{0}},
                                         .accepts_packets = true,
                                         .work = work_verifier};

static void build_graph(const saw_bench *bench, saw_graph *graph) {
    if (saw_sample_bytes(band.type) != 2 || !(band.type & SAW_COMPLEX) ||
        !saw_bench_has_value(bench, "from", "host") || !saw_bench_has_value(bench, "to", "host")) {
        saw_graph_refuse(graph, "this job needs format=cs8 or cu8, from=host and to=host");
    }
    static const char *const blocks[][2] = {
        {"input", "bench_bursts"}, {"clock", "bench_probe"}, {"spectrum", "spectrum"},
        {"detect", "detect"},      {"extract", "extract"},   {"verifier", "bench_verifier"}};
    saw_graph_register(graph, &saw_bench_probe_block);
    saw_graph_register(graph, &source_block);
    saw_graph_register(graph, &verifier_block);
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++) {
        saw_graph_add(graph, blocks[i][0], blocks[i][1]);
    }
    saw_graph_set(graph, "spectrum", "oversample", "2");
    saw_graph_set(graph, "spectrum", "average", "4");
    saw_graph_connect(graph, "input -> spectrum -> detect -> extract.signals -> verifier");
    saw_graph_connect(graph, "input -> extract.in");
    saw_graph_connect(graph, "input -> clock");
}

static saw_status measure(const saw_bench *bench, saw_graph *graph, uint64_t interval_samples,
                          saw_bench_result *result) {
    memset(&band, 0, sizeof band);
    band.type = saw_bench_get_format(bench);
    band.slot_count = (uint64_t)saw_bench_get_number(bench, "bursts");
    band.slot_samples = PERIOD / band.slot_count;
    band.burst_samples = (uint64_t)fmin(MAX_BURST_SAMPLES, (double)band.slot_samples / 2);
    const uint64_t burst_count =
        (interval_samples * (SAW_BENCH_INTERVAL_COUNT + 1) - 1) / band.slot_samples + 1;
    band.sample_count = burst_count * band.slot_samples;
    saw_bench_probe *probe = &saw_bench_probes[0];
    probe->interval_frames = interval_samples;
    probe->window_frames = 1;
    build_graph(bench, graph);
    const saw_status status = saw_graph_run(graph);
    result->rate = saw_bench_compute_median_rate(probe->readings, probe->reading_count);
    result->cpu_rate = saw_bench_compute_cpu_rate(probe->readings, probe->reading_count);
    result->output_bytes = (double)band.bytes / (double)band.sample_count;
    result->error =
        1 - (double)band.correct_count / fmax((double)burst_count, (double)band.detection_count);
    return status;
}

const saw_bench_kind saw_bench_scan = {
    .name = "scan",
    .params = (const saw_param[]){SAW_BENCH_CHOICE("bursts", "8", "1|2|4|8|16|32|64"), {0}},
    .measure = measure,
};
