#include "format/floats.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are read as little-endian");

sv_dtype sv_real_dtype(sv_dtype dtype) {
    return dtype == SV_C32 ? SV_F16 : dtype == SV_C64 ? SV_F32 : dtype == SV_C128 ? SV_F64 : dtype;
}

bool sv_is_float(sv_dtype dtype) {
    return dtype >= SV_F16 && dtype <= SV_C128;
}

/* Built from integers, since the hardware's conversions may flush subnormals. */
static double finite_value(uint32_t bits, int exponent_bits, int mantissa_bits, int bias) {
    uint32_t mantissa = bits & ((1U << mantissa_bits) - 1);
    int exponent = (int)((bits >> mantissa_bits) & ((1U << exponent_bits) - 1));
    if (exponent > 0)
        mantissa |= 1U << mantissa_bits;
    double value = mantissa * sv_power_of_two(exponent + (exponent == 0) - bias - mantissa_bits);
    return bits >> (exponent_bits + mantissa_bits) ? -value : value;
}

static double ieee_value(uint32_t bits, int exponent_bits, int mantissa_bits) {
    uint32_t sign = 1U << (exponent_bits + mantissa_bits);
    uint32_t infinity = sign - (1U << mantissa_bits);
    if ((bits & infinity) != infinity)
        return finite_value(bits, exponent_bits, mantissa_bits, (1 << (exponent_bits - 1)) - 1);
    if ((bits & ~sign) != infinity)
        return NAN;
    return bits & sign ? -INFINITY : INFINITY;
}

double sv_to_double(sv_dtype dtype, const void *element) {
    dtype = sv_real_dtype(dtype);
    uint64_t wide = 0;
    memcpy(&wide, element, sv_dtype_size(dtype));
    uint32_t bits = (uint32_t)wide;
    switch (dtype) {
    case SV_BOOL:
        return bits != 0;
    case SV_I8:
        return (int8_t)bits;
    case SV_I16:
        return (int16_t)bits;
    case SV_I32:
        return (int32_t)bits;
    case SV_I64:
        return (double)(int64_t)wide;
    case SV_F16:
        return ieee_value(bits, 5, 10);
    case SV_BF16:
        return ieee_value(bits, 8, 7);
    case SV_F32:
        return ieee_value(bits, 8, 23);
    case SV_F64:
        return sv_double_from_bits(wide);
    case SV_F8_E4M3:
        return (bits & 0x7f) == 0x7f ? NAN : finite_value(bits, 4, 3, 7);
    case SV_F8_E5M2:
        return ieee_value(bits, 5, 2);
    case SV_F8_E4M3FNUZ:
        return bits == 0x80 ? NAN : finite_value(bits, 4, 3, 8);
    case SV_F8_E5M2FNUZ:
        return bits == 0x80 ? NAN : finite_value(bits, 5, 2, 16);
    case SV_F8_E8M0:
        return bits == 0xff ? NAN : sv_power_of_two((int)bits - 127);
    default:
        return (double)wide;
    }
}
