/* The pieces that a checkpoint has when it is cut for a grid. */
#ifndef SV_RECOVERY_LAYOUT_PLAN_H
#define SV_RECOVERY_LAYOUT_PLAN_H

#include "format/memory.h"
#include "recovery/layout/grid.h"

/* Which ranks hold a tensor. A total of 0 means that it is no layer's, or no expert's. */
typedef struct sv_home {
    bool first_stage, last_stage, stacked_layers;
    uint64_t layer, layer_total, expert, expert_total;
} sv_home;

typedef struct sv_planned_tensor {
    const sv_tensor_info *info;
    const char *rule; /* may be NULL */
    sv_home home;
    uint32_t buffer;                  /* its ZeRO buffer, or 0 */
    SV_ARRAY(const uint64_t *) boxes; /* as bounds; they cover it */
} sv_planned_tensor;

/* All zeros is empty. It borrows from the checkpoint and the rules. */
typedef struct sv_reshard_plan {
    sv_planned_tensor *tensors; /* in the checkpoint's order */
    size_t count;
    bool *lines_used; /* for each line of the rules */
    bool splits_over_dp;
    sv_arena arena;
} sv_reshard_plan;

/* Gives each tensor its rule, home and buffer. Free the plan also after a failure. */
sv_status sv_plan_assign(sv_reshard_plan *plan, const sv_checkpoint *checkpoint,
                         const sv_reshard_options *options);
/* Then this lists the boxes, and fills `options->rank_bytes`. */
sv_status sv_plan_cut(sv_reshard_plan *plan, const sv_checkpoint *checkpoint,
                      const sv_reshard_options *options);
void sv_plan_free(sv_reshard_plan *plan);

/* Buffers of experts have odd numbers. */
static inline bool sv_buffer_holds_experts(uint32_t buffer) {
    return buffer % 2;
}

#endif
