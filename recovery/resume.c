/* Resuming: the newest checkpoint that every rank can load. */
#include <inttypes.h>

#include "store/history.h"
#include "store/load/load.h"

typedef struct search {
    sv_store *store;
    sv_history *history; /* on rank 0 */
} search;

static sv_status choose_next(void *context, sv_entry *commit) {
    search *s = context;
    if (!s->history)
        SV_TRY(sv_history_open(s->store, false, &s->history));
    const sv_history_item *item;
    SV_TRY(sv_history_next(s->history, &item));
    if (item)
        sv_history_take_entry(s->history, commit);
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

sv_status sv_resume(sv_store *store, sv_state *state, uint32_t flags, sv_checkpoint **checkpoint) {
    if (checkpoint)
        *checkpoint = NULL;
    SV_TRY(sv_store_usable(store));
    search s = {.store = store};
    const sv_choice choice = {"resume", "", choose_next, &s};
    sv_failure newest = {0};
    uint64_t damaged_count = 0;
    sv_entry commit;
    sv_status status;
    for (;; damaged_count++) {
        status = sv_agree_on_commit(store, &choice, &commit);
        if (status != SV_OK || !sv_entry_is_commit(&commit))
            break;
        status = sv_load_commit(store, &commit, state, flags, checkpoint);
        if (status != SV_ERR_CORRUPT)
            break;
        sv_failure_keep(&newest, status);
        sv_error_prefix("passing over a DAMAGED checkpoint of %s", store->location);
        sv_warn_of_error(store);
        sv_entry_free(&commit);
    }

    if (status == SV_OK && damaged_count > 0 && !sv_entry_is_commit(&commit))
        status = sv_fail(SV_ERR_CORRUPT,
                         "cannot resume: every checkpoint of %s is damaged (%" PRIu64
                         " tried). The newest: %s.\nSee: stepvault verify %s",
                         store->location, damaged_count, newest.message, store->location);
    else if (status == SV_OK && damaged_count > 0)
        sv_warn(store,
                "resumed from step %" PRId64 ", NOT from the latest checkpoint: %" PRIu64
                " damaged passed over. See: stepvault verify %s",
                commit.checkpoint.step, damaged_count, store->location);
    if (status == SV_OK)
        join_history(store, s.history, commit.sequence);
    sv_entry_free(&commit);
    sv_history_free(s.history);
    return status;
}
