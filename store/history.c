#include "store/history.h"

#include <inttypes.h>

static sv_status start(sv_history *history) {
    sv_entry *head = &history->entry;
    sv_entry_free(head);
    SV_TRY(sv_log_read_head(history->store, NULL, head, &history->entry_is_new));
    if (history->entry_is_new)
        SV_TRY(sv_log_catch_up(history->store, head));
    history->latest = history->next_on_line = head->latest;
    history->epoch = head->epoch;
    history->sequence = head->sequence;
    history->collection = sv_last_collection(head);
    history->last_on_line = 0;
    return SV_OK;
}

sv_status sv_history_open(sv_store *store, bool all, sv_history **out) {
    *out = NULL;
    SV_TRY(sv_store_usable(store));
    sv_history *history = calloc(1, sizeof *history);
    if (!history)
        return sv_fail_memory();
    history->store = store;
    history->all = all;
    sv_status status = start(history);
    if (status == SV_OK)
        *out = history;
    else
        sv_history_free(history);
    return status;
}

static sv_status read_kept(sv_history *history) {
    SV_TRY(sv_kept_read(history->store, history->collection, &history->kept));
    history->collection = history->kept.sequence;
    return SV_OK;
}

/* Moves `next_on_line` past removed commits. */
static sv_status skip_removed(sv_history *history) {
    if (history->next_on_line == history->latest || history->next_on_line > history->collection)
        return SV_OK;
    SV_TRY(read_kept(history));
    const sv_kept_commit *last = sv_kept_find(&history->kept, history->last_on_line);
    if (last)
        history->next_on_line = last->ancestor;
    while (history->next_on_line > 0 && !sv_kept_has(&history->kept, history->next_on_line)) {
        sv_entry removed;
        SV_TRY(sv_log_read(history->store, history->next_on_line, NULL, &removed));
        history->next_on_line = removed.parent_sequence;
        sv_entry_free(&removed);
    }
    return SV_OK;
}

/* The next entry that may be an item, or 0. */
static sv_status find_next(sv_history *history, uint64_t *sequence) {
    SV_TRY(skip_removed(history));
    uint64_t below = history->sequence + history->entry_is_new;
    *sequence = history->all ? below - (below > 0) : history->next_on_line;
    if (!history->all || *sequence > history->collection)
        return SV_OK;
    SV_TRY(read_kept(history));
    while (*sequence > 0 && !sv_kept_has(&history->kept, *sequence))
        --*sequence;
    return SV_OK;
}

/* A lost entry that the walk can do without leaves `entry` empty. */
static sv_status read_entry(sv_history *history, uint64_t sequence) {
    bool is_at_hand = history->entry_is_new && sequence == history->sequence;
    sv_status status = SV_OK;
    if (!is_at_hand) {
        sv_entry entry;
        status = sv_log_read(history->store, sequence, NULL, &entry);
        if (status != SV_OK && (status != SV_ERR_CORRUPT || !history->all))
            return status;
        sv_entry_free(&history->entry);
        history->entry = entry;
    }
    if (status != SV_OK) {
        sv_error_prefix("passing over a lost log entry");
        sv_warn_of_error(history->store);
    }
    history->entry_is_new = false;
    history->sequence = sequence;
    return SV_OK;
}

sv_status sv_history_next(sv_history *history, const sv_history_item **item) {
    *item = NULL;
    SV_TRY(sv_store_usable(history->store));
    if (history->taken && !history->all &&
        sv_unless_removed(history->store, history->sequence, SV_OK) != SV_OK)
        SV_TRY(start(history));
    history->taken = false;
    for (;;) {
        uint64_t sequence;
        SV_TRY(find_next(history, &sequence));
        if (sequence == 0)
            return SV_OK;
        SV_TRY(read_entry(history, sequence));
        if (sv_entry_is_commit(&history->entry))
            break;
        if (!history->all)
            return sv_fail(SV_ERR_CORRUPT, "log entry %" PRIu64 " should be a checkpoint's",
                           sequence);
    }
    history->item =
        (sv_history_item){history->entry.checkpoint, history->sequence == history->next_on_line};
    if (history->item.on_line) {
        history->last_on_line = history->sequence;
        history->next_on_line = history->entry.parent_sequence;
    }
    *item = &history->item;
    return SV_OK;
}

void sv_history_take_entry(sv_history *history, sv_entry *entry) {
    *entry = history->entry;
    history->entry = (sv_entry){0};
    history->taken = true;
}

void sv_history_free(sv_history *history) {
    if (!history)
        return;
    sv_entry_free(&history->entry);
    free(history->kept.commits.items);
    free(history);
}
