#include "flowgraphs/engine/plan/plan.h"

saw_status saw_graph_plan(saw_graph *graph) {
    static int (*const passes[])(saw_graph *) = {
        saw_build_graph,      saw_configure_graph, saw_insert_adapters, saw_fuse_stages,
        saw_insert_transfers, saw_size_rings,      saw_plan_shard,
    };
    if (graph->is_planned) {
        return graph->status;
    }
    for (size_t pass = 0; pass < G_N_ELEMENTS(passes) && graph->status == SAW_OK; pass++) {
        passes[pass](graph);
    }
    graph->is_planned = true;
    return graph->status;
}
