#include "format/map.h"

#include <string.h>

#include "format/box.h"

#define MAP_MAGIC "SVLTMOVE"

static sv_moved_range last_range(const sv_map *map) {
    return map->ranges.count ? map->ranges.items[map->ranges.count - 1] : (sv_moved_range){0};
}

uint64_t sv_map_size(const sv_map *map) {
    return last_range(map).new_offset + last_range(map).size;
}

sv_status sv_map_add(sv_map *map, uint64_t offset, uint64_t size) {
    uint64_t end = last_range(map).offset + last_range(map).size;
    if (size == 0 || offset < end || offset > SV_MAX_TENSOR_BYTES)
        return sv_fail(SV_ERR_CORRUPT, "the ranges of a pack overlap or are out of bounds");
    if (map->ranges.count > 0 && offset == end) {
        map->ranges.items[map->ranges.count - 1].size += size;
        return SV_OK;
    }
    return SV_PUSH(&map->ranges, (sv_moved_range){offset, size, sv_map_size(map)});
}

static int compare_to_range(const void *key, const void *item) {
    uint64_t offset = *(const uint64_t *)key;
    const sv_moved_range *range = item;
    return offset < range->offset ? -1 : offset - range->offset >= range->size;
}

bool sv_map_find(const sv_map *map, const sv_chunk_ref *chunk, uint64_t *new_offset) {
    if (map->ranges.count == 0)
        return false;
    const sv_moved_range *range = bsearch(&chunk->offset, map->ranges.items, map->ranges.count,
                                          sizeof *range, compare_to_range);
    if (!range || chunk->offset + chunk->record_bytes > range->offset + range->size)
        return false;
    *new_offset = range->new_offset + (chunk->offset - range->offset);
    return true;
}

sv_status sv_map_encode(const sv_map *map, sv_buffer *out) {
    sv_put_preamble(out, MAP_MAGIC, &map->holder);
    sv_buffer_append(out, &map->pack, sizeof map->pack);
    sv_put_uint(out, map->ranges.count);
    for (size_t i = 0; i < map->ranges.count; i++) {
        sv_put_uint(out, map->ranges.items[i].offset);
        sv_put_uint(out, map->ranges.items[i].size);
    }
    return sv_append_hash(out);
}

sv_status sv_map_decode(sv_view bytes, sv_map *map) {
    map->ranges.count = 0;
    SV_TRY(sv_strip_hash(&bytes));
    sv_cursor in = sv_cursor_over(bytes);
    SV_TRY(sv_take_preamble(&in, MAP_MAGIC));
    /* The preamble's random bytes are the holder's name. */
    if (!in.failed)
        memcpy(&map->holder, in.at - sizeof map->holder, sizeof map->holder);
    sv_take_bytes(&in, &map->pack, sizeof map->pack);
    for (size_t left = sv_take_count(&in, 2); left > 0 && !in.failed; left--) {
        uint64_t offset = sv_take_uint(&in, SV_MAX_TENSOR_BYTES);
        SV_TRY(sv_map_add(map, offset, sv_take_uint(&in, SV_MAX_TENSOR_BYTES)));
    }
    return sv_cursor_done(&in) ? SV_OK : sv_fail(SV_ERR_CORRUPT, "malformed map");
}
