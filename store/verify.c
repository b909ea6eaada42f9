/* Checking every byte that checkpoints depend on. */
#include <inttypes.h>
#include <stepvault/verify.h>
#include <string.h>

#include "store/checkpoint.h"
#include "store/fetch.h"
#include "store/history.h"
#include "store/pack.h"

typedef struct verifier {
    sv_store *store;
    const sv_verify_options *options;
    sv_verify_result *result;
    sv_watcher watcher;
    /* Every chunk met so far, and why it is damaged; NULL if it is not. */
    sv_table chunks;
    SV_ARRAY(const char *) causes;
    sv_arena arena;
    /* What is being checked: */
    const sv_summary *checkpoint;
    bool at_head, unloadable;
} verifier;

static void report(verifier *v, sv_damage damage) {
    damage.checkpoint = v->checkpoint ? v->checkpoint->id : NULL;
    damage.step = v->checkpoint ? v->checkpoint->step : 0;
    v->unloadable |= !damage.recoverable;
    v->result->damage_count++;
    if (v->options->on_damage)
        v->options->on_damage(v->options->context, &damage);
}

static void report_error(verifier *v, const char *file, bool recoverable) {
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_CORRUPT);
    report(v, (sv_damage){.file = file, .cause = cause.message, .recoverable = recoverable});
}

static void note_bad_copy(void *context, const char *file, sv_status status, bool other_is_good) {
    verifier *v = context;
    /* Its writer is still at work, or crashed before it acknowledged the entry. */
    if (v->at_head && other_is_good && status == SV_ERR_NOT_FOUND && strstr(file, SV_TWIN_SUFFIX))
        return;
    report_error(v, file, other_is_good);
}

/* Turns damage to a metadata file into a report, unless the watcher has made one since `before`. */
static sv_status absorb(verifier *v, sv_status status, uint64_t before, const char *file) {
    if (status != SV_ERR_CORRUPT)
        return status;
    if (v->result->damage_count == before || !v->unloadable)
        report_error(v, file, false);
    return SV_OK;
}

static sv_key key_of(const sv_chunk_ref *chunk) {
    return (sv_key){chunk, sizeof *chunk, 0};
}

static sv_status note_bad_chunk(void *context, const sv_fetch *fetch) {
    verifier *v = context;
    v->causes.items[fetch->tag] = sv_arena_text(&v->arena, sv_error_message());
    return v->causes.items[fetch->tag] ? SV_OK : SV_ERR_NO_MEMORY;
}

typedef SV_ARRAY(sv_fetch) fetch_list;

static sv_status list_new_chunks(verifier *v, const sv_piece_chunks *chunks, fetch_list *fetches) {
    for (uint64_t i = 0; i < chunks->cut.count; i++) {
        if (sv_table_find(&v->chunks, key_of(&chunks->refs[i])) != SV_ABSENT)
            continue;
        const sv_chunk_ref *kept = sv_arena_copy(&v->arena, &chunks->refs[i], sizeof *kept);
        size_t index;
        if (!kept)
            return SV_ERR_NO_MEMORY;
        SV_TRY(sv_table_add(&v->chunks, key_of(kept), v->causes.count, &index));
        SV_TRY(SV_PUSH(&v->causes, NULL));
        SV_TRY(SV_PUSH(fetches, (sv_fetch){kept, sv_all_leaves(kept->chunk_bytes), index}));
        v->result->chunk_count++;
        v->result->read_bytes += kept->record_bytes;
    }
    return SV_OK;
}

static const char *cause_of(const verifier *v, const sv_chunk_ref *chunk) {
    return v->causes.items[sv_table_find(&v->chunks, key_of(chunk))];
}

/* Neighbours along the cut axis that are damaged in the same pack make one report. */
static void report_bad_chunks(verifier *v, const char *tensor, const sv_piece_chunks *chunks) {
    const sv_cut *cut = &chunks->cut;
    for (uint64_t i = 0; i < cut->count;) {
        const sv_chunk_ref *first = &chunks->refs[i];
        sv_box region;
        sv_cut_part(cut, &chunks->box, i++, &region);
        if (!cause_of(v, first))
            continue;
        for (; i < cut->count && i % cut->per_line != 0 && cause_of(v, &chunks->refs[i]) &&
               memcmp(&first->pack, &chunks->refs[i].pack, sizeof first->pack) == 0;
             i++) {
            sv_box next;
            sv_cut_part(cut, &chunks->box, i, &next);
            region.extent[cut->axis] += next.extent[cut->axis];
        }
        sv_box_text text = sv_box_describe(&region);
        sv_file_name file = sv_pack_name(&first->pack);
        report(v, (sv_damage){.tensor = tensor,
                              .region = text.text,
                              .file = file.text,
                              .cause = cause_of(v, first)});
    }
}

/* With `fetches`, lists the chunks to read. Without, reports on them. */
static sv_status visit_pieces(verifier *v, sv_checkpoint *checkpoint, const bool *lost_parts,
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
                SV_TRY(list_new_chunks(v, &chunks, fetches));
            } else if (found) {
                report_bad_chunks(v, tensor->name, &chunks);
            } else if (!fetches) {
                sv_box_text text = sv_box_describe(&chunks.box);
                sv_file_name file =
                    sv_manifest_name(&manifest->parts.items[piece->part], SV_PART_SUFFIX);
                report(v, (sv_damage){.tensor = tensor->name,
                                      .region = text.text,
                                      .file = file.text,
                                      .cause = "the list of its chunks is lost"});
            }
        }
    }
    return SV_OK;
}

