// Random graphs of exact integer blocks, with random sources, ports, steps, histories, gaps,
// batches and threads. Every frame that a sink receives is compared with its definition, which
// detects a ring that is overwritten early, a lost history, a wrong position, and a deadlock.
#include "tests/support/testing.h"

#include <bandsaw/packet.h>
#include <bandsaw/sink.h>
#include <bandsaw/source.h>
#include <unistd.h>

enum {
    GRAPH_COUNT = 300,
    MAX_PARTS = 64,
    MAX_GAPS = 3,
    MAX_FRAMES = 3000,
    SAMPLE_TYPE = SAW_SIGNED | 4
};

typedef enum role { SOURCE, FILTER, JOIN, PACKER, SINK } role;

typedef struct part {
    role kind;
    const struct part *inputs[2];
    // A block with two outputs is two parts. Only the first is a node, and has its gaps.
    const struct part *first_output, *second_output;
    bool follows_join, follows_filter, is_read, stateless, blocking, is_live, is_slow;
    size_t up, down, step, history; // a step takes step x down frames and gives step x up
    size_t depth;
    uint64_t frames;
    uint64_t gaps[MAX_GAPS][2], lost; // a source's: from, to
    bool dropped[MAX_FRAMES];         // by a live source whose ring was full
    uint64_t next_position;           // of a sink, a packer or a join
    uint64_t packet_count;
} part;

static struct {
    uint64_t random;
    size_t width, count;
    bool has_long_gaps;
    part parts[MAX_PARTS];
} model;

static uint64_t mix_bits(uint64_t value) {
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    return (value ^ value >> 29) * 0xbf58476d1ce4e5b9 >> 16;
}

static size_t draw_integer(size_t low, size_t high) {
    return low + mix_bits(++model.random) % (high - low + 1);
}

// Biased towards small sizes.
static size_t draw_size(size_t low, size_t high) {
    return draw_integer(low, draw_integer(low, draw_integer(low, high)));
}

// The definitions ---------------------------------------------------------------------------------

static uint32_t get_source_sample(const part *source, uint64_t position, size_t column) {
    return (uint32_t)mix_bits(position * 1000 + column + (size_t)(source - model.parts) * 333) | 1;
}

static uint32_t apply_filter(uint32_t now, uint32_t earlier, uint64_t position) {
    return (now + 6 * earlier) * ((uint32_t)mix_bits(position) | 1);
}

static uint32_t apply_join(uint32_t a, uint32_t b) {
    return a * (2 * b + 1);
}

