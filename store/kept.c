#include "store/kept.h"

#include <inttypes.h>

static const sv_watcher silent = {0};

sv_status sv_set_standing(sv_entry *entry, const char *key, json_t *value) {
    if (value && !entry->standing)
        entry->standing = json_object();
    if (!value)
        (void)json_object_del(entry->standing, key);
    else if (json_object_set_new(entry->standing, key, value) != 0)
        return sv_fail_memory();
    return SV_OK;
}

uint64_t sv_last_collection(const sv_entry *head) {
    uint64_t sequence =
        (uint64_t)json_integer_value(json_object_get(head->standing, SV_STANDING_COLLECTED));
    return SV_MIN(sequence, head->sequence);
}

sv_status sv_kept_decode(const sv_entry *collection, sv_kept *kept) {
    const json_t *list = json_object_get(collection->details, "kept");
    kept->sequence = kept->commits.count = 0;
    bool valid = json_is_array(list);
    uint64_t before = 0;
    for (size_t i = 0; i < json_array_size(list) && valid; i++) {
        const json_t *pair = json_array_get(list, i);
        sv_kept_commit commit = {(uint64_t)json_integer_value(json_array_get(pair, 0)),
                                 (uint64_t)json_integer_value(json_array_get(pair, 1))};
        valid = before < commit.sequence && commit.sequence < collection->sequence &&
                (commit.ancestor == 0 || sv_kept_find(kept, commit.ancestor));
        before = commit.sequence;
        SV_TRY(SV_PUSH(&kept->commits, commit));
    }
    if (!valid) {
        kept->commits.count = 0;
        return sv_fail(SV_ERR_CORRUPT, "log entry %" PRIu64 " should list the checkpoints kept",
                       collection->sequence);
    }
    kept->sequence = collection->sequence;
    return SV_OK;
}

sv_status sv_kept_read(sv_store *store, uint64_t collection, sv_kept *kept) {
    if (collection == kept->sequence)
        return SV_OK;
    sv_entry entry;
    sv_status status = sv_log_read(store, collection, NULL, &entry);
    if (status == SV_OK)
        status = sv_kept_decode(&entry, kept);
    sv_entry_free(&entry);
    if (status != SV_ERR_CORRUPT)
        return status;
    sv_error_prefix("cannot tell which checkpoints were removed");
    sv_warn_of_error(store);
    kept->sequence = kept->commits.count = 0;
    return SV_OK;
}

static int compare_to_commit(const void *key, const void *item) {
    uint64_t wanted = *(const uint64_t *)key;
    uint64_t sequence = ((const sv_kept_commit *)item)->sequence;
    return (wanted > sequence) - (wanted < sequence);
}

const sv_kept_commit *sv_kept_find(const sv_kept *kept, uint64_t sequence) {
    if (kept->commits.count == 0)
        return NULL;
    return bsearch(&sequence, kept->commits.items, kept->commits.count, sizeof(sv_kept_commit),
                   compare_to_commit);
}

bool sv_kept_has(const sv_kept *kept, uint64_t sequence) {
    return sequence > kept->sequence || sv_kept_find(kept, sequence);
}

sv_status sv_check_kept(sv_store *store, const sv_entry *head, uint64_t sequence) {
    if (sequence == head->latest || sequence > sv_last_collection(head))
        return SV_OK;
    sv_kept kept = {0};
    sv_status status = sv_kept_read(store, sv_last_collection(head), &kept);
    if (status == SV_OK && !sv_kept_has(&kept, sequence))
        status = sv_fail(SV_ERR_NOT_FOUND,
                         "retention has removed this checkpoint. See: stepvault log --all %s",
                         store->location);
    free(kept.commits.items);
    return status;
}

sv_status sv_unless_removed(sv_store *store, uint64_t sequence, sv_status status) {
    sv_failure cause = {0};
    sv_failure_keep(&cause, status);
    sv_entry head;
    bool exists;
    bool removed = sv_log_read_fresh_head(store, &head, &exists) == SV_OK &&
                   sv_check_kept(store, &head, sequence) == SV_ERR_NOT_FOUND;
    sv_entry_free(&head);
    return removed ? SV_ERR_NOT_FOUND : sv_failure_raise(&cause);
}

sv_status sv_log_catch_up(sv_store *store, sv_entry *head) {
    uint64_t last = head->sequence;
    for (;; last++) {
        sv_file_info info;
        sv_status status = store->backend->stat(store->backend, sv_log_name(last + 1).text, &info);
        if (status == SV_ERR_NOT_FOUND)
            break;
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
    }
    if (last == head->sequence)
        return SV_OK;
    sv_entry_free(head);
    return sv_log_read(store, last, &silent, head);
}

sv_status sv_log_read_fresh_head(sv_store *store, sv_entry *head, bool *exists) {
    SV_TRY(sv_log_read_head(store, &silent, head, exists));
    return *exists ? sv_log_catch_up(store, head) : SV_OK;
}
