#include "format/record.h"

#include <string.h>

/* Each leaf has one word: its codec in the top byte, its stored size below. */
enum { WORD_BYTES = 4, CODEC_SHIFT = 24 };

uint32_t sv_record_header_size(uint32_t chunk_bytes) {
    uint32_t count = sv_leaf_count(chunk_bytes);
    return count * (WORD_BYTES + (count > 1 ? SV_DIGEST_BYTES : 0));
}

uint32_t sv_record_size_bound(uint32_t chunk_bytes) {
    return sv_record_header_size(chunk_bytes) + chunk_bytes;
}

uint32_t sv_record_encode(sv_dtype dtype, const uint8_t *bytes, uint32_t chunk_bytes,
                          const sv_digest *leaf_digests, uint8_t *out) {
    size_t count = sv_leaf_count(chunk_bytes);
    uint32_t used = sv_record_header_size(chunk_bytes);
    if (count > 1)
        memcpy(out + count * WORD_BYTES, leaf_digests, count * SV_DIGEST_BYTES);
    sv_encoder encoder = {.dtype = dtype};
    for (size_t leaf = 0; leaf < count; leaf++) {
        uint8_t codec;
        uint32_t size =
            (uint32_t)sv_leaf_encode(&encoder, bytes + leaf * SV_LEAF_BYTES,
                                     sv_leaf_size(chunk_bytes, (uint32_t)leaf), out + used, &codec);
        uint32_t word = (uint32_t)codec << CODEC_SHIFT | size;
        memcpy(out + leaf * WORD_BYTES, &word, WORD_BYTES);
        used += size;
    }
    return used;
}

bool sv_record_parse(const uint8_t *header, uint32_t chunk_bytes, uint32_t record_bytes,
                     sv_record *record) {
    size_t count = sv_leaf_count(chunk_bytes);
    record->chunk_bytes = chunk_bytes;
    record->leaf_digests = count > 1 ? (const sv_digest *)(header + count * WORD_BYTES) : NULL;
    record->starts[0] = sv_record_header_size(chunk_bytes);
    for (size_t leaf = 0; leaf < count; leaf++) {
        uint32_t word;
        memcpy(&word, header + leaf * WORD_BYTES, WORD_BYTES);
        uint32_t size = word & ((1U << CODEC_SHIFT) - 1);
        if (size > sv_leaf_size(chunk_bytes, (uint32_t)leaf))
            return false;
        record->codecs[leaf] = (uint8_t)(word >> CODEC_SHIFT);
        record->starts[leaf + 1] = record->starts[leaf] + size;
    }
    return record->starts[count] == record_bytes;
}

bool sv_take_leaf_run(sv_leaves *leaves, sv_leaf_run *run) {
    if (*leaves == 0)
        return false;
    run->first = (uint32_t)__builtin_ctzll(*leaves);
    /* Adding the lowest bit carries through the run. */
    sv_leaves carried = *leaves + (UINT64_C(1) << run->first);
    run->end = carried ? (uint32_t)__builtin_ctzll(carried) : 64;
    *leaves &= carried;
    return true;
}

bool sv_record_decode(const sv_record *record, sv_leaf_run run, const uint8_t *stored,
                      uint8_t **out) {
    for (uint32_t leaf = run.first; leaf < run.end; leaf++) {
        uint32_t stored_size = record->starts[leaf + 1] - record->starts[leaf];
        uint32_t size = sv_leaf_size(record->chunk_bytes, leaf);
        if (!sv_leaf_decode(record->codecs[leaf], stored, stored_size, *out, size))
            return false;
        stored += stored_size;
        *out += size;
    }
    return true;
}
