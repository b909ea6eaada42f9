#include "store/wave.h"

#include <inttypes.h>
#include <string.h>

#include "format/record.h"
#include "store/pack.h"
#include "store/parity/layer.h"
#include "store/workspace.h"

enum { MOST_RANGES = 32 };

/* The items whose bytes a slot holds. */
typedef struct task {
    size_t first, end;
    uint64_t wanted_bytes;
} task;

typedef struct range {
    uint64_t offset;
    uint32_t size;
} range;

sv_status sv_wave_report(sv_wave *w, sv_wave_item *damaged, const char *cause) {
    const sv_chunk_ref *chunk = damaged->fetch->chunk;
    const sv_nonce *file = damaged->holder ? &damaged->holder->map.holder : &chunk->pack;
    damaged->file = NULL;
    damaged->failed = true;
    if (!w->second_try)
        return SV_OK;
    /* Compaction may have dropped it as dead, which says nothing of the pack's other chunks. */
    if (damaged->holder || w->packs[w->pack_count - 1].count == 1)
        sv_pack_mark_damaged(w->crew.store, &chunk->pack);
    sv_error_format("%s %s at %" PRIu64, cause, sv_pack_name(file).text, damaged->offset);
    (void)pthread_mutex_lock(&w->crew.lock);
    sv_status status = w->sink->damaged(w->sink->context, damaged->fetch);
    w->sink_failed |= status != SV_OK;
    (void)pthread_mutex_unlock(&w->crew.lock);
    return status;
}

static bool is_in_pass(const sv_wave *w, const sv_wave_item *one) {
    return one->file && (!w->reading_headers || one->header);
}

/* The bytes of the pack that this pass needs for an item. */
static size_t ranges_of(const sv_wave *w, const sv_wave_item *one, range *ranges) {
    const sv_chunk_ref *chunk = one->fetch->chunk;
    if (w->reading_headers || !one->header) {
        ranges[0] = (range){one->offset, one->header ? sv_record_header_size(chunk->chunk_bytes)
                                                     : chunk->record_bytes};
        return 1;
    }
    sv_record record;
    (void)sv_record_parse(one->header, chunk->chunk_bytes, chunk->record_bytes, &record);
    size_t count = 0;
    sv_leaf_run run;
    for (sv_leaves left = one->fetch->leaves; sv_take_leaf_run(&left, &run); count++)
        ranges[count] = (range){one->offset + record.starts[run.first],
                                record.starts[run.end] - record.starts[run.first]};
    return count;
}

static size_t bytes_used(const sv_slot *slot) {
    if (slot->transfer_count == 0)
        return 0;
    const sv_transfer *last = &slot->transfers[slot->transfer_count - 1];
    return (size_t)(last->buffer - slot->buffer) + last->size;
}

static void add_read(sv_slot *slot, sv_file *file, range wanted) {
    uint64_t start = wanted.offset / SV_IO_ALIGNMENT * SV_IO_ALIGNMENT;
    uint64_t end = sv_round_up(wanted.offset + wanted.size, SV_IO_ALIGNMENT);
    sv_transfer *last = slot->transfer_count ? &slot->transfers[slot->transfer_count - 1] : NULL;
    if (wanted.size == 0)
        return;
    if (last && last->file == file && start >= last->offset && start <= last->offset + last->size) {
        last->size = SV_MAX(last->size, end - last->offset);
        return;
    }
    uint8_t *buffer = slot->buffer + bytes_used(slot);
    slot->transfers[slot->transfer_count++] =
        (sv_transfer){.file = file, .buffer = buffer, .offset = start, .size = end - start};
}

