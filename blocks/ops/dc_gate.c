#include "blocks/ops/dc_gate.h"

#include "blocks/ops/filter_design.h"
#include "kernels/portable/dc_gate.h"

#include <bandsaw/metadata.h>
#include <bandsaw/sink.h>
#include <internal/integer.h>

#include <string.h>

enum {
    GPU_THREADS = 128,
    MIN_RUN_WINDOWS = 3, // a step in the input disturbs two windows
    MAX_RUN_WINDOWS = 64,
    MAX_MEMORY_RUNS = 256,
    SPARE_COLUMNS = 8, // for channels that a live change moves to the centre
};

static const double min_run_seconds = 0.02;
static const double filter_time_bandwidth = 100; // bounds the length of a default channel filter
static const double memory_seconds = 5;
static const double retune_settling_seconds = 0.1;

struct saw_dc_gate_state {
    saw_stream input;
    double dc_frequency;    // in the coordinates of `input.frequencies`, which a retune preserves
    double max_dc_distance; // in Hz: the offset is in the channels that are closer to it than this
    int64_t run_windows, memory_windows, settling_windows;

    saw_dc_column *columns;
    size_t column_count, column_capacity;
    size_t ring_size;

    int64_t first_valid, first_baseline, next_window;
    double frequency_offset;
};

// Lists the columns that contain the DC offset, up to `column_capacity`. Returns their total count
// and sets `*has_changed` if the list differs from the previous one.
static size_t list_dc_columns(saw_dc_gate_state *state, const double *frequencies,
                              bool *has_changed) {
    size_t count = 0;
    for (size_t index = 0; index < state->input.width; index++) {
        const double distance =
            (frequencies ? frequencies[index] : state->input.centre) - state->dc_frequency;
        if (!(fabs(distance) < state->max_dc_distance) || ++count > state->column_capacity) {
            continue;
        }
        saw_dc_column *column = &state->columns[count - 1];
        const saw_oscillator mixer = saw_create_oscillator(distance, state->input.rate);
        *has_changed |= count > state->column_count || column->index != index ||
                        column->mixer.increment != mixer.increment;
        column->index = index;
        column->mixer = mixer;
    }
    state->column_count = saw_min_size(count, state->column_capacity);
    return count;
}

static double get_min_bandwidth(const saw_stream *input, const saw_filterbank *filterbank) {
    double bandwidth = filterbank ? filterbank->spacing : input->rate / 2;
    for (size_t column = 0; input->bandwidths && column < input->width; column++) {
        if (input->bandwidths[column] > 0) {
            bandwidth = fmin(bandwidth, input->bandwidths[column]);
        }
    }
    return bandwidth;
}

static saw_dc_gate_state *create_state(const saw_dc_gate *gate, const saw_setup *setup) {
    const saw_stream *input = &setup->inputs[0];
    saw_dc_gate_state *state = saw_alloc(setup->node, 1, sizeof *state);
    if (!state) {
        return NULL;
    }
    const saw_filterbank *filterbank = saw_get_filterbank(input);
    const double window_rate = input->rate / (double)gate->window_frames;
    const double run_seconds =
        fmax(min_run_seconds, filter_time_bandwidth / get_min_bandwidth(input, filterbank));
    const double run_windows =
        fmin(fmax(round(run_seconds * window_rate), MIN_RUN_WINDOWS), MAX_RUN_WINDOWS);
    const double memory_windows =
        fmin(fmax(round(memory_seconds * window_rate), run_windows), MAX_MEMORY_RUNS * run_windows);
    // The transition band of a critically sampled channel extends beyond half of its rate.
    const double max_distance = fmax(input->rate / 2, filterbank ? 0.75 * filterbank->spacing : 0);
    *state = (saw_dc_gate_state){
        .input = *input,
        .dc_frequency = saw_get_source_stream(setup->node)->centre,
        .max_dc_distance = max_distance * (1 - 1e-6),
        .run_windows = (int64_t)run_windows,
        .memory_windows = (int64_t)memory_windows,
        .settling_windows = (int64_t)fmin(retune_settling_seconds * window_rate, memory_windows)};
    return state;
}

static size_t count_dc_columns(const saw_dc_gate_state *state) {
    saw_dc_gate_state empty = *state;
    bool has_changed = false;
    empty.column_capacity = 0;
    return list_dc_columns(&empty, state->input.frequencies, &has_changed);
}

// The number of earlier windows on which the output of a window depends.
static size_t count_lookback_windows(const saw_dc_gate *gate) {
    const saw_dc_gate_state *state = gate->state;
    return gate->hang_windows +
           (size_t)(state->memory_windows + state->run_windows + state->settling_windows);
}

int saw_configure_dc_gate(saw_dc_gate *gate, saw_setup *setup) {
    const bool is_live_change = gate->state != NULL;
    if (!is_live_change && !(gate->state = create_state(gate, setup))) {
        return -1;
    }
    const bool is_active =
        is_live_change || (gate->threshold < gate->limit && count_dc_columns(gate->state));
    setup->state_frames = (is_active ? count_lookback_windows(gate) : 1) * gate->window_frames;
    saw_request_segments(setup->node);
    return 0;
}

