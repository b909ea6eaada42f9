/* The survey's look at one checkpoint's parts, packs and chunks. */
#include <string.h>

#include "store/fetch.h"
#include "store/pack.h"
#include "store/parity/scrub.h"
#include "store/verify/survey.h"

typedef SV_ARRAY(sv_fetch) fetch_list;

sv_seen_chunk *sv_survey_find_chunk(const sv_survey *survey, const sv_chunk_ref *chunk) {
    size_t index = sv_table_find(&survey->chunk_index, (sv_key){chunk, sizeof *chunk, 0});
    return index == SV_ABSENT ? NULL : &survey->chunks.items[index];
}

sv_seen_pack *sv_survey_find_pack(const sv_survey *survey, const sv_nonce *name) {
    size_t index = sv_table_find(&survey->pack_index, (sv_key){name, sizeof *name, 0});
    return index == SV_ABSENT ? NULL : &survey->packs.items[index];
}

static bool wants_row(void *survey) {
    return sv_survey_samples(survey);
}

static sv_status check_stripes(sv_survey *survey, sv_seen_pack *pack, const sv_nonce *holder) {
    sv_scrub scrub = {.wants_row = wants_row, .context = survey, .watcher = &survey->watcher};
    SV_TRY(sv_scrub_pack(survey->store, holder, &scrub));
    survey->result.read_bytes += scrub.read_bytes;
    bool is_worn = false;
    for (const sv_stripe_fault *fault = scrub.faults; fault < scrub.faults + SV_MOST_STRIPES;
         fault++) {
        if (!fault->cause[0])
            continue;
        is_worn = true;
        sv_survey_report(survey, (sv_damage){.file = fault->file.text,
                                             .cause = fault->cause,
                                             .recoverable = !scrub.is_beyond_parity});
    }
    if (!is_worn)
        return SV_OK;
    sv_pack_mark_damaged(survey->store, pack->name);
    return SV_PUSH(&pack->worn_holders, *holder);
}

