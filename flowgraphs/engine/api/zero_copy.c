// Runs a chain of blocks directly on the caller's memory and CUDA stream, without rings or
// executors. Only the steps at either end of a span, whose history or tail lies outside it, work on
// a copy.
#include "flowgraphs/engine/api/state.h"
#include "flowgraphs/engine/device/device.h"
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/plan/plan.h"
#include "flowgraphs/engine/runtime/lifecycle.h"
#include "flowgraphs/engine/runtime/state.h"

#define BOUNDARY_BYTES ((size_t)256 << 10) // a span this short is copied whole, and takes one call
#define CPU_PASS_BYTES ((size_t)32 << 20)  // between two blocks: amortises starting the threads
#define BATCHES_PER_THREAD 4
#define CHUNK_COUNT 3             // of a block's input: see `chain_link`
#define LEGACY_STREAM ((void *)1) // cudaStreamLegacy, since to blocks NULL means the CPU

// One block of the chain. Its input is `retained`, then the span of the current call, then zeros
// after the end of the stream.
typedef struct chain_link {
    saw_node *node;
    struct chain_link *next;
    char *retained;        // the history and the frames of an unfinished step
    char *boundary_buffer; // of the same size
    size_t boundary_step_count;
    char *output; // NULL in the last block, which writes to the caller
    size_t pass_step_count;
    uint64_t input_frame_count, completed_steps;
    uint64_t length; // of its output: SAW_UNKNOWN_LENGTH until the last span
} chain_link;

typedef struct saw_zero_copy_state {
    chain_link *first;
    bool can_restart, has_ended;
    char *output; // the next free byte of the caller's output
    void *stream, *event;
    pthread_t thread;
} saw_zero_copy_state;

// Setting up --------------------------------------------------------------------------------------

static int check_node(saw_node *node) {
    const bool is_end = !node->previous || !node->next;
    if (saw_is_application_node(node) != is_end || node->setup.output_count > 1 ||
        node->setup.input_count > 1 ||
        (node->setup.output_count && node->outputs[0]->readers->next_reader) ||
        (is_end && node->graph->nodes->next == node->graph->last_node)) {
        return saw_fail(node,
                        "zero-copy processing needs one chain: app_source -> blocks -> app_sink");
    }
    if (node->kind != SAW_NODE_BLOCK) {
        return saw_fail(node, "every block must run on the device that holds the caller's buffers");
    }
    const saw_type type = node->setup.output_count ? node->outputs[0]->stream.type : SAW_CF32;
    if (!is_end && !(type & SAW_FLOAT)) {
        return saw_fail(node,
                        "in zero-copy processing, blocks output floats, not %s; push and pull",
                        saw_format_type(type).text);
    }
    return 0;
}

static chain_link *create_link(saw_node *node) {
    const saw_setup *setup = &node->setup;
    const size_t frame_bytes = saw_get_frame_bytes(&node->inputs[0].edge->stream);
    const size_t step = setup->produce * saw_get_frame_bytes(setup->outputs);
    chain_link *self = saw_alloc(node, 1, sizeof *self);
    if (!self) {
        return NULL;
    }
    self->node = node;
    self->length = SAW_UNKNOWN_LENGTH;
    self->boundary_step_count =
        (setup->history + BOUNDARY_BYTES / frame_bytes) / setup->consume + 2;
    const size_t frames = setup->history + self->boundary_step_count * setup->consume;
    self->retained = saw_device_alloc(node, frames, frame_bytes);
    self->boundary_buffer = saw_device_alloc(node, frames, frame_bytes);
    self->pass_step_count = SIZE_MAX;
    if (!saw_is_application_node(node->next)) {
        self->pass_step_count =
            MAX(setup->max_steps, setup->thread_count > 1 ? CPU_PASS_BYTES / step : 0);
        self->output = saw_device_alloc(node, self->pass_step_count, step);
    }
    return node->graph->status == SAW_OK ? self : NULL;
}

