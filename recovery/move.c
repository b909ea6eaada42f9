#include "recovery/move.h"

#include "format/json.h"
#include "store/kept.h"

sv_status sv_log_change(sv_store *store, bool dry_run, sv_compose_fn compose, void *context) {
    sv_entry head = {0}, entry = {0};
    bool exists;
    sv_status status = dry_run ? sv_log_read_head(store, NULL, &head, &exists)
                               : sv_log_append(store, compose, context, &entry);
    if (status == SV_OK && dry_run) {
        entry.sequence = head.sequence + 1;
        entry.time_ms = sv_wall_clock_ms();
        entry.standing = json_deep_copy(head.standing);
        status =
            head.standing && !entry.standing ? sv_fail_memory() : compose(context, &head, &entry);
    }
    sv_entry_free(&head);
    sv_entry_free(&entry);
    return status;
}

sv_status sv_mover_new(sv_store *store, const sv_amendment *amendment, sv_mover **mover) {
    *mover = calloc(1, sizeof **mover);
    if (!*mover)
        return sv_fail_memory();
    (*mover)->store = store;
    (*mover)->amending.amendment = *amendment;
    return SV_OK;
}

static sv_summary without_metrics(sv_summary summary) {
    summary.metrics = NULL;
    summary.metric_count = 0;
    return summary;
}

static sv_status set_directives(const sv_mover *m, const sv_entry *head, sv_entry *entry) {
    if (m->restored) {
        if ((uint64_t)sv_json_number(sv_directives_of(head), "move") != m->undone)
            return sv_fail(SV_ERR_FENCED, "the history of %s was moved meanwhile. Look again.",
                           m->store->location);
        return sv_set_standing(entry, SV_STANDING_DIRECTIVES,
                               json_incref(sv_directives_of(m->restored)));
    }
    json_t *directives;
    sv_status status = sv_amend(&m->amending, head, &directives);
    if (status == SV_OK && m->accepts_nonfinite &&
        json_object_set_new(directives, "accepted", json_integer((json_int_t)entry->latest)) != 0)
        status = sv_fail_memory();
    if (status == SV_OK)
        return sv_set_standing(entry, SV_STANDING_DIRECTIVES, directives);
    json_decref(directives);
    return status;
}

/* A rewind is a way out of a `latest` whose own entry is lost. */
static sv_status note_origin(sv_mover *m, const sv_entry *head) {
    sv_entry latest;
    sv_status status = sv_log_read(m->store, head->latest, NULL, &latest);
    m->move.from = without_metrics(latest.checkpoint);
    sv_entry_free(&latest);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

sv_status sv_mover_compose(void *context, const sv_entry *head, sv_entry *entry) {
    sv_mover *m = context;
    sv_move *move = &m->move;
    const sv_entry *to = m->amending.by_reset ? entry : m->amending.target;
    if (to != entry)
        SV_TRY(sv_check_kept(m->store, head, to->sequence));
    entry->kind = m->kind;
    entry->latest = to->sequence;
    entry->epoch = entry->sequence;
    move->to = without_metrics(to->checkpoint);
    SV_TRY(note_origin(m, head));
    SV_TRY(set_directives(m, head, entry));
    sv_directives *directives;
    SV_TRY(sv_directives_decode(sv_directives_of(entry), to, &directives));
    sv_directives_free((sv_directives *)move->directives);
    move->directives = directives;

    SV_TRY(sv_buffer_status(&m->what));
    const char *reason = m->amending.amendment.reason;
    entry->details =
        json_pack("{ss sI ss sI ss% ss}", "from", move->from.id, "from_step",
                  (json_int_t)move->from.step, "to", move->to.id, "to_step",
                  (json_int_t)move->to.step, "what", m->what.size ? (const char *)m->what.data : "",
                  m->what.size, "reason", reason ? reason : "");
    return entry->details ? SV_OK : sv_fail_memory();
}

sv_status sv_mover_end(sv_mover *mover, sv_status status, sv_move **move) {
    mover->move.changes = mover->changes.items;
    mover->move.change_count = mover->changes.count;
    if (status == SV_OK && move)
        *move = &mover->move;
    else
        sv_move_free(&mover->move);
    return status;
}

void sv_move_free(sv_move *move) {
    sv_mover *mover = (sv_mover *)move;
    if (!mover)
        return;
    sv_directives_free((sv_directives *)move->directives);
    free(mover->amending.batches.items);
    free(mover->changes.items);
    sv_buffer_free(&mover->what);
    sv_arena_free(&mover->arena);
    free(mover);
}

static sv_status read_record(const sv_entry *entry, sv_move_record *record) {
    json_int_t from_step, to_step;
    *record = (sv_move_record){.kind = entry->kind, .time_ms = entry->time_ms};
    SV_TRY(sv_json_unpack(entry->details, "{ss sI ss sI ss ss}", "from", &record->from, "from_step",
                          &from_step, "to", &record->to, "to_step", &to_step, "what", &record->what,
                          "reason", &record->reason));
    record->from_step = from_step;
    record->to_step = to_step;
    return SV_OK;
}

/* Each move starts an epoch, so the walk leaps over the saves between them. */
sv_status sv_moves_visit(sv_store *store, bool (*visit)(void *, const sv_move_record *),
                         void *context) {
    SV_TRY(sv_store_usable(store));
    sv_entry entry;
    bool exists;
    sv_status status = sv_log_read_head(store, NULL, &entry, &exists);
    for (uint64_t at = entry.sequence; status == SV_OK && at > 0;) {
        sv_move_record record;
        bool lost = !entry.kind;
        status = !lost && entry.epoch == at ? read_record(&entry, &record) : SV_ERR_NOT_FOUND;
        if (status == SV_ERR_NO_MEMORY || (status == SV_OK && !visit(context, &record)))
            break;
        at = lost || entry.epoch == at ? at - 1 : entry.epoch;
        sv_entry_free(&entry);
        status = sv_log_read(store, at, NULL, &entry);
        if (status == SV_ERR_CORRUPT) {
            sv_error_prefix("passing over a lost log entry");
            sv_warn_of_error(store);
            status = SV_OK;
        }
    }
    sv_entry_free(&entry);
    return status;
}
