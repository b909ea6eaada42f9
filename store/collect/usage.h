/* The files that one checkpoint needs. A collector reads them without a pin, so another collector
 * may remove the checkpoint meanwhile. */
#ifndef SV_STORE_COLLECT_USAGE_H
#define SV_STORE_COLLECT_USAGE_H

#include "store/relocate.h"

typedef struct sv_pack_use {
    sv_chunk_ref last; /* the chunk that lies furthest in */
    uint64_t bytes;
} sv_pack_use;

typedef struct sv_usage {
    enum { SV_USAGE_UNREAD, SV_USAGE_READ, SV_USAGE_GONE } state;
    size_t nonfinite_tensor_count; /* of its weights, masters and moments */
    sv_digest root;
    SV_ARRAY(sv_digest) parts;
    SV_ARRAY(sv_pack_use) packs;
} sv_usage;

/* Reads it, unless it has been. A checkpoint that was removed and cannot be read becomes GONE. */
sv_status sv_usage_read(sv_store *store, const sv_entry *commit, sv_usage *usage);
/* As sv_chunks_add. SV_ERR_NOT_FOUND if the checkpoint is gone. */
sv_status sv_usage_add_chunks(sv_store *store, const sv_entry *commit, sv_part *chunks);
void sv_usage_free(sv_usage *usage);

#endif
