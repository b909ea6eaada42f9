#include "store/device/transfer.h"

#include <pthread.h>

#include "format/chunk.h"

/* For each of 16 workers, one to fill and one on its way. */
enum { BUFFER_COUNT = 32 };

typedef struct buffer {
    sv_pinned memory;
    sv_marker copied;
    struct buffer *next;
} buffer;

/* The buffer that was given back first is taken first, since its copy ends first. */
typedef struct buffers {
    buffer all[BUFFER_COUNT];
    unsigned used;
    buffer *first, *last;
} buffers;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t given_back = PTHREAD_COND_INITIALIZER;
static buffers by_device[SV_MOST_DEVICES];

static buffer *take(const sv_device *device) {
    buffers *own = &by_device[device->ordinal];
    (void)pthread_mutex_lock(&lock);
    while (own->used == BUFFER_COUNT && !own->first)
        (void)pthread_cond_wait(&given_back, &lock);
    buffer *taken = own->first;
    if (own->used < BUFFER_COUNT && !(taken && taken->copied.passed))
        taken = &own->all[own->used++];
    else
        own->first = taken->next;
    (void)pthread_mutex_unlock(&lock);
    return taken;
}

static sv_status give_back(const sv_device *device, buffer *taken, sv_status status) {
    buffers *own = &by_device[device->ordinal];
    /* A part of a failed copy may be under way. */
    if (status != SV_OK)
        SV_TIDY_DEVICE(device, cuStreamSynchronize, device->transfer_stream);
    taken->next = NULL;
    (void)pthread_mutex_lock(&lock);
    *(own->first ? &own->last->next : &own->first) = taken;
    own->last = taken;
    (void)pthread_cond_broadcast(&given_back);
    (void)pthread_mutex_unlock(&lock);
    return status;
}

static sv_status lay_out(buffer *taken, const sv_device_box *part, sv_image *image) {
    if (sv_pinned_reserve(&taken->memory, part->device, SV_CHUNK_BYTES) == SV_ERR_NO_MEMORY)
        return SV_ERR_NO_MEMORY;
    sv_image_lay_out(image, part->memory, part->box, part->element_bytes, taken->memory.pages.data);
    return sv_marker_wait(&taken->copied);
}

static sv_status start_copy(buffer *taken, const sv_device *device, const sv_image *image,
                            sv_direction direction) {
    SV_TRY(sv_image_copy(image, direction, device, device->transfer_stream));
    return sv_marker_set(&taken->copied, device, device->transfer_stream);
}

static sv_status download_through(buffer *taken, const sv_device_box *from, uint8_t *rows) {
    sv_image image;
    SV_TRY(lay_out(taken, from, &image));
    SV_TRY(start_copy(taken, from->device, &image, SV_TO_HOST));
    SV_TRY(sv_marker_wait(&taken->copied));
    sv_strided to;
    sv_strided_dense(&to, rows, from->box, from->element_bytes);
    sv_strided_copy(&to, &image.host, from->box, from->element_bytes);
    return SV_OK;
}

sv_status sv_download(const sv_device_box *from, uint8_t *rows) {
    buffer *taken = take(from->device);
    return give_back(from->device, taken, download_through(taken, from, rows));
}

sv_status sv_upload(const sv_device_box *to, sv_fill_fn fill, const void *context) {
    buffer *taken = take(to->device);
    sv_image image;
    sv_status status = lay_out(taken, to, &image);
    if (status == SV_OK) {
        fill(context, to->box, &image.host);
        status = start_copy(taken, to->device, &image, SV_TO_DEVICE);
    }
    return give_back(to->device, taken, status);
}
