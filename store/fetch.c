#include "store/fetch.h"

#include <inttypes.h>
#include <string.h>

#include "format/record.h"
#include "store/crew.h"
#include "store/pack.h"
#include "store/parity/layer.h"
#include "store/places.h"
#include "store/workspace.h"

/* A wave bounds the open files and the headers in memory. */
enum { WAVE_PACKS = 64, WAVE_FILES = 128, WAVE_HEADER_BYTES = 16 << 20, MOST_RANGES = 32 };

typedef struct item {
    const sv_fetch *fetch;
    sv_file *file; /* NULL once it is delivered, or known to be damaged */
    const sv_holder *holder;
    uint64_t offset; /* of its record in that file */
    uint8_t *header; /* read in a first pass if only some leaves are wanted; otherwise NULL */
    bool failed;     /* in the first try */
    bool alone;      /* it is read without neighbours, since the medium failed one of them */
} item;

typedef struct wave {
    sv_crew crew;
    const sv_fetch_sink *sink;
    SV_ARRAY(item) items;
    sv_places packs[WAVE_PACKS];
    size_t pack_count, file_count;
    sv_arena headers;
    size_t header_bytes;
    uint64_t wanted_bytes;
    bool wants_records, reading_headers, sink_failed;
    bool second_try, all_maps;
    size_t next;
} wave;

/* The items whose bytes a slot holds. */
typedef struct task {
    size_t first, end;
    uint64_t wanted_bytes;
} task;

typedef struct range {
    uint64_t offset;
    uint32_t size;
} range;

static int compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

int sv_chunk_order(const sv_chunk_ref *a, const sv_chunk_ref *b) {
    int order = memcmp(&a->pack, &b->pack, sizeof a->pack);
    if (order == 0)
        order = compare_numbers(a->offset, b->offset);
    return order ? order : memcmp(a, b, sizeof *a);
}

static int by_place(const void *a, const void *b) {
    return sv_chunk_order(((const sv_fetch *)a)->chunk, ((const sv_fetch *)b)->chunk);
}

