#include "recovery/convert/cast.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "format/floats.h"
#include "format/memory.h"

/* Loops of a fixed length are vectorised at -O2. */
#define BLOCK 256

bool sv_can_cast(sv_dtype dtype) {
    return dtype == SV_F64 || dtype == SV_F32 || dtype == SV_F16 || dtype == SV_BF16;
}

/* The bits of `value` in a narrower IEEE format. A NaN stays one, with the top of its payload. */
static uint32_t round_to(double value, int exponent_bits, int mantissa_bits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = (uint32_t)(bits >> 63) << (exponent_bits + mantissa_bits);
    uint32_t infinity = ((1U << exponent_bits) - 1) << mantissa_bits;
    uint64_t mantissa = bits & ((1ULL << 52) - 1);
    int shift = 52 - mantissa_bits;
    if (isnan(value))
        return sign | infinity | 1U << (mantissa_bits - 1) | (uint32_t)(mantissa >> shift);

    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + (1 << (exponent_bits - 1)) - 1;
    if (exponent < 1) {
        shift = SV_MIN(shift + 1 - exponent, 63);
        exponent = 1;
    }
    mantissa |= 1ULL << 52;
    uint64_t rounded = (mantissa + (1ULL << (shift - 1)) - 1 + (mantissa >> shift & 1)) >> shift;
    /* The leading bit, and a carry out of the mantissa, each add one to the exponent. */
    uint64_t magnitude = ((uint64_t)(exponent - 1) << mantissa_bits) + rounded;
    return sign | (uint32_t)SV_MIN(magnitude, infinity);
}

static void store(double value, sv_dtype to, void *out, size_t index) {
    if (to == SV_F64)
        ((double *)out)[index] = value;
    else if (to == SV_F32)
        ((uint32_t *)out)[index] = round_to(value, 8, 23);
    else
        ((uint16_t *)out)[index] =
            (uint16_t)(to == SV_F16 ? round_to(value, 5, 10) : round_to(value, 8, 7));
}

static void f32_to_bf16(const void *restrict in, void *restrict out) {
    for (size_t i = 0; i < BLOCK; i++) {
        uint32_t bits = ((const uint32_t *)in)[i];
        uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
        ((uint16_t *)out)[i] = ((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16;
    }
}

static void bf16_to_f32(const void *restrict in, void *restrict out) {
    for (size_t i = 0; i < BLOCK; i++)
        ((uint32_t *)out)[i] = (uint32_t)((const uint16_t *)in)[i] << 16;
}

#ifdef __x86_64__
__attribute__((target("f16c"))) static void f32_to_f16(const void *in, void *out) {
    for (size_t i = 0; i < BLOCK / 8; i++) {
        __m256 values = _mm256_loadu_ps((const float *)in + 8 * i);
        _mm_storeu_si128((__m128i *)out + i, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    }
}

__attribute__((target("f16c"))) static void f16_to_f32(const void *in, void *out) {
    for (size_t i = 0; i < BLOCK / 8; i++)
        _mm256_storeu_ps((float *)out + 8 * i,
                         _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)in + i)));
}
#endif

typedef void (*block_fn)(const void *in, void *out);

/* NULL if there is no fast way. */
static block_fn find_block_cast(sv_dtype from, sv_dtype to) {
    if (from == SV_F32 && to == SV_BF16)
        return f32_to_bf16;
    if (from == SV_BF16 && to == SV_F32)
        return bf16_to_f32;
#ifdef __x86_64__
    /* Every CPU with AVX2 has F16C, which not every compiler can ask for. */
    if (from == SV_F32 && to == SV_F16 && __builtin_cpu_supports("avx2"))
        return f32_to_f16;
    if (from == SV_F16 && to == SV_F32 && __builtin_cpu_supports("avx2"))
        return f16_to_f32;
#endif
    return NULL;
}

void sv_cast(sv_dtype from, const void *in, sv_dtype to, void *out, size_t count) {
    size_t in_size = sv_dtype_size(from), out_size = sv_dtype_size(to), done = 0;
    block_fn direct = find_block_cast(from, to);
    block_fn widen = find_block_cast(from, SV_F32), narrow = find_block_cast(SV_F32, to);
    for (; (direct || (widen && narrow)) && done + BLOCK <= count; done += BLOCK) {
        const void *source = (const uint8_t *)in + done * in_size;
        void *target = (uint8_t *)out + done * out_size;
        uint32_t exact[BLOCK];
        if (direct) {
            direct(source, target);
        } else {
            widen(source, exact);
            narrow(exact, target);
        }
    }
    for (; done < count; done++)
        store(sv_to_double(from, (const uint8_t *)in + done * in_size), to, out, done);
}

bool sv_cast_overflows(double value, sv_dtype to) {
    union {
        double f64;
        uint32_t f32;
        uint16_t f16;
    } rounded = {0};
    store(value, to, &rounded, 0);
    return isfinite(value) && isinf(sv_to_double(to, &rounded));
}
