#include "store/s3/upload.h"

#include <inttypes.h>
#include <string.h>

#include "store/s3/multipart.h"

#define MIB ((uint64_t)1 << 20)
#define USUAL_PART_BYTES (8 * MIB)
#define MAX_PART_COUNT 10000
#define MAX_OBJECT_BYTES (5 * MIB * MIB)

typedef struct part {
    sv_task task;
    sv_upload *upload;
    size_t index;
    size_t filled;
    uint8_t bytes[];
} part;

typedef struct slot {
    part *open;
    bool sent;
} slot;

struct sv_upload {
    sv_uploader *uploader;
    size_t part_bytes, slot_count;
    uint64_t size_bound;
    sv_etag *etags;

    pthread_mutex_t begin_lock;
    sv_multipart multipart;

    /* Under the uploader's lock. */
    slot *slots;
    size_t last_index; /* of the furthest part so far, which seal may still cut */
    size_t sending_count;
    sv_task_list spare_parts;
    sv_failure failure;
};

sv_status sv_upload_new(sv_uploader *uploader, const char *name, uint64_t size_bound,
                        sv_upload **out) {
    if (size_bound > MAX_OBJECT_BYTES)
        return sv_s3_fail(uploader->client, "create", name, SV_ERR_INVALID,
                          "an object holds at most 5 TiB");
    size_bound = (size_bound / SV_IO_ALIGNMENT + 1) * SV_IO_ALIGNMENT;
    uint64_t needed_bytes = (size_bound / MAX_PART_COUNT / MIB + 1) * MIB;
    size_t part_bytes = SV_MIN(SV_MAX(needed_bytes, USUAL_PART_BYTES), size_bound);
    size_t slot_count = (size_bound + part_bytes - 1) / part_bytes;
    sv_upload *upload = malloc(sizeof *upload);
    if (!upload)
        return sv_fail_memory();
    *upload = (sv_upload){.uploader = uploader,
                          .part_bytes = part_bytes,
                          .slot_count = slot_count,
                          .size_bound = size_bound,
                          .etags = calloc(slot_count, sizeof(sv_etag)),
                          .begin_lock = PTHREAD_MUTEX_INITIALIZER,
                          .multipart = {.client = uploader->client, .name = name},
                          .slots = calloc(slot_count, sizeof(slot))};
    if (!upload->etags || !upload->slots) {
        sv_upload_free(upload);
        return sv_fail_memory();
    }
    *out = upload;
    return SV_OK;
}

#define fail_misuse(upload, ...)                                                                   \
    sv_s3_fail((upload)->uploader->client, "upload", (upload)->multipart.name, SV_ERR_INVALID,     \
               __VA_ARGS__)

/* The first part to get here begins the upload. If that fails, the others are cancelled. */
static sv_status begin_once(sv_upload *upload) {
    sv_multipart *multipart = &upload->multipart;
    pthread_mutex_lock(&upload->begin_lock);
    sv_status status = SV_OK;
    if (atomic_load(&multipart->cancelled))
        status = sv_fail(SV_ERR_CANCELLED, "cancelled");
    else if (!*multipart->id && (status = sv_multipart_begin(multipart)) != SV_OK)
        atomic_store(&multipart->cancelled, true);
    pthread_mutex_unlock(&upload->begin_lock);
    return status;
}

static void send_part(sv_task *task) {
    part *piece = (part *)task;
    sv_upload *upload = piece->upload;
    sv_uploader *uploader = upload->uploader;
    sv_status status = begin_once(upload);
    if (status == SV_OK)
        status =
            sv_multipart_send(&upload->multipart, piece->index,
                              (sv_view){piece->bytes, piece->filled}, &upload->etags[piece->index]);
    pthread_mutex_lock(&uploader->lock);
    /* A cancelled part leaves the telling to the one that failed. */
    if (status != SV_OK && status != SV_ERR_CANCELLED) {
        sv_failure_keep(&upload->failure, status);
        atomic_store(&upload->multipart.cancelled, true);
    }
    uploader->sending_bytes -= piece->filled;
    upload->sending_count--;
    sv_task_push(&upload->spare_parts, task);
    pthread_cond_broadcast(&uploader->part_sent);
    pthread_mutex_unlock(&uploader->lock);
}

/* Called with the lock, which it drops for a while. */
static void dispatch(sv_upload *upload, size_t index) {
    sv_uploader *uploader = upload->uploader;
    part *piece = upload->slots[index].open;
    upload->slots[index] = (slot){.sent = true};
    upload->sending_count++;
    /* Two go at once, however large. */
    while (uploader->sending_bytes > piece->filled &&
           uploader->sending_bytes + piece->filled > SV_UPLOAD_BUDGET_BYTES)
        pthread_cond_wait(&uploader->part_sent, &uploader->lock);
    uploader->sending_bytes += piece->filled;
    pthread_mutex_unlock(&uploader->lock);
    sv_pool_run(&uploader->client->pool, &piece->task);
    pthread_mutex_lock(&uploader->lock);
}

