/* A chunk as it lies in a pack: a header that locates and identifies each leaf, then the leaves. */
#ifndef SV_FORMAT_RECORD_H
#define SV_FORMAT_RECORD_H

#include "format/chunk.h"
#include "format/hash.h"

uint32_t sv_record_header_size(uint32_t chunk_bytes);
/* A chunk never grows by more than its header. */
uint32_t sv_record_size_bound(uint32_t chunk_bytes);

/* Returns the record's size. `out` needs the bound and SV_CODEC_WRITE_SLACK. */
uint32_t sv_record_encode(sv_dtype dtype, const uint8_t *bytes, uint32_t chunk_bytes,
                          const sv_digest *leaf_digests, uint8_t *out);

typedef struct sv_record {
    uint32_t chunk_bytes;
    const sv_digest *leaf_digests; /* inside the header; NULL for a chunk of one leaf */
    uint8_t codecs[64];
    uint32_t starts[65]; /* of each leaf in the record, and of the end */
} sv_record;

/* False if the header does not describe a record of `record_bytes`. */
bool sv_record_parse(const uint8_t *header, uint32_t chunk_bytes, uint32_t record_bytes,
                     sv_record *record);

/* Neighbouring leaves, which are one range of the record. */
typedef struct sv_leaf_run {
    uint32_t first, end;
} sv_leaf_run;

/* Takes the first run out of `*leaves`. False if none is left. */
bool sv_take_leaf_run(sv_leaves *leaves, sv_leaf_run *run);
/* Decodes a run whose stored bytes are at `stored`, and moves `*out` past it. */
bool sv_record_decode(const sv_record *record, sv_leaf_run run, const uint8_t *stored,
                      uint8_t **out);

#endif
