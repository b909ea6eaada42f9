#include "store/s3/client.h"

#include <string.h>
#include <sys/random.h>

#include "store/io/system.h"
#include "store/s3/xml.h"

#define FIRST_PAUSE_MS 50U
#define LONGEST_PAUSE_MS 10000U
/* For a server that has not answered yet, or not lately: its address is probably wrong. */
#define ATTEMPTS_WHILE_UNREACHABLE 3
#define RENEW_EARLY_S 300

static sv_status renew(sv_s3_client *client, sv_profile *profile) {
    sv_credentials fresh;
    sv_status status = sv_credentials_find(profile, &fresh);
    if (status == SV_OK)
        client->identity.credentials = fresh;
    time_t now = time(NULL), expires = client->identity.credentials.expires;
    client->renew_at = expires ? expires - SV_MIN(RENEW_EARLY_S, (expires - now) / 2) : 0;
    return status;
}

sv_status sv_s3_client_init(sv_s3_client *client, const char *location) {
    *client = (sv_s3_client){.pool = SV_POOL_INIT(SV_MAX_POOL_THREADS),
                             .identity_lock = PTHREAD_MUTEX_INITIALIZER,
                             .handle_lock = PTHREAD_MUTEX_INITIALIZER};
    sv_profile profile;
    sv_status status = sv_profile_load(&profile);
    if (status == SV_OK)
        status = sv_s3_settings_read(location, &profile, &client->settings);
    if (status == SV_OK)
        status = renew(client, &profile);
    sv_profile_free(&profile);
    memcpy(client->identity.region, client->settings.region, SV_S3_REGION_SIZE);
    return status == SV_OK ? sv_libcurl_load() : status;
}

void sv_s3_client_destroy(sv_s3_client *client) {
    sv_pool_stop(&client->pool);
    for (size_t i = 0; i < client->idle_handles.count; i++)
        sv_curl.easy_cleanup(client->idle_handles.items[i]);
    free(client->idle_handles.items);
    explicit_bzero(&client->identity, sizeof client->identity);
}

static bool same_credentials(const sv_credentials *a, const sv_credentials *b) {
    return strcmp(a->key_id, b->key_id) == 0 && strcmp(a->token, b->token) == 0;
}

/* With `refused`, the server has called the credentials in `identity` expired. */
static sv_status update_identity(sv_s3_client *client, bool refused, sv_s3_identity *identity) {
    sv_status status = SV_OK;
    pthread_mutex_lock(&client->identity_lock);
    const sv_credentials *current = &client->identity.credentials;
    refused = refused && same_credentials(current, &identity->credentials);
    if (refused || (client->renew_at && time(NULL) >= client->renew_at)) {
        sv_profile profile;
        status = sv_profile_load(&profile);
        if (status == SV_OK)
            status = renew(client, &profile);
        sv_profile_free(&profile);
        if (!refused && time(NULL) < current->expires)
            status = SV_OK;
    }
    *identity = client->identity;
    pthread_mutex_unlock(&client->identity_lock);
    return status;
}

/* A handle keeps its connection, so the one that was used last is the best. */
static CURL *take_handle(sv_s3_client *client) {
    pthread_mutex_lock(&client->handle_lock);
    CURL *handle = client->idle_handles.count > 0
                       ? client->idle_handles.items[--client->idle_handles.count]
                       : sv_curl.easy_init();
    pthread_mutex_unlock(&client->handle_lock);
    return handle;
}

static void return_handle(sv_s3_client *client, CURL *handle) {
    pthread_mutex_lock(&client->handle_lock);
    if (SV_PUSH(&client->idle_handles, handle) != SV_OK)
        sv_curl.easy_cleanup(handle);
    pthread_mutex_unlock(&client->handle_lock);
}

typedef enum remedy { GIVE_UP, WAIT, RENEW, MOVE } remedy;

