// The declarations that a block makes in configure() through the optional headers.
#include "flowgraphs/engine/core/arena.h"

#include <bandsaw/composite.h>
#include <bandsaw/packet.h>
#include <bandsaw/reconfigure.h>
#include <bandsaw/sink.h>
#include <bandsaw/source.h>

int saw_add_stage(saw_node *node, saw_stage stage) {
    saw_node_traits *traits = &node->traits;
    saw_stage *stages = saw_alloc(node, traits->stage_count + 1, sizeof *stages);
    if (!stages) {
        return -1;
    }
    for (size_t i = 0; i < traits->stage_count; i++) {
        stages[i] = traits->stages[i];
    }
    stages[traits->stage_count++] = stage;
    traits->stages = stages;
    return 0;
}

saw_stage_list saw_get_stages(const saw_node *node) {
    return (saw_stage_list){node->traits.stages, node->traits.stage_count,
                            !node->graph->options.no_fuse};
}

const void *saw_get_init_data(const saw_node *node) {
    return node->init_data;
}

bool saw_is_dry_run(const saw_node *node) {
    return node->graph->is_dry_run;
}

void saw_set_source_period(saw_node *node, uint64_t frames) {
    node->traits.period = frames;
}

void saw_drain_on_stop(saw_node *node) {
    node->traits.drains_on_stop = true;
}

void saw_request_segments(saw_node *node) {
    node->traits.requests_segments = true;
}

void saw_allow_shards(saw_node *node) {
    node->traits.allows_shards = true;
}

uint64_t saw_get_first_position(const saw_node *node) {
    return node->shard_output.first;
}

void saw_set_packet_limits(saw_node *node, size_t step_bytes, size_t call_bytes) {
    node->traits.packet_step_bytes = step_bytes;
    node->traits.packet_call_bytes = call_bytes;
}

int saw_lock_param(saw_node *target, const char *param, const char *reason) {
    saw_setting *lock = saw_alloc(target, 1, sizeof *lock);
    if (!lock) {
        return -1;
    }
    *lock = (saw_setting){saw_format_string(target, "%s", param),
                          saw_format_string(target, "%s", reason), .next = target->locked_params};
    target->locked_params = lock;
    return 0;
}

bool saw_attach_controller(saw_node *controller, saw_node *target) {
    if (target->controller) {
        return false;
    }
    target->controller = controller;
    controller->controlled = target;
    return true;
}
