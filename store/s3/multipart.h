/* The requests of a multipart upload. */
#ifndef SV_STORE_S3_MULTIPART_H
#define SV_STORE_S3_MULTIPART_H

#include "store/s3/client.h"
#include "store/s3/xml.h"

typedef struct sv_etag {
    char text[SV_S3_ETAG_SIZE];
} sv_etag;

typedef struct sv_multipart {
    sv_s3_client *client;
    const char *name;
    atomic_bool cancelled;     /* ends the parts that are being sent */
    char id[SV_XML_TEXT_SIZE]; /* empty unless it has begun and is not complete */
} sv_multipart;

sv_status sv_multipart_begin(sv_multipart *upload);
/* Parts count from 0. Several may be sent at once. */
sv_status sv_multipart_send(sv_multipart *upload, size_t index, sv_view bytes, sv_etag *etag);
sv_status sv_multipart_complete(sv_multipart *upload, const sv_etag *etags, size_t count,
                                uint64_t size);
sv_status sv_multipart_abort(sv_multipart *upload);

#endif
