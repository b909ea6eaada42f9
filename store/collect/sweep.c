/* Deleting files. A name of a kind that is not known here is never deleted. */
#include <stdio.h>
#include <string.h>

#include "format/text.h"
#include "store/collect/run.h"
#include "store/pack.h"
#include "store/parity/layer.h"
#include "store/places.h"

#define TEMPORARY_PREFIX ".tmp-"

static sv_file_name log_folder(uint64_t sequence) {
    sv_file_name name = sv_log_name(sequence);
    *strrchr(name.text, '/') = '\0';
    return name;
}

sv_status sv_delete_file(sv_collection *run, const char *name, uint64_t size) {
    if (!run->options.dry_run) {
        SV_TRY(sv_log_settle(run->store, run->head.sequence));
        /* A copy may bring a name back once this collector seems dead. */
        SV_TRY(sv_pin_check_lease(run->pin));
        SV_TRY(run->store->backend->remove(run->store->backend, name));
    }
    run->result.freed_bytes += size;
    return SV_OK;
}

static sv_status delete_twins(sv_collection *run, const char *name) {
    sv_file_info info = {0};
    if (run->thorough)
        (void)run->store->backend->stat(run->store->backend, name, &info);
    SV_TRY(sv_delete_file(run, name, info.size));
    return sv_delete_file(run, sv_twin_name(name).text, info.size);
}

static sv_status delete_pack(sv_collection *run, const sv_nonce *pack) {
    sv_places places = {0};
    sv_status status = sv_places_read(run->store, pack, SV_PLACES_STAT, &(sv_watcher){0}, &places);
    if (status == SV_ERR_CORRUPT)
        status = SV_OK;
    for (size_t i = places.count; i-- > 0 && status == SV_OK;) {
        const sv_holder *holder = &places.items[i];
        if (holder->exists)
            status = sv_delete_file(run, sv_pack_name(&holder->map.holder).text, holder->size);
        if (status == SV_OK && i > 0)
            status = delete_twins(run, sv_map_name(pack, i - 1).text);
    }
    sv_places_free(run->store, &places);
    return status;
}

/* Says whether a file is neither live nor deleted yet, and notes that it will be. */
static sv_status is_doomed(sv_collection *run, sv_key key, bool *doomed) {
    size_t before = run->deleted.count;
    size_t unused;
    if (sv_table_find(&run->live, key) == SV_ABSENT)
        SV_TRY(sv_table_add(&run->deleted, key, 0, &unused));
    *doomed = run->deleted.count > before;
    return SV_OK;
}

static sv_status delete_checkpoint(sv_collection *run, const sv_usage *usage) {
    bool doomed;
    SV_TRY(is_doomed(run, (sv_key){&usage->root, sizeof(sv_digest), SV_LIVE_ROOT}, &doomed));
    if (doomed)
        SV_TRY(delete_twins(run, sv_manifest_name(&usage->root, SV_ROOT_SUFFIX).text));
    for (size_t i = 0; i < usage->parts.count; i++) {
        const sv_digest *part = &usage->parts.items[i];
        SV_TRY(is_doomed(run, (sv_key){part, sizeof *part, SV_LIVE_PART}, &doomed));
        if (doomed)
            SV_TRY(delete_twins(run, sv_manifest_name(part, SV_PART_SUFFIX).text));
    }
    for (size_t i = 0; i < usage->packs.count; i++) {
        const sv_nonce *pack = &usage->packs.items[i].last.pack;
        sv_live_pack *live = sv_find_live_pack(run, pack);
        if (live)
            live->lost_a_user = true;
        SV_TRY(is_doomed(run, (sv_key){pack, sizeof *pack, SV_LIVE_PACK}, &doomed));
        if (doomed)
            SV_TRY(delete_pack(run, pack));
    }
    return SV_OK;
}

/* The files of one that cannot be read become leftovers. */
sv_status sv_delete_removed(sv_collection *run) {
    /* All are read first, since they may share parts. */
    for (size_t i = 0; i < run->removed.count; i++) {
        sv_held *held = &run->removed.items[i];
        sv_status status = sv_usage_read(run->store, &held->entry, &held->usage);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
    }
    for (size_t i = 0; i < run->removed.count; i++) {
        if (run->removed.items[i].usage.state == SV_USAGE_READ)
            SV_TRY(delete_checkpoint(run, &run->removed.items[i].usage));
    }
    return SV_OK;
}

static sv_status list_folder(sv_collection *run, const char *folder, bool only_temporary) {
    sv_listing listing = {0};
    sv_status status = run->store->backend->list(run->store->backend, folder, &listing);
    for (size_t i = 0; i < listing.names.count && status == SV_OK; i++) {
        const char *inside = listing.names.items[i];
        sv_file_name name;
        if ((only_temporary && inside[0] != '.') ||
            snprintf(name.text, sizeof name.text, "%s/%s", folder, inside) >= (int)sizeof name.text)
            continue;
        const char *kept = sv_arena_text(&run->arena, name.text);
        status = kept ? SV_PUSH(&run->files, kept) : SV_ERR_NO_MEMORY;
    }
    sv_listing_free(&listing);
    return status;
}

sv_status sv_list_files(sv_collection *run) {
    static const char *const folders[] = {"manifests", "packs", "damaged", SV_PINS_FOLDER};
    for (size_t i = 0; i < SV_COUNT_OF(folders); i++)
        SV_TRY(list_folder(run, folders[i], false));
    /* After a save, only the end of the log is looked at. */
    uint64_t last = run->head.sequence;
    sv_file_name listed = {""};
    for (uint64_t at = run->just_saved ? last - SV_MIN(last, 64) : 0; at <= last; at++) {
        if (strcmp(listed.text, log_folder(at).text) == 0)
            continue;
        listed = log_folder(at);
        SV_TRY(list_folder(run, listed.text, true));
    }
    return SV_OK;
}

