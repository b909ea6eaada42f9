#include "store/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/parity/layer.h"
#include "store/protect.h"
#include "store/signature.h"

enum { BUCKET_DIGITS = 10, SEQUENCE_DIGITS = 12, MOST_APPEND_TRIES = 1000 };
/* Walks of the log visit every number, so one stray name far ahead would keep them busy for days.
 */
enum { MOST_MISSING_BUCKETS = 1024 };

sv_file_name sv_log_name(uint64_t sequence) {
    sv_file_name name;
    (void)snprintf(name.text, sizeof name.text, "log/%0*" PRIu64 "/%0*" PRIu64, BUCKET_DIGITS,
                   sequence / SV_LOG_BUCKET_ENTRIES, SEQUENCE_DIGITS, sequence);
    return name;
}

static bool is_numbered(const char *name, size_t digits) {
    return strspn(name, "0123456789") == digits &&
           (name[digits] == '\0' || strcmp(name + digits, SV_TWIN_SUFFIX) == 0);
}

static sv_status last_in_bucket(sv_store *store, const char *bucket, uint64_t *sequence,
                                bool *exists) {
    sv_file_name folder;
    (void)snprintf(folder.text, sizeof folder.text, "log/%s", bucket);
    sv_listing listing = {0};
    sv_status status = store->backend->list(store->backend, folder.text, &listing);
    for (size_t i = listing.names.count; status == SV_OK && !*exists && i-- > 0;) {
        *exists = is_numbered(listing.names.items[i], SEQUENCE_DIGITS);
        if (*exists)
            *sequence = strtoull(listing.names.items[i], NULL, 10);
    }
    sv_listing_free(&listing);
    return status;
}

static sv_status fail_not_store(const sv_store *store, const char *folder, const char *name) {
    return sv_fail(SV_ERR_NOT_STORE,
                   "%s is not a Stepvault store: it has no log entries, and holds \"%s%s\". A new "
                   "store needs a folder that is empty or does not exist.",
                   store->location, folder, name);
}

static sv_status last_in_log(sv_store *store, uint64_t *sequence, bool *exists) {
    sv_listing listing = {0};
    const char *foreign = NULL;
    sv_status status = store->backend->list(store->backend, "log", &listing);
    for (size_t i = listing.names.count; status == SV_OK && !*exists && i-- > 0;) {
        const char *name = listing.names.items[i];
        if (is_numbered(name, BUCKET_DIGITS))
            status = last_in_bucket(store, name, sequence, exists);
        else if (name[0] != '.')
            foreign = name;
    }
    if (*exists && *sequence / SV_LOG_BUCKET_ENTRIES >= listing.names.count + MOST_MISSING_BUCKETS)
        status = sv_fail(SV_ERR_CORRUPT,
                         "%s has %s, but over %d folders of the log before it are missing. If that "
                         "file does not belong there, remove it and its copy.",
                         store->location, sv_log_name(*sequence).text, MOST_MISSING_BUCKETS);
    if (status == SV_OK && !*exists && foreign)
        status = fail_not_store(store, "log/", foreign);
    sv_listing_free(&listing);
    return status;
}

static sv_status look_at_top(sv_store *store, bool *has_data) {
    sv_listing listing = {0};
    sv_status status = store->backend->list(store->backend, "", &listing);
    for (size_t i = 0; i < listing.names.count && status == SV_OK; i++) {
        const char *name = listing.names.items[i];
        if (!strcmp(name, "packs") || !strcmp(name, "manifests") || !strcmp(name, "damaged"))
            *has_data = true;
        else if (name[0] != '.' && strcmp(name, "log") != 0 && strcmp(name, "lost+found") != 0)
            status = fail_not_store(store, "", name);
    }
    sv_listing_free(&listing);
    return status;
}

sv_status sv_log_find_head(sv_store *store, uint64_t *sequence, bool *exists) {
    *sequence = 0;
    *exists = false;
    SV_TRY(last_in_log(store, sequence, exists));
    if (*exists)
        return SV_OK;
    bool has_data = false;
    sv_failure top = {0};
    sv_failure_keep(&top, look_at_top(store, &has_data));
    if (top.status == SV_OK && !has_data)
        return SV_OK;
    /* Another process may have created the store between the two listings. */
    SV_TRY(last_in_log(store, sequence, exists));
    if (*exists)
        return SV_OK;
    SV_TRY(sv_failure_raise(&top));
    return sv_fail(SV_ERR_CORRUPT, "%s holds checkpoint data, but its log is missing",
                   store->location);
}

typedef struct wanted_entry {
    uint64_t sequence;
    sv_entry *entry;
} wanted_entry;

static sv_status check_entry(void *context, sv_view bytes) {
    const wanted_entry *wanted = context;
    sv_entry_free(wanted->entry);
    SV_TRY(sv_entry_decode(bytes, wanted->entry));
    if (wanted->entry->sequence != wanted->sequence)
        return sv_fail(SV_ERR_CORRUPT, "it holds entry %" PRIu64, wanted->entry->sequence);
    return SV_OK;
}

