#include "recovery/convert/writer.h"

#include <string.h>

#include "recovery/convert/window.h"

#define WINDOW_BYTES ((size_t)64 << 20)
#define TRANSFER_BYTES ((size_t)4 << 20)
#define WINDOW_TRANSFERS (WINDOW_BYTES / TRANSFER_BYTES)

typedef struct write_window {
    uint8_t *bytes;
    sv_transfer transfers[WINDOW_TRANSFERS];
    size_t unreaped_count;
} write_window;

struct sv_writer {
    sv_backend *backend;
    sv_queue *queue;
    sv_file *file;
    uint64_t offset;
    size_t capacity;
    write_window windows[2];
    unsigned current;
};

static uint64_t aligned(uint64_t size) {
    return (size + SV_IO_ALIGNMENT - 1) / SV_IO_ALIGNMENT * SV_IO_ALIGNMENT;
}

sv_status sv_writer_new(const char *folder, uint64_t size_bound, sv_writer **writer) {
    sv_writer *self = calloc(1, sizeof *self);
    if (!self)
        return sv_fail_memory();
    self->capacity = SV_MIN(WINDOW_BYTES, aligned(size_bound + 1));
    sv_status status = sv_backend_open(folder, NULL, &self->backend);
    if (status == SV_OK)
        status = self->backend->new_queue(self->backend, 2 * WINDOW_TRANSFERS, &self->queue);
    if (status != SV_OK)
        sv_writer_free(self);
    *writer = status == SV_OK ? self : NULL;
    return status;
}

static sv_status drain(sv_writer *writer, const write_window *window) {
    sv_failure failure = {0};
    while (window->unreaped_count > 0) {
        sv_transfer *transfer = NULL;
        sv_failure_keep(&failure, writer->queue->reap(writer->queue, &transfer));
        if (!transfer)
            break;
        ((write_window *)transfer->owner)->unreaped_count--;
    }
    return sv_failure_raise(&failure);
}

void sv_writer_free(sv_writer *writer) {
    if (!writer)
        return;
    /* The error that brought the caller here is the one to report. */
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_IO);
    for (size_t i = 0; i < SV_COUNT_OF(writer->windows); i++) {
        (void)drain(writer, &writer->windows[i]);
        free(writer->windows[i].bytes);
    }
    if (writer->file)
        writer->backend->close(writer->backend, writer->file);
    if (writer->queue)
        writer->queue->free(writer->queue);
    if (writer->backend)
        writer->backend->free(writer->backend);
    free(writer);
    (void)sv_failure_raise(&cause);
}

sv_status sv_writer_begin(sv_writer *writer, const char *name, uint64_t size) {
    writer->offset = 0;
    return writer->backend->create(writer->backend, name, aligned(size), &writer->file);
}

sv_status sv_writer_window(sv_writer *writer, uint8_t **window, size_t *capacity) {
    write_window *current = &writer->windows[writer->current];
    SV_TRY(drain(writer, current));
    if (!current->bytes && !(current->bytes = sv_window_alloc(writer->capacity)))
        return SV_ERR_NO_MEMORY;
    *window = current->bytes;
    *capacity = writer->capacity;
    return SV_OK;
}

sv_status sv_writer_submit(sv_writer *writer, size_t size) {
    write_window *current = &writer->windows[writer->current];
    size_t padded = aligned(size);
    memset(current->bytes + size, 0, padded - size);
    for (size_t at = 0; at < padded; at += TRANSFER_BYTES) {
        sv_transfer *transfer = &current->transfers[at / TRANSFER_BYTES];
        *transfer = (sv_transfer){.file = writer->file,
                                  .write = true,
                                  .buffer = current->bytes + at,
                                  .offset = writer->offset + at,
                                  .size = SV_MIN(TRANSFER_BYTES, padded - at),
                                  .owner = current};
        SV_TRY(writer->queue->submit(writer->queue, transfer));
        current->unreaped_count++;
    }
    writer->offset += size;
    writer->current ^= 1;
    return SV_OK;
}

sv_status sv_writer_append(sv_writer *writer, sv_view bytes) {
    for (size_t done = 0, size; done < bytes.size; done += size) {
        uint8_t *window;
        SV_TRY(sv_writer_window(writer, &window, &size));
        size = SV_MIN(size, bytes.size - done);
        memcpy(window, bytes.data + done, size);
        SV_TRY(sv_writer_submit(writer, size));
    }
    return SV_OK;
}

sv_status sv_writer_finish(sv_writer *writer) {
    for (size_t i = 0; i < SV_COUNT_OF(writer->windows); i++)
        SV_TRY(drain(writer, &writer->windows[i]));
    SV_TRY(writer->backend->seal(writer->backend, writer->file, writer->offset));
    writer->backend->close(writer->backend, writer->file);
    writer->file = NULL;
    return SV_OK;
}
