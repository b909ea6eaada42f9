/* Blocks: shards cut into boxes of at most SV_PIECE_BYTES. Saves and loads deal only in these. */
#ifndef SV_STORE_BLOCK_H
#define SV_STORE_BLOCK_H

#include <stepvault/state.h>

#include "format/chunk.h"

typedef struct sv_block {
    uint32_t tensor; /* an index that means something to the list's owner */
    uint32_t ndim;
    sv_dtype dtype;
    uint32_t bytes;
    const uint64_t *bounds;
    uint8_t *data;
    const int64_t *strides; /* in bytes; NULL if dense */
    sv_source_fn source;
    void *source_context;
    uint64_t source_offset;
    bool deferred, load_only;
} sv_block;

typedef SV_ARRAY(sv_block) sv_blocks;

/* Checks the shard's region and memory, and adds all its blocks or none. Its tensor is valid. */
sv_status sv_blocks_add(sv_blocks *blocks, sv_arena *arena, uint32_t tensor, const sv_shard *shard);

/* Gives the block's box, and how it is cut into chunks. */
sv_cut sv_block_cut(const sv_block *block, sv_box *box);
void sv_block_chunk(const sv_block *block, uint64_t index, sv_box *chunk);
/* The memory of a box inside the block. */
void sv_block_memory(const sv_block *block, const sv_box *inner, sv_strided *memory);
/* Points to a chunk's row-major bytes: where they are, if they are dense, and otherwise in `spare`,
 * which has room for them. */
sv_status sv_block_rows(const sv_block *block, const sv_box *chunk, uint8_t *spare,
                        const uint8_t **rows);

#endif
