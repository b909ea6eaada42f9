#include "store/relocate.h"

#include <string.h>

#include "store/fetch.h"
#include "store/pack.h"
#include "store/places.h"

/* One window is filled while the other is written. */
enum { WINDOW_BYTES = 32 << 20, WRITE_BYTES = 4 << 20, WINDOW_WRITES = WINDOW_BYTES / WRITE_BYTES };

static int by_place(const void *a, const void *b) {
    return sv_chunk_order(a, b);
}

void sv_chunks_sort(sv_part *chunks) {
    if (chunks->count == 0)
        return;
    qsort(chunks->items, chunks->count, sizeof *chunks->items, by_place);
    size_t kept = 1;
    for (size_t i = 1; i < chunks->count; i++) {
        if (sv_chunk_order(&chunks->items[i], &chunks->items[kept - 1]) != 0)
            chunks->items[kept++] = chunks->items[i];
    }
    chunks->count = kept;
}

sv_status sv_chunks_add(sv_part *chunks, sv_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->manifest.tensors.count; i++) {
        const sv_stored_tensor *stored = &checkpoint->manifest.tensors.items[i];
        for (size_t j = 0; j < stored->info.piece_count; j++) {
            sv_piece_chunks piece;
            SV_TRY(
                sv_checkpoint_chunks(checkpoint, &stored->info.tensor, &stored->pieces[j], &piece));
            for (uint64_t k = 0; k < piece.cut.count; k++)
                SV_TRY(SV_PUSH(chunks, piece.refs[k]));
        }
    }
    sv_chunks_sort(chunks);
    return SV_OK;
}

bool sv_take_chunk_run(const sv_part *chunks, size_t *at, uint64_t enough_bytes,
                       sv_chunk_run *run) {
    if (*at == chunks->count)
        return false;
    *run = (sv_chunk_run){.chunks = &chunks->items[*at]};
    for (; *at < chunks->count && run->bytes < enough_bytes &&
           memcmp(&chunks->items[*at].pack, &run->chunks->pack, sizeof(sv_nonce)) == 0;
         ++*at, run->count++)
        run->bytes += chunks->items[*at].record_bytes;
    return true;
}

typedef struct window {
    uint8_t *data;
    size_t used;
    unsigned unfinished;
    sv_transfer writes[WINDOW_WRITES];
} window;

typedef struct filling {
    sv_relocator *relocator;
    const sv_chunk_run *run;
    size_t next_chunk;
    sv_file *file;
    uint64_t offset;
    sv_queue *queue;
    size_t window_bytes;
    window windows[2];
    SV_ARRAY(sv_fetch) fetches;
} filling;

static void keep_record(void *context, const sv_fetch *fetch, const uint8_t *record) {
    const window *w = context;
    memcpy(w->data + fetch->tag, record, fetch->chunk->record_bytes);
}

static sv_status fail_damaged(void *context, const sv_fetch *fetch) {
    (void)context;
    (void)fetch;
    return SV_ERR_CORRUPT;
}

sv_status sv_relocator_report(const sv_relocator *relocator) {
    const sv_options *options = &relocator->from->options;
    if (options->progress && !relocator->quiet &&
        !options->progress(options->context, relocator->done_bytes, relocator->total_bytes))
        return sv_fail(SV_ERR_CANCELLED, "cancelled");
    return SV_OK;
}

static sv_status fill(filling *f, window *w) {
    sv_relocator *relocator = f->relocator;
    SV_TRY(sv_relocator_report(relocator));
    f->fetches.count = 0;
    for (; f->next_chunk < f->run->count; f->next_chunk++) {
        const sv_chunk_ref *chunk = &f->run->chunks[f->next_chunk];
        if (w->used + chunk->record_bytes > f->window_bytes)
            break;
        SV_TRY(SV_PUSH(&f->fetches, (sv_fetch){chunk, sv_all_leaves(chunk->chunk_bytes), w->used}));
        w->used += chunk->record_bytes;
        relocator->done_bytes += chunk->record_bytes;
    }
    sv_fetch_sink sink = {.deliver = keep_record, .damaged = fail_damaged, .context = w};
    if (relocator->fetch)
        return relocator->fetch(relocator->fetch_context, f->fetches.items, f->fetches.count,
                                &sink);
    return sv_fetch_records(relocator->from, f->fetches.items, f->fetches.count, &sink);
}

