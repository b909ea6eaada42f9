/* Turns a transfer of a pack into transfers of its stripes, straight to and from the caller's
 * buffer. Each write is one row, so threads share nothing but the list of rows. */
#include <string.h>

#include "store/io/contract.h"
#include "store/parity/row.h"

typedef struct job {
    struct job *next;
    sv_transfer *transfer;
    unsigned unfinished;
    bool needs_rows; /* a read that its data stripes alone cannot serve */
    sv_status status;
    char *message;
    sv_pages scratch; /* a write's padded units and its parity */
} job;

typedef struct layer_queue {
    sv_queue base;
    sv_queue *inner;
    sv_row_reader reader;
    job *unused, *finished;
    sv_transfer *pieces, *unused_pieces; /* the unused are chained through `owner` */
    unsigned depth, running;
    job jobs[];
} layer_queue;

static sv_layer_file *file_of(const job *work) {
    return (sv_layer_file *)work->transfer->file;
}

static void fail_job(job *work, sv_status status) {
    if (work->status != SV_OK || status == SV_OK)
        return;
    work->status = status;
    work->message = strdup(sv_error_message());
}

static void count_down(layer_queue *queue, job *work) {
    if (--work->unfinished > 0)
        return;
    work->next = queue->finished;
    queue->finished = work;
}

static void end_piece(layer_queue *queue, sv_transfer *piece, sv_status status) {
    job *work = piece->owner;
    if (file_of(work)->plain) {
        work->transfer->done = piece->done;
        work->transfer->bad_medium = piece->bad_medium;
    }
    if (file_of(work)->plain || piece->write)
        fail_job(work, status);
    else
        work->needs_rows |= status != SV_OK || piece->done < piece->size;
    piece->owner = queue->unused_pieces;
    queue->unused_pieces = piece;
    count_down(queue, work);
}

static void reap_piece(layer_queue *queue) {
    sv_transfer *piece;
    sv_status status = queue->inner->reap(queue->inner, &piece);
    queue->running--;
    end_piece(queue, piece, status);
}

static void start_piece(layer_queue *queue, job *work, sv_transfer wanted) {
    if (!queue->unused_pieces)
        reap_piece(queue);
    sv_transfer *piece = queue->unused_pieces;
    queue->unused_pieces = piece->owner;
    *piece = wanted;
    piece->write = work->transfer->write;
    piece->owner = work;
    work->unfinished++;
    sv_status status = queue->inner->submit(queue->inner, piece);
    if (status == SV_OK)
        queue->running++;
    else
        end_piece(queue, piece, status);
}

static sv_status start_write(layer_queue *queue, job *work) {
    const sv_transfer *write = work->transfer;
    sv_layer_file *file = file_of(work);
    sv_stripes *stripes = &file->stripes;
    (void)pthread_mutex_lock(&file->lock);
    size_t index = stripes->rows.count;
    sv_status status = sv_stripes_add_row(stripes, write->offset, write->size);
    sv_row row = status == SV_OK ? stripes->rows.items[index] : (sv_row){.unit_bytes = 1};
    (void)pthread_mutex_unlock(&file->lock);
    SV_TRY(status);

    size_t count = sv_stripe_count(stripes), unit = row.unit_bytes;
    size_t whole = row.size / unit, rest = row.size % unit;
    SV_TRY(sv_pages_reserve(&work->scratch, (count - whole) * unit));
    memcpy(work->scratch.data, write->buffer + whole * unit, rest);
    memset(work->scratch.data + rest, 0, (stripes->parity.data - whole) * unit - rest);
    uint8_t *units[SV_MOST_STRIPES];
    for (size_t i = 0; i < count; i++)
        units[i] = i < whole ? write->buffer + i * unit : work->scratch.data + (i - whole) * unit;
    sv_row_encode(stripes->parity, &row, units);

    (void)pthread_mutex_lock(&file->lock);
    stripes->rows.items[index] = row;
    (void)pthread_mutex_unlock(&file->lock);
    for (size_t i = 0; i < count; i++)
        start_piece(queue, work,
                    (sv_transfer){.file = file->files[i],
                                  .buffer = units[i],
                                  .offset = row.stripe_offset,
                                  .size = unit});
    return SV_OK;
}

static uint64_t end_of_read(const job *work) {
    const sv_transfer *read = work->transfer;
    return SV_MAX(read->offset, SV_MIN(read->offset + read->size, file_of(work)->stripes.size));
}

/* The part of a read, from `at` on, that lies in one stripe. */
static sv_transfer piece_at(const job *work, uint64_t at) {
    const sv_transfer *read = work->transfer;
    const sv_row *row = sv_stripes_find_row(&file_of(work)->stripes, at);
    uint64_t inside = (at - row->offset) % row->unit_bytes;
    uint64_t end = SV_MIN(read->offset + read->size, row->offset + row->size);
    return (sv_transfer){.file = file_of(work)->files[(at - row->offset) / row->unit_bytes],
                         .buffer = read->buffer + (at - read->offset),
                         .offset = row->stripe_offset + inside,
                         .size = SV_MIN(row->unit_bytes - inside, end - at)};
}

