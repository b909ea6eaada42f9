/* The inner loops, once for each path. A path's file defines a few operations on its vectors and
 * includes loops.h, which builds the same algorithms from them. */
#ifndef SV_FORMAT_VECTOR_KERNELS_H
#define SV_FORMAT_VECTOR_KERNELS_H

#include <stepvault/checkpoint.h>

/* Symbols that share an offset. Arrays of symbols have this much room past their end. */
#define SV_GROUP_SYMBOLS 128
#define SV_MAX_TIER_BITS 4

typedef struct sv_tier {
    uint8_t bits;
    uint8_t palette[1 << SV_MAX_TIER_BITS]; /* the encoder's has no symbol twice */
} sv_tier;

/* The last code is the escape. */
static inline size_t sv_palette_size(unsigned bits) {
    return ((size_t)1 << bits) - 1;
}

static inline size_t sv_plane_bytes(size_t count) {
    return (count + 7) / 8;
}

/* docs/codecs.md explains the words. Each encoding step is followed by its inverse. */
typedef struct sv_kernels {
    void (*split)(const uint8_t *elements, size_t count, size_t width, unsigned rotation,
                  uint8_t *rest, uint8_t *symbols);
    void (*join)(uint8_t *elements, size_t count, size_t width, unsigned rotation,
                 const uint8_t *rest, const uint8_t *symbols);
    void (*take_plain)(uint8_t *symbols, size_t count, unsigned bits, uint8_t *planes);
    void (*restore_plain)(uint8_t *symbols, size_t count, unsigned bits, const uint8_t *planes);
    void (*take_offsets)(uint8_t *symbols, size_t count, uint8_t *offsets);
    void (*restore_offsets)(uint8_t *symbols, size_t count, const uint8_t *offsets);
    /* Leaves the symbols that escape at the start of `symbols`, and returns their number. */
    size_t (*encode_tier)(uint8_t *symbols, size_t count, const sv_tier *tier, uint8_t *planes);
    /* Starts with the escaped symbols in the last `escapes` places. False if that number is wrong.
     */
    bool (*decode_tier)(uint8_t *symbols, size_t count, const sv_tier *tier, const uint8_t *planes,
                        size_t escapes);
    /* Of a real dtype. Returns the bytes it took, which leaves less than a vector. */
    size_t (*measure)(sv_health *health, sv_dtype dtype, const uint8_t *data, size_t size);
    /* `to` and `size` are multiples of 64. The stores need a fence. */
    void (*stream)(uint8_t *to, const uint8_t *from, size_t size);
    void (*copy_cold)(uint8_t *to, const uint8_t *from, size_t size);
} sv_kernels;

extern const sv_kernels sv_portable_kernels, sv_neon_kernels, sv_avx2_kernels, sv_avx512_kernels;

const sv_kernels *sv_kernels_in_use(void);

/* For paths that lack compress and expand: byte shuffles that do them for each mask of 8 lanes. */
typedef struct sv_shuffles {
    uint8_t compress[256][8], expand[256][8], counts[256];
} sv_shuffles;

/* Filled by sv_kernels_in_use. */
extern sv_shuffles sv_shuffle_tables;

#endif