static int start_zero_copy(saw_graph *graph) {
    if (!graph->options.borrows || graph->is_dry_run) {
        return saw_fail_at(graph, SAW_NO_LOCATION,
                           "only a new graph with the option 'borrows' takes spans");
    }
    SAW_FOR_EACH_NODE(node, graph) {
        if (check_node(node) != 0) {
            return -1;
        }
    }
    saw_node *source = graph->nodes;
    saw_zero_copy_state *state = graph->api->zero_copy = saw_alloc(source, 1, sizeof *state);
    graph->has_started = true;
    if (!state || saw_start_nodes(graph) != 0) {
        return -1;
    }
    state->can_restart = true;
    chain_link **tail_link = &state->first;
    for (saw_node *node = source->next; node->next; node = node->next) {
        if (!(*tail_link = create_link(node))) {
            return -1;
        }
        tail_link = &(*tail_link)->next;
        state->can_restart &= saw_has_finite_memory(&node->setup);
    }
    if (source->device == SAW_ON_CPU) {
        return 0;
    }
    return saw_check_gpu(source, graph->cuda->event_new(&state->event)) != 0
               ? -1
               : saw_defer(graph, graph->cuda->event_free, state->event, source->device);
}

static saw_zero_copy_state *get_started_state(saw_graph *graph) {
    if (saw_graph_plan(graph) == SAW_OK && !graph->api->zero_copy) {
        start_zero_copy(graph);
    }
    if (graph->api->zero_copy && graph->api->zero_copy->has_ended) {
        saw_fail_at(graph, SAW_NO_LOCATION,
                    "the stream has ended, and a block keeps state: create a new graph");
    }
    return graph->status == SAW_OK ? graph->api->zero_copy : NULL;
}

void saw_close_zero_copy(saw_graph *graph) {
    if (graph->api->zero_copy->stream && saw_use_device(graph->nodes) == 0) {
        graph->cuda->event_wait(graph->api->zero_copy->event);
    }
    SAW_FOR_EACH_NODE(node, graph) {
        saw_stop_node(node);
    }
}

// Calling work() ----------------------------------------------------------------------------------

// Steps with contiguous input, which threads claim in batches.
typedef struct step_range {
    const chain_link *link;
    const char *input;
    char *output;
    size_t steps;
    atomic_size_t claimed_steps, thread_count;
    int (*callback)(void *state, saw_io *io);
} step_range;

static void *run_batches(void *argument) {
    step_range *range = argument;
    saw_node *node = range->link->node;
    const saw_setup *setup = &node->setup;
    const size_t input_step_bytes =
        setup->consume * saw_get_frame_bytes(&node->inputs[0].edge->stream);
    const size_t output_step_bytes = setup->produce * saw_get_frame_bytes(setup->outputs);
    const size_t thread = range->thread_count++;
    for (size_t first;
         node->graph->status == SAW_OK &&
         (first = atomic_fetch_add(&range->claimed_steps, setup->max_steps)) < range->steps;) {
        const size_t steps = MIN(range->steps - first, setup->max_steps);
        const uint64_t step = range->link->completed_steps + first;
        // A block may read the spans of its unconnected optional inputs.
        const saw_span inputs[SAW_MAX_PORT_NAMES] = {
            {(char *)range->input + first * input_step_bytes, steps * setup->consume,
             step * setup->consume}};
        saw_span output = {range->output + first * output_step_bytes, steps * setup->produce,
                           step * setup->produce};
        saw_batch batch = {.io = {.node = node,
                                  .steps = steps,
                                  .inputs = inputs,
                                  .outputs = &output,
                                  .thread_index = thread,
                                  .cuda_stream = node->graph->api->zero_copy->stream}};
        saw_check_call(node, range->callback(node->state, &batch.io));
    }
    return NULL;
}