static sv_status read_places(sv_survey *survey, sv_seen_pack *pack, const sv_watcher *watcher) {
    sv_places_free(survey->store, &pack->places);
    pack->looked_at = survey->result.checkpoint_count;
    sv_status status =
        sv_places_read(survey->store, pack->name, SV_PLACES_ALL, watcher, &pack->places);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

/* `name` lives as long as the survey. */
static sv_status meet_pack(sv_survey *survey, const sv_nonce *name, sv_seen_pack **out) {
    size_t index;
    SV_TRY(SV_RESERVE(&survey->packs, 1));
    SV_TRY(sv_table_add(&survey->pack_index, (sv_key){name, sizeof *name, 0}, survey->packs.count,
                        &index));
    if (index == survey->packs.count)
        SV_TRY(SV_PUSH(&survey->packs, (sv_seen_pack){.name = name}));
    sv_seen_pack *pack = *out = &survey->packs.items[index];
    if (pack->is_checked)
        return SV_OK;
    pack->is_checked = true;
    pack->worn_holders.count = 0;
    SV_TRY(read_places(survey, pack, &survey->watcher));
    size_t count = pack->places.count;
    for (size_t i = survey->is_for_repair || count == 0 ? 0 : count - 1; i < count; i++)
        SV_TRY(check_stripes(survey, pack, &pack->places.items[i].map.holder));
    return SV_OK;
}

/* An earlier holder counts only if a chunk is read from it: a crash may leave it half removed. */
static sv_status meet_holder(sv_survey *survey, sv_seen_pack *pack, const sv_chunk_ref *chunk) {
    uint64_t offset;
    const sv_holder *holder = sv_places_find(&pack->places, chunk, &offset);
    if (survey->is_for_repair || !holder || holder == &pack->places.items[pack->places.count - 1] ||
        sv_table_find(&survey->earlier_holders,
                      (sv_key){&holder->map.holder, sizeof(sv_nonce), 0}) != SV_ABSENT)
        return SV_OK;
    const sv_nonce *name = sv_arena_copy(&survey->arena, &holder->map.holder, sizeof *name);
    size_t unused;
    if (!name)
        return SV_ERR_NO_MEMORY;
    SV_TRY(sv_table_add(&survey->earlier_holders, (sv_key){name, sizeof *name, 0}, 0, &unused));
    return check_stripes(survey, pack, name);
}

static sv_status check_place(sv_survey *survey, sv_seen_pack *pack, sv_seen_chunk *seen) {
    uint64_t offset;
    /* A copy may have brought more of the pack since. */
    if (!sv_places_find(&pack->places, seen->ref, &offset) &&
        pack->looked_at != survey->result.checkpoint_count)
        SV_TRY(read_places(survey, pack, &(sv_watcher){0}));
    if (!sv_places_find(&pack->places, seen->ref, &offset))
        seen->cause = "the file is missing or cut short";
    return SV_OK;
}

static sv_status meet_chunk(sv_survey *survey, const sv_chunk_ref *chunk, fetch_list *fetches) {
    sv_seen_pack *pack;
    const sv_seen_chunk *known = sv_survey_find_chunk(survey, chunk);
    if (known)
        return meet_pack(survey, &known->ref->pack, &pack);
    const sv_chunk_ref *kept = sv_arena_copy(&survey->arena, chunk, sizeof *kept);
    size_t index;
    if (!kept)
        return SV_ERR_NO_MEMORY;
    SV_TRY(SV_PUSH(&survey->chunks, (sv_seen_chunk){.ref = kept}));
    SV_TRY(sv_table_add(&survey->chunk_index, (sv_key){kept, sizeof *kept, 0},
                        survey->chunks.count - 1, &index));
    SV_TRY(meet_pack(survey, &kept->pack, &pack));
    SV_TRY(meet_holder(survey, pack, kept));
    survey->result.chunk_count++;
    if (!sv_survey_samples(survey))
        return check_place(survey, pack, &survey->chunks.items[index]);
    survey->result.read_chunk_count++;
    survey->result.read_bytes += kept->record_bytes;
    return SV_PUSH(fetches, (sv_fetch){kept, sv_all_leaves(kept->chunk_bytes), index});
}

static sv_status note_bad_chunk(void *context, const sv_fetch *fetch) {
    sv_survey *survey = context;
    survey->chunks.items[fetch->tag].cause = sv_arena_text(&survey->arena, sv_error_message());
    return survey->chunks.items[fetch->tag].cause ? SV_OK : SV_ERR_NO_MEMORY;
}

static const char *cause_of(const sv_survey *survey, const sv_chunk_ref *chunk) {
    return sv_survey_find_chunk(survey, chunk)->cause;
}

/* The file that holds the chunk now, or else the one that did first. */
static sv_file_name file_of(const sv_survey *survey, const sv_chunk_ref *chunk) {
    uint64_t offset;
    const sv_holder *holder =
        sv_places_find(&sv_survey_find_pack(survey, &chunk->pack)->places, chunk, &offset);
    return sv_pack_name(holder ? &holder->map.holder : &chunk->pack);
}

/* Neighbours along the cut axis that are damaged in the same pack make one report. */
static void report_bad_chunks(sv_survey *survey, const char *tensor,
                              const sv_piece_chunks *chunks) {
    const sv_cut *cut = &chunks->cut;
    for (uint64_t i = 0; i < cut->count;) {
        const sv_chunk_ref *first = &chunks->refs[i];
        sv_box region;
        sv_cut_part(cut, &chunks->box, i++, &region);
        if (!cause_of(survey, first))
            continue;
        for (; i < cut->count && i % cut->per_line != 0 && cause_of(survey, &chunks->refs[i]) &&
               memcmp(&first->pack, &chunks->refs[i].pack, sizeof first->pack) == 0;
             i++) {
            sv_box next;
            sv_cut_part(cut, &chunks->box, i, &next);
            region.extent[cut->axis] += next.extent[cut->axis];
        }
        sv_box_text text = sv_box_describe(&region);
        sv_file_name file = file_of(survey, first);
        survey->unloadable = true;
        sv_survey_report(survey, (sv_damage){.tensor = tensor,
                                             .region = text.text,
                                             .file = file.text,
                                             .cause = cause_of(survey, first)});
    }
}

/* With `fetches`, lists the chunks to read. Without, reports on them. */
static sv_status visit_pieces(sv_survey *survey, sv_checkpoint *checkpoint, const bool *lost_parts,
                              fetch_list *fetches) {
    const sv_manifest *manifest = &checkpoint->manifest;
    for (size_t i = 0; i < manifest->tensors.count; i++) {
        const sv_stored_tensor *stored = &manifest->tensors.items[i];
        const sv_tensor *tensor = &stored->info.tensor;
        for (size_t j = 0; j < stored->info.piece_count; j++) {
            const sv_piece *piece = &stored->pieces[j];
            if (piece->zeros)
                continue;
            sv_piece_chunks chunks;
            sv_box_from_bounds(&chunks.box, tensor->ndim, piece->bounds);
            bool found = !lost_parts[piece->part] &&
                         sv_checkpoint_chunks(checkpoint, tensor, piece, &chunks) == SV_OK;
            if (found && fetches) {
                for (uint64_t k = 0; k < chunks.cut.count; k++)
                    SV_TRY(meet_chunk(survey, &chunks.refs[k], fetches));
            } else if (found) {
                report_bad_chunks(survey, tensor->name, &chunks);
            } else if (!fetches) {
                survey->unloadable = survey->lost_metadata = true;
                sv_box_text text = sv_box_describe(&chunks.box);
                sv_file_name file =
                    sv_manifest_name(&manifest->parts.items[piece->part], SV_PART_SUFFIX);
                sv_survey_report(survey, (sv_damage){.tensor = tensor->name,
                                                     .region = text.text,
                                                     .file = file.text,
                                                     .cause = "the list of its chunks is lost"});
            }
        }
    }
    return SV_OK;
}

sv_status sv_survey_contents(sv_survey *survey, sv_checkpoint *checkpoint) {
    sv_manifest *manifest = &checkpoint->manifest;
    bool *lost_parts = sv_arena_alloc(&manifest->arena, manifest->parts.count, sizeof *lost_parts);
    if (!lost_parts)
        return SV_ERR_NO_MEMORY;
    for (uint32_t i = 0; i < manifest->parts.count; i++) {
        const sv_part *part;
        uint64_t before = survey->result.damage_count;
        sv_status status = sv_checkpoint_part(checkpoint, i, &part);
        lost_parts[i] = status != SV_OK;
        SV_TRY(sv_survey_absorb(survey, status, before,
                                sv_manifest_name(&manifest->parts.items[i], SV_PART_SUFFIX).text));
    }
    fetch_list fetches = {0};
    sv_status status = visit_pieces(survey, checkpoint, lost_parts, &fetches);
    if (status == SV_OK)
        status = sv_fetch_all(
            survey->store, fetches.items, fetches.count,
            &(sv_fetch_sink){.damaged = note_bad_chunk, .context = survey, .examining = true});
    free(fetches.items);
    return status == SV_OK ? visit_pieces(survey, checkpoint, lost_parts, NULL) : status;
}
