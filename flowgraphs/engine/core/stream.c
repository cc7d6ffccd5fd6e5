#include "flowgraphs/engine/core/stream.h"

#include <string.h>

// Streams are copied by value and share their entries, so a list is never modified.
typedef struct saw_metadata {
    saw_metadata_key key;
    const void *value;
    const saw_node *owner; // that set it
    const struct saw_metadata *next;
} saw_metadata;

// Shape -------------------------------------------------------------------------------------------

static size_t multiply_axis_sizes(const saw_axis *axes, size_t axis_count) {
    uint64_t product = 1;
    for (size_t i = 0; i < axis_count; i++) {
        product = saw_rescale_up(product, axes[i].size, 1);
    }
    return product;
}

void saw_set_shape(saw_stream *stream, const saw_axis *axes, size_t axis_count) {
    stream->width = multiply_axis_sizes(axes, axis_count);
    stream->axis_count = axis_count;
    for (size_t i = 0; i < MIN(axis_count, SAW_MAX_AXES); i++) {
        stream->axes[i] = axes[i];
    }
}

void saw_set_single_axis(saw_stream *stream, saw_axis_kind kind, size_t size) {
    saw_set_shape(stream, &(saw_axis){kind, size}, 1);
}

const saw_axis *saw_find_axis(const saw_stream *stream, saw_axis_kind kind) {
    for (size_t i = 0; i < MIN(stream->axis_count, SAW_MAX_AXES); i++) {
        if (stream->axes[i].kind == kind) {
            return &stream->axes[i];
        }
    }
    return NULL;
}

const char *saw_get_axis_name(saw_axis_kind kind) {
    static const char *const names[] = {"column",         "input",   "beam", "baseline",
                                        "coarse_channel", "channel", "bin"};
    return names[kind < G_N_ELEMENTS(names) ? kind : SAW_AXIS_GENERIC];
}

static bool have_same_axes(const saw_stream *a, const saw_stream *b) {
    bool is_same = a->axis_count == b->axis_count;
    for (size_t i = 0; is_same && i < a->axis_count; i++) {
        is_same = a->axes[i].kind == b->axes[i].kind && a->axes[i].size == b->axes[i].size;
    }
    return is_same;
}

int saw_complete_shape(saw_node *node, saw_stream *output, const saw_stream *input) {
    if (output->width == 0 || output->width > SAW_MAX_WIDTH || output->axis_count > SAW_MAX_AXES) {
        return saw_fail(node,
                        "its frames would have %zu samples in %zu axes; the limits are 1 to %zu "
                        "samples and %d axes",
                        output->width, output->axis_count, SAW_MAX_WIDTH, SAW_MAX_AXES);
    }
    const size_t product = multiply_axis_sizes(output->axes, output->axis_count);
    if (product == output->width) {
        return 0;
    }
    if (!have_same_axes(output, input)) {
        return saw_fail(node, "its output has a width of %zu, but its axes hold %zu samples",
                        output->width, product);
    }
    saw_set_shape(output, &(saw_axis){SAW_AXIS_GENERIC, output->width}, output->width > 1);
    return 0;
}

int saw_require_single_channel(saw_node *node) {
    const size_t width = node->setup.inputs[0].width;
    return width == 1 ? 0
                      : saw_fail(node,
                                 "it takes one channel, but its input has %zu; select one with a "
                                 "pick block's `channel` or `column`",
                                 width);
}

const saw_edge *saw_find_source_edge(const saw_edge *edge) {
    while (!saw_is_source(edge->writer)) {
        edge = edge->writer->inputs[0].edge;
    }
    return edge;
}

const saw_stream *saw_get_source_stream(const saw_node *node) {
    return &saw_find_source_edge(node->inputs[0].edge)->stream;
}

// Metadata ----------------------------------------------------------------------------------------

const void *saw_get_metadata(const saw_stream *stream, const saw_metadata_key *key) {
    for (const saw_metadata *entry = stream->metadata; entry; entry = entry->next) {
        if (strcmp(entry->key.name, key->name) == 0) {
            return entry->key.size == key->size ? entry->value : NULL;
        }
    }
    return NULL;
}

static int prepend_entry(saw_node *node, saw_stream *stream, saw_metadata entry) {
    saw_metadata *copy = saw_alloc(node, 1, sizeof *copy);
    if (!copy) {
        return -1;
    }
    *copy = entry;
    copy->next = stream->metadata;
    stream->metadata = copy;
    return 0;
}

// An entry without a value hides the older ones with its key.
int saw_set_metadata(saw_node *node, saw_stream *stream, const saw_metadata_key *key,
                     const void *value) {
    void *copy = value ? saw_alloc(node, 1, key->size) : NULL;
    if (value && !copy) {
        return -1;
    }
    return prepend_entry(node, stream,
                         (saw_metadata){*key, copy ? memcpy(copy, value, key->size) : NULL, node});
}

int saw_invalidate_metadata(saw_node *node, saw_stream *output, const saw_stream *input) {
    const bool has_new_frequencies =
        output->frequencies != input->frequencies || output->centre != input->centre;
    const unsigned changes =
        (node->setup.consume != node->setup.produce ? SAW_DEPENDS_ON_RATE : 0) |
        (have_same_axes(output, input) ? 0 : SAW_DEPENDS_ON_SHAPE) |
        (has_new_frequencies ? SAW_DEPENDS_ON_FREQUENCIES : 0);
    const saw_stream original = *output;
    output->metadata = NULL;
    for (const saw_metadata *entry = original.metadata; entry; entry = entry->next) {
        const bool is_visible =
            entry->value && saw_get_metadata(&original, &entry->key) == entry->value;
        if (is_visible && (entry->owner == node || !(entry->key.dependencies & changes)) &&
            prepend_entry(node, output, *entry)) {
            return -1;
        }
    }
    return 0;
}
