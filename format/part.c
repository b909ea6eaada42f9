#include "format/part.h"

#include <inttypes.h>
#include <string.h>

#include "format/record.h"
#include "format/table.h"

#define PART_MAGIC "SVLTPART"
enum { MAGIC_BYTES = 8 };

void sv_put_preamble(sv_buffer *out, const char *magic, const sv_nonce *nonce) {
    sv_buffer_append(out, magic, MAGIC_BYTES);
    sv_put_uint(out, SV_FORMAT_VERSION);
    sv_buffer_append(out, nonce, sizeof *nonce);
}

sv_status sv_fail_newer_format(uint64_t version) {
    return sv_fail(SV_ERR_VERSION,
                   "written in format version %" PRIu64
                   ", and this Stepvault reads up to version %d. Upgrade Stepvault.",
                   version, SV_FORMAT_VERSION);
}

sv_status sv_append_hash(sv_buffer *out) {
    SV_TRY(sv_buffer_status(out));
    sv_digest hash;
    SV_TRY(sv_sha256(out->data, out->size, &hash));
    sv_buffer_append(out, &hash, sizeof hash);
    return sv_buffer_status(out);
}

sv_status sv_strip_hash(sv_view *bytes) {
    sv_digest hash;
    if (bytes->size < sizeof hash)
        return sv_fail(SV_ERR_CORRUPT, "it is cut short");
    bytes->size -= sizeof hash;
    SV_TRY(sv_sha256(bytes->data, bytes->size, &hash));
    if (memcmp(bytes->data + bytes->size, &hash, sizeof hash) != 0)
        return sv_fail(SV_ERR_CORRUPT, "hash mismatch");
    return SV_OK;
}

sv_status sv_take_preamble(sv_cursor *in, const char *magic) {
    char found[MAGIC_BYTES];
    sv_nonce nonce;
    sv_take_bytes(in, found, sizeof found);
    uint64_t version = sv_take_uint(in, UINT64_MAX);
    if (memcmp(found, magic, sizeof found) != 0 || version == 0)
        return sv_fail(SV_ERR_CORRUPT, "not a manifest file");
    if (version > SV_FORMAT_VERSION)
        return sv_fail_newer_format(version);
    sv_take_bytes(in, &nonce, sizeof nonce);
    return SV_OK;
}

sv_status sv_part_encode(const sv_part *part, const sv_nonce *nonce, sv_buffer *out) {
    sv_table packs = {0};
    sv_status status = SV_OK;
    sv_put_preamble(out, PART_MAGIC, nonce);
    sv_put_uint(out, part->count);
    for (size_t i = 0; i < part->count && status == SV_OK; i++) {
        const sv_chunk_ref *chunk = &part->items[i];
        size_t known = packs.count;
        size_t pack;
        status = sv_table_add(&packs, (sv_key){&chunk->pack, sizeof chunk->pack, 0}, known, &pack);
        sv_buffer_append(out, &chunk->id, sizeof chunk->id);
        sv_put_uint(out, pack);
        if (pack == known)
            sv_buffer_append(out, &chunk->pack, sizeof chunk->pack);
        sv_put_uint(out, chunk->offset);
        sv_put_uint(out, chunk->record_bytes);
        sv_put_uint(out, chunk->chunk_bytes);
    }
    sv_table_free(&packs);
    return status == SV_OK ? sv_buffer_status(out) : status;
}

sv_status sv_part_decode(sv_view bytes, sv_part *part) {
    sv_cursor in = sv_cursor_over(bytes);
    SV_TRY(sv_take_preamble(&in, PART_MAGIC));
    size_t count = sv_take_count(&in, SV_DIGEST_BYTES + 4);
    SV_TRY(SV_RESERVE(part, count));
    SV_ARRAY(sv_nonce) packs = {0};
    sv_status status = SV_OK;
    while (part->count < count && !in.failed && status == SV_OK) {
        sv_chunk_ref *chunk = &part->items[part->count++];
        sv_take_bytes(&in, &chunk->id, sizeof chunk->id);
        size_t pack = sv_take_uint(&in, packs.count);
        if (pack < packs.count) {
            chunk->pack = packs.items[pack];
        } else {
            sv_take_bytes(&in, &chunk->pack, sizeof chunk->pack);
            status = SV_PUSH(&packs, chunk->pack);
        }
        chunk->offset = sv_take_uint(&in, SV_MAX_TENSOR_BYTES);
        chunk->record_bytes = (uint32_t)sv_take_uint(&in, UINT32_MAX);
        chunk->chunk_bytes = (uint32_t)sv_take_uint(&in, SV_CHUNK_BYTES);
        in.failed |= chunk->chunk_bytes == 0 ||
                     chunk->record_bytes < sv_record_header_size(chunk->chunk_bytes) ||
                     chunk->record_bytes > sv_record_size_bound(chunk->chunk_bytes);
    }
    free(packs.items);
    if (status == SV_OK && !sv_cursor_done(&in))
        return sv_fail(SV_ERR_CORRUPT, "malformed manifest part");
    return status;
}
