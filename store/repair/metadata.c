/* Mending log entries, manifests and the other files that have twins. */
#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/parity/layer.h"
#include "store/repair/mender.h"

static const sv_watcher silent = {0};
static const char from_twin[] = "restored from its twin";
static const char from_other[] = "restored from the other store";

static sv_status restore(sv_mender *mender, const char *file, const sv_buffer *bytes,
                         const char *how) {
    sv_backend *backend = mender->store->backend;
    if (!mender->options.dry_run)
        SV_TRY(backend->put(backend, &(sv_object){file, sv_buffer_view(bytes)}, 1, SV_PUT_REPLACE));
    return sv_note_mended(mender, file, how);
}

static sv_status check_own_hash(void *context, sv_view bytes) {
    (void)context;
    return sv_strip_hash(&bytes);
}

static sv_status read_good_copy(const sv_mender *mender, const char *name, sv_buffer *bytes,
                                const char **how) {
    static const char manifests[] = "manifests/";
    const char *suffix = strrchr(name, '.');
    sv_digest id;
    *how = from_twin;
    if (suffix && (!strcmp(suffix, SV_MAP_SUFFIX) || !strcmp(suffix, SV_STRIPES_SUFFIX)))
        return sv_twins_read(mender->store,
                             &(sv_twins){name, SV_MAX_MAP_BYTES, check_own_hash, NULL}, &silent,
                             bytes);
    if (strncmp(name, manifests, strlen(manifests)) != 0 ||
        !sv_hex_decode(name + strlen(manifests), id.bytes, sizeof id.bytes))
        return SV_ERR_CORRUPT;
    sv_status status = sv_manifest_file_read(mender->store, &id, suffix, &silent, bytes);
    if (status != SV_ERR_CORRUPT || !mender->options.from)
        return status;
    *how = from_other;
    return sv_manifest_file_read(mender->options.from, &id, suffix, &silent, bytes);
}

static bool holds(sv_store *store, const char *file, const sv_buffer *good) {
    sv_buffer bytes = {0};
    bool same = store->backend->get(store->backend, file, good->size, &bytes) == SV_OK &&
                bytes.size == good->size && memcmp(bytes.data, good->data, bytes.size) == 0;
    sv_buffer_free(&bytes);
    return same;
}