// Valid for a part that follows no filter.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the graph
static bool is_lost(const part *self, uint64_t position) {
    if (self->kind == JOIN) {
        return is_lost(self->inputs[0], position) || is_lost(self->inputs[1], position);
    }
    const part *source = self->first_output;
    for (size_t i = 0; i < MAX_GAPS; i++) {
        if (position >= source->gaps[i][0] && position < source->gaps[i][1]) {
            return true;
        }
    }
    return source->is_live && source->dropped[position];
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the graph
static uint32_t compute_expected(const part *node, uint64_t position, size_t column) {
    if (position >= node->frames) { // also before the start
        return 0;
    }
    if (node->kind == SOURCE) {
        return is_lost(node, position) ? 0 : get_source_sample(node, position, column);
    }
    const uint64_t input_position = position * node->down / node->up;
    const uint32_t first = compute_expected(node->inputs[0], input_position, column);
    return node->kind == JOIN
               ? apply_join(first, compute_expected(node->inputs[1], input_position, column))
               : apply_filter(
                     first,
                     compute_expected(node->inputs[0], input_position - node->history, column),
                     position + (node != node->first_output));
}

// The blocks --------------------------------------------------------------------------------------

// Wide frames leave the rings little spare capacity. Only the first and last columns are used.
#define FOR_EACH_CHECKED_COLUMN(column)                                                            \
    for (size_t column = 0; (column) < model.width; (column) += model.width - (model.width > 1))

static part *get_part(const void *state) {
    return &model.parts[*(const int64_t *)state];
}

static uint32_t *get_sample(const saw_span *span, ptrdiff_t frame, size_t column) {
    return (uint32_t *)span->data + frame * (ptrdiff_t)model.width + column;
}

static int configure(void *state, saw_setup *setup) {
    const part *self = get_part(state);
    setup->stateless = self->stateless;
    setup->blocking = self->blocking;
    setup->consume = self->step * self->down;
    setup->produce = self->step * self->up;
    setup->history = self->history;
    if (self->kind == JOIN) {
        setup->lookahead = 0;
    }
    if (self->kind == PACKER) {
        setup->outputs[0].type = SAW_PACKETS;
        saw_set_packet_limits(setup->node, self->step * sizeof(saw_packet), sizeof(saw_packet));
    }
    for (size_t port = 0; self->kind == SOURCE && port < setup->output_count; port++) {
        saw_stream *output = &setup->outputs[port];
        output->type = SAMPLE_TYPE;
        output->width = model.width;
        output->rate = 100;
        output->frames = self->stateless ? self->frames : SAW_UNKNOWN_LENGTH;
        output->pacing = self->is_live ? SAW_PACING_LIVE : SAW_PACING_LOSSLESS;
    }
    return 0;
}

static int start_source(void *state, const saw_setup *setup) {
    const part *self = get_part(state);
    for (size_t i = 0; self->stateless && i < MAX_GAPS; i++) {
        saw_post_gap(setup->node, self->gaps[i][0], self->gaps[i][1] - self->gaps[i][0], false);
    }
    return 0;
}

// Like a radio, it delivers fewer frames than requested, and detects a gap when it reaches it.
static void limit_source_span(part *self, saw_io *io) {
    saw_span *span = &io->outputs[0];
    uint64_t end = span->position + 1 + mix_bits(span->position) % span->frames;
    end = end < self->frames ? end : self->frames;
    for (size_t i = 0; i < MAX_GAPS; i++) {
        const uint64_t *gap = self->gaps[i];
        if (gap[0] < gap[1] && gap[0] >= span->position && gap[0] <= end) {
            saw_post_gap(io->node, gap[0], gap[1] - gap[0], false);
            end = gap[0];
        }
    }
    span->frames = end - span->position;
    io->end_of_stream = end == self->frames;
    for (size_t frame = 0; saw_is_overrun(io) && frame < span->frames; frame++) {
        self->dropped[span->position + frame] = true;
        self->lost++;
    }
}

static int write_source_frames(void *state, saw_io *io) {
    part *self = get_part(state);
    const saw_span *span = &io->outputs[0];
    if (!self->stateless) {
        limit_source_span(self, io);
    }
    for (size_t frame = 0; frame < span->frames; frame++) {
        FOR_EACH_CHECKED_COLUMN(column) {
            *get_sample(span, frame, column) =
                get_source_sample(self, span->position + frame, column);
            if (self->second_output) {
                *get_sample(&span[1], frame, column) =
                    get_source_sample(self->second_output, span->position + frame, column);
            }
        }
    }
    return 0;
}

static int transform_frames(void *state, saw_io *io) {
    const part *self = get_part(state);
    for (size_t port = 0; port < 1U + (self->second_output != NULL); port++) {
        const saw_span *output = &io->outputs[port];
        for (size_t frame = 0; frame < output->frames; frame++) {
            const ptrdiff_t index = frame * self->down / self->up;
            FOR_EACH_CHECKED_COLUMN(column) {
                const uint32_t first = *get_sample(&io->inputs[0], index, column);
                *get_sample(output, frame, column) =
                    self->kind == JOIN
                        ? apply_join(first, *get_sample(&io->inputs[1], index, column))
                        : apply_filter(
                              first,
                              *get_sample(&io->inputs[0], index - (ptrdiff_t)self->history, column),
                              output->position + frame + port);
            }
        }
    }
    return 0;
}

static int check_order(void *state, saw_io *io) {
    part *self = get_part(state);
    const saw_span *span = &io->inputs[0];
    if (model.has_long_gaps ? span->position < self->next_position
                            : span->position != self->next_position) {
        return saw_fail(io->node, "frame %lu follows %lu", span->position, self->next_position);
    }
    self->next_position = span->position + span->frames;
    return 0;
}

static int check_segment(part *self, saw_io *io, const saw_segment *segment) {
    const bool is_skip = segment->position > self->next_position &&
                         !compute_expected(self->inputs[0], self->next_position, 0) &&
                         !compute_expected(self->inputs[0], segment->position - 1, 0);
    if (segment->position != self->next_position && !is_skip) {
        return saw_fail(io->node, "frame %lu follows %lu", segment->position, self->next_position);
    }
    for (size_t frame = 0; frame < segment->frames; frame++) {
        if (!self->follows_filter &&
            segment->is_lost != is_lost(self->inputs[0], segment->position + frame)) {
            return saw_fail(io->node, "frame %lu has the wrong gap flag",
                            segment->position + frame);
        }
        FOR_EACH_CHECKED_COLUMN(column) {
            const uint32_t actual = *get_sample(&io->inputs[0], segment->offset + frame, column);
            if (actual != compute_expected(self->inputs[0], segment->position + frame, column) ||
                (segment->is_lost && actual && !self->follows_join)) {
                return saw_fail(io->node, "frame %lu is wrong", segment->position + frame);
            }
        }
    }
    self->next_position = segment->position + segment->frames;
    return 0;
}

static int check_packets(part *self, saw_io *io) {
    SAW_FOR_EACH_PACKET(packet, io->inputs[0]) {
        if (packet->start < self->next_position ||
            packet->id != compute_expected(self->inputs[0]->inputs[0], packet->start, 0)) {
            return saw_fail(io->node, "the packet of frame %lu is wrong", packet->start);
        }
        self->next_position = packet->start + !packet->last;
        self->packet_count++;
    }
    return 0;
}

static int check_input(void *state, saw_io *io) {
    part *self = get_part(state);
    if (self->is_slow && self->next_position == 0) {
        usleep(2000);
    }
    if (self->inputs[0]->kind == PACKER) {
        return check_packets(self, io);
    }
    for (size_t i = 0; i < saw_get_segments(io, 0).count; i++) {
        if (check_segment(self, io, &saw_get_segments(io, 0).items[i]) != 0) {
            return -1;
        }
    }
    return 0;
}

// A packet for each frame that is not lost, and one for the end.
static int write_packets(void *state, saw_io *io) {
    part *self = get_part(state);
    saw_packet *first = io->outputs[0].data;
    saw_packet *next = first;
    for (const saw_segment *s = saw_get_segments(io, 0).items;
         s < saw_get_segments(io, 0).items + saw_get_segments(io, 0).count; s++) {
        for (size_t frame = 0; !s->is_lost && frame < s->frames; frame++) {
            *next++ = (saw_packet){*get_sample(&io->inputs[0], s->offset + frame, 0),
                                   s->position + frame};
        }
    }
    if (io->end_of_stream) {
        *next++ = (saw_packet){.start = self->next_position, .last = 1};
    }
    self->packet_count += next - first;
    *saw_get_packet_byte_counter(io) = (next - first) * sizeof *next;
    return check_input(state, io);
}

static const saw_param params[] = {{"part", SAW_PARAM_INTEGER, 0, "its index in the model"}, {0}};

#define PART                                                                                       \
    .params = params, .state_size = sizeof(int64_t), .configure = configure, .help = "",           \
    .variadic_outputs = true
static const saw_block blocks[] = {
    [SOURCE] =
        {.type = "s", .outputs = {"out"}, .start = start_source, .work = write_source_frames, PART},
    [FILTER] = {.type = "f", .inputs = {"a"}, .outputs = {"out"}, .work = transform_frames, PART},
    [JOIN] = {.type = "j",
              .inputs = {"a", "b"},
              .outputs = {"out"},
              .work = transform_frames,
              .work_in_order = check_order,
              PART},
    [PACKER] = {.type = "p", .inputs = {"a"}, .outputs = {"out"}, .work = write_packets, PART},
    [SINK] = {.type = "k", .inputs = {"a"}, .accepts_packets = true, .work = check_input, PART},
};

// The graphs --------------------------------------------------------------------------------------

static part *add_part(role kind, part *a, part *b) {
    part *self = &model.parts[model.count++];
    *self = (part){kind,      {a, b},    .first_output = self,       .up = 1,
                   .down = 1, .step = 1, .frames = a ? a->frames : 0};
    self->stateless = kind < PACKER && draw_integer(0, 2);
    self->blocking = !self->stateless && draw_integer(0, 1);
    if (a) {
        self->step = draw_size(1, model.has_long_gaps ? 2 : 100);
        self->depth = 1 + (b && b->depth > a->depth ? b->depth : a->depth);
        self->follows_filter = kind == FILTER || a->follows_filter || (b && b->follows_filter);
        self->follows_join = b || a->follows_join;
        self->is_slow = !draw_integer(0, 3);
        a->is_read = (b ? b : a)->is_read = true;
    }
    return self;
}

static part *add_source(uint64_t frames) {
    part *self = add_part(SOURCE, NULL, NULL);
    self->frames = frames;
    self->is_live = self->blocking && !model.has_long_gaps && draw_integer(0, 1);
    uint64_t position = 0;
    for (size_t i = 0; !self->is_live && i < MAX_GAPS; i++) {
        position += draw_size(i > 0, frames / 2 + 1);
        const uint64_t length = model.has_long_gaps
                                    ? ((uint64_t)1 << draw_integer(23, 44)) + draw_integer(0, 99)
                                    : draw_size(0, MAX_FRAMES / 2);
        self->frames += model.has_long_gaps && position <= self->frames ? length : 0;
        if (position + length <= self->frames) {
            self->gaps[i][0] = position;
            self->gaps[i][1] = position += length;
            self->lost += length;
        }
    }
    return self;
}

// Its gaps overlap those of `source` only in part.
static part *add_parallel_source(const part *source) {
    part *self = add_part(SOURCE, NULL, NULL);
    self->frames = source->frames;
    for (size_t i = 0; i < MAX_GAPS; i++) {
        if (source->gaps[i][1]) {
            self->gaps[i][0] = source->gaps[i][0] + draw_size(0, 2000);
            self->gaps[i][1] = source->gaps[i][1] - draw_size(0, 2000);
            self->lost += self->gaps[i][1] - self->gaps[i][0];
        }
    }
    return self;
}

static void add_second_output(part *first) {
    part *second = &model.parts[model.count++];
    *second = *first;
    second->is_read = false;
    first->second_output = second;
}

static part *add_filter(part *input, size_t up, size_t down, size_t history) {
    part *self = add_part(FILTER, input, NULL);
    self->up = up;
    self->down = down;
    self->history = history;
    self->frames = input->frames ? ((input->frames + history) * up + down - 1) / down : 0;
    return self;
}

static void add_consumer(part *input) {
    const size_t down = draw_integer(1, 3);
    const size_t up = draw_integer(1, input->depth < 2 ? 3 : down);
    const size_t history = draw_size(0, 1500);
    const size_t shape = draw_integer(0, 5);
    if (shape == 0) { // two branches that differ in their steps alone
        part *branch = add_filter(input, up, down, history);
        add_part(JOIN, branch, add_filter(input, up, down, history));
    } else if (shape == 1) { // a long branch and none
        part *branch = add_filter(add_filter(input, down, 1, 0), 1, down, 0);
        branch->step = model.has_long_gaps ? 1 : draw_integer(1, 1000);
        add_part(JOIN, input, branch);
    } else if (shape == 2 && input->kind == SOURCE) {
        part *other = model.has_long_gaps ? add_parallel_source(input) : add_source(input->frames);
        const bool is_other_first = draw_integer(0, 1);
        add_part(JOIN, is_other_first ? other : input, is_other_first ? input : other);
    } else if (shape == 3) { // two outputs, which may join again
        part *branch = add_filter(input, up, down, history);
        add_second_output(branch);
        if (draw_integer(0, 1)) {
            add_part(JOIN, branch, branch + 1);
        }
    } else {
        add_filter(input, up, down, history);
    }
}

static void draw_model(uint64_t seed) {
    model.random = seed << 20;
    model.count = 0;
    model.width = draw_integer(0, 1) ? draw_integer(1, 3) : draw_integer(100, 300);
    model.has_long_gaps = !draw_integer(0, 4);
    add_source(draw_integer(0, 1) ? draw_integer(0, MAX_FRAMES) : draw_size(0, 20));
    if (!draw_integer(0, 2)) {
        add_second_output(model.parts);
    }
    for (size_t count = draw_integer(0, 4); count; count--) {
        part *input = &model.parts[draw_integer(0, model.count - 1)];
        add_consumer(input->depth < 3 ? input : model.parts);
    }
    for (size_t i = 0, count = model.count; i < count; i++) {
        if (!model.parts[i].is_read || !draw_integer(0, 3)) {
            part *input = &model.parts[i];
            part *packer = draw_integer(0, 3) ? NULL : add_part(PACKER, input, NULL);
            add_part(SINK, packer ? packer : input, NULL)->step = packer ? 1 : draw_size(1, 100);
        }
    }
}

static saw_graph *build_graph(void) {
    const size_t batch = draw_integer(0, 3) ? draw_size(1, 500) : 0;
    saw_graph *graph = saw_graph_new(&(saw_options){.device = "cpu",
                                                    .threads = (int)draw_integer(1, 5),
                                                    .batch = batch,
                                                    .poison = draw_integer(0, 1)});
    for (role kind = SOURCE; kind <= SINK; kind++) {
        saw_graph_register(graph, &blocks[kind]);
    }
    for (size_t i = 0; i < model.count; i++) {
        const part *self = &model.parts[i];
        if (self != self->first_output) {
            continue;
        }
        const saw_label name = saw_format_number((double)i);
        saw_graph_add(graph, name.text, blocks[self->kind].type);
        saw_graph_set(graph, name.text, "part", name.text);
        for (size_t port = 0; port < 2 && self->inputs[port]; port++) {
            const part *input = self->inputs[port];
            char chain[64];
            snprintf(chain, sizeof chain, "%td.out%d -> %zu.%c", input->first_output - model.parts,
                     input != input->first_output, i, "ab"[port]);
            saw_graph_connect(graph, chain);
        }
    }
    return graph;
}

static void check_statistics(saw_graph *graph, uint64_t seed) {
    uint64_t total = 0;
    uint64_t lost = 0;
    for (const part *self = model.parts; self < model.parts + model.count; self++) {
        total += self->kind == SOURCE ? self->frames * model.width : 0;
        lost += self->first_output->lost * model.width;
        if (self->kind == SINK && (self->next_position != self->frames ||
                                   self->packet_count != self->inputs[0]->packet_count)) {
            fail_msg("graph %lu: a sink got %lu of %lu frames", seed, self->next_position,
                     self->frames);
        }
    }
    if (get_statistic(graph, "samples_lost") != lost ||
        get_statistic(graph, "samples_in") != total - lost) {
        fail_msg("graph %lu: %lu samples are reported lost, not %lu, and %lu in, not %lu", seed,
                 get_statistic(graph, "samples_lost"), lost, get_statistic(graph, "samples_in"),
                 total - lost);
    }
}

static void test_random_graphs_deliver_every_frame(G_GNUC_UNUSED void **state) {
    const char *seed_text = getenv("BANDSAW_SEED");
    const uint64_t first = seed_text ? strtoull(seed_text, NULL, 10) : 0;
    for (uint64_t seed = first; seed < first + GRAPH_COUNT; seed++) {
        draw_model(seed);
        saw_graph *graph = build_graph();
        saw_graph_start(graph);
        free(saw_graph_stats(graph));
        if (saw_graph_wait(graph, TIMEOUT_MS) != SAW_OK) {
            fail_msg("graph %lu failed: %s", seed, saw_graph_error(graph));
        }
        check_statistics(graph, seed);
        saw_graph_free(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_graphs_deliver_every_frame)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
