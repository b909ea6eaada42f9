#include "format/codec.h"

#include <lz4.h>
#include <string.h>
#include <xxhash.h>

enum { RAW, ZERO, LZ4 };
#define CHECK_BYTES 4

size_t sv_leaf_encode(sv_encoder *encoder, const uint8_t *leaf, size_t size, uint8_t *out,
                      uint8_t *codec) {
    (void)encoder;
    if (leaf[0] == 0 && memcmp(leaf, leaf + 1, size - 1) == 0) {
        *codec = ZERO;
        return 0;
    }
    int block = size < 64 ? 0
                          : LZ4_compress_default((const char *)leaf, (char *)out, (int)size,
                                                 (int)(size - size / 8));
    if (block > 0) {
        uint32_t check = XXH32(out, (size_t)block, 0);
        memcpy(out + block, &check, CHECK_BYTES);
        *codec = LZ4;
        return (size_t)block + CHECK_BYTES;
    }
    memcpy(out, leaf, size);
    *codec = RAW;
    return size;
}

bool sv_leaf_decode(uint8_t codec, const uint8_t *stored, size_t stored_size, uint8_t *out,
                    size_t size) {
    if (codec == RAW && stored_size == size) {
        memcpy(out, stored, size);
        return true;
    }
    if (codec == ZERO && stored_size == 0) {
        memset(out, 0, size);
        return true;
    }
    if (codec != LZ4 || stored_size <= CHECK_BYTES || stored_size >= size)
        return false;
    size_t block = stored_size - CHECK_BYTES;
    uint32_t check = XXH32(stored, block, 0);
    return memcmp(stored + block, &check, CHECK_BYTES) == 0 &&
           LZ4_decompress_safe((const char *)stored, (char *)out, (int)block, (int)size) ==
               (int)size;
}
