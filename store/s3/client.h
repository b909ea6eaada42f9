/* Requests to one bucket, with kept connections, fresh credentials and retries. Thread-safe. */
#ifndef SV_STORE_S3_CLIENT_H
#define SV_STORE_S3_CLIENT_H

#include "store/io/pool.h"
#include "store/s3/http.h"

typedef struct sv_s3_client {
    sv_s3_settings settings;
    sv_pool pool; /* for requests that run side by side */
    atomic_bool reachable;

    pthread_mutex_t identity_lock;
    sv_s3_identity identity;
    time_t renew_at; /* 0 if never */

    pthread_mutex_t handle_lock;
    SV_ARRAY(CURL *) idle_handles;
} sv_s3_client;

/* Sends nothing. Destroy the client even after a failure. */
sv_status sv_s3_client_init(sv_s3_client *client, const char *location);
void sv_s3_client_destroy(sv_s3_client *client);

/* SV_ERR_NOT_FOUND only if S3 says that there is no such key, and SV_ERR_EXISTS for a refused
 * claim. A reply that overflowed counts as a success. */
sv_status sv_s3_send(sv_s3_client *client, sv_s3_request *request);
/* A HEAD request. The reply has a size. */
sv_status sv_s3_examine(sv_s3_client *client, const char *name, sv_s3_reply *reply);

/* Puts "cannot <action> s3://bucket/key" before this thread's message. */
void sv_s3_explain(const sv_s3_client *client, const char *action, const char *name);
#define sv_s3_fail(client, action, name, status, ...)                                              \
    (sv_error_format(__VA_ARGS__), sv_s3_explain(client, action, name), (status))

#endif