/* Takes as many items as fit, and sets up the slot's reads. */
static task take_task(sv_wave *w, sv_slot *slot) {
    size_t decoded_bytes = 0;
    size_t leaf_count = 0;
    size_t chunk_count = 0;
    bool is_full = false;
    slot->transfer_count = 0;
    (void)pthread_mutex_lock(&w->crew.lock);
    task taken = {.first = w->next};
    for (; w->next < w->items.count; w->next++) {
        const sv_wave_item *one = &w->items.items[w->next];
        if (!is_in_pass(w, one))
            continue;
        range ranges[MOST_RANGES];
        size_t range_count = ranges_of(w, one, ranges);
        size_t read_bytes = bytes_used(slot);
        for (size_t i = 0; i < range_count; i++)
            read_bytes += ranges[i].size + 2 * SV_IO_ALIGNMENT;
        uint32_t chunk_bytes = one->fetch->chunk->chunk_bytes;
        uint32_t wanted = w->reading_headers ? 0 : sv_leaves_size(chunk_bytes, one->fetch->leaves);
        decoded_bytes += sv_round_up(wanted, SV_CHUNK_ALIGNMENT);
        leaf_count += sv_leaf_count(chunk_bytes);
        if (read_bytes > SV_SLOT_BYTES || decoded_bytes > SV_TASK_BYTES ||
            leaf_count > SV_BATCH_LEAVES || ++chunk_count > SV_BATCH_CHUNKS ||
            (chunk_count > 1 && (one->alone || is_full)) ||
            slot->transfer_count + range_count > SV_SLOT_TRANSFERS)
            break;
        for (size_t i = 0; i < range_count; i++)
            add_read(slot, one->file, ranges[i]);
        taken.wanted_bytes += wanted;
        is_full = one->alone;
    }
    taken.end = w->next;
    (void)pthread_mutex_unlock(&w->crew.lock);
    for (unsigned i = 0; i < slot->transfer_count; i++) {
        slot->transfers[i].examining = w->sink->examining;
        slot->transfers[i].doubted = w->second_try;
    }
    return taken;
}

/* NULL if the file ended before the range did. */
static const uint8_t *find_bytes(const sv_slot *slot, const sv_file *file, range wanted) {
    for (unsigned i = 0; i < slot->transfer_count; i++) {
        const sv_transfer *read = &slot->transfers[i];
        if (read->file == file && wanted.offset >= read->offset &&
            wanted.offset + wanted.size <= read->offset + read->done)
            return read->buffer + (wanted.offset - read->offset);
    }
    return wanted.size == 0 ? slot->buffer : NULL;
}

static const char *const cut_short = "missing bytes in";
static const char *const undecodable = "undecodable chunk in";

/* These two return the cause of damage, or NULL. */
static const char *keep_header(const sv_wave *w, const sv_slot *slot, const sv_wave_item *one) {
    const sv_chunk_ref *chunk = one->fetch->chunk;
    range ranges[MOST_RANGES];
    (void)ranges_of(w, one, ranges);
    const uint8_t *header = find_bytes(slot, one->file, ranges[0]);
    sv_record record;
    if (!header)
        return cut_short;
    if (!sv_record_parse(header, chunk->chunk_bytes, chunk->record_bytes, &record))
        return undecodable;
    memcpy(one->header, header, ranges[0].size);
    return NULL;
}

static const uint8_t *find_record(const sv_slot *slot, const sv_wave_item *one) {
    return find_bytes(slot, one->file, (range){one->offset, one->fetch->chunk->record_bytes});
}

static const char *decode(const sv_slot *slot, const sv_wave_item *one, uint8_t *out,
                          const sv_digest **digests) {
    const sv_chunk_ref *chunk = one->fetch->chunk;
    const uint8_t *header = one->header ? one->header : find_record(slot, one);
    sv_record record;
    if (!header)
        return cut_short;
    if (!sv_record_parse(header, chunk->chunk_bytes, chunk->record_bytes, &record))
        return undecodable;
    *digests = record.leaf_digests;
    sv_leaf_run run;
    for (sv_leaves left = one->fetch->leaves; sv_take_leaf_run(&left, &run);) {
        uint32_t start = record.starts[run.first];
        const uint8_t *stored = find_bytes(
            slot, one->file, (range){one->offset + start, record.starts[run.end] - start});
        if (!stored)
            return cut_short;
        if (!sv_record_decode(&record, run, stored, &out))
            return undecodable;
    }
    return NULL;
}

static sv_status finish_headers(sv_wave *w, const sv_slot *slot, task done) {
    for (sv_wave_item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        const char *cause = is_in_pass(w, one) ? keep_header(w, slot, one) : NULL;
        if (cause)
            SV_TRY(sv_wave_report(w, one, cause));
    }
    return SV_OK;
}

static void deliver(const sv_wave *w, const sv_slot *slot, sv_wave_item *one,
                    const uint8_t *leaves) {
    if (w->sink->deliver)
        w->sink->deliver(w->sink->context, one->fetch,
                         w->wants_records ? find_record(slot, one) : leaves);
    one->file = NULL;
}

