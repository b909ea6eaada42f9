/* Mending packs. Large files cannot be changed in place, so a pack's chunks move to a new holder,
 * as in compaction: the intact ones from where they are, the others from their donors. */
#include <stdio.h>
#include <string.h>

#include "store/fetch.h"
#include "store/pack.h"
#include "store/parity/layer.h"
#include "store/repair/mender.h"

typedef struct plan {
    sv_part moving;
    uint64_t bytes;
    size_t borrowed_count;
    bool is_worn, lacks_parity;
} plan;

static bool is_worn(const sv_seen_pack *pack, const sv_holder *holder) {
    for (size_t i = 0; i < pack->worn_holders.count; i++) {
        if (memcmp(&pack->worn_holders.items[i], &holder->map.holder, sizeof(sv_nonce)) == 0)
            return true;
    }
    return false;
}

static sv_status make_plan(const sv_mender *mender, const sv_seen_pack *pack,
                           const sv_chunk_run *run, plan *p) {
    for (const sv_chunk_ref *chunk = run->chunks; chunk < run->chunks + run->count; chunk++) {
        uint64_t offset;
        const sv_holder *holder = sv_places_find(&pack->places, chunk, &offset);
        if (sv_donor_for(mender, chunk)) {
            p->borrowed_count++;
        } else if (sv_survey_find_chunk(&mender->survey, chunk)->cause) {
            continue;
        } else {
            p->is_worn |= !holder || is_worn(pack, holder);
            p->lacks_parity |=
                holder && holder->spare_count < sv_parity_in_force(mender->store).spare;
        }
        SV_TRY(SV_PUSH(&p->moving, *chunk));
        p->bytes += chunk->record_bytes;
    }
    return SV_OK;
}

static sv_status fetch_from_donors(void *context, sv_fetch *fetches, size_t count,
                                   const sv_fetch_sink *sink) {
    const sv_mender *mender = context;
    size_t own_count = 0;
    for (size_t i = 0; i < count; i++) {
        sv_fetch fetch = fetches[i];
        const sv_donor *donor = sv_donor_for(mender, fetch.chunk);
        fetch.chunk = donor ? &donor->ref : fetch.chunk;
        fetches[i] = fetch;
        if (!donor || donor->store == mender->store) {
            fetches[i] = fetches[own_count];
            fetches[own_count++] = fetch;
        }
    }
    SV_TRY(sv_fetch_records(mender->store, fetches, own_count, sink));
    return sv_fetch_records(mender->options.from, fetches + own_count, count - own_count, sink);
}

static sv_status fail_damaged(void *context, const sv_fetch *fetch) {
    (void)context;
    (void)fetch;
    return sv_fail_within(SV_ERR_IO, "what the repair wrote does not read back");
}

static sv_status read_back(sv_store *store, const sv_part *chunks) {
    SV_ARRAY(sv_fetch) fetches = {0};
    SV_TRY(SV_RESERVE(&fetches, chunks->count));
    for (size_t i = 0; i < chunks->count; i++)
        fetches.items[i] =
            (sv_fetch){&chunks->items[i], sv_all_leaves(chunks->items[i].chunk_bytes), i};
    sv_status status = sv_fetch_all(store, fetches.items, chunks->count,
                                    &(sv_fetch_sink){.damaged = fail_damaged, .examining = true});
    free(fetches.items);
    return status;
}

static sv_status read_places(sv_store *store, sv_seen_pack *pack) {
    sv_places_free(store, &pack->places);
    return sv_places_read(store, pack->name, SV_PLACES_ALL, &(sv_watcher){0}, &pack->places);
}

