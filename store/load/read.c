#include "store/load/read.h"

#include <inttypes.h>
#include <string.h>

#include "format/finder.h"
#include "store/load/share.h"

/* One chunk's contribution to one block. */
typedef struct use {
    const sv_chunk_ref *chunk;
    const sv_block *block;
    const sv_stored_tensor *source;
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
    pthread_mutex_t lock; /* of the next */
    sv_failure upload_failure;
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

static void fill_with_zeros(const void *context, const sv_box *box, const sv_strided *to) {
    const sv_block *block = context;
    sv_strided_clear(to, box, sv_dtype_size(block->dtype));
}

static sv_status plan_piece(reader *r, const sv_block *block, const sv_piece *piece,
                            const sv_box *wanted) {
    size_t element_bytes = sv_dtype_size(block->dtype);
    if (piece->zeros)
        return sv_block_fill(block, wanted, fill_with_zeros, block);
    sv_piece_chunks chunks;
    SV_TRY(sv_checkpoint_chunks(r->checkpoint, &r->sources[block->tensor]->info.tensor, piece,
                                &chunks));
    for (uint64_t i = 0; i < chunks.cut.count; i++) {
        sv_box chunk;
        sv_box common;
        sv_cut_part(&chunks.cut, &chunks.box, i, &chunk);
        if (sv_box_intersect(&chunk, wanted, &common))
            SV_TRY(
                SV_PUSH(&r->uses, (use){&chunks.refs[i], block, r->sources[block->tensor], piece, i,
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

/* Where tensors have a chunk in common, the same one comes first on every rank. */
static int by_chunk_and_source(const void *a, const void *b) {
    const sv_stored_tensor *one = ((const use *)a)->source;
    const sv_stored_tensor *other = ((const use *)b)->source;
    int order = by_chunk(a, b);
    return order ? order : (one > other) - (one < other);
}

/* A chunk is fetched once, for all its uses. A fetch's tag is the first of them. */
static sv_status plan_fetches(reader *r) {
    if (r->uses.count > 1)
        qsort(r->uses.items, r->uses.count, sizeof(use), by_chunk_and_source);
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

typedef struct verified {
    sv_box chunk;
    size_t element_bytes;
    const uint8_t *bytes;
    sv_leaves leaves;
} verified;

static void fill_from_chunk(const void *context, const sv_box *box, const sv_strided *to) {
    const verified *from = context;
    sv_chunk_scatter(&from->chunk, from->element_bytes, from->bytes, from->leaves, box, to);
}

static void deliver(void *context, const sv_fetch *fetch, const uint8_t *leaves) {
    reader *r = context;
    const use *first = &r->uses.items[fetch->tag];
    const use *end = r->uses.items + r->uses.count;
    for (const use *one = first; one == first || (one < end && by_chunk(first, one) == 0); one++) {
        verified from;
        sv_box wanted;
        chunk_box(one, &from.chunk);
        from.element_bytes = sv_dtype_size(one->block->dtype);
        from.bytes = leaves;
        from.leaves = fetch->leaves;
        sv_box_from_bounds(&wanted, one->block->ndim, one->block->bounds);
        (void)sv_box_intersect(&wanted, &from.chunk, &wanted);
        sv_status status = sv_block_fill(one->block, &wanted, fill_from_chunk, &from);
        if (status != SV_OK) {
            (void)pthread_mutex_lock(&r->lock);
            sv_failure_keep(&r->upload_failure, status);
            (void)pthread_mutex_unlock(&r->lock);
        }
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

static uint32_t tensor_of(void *context, const sv_fetch *fetch) {
    const reader *r = context;
    return r->uses.items[fetch->tag].block->tensor;
}

static sv_status plan(reader *r, const sv_blocks *blocks) {
    SV_TRY(sv_blocks_wait_ready(blocks));
    for (size_t i = 0; i < blocks->count; i++)
        SV_TRY(plan_block(r, &blocks->items[i]));
    return plan_fetches(r);
}

static sv_status finish(reader *r, const sv_blocks *blocks, sv_status status) {
    if (r->upload_failure.status != SV_OK)
        status = sv_failure_raise(&r->upload_failure);
    sv_finder_free(&r->finder);
    free(r->uses.items);
    free(r->fetches.items);
    return sv_blocks_wait_filled(blocks, status);
}

sv_status sv_read_blocks(sv_checkpoint *checkpoint, const sv_blocks *blocks,
                         const sv_stored_tensor *const *sources, bool own_copies) {
    reader r = {checkpoint, sources, own_copies, .lock = PTHREAD_MUTEX_INITIALIZER};
    sv_fetch_sink sink = {deliver, fail_damaged, .context = &r};
    sv_status status = plan(&r, blocks);
    if (status == SV_OK)
        status = sv_fetch_all(checkpoint->store, r.fetches.items, r.fetches.count, &sink);
    return finish(&r, blocks, status);
}

sv_status sv_read_together(sv_checkpoint *checkpoint, const sv_state *state,
                           const sv_stored_tensor *const *sources) {
    reader r = {checkpoint, sources, true, .lock = PTHREAD_MUTEX_INITIALIZER};
    sv_fetch_sink sink = {deliver, fail_damaged, .context = &r};
    sv_status status = plan(&r, &state->blocks);
    sv_wants wants = {r.fetches.items, r.fetches.count, state->tensors.count, tensor_of};
    bool agreed;
    status = sv_fetch_together(checkpoint->store, status, &wants, &sink, &agreed);
    status = finish(&r, &state->blocks, status);
    return agreed ? status : sv_round_agree(&checkpoint->store->ranks, "load", status);
}
