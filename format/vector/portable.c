/* The path for any processor. loops.h says what each operation does. */
#define KERNELS sv_portable_kernels
#define LANES 16
#define TARGET
#include "format/vector/types.h"

#define EVERY_BYTE 0x0101010101010101

STEP lane_mask get_bit(u8v value, unsigned bit) {
    u64v bits = (u64v)value >> bit & EVERY_BYTE;
    /* The product gathers the low bit of each byte in its top byte. */
    return bits[0] * 0x0102040810204080 >> 56 | bits[1] * 0x0102040810204080 >> 56 << 8;
}

STEP u8v set_bit(u8v value, lane_mask mask, unsigned bit) {
    u64v bytes = {(mask & 0xff) * EVERY_BYTE, (mask >> 8) * EVERY_BYTE};
    return value | ((u8v)((u8v)(bytes & 0x8040201008040201) != 0) & (uint8_t)(1 << bit));
}

STEP u8v look_up(const uint8_t *table, u8v codes) {
    uint8_t indexes[LANES];
    uint64_t low = 0, high = 0;
    store(indexes, codes);
    UNROLL
    for (size_t lane = 0; lane < 8; lane++) {
        low |= (uint64_t)table[indexes[lane]] << 8 * lane;
        high |= (uint64_t)table[indexes[lane + 8]] << 8 * lane;
    }
    return (u8v)(u64v){low, high};
}

typedef struct coder {
    uint8_t codes[256];
} coder;

STEP void prepare_coder(coder *palette, const sv_tier *tier) {
    fill_code_table(palette->codes, tier);
}

STEP u8v flipped_codes(const coder *palette, u8v symbols) {
    return look_up(palette->codes, symbols);
}

/* The 8 bytes that a row of sv_shuffle_tables picks. */
STEP uint64_t shuffle8(const uint8_t *bytes, const uint8_t *indexes) {
    uint64_t picked = 0;
    UNROLL
    for (size_t lane = 0; lane < 8; lane++)
        picked |= (uint64_t)bytes[indexes[lane]] << 8 * lane;
    return picked;
}

STEP size_t compress(uint8_t *to, u8v value, lane_mask mask) {
    uint8_t bytes[LANES], low = (uint8_t)mask;
    store(bytes, value);
    uint64_t first = shuffle8(bytes, sv_shuffle_tables.compress[low]);
    uint64_t second = shuffle8(bytes + 8, sv_shuffle_tables.compress[mask >> 8]);
    memcpy(to, &first, 8);
    memcpy(to + sv_shuffle_tables.counts[low], &second, 8);
    return count_lanes16(mask);
}

STEP size_t expand(u8v *value, const uint8_t *from, lane_mask mask) {
    uint8_t low = (uint8_t)mask;
    u64v spread = {
        shuffle8(from, sv_shuffle_tables.expand[low]),
        shuffle8(from + sv_shuffle_tables.counts[low], sv_shuffle_tables.expand[mask >> 8])};
    u8v taken = -set_bit((u8v){0}, mask, 0);
    *value = (*value & ~taken) | ((u8v)spread & taken);
    return count_lanes16(mask);
}

STEP unsigned group_sum(const uint8_t *group) {
    unsigned sum = 0;
    for (size_t i = 0; i < SV_GROUP_SYMBOLS; i++)
        sum += group[i];
    return sum;
}

STEP u8v split_elements(const uint8_t *from, unsigned rotation, uint8_t *rest, size_t width) {
    uint8_t bytes[4 * LANES] = {0}, symbols[LANES];
    UNROLL
    for (size_t k = 0; k < width; k++)
        store(bytes + k * LANES, rotate_left(load(from + k * LANES), width, rotation));
    for (size_t i = 0; i < LANES; i++) {
        memcpy(rest + i * (width - 1), bytes + i * width, width == 4 ? 4 : 1);
        symbols[i] = bytes[i * width + width - 1];
    }
    return load(symbols);
}

#define split16(from, rotation, rest) split_elements(from, rotation, rest, 2)
#define split32(from, rotation, rest) split_elements(from, rotation, rest, 4)

STEP void join16(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    u8v low = load(rest);
    uint8_t bytes[2 * LANES];
    for (size_t i = 0; i < LANES; i++) {
        bytes[2 * i] = low[i];
        bytes[2 * i + 1] = symbols[i];
    }
    store(to, rotate_right(load(bytes), 2, rotation));
    store(to + LANES, rotate_right(load(bytes + LANES), 2, rotation));
}

STEP void join32(uint8_t *to, unsigned rotation, const uint8_t *rest, u8v symbols) {
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        uint32_t low[4];
        UNROLL
        for (size_t i = 0; i < 4; i++)
            memcpy(&low[i], rest + 12 * k + 3 * i, 4);
        u32v tops = (u32v){0} + ((u32v)symbols)[k];
        u32v value = ((u32v){low[0], low[1], low[2], low[3]} & 0xffffff) |
                     (tops * (u32v){1 << 24, 1 << 16, 1 << 8, 1} & 0xff000000);
        store(to + k * LANES, rotate_right((u8v)value, 4, rotation));
    }
}

STEP u16v max16(u16v a, u16v b) {
    return a ^ ((a ^ b) & (u16v)(b > a));
}

STEP u32v max32(u32v a, u32v b) {
    return a ^ ((a ^ b) & (u32v)(b > a));
}

STEP u32v min32(u32v a, u32v b) {
    return a ^ ((a ^ b) & (u32v)(b < a));
}

KERNEL void stream(uint8_t *to, const uint8_t *from, size_t size) {
    memcpy(to, from, size);
}

#include "format/vector/loops.h"
