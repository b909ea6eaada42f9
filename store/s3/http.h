/* One attempt at a signed request. */
#ifndef SV_STORE_S3_HTTP_H
#define SV_STORE_S3_HTTP_H

#include <stdatomic.h>

#include "store/io/contract.h"
#include "store/s3/credentials.h"
#include "store/s3/libcurl.h"
#include "store/s3/settings.h"

#define SV_S3_ETAG_SIZE 256
#define SV_S3_CLAIM_HEADER "x-amz-meta-stepvault-claim"

typedef struct sv_s3_parameter {
    const char *name, *value;
} sv_s3_parameter;

typedef struct sv_s3_reply {
    long code;      /* HTTP's; 0 without a whole reply */
    char error[64]; /* S3's, such as "NoSuchKey" */
    size_t received;
    bool overflowed;    /* the body was longer than `limit` */
    int64_t size;       /* Content-Length, or -1 */
    int64_t modified_s; /* or -1 */
    char etag[SV_S3_ETAG_SIZE];
    char claim[SV_RANDOM_NAME_SIZE];
    char region[SV_S3_REGION_SIZE];
} sv_s3_reply;

typedef struct sv_s3_request {
    const char *action; /* for "cannot <action> s3://..." */
    const char *method;
    const char *name;
    bool on_bucket; /* `name` is only for messages */
    /* Sorted by name, since libcurl before 8.3 signs them as they come. Null values are left out.
     */
    sv_s3_parameter query[4];
    sv_view body;
    bool unsigned_body; /* spares hashing bytes that have hashes of their own */
    const char *claim;  /* fails with 412 if the name is taken, and else is kept with the object */
    const char *range;  /* such as "0-4095" */
    const atomic_bool *cancelled;

    /* A successful reply's body, of at most `limit` bytes, goes to one of these or nowhere. */
    sv_buffer *buffer;
    uint8_t *memory;
    size_t limit;

    sv_s3_reply reply;
} sv_s3_request;

/* What can change from one attempt to the next. */
typedef struct sv_s3_identity {
    sv_credentials credentials;
    char region[SV_S3_REGION_SIZE];
} sv_s3_identity;

typedef struct sv_http_outcome {
    CURLcode result;
    char cause[CURL_ERROR_SIZE]; /* of a result other than CURLE_OK */
    uint8_t refusal[8192];       /* the start of an unsuccessful reply's body */
    size_t refusal_size;
} sv_http_outcome;

/* Fills in request->reply, but for its `error`. */
void sv_http_attempt(CURL *handle, const sv_s3_settings *settings, const sv_s3_identity *identity,
                     sv_s3_request *request, sv_http_outcome *outcome);

#endif