// A thread that cannot be started leaves its batches to the others.
static void run_range(step_range *range) {
    const saw_setup *setup = &range->link->node->setup;
    const size_t threads =
        MIN(setup->thread_count, range->steps / setup->max_steps / BATCHES_PER_THREAD);
    const saw_block *block = range->link->node->block;
    range->callback = block->work;
    pthread_t workers[SAW_MAX_THREADS];
    size_t worker_count = 0;
    while (worker_count + 1 < threads &&
           pthread_create(&workers[worker_count], NULL, run_batches, range) == 0) {
        worker_count++;
    }
    run_batches(range);
    while (worker_count) {
        pthread_join(workers[--worker_count], NULL);
    }
    if (block->work_in_order) {
        range->callback = block->work_in_order;
        range->claimed_steps = range->thread_count = 0;
        run_batches(range);
    }
}

// Processing the chain ----------------------------------------------------------------------------

// Zeros if `data` is NULL.
typedef struct chunk {
    const char *data;
    size_t frames;
} chunk;

// Copies `frames` into the boundary buffer, from frame `first` of the concatenated chunks.
static void gather_chunks(const chain_link *self, const chunk *chunks, size_t first,
                          size_t frames) {
    const saw_edge *edge = self->node->inputs[0].edge;
    const saw_io io = {.node = self->node,
                       .cuda_stream = self->node->graph->api->zero_copy->stream};
    const size_t frame_bytes = saw_get_frame_bytes(&edge->stream);
    const chunk *const end = chunks + CHUNK_COUNT;
    for (char *to = self->boundary_buffer; chunks < end; chunks++) {
        const size_t skipped = MIN(first, chunks->frames);
        const size_t count = MIN(frames, chunks->frames - skipped);
        if (chunks->data) {
            saw_copy(&io, to, chunks->data + skipped * frame_bytes, count * frame_bytes);
        } else {
            saw_fill_zeros(edge, to, count, io.cuda_stream);
        }
        to += count * frame_bytes;
        first -= skipped;
        frames -= count;
    }
}

