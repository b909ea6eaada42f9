#include "store/commit.h"

#include <inttypes.h>
#include <string.h>

#include "format/text.h"
#include "store/checkpoint.h"
#include "store/protect.h"

static sv_status check_epoch(const sv_commit *commit, const sv_entry *head) {
    const sv_store *store = commit->store;
    if (commit->base || head->epoch == store->epoch)
        return SV_OK;
    return sv_fail(SV_ERR_FENCED,
                   "the history of %s was moved (log entry %" PRIu64 ") after this job started, "
                   "and saving would undo that. Restart the job, or resume again.",
                   store->location, head->epoch);
}

static uint64_t parent_after(const sv_commit *commit, const sv_entry *head) {
    const sv_store *store = commit->store;
    if (commit->base)
        return commit->base;
    return head->latest && head->latest == store->passed_over ? store->resumed_from : head->latest;
}

static sv_status read_parent(sv_commit *commit, uint64_t sequence) {
    const sv_watcher silent = {0};
    sv_entry_free(&commit->parent);
    commit->parent_root.size = 0;
    if (sequence == 0)
        return SV_OK;
    SV_TRY(sv_log_read(commit->store, sequence, &silent, &commit->parent));
    /* A damaged parent must not keep a job from saving. */
    if (sv_root_read(commit->store, &commit->parent, NULL, &commit->parent_root) != SV_OK)
        sv_buffer_free(&commit->parent_root);
    return SV_OK;
}

/* A parent that was removed just before it was pinned is still the parent, but lends no chunks. */
static sv_status pin_parent(sv_commit *commit, sv_entry *head) {
    sv_store *store = commit->store;
    uint64_t parent = commit->parent.sequence;
    SV_TRY(sv_pin_publish(store, SV_PIN_WRITE, parent, head, &commit->pin));
    SV_TRY(sv_log_catch_up(store, head));
    sv_status status = parent ? sv_check_kept(store, head, parent) : SV_OK;
    if (status == SV_ERR_NOT_FOUND)
        sv_buffer_free(&commit->parent_root);
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

sv_status sv_commit_begin(sv_commit *commit) {
    sv_entry head;
    sv_status status = sv_log_begin(commit->store, &head);
    if (status == SV_OK)
        status = check_epoch(commit, &head);
    if (status == SV_OK)
        status = sv_check_signer(commit->store, &head);
    if (status == SV_OK)
        status = read_parent(commit, parent_after(commit, &head));
    if (status == SV_OK)
        status = pin_parent(commit, &head);
    sv_entry_free(&head);
    return status;
}

static void discard_root(sv_commit *commit) {
    if (commit->root.size > 0)
        sv_manifest_file_discard(commit->store, &commit->id, SV_ROOT_SUFFIX);
    commit->root.size = 0;
}

sv_status sv_commit_write_root(sv_commit *commit, sv_manifest *manifest, uint64_t stored_bytes) {
    commit->manifest = manifest;
    commit->stored_bytes = stored_bytes;
    manifest->parent = (sv_digest){0};
    (void)sv_hex_decode(commit->parent.checkpoint.id, manifest->parent.bytes, sizeof(sv_digest));
    manifest->generation = sv_manifest_next_generation(sv_buffer_view(&commit->parent_root));
    sv_nonce nonce;
    SV_TRY(sv_nonce_new(&nonce));
    sv_status status = sv_manifest_encode(manifest, &nonce, &commit->root);
    if (status == SV_OK)
        status = sv_manifest_file_write(commit->store, sv_buffer_view(&commit->root),
                                        SV_ROOT_SUFFIX, &commit->id);
    if (status != SV_OK)
        commit->root.size = 0;
    return status;
}

static sv_status compose(void *context, const sv_entry *head, sv_entry *entry) {
    sv_commit *commit = context;
    sv_manifest *manifest = commit->manifest;
    commit->maybe_logged = false;
    SV_TRY(check_epoch(commit, head));
    uint64_t parent = parent_after(commit, head);
    if (parent != commit->parent.sequence && commit->needs_same_parent)
        return sv_fail(SV_ERR_FENCED,
                       "a job saved to %s meanwhile, and this copy would hide its checkpoint. "
                       "Nothing was changed. Stop the job, and try again.",
                       commit->store->location);
    if (parent != commit->parent.sequence) {
        discard_root(commit);
        SV_TRY(read_parent(commit, parent));
        SV_TRY(sv_commit_write_root(commit, manifest, commit->stored_bytes));
    }
    SV_TRY(sv_pin_check(commit->pin, head));
    /* Such a commit takes pieces from checkpoints that are open, whose pins may have expired. */
    if (commit->base) {
        SV_TRY(sv_check_kept(commit->store, head, commit->base));
        SV_TRY(sv_pins_check_kept(commit->store, head));
    }
    entry->kind = SV_ENTRY_COMMIT;
    entry->latest = entry->sequence;
    entry->parent_sequence = parent;
    sv_summary *summary = &entry->checkpoint;
    *summary = (sv_summary){.step = manifest->step,
                            .time_ms = entry->time_ms,
                            .ranks = manifest->ranks,
                            .stored_bytes = commit->stored_bytes + 2 * commit->root.size,
                            .metrics = manifest->metrics.items,
                            .metric_count = manifest->metrics.count};
    sv_hex_encode(commit->id.bytes, sizeof commit->id.bytes, summary->id);
    memcpy(summary->parent, commit->parent.checkpoint.id, sizeof summary->parent);
    for (size_t i = 0; i < manifest->tensors.count; i++)
        summary->logical_bytes += manifest->tensors.items[i].info.logical_bytes;
    if (commit->amend)
        SV_TRY(commit->amend(commit->amend_context, head, entry));
    commit->maybe_logged = true;
    return SV_OK;
}

sv_status sv_commit_log(sv_commit *commit) {
    SV_TRY(sv_log_append(commit->store, compose, commit, &commit->entry));
    commit->store->passed_over = 0;
    return SV_OK;
}

void sv_commit_free(sv_commit *commit) {
    if (!commit->maybe_logged)
        discard_root(commit);
    sv_entry_free(&commit->parent);
    sv_pin_release(commit->pin);
    sv_entry_free(&commit->entry);
    sv_buffer_free(&commit->parent_root);
    sv_buffer_free(&commit->root);
}
