#include "store/parity/row.h"

#include <string.h>

static void note_failure(sv_row_reader *reader, sv_status status, bool bad_medium) {
    if (!bad_medium && !reader->may_pass) {
        reader->may_pass = true;
        reader->failure.status = SV_OK;
    }
    sv_failure_keep(&reader->failure, status);
}

sv_status sv_row_read(sv_row_reader *reader, const sv_layer_file *file, const sv_row *row) {
    uint32_t count = sv_stripe_count(&file->stripes);
    if (!reader->queue)
        SV_TRY(reader->inner->new_queue(reader->inner, SV_MOST_STRIPES, &reader->queue));
    SV_TRY(sv_pages_reserve(&reader->pages, (size_t)count * row->unit_bytes));
    reader->lost = SV_STRIPE(count) - 1;
    reader->unreadable = 0;
    reader->failure.status = SV_OK;
    reader->may_pass = false;
    if (file->unreachable.status != SV_OK)
        note_failure(reader, sv_failure_raise(&file->unreachable), false);
    sv_transfer reads[SV_MOST_STRIPES];
    uint32_t started = 0;
    for (uint32_t i = 0; i < count; i++) {
        reader->units[i] = reader->pages.data + (size_t)i * row->unit_bytes;
        reads[i] = (sv_transfer){.file = file->files[i],
                                 .buffer = reader->units[i],
                                 .offset = row->stripe_offset,
                                 .size = row->unit_bytes};
        sv_status status = reads[i].file ? reader->queue->submit(reader->queue, &reads[i]) : SV_OK;
        if (status != SV_OK)
            note_failure(reader, status, false);
        started += reads[i].file && status == SV_OK;
    }
    for (; started > 0; started--) {
        sv_transfer *read;
        sv_status status = reader->queue->reap(reader->queue, &read);
        size_t i = (size_t)(read - reads);
        if (status != SV_OK) {
            note_failure(reader, status, read->bad_medium);
            reader->unreadable |= read->bad_medium ? SV_STRIPE(i) : 0;
        } else if (read->done == read->size &&
                   sv_unit_checksum(read->buffer, row->unit_bytes) == row->checksums[i]) {
            reader->lost &= ~SV_STRIPE(i);
        }
    }
    for (uint32_t i = 0; i < count; i++)
        memset(reads[i].buffer + reads[i].done, 0, reads[i].size - reads[i].done);
    return SV_OK;
}

void sv_row_reader_free(sv_row_reader *reader) {
    if (reader->queue)
        reader->queue->free(reader->queue);
    sv_pages_unmap(&reader->pages);
}
