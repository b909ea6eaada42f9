#include "store/fetch.h"

#include <string.h>

#include "format/record.h"
#include "store/parity/layer.h"
#include "store/wave.h"

/* A wave bounds the open files and the headers in memory. */
enum { WAVE_FILES = 128, WAVE_HEADER_BYTES = 16 << 20 };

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

static bool is_same_pack(const sv_chunk_ref *a, const sv_chunk_ref *b) {
    return memcmp(&a->pack, &b->pack, sizeof a->pack) == 0;
}

/* Finds an item's file. `last` is the item that was found before it, or NULL. */
static sv_status locate(sv_wave *w, sv_wave_item *one, const sv_wave_item *last) {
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
    return one->file ? SV_OK : sv_wave_report(w, one, "missing file");
}

static void close_packs(sv_wave *w) {
    w->file_count = 0;
    while (w->pack_count > 0)
        sv_places_free(w->crew.store, &w->packs[--w->pack_count]);
}

/* Opens the packs for as many fetches as make a wave. */
static sv_status gather_wave(sv_wave *w, const sv_fetch *fetches, size_t count) {
    for (size_t i = 0; i < count && w->header_bytes < WAVE_HEADER_BYTES; i++) {
        const sv_chunk_ref *chunk = fetches[i].chunk;
        bool is_full = w->pack_count == SV_WAVE_PACKS || w->file_count >= WAVE_FILES;
        if (i > 0 && is_full && !is_same_pack(chunk, fetches[i - 1].chunk))
            break;
        sv_wave_item one = {.fetch = &fetches[i]};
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

static sv_status run_pass(sv_wave *w, bool reading_headers) {
    w->reading_headers = reading_headers;
    w->next = 0;
    return sv_crew_run(&w->crew);
}

/* On S3 and NFS, an open file cannot be read once compaction has removed it. And an
 * unreadable pack may have been mended. */
static bool has_moved(const sv_wave *w, sv_status status) {
    for (size_t i = 0; i < w->pack_count && status != SV_OK && status != SV_ERR_CANCELLED; i++) {
        if (sv_places_are_stale(w->crew.store, &w->packs[i]))
            return true;
    }
    return false;
}

/* Finds anew the items that are still to be read, and with `failed` those that have failed. */
static sv_status locate_again(sv_wave *w, bool failed) {
    close_packs(w);
    w->all_maps = true;
    const sv_wave_item *last = NULL;
    for (sv_wave_item *one = w->items.items; one < w->items.items + w->items.count; one++) {
        if (!one->file && !(failed && one->failed))
            continue;
        SV_TRY(locate(w, one, last));
        last = one;
    }
    return SV_OK;
}

static sv_status run_try(sv_wave *w) {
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

static sv_status run_wave(sv_wave *w) {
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
    sv_wave w = {.sink = sink,
                 .wants_records = wants_records,
                 .crew = {SV_CREW_INIT, .store = store, .work = sv_wave_work, .context = &w}};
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
