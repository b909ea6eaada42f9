#include "store/pack.h"

#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/parity/layer.h"

#define MOST_PACK_BYTES (UINT64_C(4) << 30)

static sv_file_name name_in(const char *folder, const sv_nonce *pack, const char *suffix) {
    char hex[2 * sizeof pack->bytes + 1];
    sv_file_name name;
    sv_hex_encode(pack->bytes, sizeof pack->bytes, hex);
    (void)snprintf(name.text, sizeof name.text, "%s/%s%s", folder, hex, suffix);
    return name;
}

sv_file_name sv_pack_name(const sv_nonce *pack) {
    return sv_pack_file_name(pack, SV_PACK_SUFFIX);
}

sv_file_name sv_pack_file_name(const sv_nonce *pack, const char *suffix) {
    return name_in("packs", pack, suffix);
}

bool sv_pack_name_parse(const char *name, sv_nonce *pack) {
    const char *inside = strchr(name, '/');
    return inside && sv_hex_decode(inside + 1, pack->bytes, sizeof pack->bytes) &&
           strcmp(name, sv_pack_name(pack).text) == 0;
}

static bool is_remembered(const sv_store *store, const sv_nonce *pack) {
    for (size_t i = 0; i < store->damaged_packs.count; i++) {
        if (memcmp(&store->damaged_packs.items[i], pack, sizeof *pack) == 0)
            return true;
    }
    return false;
}

bool sv_pack_is_marked(sv_store *store, const sv_nonce *pack) {
    (void)pthread_mutex_lock(&store->lock);
    bool marked = is_remembered(store, pack);
    (void)pthread_mutex_unlock(&store->lock);
    return marked;
}

static sv_status remember(sv_store *store, const sv_nonce *pack) {
    (void)pthread_mutex_lock(&store->lock);
    sv_status status = is_remembered(store, pack) ? SV_OK : SV_PUSH(&store->damaged_packs, *pack);
    (void)pthread_mutex_unlock(&store->lock);
    return status;
}

void sv_pack_mark_damaged(sv_store *store, const sv_nonce *pack) {
    if (store->dry_run_count > 0 || sv_pack_is_marked(store, pack))
        return;
    (void)remember(store, pack);
    sv_file_name name = name_in("damaged", pack, "");
    sv_object mark = {name.text, {(const uint8_t *)"", 0}};
    (void)store->backend->put(store->backend, &mark, 1, SV_PUT_REPLACE);
}

sv_status sv_pack_clear_mark(sv_store *store, const sv_nonce *pack) {
    SV_TRY(store->backend->remove(store->backend, name_in("damaged", pack, "").text));
    (void)pthread_mutex_lock(&store->lock);
    sv_nonce *marked = store->damaged_packs.items;
    for (size_t i = store->damaged_packs.count; i-- > 0;) {
        if (memcmp(&marked[i], pack, sizeof *pack) == 0)
            marked[i] = marked[--store->damaged_packs.count];
    }
    (void)pthread_mutex_unlock(&store->lock);
    return SV_OK;
}

sv_status sv_packs_read_marks(sv_store *store) {
    sv_listing listing = {0};
    sv_status status = store->backend->list(store->backend, "damaged", &listing);
    for (size_t i = 0; i < listing.names.count && status == SV_OK; i++) {
        sv_nonce pack;
        if (sv_hex_decode(listing.names.items[i], pack.bytes, sizeof pack.bytes))
            status = remember(store, &pack);
    }
    sv_listing_free(&listing);
    return status;
}

static sv_status start_pack(sv_pack_writer *writer, uint64_t first_bytes) {
    sv_backend *backend = writer->store->backend;
    sv_new_pack pack = {.size_bound = SV_MIN(writer->expected_bytes, MOST_PACK_BYTES)};
    pack.size_bound = sv_round_up(SV_MAX(pack.size_bound, first_bytes), SV_IO_ALIGNMENT);
    SV_TRY(SV_RESERVE(&writer->packs, 1));
    SV_TRY(sv_nonce_new(&pack.name));
    SV_TRY(backend->create(backend, sv_pack_name(&pack.name).text, pack.size_bound, &pack.file));
    return SV_PUSH(&writer->packs, pack);
}

sv_status sv_pack_writer_place(sv_pack_writer *writer, size_t size, sv_nonce *name,
                               sv_transfer *transfer) {
    transfer->size = sv_round_up(size, SV_IO_ALIGNMENT);
    sv_new_pack *pack = writer->packs.count ? &writer->packs.items[writer->packs.count - 1] : NULL;
    if (!pack || sv_round_up(pack->size, SV_IO_ALIGNMENT) + transfer->size > pack->size_bound) {
        SV_TRY(start_pack(writer, transfer->size));
        pack = &writer->packs.items[writer->packs.count - 1];
    }
    *name = pack->name;
    transfer->file = pack->file;
    transfer->offset = sv_round_up(pack->size, SV_IO_ALIGNMENT);
    pack->size = transfer->offset + size;
    writer->expected_bytes -= SV_MIN(writer->expected_bytes, transfer->size);
    return SV_OK;
}

sv_status sv_pack_writer_seal(sv_pack_writer *writer, uint64_t *bytes) {
    sv_backend *backend = writer->store->backend;
    for (size_t i = 0; i < writer->packs.count; i++) {
        sv_new_pack *pack = &writer->packs.items[i];
        SV_TRY(backend->seal(backend, pack->file, pack->size));
        *bytes += sv_file_stored_bytes(pack->file, pack->size);
        backend->close(backend, pack->file);
        pack->file = NULL;
    }
    return SV_OK;
}

void sv_pack_writer_free(sv_pack_writer *writer, bool discard) {
    for (size_t i = 0; i < writer->packs.count; i++) {
        const sv_new_pack *pack = &writer->packs.items[i];
        if (pack->file)
            writer->store->backend->close(writer->store->backend, pack->file);
        else if (discard)
            sv_file_discard(writer->store, sv_pack_name(&pack->name).text);
    }
    free(writer->packs.items);
}
