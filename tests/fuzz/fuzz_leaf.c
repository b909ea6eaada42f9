/* Decodes any bytes on every path, then encodes them as a leaf and decodes that. */
#include <stdlib.h>
#include <string.h>

#include "format/codec.h"
#include "format/cpu.h"

static void require(bool condition) {
    if (!condition)
        abort();
}

/* Buffers have exactly their promised size, so that the sanitizer sees any access past it. */
static uint8_t *decode(uint8_t codec, const uint8_t *stored, size_t stored_size, size_t size) {
    uint8_t *padded = calloc(1, stored_size + SV_CODEC_READ_SLACK), *out = malloc(size);
    require(padded && out);
    bool decoded =
        sv_leaf_decode(codec, memcpy(padded, stored, stored_size), stored_size, out, size);
    free(padded);
    if (decoded)
        return out;
    free(out);
    return NULL;
}

/* Returns what all paths agree on. */
static uint8_t *decode_on_every_path(uint8_t codec, const uint8_t *stored, size_t stored_size,
                                     size_t size) {
    sv_path_set_cap(SV_PATH_PORTABLE);
    uint8_t *expected = decode(codec, stored, stored_size, size);
    for (sv_path path = SV_PATH_PORTABLE + 1; path < SV_PATH_COUNT; path++) {
        if (!sv_path_set_cap(path))
            continue;
        uint8_t *got = decode(codec, stored, stored_size, size);
        require(expected ? got && memcmp(got, expected, size) == 0 : !got);
        free(got);
    }
    return expected;
}

/* Also damages one stored byte, which reaches deeper into the decoder than random input does. */
static void round_trip(sv_dtype dtype, const uint8_t *leaf, size_t size, size_t damaged_bit) {
    uint8_t codec, *stored = malloc(size + SV_CODEC_WRITE_SLACK);
    require(stored);
    size_t stored_size = sv_leaf_encode(&(sv_encoder){.dtype = dtype}, leaf, size, stored, &codec);
    uint8_t *got = decode_on_every_path(codec, stored, stored_size, size);
    require(stored_size <= size && got && memcmp(got, leaf, size) == 0);
    free(got);
    if (stored_size) {
        stored[damaged_bit / 8 % stored_size] ^= 1 << damaged_bit % 8;
        got = decode_on_every_path(codec, stored, stored_size, size);
        require(!got || memcmp(got, leaf, size) != 0);
        free(got);
    }
    free(stored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 3 || size - 3 > SV_LEAF_BYTES)
        return 0;
    size_t number = data[1] | (size_t)data[2] << 8, length = size - 3;
    free(decode_on_every_path(data[0] % 4, data + 3, length, number % SV_LEAF_BYTES + 1));
    sv_dtype dtype = data[0] / 4 % SV_DTYPE_COUNT;
    length -= length % sv_dtype_size(dtype);
    if (length)
        round_trip(dtype, data + 3, length, number);
    return 0;
}
