/* Blocks: shards cut into boxes of at most SV_PIECE_BYTES. Saves and loads deal only in these. */
#ifndef SV_STORE_BLOCK_H
#define SV_STORE_BLOCK_H

#include <stepvault/state.h>

#include "format/chunk.h"
#include "store/device/transfer.h"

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
    const sv_device *device; /* NULL for the host's memory */
    sv_cuda_stream stream;
    sv_marker *arrival; /* if set, `data` is the host's copy of device memory, valid from then on */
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
/* Has `fill` write a box inside the block. On a device, it is there after sv_blocks_wait_filled. */
sv_status sv_block_fill(const sv_block *block, const sv_box *inner, sv_fill_fn fill,
                        const void *context);

/* Waits for the work that is on the streams of device blocks. */
sv_status sv_blocks_wait_ready(const sv_blocks *blocks);
/* Returns `status` if that is a failure. */
sv_status sv_blocks_wait_filled(const sv_blocks *blocks, sv_status status);

#endif
