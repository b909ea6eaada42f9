/* The path for AVX2. loops.h says what each operation does. */
#if defined(__x86_64__)
#include <immintrin.h>

#define KERNELS sv_avx2_kernels
#define LANES 32
#define TARGET __attribute__((target("avx2,bmi2,fma,popcnt")))
#include "format/vector/types.h"

#define TWICE(...) ((u8v){__VA_ARGS__, __VA_ARGS__})

/* Within each half of 16 bytes. An index with its top bit set gives 0. */
STEP u8v shuffle(u8v value, u8v indexes) {
    return (u8v)_mm256_shuffle_epi8((__m256i)value, (__m256i)indexes);
}

STEP __m128i load8(const uint8_t *from) {
    return _mm_loadl_epi64((const __m128i *)from);
}

STEP lane_mask get_bit(u8v value, unsigned bit) {
    return (uint32_t)_mm256_movemask_epi8((__m256i)((u16v)value << (7 - bit)));
}

STEP u8v widen_mask(lane_mask mask) {
    u8v bytes = shuffle((u8v)_mm256_set1_epi32((int)mask),
                        (u8v)(u64v){0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303});
    u8v bits = (u8v)((u64v){0} + 0x8040201008040201);
    return (u8v)((bytes & bits) == bits);
}

STEP u8v set_bit(u8v value, lane_mask mask, unsigned bit) {
    return value | (widen_mask(mask) & (uint8_t)(1 << bit));
}

STEP u8v look_up(const uint8_t *table, u8v codes) {
    return shuffle((u8v)_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table)),
                   codes);
}

typedef nibble_tables coder;
#define prepare_coder fill_nibble_tables

STEP u8v flipped_codes(const coder *palette, u8v symbols) {
    u8v codes = {0};
    for (size_t k = 0; k < palette->count; k++) {
        /* Sets the top bit of every symbol with another high nibble. */
        __m256i low =
            _mm256_adds_epu8((__m256i)(symbols ^ palette->high[k]), _mm256_set1_epi8(0x70));
        codes |= look_up(palette->codes[k], (u8v)low);
    }
    return codes;
}

STEP size_t compress(uint8_t *to, u8v value, lane_mask mask) {
    __m128i low = _mm256_castsi256_si128((__m256i)value);
    __m128i high = _mm256_extracti128_si256((__m256i)value, 1);
    __m128i parts[4] = {low, _mm_srli_si128(low, 8), high, _mm_srli_si128(high, 8)};
    size_t count = 0;
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        uint8_t part = (uint8_t)(mask >> 8 * k);
        __m128i kept = _mm_shuffle_epi8(parts[k], load8(sv_shuffle_tables.compress[part]));
        _mm_storel_epi64((__m128i *)(to + count), kept);
        count += (size_t)__builtin_popcount(part);
    }
    return count;
}

STEP size_t expand(u8v *value, const uint8_t *from, lane_mask mask) {
    __m128i parts[4];
    size_t count = 0;
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        uint8_t part = (uint8_t)(mask >> 8 * k);
        parts[k] = _mm_shuffle_epi8(load8(from + count), load8(sv_shuffle_tables.expand[part]));
        count += (size_t)__builtin_popcount(part);
    }
    __m256i spread = _mm256_setr_m128i(_mm_unpacklo_epi64(parts[0], parts[1]),
                                       _mm_unpacklo_epi64(parts[2], parts[3]));
    *value = (u8v)_mm256_blendv_epi8((__m256i)*value, spread, (__m256i)widen_mask(mask));
    return count;
}

STEP unsigned group_sum(const uint8_t *group) {
    __m256i sums = {0};
    UNROLL
    for (size_t i = 0; i < SV_GROUP_SYMBOLS; i += LANES)
        sums += _mm256_sad_epu8((__m256i)load(group + i), _mm256_setzero_si256());
    __m128i halves = _mm256_castsi256_si128(sums) + _mm256_extracti128_si256(sums, 1);
    return (unsigned)(halves[0] + halves[1]);
}

/* Packing and unpacking work within halves; this puts the quarters in order, or back. */
STEP __m256i swap_middle(__m256i value) {
    return _mm256_permute4x64_epi64(value, _MM_SHUFFLE(3, 1, 2, 0));
}

STEP u8v pack(u16v a, u16v b) {
    return (u8v)swap_middle(_mm256_packus_epi16((__m256i)a, (__m256i)b));
}

STEP u8v split16(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    u16v a = (u16v)rotate_left(load(from), 2, rotation);
    u16v b = (u16v)rotate_left(load(from + LANES), 2, rotation);
    store(rest, pack(a & 0xff, b & 0xff));
    return pack(a >> 8, b >> 8);
}

STEP void join16(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    __m256i low = swap_middle((__m256i)load(rest)), top = swap_middle((__m256i)symbols);
    store(to, rotate_right((u8v)_mm256_unpacklo_epi8(low, top), 2, rotation));
    store(to + LANES, rotate_right((u8v)_mm256_unpackhi_epi8(low, top), 2, rotation));
}

STEP u8v split32(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    __m256i tops[4];
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        u8v value = rotate_left(load(from + k * LANES), 4, rotation);
        u8v low = shuffle(value, TWICE(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
        store(rest + k * 24, (u8v)_mm256_permutevar8x32_epi32(
                                 (__m256i)low, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0)));
        tops[k] = (__m256i)((u32v)value >> 24);
    }
    __m256i packed = _mm256_packus_epi16(_mm256_packus_epi32(tops[0], tops[1]),
                                         _mm256_packus_epi32(tops[2], tops[3]));
    return (u8v)_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

STEP void join32(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    /* Afterwards, 32-bit lane k of each half holds the symbols of that half of output k. */
    __m256i tops =
        _mm256_permutevar8x32_epi32((__m256i)symbols, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        u8v halves = (u8v)_mm256_loadu2_m128i((const __m128i *)(rest + k * 24 + 12),
                                              (const __m128i *)(rest + k * 24));
        u8v low = shuffle(halves, TWICE(0, 1, 2, 128, 3, 4, 5, 128, 6, 7, 8, 128, 9, 10, 11, 128));
        u32v places = ((u32v){0, 1, 2, 3, 0, 1, 2, 3} + (uint32_t)(4 * k)) << 24 | 0x808080;
        store(to + k * LANES, rotate_right(low | shuffle((u8v)tops, (u8v)places), 4, rotation));
    }
}

STEP u16v max16(u16v a, u16v b) {
    return (u16v)_mm256_max_epu16((__m256i)a, (__m256i)b);
}

STEP u32v max32(u32v a, u32v b) {
    return (u32v)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

STEP u32v min32(u32v a, u32v b) {
    return (u32v)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

KERNEL void stream(uint8_t *to, const uint8_t *from, size_t size) {
    for (size_t at = 0; at < size; at += LANES)
        _mm256_stream_si256((void *)(to + at), (__m256i)load(from + at));
}

#include "format/vector/loops.h"
#endif
