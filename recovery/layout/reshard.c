/* Writes a checkpoint again with other pieces. The writer pulls one chunk at a time from the old
 * one, so memory does not grow with the tensors, and chunks that stay the same are shared. */
#include <inttypes.h>

#include "recovery/layout/plan.h"
#include "store/commit.h"
#include "store/load/read.h"
#include "store/save/pending.h"
#include "store/save/writer.h"

/* Where a new box's bytes come from. */
typedef struct origin {
    sv_checkpoint *checkpoint;
    const uint64_t *bounds;
    sv_stored_tensor tensor;
    sv_piece only; /* for one copy of a replica, all that `tensor` has */
} origin;

typedef struct copier {
    sv_checkpoint *old;
    sv_state state; /* only its tensors, blocks and arena */
    sv_manifest manifest;
    sv_commit commit;
    sv_writer *writer;
} copier;

static sv_status read_origin(void *context, uint64_t offset, void *out, size_t size) {
    const origin *from = context;
    const sv_stored_tensor *source = &from->tensor;
    const sv_tensor *tensor = &source->info.tensor;
    size_t element_bytes = sv_dtype_size(tensor->dtype);
    sv_shard shard = {.tensor = *tensor,
                      .region = {from->bounds, from->bounds + tensor->ndim, true,
                                 offset / element_bytes, size / element_bytes},
                      .data = out};
    sv_blocks blocks = {0};
    sv_arena arena = {0};
    sv_status status = sv_blocks_add(&blocks, &arena, 0, &shard);
    if (status == SV_OK)
        status = sv_read_blocks(from->checkpoint, &blocks, &source, false);
    free(blocks.items);
    sv_arena_free(&arena);
    return status;
}

/* With `only`, the box is that stored piece, whichever copy of a replica it is. */
static sv_status add_box(copier *c, uint32_t index, const uint64_t *bounds, const sv_piece *only) {
    origin *from = sv_arena_alloc(&c->state.arena, 1, sizeof *from);
    if (!from)
        return SV_ERR_NO_MEMORY;
    *from = (origin){c->old, bounds, c->old->manifest.tensors.items[index], {0}};
    if (only) {
        from->only = *only;
        from->only.alternate = false;
        from->only.holder_count = 0;
        from->tensor.pieces = &from->only;
        from->tensor.info.piece_count = 1;
    }
    const sv_tensor *tensor = &from->tensor.info.tensor;
    sv_shard shard = {.tensor = *tensor,
                      .region = {.offset = bounds, .extent = bounds + tensor->ndim},
                      .source = read_origin,
                      .source_context = from};
    return sv_blocks_add(&c->state.blocks, &c->state.arena, index, &shard);
}

/* What belongs to particular ranks keeps its pieces, so that it can still go back to them. */
static sv_status add_tensor(copier *c, uint32_t index, const sv_planned_tensor *planned) {
    const sv_stored_tensor *old = &c->old->manifest.tensors.items[index];
    bool kept = old->info.tensor.per_rank || old->info.replicas_differ;
    size_t first = c->state.blocks.count;
    SV_TRY(SV_PUSH(&c->state.tensors, old->info.tensor));
    for (size_t i = 0; kept && i < old->info.piece_count; i++)
        SV_TRY(add_box(c, index, old->pieces[i].bounds, &old->pieces[i]));
    for (size_t i = 0; !kept && i < planned->boxes.count; i++)
        SV_TRY(add_box(c, index, planned->boxes.items[i], NULL));

    size_t count = c->state.blocks.count - first;
    sv_stored_tensor tensor = {old->info, sv_arena_alloc(&c->state.arena, count, sizeof(sv_piece))};
    if (!tensor.pieces)
        return SV_ERR_NO_MEMORY;
    tensor.info.piece_count = count;
    tensor.info.tensor.layout = planned->rule;
    for (size_t i = 0; i < count; i++) { /* a stored piece is one block */
        tensor.pieces[i] = kept ? old->pieces[i] : (sv_piece){0};
        tensor.pieces[i].bounds = c->state.blocks.items[first + i].bounds;
        tensor.pieces[i].part = 0;
        tensor.pieces[i].zeros = false;
    }
    return SV_PUSH(&c->manifest.tensors, tensor);
}

static sv_status describe(copier *c, const sv_reshard_plan *plan) {
    const sv_manifest *old = &c->old->manifest;
    c->manifest.step = old->step;
    c->manifest.ranks = old->ranks;
    for (size_t i = 0; i < old->metrics.count; i++)
        SV_TRY(SV_PUSH(&c->manifest.metrics, old->metrics.items[i]));
    for (size_t i = 0; i < old->values.count; i++)
        SV_TRY(SV_PUSH(&c->manifest.values, old->values.items[i]));
    for (uint32_t i = 0; i < plan->count; i++)
        SV_TRY(add_tensor(c, i, &plan->tensors[i]));
    if (c->state.blocks.count > 0) /* it gets its id once it is written */
        SV_TRY(SV_PUSH(&c->manifest.parts, (sv_digest){0}));
    return sv_manifest_check(&c->manifest);
}

