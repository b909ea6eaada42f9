#include "format/codec.h"

#include <lz4.h>
#include <xxhash.h>

#include "format/floats.h"
#include "format/memory.h"
#include "format/tiered/coder.h"

#define LZ4_CHECK_BYTES 4
#define LZ4_MIN_BYTES 64
/* Floats repeat in long runs or not at all, so LZ4 may look for matches at wide steps. */
#define LZ4_FLOAT_STRIDE 16

/* How many leaves follow a choice before a new look. Only a tiered leaf shows when it changed. */
#define TIERED_RUN 31
#define SHORT_RUN 7
/* Changes in stored size that bring a new look at the next leaf, or at this one. */
#define SMALL_DRIFT_BYTES 400
#define LARGE_DRIFT_BYTES 1600

#define PROBE_WINDOWS 16
#define WINDOW_WORDS 8
/* Not a power of two, which would always land on the same rows and columns. */
#define WHOLE_LEAF_STEP (SV_LEAF_BYTES / PROBE_WINDOWS - 136)

/* What a few short windows of a leaf look like. */
typedef struct probe {
    bool repetitive, many_zeros;
} probe;

static unsigned count_zero_bytes(uint64_t word) {
    const uint64_t low7 = 0x7f7f7f7f7f7f7f7f;
    uint64_t zeros = ~(((word & low7) + low7) | word | low7) >> 7;
    return (unsigned)(zeros * 0x0101010101010101 >> 56);
}

static probe probe_leaf(const uint8_t *leaf, size_t size) {
    uint64_t window[WINDOW_WORDS], seen[256] = {0};
    size_t step = SV_MAX(size * WHOLE_LEAF_STEP / SV_LEAF_BYTES / 8 * 8, WHOLE_LEAF_STEP / 16 * 8);
    size_t words = 0, repeats = 0, zero_bytes = 0;
    for (size_t at = 0; at + sizeof window <= size; at += step, words += WINDOW_WORDS) {
        memcpy(window, leaf + at, sizeof window);
        uint64_t any = 0;
        for (size_t i = 0; i < WINDOW_WORDS; i++) {
            uint64_t *slot = &seen[window[i] * 0x9e3779b97f4a7c15 >> 56];
            /* Scattered zeros make LZ4 slow, so only whole windows of them count. */
            repeats += *slot == window[i] && window[i];
            *slot = window[i];
            any |= window[i];
            zero_bytes += count_zero_bytes(window[i]);
        }
        repeats += any ? 0 : WINDOW_WORDS;
    }
    return (probe){.repetitive = repeats * 4 > words, .many_zeros = zero_bytes > words * 2};
}

/* Returns 0 unless the leaf fits in `limit` bytes. */
static size_t encode_lz4(sv_dtype dtype, const uint8_t *leaf, size_t size, uint8_t *out,
                         size_t limit) {
    if (size < LZ4_MIN_BYTES || limit <= LZ4_CHECK_BYTES)
        return 0;
    int block = LZ4_compress_fast((const char *)leaf, (char *)out, (int)size,
                                  (int)(limit - LZ4_CHECK_BYTES),
                                  sv_is_float(dtype) ? LZ4_FLOAT_STRIDE : 1);
    if (block <= 0)
        return 0;
    uint32_t check = XXH32(out, (size_t)block, 0);
    memcpy(out + block, &check, LZ4_CHECK_BYTES);
    return (size_t)block + LZ4_CHECK_BYTES;
}

static bool decode_lz4(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t size) {
    if (stored_size <= LZ4_CHECK_BYTES)
        return false;
    size_t block = stored_size - LZ4_CHECK_BYTES;
    uint32_t check = XXH32(stored, block, 0);
    return memcmp(stored + block, &check, LZ4_CHECK_BYTES) == 0 &&
           LZ4_decompress_safe((const char *)stored, (char *)out, (int)block, (int)size) ==
               (int)size;
}

/* Returns the size expected of the best tiered plan, or `size` if none is worth its time. */
static size_t plan_tiers(sv_encoder *encoder, probe look, const uint8_t *leaf, size_t size,
                         uint8_t *scratch) {
    size_t expected = sv_plan_make(&encoder->plan, encoder->dtype, leaf, size, scratch);
    if (look.many_zeros && sv_is_float(encoder->dtype)) {
        sv_plan bytewise;
        size_t bytewise_size = sv_plan_make(&bytewise, SV_U8, leaf, size, scratch);
        if (bytewise_size < expected) {
            encoder->plan = bytewise;
            expected = bytewise_size;
        }
    }
    return expected < size - size / 32 ? expected : size;
}

