// Calls one block's configure(), validates what it declares, and derives its output streams.
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/core/stream.h"
#include "flowgraphs/engine/plan/plan.h"

#include <bandsaw/metadata.h>

#define UNSET SIZE_MAX
// Rates that differ by less than this fraction differ only by rounding.
#define RATE_TOLERANCE 1e-12

static const saw_stream default_stream = {.type = SAW_CF32,
                                          .width = 1,
                                          .time_ns = SAW_NO_TIME,
                                          .frames = SAW_UNKNOWN_LENGTH,
                                          .tile_frames = 1};

static bool have_same_rate(const saw_stream *a, const saw_stream *b) {
    return fabs(a->rate / b->rate - 1) <= RATE_TOLERANCE;
}

// Inputs ------------------------------------------------------------------------------------------

bool saw_supports_dynamic_channels(const saw_node *node, const double *frequencies) {
    bool is_supported =
        saw_is_sink(node) ? node->block->accepts_dynamic_channels : node->setup.input_count == 1;
    for (size_t port = 0; port < node->setup.output_count; port++) {
        const saw_stream *output = &node->setup.outputs[port];
        is_supported &= output->frequencies == frequencies && output->type != SAW_PACKETS &&
                        output->width == node->setup.inputs[0].width;
    }
    return is_supported;
}

static int check_dynamic_channels(saw_node *node) {
    for (size_t port = 0; port < node->setup.input_count; port++) {
        const saw_edge *edge = node->inputs[port].edge;
        if (saw_has_dynamic_channels(&edge->stream) &&
            !saw_supports_dynamic_channels(node, edge->stream.frequencies)) {
            return saw_fail(
                node,
                "%s does not support the dynamic channel list of %s; specify a fixed list of "
                "channels, or use an output that follows changes, such as a socket",
                node->block->type, edge->writer->name);
        }
    }
    return 0;
}

// Filters delay their outputs, so only the start times of the sources are compared.
static void check_start_times(saw_node *node, const saw_edge *a, const saw_edge *b) {
    a = saw_find_source_edge(a);
    b = saw_find_source_edge(b);
    const double seconds = (double)((long double)b->stream.time_ns - a->stream.time_ns) * 1e-9;
    if (a->stream.time_ns != SAW_NO_TIME && b->stream.time_ns != SAW_NO_TIME &&
        fabs(seconds) * a->stream.rate >= 1) {
        saw_log(node, SAW_LOG_WARNING,
                "%s starts %.9g s after %s; the inputs are combined by position, not by time",
                b->writer->name, seconds, a->writer->name);
    }
}

static int check_inputs(saw_node *node) {
    const saw_edge *first = node->inputs[0].edge;
    for (size_t port = 0; port < node->setup.input_count; port++) {
        const saw_edge *edge = node->inputs[port].edge;
        const saw_stream *input = &edge->stream;
        if (input->type == SAW_PACKETS && !node->block->accepts_packets) {
            return saw_fail(node, "%s takes a stream of samples, but %s outputs packets",
                            node->block->type, edge->writer->name);
        }
        if (input->type == SAW_PACKETS || first->stream.type == SAW_PACKETS) {
            continue;
        }
        if (!have_same_rate(input, &first->stream)) {
            return saw_fail(
                node, "its inputs must have one rate, but %s has %s and %s has %s; resample one",
                first->writer->name, saw_format_number(first->stream.rate).text, edge->writer->name,
                saw_format_number(input->rate).text);
        }
        check_start_times(node, first, edge);
        if (input->frames != first->stream.frames && input->frames != SAW_UNKNOWN_LENGTH &&
            first->stream.frames != SAW_UNKNOWN_LENGTH) {
            return saw_fail(node, "its inputs must be equally long, but have %lu and %lu frames",
                            first->stream.frames, input->frames);
        }
    }
    // A sink's configure() may not expect inactive columns.
    return saw_is_sink(node) ? check_dynamic_channels(node) : 0;
}

// Follows configure(), so that the block's own message about its ports comes first.
static int check_configured_inputs(saw_node *node) {
    const saw_setup *setup = &node->setup;
    for (size_t port = 0; port < setup->input_count; port++) {
        const saw_stream *input = &node->inputs[port].edge->stream;
        if (setup->inputs[port].width != input->width) {
            return saw_fail(node, "the block changed the width of its input from %zu to %zu",
                            input->width, setup->inputs[port].width);
        }
        if (input->type == SAW_PACKETS && port + 1 < setup->input_count) {
            return saw_fail(node, "only its last input can carry packets");
        }
    }
    return node->parts ? 0 : check_dynamic_channels(node);
}

// Outputs -----------------------------------------------------------------------------------------

// The kernels that execute stages derive their bounds from the stages, not from the spans.
static int check_stage_geometry(saw_node *node) {
    const saw_setup *setup = &node->setup;
    if (setup->input_count != 1 || setup->output_count != 1 ||
        (node->block->work && !node->traits.stage_count)) {
        return 0;
    }
    uint64_t sample_count = saw_rescale_up(setup->consume, setup->inputs[0].width, 1);
    for (size_t i = 0; i < node->traits.stage_count; i++) {
        const saw_stage *stage = &node->traits.stages[i];
        const bool is_load = stage->role == SAW_ROLE_ROWS || stage->role == SAW_ROLE_FOLD;
        const size_t row_input = is_load ? stage->hop : stage->size;
        if (stage->role == SAW_ROLE_MAP) {
            continue;
        }
        if (row_input == 0 || sample_count % row_input) {
            return saw_fail(node, "its stage %zu takes rows of %zu samples, but a step has %lu", i,
                            row_input, sample_count);
        }
        sample_count =
            sample_count / row_input * (stage->role == SAW_ROLE_KEEP ? stage->count : stage->size);
    }
    const uint64_t declared_count = saw_rescale_up(setup->produce, setup->outputs[0].width, 1);
    return sample_count == declared_count
               ? 0
               : saw_fail(node, "its stages output %lu samples per step, but it declares %lu",
                          sample_count, declared_count);
}

