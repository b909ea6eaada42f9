#include "store/history.h"

#include <inttypes.h>

sv_status sv_history_open(sv_store *store, bool all, sv_history **out) {
    *out = NULL;
    SV_TRY(sv_store_usable(store));
    sv_history *history = calloc(1, sizeof *history);
    if (!history)
        return sv_fail_memory();
    sv_status status = sv_log_read_head(store, NULL, &history->entry, &history->entry_is_new);
    if (status != SV_OK) {
        sv_history_free(history);
        return status;
    }
    history->store = store;
    history->all = all;
    history->latest = history->next_on_line = history->entry.latest;
    history->epoch = history->entry.epoch;
    history->sequence = history->entry.sequence;
    *out = history;
    return SV_OK;
}

/* A lost entry that the walk can do without leaves `entry` empty. */
static sv_status read_previous(sv_history *history) {
    sv_entry_free(&history->entry);
    sv_status status = sv_log_read(history->store, history->sequence - 1, NULL, &history->entry);
    if (status == SV_ERR_CORRUPT &&
        (history->all || history->sequence - 1 != history->next_on_line)) {
        sv_error_prefix("passing over a lost log entry");
        sv_warn_of_error(history->store);
        status = SV_OK;
    }
    if (status == SV_OK)
        history->sequence--;
    return status;
}

sv_status sv_history_next(sv_history *history, const sv_history_item **item) {
    *item = NULL;
    SV_TRY(sv_store_usable(history->store));
    while (history->all || history->next_on_line > 0) {
        if (!history->entry_is_new && history->sequence <= 1)
            break;
        if (!history->entry_is_new)
            SV_TRY(read_previous(history));
        history->entry_is_new = false;
        const sv_entry *entry = &history->entry;
        bool on_line = history->sequence == history->next_on_line;
        if (!sv_entry_is_commit(entry)) {
            if (on_line && !history->all)
                return sv_fail(SV_ERR_CORRUPT, "log entry %" PRIu64 " should be a checkpoint's",
                               history->sequence);
            continue;
        }
        if (on_line)
            history->next_on_line = entry->parent_sequence;
        if (on_line || history->all) {
            history->item = (sv_history_item){entry->checkpoint, on_line};
            *item = &history->item;
            break;
        }
    }
    return SV_OK;
}

void sv_history_take_entry(sv_history *history, sv_entry *entry) {
    *entry = history->entry;
    history->entry = (sv_entry){0};
}

void sv_history_free(sv_history *history) {
    if (history)
        sv_entry_free(&history->entry);
    free(history);
}
