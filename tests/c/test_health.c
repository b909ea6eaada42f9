#include "support/testing.h"

#include <float.h>
#include <math.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "format/cpu.h"
#include "format/floats.h"
#include "format/health.h"
#include "format/memory.h"
#include "support/fenced.h"
#include "support/values.h"

#define DATA_BYTES 40000

static uint8_t *data;

static int make_data(void **state) {
    (void)state;
    data = fenced_new(DATA_BYTES);
    return 0;
}

/* As torch.set_flush_denormal does. */
static void set_flush_to_zero(bool on) {
#if defined(__x86_64__)
    _mm_setcsr((_mm_getcsr() & ~0x8040U) | (on ? 0x8040U : 0));
#else
    (void)on;
#endif
}

static void check_on_every_path(sv_dtype dtype, const uint8_t *bytes, size_t size) {
    sv_health expected = plain_health(dtype, bytes, size);
    for (int round = 0; round < 2 * SV_PATH_COUNT; round++) {
        if (!sv_path_set_cap(round / 2))
            continue;
        sv_health got = {0};
        set_flush_to_zero(round % 2);
        sv_health_add(&got, dtype, bytes, size);
        set_flush_to_zero(false);
        if (!health_agrees(&got, &expected))
            fail_msg("%s, %zu bytes, %s: got %d, %g, %g, not %d, %g, %g", sv_dtype_name(dtype),
                     size, sv_path_name(round / 2), (int)got.nonfinite_count, got.max_magnitude,
                     got.sum_of_squares, (int)expected.nonfinite_count, expected.max_magnitude,
                     expected.sum_of_squares);
    }
}

static void elements_have_their_published_values(void **state) {
    (void)state;
    static const struct {
        sv_dtype dtype;
        uint64_t bits;
        double value;
    } cases[] = {
        {SV_F16, 0x7bff, 65504},       {SV_F16, 0x8001, -0x1p-24},
        {SV_F16, 0xfc00, -INFINITY},   {SV_F16, 0x7c01, NAN},
        {SV_BF16, 0xc049, -3.140625},  {SV_BF16, 1, 0x1p-133},
        {SV_F32, 0x7f7fffff, FLT_MAX}, {SV_F32, 1, 0x1p-149},
        {SV_F64, 1ULL << 62, 2},       {SV_C32, 0x3c00, 1},
        {SV_F8_E4M3, 0x7e, 448},       {SV_F8_E4M3, 0xff, NAN},
        {SV_F8_E4M3, 1, 0x1p-9},       {SV_F8_E5M2, 0x7b, 57344},
        {SV_F8_E5M2, 0x7c, INFINITY},  {SV_F8_E4M3FNUZ, 0xff, -240},
        {SV_F8_E4M3FNUZ, 0x80, NAN},   {SV_F8_E5M2FNUZ, 0x7f, 57344},
        {SV_F8_E5M2FNUZ, 1, 0x1p-17},  {SV_F8_E8M0, 0, 0x1p-127},
        {SV_F8_E8M0, 0xff, NAN},       {SV_I8, 0xfe, -2},
        {SV_I64, UINT64_MAX, -1},      {SV_U32, UINT32_MAX, UINT32_MAX},
    };
    for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
        double got = sv_to_double(cases[i].dtype, &cases[i].bits);
        assert_true(isnan(cases[i].value) ? isnan(got) : got == cases[i].value);
    }
}

static void matches_a_plain_loop(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (sv_dtype dtype = SV_F16; dtype <= SV_C128; dtype++) {
        size_t width = sv_dtype_size(dtype);
        for (value_kind kind = 0; kind < VALUES_KIND_COUNT; kind++) {
            fill_values(random_next(&seed), kind, dtype, data, DATA_BYTES);
            for (int i = 0; i < 12; i++) {
                size_t size = width * random_below(&seed, (DATA_BYTES / width) >> i);
                check_on_every_path(dtype, data + DATA_BYTES - size, size);
                check_on_every_path(dtype, data + 1, size);
            }
        }
    }
}

/* Every narrow value and every exponent of the wide ones, so none hides behind a larger one. */
static void each_value_counts_alone(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (sv_dtype dtype = SV_F16; dtype <= SV_F8_E8M0; dtype++) {
        size_t width = sv_dtype_size(dtype), top_bits = width == 1 ? 8 : width == 8 ? 13 : 16;
        for (uint64_t top = 0; top >> top_bits == 0; top++) {
            uint64_t bits = (top << (64 - top_bits) | random_next(&seed) >> top_bits);
            bits >>= 64 - 8 * width;
            memset(data, 0, 64);
            memcpy(data + random_below(&seed, 64 / width) * width, &bits, width);
            check_on_every_path(dtype, data, 64);
        }
    }
}

static void huge_and_tiny_values_keep_their_sum(void **state) {
    (void)state;
    const float scales[] = {1e37F, 1e30F, 1, 1e-23F, 1e-30F, 1e-38F, 1e-43F};
    uint64_t seed = 3;
    for (size_t s = 0; s < SV_COUNT_OF(scales); s++) {
        float values[5000];
        for (size_t i = 0; i < SV_COUNT_OF(values); i++)
            values[i] = scales[s] * random_normal(&seed);
        check_on_every_path(SV_F32, (const uint8_t *)values, sizeof values);
        values[77] = -INFINITY;
        values[4999] = NAN;
        check_on_every_path(SV_F32, (const uint8_t *)values, sizeof values);
        /* Equal terms round the same way every time, which is the worst case for a sum. */
        for (size_t i = 0; i < SV_COUNT_OF(values); i++)
            values[i] = scales[s] * 1.0001F;
        check_on_every_path(SV_F32, (const uint8_t *)values, sizeof values);
    }
}

static void figures_add_up(void **state) {
    (void)state;
    const float values[] = {3, INFINITY, -4};
    sv_health health = {0};
    sv_health_add(&health, SV_I32, values, sizeof values);
    assert_true(health.sum_of_squares == 0 && health.nonfinite_count == 0);
    sv_health_add(&health, SV_F32, values, sizeof values);
    sv_health_merge(&health, &(sv_health){2, 1, 1});
    assert_true(health.nonfinite_count == 3);
    assert_true(health.max_magnitude == 4 && health.sum_of_squares == 26);
    sv_health_add(&health, SV_F64, &(double){1e200}, sizeof(double));
    assert_true(health.max_magnitude == 1e200 && health.sum_of_squares == DBL_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elements_have_their_published_values),
        cmocka_unit_test(matches_a_plain_loop),
        cmocka_unit_test(each_value_counts_alone),
        cmocka_unit_test(huge_and_tiny_values_keep_their_sum),
        cmocka_unit_test(figures_add_up),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