static int derive_output(saw_node *node, saw_edge *edge) {
    const saw_setup *setup = &node->setup;
    const saw_edge *input_edge = node->inputs[0].edge;
    const saw_stream *input = &input_edge->stream;
    saw_stream *output = &edge->stream;
    // Inherited tables describe the input's columns.
    if (output->frequencies == input->frequencies && output->width != input->width) {
        output->frequencies = NULL;
    }
    if (output->bandwidths == input->bandwidths &&
        (output->frequencies != input->frequencies || output->width != input->width)) {
        output->bandwidths = NULL;
    }
    if (output->type != SAW_PACKETS) {
        output->rate = input->rate * (double)setup->produce / (double)setup->consume;
        edge->exact_rate = input_edge->exact_rate * setup->produce / setup->consume;
        if (input->time_ns != SAW_NO_TIME) {
            output->time_ns = input->time_ns - llround(setup->delay / input->rate * 1e9);
        }
        output->frames = SAW_UNKNOWN_LENGTH;
        if (input->frames != SAW_UNKNOWN_LENGTH) {
            edge->planned_length = saw_compute_output_length(node, input_edge->planned_length);
            output->frames = edge->planned_length.frames;
        }
    }
    return saw_invalidate_metadata(node, output, input);
}

static int publish_output(saw_node *node, size_t port) {
    saw_stream *output = &node->setup.outputs[port];
    const saw_stream *first = &node->setup.outputs[0];
    saw_edge *edge = node->outputs[port];
    if (output->type == SAW_PACKETS) {
        saw_set_shape(output, NULL, 0);
        output->frames = SAW_UNKNOWN_LENGTH;
    }
    if (saw_complete_shape(node, output,
                           saw_is_source(node) ? &default_stream : &node->inputs[0].edge->stream)) {
        return -1;
    }
    edge->stream = *output;
    edge->exact_rate = output->rate;
    edge->planned_length = (saw_length){output->frames, output->frames};
    if (!saw_is_source(node) && derive_output(node, edge)) {
        return -1;
    }
    *output = edge->stream;
    if (!(output->rate > 0 && isfinite(output->rate)) || saw_sample_bytes(output->type) == 0) {
        return saw_fail(node, "its output has no rate or no sample format");
    }
    if (saw_is_source(node) && port > 0 &&
        (!have_same_rate(output, first) || output->frames != first->frames ||
         output->type == SAW_PACKETS || first->type == SAW_PACKETS)) {
        return saw_fail(node, "the outputs of a source must be samples of one rate and length");
    }
    if (saw_is_source(node) && node->setup.stateless && output->frames != SAW_UNKNOWN_LENGTH &&
        output->frames % node->setup.produce) {
        return saw_fail(node, "its length of %lu frames is not a multiple of its step of %zu",
                        output->frames, node->setup.produce);
    }
    if (output->type == SAW_PACKETS && node->kind == SAW_NODE_BLOCK &&
        edge != saw_get_packet_output(node)) {
        return saw_fail(node, "a block can have only one packet output");
    }
    return 0;
}

static int publish_outputs(saw_node *node) {
    saw_setup *setup = &node->setup;
    if (setup->consume == 0 || setup->produce == 0) {
        return saw_fail(node, "the block declares a step of 0 frames");
    }
    setup->tail = setup->tail == UNSET ? setup->history : setup->tail;
    setup->lookahead = setup->lookahead == UNSET ? setup->consume - 1 : setup->lookahead;
    for (size_t port = 0; port < setup->output_count; port++) {
        if (publish_output(node, port)) {
            return -1;
        }
    }
    return check_stage_geometry(node);
}

int saw_configure_node(saw_node *node) {
    saw_setup *setup = &node->setup;
    const size_t input_count = setup->input_count, output_count = setup->output_count;
    *setup = (saw_setup){.node = node,
                         .on_gpu = node->device != SAW_ON_CPU,
                         .change = setup->change,
                         .input_count = input_count,
                         .output_count = output_count,
                         .consume = 1,
                         .produce = 1,
                         .tail = UNSET,
                         .lookahead = UNSET};
    node->traits = (saw_node_traits){0};
    if (saw_create_setup_streams(node) || check_inputs(node) || saw_apply_settings(node)) {
        return -1;
    }
    for (size_t port = 0; port < output_count; port++) {
        setup->outputs[port] = saw_is_source(node) ? default_stream : setup->inputs[0];
    }
    node->is_configured = true;
    if (node->block->configure &&
        saw_check_call(node, node->block->configure(node->state, setup))) {
        return -1;
    }
    if (setup->input_count != input_count || setup->output_count != output_count) {
        setup->input_count = input_count;
        setup->output_count = output_count;
        return saw_fail(node, "the block changed its number of ports");
    }
    if (check_configured_inputs(node)) {
        return -1;
    }
    return node->parts ? saw_expand_node(node) : publish_outputs(node);
}
