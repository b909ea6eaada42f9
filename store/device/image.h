/* The image of a box of device memory: its elements on the host, without gaps, and with the axes in
 * the order that they have on the device. So a transposed tensor crosses the bus in long runs, and
 * the host turns it. */
#ifndef SV_STORE_DEVICE_IMAGE_H
#define SV_STORE_DEVICE_IMAGE_H

#include "format/strided.h"
#include "store/device/device.h"

typedef struct sv_image {
    sv_strided host; /* of the box, for the host to read or fill */
    /* What is copied: runs of bytes, along the axes of `runs`. */
    sv_box runs;
    size_t run_bytes;
    sv_strided runs_on_host, runs_on_device;
} sv_image;

/* `buffer` has room for the box. */
void sv_image_lay_out(sv_image *image, const sv_strided *on_device, const sv_box *box,
                      size_t element_bytes, uint8_t *buffer);

typedef enum sv_direction { SV_TO_HOST, SV_TO_DEVICE } sv_direction;

/* Puts the copy on the stream. */
sv_status sv_image_copy(const sv_image *image, sv_direction direction, const sv_device *device,
                        sv_cuda_stream stream);

#endif