static sv_status move(sv_mender *mender, sv_seen_pack *pack, const plan *p) {
    sv_store *store = mender->store;
    sv_relocator *relocator = &mender->copier.relocator;
    relocator->fetch = fetch_from_donors;
    relocator->fetch_context = mender;
    relocator->total_bytes = relocator->done_bytes + p->bytes;
    sv_pack_mark_damaged(store, pack->name);
    sv_status status;
    /* A copy may take the map's number. */
    do {
        status = read_places(store, pack);
        size_t number = pack->places.count - 1;
        /* The new map takes the place of one that is lost. */
        if (status == SV_ERR_CORRUPT)
            status = store->backend->remove(store->backend, sv_map_name(pack->name, number).text);
        if (status == SV_OK)
            status = sv_relocate(
                relocator, &(sv_chunk_run){p->moving.items, p->moving.count, p->bytes}, number);
    } while (status == SV_ERR_EXISTS);
    SV_TRY(status);
    return read_back(store, &p->moving);
}

static sv_status rewrite(sv_mender *mender, sv_seen_pack *pack, const plan *p) {
    if (!mender->options.dry_run)
        SV_TRY(move(mender, pack, p));
    for (size_t i = 0; i < p->moving.count; i++)
        sv_survey_find_chunk(&mender->survey, &p->moving.items[i])->cause = NULL;
    mender->result.moved_bytes += p->bytes;
    char how[96];
    (void)snprintf(how, sizeof how, "written anew, %s",
                   p->is_worn ? "through its parity" : "to give it parity");
    if (p->borrowed_count > 0)
        (void)snprintf(how, sizeof how, "written anew, with %zu chunk%s from intact copies",
                       p->borrowed_count, p->borrowed_count == 1 ? "" : "s");
    return sv_note_mended(mender, sv_pack_name(pack->name).text, how);
}

/* Whether the survey has met every chunk that anybody may still need from the packs that it met. A
 * save inherits only from a pinned parent, and a copy may have brought chunks that are not logged.
 */
static sv_status knows_all_chunks(sv_mender *mender, bool *knows) {
    sv_pin_list list = {0};
    sv_entry head = {0};
    sv_pin *probe;
    bool exists;
    SV_TRY(sv_pin_publish(mender->store, SV_PIN_READ, 0, NULL, &probe));
    sv_status status = sv_pins_list(mender->store, probe, &list);
    sv_pin_release(probe);
    if (status == SV_OK)
        status = sv_log_read_fresh_head(mender->store, &head, &exists);
    *knows = !mender->survey.lost_metadata;
    for (size_t i = 0; i < list.pins.count && status == SV_OK; i++) {
        const sv_listed_pin *pin = &list.pins.items[i];
        if (pin->kind == SV_PIN_COPY && pin->silent_ms < SV_PIN_LEASE_MS)
            *knows &= strcmp(pin->name.text, sv_pin_name(mender->copier.pin)) == 0;
        if (pin->sequence > 0)
            *knows &= sv_check_kept(mender->store, &head, pin->sequence) == SV_OK;
    }
    /* What was committed since the survey began may hold chunks of a parent that it never saw. */
    if (status == SV_OK && *knows && head.sequence >= mender->survey.result.entry_count) {
        size_t before = mender->survey.chunks.count, old_packs = mender->survey.packs.count;
        status = sv_survey_run(&mender->survey);
        *knows = !mender->survey.lost_metadata;
        for (size_t i = before; i < mender->survey.chunks.count; i++)
            *knows &=
                sv_survey_find_pack(&mender->survey, &mender->survey.chunks.items[i].ref->pack) >=
                mender->survey.packs.items + old_packs;
    }
    if (status == SV_OK)
        status = sv_pin_check(mender->copier.pin, &head);
    sv_entry_free(&head);
    free(list.pins.items);
    return status;
}

