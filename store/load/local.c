/* Matching a state with a checkpoint, and reading on one rank alone. */
#include <inttypes.h>

#include "store/kept.h"
#include "store/load/read.h"

static void list_misfit(const sv_checkpoint *checkpoint, const sv_tensor *wanted,
                        const sv_stored_tensor *stored) {
    sv_error_append("\n  ");
    if (!stored)
        sv_error_append("\"%.200s\" is missing from the checkpoint", wanted->name);
    else if (stored->info.tensor.per_rank && !sv_checkpoint_has_same_ranks(checkpoint))
        sv_append_per_rank(checkpoint, wanted->name);
    else
        sv_error_append("\"%.200s\" is %s here, but %s in the checkpoint", wanted->name,
                        sv_tensor_describe(wanted).text,
                        sv_tensor_describe(&stored->info.tensor).text);
}

sv_status sv_match_state(const sv_checkpoint *checkpoint, const sv_state *state,
                         const sv_stored_tensor ***sources) {
    *sources = calloc(state->tensors.count + 1, sizeof(sv_stored_tensor *));
    if (!*sources)
        return sv_fail_memory();
    for (size_t i = 0; i < state->blocks.count; i++) {
        if (state->blocks.items[i].source)
            return sv_fail(SV_ERR_INVALID, "tensor \"%s\" has a source, and no memory to load into",
                           state->tensors.items[state->blocks.items[i].tensor].name);
    }
    size_t misfits = 0;
    (void)sv_set_error(SV_OK, "");
    for (size_t i = 0; i < state->tensors.count; i++) {
        const sv_tensor *wanted = &state->tensors.items[i];
        const sv_stored_tensor *stored = sv_checkpoint_lookup(checkpoint, wanted->name);
        (*sources)[i] = stored;
        bool fits = stored && sv_tensors_alike(wanted, &stored->info.tensor) &&
                    (!stored->info.tensor.per_rank || sv_checkpoint_has_same_ranks(checkpoint));
        if (!fits && ++misfits <= SV_MOST_LISTED)
            list_misfit(checkpoint, wanted, stored);
    }
    if (misfits > SV_MOST_LISTED)
        sv_error_append("\n  and %zu more", misfits - SV_MOST_LISTED);
    return misfits ? SV_ERR_MISMATCH : SV_OK;
}

static sv_status fail_at_step(const sv_checkpoint *checkpoint, sv_status status) {
    if (status == SV_ERR_CORRUPT)
        status = sv_unless_removed(checkpoint->store, checkpoint->sequence, status);
    if (status != SV_OK)
        sv_error_prefix("step %" PRId64, checkpoint->summary.step);
    return status;
}

sv_status sv_checkpoint_read(sv_checkpoint *checkpoint, const sv_state *state) {
    SV_TRY(sv_store_usable(checkpoint->store));
    const sv_stored_tensor **sources;
    sv_status status = sv_match_state(checkpoint, state, &sources);
    if (status == SV_OK)
        status = sv_read_blocks(checkpoint, &state->blocks, sources, true);
    else if (status == SV_ERR_MISMATCH)
        sv_error_prefix("the state does not fit the checkpoint");
    free(sources);
    return fail_at_step(checkpoint, status);
}

sv_status sv_checkpoint_read_slices(sv_checkpoint *checkpoint, const sv_slice *slices,
                                    size_t count) {
    SV_TRY(sv_store_usable(checkpoint->store));
    sv_blocks blocks = {0};
    sv_arena arena = {0};
    const sv_stored_tensor **sources = sv_arena_alloc(&arena, count, sizeof(sv_stored_tensor *));
    sv_status status = sources ? SV_OK : SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < count && status == SV_OK; i++) {
        const sv_slice *slice = &slices[i];
        sv_shard shard = {
            .tensor = slice->tensor->tensor, .region = slice->region, .data = slice->data};
        sources[i] = (const sv_stored_tensor *)slice->tensor;
        status = sv_blocks_add(&blocks, &arena, (uint32_t)i, &shard);
        if (status != SV_OK)
            sv_error_prefix("tensor \"%s\"", shard.tensor.name);
    }
    if (status == SV_OK)
        status = sv_read_blocks(checkpoint, &blocks, sources, false);
    free(blocks.items);
    sv_arena_free(&arena);
    return fail_at_step(checkpoint, status);
}
