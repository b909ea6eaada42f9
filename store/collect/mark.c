/* Finding every file that is needed, or that a running save may come to need. */
#include "store/collect/run.h"
#include "store/places.h"

sv_held *sv_live_checkpoint(const sv_collection *run, size_t index) {
    const sv_held_list *held = &run->catalog->held;
    if (index < held->count)
        return &held->items[index];
    return index - held->count < run->pinned.count ? &run->pinned.items[index - held->count] : NULL;
}

sv_live_pack *sv_find_live_pack(const sv_collection *run, const sv_nonce *name) {
    size_t index = sv_table_find(&run->live, (sv_key){name, sizeof *name, SV_LIVE_PACK});
    return index == SV_ABSENT ? NULL : &run->live_packs.items[index];
}

static sv_status add_pinned(sv_collection *run) {
    for (size_t i = 0; i < run->pins.pins.count; i++) {
        uint64_t sequence = run->pins.pins.items[i].sequence;
        if (sequence == 0 || sequence > run->catalog->sequence ||
            sv_catalog_find(run->catalog, sequence))
            continue;
        SV_TRY(SV_PUSH(&run->pinned, (sv_held){0}));
        SV_TRY(sv_log_read(run->store, sequence, NULL,
                           &run->pinned.items[run->pinned.count - 1].entry));
    }
    return SV_OK;
}

/* A checkpoint that another collector has just deleted may have passed its chunks on to a child
 * first, so each such find calls for another look at the log. */
static sv_status read_usage(sv_collection *run) {
    for (bool found_gone = true; found_gone;) {
        SV_TRY(sv_log_catch_up(run->store, &run->head));
        SV_TRY(sv_catalog_extend(run->catalog, &run->head));
        found_gone = false;
        sv_held *held;
        for (size_t i = 0; (held = sv_live_checkpoint(run, i)); i++) {
            if (held->usage.state != SV_USAGE_UNREAD)
                continue;
            SV_TRY(sv_usage_read(run->store, &held->entry, &held->usage));
            found_gone |= held->usage.state == SV_USAGE_GONE;
        }
    }
    return SV_OK;
}

static sv_status mark_pack(sv_collection *run, const sv_pack_use *use) {
    const sv_nonce *name = &use->last.pack;
    size_t index;
    SV_TRY(sv_table_add(&run->live, (sv_key){name, sizeof *name, SV_LIVE_PACK},
                        run->live_packs.count, &index));
    if (index < run->live_packs.count) {
        sv_live_pack *pack = &run->live_packs.items[index];
        pack->least_bytes = SV_MAX(pack->least_bytes, use->bytes);
        return SV_OK;
    }
    SV_TRY(SV_PUSH(&run->live_packs, (sv_live_pack){.name = name, .least_bytes = use->bytes}));
    return sv_table_add(&run->live, (sv_key){name, SV_SHARED_NAME_BYTES, SV_LIVE_PACK_FAMILY},
                        index, &index);
}

static sv_status mark_files(sv_collection *run, const sv_usage *usage) {
    size_t unused;
    SV_TRY(sv_table_add(&run->live, (sv_key){&usage->root, sizeof(sv_digest), SV_LIVE_ROOT}, 0,
                        &unused));
    for (size_t i = 0; i < usage->parts.count; i++)
        SV_TRY(sv_table_add(&run->live,
                            (sv_key){&usage->parts.items[i], sizeof(sv_digest), SV_LIVE_PART}, 0,
                            &unused));
    for (size_t i = 0; i < usage->packs.count; i++)
        SV_TRY(mark_pack(run, &usage->packs.items[i]));
    return SV_OK;
}

sv_status sv_mark(sv_collection *run) {
    SV_TRY(add_pinned(run));
    SV_TRY(read_usage(run));
    const sv_held *held;
    for (size_t i = 0; (held = sv_live_checkpoint(run, i)); i++) {
        if (held->usage.state == SV_USAGE_READ)
            SV_TRY(mark_files(run, &held->usage));
    }
    return SV_OK;
}
