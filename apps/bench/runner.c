// Builds the flowgraph of one benchmark job, runs it, and verifies its output.
#include "apps/bench/bench.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

enum { WINDOW_SAMPLES = 1 << 14, MAX_TAP_COUNT = 1 << 25, RECEIVE_TIMEOUT_MS = 500 };

// The resources of one run.
typedef struct run_state {
    saw_bench *bench;
    saw_graph *graph;
    uint64_t interval_samples, sample_count;
    char input_path[PATH_MAX];
    void *zmq_context, *subscriber;
} run_state;

void saw_bench_append_block(saw_bench_chain *chain, const char *type) {
    const saw_label previous = chain->last;
    snprintf(chain->last.text, sizeof chain->last.text, "%s_%zu", type, ++chain->length);
    saw_graph_add(chain->graph, chain->last.text, type);
    if (*previous.text) {
        g_autofree char *connection = g_strconcat(previous.text, " -> ", chain->last.text, NULL);
        saw_graph_connect(chain->graph, connection);
    }
}

void saw_bench_set_param(saw_bench_chain *chain, const char *param, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *value = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    saw_graph_set(chain->graph, chain->last.text, param, value);
}

// Writes `data` `repeat_count` times to a new temporary file. `path` is "" if none was created.
static void write_temporary_file(saw_graph *graph, char path[PATH_MAX], const char *extension,
                                 const void *data, size_t bytes, size_t repeat_count) {
    const char *directory = g_get_tmp_dir();
    snprintf(path, PATH_MAX, "%s/bandsaw-bench-XXXXXX.%s", directory, extension);
    const int descriptor = mkstemps(path, (int)strlen(extension) + 1);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    while (file && repeat_count && fwrite(data, bytes, 1, file) == 1) {
        repeat_count--;
    }
    if (!file || fclose(file) || repeat_count) {
        saw_graph_refuse(graph, "cannot write a file in %s: %s; set TMPDIR to another directory",
                         directory, strerror(errno));
    }
    if (descriptor < 0) {
        *path = '\0';
    }
}

static void generate_taps(saw_bench *bench, saw_graph *graph) {
    if (bench->tap_count > MAX_TAP_COUNT) {
        saw_graph_refuse(graph, "%zu taps exceed the limit of %d", bench->tap_count, MAX_TAP_COUNT);
    } else if (!(bench->taps = malloc(bench->tap_count * sizeof(float)))) {
        saw_graph_refuse(graph, "out of memory");
    } else {
        saw_bench_generate_noise(bench->taps, bench->tap_count);
        write_temporary_file(graph, bench->taps_path, "f32", bench->taps,
                             bench->tap_count * sizeof(float), 1);
    }
}

// The bytes of floats from -1 to 1 are noise in every integer format too.
static void generate_recording(run_state *run, const char *format) {
    static float noise[250007];
    saw_bench_generate_noise(noise, G_N_ELEMENTS(noise));
    const size_t bytes = run->sample_count * saw_sample_bytes(saw_parse_type(format));
    write_temporary_file(run->graph, run->input_path, format, noise, sizeof noise,
                         (bytes / sizeof noise + 2) / 2 * 2);
}

// The source's buffer is filled within the first interval, which is a warm-up and is not timed.
static uint64_t choose_interval_samples(const saw_bench *bench) {
    const size_t bytes = saw_sample_bytes(saw_bench_get_format(bench));
    uint64_t interval_samples = (uint64_t)(bench->on_gpu ? 1024 : 128) << 20;
    if (bench->interval_samples) {
        interval_samples = bench->interval_samples;
    } else if (saw_bench_has_value(bench, "from", "file") ||
               saw_bench_has_value(bench, "to", "zmq")) {
        interval_samples = ((uint64_t)128 << 20) / bytes;
    } else if (!bench->on_gpu) {
        interval_samples /= bytes;
    } else if (saw_bench_has_value(bench, "from", "host") ||
               saw_bench_has_value(bench, "to", "host")) {
        interval_samples /= 4;
    }
    const uint64_t min_samples =
        bench->history + bench->lookahead + 4 * (bench->consume + WINDOW_SAMPLES);
    return MAX(interval_samples, min_samples) / bench->consume * bench->consume;
}