static sv_status check_contents(verifier *v, sv_checkpoint *checkpoint) {
    sv_manifest *manifest = &checkpoint->manifest;
    bool *lost_parts = sv_arena_alloc(&manifest->arena, manifest->parts.count, sizeof *lost_parts);
    if (!lost_parts)
        return SV_ERR_NO_MEMORY;
    for (uint32_t i = 0; i < manifest->parts.count; i++) {
        const sv_part *part;
        uint64_t before = v->result->damage_count;
        sv_status status = sv_checkpoint_part(checkpoint, i, &part);
        lost_parts[i] = status != SV_OK;
        SV_TRY(absorb(v, status, before,
                      sv_manifest_name(&manifest->parts.items[i], SV_PART_SUFFIX).text));
    }
    fetch_list fetches = {0};
    sv_status status = visit_pieces(v, checkpoint, lost_parts, &fetches);
    if (status == SV_OK)
        status = sv_fetch_all(v->store, fetches.items, fetches.count,
                              &(sv_fetch_sink){.damaged = note_bad_chunk, .context = v});
    free(fetches.items);
    return status == SV_OK ? visit_pieces(v, checkpoint, lost_parts, NULL) : status;
}

static sv_status check_checkpoint(verifier *v, const sv_entry *commit, bool on_line) {
    v->checkpoint = &commit->checkpoint;
    v->at_head = v->unloadable = false;
    sv_checkpoint *checkpoint;
    uint64_t before = v->result->damage_count;
    sv_status status = sv_checkpoint_of(v->store, commit, &v->watcher, &checkpoint);
    if (status == SV_ERR_NOT_FOUND) {
        v->checkpoint = NULL;
        return v->options->ref ? status : SV_OK;
    }
    status = absorb(v, status, before, sv_root_name(commit).text);
    if (checkpoint)
        status = check_contents(v, checkpoint);
    sv_checkpoint_free(checkpoint);
    v->checkpoint = NULL;
    v->result->checkpoint_count++;
    v->result->damaged_checkpoint_count += v->unloadable;
    if (status == SV_OK && on_line && !v->unloadable && !v->result->newest_intact[0]) {
        memcpy(v->result->newest_intact, commit->checkpoint.id, SV_ID_TEXT_SIZE);
        v->result->newest_intact_step = commit->checkpoint.step;
    }
    return status;
}

/* Leaves a lost entry empty. */
static sv_status check_entry(verifier *v, uint64_t sequence, uint64_t head, sv_entry *entry) {
    v->at_head = sequence == head;
    sv_status status = sv_log_read(v->store, sequence, &v->watcher, entry);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

static sv_status check_all(verifier *v, uint64_t head) {
    sv_digest expected = {0};
    bool chained = false;
    uint64_t next_on_line = 0;
    sv_kept kept = {0};
    sv_status status = SV_OK;
    for (uint64_t sequence = head + 1; sequence-- > 0 && status == SV_OK;) {
        sv_entry entry;
        status = check_entry(v, sequence, head, &entry);
        if (entry.kind && chained && memcmp(&entry.hash, &expected, sizeof expected) != 0)
            report(v, (sv_damage){.file = sv_log_name(sequence).text,
                                  .cause = "the next log entry was written after another one"});
        chained = entry.kind;
        expected = entry.previous;
        if (sequence == head)
            next_on_line = entry.latest;
        bool on_line = sequence == next_on_line;
        if (on_line)
            next_on_line = entry.parent_sequence;
        if (status == SV_OK && sequence == head)
            status = sv_kept_read(v->store, sv_last_collection(&entry), &kept);
        if (status == SV_OK && sv_entry_is_commit(&entry) && sv_kept_has(&kept, sequence))
            status = check_checkpoint(v, &entry, on_line);
        sv_entry_free(&entry);
    }
    free(kept.commits.items);
    return status;
}

static sv_status check_one(verifier *v, const char *ref, uint64_t head) {
    sv_entry commit;
    sv_entry again = {0};
    sv_status status = sv_resolve(v->store, ref, &commit, NULL);
    if (status == SV_OK)
        status = check_entry(v, commit.sequence, head, &again);
    if (status == SV_OK)
        status = check_checkpoint(v, &commit, true);
    sv_entry_free(&again);
    sv_entry_free(&commit);
    return status;
}

sv_status sv_verify(sv_store *store, const sv_verify_options *options, sv_verify_result *result) {
    static const sv_verify_options defaults = {0};
    *result = (sv_verify_result){0};
    SV_TRY(sv_store_usable(store));
    verifier v = {.store = store, .options = options ? options : &defaults, .result = result};
    v.watcher = (sv_watcher){note_bad_copy, &v};
    uint64_t head;
    bool exists;
    sv_status status = sv_log_find_head(store, &head, &exists);
    if (status == SV_OK && v.options->ref)
        status = check_one(&v, v.options->ref, head);
    else if (status == SV_OK && exists)
        status = check_all(&v, head);
    if (status == SV_ERR_CORRUPT)
        report_error(&v, "log", false);
    sv_table_free(&v.chunks);
    free(v.causes.items);
    sv_arena_free(&v.arena);
    if (status != SV_OK || result->damage_count == 0)
        return status;
    return sv_fail(SV_ERR_CORRUPT,
                   "%s is damaged in %" PRIu64 " places; %" PRIu64 " of %" PRIu64
                   " checkpoints cannot be loaded whole",
                   store->location, result->damage_count, result->damaged_checkpoint_count,
                   result->checkpoint_count);
}
