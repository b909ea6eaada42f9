/* One rank's part of a manifest: the chunks that it saved, and where they are. */
#ifndef SV_FORMAT_PART_H
#define SV_FORMAT_PART_H

#include "format/hash.h"
#include "format/wire.h"

#define SV_MAX_MANIFEST_BYTES (UINT64_C(4) << 30)

/* Random bytes: a pack's name, or what keeps a manifest's name from being used twice. */
typedef struct sv_nonce {
    uint8_t bytes[16];
} sv_nonce;

/* Has no padding, so it can be a key. */
typedef struct sv_chunk_ref {
    sv_digest id;
    sv_nonce pack;
    uint64_t offset;
    uint32_t record_bytes;
    uint32_t chunk_bytes;
} sv_chunk_ref;

typedef SV_ARRAY(sv_chunk_ref) sv_part;

/* The start of both kinds of manifest file. `magic` has 8 characters. */
void sv_put_preamble(sv_buffer *out, const char *magic, const sv_nonce *nonce);
sv_status sv_take_preamble(sv_cursor *in, const char *magic);
sv_status sv_fail_newer_format(uint64_t version);
/* A file that is not named by its hash ends with it. */
sv_status sv_append_hash(sv_buffer *out);
sv_status sv_strip_hash(sv_view *bytes);

sv_status sv_part_encode(const sv_part *part, const sv_nonce *nonce, sv_buffer *out);
/* The caller frees `part->items`, also after a failure. */
sv_status sv_part_decode(sv_view bytes, sv_part *part);

#endif
