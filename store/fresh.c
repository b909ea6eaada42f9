#include "store/fresh.h"

#include <string.h>

#include "format/manifest.h"
#include "format/text.h"
#include "store/log.h"

typedef struct leftovers {
    size_t root_count;
    bool has_child; /* a root that follows a committed one */
} leftovers;

static sv_status look_at(sv_store *store, const char *name, leftovers *found) {
    sv_digest id;
    if (!sv_hex_decode(name, id.bytes, sizeof id.bytes) || !strstr(name, SV_ROOT_SUFFIX))
        return SV_OK;
    const sv_watcher silent = {0};
    sv_buffer root = {0};
    sv_status status = sv_manifest_file_read(store, &id, SV_ROOT_SUFFIX, &silent, &root);
    if (status == SV_OK) {
        found->root_count++;
        found->has_child = sv_manifest_next_generation(sv_buffer_view(&root)) > 1;
    }
    sv_buffer_free(&root);
    /* A crash may have torn it. */
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

static sv_status look_at_manifests(sv_store *store, leftovers *found) {
    sv_listing listing = {0};
    sv_status status = store->backend->list(store->backend, "manifests", &listing);
    for (size_t i = 0; i < listing.names.count && status == SV_OK && !found->has_child; i++)
        status = look_at(store, listing.names.items[i], found);
    sv_listing_free(&listing);
    return status;
}

sv_status sv_check_fresh_start(sv_store *store, bool *has_leftover) {
    leftovers found = {0};
    SV_TRY(look_at_manifests(store, &found));
    if (found.root_count == 0)
        return SV_OK;
    /* The manifests may be those of a job that has committed since the log was read. */
    sv_entry head;
    bool exists;
    sv_status status = sv_log_read_head(store, NULL, &head, &exists);
    bool has_commit = head.latest > 0;
    sv_entry_free(&head);
    if (status != SV_OK || has_commit)
        return status;
    if (found.has_child)
        return sv_fail(
            SV_ERR_CORRUPT,
            "%s holds checkpoints, but its log has lost entries, or a copy "
            "to it did not finish. Restore log/ or copy again. To start anew, use another "
            "folder.",
            store->location);
    if (has_leftover)
        *has_leftover = true;
    return SV_OK;
}
