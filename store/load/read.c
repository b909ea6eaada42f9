#include "store/load/read.h"

#include <inttypes.h>
#include <string.h>

#include "format/finder.h"
#include "store/fetch.h"

/* One chunk's contribution to one block. */
typedef struct use {
    const sv_chunk_ref *chunk;
    const sv_block *block;
    const sv_piece *piece;
    uint64_t index; /* of the chunk in the piece */
    sv_leaves leaves;
} use;

typedef struct reader {
    sv_checkpoint *checkpoint;
    const sv_stored_tensor *const *sources;
    bool own_copies;
    sv_finder finder;
    SV_ARRAY(use) uses;
    SV_ARRAY(sv_fetch) fetches;
} reader;

static const sv_piece *choose_copy(reader *r, const sv_block *block, const sv_piece *first) {
    sv_checkpoint *checkpoint = r->checkpoint;
    const sv_stored_tensor *source = r->sources[block->tensor];
    if (first->holder_count == 0)
        return first;
    if (r->own_copies && sv_checkpoint_has_same_ranks(checkpoint) &&
        memcmp(block->bounds, first->bounds, 2 * sizeof(uint64_t) * block->ndim) == 0) {
        const sv_piece *end = source->pieces + source->info.piece_count;
        for (const sv_piece *copy = first; copy == first || (copy < end && copy->alternate);
             copy++) {
            if (sv_holders_include(copy->holders, copy->holder_count,
                                   checkpoint->store->ranks.group.rank))
                return copy;
        }
    }
    if (!atomic_exchange(&checkpoint->warned_of_tensors, true))
        sv_warn(checkpoint->store,
                "step %" PRId64 ": the replicas of tensor \"%s\" differed when it was saved, and "
                "this is another layout. Taking rank %u's copy, and the lowest rank's for any "
                "other that differed.",
                checkpoint->summary.step, source->info.tensor.name, first->holders[0]);
    return first;
}

static sv_status plan_piece(reader *r, const sv_block *block, const sv_piece *piece,
                            const sv_box *wanted) {
    size_t element_bytes = sv_dtype_size(block->dtype);
    if (piece->zeros) {
        sv_strided memory;
        sv_block_memory(block, wanted, &memory);
        sv_strided_clear(&memory, wanted, element_bytes);
        return SV_OK;
    }
    sv_piece_chunks chunks;
    SV_TRY(sv_checkpoint_chunks(r->checkpoint, &r->sources[block->tensor]->info.tensor, piece,
                                &chunks));
    for (uint64_t i = 0; i < chunks.cut.count; i++) {
        sv_box chunk;
        sv_box common;
        sv_cut_part(&chunks.cut, &chunks.box, i, &chunk);
        if (sv_box_intersect(&chunk, wanted, &common))
            SV_TRY(SV_PUSH(&r->uses, (use){&chunks.refs[i], block, piece, i,
                                           sv_chunk_leaves_for(&chunk, element_bytes, &common)}));
    }
    return SV_OK;
}

static sv_status plan_block(reader *r, const sv_block *block) {
    const sv_stored_tensor *source = r->sources[block->tensor];
    sv_box box;
    sv_box_from_bounds(&box, block->ndim, block->bounds);
    SV_TRY(sv_finder_find(&r->finder, source, &box));
    for (size_t i = 0; i < r->finder.found.count; i++) {
        const sv_piece *piece = r->finder.found.items[i];
        sv_box common;
        sv_box_from_bounds(&common, block->ndim, piece->bounds);
        if (!piece->alternate && sv_box_intersect(&common, &box, &common))
            SV_TRY(plan_piece(r, block, choose_copy(r, block, piece), &common));
    }
    return SV_OK;
}

static int by_chunk(const void *a, const void *b) {
    return sv_chunk_order(((const use *)a)->chunk, ((const use *)b)->chunk);
}

/* A chunk is fetched once, for all its uses. A fetch's tag is the first of them. */
static sv_status plan_fetches(reader *r) {
    if (r->uses.count > 1)
        qsort(r->uses.items, r->uses.count, sizeof(use), by_chunk);
    for (size_t i = 0; i < r->uses.count; i++) {
        const use *one = &r->uses.items[i];
        if (i > 0 && by_chunk(one - 1, one) == 0)
            r->fetches.items[r->fetches.count - 1].leaves |= one->leaves;
        else
            SV_TRY(SV_PUSH(&r->fetches, (sv_fetch){one->chunk, one->leaves, i}));
    }
    return SV_OK;
}

static void chunk_box(const use *one, sv_box *chunk) {
    sv_block stored = *one->block;
    stored.bounds = one->piece->bounds;
    sv_block_chunk(&stored, one->index, chunk);
}

static void deliver(void *context, const sv_fetch *fetch, const uint8_t *leaves) {
    const reader *r = context;
    const use *first = &r->uses.items[fetch->tag];
    const use *end = r->uses.items + r->uses.count;
    for (const use *one = first; one == first || (one < end && by_chunk(first, one) == 0); one++) {
        sv_box chunk;
        sv_box wanted;
        sv_strided memory;
        chunk_box(one, &chunk);
        sv_box_from_bounds(&wanted, one->block->ndim, one->block->bounds);
        (void)sv_box_intersect(&wanted, &chunk, &wanted);
        sv_block_memory(one->block, &wanted, &memory);
        sv_chunk_scatter(&chunk, sv_dtype_size(one->block->dtype), leaves, fetch->leaves, &wanted,
                         &memory);
    }
}

static sv_status fail_damaged(void *context, const sv_fetch *fetch) {
    const reader *r = context;
    const use *one = &r->uses.items[fetch->tag];
    sv_box chunk;
    chunk_box(one, &chunk);
    return sv_fail_within(SV_ERR_CORRUPT, "tensor \"%s\" %s",
                          r->sources[one->block->tensor]->info.tensor.name,
                          sv_box_describe(&chunk).text);
}

sv_status sv_read_blocks(sv_checkpoint *checkpoint, const sv_blocks *blocks,
                         const sv_stored_tensor *const *sources, bool own_copies) {
    reader r = {.checkpoint = checkpoint, .sources = sources, .own_copies = own_copies};
    sv_status status = SV_OK;
    for (size_t i = 0; i < blocks->count && status == SV_OK; i++)
        status = plan_block(&r, &blocks->items[i]);
    if (status == SV_OK)
        status = plan_fetches(&r);
    if (status == SV_OK)
        status = sv_fetch_all(
            checkpoint->store, r.fetches.items, r.fetches.count,
            &(sv_fetch_sink){.deliver = deliver, .damaged = fail_damaged, .context = &r});
    sv_finder_free(&r.finder);
    free(r.uses.items);
    free(r.fetches.items);
    return status;
}
