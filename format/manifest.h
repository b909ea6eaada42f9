/* The root manifest: a checkpoint's tensors, their pieces, and its small state. */
#ifndef SV_FORMAT_MANIFEST_H
#define SV_FORMAT_MANIFEST_H

#include <stepvault/checkpoint.h>

#include "format/chunk.h"
#include "format/part.h"

/* A stored box of a tensor, of 1 to SV_PIECE_BYTES bytes. */
typedef struct sv_piece {
    const uint64_t *bounds;
    const uint32_t *holders; /* ascending; as in sv_piece_info */
    uint32_t holder_count;
    uint32_t part;
    uint64_t first_chunk; /* in that part; the piece's other chunks follow it */
    bool alternate;
    bool zeros; /* all its bytes are 0, and it has no chunks */
} sv_piece;

/* The public API hands out the address of `info`. */
typedef struct sv_stored_tensor {
    sv_tensor_info info;
    sv_piece *pieces;
} sv_stored_tensor;

/* The arrays are its own. What their items point to is in `arena`, or borrowed. */
typedef struct sv_manifest {
    int64_t step;
    sv_digest parent;    /* zeros if there is none */
    uint64_t generation; /* one more than its parent's, if that could be read; else 0 */
    uint32_t ranks;
    SV_ARRAY(sv_metric) metrics;
    SV_ARRAY(sv_value_info) values;
    SV_ARRAY(sv_digest) parts;
    SV_ARRAY(sv_stored_tensor) tensors;
    sv_arena arena;
} sv_manifest;

sv_status sv_manifest_encode(const sv_manifest *manifest, const sv_nonce *nonce, sv_buffer *out);
/* Checks every field, but not that pieces cover their tensors. Free it also after a failure. */
sv_status sv_manifest_decode(sv_view bytes, sv_manifest *manifest);
/* Checks that each tensor's pieces cover it exactly, and that each names a part. */
sv_status sv_manifest_check(const sv_manifest *manifest);
void sv_manifest_free(sv_manifest *manifest);
/* The generation of a child of this encoded root; 0 if it is empty. */
uint64_t sv_manifest_next_generation(sv_view parent);

void sv_put_health(sv_buffer *out, const sv_health *health);
sv_health sv_take_health(sv_cursor *in);

#endif
