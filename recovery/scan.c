#include "recovery/scan.h"

#include "format/floats.h"
#include "recovery/convert/cast.h"

enum { WINDOW_BYTES = 16 << 20 };

void sv_widen(sv_dtype dtype, const void *in, double *out, size_t count) {
    dtype = sv_real_dtype(dtype);
    float narrow[SV_SCAN_BLOCK];
    if (dtype == SV_F16 || dtype == SV_BF16) {
        sv_cast(dtype, in, SV_F32, narrow, count);
        in = narrow;
        dtype = SV_F32;
    }
    size_t size = sv_dtype_size(dtype);
    if (dtype == SV_F32 && count == SV_SCAN_BLOCK) {
        for (size_t i = 0; i < SV_SCAN_BLOCK; i++)
            out[i] = ((const float *)in)[i];
    } else {
        for (size_t i = 0; i < count; i++)
            out[i] = sv_to_double(dtype, (const uint8_t *)in + i * size);
    }
}

sv_stored_tensor sv_piece_alone(const sv_tensor *tensor, const sv_piece *piece, sv_piece *plain) {
    *plain = *piece;
    plain->alternate = false;
    plain->holders = NULL;
    plain->holder_count = 0;
    return (sv_stored_tensor){{.tensor = *tensor, .piece_count = 1}, plain};
}

sv_status sv_scan_piece(sv_checkpoint *checkpoint, const sv_tensor *tensor, const sv_piece *piece,
                        sv_scan_fn see, void *context) {
    sv_piece plain;
    sv_stored_tensor alone = sv_piece_alone(tensor, piece, &plain);
    sv_box box;
    sv_box_from_bounds(&box, tensor->ndim, piece->bounds);
    size_t element_bytes = sv_dtype_size(tensor->dtype);
    uint8_t *window = malloc(SV_MIN(sv_volume(box.ndim, box.extent) * element_bytes, WINDOW_BYTES));
    sv_status status = window ? SV_OK : sv_fail_memory();
    sv_cut cut = sv_cut_of(&box, element_bytes, WINDOW_BYTES);
    for (uint64_t i = 0; i < cut.count && status == SV_OK; i++) {
        sv_box part;
        sv_cut_part(&cut, &box, i, &part);
        sv_slice slice = {&alone.info, {.offset = part.offset, .extent = part.extent}, window};
        status = sv_checkpoint_read_slices(checkpoint, &slice, 1);
        if (status == SV_OK)
            see(context, tensor->dtype, window, sv_volume(part.ndim, part.extent) * element_bytes);
    }
    free(window);
    return status;
}
