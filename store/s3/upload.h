/* Gathers a file's writes into equal parts, and sends each as soon as it is whole.
 *
 * A writer waits only for parts that are being sent, never for another writer, so no order of
 * writes can deadlock. Memory is the budget below, plus the parts that still have holes. */
#ifndef SV_STORE_S3_UPLOAD_H
#define SV_STORE_S3_UPLOAD_H

#include "store/s3/client.h"

#define SV_UPLOAD_BUDGET_BYTES ((size_t)128 << 20)

/* What the uploads of one client share. Its lock guards them too. */
typedef struct sv_uploader {
    sv_s3_client *client;
    pthread_mutex_t lock;
    pthread_cond_t part_sent;
    size_t sending_bytes;
} sv_uploader;

#define SV_UPLOADER_INIT(client)                                                                   \
    { client, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0 }

typedef struct sv_upload sv_upload;

/* `name` is borrowed. */
sv_status sv_upload_new(sv_uploader *uploader, const char *name, uint64_t size_bound,
                        sv_upload **upload);
/* Copies the bytes, each of which is written once. Thread-safe. It may fail for an earlier write.
 */
sv_status sv_upload_write(sv_upload *upload, uint64_t offset, sv_view bytes);
/* `size` may cut off no more than the last write's padding. */
sv_status sv_upload_finish(sv_upload *upload, uint64_t size);
/* Aborts it, unless it was finished. */
void sv_upload_free(sv_upload *upload);

#endif