static sv_status judge_transport(const sv_http_outcome *outcome, remedy *next) {
    switch (outcome->result) {
    case CURLE_OUT_OF_MEMORY:
        return sv_fail_memory();
    case CURLE_ABORTED_BY_CALLBACK:
        return sv_fail(SV_ERR_CANCELLED, "cancelled");
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return sv_fail(SV_ERR_IO, "%s. AWS_CA_BUNDLE names the certificates to trust",
                       outcome->cause);
    case CURLE_URL_MALFORMAT:
        return sv_fail(SV_ERR_INVALID, "%s. Check AWS_ENDPOINT_URL", outcome->cause);
    default:
        *next = WAIT;
        return sv_fail(SV_ERR_IO, "%s", outcome->cause);
    }
}

static bool is_one_of(const char *word, const char *first, const char *second) {
    return strcmp(word, first) == 0 || strcmp(word, second) == 0;
}

static remedy remedy_for(const sv_s3_reply *reply, const sv_s3_identity *identity) {
    long code = reply->code;
    if (sv_s3_is_region(reply->region) && strcmp(reply->region, identity->region) != 0 &&
        (code == 301 || code == 307 || code == 400))
        return MOVE;
    if (is_one_of(reply->error, "ExpiredToken", "TokenRefreshRequired"))
        return RENEW;
    /* 409 is another conditional write under way, and 200 an error that came late. */
    bool passing = code == 200 || code == 408 || code == 409 || code == 429 ||
                   (code >= 500 && code != 501 && code != 507) ||
                   is_one_of(reply->error, "RequestTimeout", "IncompleteBody") ||
                   is_one_of(reply->error, "BadDigest", "XAmzContentSHA256Mismatch");
    return passing ? WAIT : GIVE_UP;
}

static sv_status status_for(const sv_s3_request *request) {
    const sv_s3_reply *reply = &request->reply;
    if (reply->code == 412)
        return SV_ERR_EXISTS;
    if (reply->code == 507 || is_one_of(reply->error, "QuotaExceeded", "XMinioStorageFull"))
        return SV_ERR_NO_SPACE;
    /* Neither this nor some web server's 404 may pass for an empty store. */
    if (strcmp(reply->error, "NoSuchBucket") == 0)
        return SV_ERR_NOT_STORE;
    return strcmp(reply->error, "NoSuchKey") == 0 ? SV_ERR_NOT_FOUND : SV_ERR_IO;
}

static bool reveals(const char *text, const sv_credentials *credentials) {
    return strstr(text, credentials->secret) ||
           (*credentials->token && strstr(text, credentials->token));
}

static sv_status judge_reply(sv_s3_request *request, const sv_http_outcome *outcome,
                             const sv_s3_identity *identity, remedy *next) {
    sv_s3_reply *reply = &request->reply;
    bool success = reply->code / 100 == 2, is_post = strcmp(request->method, "POST") == 0;
    if (success && !is_post)
        return SV_OK;
    /* A POST can be answered with 200 at once, and with an error in the end. */
    sv_view body = success ? sv_buffer_view(request->buffer)
                           : (sv_view){outcome->refusal, outcome->refusal_size};
    char text[SV_XML_TEXT_SIZE];
    if (sv_xml_find(body, "Error", "Code", text) != SV_OK && success)
        return SV_OK;
    if (!reveals(text, &identity->credentials))
        memcpy(reply->error, text, strnlen(text, sizeof reply->error - 1));
    sv_xml_find(body, "Error", "Message", text);
    sv_error_format("HTTP %ld%s%s", reply->code, *reply->error ? " " : "", reply->error);
    if (*text && !reveals(text, &identity->credentials))
        sv_error_append(": %.500s", text);
    *next = remedy_for(reply, identity);
    return status_for(request);
}