static void add_source(run_state *run, saw_bench_chain *chain) {
    const char *format = saw_bench_get_text(run->bench, "format");
    const uintmax_t frames = run->sample_count / run->bench->width;
    if (saw_bench_has_value(run->bench, "from", "file")) {
        generate_recording(run, format);
        saw_bench_append_block(chain, "file_source");
        saw_bench_set_param(chain, "path", "%s", run->input_path);
        saw_bench_set_param(chain, "count", "%ju", frames);
    } else {
        saw_bench_append_block(chain, "signal_source");
        saw_bench_set_param(chain, "replay", "true");
        saw_bench_set_param(chain, "samples", "%ju", frames);
        if (saw_bench_has_value(run->bench, "from", "host")) {
            saw_bench_set_param(chain, "device", "cpu");
        }
    }
    saw_bench_set_param(chain, "format", "%s", format);
    saw_bench_set_param(chain, "channels", "%zu", run->bench->width);
    saw_bench_set_param(chain, "rate", "%.0f", SAW_BENCH_RATE);
}

// Connects a probe to the last block without extending the chain. Returns the probe's name.
static saw_label add_probe(saw_bench_chain branch, int index, bool is_on_host) {
    saw_bench_append_block(&branch, "bench_probe");
    saw_bench_set_param(&branch, "index", "%d", index);
    if (is_on_host) {
        saw_bench_set_param(&branch, "device", "cpu");
    }
    return branch.last;
}

static void add_subscriber(run_state *run, saw_bench_chain *chain) {
    char address[64] = "";
    size_t size = sizeof address;
    const int timeout_ms = RECEIVE_TIMEOUT_MS;
    if (!(run->zmq_context = zmq_ctx_new()) ||
        !(run->subscriber = zmq_socket(run->zmq_context, ZMQ_SUB)) ||
        zmq_setsockopt(run->subscriber, ZMQ_SUBSCRIBE, "", 0) ||
        zmq_setsockopt(run->subscriber, ZMQ_RCVTIMEO, &timeout_ms, sizeof timeout_ms) ||
        zmq_setsockopt(run->subscriber, ZMQ_LINGER, &(int){0}, sizeof(int)) ||
        zmq_bind(run->subscriber, "tcp://127.0.0.1:*") ||
        zmq_getsockopt(run->subscriber, ZMQ_LAST_ENDPOINT, address, &size)) {
        saw_graph_refuse(run->graph, "cannot listen on loopback: %s", zmq_strerror(errno));
    }
    saw_bench_append_block(chain, "zmq_sink");
    saw_bench_set_param(chain, "address", "%s", address);
    saw_bench_set_param(chain, "bind", "false");
}

// Returns the name of the probe on the output.
static saw_label build_graph(run_state *run) {
    saw_bench *bench = run->bench;
    saw_bench_chain chain = {.graph = run->graph};
    saw_graph_register(run->graph, &saw_bench_probe_block);
    saw_graph_register(run->graph, &saw_bench_copy_block);
    if (bench->tap_count) {
        generate_taps(bench, run->graph);
    }
    add_source(run, &chain);
    add_probe(chain, 0, !saw_bench_has_value(bench, "from", "device"));
    bench->kind->build(bench, &chain);
    const saw_label probe = add_probe(chain, 1, saw_bench_has_value(bench, "to", "host"));
    if (saw_bench_has_value(bench, "to", "zmq")) {
        add_subscriber(run, &chain);
    }
    return probe;
}

// The windows lie in the timed intervals, each at a different offset.
static void set_probe_windows(const run_state *run, size_t output_width) {
    const saw_bench *bench = run->bench;
    saw_bench_probe *input = &saw_bench_probes[0];
    saw_bench_probe *output = &saw_bench_probes[1];
    output->interval_frames = run->interval_samples / bench->consume;
    output->window_frames = WINDOW_SAMPLES / MAX(output_width, bench->consume) + 2;
    input->window_frames =
        (bench->history + output->window_frames * bench->consume + bench->lookahead) / bench->width;
    for (size_t window = 0; window < SAW_BENCH_WINDOW_COUNT; window++) {
        output->window_starts[window] =
            2 * output->interval_frames + window * output->interval_frames * 13 / 10;
        input->window_starts[window] =
            (output->window_starts[window] * bench->consume - bench->history) / bench->width;
    }
}

