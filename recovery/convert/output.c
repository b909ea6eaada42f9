#include "recovery/convert/output.h"

#include <string.h>

#include "store/pages.h"

#define WINDOW_BYTES ((size_t)64 << 20)
#define TRANSFER_BYTES ((size_t)4 << 20)
#define WINDOW_TRANSFERS (WINDOW_BYTES / TRANSFER_BYTES)

typedef struct write_window {
    sv_pages pages;
    sv_transfer transfers[WINDOW_TRANSFERS];
    size_t unreaped_count;
} write_window;

struct sv_output {
    sv_backend *backend;
    sv_queue *queue;
    sv_file *file;
    uint64_t offset;
    size_t capacity;
    write_window windows[2];
    unsigned current;
};

static uint64_t aligned(uint64_t size) {
    return sv_round_up(size, SV_IO_ALIGNMENT);
}

sv_status sv_output_new(const char *folder, uint64_t size_bound, sv_output **output) {
    sv_output *self = calloc(1, sizeof *self);
    if (!self)
        return sv_fail_memory();
    self->capacity = SV_MIN(WINDOW_BYTES, aligned(size_bound + 1));
    sv_status status = sv_backend_open(folder, NULL, &self->backend);
    if (status == SV_OK)
        status = self->backend->new_queue(self->backend, 2 * WINDOW_TRANSFERS, &self->queue);
    if (status != SV_OK)
        sv_output_free(self);
    *output = status == SV_OK ? self : NULL;
    return status;
}

static sv_status drain(sv_output *output, const write_window *window) {
    sv_failure failure = {0};
    while (window->unreaped_count > 0) {
        sv_transfer *transfer = NULL;
        sv_failure_keep(&failure, output->queue->reap(output->queue, &transfer));
        if (!transfer)
            break;
        ((write_window *)transfer->owner)->unreaped_count--;
    }
    return sv_failure_raise(&failure);
}

void sv_output_free(sv_output *output) {
    if (!output)
        return;
    /* The error that brought the caller here is the one to report. */
    sv_failure cause = {0};
    sv_failure_keep(&cause, SV_ERR_IO);
    for (size_t i = 0; i < SV_COUNT_OF(output->windows); i++) {
        (void)drain(output, &output->windows[i]);
        sv_pages_unmap(&output->windows[i].pages);
    }
    if (output->file)
        output->backend->close(output->backend, output->file);
    if (output->queue)
        output->queue->free(output->queue);
    if (output->backend)
        output->backend->free(output->backend);
    free(output);
    (void)sv_failure_raise(&cause);
}

sv_status sv_output_begin(sv_output *output, const char *name, uint64_t size) {
    output->offset = 0;
    return output->backend->create(output->backend, name, aligned(size), &output->file);
}

sv_status sv_output_window(sv_output *output, uint8_t **window, size_t *capacity) {
    write_window *current = &output->windows[output->current];
    SV_TRY(drain(output, current));
    SV_TRY(sv_pages_reserve(&current->pages, output->capacity));
    *window = current->pages.data;
    *capacity = output->capacity;
    return SV_OK;
}

sv_status sv_output_submit(sv_output *output, size_t size) {
    write_window *current = &output->windows[output->current];
    size_t padded = aligned(size);
    memset(current->pages.data + size, 0, padded - size);
    for (size_t at = 0; at < padded; at += TRANSFER_BYTES) {
        sv_transfer *transfer = &current->transfers[at / TRANSFER_BYTES];
        *transfer = (sv_transfer){.file = output->file,
                                  .write = true,
                                  .buffer = current->pages.data + at,
                                  .offset = output->offset + at,
                                  .size = SV_MIN(TRANSFER_BYTES, padded - at),
                                  .owner = current};
        SV_TRY(output->queue->submit(output->queue, transfer));
        current->unreaped_count++;
    }
    output->offset += size;
    output->current ^= 1;
    return SV_OK;
}

sv_status sv_output_append(sv_output *output, sv_view bytes) {
    for (size_t done = 0, size; done < bytes.size; done += size) {
        uint8_t *window;
        SV_TRY(sv_output_window(output, &window, &size));
        size = SV_MIN(size, bytes.size - done);
        memcpy(window, bytes.data + done, size);
        SV_TRY(sv_output_submit(output, size));
    }
    return SV_OK;
}

sv_status sv_output_finish(sv_output *output) {
    for (size_t i = 0; i < SV_COUNT_OF(output->windows); i++)
        SV_TRY(drain(output, &output->windows[i]));
    SV_TRY(output->backend->seal(output->backend, output->file, output->offset));
    output->backend->close(output->backend, output->file);
    output->file = NULL;
    return SV_OK;
}