static sv_status attempt(sv_s3_client *client, const sv_s3_identity *identity,
                         sv_s3_request *request, remedy *next) {
    *next = GIVE_UP;
    CURL *handle = take_handle(client);
    if (!handle)
        return sv_fail_memory();
    sv_http_outcome outcome;
    sv_http_attempt(handle, &client->settings, identity, request, &outcome);
    return_handle(client, handle);
    if (outcome.result != CURLE_COULDNT_CONNECT && outcome.result != CURLE_COULDNT_RESOLVE_HOST &&
        outcome.result != CURLE_OPERATION_TIMEDOUT)
        atomic_store(&client->reachable, true);
    return outcome.result == CURLE_OK ? judge_reply(request, &outcome, identity, next)
                                      : judge_transport(&outcome, next);
}

static bool is_cancelled(const sv_s3_request *request) {
    return request->cancelled && atomic_load(request->cancelled);
}

/* Between half and all of a pause that doubles, so that ranks do not come back together. */
static void back_off(const sv_s3_request *request, unsigned attempt_count) {
    unsigned full_ms = SV_MIN(FIRST_PAUSE_MS << SV_MIN(attempt_count - 1, 16), LONGEST_PAUSE_MS);
    unsigned chance;
    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) < 0)
        chance = 0;
    sv_system *system = sv_system_current();
    for (unsigned left_ms = full_ms - chance % (full_ms / 2); left_ms && !is_cancelled(request);) {
        unsigned step_ms = SV_MIN(left_ms, 100);
        system->sleep(system, step_ms);
        left_ms -= step_ms;
    }
}

static sv_status send_until_settled(sv_s3_client *client, sv_s3_request *request) {
    sv_s3_identity identity;
    remedy next = GIVE_UP;
    for (unsigned count = 1;; count++) {
        SV_TRY(update_identity(client, next == RENEW, &identity));
        bool was_mended = next == RENEW || next == MOVE;
        sv_status status = attempt(client, &identity, request, &next);
        if (next == GIVE_UP || (next == RENEW && was_mended) || is_cancelled(request))
            return status;
        /* Mending a request is worth one attempt more than the limit allows. */
        if (count >= client->settings.max_attempts + (next != WAIT) ||
            (count >= ATTEMPTS_WHILE_UNREACHABLE && !atomic_load(&client->reachable))) {
            if (request->reply.code == 0)
                atomic_store(&client->reachable, false);
            sv_error_append(" (attempts: %u)", count);
            return status;
        }
        if (next == WAIT)
            back_off(request, count);
        if (next == MOVE) {
            pthread_mutex_lock(&client->identity_lock);
            memcpy(client->identity.region, request->reply.region, SV_S3_REGION_SIZE);
            pthread_mutex_unlock(&client->identity_lock);
        }
    }
}

void sv_s3_explain(const sv_s3_client *client, const char *action, const char *name) {
    sv_error_prefix("cannot %s s3://%s/%s%s", action, client->settings.bucket,
                    client->settings.prefix, name);
}

sv_status sv_s3_send(sv_s3_client *client, sv_s3_request *request) {
    sv_status status = send_until_settled(client, request);
    if (status != SV_OK)
        sv_s3_explain(client, request->action, request->name);
    return status;
}

sv_status sv_s3_examine(sv_s3_client *client, const char *name, sv_s3_reply *reply) {
    sv_s3_request head = {.action = "open", .method = "HEAD", .name = name};
    sv_status status = sv_s3_send(client, &head);
    /* A refused HEAD has no body to say why: a missing key or bucket, or expired credentials. */
    if (head.reply.code / 100 == 4 && head.reply.code != 429) {
        sv_s3_request get = {.action = "open", .method = "GET", .name = name};
        status = sv_s3_send(client, &get);
        head.reply = get.reply;
    }
    *reply = head.reply;
    if (status == SV_OK && reply->size < 0)
        return sv_s3_fail(client, "open", name, SV_ERR_IO, "the reply does not give its size");
    return status;
}
