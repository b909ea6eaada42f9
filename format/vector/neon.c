/* The path for 64-bit Arm. loops.h says what each operation does. */
#if defined(__aarch64__)
#include <arm_neon.h>

#define KERNELS sv_neon_kernels
#define LANES 16
#define TARGET
#include "format/vector/types.h"

#define LANE_BITS ((uint8x16_t){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128})

STEP lane_mask get_bit(u8v value, unsigned bit) {
    uint8x16_t bits = vtstq_u8(value, vdupq_n_u8((uint8_t)(1 << bit))) & LANE_BITS;
    return vaddvq_u16((uint16x8_t)vzip1q_u8(bits, vextq_u8(bits, bits, 8)));
}

STEP u8v widen_mask(lane_mask mask) {
    return vtstq_u8(vcombine_u8(vdup_n_u8((uint8_t)mask), vdup_n_u8((uint8_t)(mask >> 8))),
                    LANE_BITS);
}

STEP u8v set_bit(u8v value, lane_mask mask, unsigned bit) {
    return value | (widen_mask(mask) & (uint8_t)(1 << bit));
}

/* An index past 15 gives 0. */
STEP u8v look_up(const uint8_t *table, u8v codes) {
    return vqtbl1q_u8(vld1q_u8(table), codes);
}

typedef nibble_tables coder;
#define prepare_coder fill_nibble_tables

STEP u8v flipped_codes(const coder *palette, u8v symbols) {
    u8v codes = {0};
    for (size_t k = 0; k < palette->count; k++)
        codes |= look_up(palette->codes[k], symbols ^ palette->high[k]);
    return codes;
}

STEP size_t compress(uint8_t *to, u8v value, lane_mask mask) {
    uint8_t low = (uint8_t)mask, high = (uint8_t)(mask >> 8);
    vst1_u8(to, vtbl1_u8(vget_low_u8(value), vld1_u8(sv_shuffle_tables.compress[low])));
    vst1_u8(to + sv_shuffle_tables.counts[low],
            vtbl1_u8(vget_high_u8(value), vld1_u8(sv_shuffle_tables.compress[high])));
    return count_lanes16(mask);
}

STEP size_t expand(u8v *value, const uint8_t *from, lane_mask mask) {
    uint8_t low = (uint8_t)mask, high = (uint8_t)(mask >> 8);
    uint8x16_t indexes =
        vcombine_u8(vld1_u8(sv_shuffle_tables.expand[low]),
                    vld1_u8(sv_shuffle_tables.expand[high]) + sv_shuffle_tables.counts[low]);
    *value = vbslq_u8(widen_mask(mask), look_up(from, indexes), *value);
    return count_lanes16(mask);
}

STEP unsigned group_sum(const uint8_t *group) {
    uint16x8_t sums = {0};
    UNROLL
    for (size_t i = 0; i < SV_GROUP_SYMBOLS; i += LANES)
        sums = vpadalq_u8(sums, load(group + i));
    return vaddvq_u16(sums);
}

/* Rotates elements that are held as one vector for each of their bytes, by 1 bit or none. */
STEP void rotate_bytes(uint8x16_t *bytes, size_t width, unsigned rotation, bool left) {
    if (!rotation)
        return;
    uint8x16_t old[4];
    UNROLL
    for (size_t k = 0; k < width; k++)
        old[k] = bytes[k];
    UNROLL
    for (size_t k = 0; k < width; k++)
        bytes[k] = left ? vsriq_n_u8(old[k] << 1, old[(k + width - 1) % width], 7)
                        : vsliq_n_u8(old[k] >> 1, old[(k + 1) % width], 7);
}

STEP u8v split16(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    uint8x16x2_t bytes = vld2q_u8(from);
    rotate_bytes(bytes.val, 2, rotation, true);
    store(rest, bytes.val[0]);
    return bytes.val[1];
}

STEP void join16(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    uint8x16x2_t bytes = {{load(rest), symbols}};
    rotate_bytes(bytes.val, 2, rotation, false);
    vst2q_u8(to, bytes);
}

STEP u8v split32(const uint8_t *from, unsigned rotation, uint8_t *rest) {
    uint8x16x4_t bytes = vld4q_u8(from);
    rotate_bytes(bytes.val, 4, rotation, true);
    uint8x16x3_t low = {{bytes.val[0], bytes.val[1], bytes.val[2]}};
    vst3q_u8(rest, low);
    return bytes.val[3];
}

STEP void join32(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    uint8x16x3_t low = vld3q_u8(rest);
    uint8x16x4_t bytes = {{low.val[0], low.val[1], low.val[2], symbols}};
    rotate_bytes(bytes.val, 4, rotation, false);
    vst4q_u8(to, bytes);
}

STEP u16v max16(u16v a, u16v b) {
    return vmaxq_u16(a, b);
}

STEP u32v max32(u32v a, u32v b) {
    return vmaxq_u32(a, b);
}

STEP u32v min32(u32v a, u32v b) {
    return vminq_u32(a, b);
}

/* Arm cores notice a long run of stores and bypass the cache by themselves. */
KERNEL void stream(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from, size);
}

#include "format/vector/loops.h"
#endif
