/* Chunk ids: a SHA-256 tree of two levels. Chunks are hashed in batches, to fill the lanes. */
#ifndef SV_FORMAT_TREE_H
#define SV_FORMAT_TREE_H

#include "format/chunk.h"
#include "format/hash.h"

#define SV_BATCH_CHUNKS 1024
/* Of all the chunks in a batch, whether or not they are present. */
#define SV_BATCH_LEAVES 2048
#define SV_NODE_PREFIX_BYTES 5

typedef struct sv_tree_batch {
    size_t chunk_count, leaf_job_count, node_bytes;
    sv_hash_job leaf_jobs[SV_BATCH_LEAVES];
    sv_hash_job node_jobs[SV_BATCH_CHUNKS];
    sv_digest ids[SV_BATCH_CHUNKS];
    uint8_t nodes[SV_BATCH_CHUNKS * SV_NODE_PREFIX_BYTES + SV_BATCH_LEAVES * SV_DIGEST_BYTES];
} sv_tree_batch;

void sv_tree_begin(sv_tree_batch *batch);
/* `bytes` are the leaves `present`. The digests of the others are taken from `known`. */
void sv_tree_add(sv_tree_batch *batch, const uint8_t *bytes, uint32_t chunk_bytes,
                 sv_leaves present, const sv_digest *known);
/* Fills `ids`, in the order of adding. */
sv_status sv_tree_hash(sv_tree_batch *batch, sv_hasher *hasher);
const sv_digest *sv_tree_leaf_digests(const sv_tree_batch *batch, size_t chunk);

#endif