static sv_status write_pieces(copier *c, uint64_t *stored_bytes) {
    size_t count = c->state.blocks.count;
    const sv_block **blocks = sv_arena_alloc(&c->state.arena, count, sizeof(sv_block *));
    uint8_t *duties = sv_arena_alloc(&c->state.arena, count, 1);
    if (!blocks || !duties)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        blocks[i] = &c->state.blocks.items[i];
        duties[i] = SV_DUTY_WRITE;
    }
    sv_digest part;
    SV_TRY(sv_writer_new(c->old->store, &c->state, blocks, count, c->old, &c->writer));
    SV_TRY(sv_writer_run(c->writer, duties));
    SV_TRY(sv_writer_finish(c->writer, &part, stored_bytes));
    if (count > 0)
        c->manifest.parts.items[0] = part;
    size_t block = 0;
    for (size_t i = 0; i < c->manifest.tensors.count; i++) {
        sv_stored_tensor *tensor = &c->manifest.tensors.items[i];
        for (size_t j = 0; j < tensor->info.piece_count; j++)
            tensor->pieces[j].first_chunk = sv_writer_result(c->writer, block++)->first_chunk;
    }
    return SV_OK;
}

static sv_status commit_copy(copier *c, sv_checkpoint **made) {
    uint64_t stored_bytes;
    SV_TRY(write_pieces(c, &stored_bytes));
    SV_TRY(sv_commit_write_root(&c->commit, &c->manifest, stored_bytes));
    SV_TRY(sv_commit_log(&c->commit));
    if (!made)
        return SV_OK;
    return sv_checkpoint_new(c->old->store, &c->commit.entry, sv_buffer_view(&c->commit.root),
                             made);
}

static void warn_of_unused_lines(const sv_store *store, const sv_reshard_plan *plan,
                                 const sv_rules *rules) {
    for (size_t i = 0; i < sv_rules_count(rules); i++) {
        const sv_rules_line *line = sv_rules_at(rules, i);
        if (!plan->lines_used[i])
            sv_warn(store, "%s, line %zu: \"%s\" is the first match of no tensor's full name",
                    line->origin, line->number, line->glob);
    }
}

static sv_status plan_and_copy(copier *c, sv_reshard_plan *plan, const sv_reshard_options *options,
                               sv_checkpoint **made) {
    SV_TRY(sv_plan_assign(plan, c->old, options));
    warn_of_unused_lines(c->old->store, plan, options->rules);
    SV_TRY(sv_plan_cut(plan, c->old, options));
    SV_TRY(describe(c, plan));
    return options->dry_run ? SV_OK : commit_copy(c, made);
}

/* The parent is fixed before the ref is resolved, so that no newer checkpoint can slip in between
 * and be hidden by the copy. */
static sv_status begin(copier *c, sv_store *store, const sv_reshard_options *options) {
    SV_TRY(sv_checkpoint_open(store, options->ref, &c->old));
    if (options->dry_run)
        return SV_OK;
    sv_checkpoint_free(c->old); /* it has shown that there is a store, which a commit would make */
    c->old = NULL;
    SV_TRY(sv_commit_begin(&c->commit));
    return sv_checkpoint_open(store, options->ref, &c->old);
}

sv_status sv_reshard(sv_store *store, const sv_reshard_options *given, sv_checkpoint **checkpoint) {
    if (checkpoint)
        *checkpoint = NULL;
    sv_reshard_options options = *given;
    sv_grid placed = given->grid;
    SV_TRY(sv_store_usable(store));
    SV_TRY(sv_grid_place(&placed, 0));
    SV_TRY(sv_grid_resolve(&placed, &options.grid));
    if (options.zero > 3)
        return sv_fail(SV_ERR_INVALID, "the ZeRO stage is 0 to 3, not %u", options.zero);
    SV_TRY(sv_store_enter(store));
    SV_TRY(sv_store_leave(store, sv_pending_settle(store)));

    copier c = {.commit = {.store = store, .needs_same_parent = true}};
    sv_reshard_plan plan = {0};
    sv_status status = begin(&c, store, &options);
    if (status == SV_OK && (status = plan_and_copy(&c, &plan, &options, checkpoint)) != SV_OK)
        sv_error_prefix("step %" PRId64, c.old->summary.step);
    sv_writer_free(c.writer, !c.commit.maybe_logged);
    sv_commit_free(&c.commit);
    sv_manifest_free(&c.manifest);
    free(c.state.tensors.items);
    free(c.state.blocks.items);
    sv_arena_free(&c.state.arena);
    sv_plan_free(&plan);
    sv_checkpoint_free(c.old);
    return status;
}
