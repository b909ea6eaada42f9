#include "store/places.h"

#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/pack.h"

sv_file_name sv_map_name(const sv_nonce *pack, size_t number) {
    char hex[2 * sizeof pack->bytes + 1];
    sv_file_name name;
    sv_hex_encode(pack->bytes, sizeof pack->bytes, hex);
    (void)snprintf(name.text, sizeof name.text, "packs/%s.%zu" SV_MAP_SUFFIX, hex, number);
    return name;
}

static sv_status look_for(sv_store *store, sv_places_mode mode, sv_holder *holder) {
    sv_backend *backend = store->backend;
    sv_file_name name = sv_pack_name(&holder->map.holder);
    sv_file_info info = {0};
    bool opens = mode == SV_PLACES_OPEN || mode == SV_PLACES_OPEN_ALL;
    sv_status status = opens ? backend->open(backend, name.text, &holder->file)
                             : backend->stat(backend, name.text, &info);
    holder->exists = status == SV_OK;
    holder->size = info.size;
    holder->spare_count = info.spare_count;
    return status == SV_ERR_NOT_FOUND || status == SV_ERR_CORRUPT ? SV_OK : status;
}

static sv_status check_map(void *context, sv_view bytes) {
    sv_places *places = context;
    sv_map *map = &places->items[places->count - 1].map;
    SV_TRY(sv_map_decode(bytes, map));
    const sv_nonce *pack = &places->items[0].map.pack;
    if (memcmp(&map->pack, pack, sizeof *pack) != 0 ||
        memcmp(&map->holder, pack, SV_SHARED_NAME_BYTES) != 0)
        return sv_fail(SV_ERR_CORRUPT, "it is the map of another pack");
    return SV_OK;
}

static sv_status read_map(sv_store *store, const char *name, const sv_watcher *watcher,
                          sv_places *places) {
    SV_TRY(SV_PUSH(places, (sv_holder){0}));
    sv_buffer bytes = {0};
    sv_twins twins = {name, SV_MAX_MAP_BYTES, check_map, places};
    sv_status status = sv_twins_read(store, &twins, watcher, &bytes);
    sv_buffer_free(&bytes);
    if (status != SV_OK)
        free(places->items[--places->count].map.ranges.items);
    return status;
}

/* A holder is removed only after a later map is there, so looking for each holder before the next
 * map cannot miss a move. */
sv_status sv_places_read(sv_store *store, const sv_nonce *pack, sv_places_mode mode,
                         const sv_watcher *watcher, sv_places *places) {
    SV_TRY(SV_PUSH(places, (sv_holder){.map = {.pack = *pack, .holder = *pack}}));
    for (;;) {
        SV_TRY(look_for(store, mode, &places->items[places->count - 1]));
        places->items[0].maps_unread =
            places->items[0].exists && mode != SV_PLACES_ALL && mode != SV_PLACES_OPEN_ALL;
        if (places->items[0].maps_unread)
            return SV_OK;
        sv_file_name name = sv_map_name(pack, places->count - 1);
        bool exists;
        SV_TRY(sv_twins_exist(store, name.text, &exists));
        if (!exists)
            return SV_OK;
        SV_TRY(read_map(store, name.text, watcher, places));
    }
}

const sv_holder *sv_places_find(const sv_places *places, const sv_chunk_ref *chunk,
                                uint64_t *offset) {
    for (size_t i = places->count; i-- > 0;) {
        const sv_holder *holder = &places->items[i];
        *offset = chunk->offset;
        if (holder->exists && (i == 0 || sv_map_find(&holder->map, chunk, offset)) &&
            (holder->file || *offset + chunk->record_bytes <= holder->size))
            return holder;
    }
    return NULL;
}

bool sv_places_are_stale(sv_store *store, const sv_places *places) {
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_IO);
    bool stale = false;
    if (places->count > 0 && places->items[0].maps_unread &&
        sv_twins_exist(store, sv_map_name(&places->items[0].map.pack, 0).text, &stale) != SV_OK)
        stale = false;
    for (size_t i = 0; i < places->count && !stale; i++) {
        sv_file_info info;
        stale =
            places->items[i].file &&
            store->backend->stat(store->backend, sv_pack_name(&places->items[i].map.holder).text,
                                 &info) == SV_ERR_NOT_FOUND;
    }
    (void)sv_failure_raise(&cause);
    return stale;
}

void sv_places_free(sv_store *store, sv_places *places) {
    for (size_t i = 0; i < places->count; i++) {
        if (places->items[i].file)
            store->backend->close(store->backend, places->items[i].file);
        free(places->items[i].map.ranges.items);
    }
    free(places->items);
    *places = (sv_places){0};
}
