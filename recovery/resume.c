/* Resuming: the newest healthy checkpoint that every rank can load. */
#include <inttypes.h>

#include "recovery/directives.h"
#include "recovery/healthy.h"
#include "store/fresh.h"
#include "store/history.h"
#include "store/load/load.h"

typedef struct search {
    sv_store *store;
    uint32_t flags;
    uint64_t damaged_count;
    sv_failure newest; /* why the first checkpoint was passed over */
    /* On rank 0: */
    sv_history *history;
    json_t *in_force;
    uint64_t epoch; /* that `in_force` is of */
    uint64_t sick_count;
} search;

static void pass_over(search *s, const char *kind) {
    sv_failure_keep(&s->newest, SV_ERR_CORRUPT);
    sv_error_prefix("passing over a %s checkpoint of %s", kind, s->store->location);
    sv_warn_of_error(s->store);
}

/* Damage is for the load to find and report. */
static sv_status examine(search *s, const sv_entry *commit, bool *passed_over) {
    const sv_tensor_info *sick = NULL;
    sv_checkpoint *checkpoint;
    sv_status status = sv_checkpoint_glance(s->store, commit, &checkpoint);
    if (checkpoint)
        status = sv_find_nonfinite(checkpoint, &sick);
    bool accepted = (s->flags & SV_RESUME_NONFINITE) ||
                    (uint64_t)sv_json_number(s->in_force, "accepted") == commit->sequence;
    *passed_over = sick && !accepted;
    if (sick)
        sv_error_prefix("step %" PRId64, commit->checkpoint.step);
    if (*passed_over) {
        pass_over(s, "NON-FINITE");
        s->sick_count++;
    } else if (sick) {
        sv_error_prefix("taking a NON-FINITE checkpoint, as asked");
        sv_warn_of_error(s->store);
    }
    sv_checkpoint_free(checkpoint);
    return status == SV_ERR_CORRUPT || status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

static sv_status start_afresh(sv_store *store) {
    bool has_leftover = false;
    SV_TRY(sv_check_fresh_start(store, &has_leftover));
    if (has_leftover)
        sv_warn(store,
                "%s holds a first save that was never committed, so there is nothing to resume",
                store->location);
    return SV_OK;
}

static sv_status fail_none_left(const search *s) {
    const char *location = s->store->location;
    if (s->sick_count == 0)
        return sv_fail(SV_ERR_CORRUPT,
                       "cannot resume: every checkpoint of %s is damaged (%" PRIu64
                       " tried). The newest: %s.\nSee: stepvault verify %s",
                       location, s->damaged_count, s->newest.message, location);
    return sv_fail(SV_ERR_CORRUPT,
                   "cannot resume: no checkpoint of %s is healthy (%" PRIu64 " non-finite, %" PRIu64
                   " damaged). The newest: %s.\nMend it with stepvault reset, or take it anyway: "
                   "stepvault rewind %s latest --allow-nonfinite",
                   location, s->sick_count, s->damaged_count, s->newest.message, location);
}

/* A walk starts again if its checkpoint is removed, and history may have been moved by then. */
static sv_status follow_epoch(search *s) {
    if (s->epoch == s->history->epoch)
        return SV_OK;
    sv_entry move;
    s->epoch = s->history->epoch;
    SV_TRY(sv_log_read(s->store, s->epoch, NULL, &move));
    json_decref(s->in_force);
    s->in_force = json_incref(sv_directives_of(&move));
    sv_entry_free(&move);
    return SV_OK;
}

static sv_status choose_next(void *context, sv_entry *commit) {
    search *s = context;
    if (!s->history) {
        SV_TRY(sv_history_open(s->store, false, &s->history));
        s->in_force = json_incref(sv_directives_of(&s->history->entry));
        s->epoch = s->history->epoch;
    }
    for (bool passed_over = true; passed_over;) {
        const sv_history_item *item;
        sv_entry_free(commit);
        SV_TRY(sv_history_next(s->history, &item));
        if (!item)
            return s->damaged_count + s->sick_count > 0 ? fail_none_left(s)
                                                        : start_afresh(s->store);
        sv_history_take_entry(s->history, commit);
        SV_TRY(follow_epoch(s));
        SV_TRY(examine(s, commit, &passed_over));
    }
    /* The entry has the directives of its own time. Those in force now travel in its details. */
    json_decref(commit->details);
    commit->details = json_incref(s->in_force);
    return SV_OK;
}

/* Later saves belong to the history that was resumed, and follow the checkpoint that loaded. */
static void join_history(sv_store *store, const sv_history *history, uint64_t sequence) {
    if (!history)
        return;
    store->epoch = history->epoch;
    store->passed_over = sequence == history->latest ? 0 : history->latest;
    store->resumed_from = sequence;
}

static void report(const search *s, const sv_entry *commit, const sv_directives *unheard) {
    const char *location = s->store->location;
    if (s->damaged_count > 0)
        sv_warn(s->store,
                "resumed from step %" PRId64 ", NOT from the latest checkpoint: %" PRIu64
                " damaged passed over. See: stepvault verify %s",
                commit->checkpoint.step, s->damaged_count, location);
    if (s->sick_count > 0)
        sv_warn(s->store,
                "resumed from step %" PRId64 ", NOT from the latest checkpoint: %" PRIu64
                " non-finite passed over. Unless something is changed, the run will diverge again. "
                "See: stepvault rewind --help",
                commit->checkpoint.step, s->sick_count);
    if (s->history && unheard && sv_directives_matter(unheard))
        sv_warn(s->store,
                "%s has directives in force from a rewind or reset, and this job does NOT obey "
                "them. Resume with sv_resume_directed, or drop them: stepvault rewind %s latest "
                "--clear",
                location, location);
}

static sv_status load_newest(search *s, sv_state *state, sv_entry *commit,
                             sv_checkpoint **checkpoint, sv_directives **directives) {
    const sv_choice choice = {"resume", "", choose_next, s};
    for (;; s->damaged_count++) {
        SV_TRY(sv_agree_on_commit(s->store, &choice, commit));
        sv_directives_free(*directives);
        SV_TRY(sv_round_agree(&s->store->ranks, choice.name,
                              sv_directives_decode(commit->details, commit, directives)));
        if (!sv_entry_is_commit(commit))
            return SV_OK;
        sv_status status = sv_load_commit(s->store, commit, state, s->flags, checkpoint);
        if (status != SV_ERR_CORRUPT)
            return status;
        pass_over(s, "DAMAGED");
        sv_entry_free(commit);
    }
}

sv_status sv_resume_directed(sv_store *store, sv_state *state, uint32_t flags,
                             sv_checkpoint **checkpoint, sv_directives **out) {
    if (checkpoint)
        *checkpoint = NULL;
    if (out)
        *out = NULL;
    SV_TRY(sv_store_enter(store));
    search s = {.store = store, .flags = flags};
    sv_entry commit;
    sv_directives *directives = NULL;
    sv_status status = load_newest(&s, state, &commit, checkpoint, &directives);
    if (status == SV_OK) {
        report(&s, &commit, out ? NULL : directives);
        join_history(store, s.history, commit.sequence);
    }
    if (status == SV_OK && out)
        *out = directives;
    else
        sv_directives_free(directives);
    sv_entry_free(&commit);
    json_decref(s.in_force);
    sv_history_free(s.history);
    return sv_store_leave(store, status);
}

sv_status sv_resume(sv_store *store, sv_state *state, uint32_t flags, sv_checkpoint **checkpoint) {
    return sv_resume_directed(store, state, flags, checkpoint, NULL);
}
