/* Moving the live chunks out of packs that are mostly dead. */
#include "store/collect/run.h"
#include "store/pack.h"
#include "store/places.h"

enum { LEAST_GAIN_BYTES = 64 << 10 };

static uint64_t size_of(const sv_places *places) {
    uint64_t size = 0;
    for (size_t i = 0; i < places->count; i++)
        size += places->items[i].size;
    return size;
}

/* Each move at least halves a pack, so no byte is moved more than twice on average. */
static bool is_worth_moving(uint64_t live_bytes, uint64_t size) {
    return 2 * live_bytes < size && size - live_bytes >= LEAST_GAIN_BYTES;
}

static sv_status find_sparse_packs(sv_collection *run) {
    for (size_t i = 0; i < run->live_packs.count; i++) {
        sv_live_pack *pack = &run->live_packs.items[i];
        if (!(run->thorough || pack->lost_a_user) || sv_pack_is_marked(run->store, pack->name))
            continue;
        sv_places places = {0};
        sv_status status = sv_places_read(run->store, pack->name, SV_PLACES_STAT, NULL, &places);
        pack->is_sparse = status == SV_OK && is_worth_moving(pack->least_bytes, size_of(&places));
        sv_places_free(run->store, &places);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
    }
    return SV_OK;
}

static bool is_in_sparse_pack(const sv_collection *run, const sv_chunk_ref *chunk) {
    const sv_live_pack *pack = sv_find_live_pack(run, &chunk->pack);
    return pack && pack->is_sparse;
}

static sv_status list_live_chunks(const sv_collection *run, sv_part *chunks) {
    const sv_held *held;
    for (size_t i = 0; (held = sv_live_checkpoint(run, i)); i++) {
        bool uses_one = false;
        for (size_t j = 0; j < held->usage.packs.count; j++)
            uses_one |= is_in_sparse_pack(run, &held->usage.packs.items[j].last);
        if (!uses_one)
            continue;
        SV_TRY(sv_usage_add_chunks(run->store, &held->entry, chunks));
        size_t kept = 0;
        for (size_t j = 0; j < chunks->count; j++) {
            if (is_in_sparse_pack(run, &chunks->items[j]))
                chunks->items[kept++] = chunks->items[j];
        }
        chunks->count = kept;
    }
    return SV_OK;
}

static sv_status replace_holders(sv_collection *run, sv_relocator *relocator,
                                 const sv_chunk_run *live, const sv_places *places) {
    if (!run->options.dry_run) {
        SV_TRY(sv_relocate(relocator, live, places->count - 1));
        /* A collector that took this one for dead may have deleted the new holder as a leftover. */
        SV_TRY(sv_log_catch_up(run->store, &run->head));
        SV_TRY(sv_pin_check(run->pin, &run->head));
    }
    for (size_t i = 0; i < places->count; i++) {
        if (places->items[i].exists)
            SV_TRY(sv_delete_file(run, sv_pack_name(&places->items[i].map.holder).text, 0));
    }
    run->result.freed_bytes += size_of(places) - live->bytes;
    run->result.moved_bytes += live->bytes;
    run->result.compacted_count++;
    return SV_OK;
}

/* Chunks may be missing because a later collection found them dead. */
static sv_status pass_over_damage(sv_collection *run) {
    sv_failure damage = {0};
    sv_failure_keep(&damage, SV_ERR_CORRUPT);
    SV_TRY(sv_log_catch_up(run->store, &run->head));
    if (sv_last_collection(&run->head) == run->catalog->collection && run->pins.pins.count == 0)
        sv_warn(run->store,
                "a pack is DAMAGED, and was not compacted: %s. Run: stepvault verify %s",
                damage.message, run->store->location);
    return SV_OK;
}

static sv_status compact_pack(sv_collection *run, sv_relocator *relocator,
                              const sv_chunk_run *live) {
    sv_places places = {0};
    sv_status status =
        sv_places_read(run->store, &live->chunks->pack, SV_PLACES_ALL, NULL, &places);
    if (status == SV_OK && is_worth_moving(live->bytes, size_of(&places)))
        status = replace_holders(run, relocator, live, &places);
    sv_places_free(run->store, &places);
    if (status == SV_ERR_CORRUPT)
        return pass_over_damage(run);
    return status == SV_ERR_EXISTS ? SV_OK : status;
}

sv_status sv_compact(sv_collection *run) {
    SV_TRY(find_sparse_packs(run));
    sv_part chunks = {0};
    sv_relocator relocator = {.from = run->store, .to = run->store, .quiet = run->just_saved};
    sv_status status = list_live_chunks(run, &chunks);
    /* A later collection has removed a checkpoint, and compacts by what it knows. */
    if (status == SV_ERR_NOT_FOUND) {
        chunks.count = 0;
        status = SV_OK;
    }
    for (size_t i = 0; i < chunks.count; i++)
        relocator.total_bytes += chunks.items[i].record_bytes;
    sv_chunk_run live;
    for (size_t at = 0; status == SV_OK && sv_take_chunk_run(&chunks, &at, UINT64_MAX, &live);)
        status = compact_pack(run, &relocator, &live);
    sv_pages_unmap(&relocator.buffers);
    free(chunks.items);
    return status;
}
