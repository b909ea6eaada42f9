/* Codecs for one leaf of a chunk. Each leaf decodes on its own, so loads can skip the others. */
#ifndef SV_FORMAT_CODEC_H
#define SV_FORMAT_CODEC_H

#include "format/tiered/plan.h"

#define SV_LEAF_BYTES 32768
/* Decoding may read this far past the end of the stored bytes. */
#define SV_CODEC_READ_SLACK 256
/* Encoding may write this far past `size` bytes of output, as scratch. */
#define SV_CODEC_WRITE_SLACK 32768

/* The numbers are stored. docs/codecs.md gives the bytes of each. */
enum { SV_CODEC_RAW = 0, SV_CODEC_ZERO = 1, SV_CODEC_LZ4 = 2, SV_CODEC_TIERED = 3 };

/* Carries what was learned from one leaf to the next of a chunk. Start it as {.dtype = d}. */
typedef struct sv_encoder {
    sv_dtype dtype;
    uint32_t leaves_left; /* that may follow the last choice without a new look */
    uint8_t codec;        /* that was chosen */
    size_t stored_bytes;  /* what it made of its first leaf; for LZ4, the most that is worth it */
    sv_plan plan;
} sv_encoder;

/* Encodes 1 to SV_LEAF_BYTES bytes, a whole number of elements, with the codec that suits them.
 * Returns the stored size, at most `size`. Neither pointer need be aligned. */
size_t sv_leaf_encode(sv_encoder *encoder, const uint8_t *leaf, size_t size, uint8_t *out,
                      uint8_t *codec);

/* Writes exactly `size` bytes. Safe on any input. Any change to the stored bytes either returns
 * false or changes the output, so that the leaf's hash catches it. */
bool sv_leaf_decode(uint8_t codec, const uint8_t *stored, size_t stored_size, uint8_t *out,
                    size_t size);

#endif
