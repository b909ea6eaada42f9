/* A map: where some ranges of a pack lie now, in one other pack. */
#ifndef SV_FORMAT_MAP_H
#define SV_FORMAT_MAP_H

#include "format/part.h"

#define SV_MAX_MAP_BYTES (UINT64_C(1) << 30)

typedef struct sv_moved_range {
    uint64_t offset, size;
    uint64_t new_offset; /* the ranges follow each other in the holder, from 0 */
} sv_moved_range;

/* The owner frees `ranges.items`. */
typedef struct sv_map {
    sv_nonce pack, holder;
    SV_ARRAY(sv_moved_range) ranges; /* ascending */
} sv_map;

/* Adds a range that lies after all the others. */
sv_status sv_map_add(sv_map *map, uint64_t offset, uint64_t size);
/* The size of the holder. */
uint64_t sv_map_size(const sv_map *map);
bool sv_map_find(const sv_map *map, const sv_chunk_ref *chunk, uint64_t *new_offset);

/* `out` is empty. */
sv_status sv_map_encode(const sv_map *map, sv_buffer *out);
/* Replaces what `map` held. */
sv_status sv_map_decode(sv_view bytes, sv_map *map);

#endif