static void start_read(layer_queue *queue, job *work) {
    uint64_t end = end_of_read(work);
    work->needs_rows = work->transfer->doubted;
    for (uint64_t at = work->transfer->offset; at < end; at += piece_at(work, at).size)
        work->needs_rows |= !piece_at(work, at).file;
    for (uint64_t at = work->transfer->offset; at < end && !work->needs_rows;) {
        sv_transfer piece = piece_at(work, at);
        start_piece(queue, work, piece);
        at += piece.size;
    }
}

/* A row that cannot be rebuilt is handed on as it is: the hashes tell which chunks survive. */
static sv_status read_through_parity(sv_row_reader *reader, const job *work) {
    sv_transfer *read = work->transfer;
    const sv_layer_file *file = file_of(work);
    for (uint64_t at = read->offset, end = end_of_read(work); at < end;) {
        const sv_row *row = sv_stripes_find_row(&file->stripes, at);
        size_t size = SV_MIN(end, row->offset + row->size) - at;
        SV_TRY(sv_row_read(reader, file, row));
        if (sv_row_rebuild(file->stripes.parity, row, reader->lost, reader->units)) {
            read->rebuilt |= reader->lost != 0 && !reader->may_pass;
        } else if (reader->failure.status != SV_OK) {
            read->bad_medium = !reader->may_pass;
            return sv_failure_raise(&reader->failure);
        }
        memcpy(read->buffer + (at - read->offset), reader->units[0] + (at - row->offset), size);
        at += size;
    }
    return SV_OK;
}

static sv_status queue_submit(sv_queue *base, sv_transfer *transfer) {
    layer_queue *queue = (layer_queue *)base;
    SV_TRY(sv_transfer_check(transfer, queue->unused != NULL));
    job *work = queue->unused;
    queue->unused = work->next;
    *work = (job){.transfer = transfer, .unfinished = 1, .scratch = work->scratch};
    transfer->done = 0;
    transfer->rebuilt = transfer->bad_medium = false;
    if (file_of(work)->plain) {
        sv_transfer whole = *transfer;
        whole.file = file_of(work)->plain;
        start_piece(queue, work, whole);
    } else if (!transfer->write) {
        start_read(queue, work);
    } else if (transfer->size > 0) {
        fail_job(work, start_write(queue, work));
    }
    count_down(queue, work);
    return SV_OK;
}

static sv_status queue_reap(sv_queue *base, sv_transfer **transfer) {
    layer_queue *queue = (layer_queue *)base;
    while (!queue->finished && queue->running > 0)
        reap_piece(queue);
    job *work = queue->finished;
    *transfer = work ? work->transfer : NULL;
    if (!work)
        return sv_fail_idle_queue();
    queue->finished = work->next;
    work->next = queue->unused;
    queue->unused = work;
    sv_transfer *whole = work->transfer;
    sv_status status = work->needs_rows ? read_through_parity(&queue->reader, work) : work->status;
    if (work->status != SV_OK)
        (void)sv_set_error(status, work->message
                                       ? work->message
                                       : "a transfer failed, and there is no memory to say why");
    free(work->message);
    if (status == SV_OK && !file_of(work)->plain)
        whole->done = whole->write ? whole->size : end_of_read(work) - whole->offset;
    if (status == SV_OK || !whole->bad_medium || !whole->examining)
        return status;
    whole->done = 0;
    return SV_OK;
}

static void queue_free(sv_queue *base) {
    layer_queue *queue = (layer_queue *)base;
    if (queue->inner)
        queue->inner->free(queue->inner);
    for (unsigned i = 0; i < queue->depth; i++)
        sv_pages_unmap(&queue->jobs[i].scratch);
    sv_row_reader_free(&queue->reader);
    free(queue->pieces);
    free(queue);
}

sv_status sv_layer_new_queue(sv_backend *backend, unsigned depth, sv_queue **out) {
    sv_backend *inner = ((sv_parity_layer *)backend)->inner;
    SV_TRY(sv_depth_check(depth));
    layer_queue *queue = calloc(1, sizeof *queue + depth * sizeof(job));
    if (!queue)
        return sv_fail_memory();
    queue->base = (sv_queue){queue_submit, queue_reap, queue_free};
    queue->reader.inner = inner;
    queue->depth = depth;
    queue->pieces = calloc(depth, sizeof *queue->pieces);
    sv_status status =
        queue->pieces ? inner->new_queue(inner, depth, &queue->inner) : sv_fail_memory();
    if (status != SV_OK) {
        queue_free(&queue->base);
        return status;
    }
    for (unsigned i = 0; i < depth; i++) {
        queue->jobs[i].next = queue->unused;
        queue->unused = &queue->jobs[i];
        queue->pieces[i].owner = queue->unused_pieces;
        queue->unused_pieces = &queue->pieces[i];
    }
    *out = &queue->base;
    return SV_OK;
}