/* Removes the holders that no chunk is read from any more. */
static sv_status remove_replaced(sv_mender *mender, sv_seen_pack *pack, const sv_chunk_run *run) {
    sv_backend *backend = mender->store->backend;
    const sv_places *places = &pack->places;
    bool *is_used = sv_arena_alloc(&mender->arena, places->count, sizeof *is_used);
    if (!is_used)
        return SV_ERR_NO_MEMORY;
    for (size_t i = 0; i < run->count; i++) {
        uint64_t offset;
        const sv_holder *holder = sv_places_find(places, &run->chunks[i], &offset);
        if (!holder)
            return sv_fail(SV_ERR_IO, "%s changed during the repair",
                           sv_pack_name(pack->name).text);
        is_used[holder - places->items] = true;
    }
    for (size_t i = 0; i < places->count; i++) {
        if (is_used[i])
            continue;
        SV_TRY(sv_pin_check_lease(mender->copier.pin));
        SV_TRY(backend->remove(backend, sv_pack_name(&places->items[i].map.holder).text));
    }
    return SV_OK;
}

/* A pack with a lost chunk keeps its old files and its mark: a later repair may need them. */
static sv_status tidy(sv_mender *mender, const sv_chunk_run *run) {
    sv_seen_pack *pack = sv_survey_find_pack(&mender->survey, &run->chunks->pack);
    if (!sv_pack_is_marked(mender->store, pack->name))
        return SV_OK;
    for (size_t i = 0; i < run->count; i++) {
        if (sv_survey_find_chunk(&mender->survey, &run->chunks[i])->cause)
            return SV_OK;
    }
    sv_status status = read_places(mender->store, pack);
    if (status != SV_OK)
        return status == SV_ERR_CORRUPT ? SV_OK : status;
    /* The last map may be that of a repair which died before it synced it. */
    SV_TRY(sv_backend_settle(mender->store->backend, sv_pack_name(pack->name).text));
    SV_TRY(remove_replaced(mender, pack, run));
    return sv_pack_clear_mark(mender->store, pack->name);
}

static sv_status mend_pack(sv_mender *mender, const sv_chunk_run *run) {
    sv_seen_pack *pack = sv_survey_find_pack(&mender->survey, &run->chunks->pack);
    plan p = {0};
    sv_status status = make_plan(mender, pack, run, &p);
    if (status == SV_OK && (p.borrowed_count > 0 || p.is_worn || p.lacks_parity))
        status = rewrite(mender, pack, &p);
    free(p.moving.items);
    return status;
}

static sv_status mend_all(sv_mender *mender, const sv_part *chunks) {
    sv_chunk_run run;
    for (size_t at = 0; sv_take_chunk_run(chunks, &at, UINT64_MAX, &run);)
        SV_TRY(mend_pack(mender, &run));
    if (mender->options.dry_run)
        return SV_OK;
    bool knows_all;
    SV_TRY(knows_all_chunks(mender, &knows_all));
    if (!knows_all && mender->result.moved_bytes > 0 && !mender->survey.lost_metadata)
        sv_warn(mender->store,
                "the files that were replaced stay for now, since another process may need them. "
                "Repair again once it has ended, or %d s after it was killed.",
                (int)(SV_PIN_LEASE_MS / 1000));
    for (size_t at = 0; knows_all && sv_take_chunk_run(chunks, &at, UINT64_MAX, &run);)
        SV_TRY(tidy(mender, &run));
    /* The last survey is to say which worn stripes are still there. */
    for (size_t i = 0; i < mender->survey.packs.count; i++)
        mender->survey.packs.items[i].is_checked =
            !mender->survey.packs.items[i].worn_holders.count;
    return SV_OK;
}

sv_status sv_mend_packs(sv_mender *mender) {
    sv_part chunks = {0};
    SV_TRY(SV_RESERVE(&chunks, mender->survey.chunks.count));
    for (; chunks.count < mender->survey.chunks.count; chunks.count++)
        chunks.items[chunks.count] = *mender->survey.chunks.items[chunks.count].ref;
    sv_chunks_sort(&chunks);
    sv_status status = mend_all(mender, &chunks);
    free(chunks.items);
    return status;
}
