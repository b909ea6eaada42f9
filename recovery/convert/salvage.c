#include "recovery/convert/salvage.h"

#include "recovery/convert/window.h"

#define WINDOW_BYTES ((size_t)64 << 20)

typedef struct probe {
    const sv_export_options *options;
    sv_window_reader reader;
    sv_pages window;
    sv_read_progress progress;
    sv_item *kept_end; /* intact items are moved up to here */
} probe;

static sv_status read_through(probe *self, const sv_item *items, size_t count) {
    sv_window_start(&self->reader, items, count);
    for (size_t size = 1; size > 0;) {
        SV_TRY(sv_window_read(&self->reader, self->window.data, WINDOW_BYTES, &size));
        SV_TRY(sv_read_advance(&self->progress, size));
    }
    return SV_OK;
}

/* Halves a batch that fails, down to the tensors at fault. */
static sv_status sift(probe *self, const sv_item *items, size_t count) {
    uint64_t done_before = self->progress.done_bytes;
    sv_status status = read_through(self, items, count);
    for (size_t i = 0; i < count && status == SV_OK; i++)
        *self->kept_end++ = items[i];
    if (status != SV_ERR_CORRUPT)
        return status;
    self->progress.done_bytes = done_before;
    if (count > 1) {
        SV_TRY(sift(self, items, count / 2));
        return sift(self, items + count / 2, count - count / 2);
    }
    self->options->on_damaged(self->options->read.context, items->name, sv_error_message());
    return sv_read_advance(&self->progress, sv_item_bytes(items));
}

sv_status sv_drop_damaged(sv_checkpoint *checkpoint, const sv_export_options *options,
                          sv_selection *selection) {
    sv_item *items = selection->items;
    probe self = {.options = options,
                  .reader.checkpoint = checkpoint,
                  .progress = {&options->read, 0, sv_items_bytes(items, selection->count)},
                  .kept_end = items};
    sv_status status = sv_pages_reserve(&self.window, WINDOW_BYTES);
    for (size_t first = 0, count; first < selection->count && status == SV_OK; first += count) {
        count = sv_items_fitting(items + first, selection->count - first, WINDOW_BYTES);
        status = sift(&self, items + first, count);
    }
    selection->count = (size_t)(self.kept_end - items);
    sv_window_reader_free(&self.reader);
    sv_pages_unmap(&self.window);
    if (status == SV_OK && selection->count == 0)
        return sv_fail(SV_ERR_CORRUPT, "every tensor is damaged, so nothing was exported");
    return status;
}
