/* An open object, and the queue that moves its bytes. */
#ifndef SV_STORE_S3_QUEUE_H
#define SV_STORE_S3_QUEUE_H

#include "store/s3/upload.h"

/* What this back end's sv_file pointers point to. */
typedef struct sv_s3_file {
    sv_upload *upload; /* of a created file, until it is sealed */
    uint64_t size;
    char name[];
} sv_s3_file;

sv_status sv_s3_queue_new(sv_s3_client *client, unsigned depth, sv_queue **queue);

#endif