static int allocate_columns(const saw_dc_gate *gate, const saw_setup *setup) {
    saw_dc_gate_state *state = gate->state;
    const size_t capacity =
        saw_min_size(count_dc_columns(state) + SPARE_COLUMNS, state->input.width);
    state->ring_size = 1;
    while (state->ring_size <= count_lookback_windows(gate) + setup->max_steps) {
        state->ring_size *= 2;
    }
    state->columns = saw_alloc(setup->node, capacity, sizeof *state->columns);
    saw_dc_window *windows =
        saw_device_alloc(setup->node, capacity * state->ring_size, sizeof *windows);
    if (!state->columns || !windows) {
        return -1;
    }
    for (size_t i = 0; i < capacity; i++) {
        state->columns[i].windows = windows + i * state->ring_size;
    }
    bool has_changed = false;
    state->column_capacity = capacity;
    list_dc_columns(state, state->input.frequencies, &has_changed);
    return 0;
}

int saw_start_dc_gate(saw_dc_gate *gate, const saw_setup *setup) {
    static const char header[] = {
#include "kernels/portable/dc_gate.h.inc"
    };
    static const char kernel[] = {
#include "kernels/cuda/dc_gate.cu.inc"
    };
    if (!gate->state->columns && allocate_columns(gate, setup)) {
        return -1;
    }
    if (!setup->on_gpu) {
        return 0;
    }
    const char *source = saw_format_string(setup->node, "constexpr int THREADS = %d;\n%s%s",
                                           GPU_THREADS, header, kernel);
    if (source) {
        gate->kernel = saw_kernel_compile(
            setup->node, (saw_kernel_spec){source, "run_dc_gate_pass", GPU_THREADS});
    }
    return gate->kernel ? 0 : -1;
}

SAW_VECTORISED static void run_passes_on_cpu(const saw_dc_arguments *arguments,
                                             const saw_dc_column *column) {
    for (int64_t window = arguments->first; window < arguments->first + arguments->count;
         window++) {
        saw_store_dc_window(arguments, column, window,
                            saw_sum_dc_window(arguments, column, window, 0, 1));
        saw_classify_dc_run(arguments, column, window);
        saw_decide_dc_window(arguments, column, window);
        saw_mute_dc_window(arguments, column, window, 0, 1);
    }
}

static int launch_passes(const saw_dc_gate *gate, const saw_io *io, saw_dc_arguments *arguments) {
    const saw_dc_gate_state *state = gate->state;
    for (size_t first = 0; first < state->column_count; first += SAW_DC_COLUMNS_PER_PASS) {
        const size_t count = saw_min_size(state->column_count - first, SAW_DC_COLUMNS_PER_PASS);
        memcpy(arguments->columns, state->columns + first, count * sizeof *state->columns);
        for (int pass = 0; pass < SAW_DC_PASS_COUNT; pass++) {
            arguments->pass = pass;
            if (saw_kernel_launch(io, gate->kernel, count * (size_t)arguments->count, arguments)) {
                return -1;
            }
        }
    }
    return 0;
}

// Processes the windows of `io` from `next_window` up to `end`.
static int process_windows(const saw_dc_gate *gate, const saw_io *io, int64_t end) {
    saw_dc_gate_state *state = gate->state;
    const int64_t first = state->next_window;
    state->next_window = end;
    if (gate->threshold >= gate->limit) {
        state->first_valid = state->first_baseline = end; // the offset cannot open the squelch
        return 0;
    }
    const size_t offset =
        ((uint64_t)first * gate->window_frames - io->inputs[0].position) * state->input.width;
    saw_dc_arguments arguments = {.input = (const saw_cf32 *)io->inputs[0].data + offset,
                                  .output = (saw_cf32 *)io->outputs[0].data + offset,
                                  .first = first,
                                  .count = end - first,
                                  .first_valid = state->first_valid,
                                  .first_baseline = state->first_baseline,
                                  .run_windows = state->run_windows,
                                  .memory_windows = state->memory_windows,
                                  .hang_windows = (int64_t)gate->hang_windows,
                                  .ring_mask = (int64_t)state->ring_size - 1,
                                  .window_frames = gate->window_frames,
                                  .width = state->input.width,
                                  .threshold = gate->threshold,
                                  .limit = gate->limit};
    if (gate->kernel) {
        return launch_passes(gate, io, &arguments);
    }
    for (size_t i = 0; i < state->column_count; i++) {
        run_passes_on_cpu(&arguments, &state->columns[i]);
    }
    return 0;
}

int saw_apply_dc_gate(const saw_dc_gate *gate, const saw_io *io) {
    saw_dc_gate_state *state = gate->state;
    const int64_t first = (int64_t)(io->inputs[0].position / gate->window_frames);
    if (first != state->next_window) {
        state->first_valid = state->first_baseline = state->next_window = first;
    }
    const saw_segment_list segments = saw_get_segments(io, 0);
    for (size_t i = 0; i < segments.count; i++) {
        const saw_segment *segment = &segments.items[i];
        bool has_changed = segment->frequency_offset != state->frequency_offset;
        if (!has_changed && !segment->frequencies) {
            continue;
        }
        const int64_t window = (int64_t)(segment->position / gate->window_frames);
        if (process_windows(gate, io, window)) {
            return -1;
        }
        if (segment->frequencies) {
            list_dc_columns(state, segment->frequencies, &has_changed);
        }
        if (has_changed) {
            state->frequency_offset = segment->frequency_offset;
            state->first_valid = window;
            state->first_baseline = window + state->settling_windows;
        }
    }
    return process_windows(gate, io, first + (int64_t)io->steps);
}
