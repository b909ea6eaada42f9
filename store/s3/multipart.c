#include "store/s3/multipart.h"

#include <stdio.h>
#include <string.h>

#define MAX_REPLY_BYTES (1 << 20)

/* Sends a POST, and takes the text at `path` from its reply. */
static sv_status post(sv_multipart *upload, sv_s3_parameter parameter, sv_view body,
                      const char *root, const char *path, char out[SV_XML_TEXT_SIZE]) {
    sv_buffer reply = {0};
    sv_s3_request request = {.action = "upload",
                             .method = "POST",
                             .name = upload->name,
                             .query = {parameter},
                             .body = body,
                             .buffer = &reply,
                             .limit = MAX_REPLY_BYTES};
    sv_status status = sv_s3_send(upload->client, &request);
    if (status == SV_OK && (sv_xml_find(sv_buffer_view(&reply), root, path, out) != SV_OK || !*out))
        status = sv_s3_fail(upload->client, "upload", upload->name, SV_ERR_IO,
                            "the reply is not S3's %s", root);
    sv_buffer_free(&reply);
    return status;
}

sv_status sv_multipart_begin(sv_multipart *upload) {
    return post(upload, (sv_s3_parameter){"uploads", ""}, (sv_view){0},
                "InitiateMultipartUploadResult", "UploadId", upload->id);
}

sv_status sv_multipart_send(sv_multipart *upload, size_t index, sv_view bytes, sv_etag *etag) {
    char number[24];
    snprintf(number, sizeof number, "%zu", index + 1);
    sv_s3_request request = {.action = "upload",
                             .method = "PUT",
                             .name = upload->name,
                             .query = {{"partNumber", number}, {"uploadId", upload->id}},
                             .body = bytes,
                             .unsigned_body = true,
                             .cancelled = &upload->cancelled};
    SV_TRY(sv_s3_send(upload->client, &request));
    if (!*request.reply.etag)
        return sv_s3_fail(upload->client, "upload", upload->name, SV_ERR_IO,
                          "the reply to part %s has no ETag", number);
    memcpy(etag->text, request.reply.etag, sizeof etag->text);
    return SV_OK;
}

static void append(sv_buffer *out, const char *text) {
    sv_buffer_append(out, text, strlen(text));
}

static void list_parts(const sv_etag *etags, size_t count, sv_buffer *out) {
    append(out, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (size_t i = 0; i < count; i++) {
        char opening[80];
        snprintf(opening, sizeof opening, "<Part><PartNumber>%zu</PartNumber><ETag>", i + 1);
        append(out, opening);
        sv_xml_append_text(out, etags[i].text);
        append(out, "</ETag></Part>");
    }
    append(out, "</CompleteMultipartUpload>");
}

sv_status sv_multipart_complete(sv_multipart *upload, const sv_etag *etags, size_t count,
                                uint64_t size) {
    sv_buffer body = {0};
    list_parts(etags, count, &body);
    char etag[SV_XML_TEXT_SIZE];
    sv_failure failure = {0};
    sv_failure_keep(&failure, sv_buffer_status(&body));
    if (failure.status == SV_OK)
        sv_failure_keep(&failure,
                        post(upload, (sv_s3_parameter){"uploadId", upload->id},
                             sv_buffer_view(&body), "CompleteMultipartUploadResult", "ETag", etag));
    sv_buffer_free(&body);
    /* After a lost reply the upload is gone, and the object there. Nobody else has its name. */
    sv_s3_reply found;
    if (failure.status != SV_OK && (sv_s3_examine(upload->client, upload->name, &found) != SV_OK ||
                                    (uint64_t)found.size != size))
        return sv_failure_raise(&failure);
    upload->id[0] = '\0';
    return SV_OK;
}

sv_status sv_multipart_abort(sv_multipart *upload) {
    sv_s3_request request = {.action = "abort the upload of",
                             .method = "DELETE",
                             .name = upload->name,
                             .query = {{"uploadId", upload->id}}};
    return *upload->id ? sv_s3_send(upload->client, &request) : SV_OK;
}
