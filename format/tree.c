#include "format/tree.h"

#include <string.h>

enum { NODE_TAG = 1 };

void sv_tree_begin(sv_tree_batch *batch) {
    batch->chunk_count = batch->leaf_job_count = batch->node_bytes = 0;
}

void sv_tree_add(sv_tree_batch *batch, const uint8_t *bytes, uint32_t chunk_bytes,
                 sv_leaves present, const sv_digest *known) {
    uint32_t leaf_count = sv_leaf_count(chunk_bytes);
    uint8_t *node = batch->nodes + batch->node_bytes;
    sv_digest *digests = (sv_digest *)(node + SV_NODE_PREFIX_BYTES);
    node[0] = NODE_TAG;
    memcpy(node + 1, &chunk_bytes, sizeof chunk_bytes);
    for (uint32_t leaf = 0; leaf < leaf_count; leaf++) {
        if (present >> leaf & 1) {
            uint32_t size = sv_leaf_size(chunk_bytes, leaf);
            batch->leaf_jobs[batch->leaf_job_count++] = (sv_hash_job){bytes, size, &digests[leaf]};
            bytes += size;
        } else {
            digests[leaf] = known[leaf];
        }
    }
    uint32_t size = SV_NODE_PREFIX_BYTES + leaf_count * SV_DIGEST_BYTES;
    batch->node_jobs[batch->chunk_count] =
        (sv_hash_job){node, size, &batch->ids[batch->chunk_count]};
    batch->chunk_count++;
    batch->node_bytes += size;
}

sv_status sv_tree_hash(sv_tree_batch *batch, sv_hasher *hasher) {
    SV_TRY(sv_hash_many(hasher, batch->leaf_jobs, batch->leaf_job_count));
    return sv_hash_many(hasher, batch->node_jobs, batch->chunk_count);
}

const sv_digest *sv_tree_leaf_digests(const sv_tree_batch *batch, size_t chunk) {
    return (const sv_digest *)(batch->node_jobs[chunk].data + SV_NODE_PREFIX_BYTES);
}
