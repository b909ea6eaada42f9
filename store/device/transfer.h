/* Moving up to a chunk at a time between a worker and a device, through a few pinned buffers that
 * the process keeps for each device. For any number of threads. */
#ifndef SV_STORE_DEVICE_TRANSFER_H
#define SV_STORE_DEVICE_TRANSFER_H

#include "store/device/image.h"

/* A box of device memory, of at most SV_CHUNK_BYTES. */
typedef struct sv_device_box {
    const sv_device *device;
    const sv_strided *memory;
    const sv_box *box;
    size_t element_bytes;
} sv_device_box;

/* Writes the box's row-major bytes to `rows`. */
sv_status sv_download(const sv_device_box *from, uint8_t *rows);

/* Writes every element of a box to `to`. */
typedef void (*sv_fill_fn)(const void *context, const sv_box *box, const sv_strided *to);
/* Returns while the copy is still under way, on the device's transfer stream. */
sv_status sv_upload(const sv_device_box *to, sv_fill_fn fill, const void *context);

#endif
