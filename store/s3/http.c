#include "store/s3/http.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "format/hash.h"
#include "format/text.h"

#define CONNECT_LIMIT_S 10L
#define SILENCE_LIMIT_S 60L
/* Joining the parts of a large upload can take minutes. */
#define POST_SILENCE_LIMIT_S 600L
#define TRANSFER_BUFFER_BYTES (256L << 10)

typedef struct exchange {
    CURL *handle;
    sv_s3_request *request;
    sv_http_outcome *outcome;
    size_t sent;
    struct curl_slist *headers;
} exchange;

static void append(sv_buffer *out, const char *text) {
    sv_buffer_append(out, text, strlen(text));
}

/* In the form that signatures use, since libcurl before 8.3 signs the URL as it is. */
static void append_escaped(sv_buffer *out, CURL *handle, const char *text, size_t size) {
    char *escaped = size > 0 ? sv_curl.easy_escape(handle, text, (int)size) : NULL;
    if (escaped)
        append(out, escaped);
    out->failed |= size > 0 && !escaped;
    sv_curl.free(escaped);
}

static void append_path(sv_buffer *out, CURL *handle, const char *path) {
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        append_escaped(out, handle, path, (size_t)(slash - path));
        append(out, "/");
    }
    append_escaped(out, handle, path, strlen(path));
}

static bool set_url(const exchange *self, const sv_s3_settings *settings, const char *region) {
    const sv_s3_request *request = self->request;
    char base[SV_S3_BASE_SIZE];
    sv_s3_base_url(settings, region, base);
    sv_buffer url = {0};
    append(&url, base);
    if (!request->on_bucket || settings->bucket_in_host)
        append(&url, "/");
    if (!request->on_bucket) {
        append_path(&url, self->handle, settings->prefix);
        append_path(&url, self->handle, request->name);
    }
    const char *separator = "?";
    for (size_t i = 0; i < SV_COUNT_OF(request->query); i++) {
        const sv_s3_parameter *parameter = &request->query[i];
        if (!parameter->value)
            continue;
        append(&url, separator);
        append(&url, parameter->name);
        append(&url, "=");
        append_escaped(&url, self->handle, parameter->value, strlen(parameter->value));
        separator = "&";
    }
    sv_buffer_append(&url, "", 1);
    bool set = !url.failed && sv_curl.set(self->handle, CURLOPT_URL, url.data) == CURLE_OK;
    sv_buffer_free(&url);
    return set;
}

static bool add_header(exchange *self, const char *name, const char *value) {
    if (!value || !*value)
        return true;
    char line[SV_MAX_TOKEN_BYTES + 64];
    snprintf(line, sizeof line, "%s: %s", name, value);
    struct curl_slist *headers = sv_curl.slist_append(self->headers, line);
    if (headers)
        self->headers = headers;
    return headers != NULL;
}

static bool set_signature(exchange *self, const sv_s3_identity *identity) {
    const sv_s3_request *request = self->request;
    sv_digest digest;
    char payload[2 * sizeof digest + 1] = "UNSIGNED-PAYLOAD";
    if (!request->unsigned_body) {
        if (sv_sha256(request->body.data, request->body.size, &digest) != SV_OK)
            return false;
        sv_hex_encode(digest.bytes, sizeof digest, payload);
    }
    char scope[SV_S3_REGION_SIZE + 16];
    snprintf(scope, sizeof scope, "aws:amz:%s:s3", identity->region);
    return add_header(self, "x-amz-content-sha256", payload) &&
           add_header(self, "x-amz-security-token", identity->credentials.token) &&
           add_header(self, "if-none-match", request->claim ? "*" : NULL) &&
           add_header(self, SV_S3_CLAIM_HEADER, request->claim) &&
           sv_curl.set(self->handle, CURLOPT_HTTPHEADER, self->headers) == CURLE_OK &&
           sv_curl.set(self->handle, CURLOPT_AWS_SIGV4, scope) == CURLE_OK &&
           sv_curl.set(self->handle, CURLOPT_USERNAME, identity->credentials.key_id) == CURLE_OK &&
           sv_curl.set(self->handle, CURLOPT_PASSWORD, identity->credentials.secret) == CURLE_OK;
}

static size_t give_body(char *out, size_t one, size_t capacity, void *context) {
    exchange *self = context;
    const sv_view *body = &self->request->body;
    size_t size = SV_MIN(one * capacity, body->size - self->sent);
    if (size > 0)
        memcpy(out, body->data + self->sent, size);
    self->sent += size;
    return size;
}

