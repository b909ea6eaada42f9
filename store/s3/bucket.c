#include "store/s3/bucket.h"

#include <string.h>

#include "store/s3/objects.h"
#include "store/s3/queue.h"

typedef struct bucket {
    sv_backend base;
    sv_s3_client client;
    sv_uploader uploader;
    pthread_mutex_t check_lock;
    bool claims_work;
} bucket;

static sv_s3_client *client_of(sv_backend *backend) {
    return &((bucket *)backend)->client;
}

/* Before the first change, so that a save is refused before it has sent its data. */
static sv_status check_writable(sv_backend *backend) {
    bucket *self = (bucket *)backend;
    pthread_mutex_lock(&self->check_lock);
    sv_status status = self->claims_work ? SV_OK : sv_s3_check_claims(&self->client);
    self->claims_work = status == SV_OK;
    pthread_mutex_unlock(&self->check_lock);
    return status;
}

static sv_status bucket_put(sv_backend *backend, const sv_object *objects, size_t count,
                            sv_put_mode mode) {
    for (size_t i = 0; i < count; i++)
        SV_TRY(sv_name_check(objects[i].name));
    SV_TRY(check_writable(backend));
    return sv_s3_put(client_of(backend), objects, count, mode);
}

static sv_status bucket_get(sv_backend *backend, const char *name, size_t limit, sv_buffer *out) {
    SV_TRY(sv_name_check(name));
    return sv_s3_get(client_of(backend), name, limit, out);
}

static sv_status bucket_stat(sv_backend *backend, const char *name, sv_file_info *info) {
    SV_TRY(sv_name_check(name));
    sv_s3_reply reply;
    SV_TRY(sv_s3_examine(client_of(backend), name, &reply));
    /* An object of unknown age must not look old enough to collect. */
    int64_t modified_s = reply.modified_s < 0 ? time(NULL) : reply.modified_s;
    *info = (sv_file_info){.size = (uint64_t)reply.size, .modified_ms = modified_s * 1000};
    return SV_OK;
}

static sv_status bucket_list(sv_backend *backend, const char *folder, sv_listing *listing) {
    memset(listing, 0, sizeof *listing);
    if (*folder)
        SV_TRY(sv_name_check(folder));
    return sv_s3_list(client_of(backend), folder, listing);
}

static sv_status bucket_remove(sv_backend *backend, const char *name) {
    SV_TRY(sv_name_check(name));
    SV_TRY(check_writable(backend));
    return sv_s3_remove(client_of(backend), name);
}

static sv_s3_file *new_file(const char *name) {
    sv_s3_file *file = calloc(1, sizeof *file + strlen(name) + 1);
    if (file)
        strcpy(file->name, name);
    return file;
}

static sv_status bucket_create(sv_backend *backend, const char *name, uint64_t size_bound,
                               sv_file **out) {
    SV_TRY(sv_name_check(name));
    SV_TRY(check_writable(backend));
    sv_s3_file *file = new_file(name);
    if (!file)
        return sv_fail_memory();
    sv_status status =
        sv_upload_new(&((bucket *)backend)->uploader, file->name, size_bound, &file->upload);
    if (status == SV_OK)
        *out = (sv_file *)file;
    else
        free(file);
    return status;
}

static sv_status bucket_seal(sv_backend *backend, sv_file *handle, uint64_t size) {
    (void)backend;
    sv_s3_file *file = (sv_s3_file *)handle;
    if (!file->upload)
        return sv_fail_sealed(file->name);
    sv_status status = sv_upload_finish(file->upload, size);
    sv_upload_free(file->upload);
    file->upload = NULL;
    return status;
}

static sv_status bucket_open(sv_backend *backend, const char *name, sv_file **out) {
    sv_file_info info;
    SV_TRY(bucket_stat(backend, name, &info));
    sv_s3_file *file = new_file(name);
    if (!file)
        return sv_fail_memory();
    file->size = info.size;
    *out = (sv_file *)file;
    return SV_OK;
}

static void bucket_close(sv_backend *backend, sv_file *handle) {
    (void)backend;
    sv_s3_file *file = (sv_s3_file *)handle;
    if (file && file->upload)
        sv_upload_free(file->upload);
    free(file);
}

static sv_status bucket_new_queue(sv_backend *backend, unsigned depth, sv_queue **queue) {
    return sv_s3_queue_new(client_of(backend), depth, queue);
}

static void bucket_free(sv_backend *backend) {
    sv_s3_client_destroy(client_of(backend));
    free(backend);
}

sv_status sv_s3_open(const char *location, sv_backend **backend) {
    bucket *self = malloc(sizeof *self);
    if (!self)
        return sv_fail_memory();
    *self = (bucket){.base = {.engine = "s3",
                              .put = bucket_put,
                              .get = bucket_get,
                              .stat = bucket_stat,
                              .list = bucket_list,
                              .remove = bucket_remove,
                              .create = bucket_create,
                              .seal = bucket_seal,
                              .open = bucket_open,
                              .close = bucket_close,
                              .new_queue = bucket_new_queue,
                              .free = bucket_free},
                     .uploader = SV_UPLOADER_INIT(&self->client),
                     .check_lock = PTHREAD_MUTEX_INITIALIZER};
    sv_status status = sv_s3_client_init(&self->client, location);
    if (status == SV_OK)
        *backend = &self->base;
    else
        bucket_free(&self->base);
    return status;
}