static sv_status finish_chunks(sv_wave *w, sv_workspace *space, const sv_slot *slot, task done) {
    struct {
        sv_wave_item *item;
        const uint8_t *bytes;
        const sv_digest *digests;
    } decoded[SV_BATCH_CHUNKS];
    size_t count = 0;
    uint8_t *out = space->chunks;
    sv_tree_begin(&space->batch);
    for (sv_wave_item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        if (!is_in_pass(w, one))
            continue;
        const char *cause = decode(slot, one, out, &decoded[count].digests);
        if (cause) {
            SV_TRY(sv_wave_report(w, one, cause));
            continue;
        }
        uint32_t chunk_bytes = one->fetch->chunk->chunk_bytes;
        sv_tree_add(&space->batch, out, chunk_bytes, one->fetch->leaves, decoded[count].digests);
        decoded[count].item = one;
        decoded[count++].bytes = out;
        out += sv_round_up(sv_leaves_size(chunk_bytes, one->fetch->leaves), SV_CHUNK_ALIGNMENT);
    }
    SV_TRY(sv_tree_hash(&space->batch, space->hasher));

    for (size_t i = 0; i < count; i++) {
        const sv_fetch *fetch = decoded[i].item->fetch;
        /* A wrong digest in the header would fail a load of other leaves, so it is damage too. */
        size_t digests_bytes = sv_leaf_count(fetch->chunk->chunk_bytes) * sizeof(sv_digest);
        if (memcmp(&space->batch.ids[i], &fetch->chunk->id, sizeof(sv_digest)) != 0 ||
            (decoded[i].digests &&
             memcmp(decoded[i].digests, sv_tree_leaf_digests(&space->batch, i), digests_bytes) !=
                 0))
            SV_TRY(sv_wave_report(w, decoded[i].item, "hash mismatch in"));
        else
            deliver(w, slot, decoded[i].item, decoded[i].bytes);
    }
    return SV_OK;
}

static void note_rebuilt(sv_wave *w, const sv_wave_item *one) {
    sv_store *store = w->crew.store;
    const sv_nonce *pack = &one->fetch->chunk->pack;
    (void)pthread_mutex_lock(&w->crew.lock);
    if (!w->sink->examining && !sv_pack_is_marked(store, pack))
        sv_warn(store,
                "a stripe of %s is DAMAGED, and its parity was used. Run: stepvault repair %s",
                sv_pack_name(&one->holder->map.holder).text, store->location);
    sv_pack_mark_damaged(store, pack);
    (void)pthread_mutex_unlock(&w->crew.lock);
}

static sv_status note_troubles(sv_wave *w, const sv_transfer *read, task done) {
    for (sv_wave_item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        if (!is_in_pass(w, one) || one->file != read->file)
            continue;
        if (read->bad_medium) {
            one->alone = true;
            SV_TRY(sv_wave_report(w, one, "unreadable bytes in"));
        } else {
            note_rebuilt(w, one);
        }
    }
    return SV_OK;
}

/* Keeps reads under way in the other slots while it finishes the oldest. */
static sv_status run_slots(sv_wave *w, sv_workspace *space) {
    uint64_t fair_share = 1 + w->wanted_bytes / SV_TASK_BYTES / w->crew.size;
    size_t ahead = SV_MIN(space->slot_count, fair_share);
    task tasks[SV_MOST_SLOTS];
    size_t started = 0;
    uint64_t bytes = 0;
    for (size_t finished = 0; sv_crew_advance(&w->crew, bytes); finished++) {
        for (; started < finished + ahead; started++) {
            task *next = &tasks[started % ahead];
            *next = take_task(w, &space->slots[started % ahead]);
            if (next->first == next->end)
                break;
            SV_TRY(sv_slot_submit(space, &space->slots[started % ahead]));
        }
        if (finished == started)
            break;
        const sv_slot *slot = &space->slots[finished % ahead];
        task done = tasks[finished % ahead];
        SV_TRY(sv_slot_wait(space, slot));
        for (unsigned i = 0; i < slot->transfer_count; i++) {
            if (slot->transfers[i].rebuilt || slot->transfers[i].bad_medium)
                SV_TRY(note_troubles(w, &slot->transfers[i], done));
        }
        SV_TRY(w->reading_headers ? finish_headers(w, slot, done)
                                  : finish_chunks(w, space, slot, done));
        bytes = done.wanted_bytes;
    }
    return SV_OK;
}

sv_status sv_wave_work(sv_crew *crew) {
    sv_workspace *space;
    SV_TRY(sv_workspace_take(crew->store, &space));
    return sv_workspace_return(space, run_slots(crew->context, space));
}
