/* The survey's walk through the log. */
#include "store/verify/survey.h"

#include <inttypes.h>
#include <string.h>

#include "format/text.h"
#include "store/fresh.h"
#include "store/history.h"

void sv_survey_report(sv_survey *survey, sv_damage damage) {
    damage.checkpoint = survey->checkpoint ? survey->checkpoint->id : NULL;
    damage.step = survey->checkpoint ? survey->checkpoint->step : 0;
    survey->result.damage_count++;
    if (survey->options.on_damage)
        survey->options.on_damage(survey->options.context, &damage);
}

static void report_error(sv_survey *survey, const char *file, bool recoverable) {
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_CORRUPT);
    /* A pack's own files take only the chunks in it with them, and those are reported. */
    bool is_fatal = !recoverable && strncmp(file, "packs/", strlen("packs/")) != 0;
    survey->unloadable |= is_fatal;
    survey->lost_metadata |= is_fatal;
    sv_survey_report(survey,
                     (sv_damage){.file = file, .cause = cause.message, .recoverable = recoverable});
}

static void note_bad_copy(void *context, const char *file, sv_status status, bool other_is_good) {
    sv_survey *survey = context;
    /* The twin of a claimed file comes second, so its writer may be at work, or have crashed. */
    bool was_claimed = survey->at_head || (!survey->is_for_repair && strstr(file, SV_MAP_SUFFIX));
    if (was_claimed && other_is_good && status == SV_ERR_NOT_FOUND && strstr(file, SV_TWIN_SUFFIX))
        return;
    report_error(survey, file, other_is_good);
}

sv_status sv_survey_absorb(sv_survey *survey, sv_status status, uint64_t before, const char *file) {
    if (status != SV_ERR_CORRUPT)
        return status;
    if (survey->result.damage_count == before || !survey->unloadable)
        report_error(survey, file, false);
    return SV_OK;
}

static const sv_watcher silent = {0};

static sv_status check_checkpoint(sv_survey *survey, const sv_entry *commit, bool on_line) {
    survey->checkpoint = &commit->checkpoint;
    survey->at_head = survey->unloadable = false;
    sv_checkpoint *checkpoint;
    uint64_t before = survey->result.damage_count;
    sv_status status = sv_checkpoint_of(survey->store, commit, &survey->watcher, &checkpoint);
    if (status == SV_ERR_NOT_FOUND) {
        survey->checkpoint = NULL;
        return survey->options.ref ? status : SV_OK;
    }
    status = sv_survey_absorb(survey, status, before, sv_root_name(commit).text);
    if (checkpoint)
        status = sv_survey_contents(survey, checkpoint);
    if (checkpoint && status == SV_OK && survey->on_checkpoint) {
        checkpoint->watcher = &silent;
        status = survey->on_checkpoint(survey->context, commit, checkpoint, on_line);
    }
    sv_checkpoint_free(checkpoint);
    survey->checkpoint = NULL;
    survey->result.checkpoint_count++;
    survey->result.damaged_checkpoint_count += survey->unloadable;
    if (status == SV_OK && on_line && !survey->unloadable && !survey->result.newest_intact[0]) {
        memcpy(survey->result.newest_intact, commit->checkpoint.id, SV_ID_TEXT_SIZE);
        survey->result.newest_intact_step = commit->checkpoint.step;
    }
    return status;
}

