#include "store/s3/objects.h"

#include <stdio.h>
#include <string.h>

#include "store/s3/xml.h"

#define MAX_PAGE_BYTES (16 << 20)

static sv_s3_request put_request(const sv_object *object, const char *claim) {
    return (sv_s3_request){.action = "write",
                           .method = "PUT",
                           .name = object->name,
                           .body = object->bytes,
                           .claim = claim};
}

static sv_status compare_bytes(sv_s3_client *client, const sv_object *object, bool *same) {
    sv_buffer found = {0};
    sv_status status = sv_s3_get(client, object->name, object->bytes.size, &found);
    *same = status == SV_OK && found.size == object->bytes.size &&
            (found.size == 0 || memcmp(found.data, object->bytes.data, found.size) == 0);
    sv_buffer_free(&found);
    return status == SV_ERR_CORRUPT ? SV_OK : status;
}

/* When a reply is lost, the next attempt meets the first one's object. The mark tells it from a
 * rival's, even one with the same bytes. Where the server keeps no marks, the bytes must do. */
static sv_status claim(sv_s3_client *client, const sv_object *object) {
    char mark[SV_RANDOM_NAME_SIZE];
    SV_TRY(sv_random_name(mark));
    sv_s3_request request = put_request(object, mark);
    sv_failure failure = {0};
    sv_failure_keep(&failure, sv_s3_send(client, &request));
    if (failure.status == SV_OK)
        return SV_OK;
    sv_s3_reply found;
    sv_status status = sv_s3_examine(client, object->name, &found);
    bool is_ours = status == SV_OK && strcmp(found.claim, mark) == 0;
    if (status == SV_OK && !*found.claim)
        status = compare_bytes(client, object, &is_ours);
    if (is_ours)
        return SV_OK;
    if (status == SV_OK)
        return sv_s3_fail(client, "write", object->name, SV_ERR_EXISTS, "it exists already");
    if (failure.status == SV_ERR_EXISTS && status != SV_ERR_NOT_FOUND)
        return status;
    return sv_failure_raise(&failure);
}

typedef struct put_task {
    sv_task task;
    sv_s3_client *client;
    const sv_object *object;
    sv_mailbox *finished;
    sv_failure failure;
} put_task;

static void run_put(sv_task *task) {
    put_task *self = (put_task *)task;
    sv_s3_request request = put_request(self->object, NULL);
    sv_failure_keep(&self->failure, sv_s3_send(self->client, &request));
    sv_mailbox_post(self->finished, task);
}

static sv_status put_side_by_side(sv_s3_client *client, const sv_object *objects, size_t count) {
    put_task *tasks = calloc(count, sizeof *tasks);
    if (!tasks)
        return sv_fail_memory();
    sv_mailbox finished = SV_MAILBOX_INIT;
    for (size_t i = 0; i < count; i++) {
        tasks[i] = (put_task){{run_put, NULL}, client, &objects[i], .finished = &finished};
        sv_pool_run(&client->pool, &tasks[i].task);
    }
    sv_status status = SV_OK;
    for (size_t i = 0; i < count; i++) {
        const put_task *done = (put_task *)sv_mailbox_take(&finished);
        if (status == SV_OK)
            status = sv_failure_raise(&done->failure);
    }
    free(tasks);
    return status;
}

sv_status sv_s3_put(sv_s3_client *client, const sv_object *objects, size_t count,
                    sv_put_mode mode) {
    bool claims = mode == SV_PUT_CLAIM && count > 0;
    if (claims)
        SV_TRY(claim(client, objects));
    size_t width = claims ? 1 : SV_MAX_POOL_THREADS;
    for (size_t i = claims; i < count; i += width)
        SV_TRY(put_side_by_side(client, objects + i, SV_MIN(count - i, width)));
    return SV_OK;
}

sv_status sv_s3_get(sv_s3_client *client, const char *name, size_t limit, sv_buffer *out) {
    sv_s3_request request = {
        .action = "read", .method = "GET", .name = name, .buffer = out, .limit = limit};
    SV_TRY(sv_s3_send(client, &request));
    return request.reply.overflowed ? sv_limit_check(name, UINT64_MAX, limit) : SV_OK;
}

