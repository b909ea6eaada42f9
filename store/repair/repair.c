#include <string.h>

#include "store/repair/mender.h"

/* A root that is restored shows which parts are lost, and those show the chunks. */
enum { MOST_SURVEYS = 3 };

typedef struct repair {
    sv_mender mender;
    SV_ARRAY(const char *) bad_files;
    sv_status listing_status;
    uint64_t remaining_count;
} repair;

static bool was_mended(const sv_mender *mender, const char *file) {
    return sv_table_find(&mender->mended_files, sv_text_key(file, 0)) != SV_ABSENT;
}

sv_status sv_note_mended(sv_mender *mender, const char *file, const char *how) {
    const char *kept = sv_arena_text(&mender->arena, file);
    size_t unused;
    mender->result.mended_count++;
    if (mender->options.on_mended)
        mender->options.on_mended(mender->options.context, file, how);
    return kept ? sv_table_add(&mender->mended_files, sv_text_key(kept, 0), 0, &unused)
                : SV_ERR_NO_MEMORY;
}

static void list_bad_file(void *context, const sv_damage *damage) {
    repair *r = context;
    if (damage->tensor || r->listing_status != SV_OK)
        return;
    const char *file = sv_arena_text(&r->mender.arena, damage->file);
    r->listing_status = file ? SV_PUSH(&r->bad_files, file) : SV_ERR_NO_MEMORY;
}

static sv_status mend_manifests(repair *r) {
    sv_mender *mender = &r->mender;
    mender->survey.options = (sv_verify_options){.on_damage = list_bad_file, .context = r};
    for (int turn = 0; turn < MOST_SURVEYS; turn++) {
        uint64_t before = mender->result.mended_count;
        r->bad_files.count = 0;
        SV_TRY(sv_survey_run(&mender->survey));
        if (r->listing_status != SV_OK)
            return sv_fail_memory();
        for (size_t i = 0; i < r->bad_files.count; i++) {
            if (!was_mended(mender, r->bad_files.items[i]))
                SV_TRY(sv_mend_twin(mender, r->bad_files.items[i]));
        }
        if (!mender->survey.lost_metadata || mender->result.mended_count == before)
            break;
    }
    return SV_OK;
}

static void report_remaining(void *context, const sv_damage *damage) {
    repair *r = context;
    const sv_repair_options *options = &r->mender.options;
    bool is_chunk = damage->tensor && strncmp(damage->file, "packs/", strlen("packs/")) == 0;
    if (options->dry_run && !is_chunk && was_mended(&r->mender, damage->file))
        return;
    r->remaining_count++;
    if (options->on_damage)
        options->on_damage(options->context, damage);
}

/* What looks sound may have been mended by a repair that died before it synced. */
static sv_status settle_folders(sv_store *store, uint64_t entry_count) {
    for (uint64_t at = 0; at < entry_count; at += SV_LOG_BUCKET_ENTRIES)
        SV_TRY(sv_backend_settle(store->backend, sv_log_name(at).text));
    SV_TRY(sv_backend_settle(store->backend, "manifests/any"));
    return sv_backend_settle(store->backend, "packs/any");
}

static sv_status run(repair *r) {
    sv_mender *mender = &r->mender;
    sv_survey *survey = &mender->survey;
    SV_TRY(sv_mend_log(mender));
    /* Without the log's head, nobody can tell which chunks are needed. */
    sv_status status = sv_copier_begin(&mender->copier);
    if (status != SV_OK && status != SV_ERR_CORRUPT)
        return status;
    SV_TRY(mend_manifests(r));
    sv_verify_result first = survey->result;
    if (status == SV_OK) {
        SV_TRY(sv_find_donors(mender));
        SV_TRY(sv_mend_packs(mender));
    }
    survey->options = (sv_verify_options){.on_damage = report_remaining, .context = r};
    SV_TRY(sv_survey_run(survey));
    if (!mender->options.dry_run)
        SV_TRY(settle_folders(mender->store, survey->result.entry_count));
    survey->result.damage_count = r->remaining_count;
    if (r->remaining_count == 0)
        survey->result.damaged_checkpoint_count = 0;
    survey->result.chunk_count = survey->result.read_chunk_count = survey->chunks.count;
    survey->result.read_bytes += first.read_bytes;
    mender->result.verify = survey->result;
    return sv_survey_verdict(survey);
}

sv_status sv_repair(sv_store *store, const sv_repair_options *options, sv_repair_result *result) {
    *result = (sv_repair_result){0};
    SV_TRY(sv_store_usable(store));
    repair r = {.mender = {.store = store, .survey = {.store = store, .is_for_repair = true}}};
    sv_mender *mender = &r.mender;
    if (options)
        mender->options = *options;
    if (mender->options.from)
        SV_TRY(sv_store_usable(mender->options.from));
    bool dry_run = mender->options.dry_run;
    mender->copier = (sv_copier){.relocator = {.from = store, .to = store}, .dry_run = dry_run};
    atomic_fetch_add(&store->dry_run_count, dry_run);
    sv_status status = run(&r);
    atomic_fetch_sub(&store->dry_run_count, dry_run);
    *result = mender->result;
    sv_copier_free(&mender->copier);
    sv_survey_free(&mender->survey);
    sv_table_free(&mender->mended_files);
    sv_table_free(&mender->donor_index);
    free(mender->donors.items);
    free(r.bad_files.items);
    sv_arena_free(&mender->arena);
    return status;
}