/* Reads "FOLDER/HEX", and returns what follows; or NULL. */
static const char *after_id(const char *name, const char *folder, void *id, size_t size) {
    size_t length = strlen(folder);
    bool fits = strncmp(name, folder, length) == 0 && sv_hex_decode(name + length, id, size);
    return fits ? name + length + 2 * size : NULL;
}

static bool is_either_twin(const char *rest, const char *suffix) {
    size_t length = strlen(suffix);
    return strncmp(rest, suffix, length) == 0 &&
           (rest[length] == '\0' || strcmp(rest + length, SV_TWIN_SUFFIX) == 0);
}

/* Neither needed, nor dealt with as a file of a removed checkpoint. */
static bool is_stray(const sv_collection *run, const void *id, uint32_t size, uint32_t scope) {
    sv_key key = {id, size, scope};
    return sv_table_find(&run->live, key) == SV_ABSENT &&
           sv_table_find(&run->deleted, key) == SV_ABSENT;
}

/* Maps are read by name and after the fence was logged: a listing could be from before a move. */
static sv_status is_stray_pack(const sv_collection *run, const sv_nonce *name, bool *stray) {
    *stray = is_stray(run, name, sizeof *name, SV_LIVE_PACK);
    size_t family =
        sv_table_find(&run->live, (sv_key){name, SV_SHARED_NAME_BYTES, SV_LIVE_PACK_FAMILY});
    if (!*stray || family == SV_ABSENT)
        return SV_OK;
    sv_places places = {0};
    sv_status status = sv_places_read(run->store, run->live_packs.items[family].name, SV_PLACES_ALL,
                                      NULL, &places);
    for (size_t i = 0; i < places.count; i++)
        *stray &= memcmp(&places.items[i].map.holder, name, sizeof *name) != 0;
    sv_places_free(run->store, &places);
    /* What looks like a lost map may be one that a later collection is deleting. */
    if (status != SV_ERR_CORRUPT)
        return status;
    *stray = false;
    return SV_OK;
}

static bool is_stray_sign_of_life(const sv_collection *run, const char *name) {
    sv_nonce nonce;
    const char *rest = after_id(name, SV_PINS_FOLDER "/", &nonce, sizeof nonce);
    if (!rest || !strchr(rest, '.') || strcmp(strrchr(rest, '.'), SV_PIN_ALIVE_SUFFIX) != 0)
        return false;
    size_t length = (size_t)(rest - name);
    for (size_t i = 0; i < run->pins.pins.count; i++) {
        if (strncmp(run->pins.pins.items[i].name.text, name, length) == 0)
            return false;
    }
    return !run->pin || strncmp(sv_pin_name(run->pin), name, length) != 0;
}

static sv_status is_leftover(const sv_collection *run, const char *name, bool *leftover) {
    sv_digest id;
    sv_nonce pack;
    const char *rest = after_id(name, "manifests/", &id, sizeof id);
    *leftover = strstr(name, "/" TEMPORARY_PREFIX) || is_stray_sign_of_life(run, name);
    if (rest && is_either_twin(rest, SV_ROOT_SUFFIX))
        *leftover = is_stray(run, &id, sizeof id, SV_LIVE_ROOT);
    if (rest && is_either_twin(rest, SV_PART_SUFFIX))
        *leftover = is_stray(run, &id, sizeof id, SV_LIVE_PART);
    rest = after_id(name, "damaged/", &pack, sizeof pack);
    if (rest && *rest == '\0')
        *leftover = !sv_find_live_pack(run, &pack);
    rest = after_id(name, "packs/", &pack, sizeof pack);
    if (!rest || *rest != '.')
        return SV_OK;
    size_t digits = strspn(rest + 1, "0123456789");
    if (digits > 0 && is_either_twin(rest + 1 + digits, SV_MAP_SUFFIX))
        *leftover = is_stray(run, &pack, sizeof pack, SV_LIVE_PACK);
    /* A pack's stripes, and their list, stay and go with it. */
    bool is_pack = strcmp(digits > 0 ? rest + 1 + digits : rest, SV_PACK_SUFFIX) == 0 ||
                   is_either_twin(rest, SV_STRIPES_SUFFIX);
    return is_pack ? is_stray_pack(run, &pack, leftover) : SV_OK;
}

/* A living writer's files are all newer than its pin. */
static int64_t newest_leftover_ms(const sv_collection *run) {
    int64_t newest_ms = run->pins.now_ms;
    for (size_t i = 0; i < run->pins.pins.count; i++) {
        const sv_listed_pin *pin = &run->pins.pins.items[i];
        if (pin->kind != SV_PIN_READ)
            newest_ms = SV_MIN(newest_ms, pin->started_ms - 1);
    }
    return newest_ms - run->options.grace_ms;
}

sv_status sv_delete_leftovers(sv_collection *run) {
    int64_t newest_ms = newest_leftover_ms(run);
    for (size_t i = 0; i < run->files.count; i++) {
        const char *name = run->files.items[i];
        bool leftover;
        SV_TRY(is_leftover(run, name, &leftover));
        sv_file_info info;
        sv_status status = leftover ? run->store->backend->stat(run->store->backend, name, &info)
                                    : SV_ERR_NOT_FOUND;
        if (status != SV_OK && status != SV_ERR_NOT_FOUND && status != SV_ERR_CORRUPT)
            return status;
        if (status == SV_OK && info.modified_ms <= newest_ms) {
            SV_TRY(sv_delete_file(run, name, info.size));
            run->result.leftover_count++;
        }
    }
    return SV_OK;
}
