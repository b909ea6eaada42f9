/* Finding intact chunks with the ids of the damaged ones: in this store, which has them if a later
 * save wrote them anew, and then in the other. */
#include "store/fetch.h"
#include "store/history.h"
#include "store/repair/mender.h"

/* A map moves a record, and cannot change its size. */
static sv_key key_of(const sv_chunk_ref *chunk) {
    return (sv_key){&chunk->id, sizeof chunk->id, chunk->record_bytes};
}

static sv_donor *find(const sv_mender *mender, const sv_chunk_ref *chunk) {
    size_t index = sv_table_find(&mender->donor_index, key_of(chunk));
    return index == SV_ABSENT ? NULL : &mender->donors.items[index];
}

const sv_donor *sv_donor_for(const sv_mender *mender, const sv_chunk_ref *chunk) {
    const sv_donor *donor = find(mender, chunk);
    return donor && donor->store && sv_survey_find_chunk(&mender->survey, chunk)->cause ? donor
                                                                                        : NULL;
}

static bool lacks_any(const sv_mender *mender) {
    for (size_t i = 0; i < mender->donors.count; i++) {
        if (!mender->donors.items[i].store)
            return true;
    }
    return false;
}

static void note_intact(void *context, const sv_fetch *fetch, const uint8_t *leaves) {
    (void)leaves;
    ((bool *)context)[fetch->tag] = true;
}

static sv_status pass_over(void *context, const sv_fetch *fetch) {
    (void)context;
    (void)fetch;
    return SV_OK;
}

static sv_status try_candidates(sv_mender *mender, const sv_part *part) {
    SV_ARRAY(sv_fetch) fetches = {0};
    bool *intact = calloc(part->count + 1, sizeof *intact);
    if (!intact)
        return sv_fail_memory();
    sv_status status = SV_OK;
    for (size_t i = 0; i < part->count && status == SV_OK; i++) {
        const sv_chunk_ref *chunk = &part->items[i];
        const sv_donor *donor = find(mender, chunk);
        if (donor && !donor->store)
            status = SV_PUSH(&fetches, (sv_fetch){chunk, sv_all_leaves(chunk->chunk_bytes), i});
    }
    sv_fetch_sink sink = {
        .deliver = note_intact, .damaged = pass_over, .context = intact, .examining = true};
    if (status == SV_OK)
        status = sv_fetch_all(mender->options.from, fetches.items, fetches.count, &sink);
    for (size_t i = 0; i < part->count; i++) {
        if (intact[i])
            *find(mender, &part->items[i]) = (sv_donor){mender->options.from, part->items[i]};
    }
    free(intact);
    free(fetches.items);
    return status;
}

static sv_status search_checkpoint(sv_mender *mender, const sv_entry *commit) {
    static const sv_watcher silent = {0};
    sv_checkpoint *checkpoint;
    sv_status status = sv_checkpoint_of(mender->options.from, commit, &silent, &checkpoint);
    for (uint32_t i = 0; checkpoint && i < checkpoint->manifest.parts.count; i++) {
        const sv_part *part;
        status = sv_checkpoint_part(checkpoint, i, &part);
        if (status == SV_OK)
            status = try_candidates(mender, part);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            break;
    }
    sv_checkpoint_free(checkpoint);
    return status == SV_ERR_CORRUPT || status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

static sv_status search_other_store(sv_mender *mender) {
    sv_history *history;
    SV_TRY(sv_history_open(mender->options.from, true, &history));
    sv_status status = SV_OK;
    while (status == SV_OK && lacks_any(mender)) {
        const sv_history_item *item;
        status = sv_history_next(history, &item);
        if (!item)
            break;
        status = search_checkpoint(mender, &history->entry);
    }
    sv_history_free(history);
    return status;
}

sv_status sv_find_donors(sv_mender *mender) {
    const sv_seen_chunk *seen = mender->survey.chunks.items;
    size_t count = mender->survey.chunks.count;
    for (size_t i = 0, index; i < count; i++) {
        if (!seen[i].cause || find(mender, seen[i].ref))
            continue;
        SV_TRY(SV_PUSH(&mender->donors, (sv_donor){0}));
        SV_TRY(sv_table_add(&mender->donor_index, key_of(seen[i].ref), mender->donors.count - 1,
                            &index));
    }
    for (size_t i = 0; i < count; i++) {
        sv_donor *donor = seen[i].cause ? NULL : find(mender, seen[i].ref);
        if (donor)
            *donor = (sv_donor){mender->store, *seen[i].ref};
    }
    return mender->options.from && lacks_any(mender) ? search_other_store(mender) : SV_OK;
}