static sv_status report(wave *w, item *damaged, const char *cause) {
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

static bool is_in_pass(const wave *w, const item *one) {
    return one->file && (!w->reading_headers || one->header);
}

/* The bytes of the pack that this pass needs for an item. */
static size_t ranges_of(const wave *w, const item *one, range *ranges) {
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
static task take_task(wave *w, sv_slot *slot) {
    size_t decoded_bytes = 0;
    size_t leaf_count = 0;
    size_t chunk_count = 0;
    bool is_full = false;
    slot->transfer_count = 0;
    (void)pthread_mutex_lock(&w->crew.lock);
    task taken = {.first = w->next};
    for (; w->next < w->items.count; w->next++) {
        const item *one = &w->items.items[w->next];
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
static const char *keep_header(const wave *w, const sv_slot *slot, const item *one) {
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

static const uint8_t *find_record(const sv_slot *slot, const item *one) {
    return find_bytes(slot, one->file, (range){one->offset, one->fetch->chunk->record_bytes});
}

static const char *decode(const sv_slot *slot, const item *one, uint8_t *out,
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

static sv_status finish_headers(wave *w, const sv_slot *slot, task done) {
    for (item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        const char *cause = is_in_pass(w, one) ? keep_header(w, slot, one) : NULL;
        if (cause)
            SV_TRY(report(w, one, cause));
    }
    return SV_OK;
}

static void deliver(const wave *w, const sv_slot *slot, item *one, const uint8_t *leaves) {
    if (w->sink->deliver)
        w->sink->deliver(w->sink->context, one->fetch,
                         w->wants_records ? find_record(slot, one) : leaves);
    one->file = NULL;
}

static sv_status finish_chunks(wave *w, sv_workspace *space, const sv_slot *slot, task done) {
    struct {
        item *item;
        const uint8_t *bytes;
        const sv_digest *digests;
    } decoded[SV_BATCH_CHUNKS];
    size_t count = 0;
    uint8_t *out = space->chunks;
    sv_tree_begin(&space->batch);
    for (item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        if (!is_in_pass(w, one))
            continue;
        const char *cause = decode(slot, one, out, &decoded[count].digests);
        if (cause) {
            SV_TRY(report(w, one, cause));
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
            SV_TRY(report(w, decoded[i].item, "hash mismatch in"));
        else
            deliver(w, slot, decoded[i].item, decoded[i].bytes);
    }
    return SV_OK;
}

static void note_rebuilt(wave *w, const item *one) {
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

static sv_status note_troubles(wave *w, const sv_transfer *read, task done) {
    for (item *one = w->items.items + done.first; one < w->items.items + done.end; one++) {
        if (!is_in_pass(w, one) || one->file != read->file)
            continue;
        if (read->bad_medium) {
            one->alone = true;
            SV_TRY(report(w, one, "unreadable bytes in"));
        } else {
            note_rebuilt(w, one);
        }
    }
    return SV_OK;
}

/* Keeps reads under way in the other slots while it finishes the oldest. */
static sv_status run_slots(wave *w, sv_workspace *space) {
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

static sv_status work(sv_crew *crew) {
    sv_workspace *space;
    SV_TRY(sv_workspace_take(crew->store, &space));
    return sv_workspace_return(space, run_slots(crew->context, space));
}

static bool is_same_pack(const sv_chunk_ref *a, const sv_chunk_ref *b) {
    return memcmp(&a->pack, &b->pack, sizeof a->pack) == 0;
}

/* Finds an item's file. `last` is the item that was found before it, or NULL. */
static sv_status locate(wave *w, item *one, const item *last) {
    const sv_chunk_ref *chunk = one->fetch->chunk;
    if (!last || !is_same_pack(chunk, last->fetch->chunk)) {
        static const sv_watcher silent = {0};
        sv_places *places = &w->packs[w->pack_count++];
        sv_status status = sv_places_read(w->crew.store, &chunk->pack,
                                          w->all_maps ? SV_PLACES_OPEN_ALL : SV_PLACES_OPEN,
                                          w->sink->examining ? &silent : NULL, places);
        for (size_t i = 0; i < places->count; i++)
            w->file_count += places->items[i].file ? sv_file_width(places->items[i].file) : 0;
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
    }
    one->holder = sv_places_find(&w->packs[w->pack_count - 1], chunk, &one->offset);
    one->file = one->holder ? one->holder->file : NULL;
    return one->file ? SV_OK : report(w, one, "missing file");
}

static void close_packs(wave *w) {
    w->file_count = 0;
    while (w->pack_count > 0)
        sv_places_free(w->crew.store, &w->packs[--w->pack_count]);
}

/* Opens the packs for as many fetches as make a wave. */
static sv_status gather_wave(wave *w, const sv_fetch *fetches, size_t count) {
    for (size_t i = 0; i < count && w->header_bytes < WAVE_HEADER_BYTES; i++) {
        const sv_chunk_ref *chunk = fetches[i].chunk;
        bool is_full = w->pack_count == WAVE_PACKS || w->file_count >= WAVE_FILES;
        if (i > 0 && is_full && !is_same_pack(chunk, fetches[i - 1].chunk))
            break;
        item one = {.fetch = &fetches[i]};
        SV_TRY(locate(w, &one, i > 0 ? &w->items.items[i - 1] : NULL));
        if (fetches[i].leaves != sv_all_leaves(chunk->chunk_bytes)) {
            w->header_bytes += sv_record_header_size(chunk->chunk_bytes);
            one.header = sv_arena_alloc(&w->headers, sv_record_header_size(chunk->chunk_bytes), 1);
            if (!one.header)
                return SV_ERR_NO_MEMORY;
        }
        w->wanted_bytes += sv_leaves_size(chunk->chunk_bytes, fetches[i].leaves);
        SV_TRY(SV_PUSH(&w->items, one));
    }
    return SV_OK;
}

static sv_status run_pass(wave *w, bool reading_headers) {
    w->reading_headers = reading_headers;
    w->next = 0;
    return sv_crew_run(&w->crew);
}

/* On S3 and NFS, an open file cannot be read once compaction has removed it. And an
 * unreadable pack may have been mended. */
static bool has_moved(const wave *w, sv_status status) {
    for (size_t i = 0; i < w->pack_count && status != SV_OK && status != SV_ERR_CANCELLED; i++) {
        if (sv_places_are_stale(w->crew.store, &w->packs[i]))
            return true;
    }
    return false;
}

/* Finds anew the items that are still to be read, and with `failed` those that have failed. */
static sv_status locate_again(wave *w, bool failed) {
    close_packs(w);
    w->all_maps = true;
    const item *last = NULL;
    for (item *one = w->items.items; one < w->items.items + w->items.count; one++) {
        if (!one->file && !(failed && one->failed))
            continue;
        SV_TRY(locate(w, one, last));
        last = one;
    }
    return SV_OK;
}

static sv_status run_try(wave *w) {
    for (;;) {
        sv_status status = w->header_bytes > 0 ? run_pass(w, true) : SV_OK;
        if (status == SV_OK)
            status = run_pass(w, false);
        if (w->sink_failed || !has_moved(w, status))
            return status;
        w->crew.stopped = false;
        w->crew.failure.status = SV_OK;
        SV_TRY(locate_again(w, false));
    }
}

static sv_status run_wave(wave *w) {
    SV_TRY(run_try(w));
    for (size_t i = 0; i < w->items.count; i++)
        w->second_try |= w->items.items[i].failed;
    if (!w->second_try)
        return SV_OK;
    SV_TRY(locate_again(w, true));
    return run_try(w);
}

static sv_status fetch_in_waves(sv_store *store, sv_fetch *fetches, size_t count,
                                const sv_fetch_sink *sink, bool wants_records) {
    if (count == 0)
        return SV_OK;
    qsort(fetches, count, sizeof *fetches, by_place);
    wave w = {.sink = sink,
              .wants_records = wants_records,
              .crew = {SV_CREW_INIT, .store = store, .work = work, .context = &w}};
    w.crew.uninterruptible = wants_records || sink->quiet;
    for (size_t i = 0; i < count; i++)
        w.crew.total_bytes += sv_leaves_size(fetches[i].chunk->chunk_bytes, fetches[i].leaves);
    sv_status status = SV_OK;
    for (size_t done = 0; done < count && status == SV_OK; done += w.items.count) {
        w.items.count = w.header_bytes = w.wanted_bytes = 0;
        w.second_try = false;
        w.all_maps = sink->examining;
        status = gather_wave(&w, fetches + done, count - done);
        if (status == SV_OK)
            status = run_wave(&w);
        close_packs(&w);
        sv_arena_free(&w.headers);
    }
    free(w.items.items);
    return status;
}

sv_status sv_fetch_all(sv_store *store, sv_fetch *fetches, size_t count,
                       const sv_fetch_sink *sink) {
    return fetch_in_waves(store, fetches, count, sink, false);
}

sv_status sv_fetch_records(sv_store *store, sv_fetch *fetches, size_t count,
                           const sv_fetch_sink *sink) {
    return fetch_in_waves(store, fetches, count, sink, true);
}
