/* The order of a chunk's bytes. A chunk is a box, laid out as up to eight column strips, so that a
 * load of some columns or of some rows needs only some of its leaves. */
#ifndef SV_FORMAT_CHUNK_H
#define SV_FORMAT_CHUNK_H

#include "format/codec.h"
#include "format/strided.h"

#define SV_PIECE_BYTES (UINT64_C(128) << 20)
#define SV_CHUNK_BYTES (UINT64_C(2) << 20)

/* Bit i stands for leaf i of a chunk. */
typedef uint64_t sv_leaves;
_Static_assert(SV_CHUNK_BYTES / SV_LEAF_BYTES == 64, "a chunk's leaves fit one mask");

uint32_t sv_leaf_count(uint32_t chunk_bytes);
uint32_t sv_leaf_size(uint32_t chunk_bytes, uint32_t leaf);
sv_leaves sv_all_leaves(uint32_t chunk_bytes);
/* The size of the chosen leaves together. */
uint32_t sv_leaves_size(uint32_t chunk_bytes, sv_leaves leaves);

/* Puts a chunk's row-major bytes in strip order. */
void sv_chunk_gather(const sv_box *chunk, size_t element_bytes, const uint8_t *rows, uint8_t *out);
/* The leaves that hold `wanted`, which lies inside the chunk. */
sv_leaves sv_chunk_leaves_for(const sv_box *chunk, size_t element_bytes, const sv_box *wanted);
/* Copies `wanted` to its memory. `bytes` are the leaves `present`, one after another. */
void sv_chunk_scatter(const sv_box *chunk, size_t element_bytes, const uint8_t *bytes,
                      sv_leaves present, const sv_box *wanted, const sv_strided *to);

#endif
