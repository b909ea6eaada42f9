/* The health figures' loops. See loops.h.
 *
 * Magnitudes are compared as integers. Squares are summed in FP32, a block at a time, after scaling
 * by a power of two that keeps them clear of overflow and of flushing to zero. */
#ifndef SV_FORMAT_VECTOR_HEALTH_LOOPS_H
#define SV_FORMAT_VECTOR_HEALTH_LOOPS_H

#include "format/floats.h"
#include "format/health.h"
#include "format/memory.h"

/* No FP32 sum takes more than 64 terms, which bounds its error at 4e-6. */
#define BLOCK_VECTORS 128
#define BLOCK_BYTES (BLOCK_VECTORS * LANES)
#define SUMS 4
#define F32_MAGNITUDE 0x7fffffff
#define F32_INFINITY 0x7f800000
#define F32_SMALLEST_NORMAL 0x00800000
/* A block's largest value is scaled to about 2^40. */
#define SCALED_EXPONENT 40
/* Under 2^-80 that scale is out of range and subnormals begin to count, so values are lifted first.
 */
#define F32_TINY ((127 - 80) << 23)
#define LIFT_EXPONENT 100

STEP i32v choose32(i32v condition, i32v if_true, i32v if_false) {
    return (condition & if_true) | (~condition & if_false);
}

/* The FP32 bits of the largest magnitude among FP32 values or, if `halves`, BF16 values. */
STEP uint32_t largest_bits(const uint8_t *block, size_t size, bool halves) {
    u32v largest[2] = {{0}, {0}};
    uint32_t magnitude = halves ? 0x7fff7fff : F32_MAGNITUDE;
    for (size_t at = 0; at < size; at += 2 * LANES) {
        UNROLL
        for (size_t k = 0; k < 2; k++) {
            u32v bits = (u32v)load(block + SV_MIN(at + k * LANES, size - LANES)) & magnitude;
            largest[k] =
                halves ? (u32v)max16((u16v)largest[k], (u16v)bits) : max32(largest[k], bits);
        }
    }
    u32v lanes = max32(largest[0], largest[1]);
    if (halves)
        lanes = max32(lanes, max32(largest[0] << 16, largest[1] << 16)) & 0xffff0000;
    uint32_t result = 0;
    for (size_t lane = 0; lane < LANES / 4; lane++)
        result = SV_MAX(result, lanes[lane]);
    return result;
}

STEP f32v add_squares(f32v sum, const uint8_t *at, float scale, bool halves) {
    u32v bits = (u32v)load(at);
    if (halves) {
        f32v low = (f32v)(bits << 16) * scale;
        sum += low * low;
        bits &= 0xffff0000;
    }
    f32v value = (f32v)bits * scale;
    return sum + value * value;
}

/* Adds finite values that are stored as 2^lift times their real size. */
STEP void add_block(sv_health *health, const uint8_t *block, size_t size, uint32_t largest,
                    int lift, bool halves) {
    if (largest == 0)
        return;
    int exponent = SCALED_EXPONENT + 127 - (int)(largest >> 23);
    float scale = (float)sv_power_of_two(exponent);
    f32v sums[SUMS] = {{0}};
    size_t at = 0;
    for (; at + SUMS * LANES <= size; at += SUMS * LANES) {
        UNROLL
        for (size_t k = 0; k < SUMS; k++) {
            __builtin_prefetch(block + at + k * LANES + BLOCK_BYTES);
            sums[k] = add_squares(sums[k], block + at + k * LANES, scale, halves);
        }
    }
    f32v lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; at < size; at += LANES)
        lanes = add_squares(lanes, block + at, scale, halves);
    float sum = 0, most;
    for (size_t lane = 0; lane < LANES / 4; lane++)
        sum += lanes[lane];
    memcpy(&most, &largest, sizeof most);
    sv_health part = {.max_magnitude = most * sv_power_of_two(-lift),
                      .sum_of_squares = sum * sv_power_of_two(-2 * (exponent + lift))};
    sv_health_merge(health, &part);
}

STEP void lift_tiny(i32v *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        f32v subnormal =
            __builtin_convertvector(values[i], f32v) * (float)sv_power_of_two(LIFT_EXPONENT - 149);
        values[i] = choose32(values[i] < F32_SMALLEST_NORMAL, (i32v)subnormal,
                             values[i] + (LIFT_EXPONENT << 23));
    }
}

/* The FP32 bits of a narrow float's magnitude. */
STEP i32v widen_fields(i32v magnitude, int mantissa_bits, int bias) {
    f32v subnormal =
        __builtin_convertvector(magnitude, f32v) * (float)sv_power_of_two(1 - bias - mantissa_bits);
    return choose32(magnitude < (1 << mantissa_bits), (i32v)subnormal,
                    (magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23));
}

/* Takes an element from the low bits of each lane. Gives its magnitude's FP32 bits, or infinity's
 * or more if it is not finite. */
