// Schedules a source: its calls of work(), the zeros of its gaps, overruns, and the end of its
// stream.
#include "flowgraphs/engine/core/error.h"
#include "flowgraphs/engine/device/ring.h"
#include "flowgraphs/engine/runtime/events.h"
#include "flowgraphs/engine/runtime/scheduler.h"
#include "flowgraphs/engine/runtime/tasks.h"

#include <bandsaw/source.h>
#include <internal/clock.h>

bool saw_is_overrun(const saw_io *io) {
    return ((const saw_batch *)io)->is_overrun;
}

uint64_t saw_get_read_position(const saw_node *source) {
    const uint64_t position = saw_get_write_position(source->outputs[0]);
    const saw_event *gap = saw_find_gap(source->runtime->events, position);
    return gap && gap->position <= position ? gap->end : position;
}

// The frames of one call from `position` on, which is not within a gap.
static size_t count_frames_to_read(const saw_node *source, uint64_t position) {
    const saw_setup *setup = &source->setup;
    const saw_event *gap = saw_find_gap(source->runtime->events, position);
    uint64_t end = setup->stateless ? source->outputs[0]->stream.frames : SAW_UNKNOWN_LENGTH;
    end = gap ? MIN(end, gap->position) : end;
    return MIN(setup->max_steps * setup->produce, end - MIN(end, position));
}

// Reading -----------------------------------------------------------------------------------------

static void claim_work(saw_node *node, saw_batch *batch) {
    saw_drop_past_gaps(node->runtime->events, saw_get_write_position(node->outputs[0]));
    saw_prepare_call(node, batch);
    node->runtime->claimed_steps += batch->io.steps;
    saw_claim_output_spans(node, batch, node->setup.stateless);
}

static void execute_work(saw_node *node, saw_batch *batch) {
    if (!node->traits.period) {
        saw_poison_outputs(node, batch);
    } else if (batch->io.outputs[0].position >= node->runtime->periodic_fill_end) {
        if (batch->change_request) {
            saw_fail(batch->change_request->node, "a source that replays its ring cannot change");
        }
        return; // the rings still contain these frames
    }
    saw_call_work(node, batch);
}

static void claim_discard(saw_node *node, saw_batch *batch) {
    saw_prepare_call(node, batch);
    batch->is_overrun = true;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        batch->io.outputs[port] =
            (saw_span){node->runtime->discard_buffers[port], batch->io.steps * node->setup.produce,
                       saw_get_read_position(node)};
    }
}

// Only now is it known how many frames a source that is not stateless has delivered.
static void commit_frames(saw_node *node, saw_batch *batch) {
    const saw_span *span = &batch->io.outputs[0];
    const size_t capacity = batch->task.count * node->setup.produce;
    if (span->frames > capacity) {
        saw_fail(node, "it reported %zu frames for a span of %zu", span->frames, capacity);
        return;
    }
    if (batch->is_overrun) {
        saw_add_gap(node, span->position, span->frames, false);
    }
    for (size_t port = 0; !batch->is_overrun && port < node->setup.output_count; port++) {
        batch->output_ends[port] = node->outputs[port]->runtime->claimed += span->frames;
    }
    if (batch->io.end_of_stream) {
        saw_end_outputs(node, saw_get_read_position(node));
    }
}

static void commit_work(saw_node *node, saw_batch *batch) {
    if (saw_get_packet_output(node)) {
        saw_commit_packets(node, batch);
    } else if (!node->setup.stateless) {
        commit_frames(node, batch);
    }
    node->runtime->committed_steps += batch->task.count;
    node->runtime->call_count++;
    saw_check_reader_lengths(node, batch);
}

static const saw_task_type work_task = {claim_work, execute_work, commit_work};
static const saw_task_type discard_task = {claim_discard, saw_call_work, commit_work};

saw_task saw_find_source_work(const saw_node *source, size_t max_steps) {
    const saw_edge *edge = source->outputs[0];
    const size_t frames = count_frames_to_read(source, saw_get_write_position(edge));
    const size_t steps = saw_fit_steps(
        source, MIN(max_steps, saw_divide_round_up(frames, source->setup.produce)),
        source->graph->runtime->allows_partial_batches || saw_is_application_node(source));
    return steps && !saw_has_ended(edge) ? (saw_task){&work_task, steps} : SAW_NO_TASK;
}

// Gaps --------------------------------------------------------------------------------------------