static sv_status submit(filling *f, window *w, size_t size) {
    for (size_t at = 0; at < size; at += WRITE_BYTES) {
        sv_transfer *write = &w->writes[at / WRITE_BYTES];
        *write = (sv_transfer){.file = f->file,
                               .write = true,
                               .buffer = w->data + at,
                               .offset = f->offset + at,
                               .size = SV_MIN(size - at, WRITE_BYTES),
                               .owner = w};
        SV_TRY(f->queue->submit(f->queue, write));
        w->unfinished++;
    }
    f->offset += size;
    return SV_OK;
}

static sv_status reap(filling *f) {
    sv_transfer *write;
    sv_status status = f->queue->reap(f->queue, &write);
    ((window *)write->owner)->unfinished--;
    if (status == SV_OK)
        atomic_fetch_add(&f->relocator->to->written_bytes, write->done);
    return status;
}

static sv_status pump(filling *f) {
    for (size_t turn = 0;; turn++) {
        window *w = &f->windows[turn % 2];
        window *next = &f->windows[1 - turn % 2];
        SV_TRY(fill(f, w));
        if (f->next_chunk == f->run->count) {
            size_t padded = sv_round_up(w->used, SV_IO_ALIGNMENT);
            memset(w->data + w->used, 0, padded - w->used);
            return submit(f, w, padded);
        }
        size_t aligned = w->used / SV_IO_ALIGNMENT * SV_IO_ALIGNMENT;
        SV_TRY(submit(f, w, aligned));
        while (next->unfinished > 0)
            SV_TRY(reap(f));
        next->used = w->used - aligned;
        memcpy(next->data, w->data + aligned, next->used);
    }
}

static sv_status write_holder(sv_relocator *relocator, const sv_chunk_run *run, const char *name) {
    sv_backend *backend = relocator->to->backend;
    uint64_t size_bound = sv_round_up(run->bytes, SV_IO_ALIGNMENT);
    filling f = {
        .relocator = relocator, .run = run, .window_bytes = SV_MIN(size_bound, WINDOW_BYTES)};
    SV_TRY(sv_pages_reserve(&relocator->buffers, 2 * f.window_bytes));
    f.windows[0].data = relocator->buffers.data;
    f.windows[1].data = relocator->buffers.data + f.window_bytes;
    SV_TRY(backend->new_queue(backend, 2 * WINDOW_WRITES, &f.queue));
    sv_failure first = {0};
    sv_failure_keep(&first, backend->create(backend, name, size_bound, &f.file));
    if (first.status == SV_OK)
        sv_failure_keep(&first, pump(&f));
    while (f.windows[0].unfinished + f.windows[1].unfinished > 0)
        sv_failure_keep(&first, reap(&f));
    f.queue->free(f.queue);
    if (first.status == SV_OK)
        sv_failure_keep(&first, backend->seal(backend, f.file, run->bytes));
    if (f.file)
        backend->close(backend, f.file);
    free(f.fetches.items);
    return sv_failure_raise(&first);
}

sv_status sv_relocate(sv_relocator *relocator, const sv_chunk_run *run, size_t map_number) {
    sv_map map = {.pack = run->chunks->pack};
    SV_TRY(sv_nonce_new(&map.holder));
    memcpy(&map.holder, &map.pack, SV_SHARED_NAME_BYTES);
    sv_file_name holder = sv_pack_name(&map.holder);
    sv_buffer bytes = {0};
    sv_status status = SV_OK;
    for (size_t i = 0; i < run->count && status == SV_OK; i++)
        status = sv_map_add(&map, run->chunks[i].offset, run->chunks[i].record_bytes);
    if (status == SV_OK)
        status = sv_map_encode(&map, &bytes);
    if (status == SV_OK)
        status = write_holder(relocator, run, holder.text);
    if (status == SV_OK)
        status = sv_twins_write(relocator->to, sv_map_name(&map.pack, map_number).text,
                                sv_buffer_view(&bytes), SV_PUT_CLAIM);
    /* After any other failure the map may be there. */
    if (status == SV_ERR_EXISTS)
        sv_file_discard(relocator->to, holder.text);
    sv_buffer_free(&bytes);
    free(map.ranges.items);
    return status;
}