sv_status sv_s3_remove(sv_s3_client *client, const char *name) {
    sv_s3_request request = {.action = "remove", .method = "DELETE", .name = name};
    sv_status status = sv_s3_send(client, &request);
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}

sv_status sv_s3_check_claims(sv_s3_client *client) {
    char name[SV_RANDOM_NAME_SIZE + 5] = ".tmp-";
    SV_TRY(sv_random_name(name + 5));
    sv_s3_request request = put_request(&(sv_object){.name = name}, name + 5);
    /* The first is refused too if its reply was lost, which shows the same. */
    sv_status status = sv_s3_send(client, &request);
    bool written = status == SV_OK || status == SV_ERR_EXISTS;
    if (status == SV_OK)
        status = sv_s3_send(client, &request);
    if (status == SV_OK || request.reply.code == 501)
        status = sv_s3_fail(client, "write to", "", SV_ERR_INVALID,
                            "the server does not honour conditional writes (If-None-Match), so "
                            "commits could overwrite each other. Reading works. To write, upgrade "
                            "the server");
    sv_failure failure = {0};
    sv_failure_keep(&failure, status == SV_ERR_EXISTS ? SV_OK : status);
    if (written)
        sv_s3_remove(client, name); /* a writer need not have the right to delete */
    return sv_failure_raise(&failure);
}

typedef struct page {
    const char *prefix;
    sv_listing *listing;
    bool truncated;
    char token[SV_XML_TEXT_SIZE];
} page;

static sv_status visit_page(void *context, const char *path, const char *text) {
    page *self = context;
    if (strcmp(path, "IsTruncated") == 0)
        self->truncated = strcmp(text, "false") != 0;
    if (strcmp(path, "NextContinuationToken") == 0)
        strcpy(self->token, text);
    if (strcmp(path, "Contents/Key") != 0 && strcmp(path, "CommonPrefixes/Prefix") != 0)
        return SV_OK;
    size_t prefix_size = strlen(self->prefix);
    if (strncmp(text, self->prefix, prefix_size) != 0)
        return sv_fail(SV_ERR_IO, "the server listed \"%s\", which is elsewhere", text);
    /* Consoles mark a folder with an object of the folder's own name. */
    size_t size = strcspn(text + prefix_size, "/");
    return size > 0 ? sv_listing_add(self->listing, text + prefix_size, size) : SV_OK;
}

/* Replaces `token` with the next page's, which after the last page is empty. */
static sv_status list_page(sv_s3_client *client, const char *folder, const char *prefix,
                           char token[SV_XML_TEXT_SIZE], sv_buffer *body, sv_listing *listing) {
    sv_s3_request request = {.action = "list",
                             .method = "GET",
                             .name = folder,
                             .on_bucket = true,
                             .query = {{"continuation-token", *token ? token : NULL},
                                       {"delimiter", "/"},
                                       {"list-type", "2"},
                                       {"prefix", *prefix ? prefix : NULL}},
                             .buffer = body,
                             .limit = MAX_PAGE_BYTES};
    sv_status status = sv_s3_send(client, &request);
    if (status != SV_OK)
        return status == SV_ERR_NOT_FOUND ? SV_ERR_IO : status;
    page found = {.prefix = prefix, .listing = listing, .truncated = true};
    status = sv_xml_read(sv_buffer_view(body), "ListBucketResult", visit_page, &found);
    if (status == SV_OK && found.truncated && (!*found.token || strcmp(found.token, token) == 0))
        status = sv_fail(SV_ERR_IO, "the server cut the listing short, with no way to go on");
    if (status != SV_OK)
        sv_s3_explain(client, "list", folder);
    strcpy(token, found.truncated ? found.token : "");
    return status;
}

sv_status sv_s3_list(sv_s3_client *client, const char *folder, sv_listing *listing) {
    char prefix[2 * SV_S3_MAX_KEY_BYTES], token[SV_XML_TEXT_SIZE] = "";
    snprintf(prefix, sizeof prefix, "%s%s%s", client->settings.prefix, folder, *folder ? "/" : "");
    sv_buffer body = {0};
    sv_status status;
    do
        status = list_page(client, folder, prefix, token, &body, listing);
    while (status == SV_OK && *token);
    sv_buffer_free(&body);
    if (status == SV_OK)
        sv_listing_sort(listing);
    else
        sv_listing_free(listing);
    return status;
}