sv_status sv_mend_twin(sv_mender *mender, const char *file) {
    sv_file_name name;
    (void)snprintf(name.text, sizeof name.text, "%s", file);
    char *twin_suffix = strstr(name.text, SV_TWIN_SUFFIX);
    if (twin_suffix)
        *twin_suffix = '\0';
    sv_buffer bytes = {0};
    const char *how;
    sv_status status = read_good_copy(mender, name.text, &bytes, &how);
    if (status == SV_OK && !holds(mender->store, file, &bytes))
        status = restore(mender, file, &bytes, how);
    sv_buffer_free(&bytes);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

/* One copy of a log entry. */
typedef struct copy {
    sv_file_name name;
    sv_buffer bytes;
    sv_status status;
    sv_digest hash, previous;
} copy;

enum { OWN_COPIES = 2, ALL_COPIES = 4 };

static sv_status read_copy(sv_store *store, uint64_t sequence, bool is_twin, copy *c) {
    sv_entry entry = {0};
    c->name = is_twin ? sv_twin_name(sv_log_name(sequence).text) : sv_log_name(sequence);
    c->status = store->backend->get(store->backend, c->name.text, SV_MAX_ENTRY_BYTES, &c->bytes);
    if (c->status == SV_ERR_IO) /* it may pass, and this may be the only good copy */
        c->status =
            store->backend->get(store->backend, c->name.text, SV_MAX_ENTRY_BYTES, &c->bytes);
    if (c->status == SV_OK)
        c->status = sv_entry_decode(sv_buffer_view(&c->bytes), &entry);
    if (c->status == SV_OK && entry.sequence != sequence)
        c->status = SV_ERR_CORRUPT;
    c->hash = entry.hash;
    c->previous = entry.previous;
    sv_entry_free(&entry);
    return c->status == SV_ERR_NO_MEMORY ? c->status : SV_OK;
}

static bool has_hash(const copy *c, const sv_digest *hash) {
    return c->status == SV_OK && memcmp(&c->hash, hash, sizeof *hash) == 0;
}

/* Two whole copies that differ mean an edit, and only the next entry can tell which was edited. It
 * must also confirm a copy from the other store, whose history may have gone another way. */
static sv_status choose_copy(const sv_mender *mender, uint64_t sequence, const sv_digest *expected,
                             copy *copies, const copy **good) {
    sv_store *stores[] = {mender->store, expected ? mender->options.from : NULL};
    *good = NULL;
    for (size_t i = 0; i < ALL_COPIES && stores[i / 2] && !(*good && i >= OWN_COPIES); i++) {
        SV_TRY(read_copy(stores[i / 2], sequence, i % 2, &copies[i]));
        if (!*good && expected && has_hash(&copies[i], expected))
            *good = &copies[i];
    }
    for (size_t i = 0; i < OWN_COPIES && !*good; i++) {
        if (copies[i].status == SV_OK && copies[1 - i].status != SV_OK)
            *good = &copies[i];
    }
    if (!*good && copies[1].status == SV_OK && has_hash(&copies[0], &copies[1].hash))
        *good = &copies[0];
    return SV_OK;
}

/* `*link` is the hash that the entry after expects, and becomes the one that this entry expects. */
static sv_status mend_entry(sv_mender *mender, uint64_t sequence, sv_digest *link, bool *has_link) {
    copy copies[ALL_COPIES] = {0};
    const copy *good;
    sv_status status = choose_copy(mender, sequence, *has_link ? link : NULL, copies, &good);
    for (size_t i = 0; i < OWN_COPIES && good && status == SV_OK; i++) {
        if (!has_hash(&copies[i], &good->hash))
            status = restore(mender, copies[i].name.text, &good->bytes,
                             good < copies + OWN_COPIES ? from_twin : from_other);
    }
    *has_link = good;
    if (good)
        *link = good->previous;
    for (size_t i = 0; i < ALL_COPIES; i++)
        sv_buffer_free(&copies[i].bytes);
    return status;
}

/* In order, so that until the last is written the head stays lost, and nobody can save. */
static sv_status write_off(sv_mender *mender, sv_entry *entry, uint64_t head) {
    static const char how[] = "written off as lost: `latest` is what it was before this entry";
    while (entry->sequence < head) {
        *entry = (sv_entry){.sequence = entry->sequence + 1,
                            .previous = entry->hash,
                            .kind = SV_ENTRY_LOST,
                            .time_ms = sv_wall_clock_ms(),
                            .latest = entry->latest,
                            .epoch = entry->sequence + 1,
                            .standing = entry->standing};
        sv_file_name name = sv_log_name(entry->sequence);
        if (!mender->options.dry_run)
            SV_TRY(sv_log_write(mender->store, entry, SV_PUT_REPLACE));
        SV_TRY(sv_note_mended(mender, name.text, how));
        SV_TRY(sv_note_mended(mender, sv_twin_name(name.text).text, how));
    }
    return SV_OK;
}

static sv_status write_off_lost_tail(sv_mender *mender, uint64_t head) {
    sv_entry last;
    uint64_t sequence = head;
    sv_status status;
    while ((status = sv_log_read(mender->store, sequence, &silent, &last)) == SV_ERR_CORRUPT &&
           sequence > 0)
        sequence--;
    if (status == SV_OK) {
        sv_entry stand_in = last;
        status = write_off(mender, &stand_in, head);
    }
    sv_entry_free(&last);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

sv_status sv_mend_log(sv_mender *mender) {
    uint64_t head;
    bool exists;
    sv_status status = sv_log_find_head(mender->store, &head, &exists);
    if (status == SV_OK && !exists)
        return sv_fail(SV_ERR_NOT_FOUND, "there is no store at %s", mender->store->location);
    if (status != SV_OK)
        return status == SV_ERR_CORRUPT ? SV_OK : status;
    sv_digest link;
    bool has_link = false;
    for (uint64_t sequence = head + 1; sequence-- > 0;)
        SV_TRY(mend_entry(mender, sequence, &link, &has_link));
    return mender->options.accept_lost_entries ? write_off_lost_tail(mender, head) : SV_OK;
}