/* Leaves a lost entry empty. */
static sv_status check_entry(sv_survey *survey, uint64_t sequence, uint64_t head, sv_entry *entry) {
    survey->at_head = sequence == head;
    sv_status status = sv_log_read(survey->store, sequence, &survey->watcher, entry);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

typedef struct walk {
    bool has_state; /* the next two are known, from the last entry that can be read */
    uint64_t next_on_line;
    sv_kept kept;
    bool is_chained;
    sv_digest expected;
} walk;

static sv_status visit_entry(sv_survey *survey, walk *w, const sv_entry *entry) {
    if (w->is_chained && memcmp(&entry->hash, &w->expected, sizeof w->expected) != 0)
        sv_survey_report(
            survey, (sv_damage){.file = sv_log_name(entry->sequence).text,
                                .cause = "the chain is broken: this entry or the next was changed "
                                         "after it was written"});
    if (!w->has_state) {
        w->has_state = true;
        w->next_on_line = entry->latest;
        SV_TRY(sv_kept_read(survey->store, sv_last_collection(entry), &w->kept));
    }
    /* Past a lost entry, the best guess is what was `latest` before it. */
    if (w->next_on_line > entry->sequence)
        w->next_on_line = entry->latest;
    bool on_line = entry->sequence == w->next_on_line;
    if (on_line)
        w->next_on_line = entry->parent_sequence;
    bool is_wanted = !survey->only_commit || survey->only_commit == entry->sequence;
    if (is_wanted && sv_entry_is_commit(entry) && sv_kept_has(&w->kept, entry->sequence))
        return check_checkpoint(survey, entry, on_line);
    return SV_OK;
}

static sv_status check_all(sv_survey *survey, uint64_t head) {
    walk w = {0};
    sv_status status = SV_OK;
    survey->result.entry_count = head + 1;
    for (uint64_t sequence = head + 1; sequence-- > 0 && status == SV_OK;) {
        sv_entry entry;
        status = check_entry(survey, sequence, head, &entry);
        entry.sequence = sequence;
        if (entry.kind && sequence == head)
            sv_hex_encode(entry.hash.bytes, sizeof entry.hash.bytes, survey->result.head);
        if (status == SV_OK && survey->on_entry)
            status = survey->on_entry(survey->context, &entry);
        if (status == SV_OK && entry.kind)
            status = visit_entry(survey, &w, &entry);
        w.is_chained = entry.kind;
        w.expected = entry.previous;
        sv_entry_free(&entry);
    }
    free(w.kept.commits.items);
    return status;
}

static sv_status check_one(sv_survey *survey, const char *ref, uint64_t head) {
    sv_entry commit;
    sv_entry again = {0};
    sv_status status = sv_resolve(survey->store, ref, &commit, NULL);
    if (status == SV_OK)
        status = check_entry(survey, commit.sequence, head, &again);
    if (status == SV_OK)
        status = check_checkpoint(survey, &commit, true);
    sv_entry_free(&again);
    sv_entry_free(&commit);
    return status;
}

/* Every (1 / sample)th item from a random start, so that the share is exact. */
bool sv_survey_samples(sv_survey *survey) {
    if (survey->options.metadata_only)
        return false;
    survey->sample_credit += survey->options.sample > 0 ? survey->options.sample : 1;
    bool taken = survey->sample_credit >= 1;
    survey->sample_credit -= taken;
    return taken;
}

static sv_status start_sampling(sv_survey *survey) {
    if (!(survey->options.sample >= 0 && survey->options.sample <= 1))
        return sv_fail(SV_ERR_INVALID, "the sample is %g, and must be a share of at most 1",
                       survey->options.sample);
    sv_nonce random;
    uint32_t start;
    SV_TRY(sv_nonce_new(&random));
    memcpy(&start, random.bytes, sizeof start);
    survey->sample_credit = start / 0x1p32;
    return SV_OK;
}

sv_status sv_survey_run(sv_survey *survey) {
    survey->result = (sv_verify_result){0};
    survey->lost_metadata = false;
    survey->watcher = (sv_watcher){note_bad_copy, survey};
    SV_TRY(sv_store_usable(survey->store));
    SV_TRY(start_sampling(survey));
    uint64_t head;
    bool exists;
    sv_status status = sv_log_find_head(survey->store, &head, &exists);
    if (status == SV_OK && survey->options.ref)
        status = check_one(survey, survey->options.ref, head);
    else if (status == SV_OK && exists)
        status = check_all(survey, head);
    if (status == SV_OK && exists &&
        survey->result.checkpoint_count + survey->result.damage_count == 0)
        status = sv_check_fresh_start(survey->store, NULL);
    if (status != SV_ERR_CORRUPT)
        return status;
    report_error(survey, "log", false);
    return SV_OK;
}

sv_status sv_survey_verdict(const sv_survey *survey) {
    const sv_verify_result *result = &survey->result;
    if (result->damage_count == 0)
        return SV_OK;
    return sv_fail(SV_ERR_CORRUPT,
                   "%s is damaged in %" PRIu64 " place%s; %" PRIu64 " of %" PRIu64
                   " checkpoints cannot be loaded whole",
                   survey->store->location, result->damage_count,
                   result->damage_count == 1 ? "" : "s", result->damaged_checkpoint_count,
                   result->checkpoint_count);
}

void sv_survey_free(sv_survey *survey) {
    for (size_t i = 0; i < survey->packs.count; i++) {
        sv_places_free(survey->store, &survey->packs.items[i].places);
        free(survey->packs.items[i].worn_holders.items);
    }
    sv_table_free(&survey->chunk_index);
    sv_table_free(&survey->pack_index);
    sv_table_free(&survey->earlier_holders);
    free(survey->chunks.items);
    free(survey->packs.items);
    sv_arena_free(&survey->arena);
}

sv_status sv_verify(sv_store *store, const sv_verify_options *options, sv_verify_result *result) {
    sv_survey survey = {.store = store, .options = options ? *options : (sv_verify_options){0}};
    sv_status status = sv_survey_run(&survey);
    if (status == SV_OK)
        status = sv_survey_verdict(&survey);
    *result = survey.result;
    sv_survey_free(&survey);
    return status;
}