static void dispatch_if_whole(sv_upload *upload, size_t index) {
    const part *piece = upload->slots[index].open;
    if (piece && piece->filled == upload->part_bytes && index < upload->last_index)
        dispatch(upload, index);
}

static sv_status open_part(sv_upload *upload, size_t index, part **out) {
    slot *place = &upload->slots[index];
    if (place->sent)
        return fail_misuse(upload, "part %zu was written twice", index + 1);
    if (!place->open) {
        part *piece = (part *)sv_task_pop(&upload->spare_parts);
        if (!piece && !(piece = malloc(sizeof *piece + upload->part_bytes)))
            return sv_fail_memory();
        *piece = (part){{send_part, NULL}, upload, index, 0};
        place->open = piece;
    }
    *out = place->open;
    return SV_OK;
}

/* Called with the lock, which it drops while copying. The bytes lie within one part. */
static sv_status write_part(sv_upload *upload, uint64_t offset, sv_view bytes) {
    SV_TRY(sv_failure_raise(&upload->failure));
    size_t index = offset / upload->part_bytes;
    part *piece = NULL;
    SV_TRY(open_part(upload, index, &piece));
    pthread_mutex_unlock(&upload->uploader->lock);
    memcpy(piece->bytes + offset % upload->part_bytes, bytes.data, bytes.size);
    pthread_mutex_lock(&upload->uploader->lock);
    piece->filled += bytes.size;
    size_t last_before = upload->last_index;
    upload->last_index = SV_MAX(last_before, index);
    dispatch_if_whole(upload, SV_MIN(last_before, index));
    return SV_OK;
}

sv_status sv_upload_write(sv_upload *upload, uint64_t offset, sv_view bytes) {
    if (offset + bytes.size > upload->size_bound)
        return fail_misuse(upload, "a write ends past the size that was announced");
    sv_status status = SV_OK;
    pthread_mutex_lock(&upload->uploader->lock);
    for (size_t done = 0, size; done < bytes.size && status == SV_OK; done += size) {
        size = SV_MIN(bytes.size - done, upload->part_bytes - (offset + done) % upload->part_bytes);
        status = write_part(upload, offset + done, (sv_view){bytes.data + done, size});
    }
    pthread_mutex_unlock(&upload->uploader->lock);
    return status;
}

static void await_parts(sv_upload *upload) {
    while (upload->sending_count > 0)
        pthread_cond_wait(&upload->uploader->part_sent, &upload->uploader->lock);
}

/* Called with the lock. */
static sv_status send_last_part(sv_upload *upload, uint64_t size) {
    SV_TRY(sv_failure_raise(&upload->failure));
    size_t last = upload->last_index;
    uint64_t start = last * upload->part_bytes;
    part *piece = upload->slots[last].open;
    bool fits = size == 0 ? last == 0 : piece && size > start && size - start <= piece->filled;
    for (size_t i = 0; i < last; i++)
        fits &= upload->slots[i].sent;
    if (!fits)
        return fail_misuse(upload, "its writes do not add up to %" PRIu64 " bytes", size);
    if (last == 0)
        return SV_OK;
    piece->filled = size - start;
    dispatch(upload, last);
    await_parts(upload);
    return sv_failure_raise(&upload->failure);
}

sv_status sv_upload_finish(sv_upload *upload, uint64_t size) {
    pthread_mutex_lock(&upload->uploader->lock);
    sv_status status = send_last_part(upload, size);
    pthread_mutex_unlock(&upload->uploader->lock);
    SV_TRY(status);
    if (upload->last_index > 0)
        return sv_multipart_complete(&upload->multipart, upload->etags, upload->last_index + 1,
                                     size);
    const part *only = upload->slots[0].open;
    sv_s3_request request = {.action = "upload",
                             .method = "PUT",
                             .name = upload->multipart.name,
                             .body = {only ? only->bytes : NULL, size},
                             .unsigned_body = true};
    return sv_s3_send(upload->uploader->client, &request);
}

void sv_upload_free(sv_upload *upload) {
    atomic_store(&upload->multipart.cancelled, true);
    pthread_mutex_lock(&upload->uploader->lock);
    await_parts(upload);
    pthread_mutex_unlock(&upload->uploader->lock);
    /* The caller may be about to report why it gave up. */
    sv_failure earlier = {0};
    sv_failure_keep(&earlier, SV_ERR_IO);
    sv_multipart_abort(&upload->multipart);
    sv_failure_raise(&earlier);
    for (size_t i = 0; upload->slots && i < upload->slot_count; i++)
        free(upload->slots[i].open);
    for (sv_task *spare; (spare = sv_task_pop(&upload->spare_parts));)
        free(spare);
    free(upload->slots);
    free(upload->etags);
    free(upload);
}
