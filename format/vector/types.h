/* Vectors of LANES bytes, for functions with the attributes TARGET. A path defines both first. */
#ifndef SV_FORMAT_VECTOR_TYPES_H
#define SV_FORMAT_VECTOR_TYPES_H

#include <string.h>

#include "format/vector/kernels.h"

#define KERNEL static TARGET
/* Inlined, so that loops are compiled anew for each constant argument. */
#define STEP static inline __attribute__((always_inline)) TARGET
#define UNROLL _Pragma("GCC unroll 8")

typedef uint8_t u8v __attribute__((vector_size(LANES)));
typedef uint16_t u16v __attribute__((vector_size(LANES)));
typedef uint32_t u32v __attribute__((vector_size(LANES)));
typedef int32_t i32v __attribute__((vector_size(LANES)));
typedef uint64_t u64v __attribute__((vector_size(LANES)));
typedef int64_t i64v __attribute__((vector_size(LANES)));
typedef float f32v __attribute__((vector_size(LANES)));
typedef double f64v __attribute__((vector_size(LANES)));
/* A bit for each lane. */
typedef uint64_t lane_mask;

STEP u8v load(const void *from) {
    u8v value;
    memcpy(&value, from, LANES);
    return value;
}

STEP void store(void *to, u8v value) {
    memcpy(to, &value, LANES);
}

/* `bits` may be 0. */
STEP u8v rotate_left(u8v value, size_t width, unsigned bits) {
    unsigned back = -bits & (8 * width - 1);
    if (width == 4)
        return (u8v)((u32v)value << bits | (u32v)value >> back);
    if (width == 2)
        return (u8v)((u16v)value << bits | (u16v)value >> back);
    /* x86 shifts no lanes narrower than 16 bits. */
    uint8_t kept = (uint8_t)(0xff << bits);
    return ((u8v)((u16v)value << bits) & kept) | ((u8v)((u16v)value >> back) & (uint8_t)~kept);
}

STEP u8v rotate_right(u8v value, size_t width, unsigned bits) {
    return rotate_left(value, width, -bits & (8 * width - 1));
}

/* For processors with no quick population count. */
STEP size_t count_lanes16(lane_mask mask) {
    return (size_t)sv_shuffle_tables.counts[mask & 0xff] + sv_shuffle_tables.counts[mask >> 8];
}

/* A palette as lookup tables, one for each high nibble in it, indexed by the low nibble.
 * They hold code XOR escape, so 0 stands for a symbol that is not in the palette. */
typedef struct nibble_tables {
    size_t count;
    uint8_t high[16], codes[16][16];
} nibble_tables;

STEP void fill_nibble_tables(nibble_tables *tables, const sv_tier *tier) {
    size_t escape = sv_palette_size(tier->bits);
    tables->count = 0;
    for (size_t code = 0; code < escape; code++) {
        uint8_t high = tier->palette[code] & 0xf0;
        size_t table = 0;
        while (table < tables->count && tables->high[table] != high)
            table++;
        if (table == tables->count) {
            tables->high[tables->count++] = high;
            memset(tables->codes[table], 0, sizeof tables->codes[table]);
        }
        tables->codes[table][tier->palette[code] & 15] = (uint8_t)(code ^ escape);
    }
}

/* The same as one table of 256 entries. */
STEP void fill_code_table(uint8_t *table, const sv_tier *tier) {
    size_t escape = sv_palette_size(tier->bits);
    memset(table, 0, 256);
    for (size_t code = 0; code < escape; code++)
        table[tier->palette[code]] = (uint8_t)(code ^ escape);
}

#endif
