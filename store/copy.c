#include "store/copy.h"

#include "format/text.h"
#include "store/io/system.h"
#include "store/pack.h"
#include "store/places.h"

/* A copy that is killed has at most about one holder to move again. */
#define HOLDER_BYTES (UINT64_C(512) << 20)
enum { POLL_MS = 200, POLLS_BEFORE_WARNING = 25 };

static sv_status is_being_collected(sv_store *store, bool *found) {
    sv_pin *probe;
    sv_pin_list list = {0};
    SV_TRY(sv_pin_publish(store, SV_PIN_READ, 0, NULL, &probe));
    sv_status status = sv_pins_list(store, probe, &list);
    sv_pin_release(probe);
    *found = false;
    for (size_t i = 0; i < list.pins.count; i++)
        *found |= list.pins.items[i].kind == SV_PIN_COLLECT &&
                  list.pins.items[i].silent_ms < SV_PIN_LEASE_MS;
    free(list.pins.items);
    return status;
}

static sv_status await_collectors(const sv_relocator *relocator) {
    for (unsigned polls = 0;; polls++) {
        bool found;
        SV_TRY(is_being_collected(relocator->to, &found));
        if (!found)
            return SV_OK;
        if (polls == POLLS_BEFORE_WARNING)
            sv_warn(relocator->from,
                    "waiting for a gc of %s to end. One that was killed is given up on after %d s.",
                    relocator->to->location, (int)(SV_PIN_LEASE_MS / 1000));
        SV_TRY(sv_relocator_report(relocator));
        sv_system_current()->sleep(sv_system_current(), POLL_MS);
    }
}

sv_status sv_copier_begin(sv_copier *copier) {
    sv_store *to = copier->relocator.to;
    if (!copier->dry_run) {
        sv_entry head;
        sv_status status = sv_log_begin(to, &head);
        if (status == SV_OK)
            status = sv_pin_publish(to, SV_PIN_COPY, 0, &head, &copier->pin);
        sv_entry_free(&head);
        SV_TRY(status);
        SV_TRY(await_collectors(&copier->relocator));
    }
    return sv_packs_read_marks(to);
}

/* Adds to `missing` the chunks that the destination lacks. */
static sv_status find_missing(sv_store *to, const sv_chunk_run *run, sv_part *missing) {
    const sv_nonce *pack = &run->chunks->pack;
    sv_places places = {0};
    sv_status status = sv_places_read(to, pack, SV_PLACES_STAT, NULL, &places);
    for (size_t i = 0; i < run->count && status == SV_OK; i++) {
        uint64_t offset;
        bool is_there = sv_places_find(&places, &run->chunks[i], &offset);
        if (is_there ? sv_pack_is_marked(to, pack) : places.items[0].exists)
            status =
                sv_fail(SV_ERR_CORRUPT,
                        "it needs %s, which %s holds already, DAMAGED. Run: stepvault verify %s",
                        sv_pack_name(pack).text, to->location, to->location);
        else if (!is_there)
            status = SV_PUSH(missing, run->chunks[i]);
    }
    sv_places_free(to, &places);
    return status;
}

static sv_status move_run(sv_copier *copier, const sv_chunk_run *run) {
    sv_store *to = copier->relocator.to;
    sv_status status;
    /* Another copy may take the map's number. */
    do {
        sv_places places = {0};
        status = sv_places_read(to, &run->chunks->pack, SV_PLACES_ALL, NULL, &places);
        if (status == SV_OK)
            status = sv_relocate(&copier->relocator, run, places.count - 1);
        sv_places_free(to, &places);
    } while (status == SV_ERR_EXISTS);
    if (status == SV_OK) {
        copier->chunk_count += run->count;
        copier->moved_bytes += run->bytes;
    }
    return status;
}

static uint64_t bytes_of(const sv_part *chunks) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < chunks->count; i++)
        bytes += chunks->items[i].record_bytes;
    return bytes;
}

static sv_status move_chunks(sv_copier *copier, const sv_part *missing) {
    copier->relocator.total_bytes = copier->relocator.done_bytes + bytes_of(missing);
    sv_chunk_run run;
    for (size_t at = 0; sv_take_chunk_run(missing, &at, HOLDER_BYTES, &run);)
        SV_TRY(move_run(copier, &run));
    return SV_OK;
}

static sv_status plan_chunks(sv_copier *copier, const sv_part *missing) {
    for (size_t i = 0; i < missing->count; i++)
        SV_TRY(SV_PUSH(&copier->planned, missing->items[i]));
    sv_chunks_sort(&copier->planned);
    copier->chunk_count = copier->planned.count;
    copier->moved_bytes = bytes_of(&copier->planned);
    return SV_OK;
}

static sv_status bring_chunks(sv_copier *copier, sv_checkpoint *checkpoint) {
    sv_part chunks = {0};
    sv_part missing = {0};
    sv_status status = sv_chunks_add(&chunks, checkpoint);
    sv_chunk_run run;
    for (size_t at = 0; status == SV_OK && sv_take_chunk_run(&chunks, &at, UINT64_MAX, &run);)
        status = find_missing(copier->relocator.to, &run, &missing);
    if (status == SV_OK)
        status = copier->dry_run ? plan_chunks(copier, &missing) : move_chunks(copier, &missing);
    free(chunks.items);
    free(missing.items);
    return status;
}

/* A file of that name may be there, whole or torn, and others may need it: it is never discarded.
 */
static sv_status bring_manifest(const sv_relocator *relocator, const sv_digest *id,
                                const char *suffix) {
    sv_buffer bytes = {0};
    sv_status status = sv_manifest_file_read(relocator->from, id, suffix, NULL, &bytes);
    if (status == SV_OK)
        status = sv_twins_write(relocator->to, sv_manifest_name(id, suffix).text,
                                sv_buffer_view(&bytes), SV_PUT_REPLACE);
    sv_buffer_free(&bytes);
    return status;
}

sv_status sv_copier_bring(sv_copier *copier, sv_checkpoint *checkpoint) {
    SV_TRY(bring_chunks(copier, checkpoint));
    if (copier->dry_run)
        return SV_OK;
    const sv_manifest *manifest = &checkpoint->manifest;
    for (size_t i = 0; i < manifest->parts.count; i++)
        SV_TRY(bring_manifest(&copier->relocator, &manifest->parts.items[i], SV_PART_SUFFIX));
    sv_digest id = {0};
    (void)sv_hex_decode(checkpoint->summary.id, id.bytes, sizeof id.bytes);
    return bring_manifest(&copier->relocator, &id, SV_ROOT_SUFFIX);
}

void sv_copier_free(sv_copier *copier) {
    sv_pin_release(copier->pin);
    sv_pages_unmap(&copier->relocator.buffers);
    free(copier->planned.items);
}
