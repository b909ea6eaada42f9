#include "store/collect/catalog.h"

#include <inttypes.h>
#include <string.h>

void sv_held_list_free(sv_held_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        sv_entry_free(&list->items[i].entry);
        sv_usage_free(&list->items[i].usage);
    }
    free(list->items);
    *list = (sv_held_list){0};
}

void sv_catalog_free(sv_catalog *catalog) {
    sv_held_list_free(&catalog->held);
    *catalog = (sv_catalog){.store = catalog->store};
}

static int compare_to_held(const void *key, const void *item) {
    uint64_t wanted = *(const uint64_t *)key;
    uint64_t sequence = ((const sv_held *)item)->entry.sequence;
    return (wanted > sequence) - (wanted < sequence);
}

sv_held *sv_catalog_find(const sv_catalog *catalog, uint64_t sequence) {
    if (catalog->held.count == 0)
        return NULL;
    return bsearch(&sequence, catalog->held.items, catalog->held.count, sizeof(sv_held),
                   compare_to_held);
}

uint64_t sv_catalog_kept_ancestor(const sv_catalog *catalog, const sv_held *held) {
    do
        held = sv_catalog_find(catalog, held->ancestor);
    while (held && !held->kept_because);
    return held ? held->entry.sequence : 0;
}

sv_status sv_catalog_drop(sv_catalog *catalog, sv_held_list *removed) {
    sv_held_list *held = &catalog->held;
    SV_TRY(SV_RESERVE(removed, held->count));
    for (size_t i = 0; i < held->count; i++)
        held->items[i].ancestor = sv_catalog_kept_ancestor(catalog, &held->items[i]);
    size_t kept = 0;
    for (size_t i = 0; i < held->count; i++) {
        if (held->items[i].kept_because)
            held->items[kept++] = held->items[i];
        else
            removed->items[removed->count++] = held->items[i];
    }
    held->count = kept;
    return SV_OK;
}

/* Adds the entry if it is a commit. `ancestor` may be NULL. */
static sv_status add(sv_catalog *catalog, uint64_t sequence, const uint64_t *ancestor) {
    sv_held held = {0};
    sv_status status = sv_log_read(catalog->store, sequence, NULL, &held.entry);
    held.ancestor = ancestor ? *ancestor : held.entry.parent_sequence;
    while (status == SV_OK && held.ancestor > 0 && !sv_catalog_find(catalog, held.ancestor)) {
        sv_entry removed;
        status = sv_log_read(catalog->store, held.ancestor, NULL, &removed);
        held.ancestor = removed.parent_sequence;
        sv_entry_free(&removed);
    }
    bool is_commit = sv_entry_is_commit(&held.entry);
    if (status == SV_OK && is_commit)
        status = SV_PUSH(&catalog->held, held);
    if (status != SV_OK || !is_commit)
        sv_entry_free(&held.entry);
    return status;
}

static sv_status apply(sv_catalog *catalog, const sv_kept *kept) {
    for (size_t i = 0; i < catalog->held.count; i++) {
        sv_held *held = &catalog->held.items[i];
        held->kept_because = sv_kept_has(kept, held->entry.sequence) ? "" : NULL;
    }
    sv_held_list removed = {0};
    SV_TRY(sv_catalog_drop(catalog, &removed));
    sv_held_list_free(&removed);
    for (size_t i = 0; i < kept->commits.count; i++) {
        const sv_kept_commit *commit = &kept->commits.items[i];
        if (commit->sequence > catalog->sequence)
            SV_TRY(add(catalog, commit->sequence, &commit->ancestor));
    }
    return SV_OK;
}

static sv_status learn_collection(sv_catalog *catalog, uint64_t sequence) {
    sv_entry entry;
    sv_kept kept = {0};
    sv_status status = sv_log_read(catalog->store, sequence, NULL, &entry);
    if (status == SV_OK)
        status = sv_kept_decode(&entry, &kept);
    if (status == SV_OK)
        status = apply(catalog, &kept);
    catalog->collection = sequence;
    if (sequence > catalog->sequence) {
        catalog->sequence = sequence;
        catalog->hash = entry.hash;
    }
    free(kept.commits.items);
    sv_entry_free(&entry);
    return status;
}

sv_status sv_catalog_extend(sv_catalog *catalog, const sv_entry *head) {
    while (catalog->sequence < head->sequence) {
        SV_TRY(add(catalog, ++catalog->sequence, NULL));
        catalog->hash = head->hash;
    }
    return SV_OK;
}

sv_status sv_catalog_update(sv_catalog *catalog, const sv_entry *head) {
    if (sv_last_collection(head) > catalog->collection)
        SV_TRY(learn_collection(catalog, sv_last_collection(head)));
    SV_TRY(sv_catalog_extend(catalog, head));
    for (size_t i = 0; i < catalog->held.count; i++)
        catalog->held.items[i].on_line = false;
    for (sv_held *held = sv_catalog_find(catalog, head->latest); held;
         held = sv_catalog_find(catalog, held->ancestor))
        held->on_line = true;
    return SV_OK;
}

sv_status sv_catalog_check(sv_catalog *catalog) {
    if (catalog->sequence == 0)
        return SV_OK;
    sv_entry entry;
    sv_status status = sv_log_read(catalog->store, catalog->sequence, &(sv_watcher){0}, &entry);
    if (status != SV_OK || memcmp(&entry.hash, &catalog->hash, sizeof entry.hash) != 0)
        sv_catalog_free(catalog);
    sv_entry_free(&entry);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}