// Receives `expected_bytes` of samples, or until a timeout after the graph has ended. Returns the
// bytes received.
static uint64_t receive_samples(const run_state *run, uint64_t expected_bytes) {
    uint64_t bytes = 0;
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (bytes < expected_bytes) {
        if (zmq_msg_recv(&part, run->subscriber, 0) >= 0) {
            bytes += zmq_msg_more(&part) ? 0 : zmq_msg_size(&part);
        } else if (saw_graph_wait(run->graph, 0) != SAW_RUNNING) {
            break;
        }
    }
    zmq_msg_close(&part);
    return bytes;
}

static saw_status run_and_verify_job(run_state *run, saw_bench_result *result) {
    const saw_label probe_name = build_graph(run);
    if (saw_graph_plan(run->graph) != SAW_OK) {
        return SAW_REFUSED;
    }
    const saw_stream *output = saw_graph_stream(run->graph, probe_name.text);
    set_probe_windows(run, output->width);
    const uint64_t expected_bytes =
        run->subscriber ? output->frames * saw_get_frame_bytes(output) : 0;
    saw_status status = saw_graph_start(run->graph);
    if (status != SAW_OK) {
        return status;
    }
    const uint64_t received_bytes = receive_samples(run, expected_bytes);
    if ((status = saw_graph_wait(run->graph, -1)) != SAW_OK) {
        return status;
    }
    const saw_bench_probe *probe = &saw_bench_probes[1];
    const double consume = (double)run->bench->consume;
    result->rate = consume * saw_bench_compute_median_rate(probe->readings, probe->reading_count);
    result->cpu_rate = consume * saw_bench_compute_cpu_rate(probe->readings, probe->reading_count);
    result->output_bytes = (double)saw_get_frame_bytes(output) / consume;
    result->error = received_bytes == expected_bytes
                        ? saw_bench_compute_error(run->bench, &saw_bench_probes[0], probe)
                        : NAN;
    if (run->bench->kind->measure_liquid && run->bench->has_liquid_baseline) {
        result->liquid_rate = run->bench->kind->measure_liquid(run->bench);
    }
    return SAW_OK;
}

static void release_resources(run_state *run) {
    if (run->subscriber) {
        zmq_close(run->subscriber);
    }
    if (run->zmq_context) {
        zmq_ctx_term(run->zmq_context);
    }
    saw_graph_free(run->graph);
    for (size_t i = 0; i < 2; i++) {
        const char *path = i ? run->input_path : run->bench->taps_path;
        if (*path && unlink(path)) {
            saw_report_error("cannot remove %s: %s", path, strerror(errno));
        }
        free(saw_bench_probes[i].captured);
        saw_bench_probes[i] = (saw_bench_probe){0};
    }
    free(run->bench->taps);
}

saw_status saw_bench_measure_job(saw_bench bench, saw_bench_result *result) {
    *result = (saw_bench_result){.error_message = "out of memory"};
    bench.consume = bench.width = 1;
    if (bench.kind->prepare) {
        bench.kind->prepare(&bench);
    }
    run_state run = {&bench, saw_graph_new(&bench.options), choose_interval_samples(&bench)};
    if (!run.graph) {
        return SAW_FAILED;
    }
    run.sample_count = run.interval_samples * (SAW_BENCH_INTERVAL_COUNT + 1);
    const saw_status status =
        bench.kind->measure ? bench.kind->measure(&bench, run.graph, run.interval_samples, result)
                            : run_and_verify_job(&run, result);
    json_t *stats = status == SAW_OK ? saw_take_json(saw_graph_stats(run.graph)) : NULL;
    g_strlcpy(result->device_name, saw_get_json_string(stats, "device_name"),
              sizeof result->device_name);
    json_decref(stats);
    g_strlcpy(result->error_message, saw_graph_error(run.graph), sizeof result->error_message);
    release_resources(&run);
    return status;
}