// Runs up to `max_steps` steps that have contiguous input, and returns the frames that they output.
static size_t run_steps(chain_link *self, const chunk *chunks, size_t window_start,
                        size_t max_steps) {
    const saw_setup *setup = &self->node->setup;
    const size_t frame_bytes = saw_get_frame_bytes(&self->node->inputs[0].edge->stream);
    const size_t retained_frames = chunks[0].frames, end = retained_frames + chunks[1].frames;
    const size_t window_end = window_start + setup->history + setup->consume;
    step_range range = {self, .output = self->output ? self->output
                                                     : self->node->graph->api->zero_copy->output};
    if (window_start >= retained_frames && window_end <= end) {
        range.steps = MIN(max_steps, (end - window_end) / setup->consume + 1);
        range.input =
            chunks[1].data + (window_start - retained_frames + setup->history) * frame_bytes;
    } else {
        range.steps = MIN(max_steps, self->boundary_step_count);
        gather_chunks(self, chunks, window_start, setup->history + range.steps * setup->consume);
        range.input = self->boundary_buffer + setup->history * frame_bytes;
    }
    run_range(&range);
    const uint64_t remaining_frames = self->length - self->completed_steps * setup->produce;
    self->completed_steps += range.steps;
    return MIN(range.steps * setup->produce, remaining_frames);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than the chain is long
static void process_chunk(chain_link *self, chunk input, bool last) {
    saw_graph *graph = self->node->graph;
    const saw_setup *setup = &self->node->setup;
    const uint64_t first_step = self->completed_steps;
    const size_t retained_frames =
        setup->history + self->input_frame_count - first_step * setup->consume;
    const chunk chunks[CHUNK_COUNT] = {
        {self->input_frame_count ? self->retained : NULL, retained_frames},
        input,
        {NULL, SIZE_MAX}};
    self->input_frame_count += input.frames;
    const uint64_t total_steps = saw_rescale_up(self->length, 1, setup->produce);
    const uint64_t steps =
        last ? total_steps : MIN(total_steps, self->input_frame_count / setup->consume);

    while (self->completed_steps < steps && graph->status == SAW_OK) {
        const size_t output_frames =
            run_steps(self, chunks, (self->completed_steps - first_step) * setup->consume,
                      MIN(steps - self->completed_steps, self->pass_step_count));
        if (self->next) {
            process_chunk(self->next, (chunk){self->output, output_frames}, false);
        } else {
            graph->api->zero_copy->output += output_frames * saw_get_frame_bytes(setup->outputs);
        }
    }
    if (input.frames && self->completed_steps < total_steps && graph->status == SAW_OK) {
        const size_t consumed_frames = (self->completed_steps - first_step) * setup->consume;
        gather_chunks(self, chunks, consumed_frames,
                      retained_frames + input.frames - consumed_frames);
        char *const spare = self->retained;
        self->retained = self->boundary_buffer;
        self->boundary_buffer = spare;
    }
}

// All lengths are set first, since the zeros that flush one block's tail may exceed the next
// block's length.
static void process_last_chunk(chain_link *first, chunk input) {
    saw_length length = {first->input_frame_count + input.frames,
                         first->input_frame_count + input.frames};
    for (chain_link *self = first; self; self = self->next) {
        length = saw_compute_output_length(self->node, length);
        self->length = length.frames;
    }
    for (chain_link *self = first; self; self = self->next) {
        process_chunk(self, self == first ? input : (chunk){0}, true);
        self->input_frame_count = self->completed_steps = 0;
        self->length = SAW_UNKNOWN_LENGTH;
    }
}

int64_t saw_graph_room(saw_graph *graph, size_t frames, bool last) {
    const saw_zero_copy_state *state = get_started_state(graph);
    if (!state) {
        return -1;
    }
    saw_length length = {state->first->input_frame_count + frames,
                         state->first->input_frame_count + frames};
    for (const chain_link *self = state->first;; self = self->next) {
        const saw_setup *setup = &self->node->setup;
        length = last ? saw_compute_output_length(self->node, length)
                      : (saw_length){length.frames / setup->consume * setup->produce};
        if (!self->next) {
            const uint64_t steps = saw_rescale_up(length.frames, 1, setup->produce);
            return (int64_t)((steps - MIN(steps, self->completed_steps)) * setup->produce);
        }
    }
}

// The boundary buffers belong to the graph, so work on another stream must complete before they are
// reused.
static void switch_stream(saw_zero_copy_state *state, saw_node *source, void *stream) {
    if (state->stream &&
        (state->stream != stream || !pthread_equal(state->thread, pthread_self()))) {
        saw_check_gpu(source, source->graph->cuda->event_wait(state->event));
    }
    state->stream = stream;
    state->thread = pthread_self();
}

int64_t saw_graph_process(saw_graph *graph, const void *input, size_t frames, bool last,
                          void *output, void *stream) {
    saw_zero_copy_state *state = get_started_state(graph);
    saw_node *source = graph->nodes;
    if (!state || saw_use_device(source) != 0) {
        return -1;
    }
    if (state->event) {
        switch_stream(state, source, stream ? stream : LEGACY_STREAM);
    }
    state->output = output;
    if (last) {
        process_last_chunk(state->first, (chunk){input, frames});
    } else {
        process_chunk(state->first, (chunk){input, frames}, false);
    }
    state->has_ended = last && !state->can_restart;
    if (state->event) {
        saw_check_gpu(source, graph->cuda->event_record(state->event, state->stream));
    }
    const size_t frame_bytes = saw_get_frame_bytes(&graph->last_node->inputs[0].edge->stream);
    return graph->status == SAW_OK
               ? (int64_t)((size_t)(state->output - (char *)output) / frame_bytes)
               : -1;
}
