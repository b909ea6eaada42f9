/* The health figures' loops. See loops.h.
 *
 * Magnitudes are compared as integers. Squares are summed in FP32, a block at a time, after scaling
 * by a power of two that keeps them clear of overflow and of flushing to zero. */
#ifndef SV_FORMAT_VECTOR_HEALTH_LOOPS_H
#define SV_FORMAT_VECTOR_HEALTH_LOOPS_H

#include "format/floats.h"
#include "format/health.h"
#include "format/memory.h"

/* No FP32 sum takes more than about 150 roundings, which bounds its error at 9e-6. */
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

STEP uint32_t largest_lane(u32v lanes) {
    uint32_t largest = 0;
    for (size_t lane = 0; lane < LANES / 4; lane++)
        largest = SV_MAX(largest, lanes[lane]);
    return largest;
}

STEP float sum_of_lanes(f32v lanes) {
    float sum = 0;
    for (size_t lane = 0; lane < LANES / 4; lane++)
        sum += lanes[lane];
    return sum;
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
    return largest_lane(lanes);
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
    float sum = sum_of_lanes(lanes), most;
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

/* FP16 and the FP8 kinds with a sign. FP32 holds their squares without scaling. */
typedef struct narrow {
    int bits, mantissa_bits, bias;
    uint32_t largest_finite;
    bool minus_zero_is_nan;
} narrow;

STEP narrow narrow_fields(sv_dtype dtype) {
    return dtype == SV_F16           ? (narrow){16, 10, 15, 0x7bff, false}
           : dtype == SV_F8_E4M3     ? (narrow){8, 3, 7, 0x7e, false}
           : dtype == SV_F8_E5M2     ? (narrow){8, 2, 15, 0x7b, false}
           : dtype == SV_F8_E4M3FNUZ ? (narrow){8, 3, 8, 0x7f, true}
                                     : (narrow){8, 2, 16, 0x7f, true};
}

/* Moves the magnitude at bit `shift` of each lane to where FP32 has those fields. */
STEP u32v align_fields(u32v lanes, int shift, narrow type) {
    int place = 23 - type.mantissa_bits;
    lanes = place > shift ? lanes << (place - shift) : lanes >> (shift - place);
    return lanes & (((1U << (type.bits - 1)) - 1) << place);
}

STEP f32v aligned_value(u32v aligned, narrow type) {
    f32v if_normal = (f32v)(aligned + ((uint32_t)(127 - type.bias) << 23));
    f32v if_subnormal = 2 * if_normal - (float)sv_power_of_two(1 - type.bias);
    /* Whichever is wrong is the larger. */
    return (f32v)min32((u32v)if_normal, (u32v)if_subnormal);
}

/* The FP32 bits of the magnitude at bit `shift` of each lane; infinity's or more if not finite. */
STEP i32v widen(u32v lanes, int shift, sv_dtype dtype) {
    i32v byte = (i32v)(lanes >> shift & 0xff);
    if (dtype == SV_F32)
        return (i32v)(lanes & F32_MAGNITUDE);
    if (dtype == SV_BF16)
        return (i32v)(lanes >> shift & 0x7fff) << 16;
    if (dtype == SV_F8_E8M0)
        return byte << 23 | ((byte == 0) & (F32_SMALLEST_NORMAL / 2));
    narrow type = narrow_fields(dtype);
    u32v aligned = align_fields(lanes, shift, type);
    i32v bad = type.minus_zero_is_nan ? byte == 0x80
                                      : aligned > type.largest_finite << (23 - type.mantissa_bits);
    return (i32v)aligned_value(aligned, type) | (bad & F32_INFINITY);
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
STEP void measure_widened(sv_health *health, const uint8_t *data, size_t size, int bits,
                          sv_dtype dtype) {
    i32v values[BLOCK_VECTORS];
    for (size_t at = 0; at < size;) {
        i32v nonfinite = {0};
        size_t count = 0;
        for (; at < size && count < BLOCK_VECTORS; at += LANES) {
            UNROLL
            for (int shift = 0; shift < 32; shift += bits) {
                i32v value = widen((u32v)load(data + at), shift, dtype);
                i32v bad = value >= F32_INFINITY;
                nonfinite -= bad;
                values[count++] = value & ~bad;
            }
        }
        add_widened(health, values, count, nonfinite);
    }
}

/* These two add an ordinary block quickly. They return false, having added nothing, for another. */
STEP bool try_wide_block(sv_health *health, const uint8_t *block, size_t size, bool halves) {
    uint32_t largest = largest_bits(block, size, halves);
    if (largest >= F32_INFINITY || (largest != 0 && largest < F32_TINY))
        return false;
    add_block(health, block, size, largest, 0, halves);
    return true;
}

STEP bool try_narrow_block(sv_health *health, const uint8_t *block, size_t size, narrow type) {
    f32v sums[SUMS] = {{0}};
    u32v largest[SUMS] = {{0}}, minus_zeros = {0};
    int values_in_lane = 32 / type.bits;
    for (size_t at = 0; at < size; at += LANES) {
        u8v bytes = load(block + at);
        __builtin_prefetch(block + at + BLOCK_BYTES);
        if (type.minus_zero_is_nan)
            minus_zeros |= (u32v)(bytes == 0x80);
        UNROLL
        for (int k = 0; k < values_in_lane; k++) {
            u32v aligned = align_fields((u32v)bytes, k * type.bits, type);
            f32v value = aligned_value(aligned, type);
            largest[k] = max32(largest[k], aligned);
            sums[k] += value * value;
        }
    }
    uint32_t most =
        largest_lane(max32(max32(largest[0], largest[1]), max32(largest[2], largest[3])));
    if (most >> (23 - type.mantissa_bits) > type.largest_finite || largest_lane(minus_zeros))
        return false;
    sv_health part = {.max_magnitude = aligned_value((u32v){0} + most, type)[0],
                      .sum_of_squares = sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]))};
    sv_health_merge(health, &part);
    return true;
}

STEP void measure_blocks(sv_health *health, const uint8_t *data, size_t size, int bits,
                         sv_dtype dtype) {
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        size_t block = SV_MIN(size - at, BLOCK_BYTES);
        bool added = false;
        if (dtype == SV_F32 || dtype == SV_BF16)
            added = try_wide_block(health, data + at, block, dtype == SV_BF16);
        else if (dtype != SV_F8_E8M0)
            added = try_narrow_block(health, data + at, block, narrow_fields(dtype));
        if (!added)
            measure_widened(health, data + at, block, bits, dtype);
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

#define BLOCKS_CASE(dtype, bits)                                                                   \
    case dtype:                                                                                    \
        measure_blocks(health, data, size, bits, dtype);                                           \
        return size

KERNEL size_t measure(sv_health *health, sv_dtype dtype, const uint8_t *data, size_t size) {
    size -= size % LANES;
    switch (dtype) {
        BLOCKS_CASE(SV_F16, 16);
        BLOCKS_CASE(SV_F8_E4M3, 8);
        BLOCKS_CASE(SV_F8_E5M2, 8);
        BLOCKS_CASE(SV_F8_E4M3FNUZ, 8);
        BLOCKS_CASE(SV_F8_E5M2FNUZ, 8);
        BLOCKS_CASE(SV_F8_E8M0, 8);
        BLOCKS_CASE(SV_BF16, 16);
        BLOCKS_CASE(SV_F32, 32);
    case SV_F64:
        measure_doubles(health, data, size);
        return size;
    default:
        return 0;
    }
}

#endif
