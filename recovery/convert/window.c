#include "recovery/convert/window.h"

#include "recovery/convert/cast.h"

#define STAGING_BYTES ((size_t)64 << 20)
#define MAX_SLICES 16384

typedef struct sv_window_cast {
    size_t slice;
    sv_dtype to;
    void *out;
} sv_window_cast;

void sv_window_start(sv_window_reader *reader, const sv_item *items, size_t count) {
    reader->item = items;
    reader->end = items + count;
    reader->element = 0;
}

/* Points the last slice at the staging buffer, and shortens it to what fits there. */
static sv_status stage(sv_window_reader *reader, sv_slice *slice, size_t *staged) {
    SV_TRY(sv_pages_reserve(&reader->staging, STAGING_BYTES));
    SV_TRY(SV_PUSH(&reader->casts,
                   (sv_window_cast){reader->slices.count, reader->item->dtype, slice->data}));
    size_t width = sv_dtype_size(slice->tensor->tensor.dtype);
    slice->data = reader->staging.data + *staged;
    slice->region.flat_count = SV_MIN(slice->region.flat_count, (STAGING_BYTES - *staged) / width);
    *staged += sv_round_up(slice->region.flat_count * width, 8);
    return SV_OK;
}

/* Lists the slices for one read, which lands at `out + *size`, and moves past them. */
static sv_status plan_read(sv_window_reader *reader, uint8_t *out, size_t capacity, size_t *size) {
    size_t staged = 0;
    reader->slices.count = reader->casts.count = 0;
    while (reader->item < reader->end && reader->slices.count < MAX_SLICES &&
           staged < STAGING_BYTES) {
        const sv_item *item = reader->item;
        uint64_t left = sv_item_elements(item) - reader->element;
        if (left == 0) {
            reader->item++;
            reader->element = 0;
            continue;
        }
        size_t width = sv_dtype_size(item->dtype);
        sv_slice slice = {.tensor = item->info, .data = out + *size};
        slice.region = (sv_region){.flat = true,
                                   .flat_start = reader->element,
                                   .flat_count = SV_MIN(left, (capacity - *size) / width)};
        if (slice.region.flat_count == 0)
            break;
        if (item->dtype != item->info->tensor.dtype)
            SV_TRY(stage(reader, &slice, &staged));
        SV_TRY(SV_PUSH(&reader->slices, slice));
        reader->element += slice.region.flat_count;
        *size += slice.region.flat_count * width;
    }
    return SV_OK;
}

sv_status sv_window_read(sv_window_reader *reader, uint8_t *out, size_t capacity, size_t *size) {
    for (*size = 0;;) {
        SV_TRY(plan_read(reader, out, capacity, size));
        if (reader->slices.count == 0)
            return SV_OK;
        SV_TRY(sv_checkpoint_read_slices(reader->checkpoint, reader->slices.items,
                                         reader->slices.count));
        for (size_t i = 0; i < reader->casts.count; i++) {
            const sv_window_cast *cast = &reader->casts.items[i];
            const sv_slice *slice = &reader->slices.items[cast->slice];
            sv_cast(slice->tensor->tensor.dtype, slice->data, cast->to, cast->out,
                    slice->region.flat_count);
        }
    }
}

void sv_window_reader_free(sv_window_reader *reader) {
    free(reader->slices.items);
    free(reader->casts.items);
    sv_pages_unmap(&reader->staging);
}

sv_status sv_read_advance(sv_read_progress *progress, uint64_t bytes) {
    const sv_read_options *options = progress->options;
    progress->done_bytes += bytes;
    if (options->progress &&
        !options->progress(options->context, progress->done_bytes, progress->total_bytes))
        return sv_fail(SV_ERR_CANCELLED, "cancelled");
    return SV_OK;
}
