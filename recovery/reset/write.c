/* From a draft to a committed checkpoint. */
#include "format/health.h"
#include "recovery/reset/edits.h"
#include "store/commit.h"
#include "store/save/writer.h"

#include <string.h>

typedef struct writing {
    sv_draft *draft;
    sv_state state; /* only its blocks: one for each new piece, in the order of the items */
    sv_writer *writer;
    sv_digest part;
    uint64_t stored_bytes;
    sv_manifest root;
    sv_table parts;
} writing;

static sv_status add_blocks(writing *w, const sv_draft_item *item) {
    const sv_tensor *tensor = &item->stored.info.tensor;
    size_t count = item->stored.info.piece_count;
    sv_filled_box *boxes = sv_arena_alloc(&w->draft->arena, count, sizeof *boxes);
    if (!boxes)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const uint64_t *bounds = item->stored.pieces[i].bounds;
        boxes[i] = (sv_filled_box){&item->fill, tensor, bounds};
        uint64_t bytes =
            sv_volume(tensor->ndim, bounds + tensor->ndim) * sv_dtype_size(tensor->dtype);
        SV_TRY(SV_PUSH(&w->state.blocks, (sv_block){.ndim = tensor->ndim,
                                                    .dtype = tensor->dtype,
                                                    .bytes = (uint32_t)bytes,
                                                    .bounds = bounds,
                                                    .source = sv_fill_source,
                                                    .source_context = &boxes[i]}));
    }
    return SV_OK;
}

static sv_status write_new_pieces(writing *w) {
    SV_EACH_ITEM(item, w->draft) {
        if (item->fill.kind != SV_FILL_NONE)
            SV_TRY(add_blocks(w, item));
    }
    size_t count = w->state.blocks.count;
    if (count == 0)
        return SV_OK;
    const sv_block **blocks = sv_arena_alloc(&w->draft->arena, count, sizeof(sv_block *));
    uint8_t *duties = sv_arena_alloc(&w->draft->arena, count, 1);
    if (!blocks || !duties)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        blocks[i] = &w->state.blocks.items[i];
    memset(duties, SV_DUTY_WRITE, count);
    SV_TRY(sv_writer_new(w->draft->base->store, &w->state, blocks, count, NULL, &w->writer));
    SV_TRY(sv_writer_run(w->writer, duties));
    return sv_writer_finish(w->writer, &w->part, &w->stored_bytes);
}

static sv_status number_part(writing *w, const sv_digest *id, uint32_t *number) {
    size_t index;
    SV_TRY(sv_table_add(&w->parts, (sv_key){id, sizeof *id, 0}, w->root.parts.count, &index));
    *number = (uint32_t)index;
    return index == w->root.parts.count ? SV_PUSH(&w->root.parts, *id) : SV_OK;
}

/* The root lists only the parts that it uses, so that the others can be collected. */
static sv_status add_tensor(writing *w, const sv_draft_item *item, size_t *next_block) {
    sv_stored_tensor stored = item->stored;
    stored.pieces =
        sv_arena_copy(&w->root.arena, stored.pieces, stored.info.piece_count * sizeof(sv_piece));
    if (!stored.pieces)
        return SV_ERR_NO_MEMORY;
    for (sv_piece *piece = stored.pieces; piece < stored.pieces + stored.info.piece_count;
         piece++) {
        if (item->fill.kind != SV_FILL_NONE) {
            const sv_block_result *result = sv_writer_result(w->writer, (*next_block)++);
            piece->zeros = false;
            piece->first_chunk = result->first_chunk;
            sv_health_merge(&stored.info.health, &result->health);
            SV_TRY(number_part(w, &w->part, &piece->part));
        } else if (!piece->zeros) {
            SV_TRY(number_part(w, &item->home->manifest.parts.items[piece->part], &piece->part));
        }
    }
    return SV_PUSH(&w->root.tensors, stored);
}

static sv_status make_root(writing *w) {
    const sv_manifest *base = &w->draft->base->manifest;
    size_t next_block = 0;
    bool same_model = true;
    w->root.step = base->step;
    w->root.ranks = base->ranks;
    SV_EACH_ITEM(item, w->draft) {
        same_model &= !item->action || item->role != SV_ROLE_WEIGHT;
        if (item->is_tensor && !item->dropped)
            SV_TRY(add_tensor(w, item, &next_block));
        for (size_t i = 0; i < item->copy_count && !item->dropped; i++)
            SV_TRY(SV_PUSH(&w->root.values, item->copies[i]));
    }
    /* Metrics were measured on the old weights. */
    for (size_t i = 0; i < base->metrics.count && same_model; i++)
        SV_TRY(SV_PUSH(&w->root.metrics, base->metrics.items[i]));
    return SV_OK;
}

static sv_status write_all(writing *w, sv_commit *commit) {
    SV_TRY(sv_commit_begin(commit));
    SV_TRY(write_new_pieces(w));
    SV_TRY(make_root(w));
    SV_TRY(sv_commit_write_root(commit, &w->root, w->stored_bytes));
    return sv_commit_log(commit);
}

sv_status sv_draft_commit(sv_draft *draft, sv_commit *commit) {
    writing w = {.draft = draft};
    sv_status status = write_all(&w, commit);
    sv_writer_free(w.writer, status != SV_OK && !commit->maybe_logged);
    free(w.state.blocks.items);
    sv_table_free(&w.parts);
    sv_manifest_free(&w.root);
    return status;
}
