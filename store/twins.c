#include "store/twins.h"

#include <stdio.h>
#include <string.h>

#include "format/text.h"

sv_file_name sv_manifest_name(const sv_digest *id, const char *suffix) {
    char hex[SV_ID_TEXT_SIZE];
    sv_file_name name;
    sv_hex_encode(id->bytes, sizeof id->bytes, hex);
    (void)snprintf(name.text, sizeof name.text, "manifests/%s%s", hex, suffix);
    return name;
}

sv_file_name sv_twin_name(const char *name) {
    sv_file_name twin;
    (void)snprintf(twin.text, sizeof twin.text, "%.90s" SV_TWIN_SUFFIX, name);
    return twin;
}

sv_status sv_twins_exist(sv_store *store, const char *name, bool *exists) {
    sv_file_info info;
    sv_status status = store->backend->stat(store->backend, name, &info);
    if (status == SV_ERR_NOT_FOUND)
        status = store->backend->stat(store->backend, sv_twin_name(name).text, &info);
    *exists = status != SV_ERR_NOT_FOUND;
    return status == SV_ERR_NOT_FOUND || status == SV_ERR_CORRUPT ? SV_OK : status;
}

static sv_status read_copy(sv_store *store, const sv_twins *twins, const char *name,
                           sv_buffer *bytes) {
    sv_status status = store->backend->get(store->backend, name, twins->most_bytes, bytes);
    if (status == SV_ERR_NOT_FOUND)
        return sv_fail(status, "%s is missing", name);
    SV_TRY(status);
    status = twins->check(twins->context, sv_buffer_view(bytes));
    return status == SV_OK ? SV_OK : sv_fail_within(status, "%s", name);
}

static sv_status compare_copy(void *good, sv_view bytes) {
    const sv_buffer *expected = good;
    bool equal =
        bytes.size == expected->size && memcmp(bytes.data, expected->data, bytes.size) == 0;
    return equal ? SV_OK : sv_fail(SV_ERR_CORRUPT, "hash mismatch");
}

static sv_status check_twin(sv_store *store, const sv_twins *twins, const char *name,
                            sv_buffer *good) {
    sv_twins same = {name, twins->most_bytes, compare_copy, good};
    sv_buffer bytes = {0};
    sv_status status = read_copy(store, &same, name, &bytes);
    sv_buffer_free(&bytes);
    return status;
}

static bool is_lost(sv_status status) {
    return status == SV_ERR_CORRUPT || status == SV_ERR_NOT_FOUND;
}

/* What two failures add up to. One copy alone that claims a newer version may just be damaged. */
static sv_status fail_both(const sv_failure *failures) {
    for (size_t i = 0; i < 2; i++) {
        bool doubtful =
            failures[i].status == SV_ERR_VERSION && failures[1 - i].status == SV_ERR_CORRUPT;
        if (!is_lost(failures[i].status) && !doubtful)
            return sv_failure_raise(&failures[i]);
    }
    return sv_fail(SV_ERR_CORRUPT, "%s, and %s", failures[0].message, failures[1].message);
}

/* An I/O error is damage to a copy only if it comes again, and while its twin can be read. */
static sv_status confirm(sv_store *store, const sv_twins *twins, const char *name,
                         const char *other, sv_buffer *good, sv_failure *failure) {
    if (failure->status != SV_ERR_IO)
        return SV_OK;
    failure->status = SV_OK;
    sv_failure_keep(failure, check_twin(store, twins, name, good));
    if (failure->status == SV_ERR_NO_MEMORY)
        return SV_ERR_NO_MEMORY;
    return failure->status == SV_ERR_IO ? check_twin(store, twins, other, good) : SV_OK;
}

sv_status sv_twins_read(sv_store *store, const sv_twins *twins, const sv_watcher *watcher,
                        sv_buffer *bytes) {
    sv_file_name twin = sv_twin_name(twins->name);
    const char *names[] = {twins->name, twin.text};
    bool thorough = watcher && watcher->bad_copy;
    sv_failure failures[2];
    failures[0].status = failures[1].status = SV_OK;

    sv_failure_keep(&failures[0], read_copy(store, twins, names[0], bytes));
    if (failures[0].status == SV_ERR_NO_MEMORY)
        return SV_ERR_NO_MEMORY;
    if (failures[0].status != SV_OK)
        sv_failure_keep(&failures[1], read_copy(store, twins, names[1], bytes));
    else if (thorough)
        sv_failure_keep(&failures[1], check_twin(store, twins, names[1], bytes));
    if (failures[1].status == SV_ERR_NO_MEMORY)
        return SV_ERR_NO_MEMORY;

    bool found = failures[0].status == SV_OK || failures[1].status == SV_OK;
    sv_status status = found ? SV_OK : fail_both(failures);
    if (status != SV_OK && status != SV_ERR_CORRUPT)
        return status;
    for (size_t i = 0; i < 2 && thorough; i++) {
        SV_TRY(confirm(store, twins, names[i], names[1 - i], bytes, &failures[i]));
        if (failures[i].status != SV_OK)
            watcher->bad_copy(watcher->context, names[i], sv_failure_raise(&failures[i]), found);
    }
    if (!watcher && found && failures[0].status != SV_OK)
        sv_warn(store, "%s. Its copy is intact, and was used. Run: stepvault verify %s",
                failures[0].message, store->location);
    return found ? SV_OK : fail_both(failures);
}

sv_status sv_twins_write(sv_store *store, const char *name, sv_view bytes, sv_put_mode mode) {
    sv_file_name twin = sv_twin_name(name);
    const sv_object objects[] = {{name, bytes}, {twin.text, bytes}};
    return store->backend->put(store->backend, objects, SV_COUNT_OF(objects), mode);
}

static sv_status check_hash(void *id, sv_view bytes) {
    sv_digest digest;
    SV_TRY(sv_sha256(bytes.data, bytes.size, &digest));
    return memcmp(&digest, id, sizeof digest) == 0 ? SV_OK
                                                   : sv_fail(SV_ERR_CORRUPT, "hash mismatch");
}

sv_status sv_manifest_file_read(sv_store *store, const sv_digest *id, const char *suffix,
                                const sv_watcher *watcher, sv_buffer *bytes) {
    sv_file_name name = sv_manifest_name(id, suffix);
    sv_twins twins = {name.text, SV_MAX_MANIFEST_BYTES, check_hash, (void *)id};
    return sv_twins_read(store, &twins, watcher, bytes);
}

sv_status sv_manifest_file_write(sv_store *store, sv_view bytes, const char *suffix,
                                 sv_digest *id) {
    SV_TRY(sv_sha256(bytes.data, bytes.size, id));
    sv_status status =
        sv_twins_write(store, sv_manifest_name(id, suffix).text, bytes, SV_PUT_FRESH);
    if (status != SV_OK)
        sv_manifest_file_discard(store, id, suffix);
    return status;
}

void sv_file_discard(sv_store *store, const char *name) {
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_IO);
    (void)store->backend->remove(store->backend, name);
    (void)sv_failure_raise(&cause);
}

void sv_manifest_file_discard(sv_store *store, const sv_digest *id, const char *suffix) {
    sv_file_name name = sv_manifest_name(id, suffix);
    sv_file_discard(store, name.text);
    sv_file_discard(store, sv_twin_name(name.text).text);
}
