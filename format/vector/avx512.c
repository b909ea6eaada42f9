/* The path for AVX-512 with VBMI2. loops.h says what each operation does. */
#if defined(__x86_64__)
#include <immintrin.h>

#define KERNELS sv_avx512_kernels
#define LANES 64
#define TARGET __attribute__((target("avx512bw,avx512vl,avx512vbmi,avx512vbmi2,bmi2,fma,popcnt")))
#include "format/vector/types.h"

/* A constant vector whose lane i holds rule(i + first). */
#define FOUR(rule, i) rule(i), rule((i) + 1), rule((i) + 2), rule((i) + 3)
#define SIXTEEN(rule, i)                                                                           \
    FOUR(rule, i), FOUR(rule, (i) + 4), FOUR(rule, (i) + 8), FOUR(rule, (i) + 12)
#define INDEXES(rule, first)                                                                       \
    ((u8v){SIXTEEN(rule, first), SIXTEEN(rule, (first) + 16), SIXTEEN(rule, (first) + 32),         \
           SIXTEEN(rule, (first) + 48)})

/* Each index picks one of the 128 bytes of both vectors; its top bit is ignored. */
STEP u8v pick(u8v first, u8v second, u8v indexes) {
    return (u8v)_mm512_permutex2var_epi8((__m512i)first, (__m512i)indexes, (__m512i)second);
}

STEP u8v blend(lane_mask mask, u8v if_clear, u8v if_set) {
    return (u8v)_mm512_mask_blend_epi8(mask, (__m512i)if_clear, (__m512i)if_set);
}

STEP lane_mask get_bit(u8v value, unsigned bit) {
    return _mm512_test_epi8_mask((__m512i)value, _mm512_set1_epi8((char)(1 << bit)));
}

STEP u8v set_bit(u8v value, lane_mask mask, unsigned bit) {
    __m512i amount = _mm512_set1_epi8((char)(1 << bit));
    return (u8v)_mm512_mask_add_epi8((__m512i)value, mask, (__m512i)value, amount);
}

typedef struct coder {
    u8v quarters[4];
} coder;

STEP void prepare_coder(coder *palette, const sv_tier *tier) {
    uint8_t table[256];
    fill_code_table(table, tier);
    UNROLL
    for (size_t k = 0; k < 4; k++)
        palette->quarters[k] = load(table + k * LANES);
}

STEP u8v flipped_codes(const coder *palette, u8v symbols) {
    const u8v *table = palette->quarters;
    return blend(get_bit(symbols, 7), pick(table[0], table[1], symbols),
                 pick(table[2], table[3], symbols));
}

STEP u8v look_up(const uint8_t *table, u8v codes) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return (u8v)_mm512_shuffle_epi8(entries, (__m512i)codes);
}

/* In a register, since Zen 4 is very slow to compress straight to memory. Merging into `value`
 * avoids Zen's false dependency on the destination. */
STEP size_t compress(uint8_t *to, u8v value, lane_mask mask) {
    store(to, (u8v)_mm512_mask_compress_epi8((__m512i)value, mask, (__m512i)value));
    return (size_t)__builtin_popcountll(mask);
}

STEP size_t expand(u8v *value, const uint8_t *from, lane_mask mask) {
    *value = (u8v)_mm512_mask_expand_epi8((__m512i)*value, mask, (__m512i)load(from));
    return (size_t)__builtin_popcountll(mask);
}

STEP unsigned group_sum(const uint8_t *group) {
    __m512i zero = _mm512_setzero_si512();
    return (unsigned)_mm512_reduce_add_epi64(_mm512_sad_epu8((__m512i)load(group), zero) +
                                             _mm512_sad_epu8((__m512i)load(group + LANES), zero));
}

#define LOW_OF_2(i) (2 * (i))
#define TOP_OF_2(i) (2 * (i) + 1)
#define JOINED_2(i) ((i) / 2 + (i) % 2 * 64)

STEP u8v split16(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    u8v a = rotate_left(load(from), 2, rotation), b = rotate_left(load(from + LANES), 2, rotation);
    store(rest, pick(a, b, INDEXES(LOW_OF_2, 0)));
    return pick(a, b, INDEXES(TOP_OF_2, 0));
}

STEP void join16(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    u8v low = load(rest);
    store(to, rotate_right(pick(low, symbols, INDEXES(JOINED_2, 0)), 2, rotation));
    store(to + LANES, rotate_right(pick(low, symbols, INDEXES(JOINED_2, 64)), 2, rotation));
}

#define LOW_OF_4(i) ((i) + (i) / 3 - (i) / 64 * 64)
#define TOP_OF_4(i) (4 * (i) + 3)
#define JOINED_4(i) ((i) % 4 == 3 ? 64 + (i) / 4 : (i) % 64 - (i) % 64 / 4)

STEP u8v split32(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    u8v in[4];
    UNROLL
    for (size_t k = 0; k < 4; k++)
        in[k] = rotate_left(load(from + k * LANES), 4, rotation);
    store(rest, pick(in[0], in[1], INDEXES(LOW_OF_4, 0)));
    store(rest + LANES, pick(in[1], in[2], INDEXES(LOW_OF_4, 64)));
    store(rest + 2 * LANES, pick(in[2], in[3], INDEXES(LOW_OF_4, 128)));
    return blend(~0ULL << 32, pick(in[0], in[1], INDEXES(TOP_OF_4, 0)),
                 pick(in[2], in[3], INDEXES(TOP_OF_4, 0)));
}

STEP void join32(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    const u8v indexes[4] = {INDEXES(JOINED_4, 0), INDEXES(JOINED_4, 64), INDEXES(JOINED_4, 128),
                            INDEXES(JOINED_4, 192)};
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        u8v elements = pick(load(rest + k * 48), symbols, indexes[k]);
        store(to + k * LANES, rotate_right(elements, 4, rotation));
    }
}

STEP u16v max16(u16v a, u16v b) {
    return (u16v)_mm512_max_epu16((__m512i)a, (__m512i)b);
}

STEP u32v max32(u32v a, u32v b) {
    return (u32v)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

STEP u32v min32(u32v a, u32v b) {
    return (u32v)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

KERNEL void stream(uint8_t *to, const uint8_t *from, size_t size) {
    for (size_t at = 0; at < size; at += LANES)
        _mm512_stream_si512((void *)(to + at), (__m512i)load(from + at));
}

#include "format/vector/loops.h"
#endif