static void claim_gap_zeros(saw_node *node, saw_batch *batch) {
    saw_runtime *runtime = node->graph->runtime;
    const uint64_t position = saw_get_write_position(node->outputs[0]);
    saw_drop_past_gaps(node->runtime->events, position);
    const saw_event *gap = saw_find_gap(node->runtime->events, position);
    runtime->gap_count += gap->position == position;
    runtime->estimated_gap_count += gap->position == position && gap->is_estimated;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_edge *edge = node->outputs[port];
        batch->io.outputs[port] = saw_get_span(edge, edge->runtime->claimed, batch->task.count, 0);
        edge->runtime->claimed += batch->task.count;
        runtime->lost_sample_count += batch->task.count * edge->stream.width;
    }
}

static void write_gap_zeros(saw_node *node, saw_batch *batch) {
    for (size_t port = 0; port < node->setup.output_count; port++) {
        saw_fill_zeros(node->outputs[port], batch->io.outputs[port].data, batch->task.count,
                       batch->io.cuda_stream);
    }
}

static void commit_gap_zeros(saw_node *node, saw_batch *batch) {
    saw_check_reader_lengths(node, batch);
}

static saw_task find_gap_task(const saw_node *node, uint64_t frame_count) {
    static const saw_task_type zeros_task = {claim_gap_zeros, write_gap_zeros, commit_gap_zeros};
    const saw_task skip = saw_find_skip_task(node, &frame_count);
    frame_count = MIN(frame_count, node->setup.max_steps * node->setup.produce);
    for (size_t port = 0; port < node->setup.output_count; port++) {
        frame_count = MIN(frame_count, saw_count_free_frames(node->outputs[port]));
    }
    return skip.type || frame_count == 0 ? skip : (saw_task){&zeros_task, frame_count};
}

// The policy --------------------------------------------------------------------------------------

// A live source's gap has happened, and counts whole. A recording may be stopped within one.
static void claim_end(saw_node *node, G_GNUC_UNUSED saw_batch *batch) {
    saw_end_outputs(node, node->setup.stateless ? saw_get_write_position(node->outputs[0])
                                                : saw_get_read_position(node));
}

static saw_task find_task(const saw_node *node) {
    static const saw_task_type end_task = {claim_end};
    const saw_edge *edge = node->outputs[0];
    const uint64_t position = saw_get_write_position(edge),
                   read_position = saw_get_read_position(node);
    const bool is_busy = saw_count_active_batches(node);
    const bool is_stopped =
        node->traits.drains_on_stop ? saw_is_stop_deadline_expired(node) : saw_is_stopping(node);
    const bool is_exhausted = node->setup.stateless && position >= edge->stream.frames;
    if (!saw_has_ended(edge) && (is_exhausted || (is_stopped && !is_busy))) {
        return (saw_task){&end_task};
    }
    if (position >= edge->runtime->length.frames) {
        return is_busy ? SAW_NO_TASK : saw_find_padding_task(node);
    }
    saw_task task = SAW_NO_TASK;
    if (read_position > position) {
        task = find_gap_task(node, read_position - position);
    } else if (!saw_is_application_node(node) && !is_stopped) {
        task = saw_find_source_work(node, node->setup.max_steps);
    }
    if (!task.type && node->runtime->discard_buffers && !saw_has_ended(edge)) {
        return (saw_task){&discard_task,
                          count_frames_to_read(node, read_position) / node->setup.produce};
    }
    return task;
}

static bool is_done(const saw_node *node) {
    return saw_has_ended(node->outputs[0]);
}

const saw_node_policy saw_source_policy = {find_task, is_done, .has_nonlocal_dependency = true};

// This happens before the statistics' clock starts, so that a benchmark times the other blocks.
void saw_fill_periodic_rings(saw_graph *graph) {
    saw_runtime *runtime = graph->runtime;
    pthread_mutex_lock(&runtime->mutex);
    SAW_FOR_EACH_SOURCE(node, graph) {
        saw_node_state *state = node->runtime;
        for (size_t port = 0; port < node->setup.output_count; port++) {
            state->periodic_fill_end = MAX(state->periodic_fill_end, node->outputs[port]->capacity);
        }
        for (saw_task task; node->traits.period && graph->status == SAW_OK;) {
            runtime->allows_partial_batches = true;
            if ((task = saw_find_task(node)).type != &work_task) {
                break;
            }
            saw_run_task_now(node, task);
        }
        state->busy_seconds = 0;
    }
    runtime->allows_partial_batches = false;
    runtime->first_sample_time = runtime->first_sample_time != 0 ? saw_get_monotonic_time() : 0;
    pthread_mutex_unlock(&runtime->mutex);
}
