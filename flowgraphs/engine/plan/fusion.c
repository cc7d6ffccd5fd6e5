// Fuses neighbouring blocks that consist of stages. Only the roles of the stages decide.
#include "flowgraphs/engine/core/params.h"
#include "flowgraphs/engine/core/registry.h"
#include "flowgraphs/engine/plan/plan.h"

#include <string.h>

#define MAX_TRANSFORMS 2
#define MAX_STAGES 32

// The position of a sequence of stages in the grammar of stage.h.
typedef struct stage_chain {
    enum { BEFORE_ROWS, IN_ROWS, AFTER_ROWS } phase;
    bool changes_zero;
    size_t row_size, transform_count, stage_count;
} stage_chain;

static bool try_append_stage(stage_chain *chain, const saw_stage *stage) {
    if (++chain->stage_count > MAX_STAGES) {
        return false;
    }
    if (stage->role == SAW_ROLE_MAP) {
        chain->changes_zero |= !stage->keeps_zero;
        return true;
    }
    // A load reads zeros around the stream, and earlier maps would be applied to them.
    const bool is_load = stage->role == SAW_ROLE_ROWS || stage->role == SAW_ROLE_FOLD;
    const bool fits = chain->phase == BEFORE_ROWS
                          ? !(is_load && chain->changes_zero)
                          : chain->phase == IN_ROWS && !is_load && stage->size == chain->row_size;
    chain->row_size = stage->size;
    chain->transform_count += stage->role == SAW_ROLE_FFT || stage->role == SAW_ROLE_IFFT;
    chain->phase = stage->role == SAW_ROLE_KEEP ? AFTER_ROWS : IN_ROWS;
    return fits && chain->transform_count <= MAX_TRANSFORMS;
}

static bool try_append_node(stage_chain *chain, const saw_node *node) {
    for (size_t i = 0; i < node->traits.stage_count; i++) {
        if (!try_append_stage(chain, &node->traits.stages[i])) {
            return false;
        }
    }
    return true;
}

static bool consists_of_stages(const saw_node *node) {
    return node->setup.input_count == 1 && node->setup.output_count == 1 &&
           (node->traits.stage_count || !node->block->work);
}

// Returns the block that may be fused after `last`, or NULL. Rounding to integers cannot be
// omitted.
static saw_node *find_fusable_reader(const saw_node *last) {
    const saw_edge *edge = last->outputs[0];
    saw_node *reader = edge->readers->node;
    const bool is_fusable = !last->graph->options.no_fuse && !edge->readers->next_reader &&
                            edge->stream.type == saw_float_type(edge->stream.type) &&
                            consists_of_stages(reader) && reader->device == last->device;
    return is_fusable ? reader : NULL;
}

// The parts of a composite block all have its name.
static bool is_name_listed(const saw_node *fused, const saw_node *member) {
    const saw_node *earlier = fused->members;
    while (earlier != member &&
           (!earlier->block->help || strcmp(earlier->name, member->name) != 0)) {
        earlier = earlier->next_member;
    }
    return earlier != member;
}

static int merge_into_fused_node(saw_node *fused, saw_node *member) {
    saw_setup *setup = &fused->setup;
    setup->consume *= member->setup.consume;
    setup->produce *= member->setup.produce;
    setup->history += member->setup.history;
    setup->outputs[0] = member->setup.outputs[0];
    member->fused_node = fused;
    for (size_t i = 0; i < member->traits.stage_count; i++) {
        if (saw_add_stage(fused, member->traits.stages[i]) != 0) {
            return -1;
        }
    }
    if (member->plan_description) {
        saw_log(fused, SAW_LOG_PLAN, "%s", member->plan_description);
    }
    const bool is_new_name = member->block->help && !is_name_listed(fused, member);
    if (is_new_name) {
        fused->name =
            saw_format_string(fused, "%s%s%s", fused->name, *fused->name ? "+" : "", member->name);
    }
    saw_remove_node(member);
    return fused->name ? 0 : -1;
}

static saw_node *create_fused_node(saw_node *first) {
    saw_graph *graph = first->graph;
    stage_chain chain = {0};
    if (!try_append_node(&chain, first)) {
        saw_fail(first, "its stages are not in the order that stage.h specifies");
        return NULL;
    }
    saw_node *last = first;
    for (saw_node *next; (next = find_fusable_reader(last)) && try_append_node(&chain, next);) {
        last = last->next_member = next;
    }

    saw_node *fused = saw_create_node(graph, saw_find_block_type(graph, SAW_FUSED_BLOCK_TYPE), "",
                                      first->location);
    if (!fused || saw_apply_settings(fused) || saw_add_input(fused, first->inputs[0].edge) ||
        !saw_add_output(fused, last->outputs[0]) || saw_create_setup_streams(fused)) {
        return NULL;
    }
    fused->device = first->device;
    fused->members = first;
    fused->setup.on_gpu = first->setup.on_gpu;
    fused->setup.consume = fused->setup.produce = 1;
    fused->setup.stateless = true;
    saw_insert_node(fused, first);
    for (saw_node *member = first; member; member = member->next_member) {
        if (merge_into_fused_node(fused, member) != 0) {
            return NULL;
        }
    }
    fused->name = *fused->name ? fused->name : first->name;
    return fused;
}

int saw_fuse_stages(saw_graph *graph) {
    saw_link_readers(graph);
    SAW_FOR_EACH_NODE(node, graph) {
        if (consists_of_stages(node)) {
            node = create_fused_node(node);
            if (!node) {
                return -1;
            }
        } else if (!node->block->work && !saw_is_application_node(node)) {
            return saw_fail(node, "%s has no work()", node->block->type);
        }
    }
    return 0;
}