/* libcurl starts again by itself when a kept connection turns out to be dead. */
static int rewind_body(void *context, curl_off_t offset, int origin) {
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_CANTSEEK;
    ((exchange *)context)->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t take_body(char *data, size_t one, size_t count, void *context) {
    exchange *self = context;
    sv_s3_request *request = self->request;
    size_t size = one * count;
    long code = 0;
    sv_curl.get(self->handle, CURLINFO_RESPONSE_CODE, &code);
    if (code / 100 != 2 || (!request->buffer && !request->memory)) {
        sv_http_outcome *outcome = self->outcome;
        size_t kept = SV_MIN(size, sizeof outcome->refusal - outcome->refusal_size);
        memcpy(outcome->refusal + outcome->refusal_size, data, kept);
        outcome->refusal_size += kept;
        return kept;
    }
    request->reply.overflowed = size > request->limit - request->reply.received;
    if (request->reply.overflowed)
        return 0;
    if (request->memory)
        memcpy(request->memory + request->reply.received, data, size);
    else
        sv_buffer_append(request->buffer, data, size);
    request->reply.received += size;
    return request->memory || !request->buffer->failed ? size : 0;
}

/* libcurl hands over one whole header at a time. */
static void keep_header(sv_view line, const char *name, char *out, size_t capacity) {
    size_t start = strlen(name), end = line.size;
    if (end < start || strncasecmp((const char *)line.data, name, start) != 0)
        return;
    while (start < end && line.data[start] <= ' ')
        start++;
    while (start < end && line.data[end - 1] <= ' ')
        end--;
    if (end - start < capacity)
        snprintf(out, capacity, "%.*s", (int)(end - start), line.data + start);
}

static size_t take_header(char *data, size_t one, size_t count, void *context) {
    sv_s3_reply *reply = context;
    sv_view line = {(const uint8_t *)data, one * count};
    keep_header(line, "etag:", reply->etag, sizeof reply->etag);
    keep_header(line, SV_S3_CLAIM_HEADER ":", reply->claim, sizeof reply->claim);
    keep_header(line, "x-amz-bucket-region:", reply->region, sizeof reply->region);
    return line.size;
}

static int check_cancelled(void *flag, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                           curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return atomic_load((const atomic_bool *)flag);
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to) {
    (void)context, (void)purpose;
    return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
}

/* Only options that copy text can fail. */
static bool set_transport(exchange *self, const sv_s3_settings *settings) {
    CURL *handle = self->handle;
    bool is_post = strcmp(self->request->method, "POST") == 0;
    sv_curl.set(handle, CURLOPT_NOSIGNAL, 1L);
    sv_curl.set(handle, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    sv_curl.set(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    sv_curl.set(handle, CURLOPT_CONNECTTIMEOUT, CONNECT_LIMIT_S);
    sv_curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    sv_curl.set(handle, CURLOPT_LOW_SPEED_TIME, is_post ? POST_SILENCE_LIMIT_S : SILENCE_LIMIT_S);
    sv_curl.set(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    /* The usual way, an empty Expect header, is signed but not sent by libcurl 7.88. */
    sv_curl.set(handle, CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
    sv_curl.set(handle, CURLOPT_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
    sv_curl.set(handle, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
    sv_curl.set(handle, CURLOPT_ERRORBUFFER, self->outcome->cause);
    if (self->request->cancelled) {
        sv_curl.set(handle, CURLOPT_XFERINFOFUNCTION, check_cancelled);
        sv_curl.set(handle, CURLOPT_XFERINFODATA, self->request->cancelled);
        sv_curl.set(handle, CURLOPT_NOPROGRESS, 0L);
    }
    return sv_curl.set(handle, CURLOPT_USERAGENT, "stepvault/" STEPVAULT_VERSION) == CURLE_OK &&
           (!*settings->ca_bundle ||
            sv_curl.set(handle, CURLOPT_CAINFO, settings->ca_bundle) == CURLE_OK);
}

static bool set_method(exchange *self) {
    CURL *handle = self->handle;
    sv_s3_request *request = self->request;
    sv_curl.set(handle, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    if (strcmp(request->method, "PUT") == 0 || strcmp(request->method, "POST") == 0) {
        sv_curl.set(handle, CURLOPT_UPLOAD, 1L);
        sv_curl.set(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body.size);
        sv_curl.set(handle, CURLOPT_READFUNCTION, give_body);
        sv_curl.set(handle, CURLOPT_READDATA, self);
        sv_curl.set(handle, CURLOPT_SEEKFUNCTION, rewind_body);
        sv_curl.set(handle, CURLOPT_SEEKDATA, self);
    }
    sv_curl.set(handle, CURLOPT_WRITEFUNCTION, take_body);
    sv_curl.set(handle, CURLOPT_WRITEDATA, self);
    sv_curl.set(handle, CURLOPT_HEADERFUNCTION, take_header);
    sv_curl.set(handle, CURLOPT_HEADERDATA, &request->reply);
    sv_curl.set(handle, CURLOPT_FILETIME, 1L);
    return sv_curl.set(handle, CURLOPT_CUSTOMREQUEST, request->method) == CURLE_OK &&
           sv_curl.set(handle, CURLOPT_RANGE, request->range) == CURLE_OK;
}

static void read_reply(CURL *handle, sv_s3_reply *reply) {
    curl_off_t size = -1, modified_s = -1;
    sv_curl.get(handle, CURLINFO_RESPONSE_CODE, &reply->code);
    sv_curl.get(handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    sv_curl.get(handle, CURLINFO_FILETIME_T, &modified_s);
    reply->size = size;
    reply->modified_s = modified_s;
}

void sv_http_attempt(CURL *handle, const sv_s3_settings *settings, const sv_s3_identity *identity,
                     sv_s3_request *request, sv_http_outcome *outcome) {
    exchange self = {.handle = handle, .request = request, .outcome = outcome};
    request->reply = (sv_s3_reply){0};
    if (request->buffer) {
        request->buffer->size = 0;
        request->buffer->failed = false;
    }
    outcome->cause[0] = '\0';
    outcome->refusal_size = 0;
    bool ready = set_url(&self, settings, identity->region) && set_signature(&self, identity) &&
                 set_transport(&self, settings) && set_method(&self);
    CURLcode result = ready ? sv_curl.easy_perform(handle) : CURLE_OUT_OF_MEMORY;
    /* take_body cut the reply short, having seen enough. */
    if (result == CURLE_WRITE_ERROR)
        result = request->buffer && request->buffer->failed ? CURLE_OUT_OF_MEMORY : CURLE_OK;
    if (result == CURLE_OK)
        read_reply(handle, &request->reply);
    else if (!outcome->cause[0])
        snprintf(outcome->cause, sizeof outcome->cause, "%s", sv_curl.easy_strerror(result));
    outcome->result = result;
    sv_curl.easy_reset(handle);
    sv_curl.slist_free_all(self.headers);
}