static size_t choose(sv_encoder *encoder, uint8_t codec, size_t stored_bytes, uint32_t run) {
    encoder->codec = codec;
    encoder->stored_bytes = stored_bytes;
    encoder->leaves_left = run;
    return stored_bytes;
}

/* Returns `size` for a leaf to store raw, as encode_as_before does. */
static size_t encode_afresh(sv_encoder *encoder, const uint8_t *leaf, size_t size, uint8_t *out) {
    if (size < LZ4_MIN_BYTES)
        return choose(encoder, SV_CODEC_RAW, size, 0);
    bool whole = size == SV_LEAF_BYTES;
    probe look = probe_leaf(leaf, size);
    size_t expected = plan_tiers(encoder, look, leaf, size, out);
    /* LZ4 is several times slower, so it must save a good deal more. */
    size_t limit = expected - expected / 4, stored = 0;
    if (look.repetitive || !sv_is_float(encoder->dtype))
        stored = encode_lz4(encoder->dtype, leaf, size, out, limit);
    if (stored) {
        choose(encoder, SV_CODEC_LZ4, limit, whole ? SHORT_RUN : 0);
        return stored;
    }
    stored = expected < size ? sv_tiered_encode(&encoder->plan, leaf, size, out) : size;
    if (stored == size)
        return choose(encoder, SV_CODEC_RAW, size, whole ? SHORT_RUN : 0);
    return choose(encoder, SV_CODEC_TIERED, stored, whole ? TIERED_RUN : 0);
}

/* Coding exponents barely shrinks zeros, so their arrival would not show in the stored size. */
static bool has_zero_words(const uint8_t *leaf) {
    size_t zeros = 0;
    for (size_t i = 0; i < PROBE_WINDOWS; i++) {
        uint64_t word;
        memcpy(&word, leaf + i * WHOLE_LEAF_STEP, sizeof word);
        zeros += word == 0;
    }
    return zeros >= PROBE_WINDOWS / 4;
}

/* Returns 0 if the last choice no longer suits. */
static size_t encode_as_before(sv_encoder *encoder, const uint8_t *leaf, size_t size,
                               uint8_t *out) {
    if (!encoder->leaves_left || size < SV_LEAF_BYTES)
        return 0;
    encoder->leaves_left--;
    if (encoder->codec == SV_CODEC_LZ4)
        return encode_lz4(encoder->dtype, leaf, size, out, encoder->stored_bytes);
    if ((encoder->codec == SV_CODEC_RAW || encoder->plan.width > 1) && has_zero_words(leaf))
        return 0;
    if (encoder->codec == SV_CODEC_RAW)
        return size;
    size_t stored = sv_tiered_encode(&encoder->plan, leaf, size, out);
    size_t drift = SV_MAX(stored, encoder->stored_bytes) - SV_MIN(stored, encoder->stored_bytes);
    if (drift > SMALL_DRIFT_BYTES)
        encoder->leaves_left = 0;
    return drift > LARGE_DRIFT_BYTES ? 0 : stored;
}

size_t sv_leaf_encode(sv_encoder *encoder, const uint8_t *leaf, size_t size, uint8_t *out,
                      uint8_t *codec) {
    if (leaf[0] == 0 && memcmp(leaf, leaf + 1, size - 1) == 0) {
        *codec = SV_CODEC_ZERO;
        return 0;
    }
    size_t stored = encode_as_before(encoder, leaf, size, out);
    if (!stored)
        stored = encode_afresh(encoder, leaf, size, out);
    *codec = stored == size ? SV_CODEC_RAW : encoder->codec;
    if (stored == size)
        memcpy(out, leaf, size);
    return stored;
}

bool sv_leaf_decode(uint8_t codec, const uint8_t *stored, size_t stored_size, uint8_t *out,
                    size_t size) {
    if (size == 0 || size > SV_LEAF_BYTES)
        return false;
    if (codec == SV_CODEC_RAW && stored_size == size) {
        memcpy(out, stored, size);
        return true;
    }
    if (codec == SV_CODEC_ZERO && stored_size == 0) {
        memset(out, 0, size);
        return true;
    }
    if (stored_size >= size)
        return false;
    if (codec == SV_CODEC_LZ4)
        return decode_lz4(stored, stored_size, out, size);
    return codec == SV_CODEC_TIERED && sv_tiered_decode(stored, stored_size, out, size);
}
