// For blocks that are made of other blocks, or that execute stages.
//
// In configure(), a block with one input and at most one output may replace itself by a chain of
// parts. Each call appends one part.
#ifndef BANDSAW_COMPOSITE_H
#define BANDSAW_COMPOSITE_H

#include <bandsaw/block.h>

SAW_BEGIN_DECLARATIONS

// Returns NULL after recording the error.
SAW_API saw_node *saw_add_part(saw_node *node, const char *type);
// Returns -1 if `part` is NULL.
SAW_API int saw_set_part_param(saw_node *part, const char *param, const char *format, ...)
    SAW_PRINTF(3);
// Adds a part that receives `init_data`, which must live as long as the graph.
SAW_API int saw_add_internal_part(saw_node *node, const char *type, const void *init_data);
// Returns NULL unless the node was added by saw_add_internal_part.
SAW_API const void *saw_get_init_data(const saw_node *node);

typedef struct saw_stage_list {
    const saw_stage *items;
    size_t count;
    bool allows_fusion; // false with the option `no_fuse`: use the FFT library's own kernels
} saw_stage_list;

// The stages that the node has added. For the block "stages", those of all the fused blocks.
SAW_API saw_stage_list saw_get_stages(const saw_node *node);

SAW_END_DECLARATIONS

#endif
