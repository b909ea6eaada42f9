/* Asks each rank of a grid for the boxes that it would hold. */
#include <string.h>

#include "format/box.h"
#include "format/table.h"
#include "recovery/layout/local.h"
#include "recovery/layout/plan.h"

/* Of ranks that differ, times tensors. Each pair takes about a microsecond. */
#define MAX_PAIRS (UINT64_C(1) << 28)

typedef struct cutter {
    sv_reshard_plan *plan;
    sv_grid grid;                /* at the current rank */
    sv_planned_tensor **sorted;  /* by buffer */
    sv_planned_tensor **members; /* of the current buffer, on this rank */
    sv_tensor *parameters;       /* the same, for sv_flat */
    sv_table seen;
    uint64_t bytes; /* of the current rank */
} cutter;

static int by_buffer(const void *left, const void *right) {
    const sv_planned_tensor *a = *(sv_planned_tensor *const *)left;
    const sv_planned_tensor *b = *(sv_planned_tensor *const *)right;
    if (a->buffer != b->buffer)
        return a->buffer < b->buffer ? -1 : 1;
    return (a > b) - (a < b);
}

static sv_status is_held(const sv_grid *grid, const sv_home *home, bool *held) {
    *held = (!home->first_stage && !home->last_stage) || (home->first_stage && !grid->pp_rank) ||
            (home->last_stage && grid->pp_rank == grid->pp - 1);
    if (home->layer_total) {
        sv_range runs[SV_MAX_VIRTUAL_STAGES];
        SV_TRY(sv_grid_runs(grid, home->layer_total, runs));
        *held = false;
        for (uint32_t i = 0; i < grid->virtual_stages; i++)
            *held |= home->layer - runs[i].start < runs[i].count;
    }
    if (home->expert_total) {
        sv_range experts;
        SV_TRY(sv_grid_experts(grid, home->expert_total, &experts.start, &experts.count));
        *held &= home->expert - experts.start < experts.count;
    }
    return SV_OK;
}

/* Stages that share a tensor may cut it differently, so the first one's boxes stand for all. */
static bool is_also_on_first_stage(const sv_grid *grid, const sv_home *home) {
    bool own =
        home->layer_total || home->stacked_layers || (home->last_stage && !home->first_stage);
    return grid->pp_rank && !own;
}

static sv_status note_part(cutter *c, const sv_layout_part *part) {
    sv_planned_tensor *planned = c->members[part->parameter];
    const sv_tensor *tensor = &planned->info->tensor;
    uint32_t ndim = tensor->ndim;
    c->bytes += sv_volume(ndim, part->extent) * sv_dtype_size(tensor->dtype);
    if (is_also_on_first_stage(&c->grid, &planned->home))
        return SV_OK;
    uint64_t bounds[2 * SV_MAX_DIMS];
    memcpy(bounds, part->offset, ndim * sizeof *bounds);
    memcpy(bounds + ndim, part->extent, ndim * sizeof *bounds);
    sv_key key = {bounds, 2 * ndim * (uint32_t)sizeof *bounds,
                  (uint32_t)(planned - c->plan->tensors)};
    if (sv_table_find(&c->seen, key) != SV_ABSENT)
        return SV_OK;
    key.bytes = sv_arena_copy(&c->plan->arena, bounds, key.size);
    if (!key.bytes)
        return SV_ERR_NO_MEMORY;
    size_t found;
    SV_TRY(sv_table_add(&c->seen, key, 0, &found));
    return SV_PUSH(&planned->boxes, (const uint64_t *)key.bytes);
}

/* `tensors` share one buffer. */
static sv_status cut_buffer(cutter *c, sv_planned_tensor **tensors, size_t count) {
    sv_flat flat = {.parameters = c->parameters};
    for (size_t i = 0; i < count; i++) {
        sv_tensor tensor = tensors[i]->info->tensor;
        bool held;
        SV_TRY(sv_layout_blame(is_held(&c->grid, &tensors[i]->home, &held), &tensor));
        if (!held || tensor.per_rank)
            continue;
        tensor.layout = tensors[i]->rule;
        c->members[flat.parameter_count] = tensors[i];
        c->parameters[flat.parameter_count++] = tensor;
    }
    if (tensors[0]->buffer) {
        uint32_t spread = sv_buffer_holds_experts(tensors[0]->buffer) ? c->grid.ep : 1;
        flat.parts = c->grid.dp / spread;
        flat.part = c->grid.dp_rank / spread;
    }
    sv_layout_part *parts;
    size_t part_count;
    sv_status status = sv_layout_parts(&c->grid, &flat, &parts, &part_count);
    for (size_t i = 0; status == SV_OK && i < part_count; i++)
        status = note_part(c, &parts[i]);
    sv_layout_parts_free(parts);
    return status;
}

static sv_status cut_rank(cutter *c) {
    c->bytes = 0;
    for (size_t first = 0, end = 0; first < c->plan->count; first = end) {
        while (end < c->plan->count && c->sorted[end]->buffer == c->sorted[first]->buffer)
            end++;
        SV_TRY(cut_buffer(c, c->sorted + first, end - first));
    }
    return SV_OK;
}

static sv_status cut_ranks(cutter *c, uint64_t *rank_bytes) {
    sv_grid *grid = &c->grid;
    uint32_t distinct_dp = c->plan->splits_over_dp ? grid->dp : grid->ep;
    if ((uint64_t)distinct_dp * grid->tp * grid->pp * c->plan->count > MAX_PAIRS)
        return sv_fail(SV_ERR_INVALID, "ranks that differ, times tensors, must be at most 2^28");
    for (uint32_t rank = 0; rank < grid->dp * grid->tp * grid->pp; rank++) {
        SV_TRY(sv_grid_place(grid, rank));
        bool repeats = grid->dp_rank >= distinct_dp;
        if (!repeats)
            SV_TRY(cut_rank(c));
        if (rank_bytes)
            rank_bytes[rank] = repeats ? rank_bytes[rank - distinct_dp * grid->tp] : c->bytes;
    }
    return SV_OK;
}

sv_status sv_plan_cut(sv_reshard_plan *plan, const sv_checkpoint *checkpoint,
                      const sv_reshard_options *options) {
    cutter c = {.plan = plan, .grid = options->grid};
    c.sorted = (sv_planned_tensor **)sv_arena_alloc(&plan->arena, 2 * plan->count, sizeof(void *));
    c.parameters = sv_arena_alloc(&plan->arena, plan->count, sizeof *c.parameters);
    if (!c.sorted || !c.parameters)
        return SV_ERR_NO_MEMORY;
    c.members = c.sorted + plan->count;
    for (size_t i = 0; i < plan->count; i++)
        c.sorted[i] = &plan->tensors[i];
    qsort((void *)c.sorted, plan->count, sizeof(void *), by_buffer);
    sv_status status = cut_ranks(&c, options->rank_bytes);
    sv_table_free(&c.seen);

    /* Per-rank tensors load only on as many ranks as saved them. */
    uint32_t ranks = c.grid.dp * c.grid.tp * c.grid.pp;
    if (options->rank_bytes && sv_checkpoint_summary(checkpoint)->ranks == ranks)
        for (size_t i = 0; i < plan->count; i++)
            if (plan->tensors[i].info->tensor.per_rank)
                options->rank_bytes[plan->tensors[i].info->rank] +=
                    plan->tensors[i].info->logical_bytes;
    return status;
}