STEP i32v widen(u32v bits, sv_dtype dtype) {
    i32v byte = (i32v)(bits & 0xff), low7 = (i32v)(bits & 0x7f), low15 = (i32v)(bits & 0x7fff);
    switch (dtype) {
    case SV_BF16:
        return low15 << 16;
    case SV_F16:
        return widen_fields(low15, 10, 15) | ((low15 >= 0x7c00) & F32_INFINITY);
    case SV_F8_E4M3:
        return widen_fields(low7, 3, 7) | ((low7 == 0x7f) & F32_INFINITY);
    case SV_F8_E5M2:
        return widen_fields(low7, 2, 15) | ((low7 >= 0x7c) & F32_INFINITY);
    case SV_F8_E4M3FNUZ:
        return widen_fields(low7, 3, 8) | ((byte == 0x80) & F32_INFINITY);
    case SV_F8_E5M2FNUZ:
        return widen_fields(low7, 2, 16) | ((byte == 0x80) & F32_INFINITY);
    case SV_F8_E8M0:
        return byte << 23 | ((byte == 0) & (F32_SMALLEST_NORMAL / 2));
    default:
        return (i32v)(bits & F32_MAGNITUDE);
    }
}

KERNEL void add_widened(sv_health *health, i32v *values, size_t count, i32v nonfinite) {
    for (size_t lane = 0; lane < LANES / 4; lane++)
        health->nonfinite_count += (uint32_t)nonfinite[lane];
    const uint8_t *block = (const uint8_t *)values;
    uint32_t largest = largest_bits(block, count * LANES, false);
    int lift = largest != 0 && largest < F32_TINY ? LIFT_EXPONENT : 0;
    if (lift) {
        lift_tiny(values, count);
        largest = largest_bits(block, count * LANES, false);
    }
    add_block(health, block, count * LANES, largest, lift, false);
}

/* For any values, by way of their finite magnitudes in FP32. */
STEP void measure_widened(sv_health *health, const uint8_t *data, size_t size, size_t width,
                          sv_dtype dtype) {
    i32v values[BLOCK_VECTORS];
    for (size_t at = 0; at < size;) {
        i32v nonfinite = {0};
        size_t count = 0;
        for (; at < size && count < BLOCK_VECTORS; at += LANES) {
            UNROLL
            for (size_t shift = 0; shift < 32; shift += 8 * width) {
                i32v value = widen((u32v)load(data + at) >> shift, dtype);
                i32v bad = value >= F32_INFINITY;
                nonfinite -= bad;
                values[count++] = value & ~bad;
            }
        }
        add_widened(health, values, count, nonfinite);
    }
}

/* For FP32 and BF16, whose ordinary blocks need no widening. */
STEP void measure_directly(sv_health *health, const uint8_t *data, size_t size, sv_dtype dtype) {
    bool halves = dtype == SV_BF16;
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        size_t block = SV_MIN(size - at, BLOCK_BYTES);
        uint32_t largest = largest_bits(data + at, block, halves);
        if (largest >= F32_INFINITY || (largest != 0 && largest < F32_TINY))
            measure_widened(health, data + at, block, halves ? 2 : 4, dtype);
        else
            add_block(health, data + at, block, largest, 0, halves);
    }
}

STEP void measure_doubles(sv_health *health, const uint8_t *data, size_t size) {
    i64v largest = {0}, finite_count = {0};
    f64v sum = {0};
    for (size_t at = 0; at < size; at += LANES) {
        i64v bits = (i64v)load(data + at) & INT64_MAX;
        i64v finite = bits < 0x7ff0000000000000;
        finite_count -= finite;
        bits &= finite;
        largest ^= (largest ^ bits) & (bits > largest);
        sum += (f64v)bits * (f64v)bits;
    }
    for (size_t lane = 0; lane < LANES / 8; lane++) {
        uint64_t nonfinite_count = size / LANES - (uint64_t)finite_count[lane];
        sv_health_merge(health, &(sv_health){nonfinite_count, ((f64v)largest)[lane], sum[lane]});
    }
}

#define WIDENED_CASE(dtype, width)                                                                 \
    case dtype:                                                                                    \
        measure_widened(health, data, size, width, dtype);                                         \
        return size

KERNEL size_t measure(sv_health *health, sv_dtype dtype, const uint8_t *data, size_t size) {
    size -= size % LANES;
    switch (dtype) {
        WIDENED_CASE(SV_F16, 2);
        WIDENED_CASE(SV_F8_E4M3, 1);
        WIDENED_CASE(SV_F8_E5M2, 1);
        WIDENED_CASE(SV_F8_E4M3FNUZ, 1);
        WIDENED_CASE(SV_F8_E5M2FNUZ, 1);
        WIDENED_CASE(SV_F8_E8M0, 1);
    case SV_BF16:
        measure_directly(health, data, size, SV_BF16);
        return size;
    case SV_F32:
        measure_directly(health, data, size, SV_F32);
        return size;
    case SV_F64:
        measure_doubles(health, data, size);
        return size;
    default:
        return 0;
    }
}

#endif