static sv_status read_entry(sv_store *store, uint64_t sequence, const sv_watcher *watcher,
                            sv_entry *entry, sv_buffer *bytes) {
    sv_file_name name = sv_log_name(sequence);
    wanted_entry wanted = {sequence, entry};
    *entry = (sv_entry){0};
    sv_twins twins = {name.text, SV_MAX_ENTRY_BYTES, check_entry, &wanted};
    sv_status status = sv_twins_read(store, &twins, watcher, bytes);
    if (status != SV_OK)
        sv_entry_free(entry);
    return status;
}

sv_status sv_log_read(sv_store *store, uint64_t sequence, const sv_watcher *watcher,
                      sv_entry *entry) {
    sv_buffer bytes = {0};
    sv_status status = read_entry(store, sequence, watcher, entry, &bytes);
    sv_buffer_free(&bytes);
    return status;
}

static sv_status read_head(sv_store *store, const sv_watcher *watcher, sv_entry *head, bool *exists,
                           sv_buffer *bytes) {
    uint64_t sequence;
    *head = (sv_entry){0};
    SV_TRY(sv_log_find_head(store, &sequence, exists));
    sv_status status = *exists ? read_entry(store, sequence, watcher, head, bytes) : SV_OK;
    if (status == SV_ERR_CORRUPT)
        sv_error_prefix("the last log entry of %s is lost, so `latest` is unknown",
                        store->location);
    else if (status == SV_ERR_VERSION)
        sv_error_prefix("%s", store->location);
    else if (status == SV_OK)
        sv_parity_adopt(store, sv_parity_of(head));
    return status;
}

sv_status sv_log_read_head(sv_store *store, const sv_watcher *watcher, sv_entry *head,
                           bool *exists) {
    sv_buffer bytes = {0};
    sv_status status = read_head(store, watcher, head, exists, &bytes);
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_log_write(sv_store *store, sv_entry *entry, sv_put_mode mode) {
    SV_TRY(sv_check_signer(store, entry));
    entry->is_signed = false;
    if (store->key)
        SV_TRY(sv_entry_sign(entry, store->key));
    sv_buffer bytes = {0};
    sv_status status = sv_entry_encode(entry, &bytes);
    if (status == SV_OK)
        status =
            sv_twins_write(store, sv_log_name(entry->sequence).text, sv_buffer_view(&bytes), mode);
    if (status == SV_OK && mode == SV_PUT_CLAIM)
        store->durable_entry_count = entry->sequence + 1;
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_log_settle(sv_store *store, uint64_t sequence) {
    if (sequence < store->durable_entry_count)
        return SV_OK;
    SV_TRY(sv_backend_settle(store->backend, sv_log_name(sequence).text));
    store->durable_entry_count = sequence + 1;
    return SV_OK;
}

/* The head's writer may have crashed before it synced the entry, or before it wrote the twin. */
static sv_status complete_head(sv_store *store, uint64_t sequence, sv_view bytes) {
    SV_TRY(sv_log_settle(store, sequence));
    sv_file_name twin = sv_twin_name(sv_log_name(sequence).text);
    sv_file_info info;
    sv_status status = store->backend->stat(store->backend, twin.text, &info);
    if (status != SV_ERR_NOT_FOUND)
        return status == SV_ERR_CORRUPT ? SV_OK : status;
    return store->backend->put(store->backend, &(sv_object){twin.text, bytes}, 1, SV_PUT_REPLACE);
}

sv_status sv_log_begin(sv_store *store, sv_entry *head) {
    sv_buffer bytes = {0};
    bool exists;
    sv_status status = read_head(store, NULL, head, &exists, &bytes);
    if (status == SV_OK && !exists) {
        sv_entry first = {.kind = SV_ENTRY_CREATE, .time_ms = sv_wall_clock_ms()};
        status = sv_log_write(store, &first, SV_PUT_CLAIM);
        if (status == SV_OK || status == SV_ERR_EXISTS)
            status = read_entry(store, 0, NULL, head, &bytes);
        else
            sv_error_prefix("cannot create a store at %s", store->location);
    }
    if (status == SV_OK)
        status = complete_head(store, head->sequence, sv_buffer_view(&bytes));
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_log_append(sv_store *store, sv_compose_fn compose, void *context, sv_entry *entry) {
    *entry = (sv_entry){0};
    for (unsigned tries = 0; tries < MOST_APPEND_TRIES; tries++) {
        sv_entry head;
        sv_status status = sv_log_begin(store, &head);
        sv_entry_free(entry);
        *entry = (sv_entry){.sequence = head.sequence + 1,
                            .previous = head.hash,
                            .time_ms = sv_wall_clock_ms(),
                            .latest = head.latest,
                            .epoch = head.epoch,
                            .standing = json_deep_copy(head.standing)};
        if (status == SV_OK && head.standing && !entry->standing)
            status = sv_fail_memory();
        if (status == SV_OK)
            status = compose(context, &head, entry);
        sv_entry_free(&head);
        SV_TRY(status);
        status = sv_log_write(store, entry, SV_PUT_CLAIM);
        if (status != SV_ERR_EXISTS)
            return status;
    }
    return sv_fail(SV_ERR_IO, "cannot add to the log of %s: other writers were quicker %d times",
                   store->location, MOST_APPEND_TRIES);
}
