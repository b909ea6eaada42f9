#include "store/save/dedup.h"

#include <string.h>

#include "store/fetch.h"
#include "store/pack.h"
#include "store/parity/layer.h"

enum { RECHECK_ALL_BYTES = 64 << 20, RECHECK_PERIOD = 8 };

/* A failed save would leave the same parent, so one bad sector would fail every later save too. */
static void give_up(sv_dedup *dedup) {
    sv_error_prefix("an earlier checkpoint of %s cannot be read", dedup->store->location);
    sv_error_append(". This save writes its chunks anew. Run: stepvault verify %s",
                    dedup->store->location);
    sv_warn_of_error(dedup->store);
    dedup->given_up = true;
}

static sv_status is_usable(sv_dedup *dedup, const sv_chunk_ref *chunk, bool *usable) {
    const sv_nonce *pack = &chunk->pack;
    size_t index;
    SV_TRY(SV_RESERVE(&dedup->packs, 1));
    SV_TRY(sv_table_add(&dedup->pack_names, (sv_key){pack, sizeof *pack, 0}, dedup->packs.count,
                        &index));
    if (index == dedup->packs.count) {
        SV_TRY(SV_PUSH(&dedup->packs, (sv_places){0}));
        if (index == 0 && sv_packs_read_marks(dedup->store) != SV_OK)
            give_up(dedup);
        sv_places *places = &dedup->packs.items[index];
        if (!dedup->given_up && !sv_pack_is_marked(dedup->store, pack) &&
            sv_places_read(dedup->store, pack, SV_PLACES_STAT, NULL, places) != SV_OK)
            sv_places_free(dedup->store, places);
    }
    uint64_t offset;
    const sv_holder *holder = sv_places_find(&dedup->packs.items[index], chunk, &offset);
    *usable = holder && holder->spare_count >= sv_parity_in_force(dedup->store).spare;
    return SV_OK;
}

static sv_status learn(sv_dedup *dedup, const sv_chunk_ref *chunk, bool inherited, size_t *index) {
    sv_known_chunk known = {.ref = chunk, .inherited = inherited};
    SV_TRY(SV_RESERVE(&dedup->known, 1));
    SV_TRY(sv_table_add(&dedup->ids, (sv_key){&chunk->id, sizeof chunk->id, 0}, dedup->known.count,
                        index));
    if (*index == dedup->known.count)
        return SV_PUSH(&dedup->known, known);
    if (!dedup->known.items[*index].ref)
        dedup->known.items[*index] = known;
    return SV_OK;
}

sv_status sv_dedup_inherit(sv_dedup *dedup, sv_checkpoint *parent, const sv_tensor *tensor,
                           const sv_block *block) {
    const sv_stored_tensor *stored = sv_checkpoint_lookup(parent, tensor->name);
    if (!stored || dedup->given_up || stored->info.tensor.ndim != tensor->ndim)
        return SV_OK;
    sv_box box;
    sv_box_from_bounds(&box, block->ndim, block->bounds);
    SV_TRY(sv_finder_find(&dedup->finder, stored, &box));
    for (size_t i = 0; i < dedup->finder.found.count; i++) {
        const sv_piece *piece = dedup->finder.found.items[i];
        sv_piece_chunks chunks;
        if (sv_checkpoint_chunks(parent, &stored->info.tensor, piece, &chunks) != SV_OK) {
            give_up(dedup);
            break;
        }
        for (uint64_t j = 0; j < chunks.cut.count; j++) {
            const sv_chunk_ref *chunk = &chunks.refs[j];
            bool usable;
            size_t index;
            SV_TRY(is_usable(dedup, chunk, &usable));
            if (usable)
                SV_TRY(learn(dedup, chunk, true, &index));
        }
    }
    return SV_OK;
}

sv_status sv_dedup_find(sv_dedup *dedup, const sv_chunk_ref *chunk, size_t *index) {
    SV_TRY(learn(dedup, chunk, false, index));
    dedup->known.items[*index].reused = true;
    return SV_OK;
}

static sv_status forget_pack(void *context, const sv_fetch *fetch) {
    sv_dedup *dedup = context;
    size_t pack = sv_table_find(&dedup->pack_names,
                                (sv_key){&fetch->chunk->pack, sizeof fetch->chunk->pack, 0});
    if (dedup->packs.items[pack].count > 0) {
        sv_error_prefix("an earlier checkpoint of %s is DAMAGED", dedup->store->location);
        sv_error_append(". This save writes those chunks anew. Run: stepvault verify %s",
                        dedup->store->location);
        sv_warn_of_error(dedup->store);
    }
    sv_places_free(dedup->store, &dedup->packs.items[pack]);
    return SV_OK;
}

sv_status sv_dedup_recheck(sv_dedup *dedup, uint64_t generation, bool *found_damage) {
    sv_known_chunk *known = dedup->known.items;
    uint64_t reused_bytes = 0;
    for (size_t i = 0; i < dedup->known.count; i++)
        reused_bytes += known[i].inherited && known[i].reused ? known[i].ref->record_bytes : 0;
    *found_damage = false;
    if (reused_bytes == 0)
        return SV_OK;

    SV_ARRAY(sv_fetch) fetches = {0};
    sv_status status = SV_OK;
    for (size_t i = 0; i < dedup->known.count && status == SV_OK; i++) {
        const sv_chunk_ref *chunk = known[i].ref;
        /* By place, not by id, so that small neighbours are read together. */
        uint64_t turn = chunk->offset / SV_CHUNK_BYTES + chunk->pack.bytes[0] + generation;
        if (known[i].inherited && known[i].reused &&
            (reused_bytes <= RECHECK_ALL_BYTES || turn % RECHECK_PERIOD == 0))
            status = SV_PUSH(&fetches, (sv_fetch){chunk, sv_all_leaves(chunk->chunk_bytes), i});
    }
    if (status == SV_OK)
        status = sv_fetch_all(dedup->store, fetches.items, fetches.count,
                              &(sv_fetch_sink){.damaged = forget_pack, .context = dedup});
    free(fetches.items);
    if (status == SV_ERR_IO) {
        give_up(dedup);
        for (size_t i = 0; i < dedup->packs.count; i++)
            sv_places_free(dedup->store, &dedup->packs.items[i]);
        status = SV_OK;
    }
    for (size_t i = 0; i < dedup->known.count && status == SV_OK; i++) {
        bool usable = true;
        if (known[i].inherited)
            status = is_usable(dedup, known[i].ref, &usable);
        /* A pack that was read through its parity is marked, too. */
        if (!usable ||
            (known[i].inherited && sv_pack_is_marked(dedup->store, &known[i].ref->pack))) {
            known[i] = (sv_known_chunk){0};
            *found_damage = true;
        }
    }
    return status;
}

void sv_dedup_free(sv_dedup *dedup) {
    sv_finder_free(&dedup->finder);
    sv_table_free(&dedup->ids);
    sv_table_free(&dedup->pack_names);
    free(dedup->known.items);
    for (size_t i = 0; i < dedup->packs.count; i++)
        sv_places_free(dedup->store, &dedup->packs.items[i]);
    free(dedup->packs.items);
}
