#include "support/values.h"

#include <float.h>
#include <math.h>

#include "format/floats.h"
#include "format/memory.h"
#include "support/testing.h"

#define COLUMNS 256

/* The bits of the largest magnitude, among the first `limit`, that does not exceed `value`. */
static uint64_t search_magnitudes(sv_dtype dtype, double value, uint64_t limit) {
    uint64_t bits = 0;
    for (uint64_t step = limit / 2; step > 0; step /= 2) {
        uint64_t candidate = bits + step;
        if (sv_to_double(dtype, &candidate) <= value)
            bits = candidate;
    }
    return bits;
}

static uint64_t to_bits(sv_dtype dtype, double value) {
    uint64_t bits = 0, sign = 1ULL << (8 * sv_dtype_size(dtype) - 1);
    float single = (float)value;
    if (!sv_is_float(dtype))
        return dtype == SV_BOOL ? value > 0 : (uint64_t)fabs(value * 200);
    if (dtype == SV_F64) {
        memcpy(&bits, &value, sizeof value);
        return bits;
    }
    if (dtype == SV_F32 || dtype == SV_BF16) {
        memcpy(&bits, &single, sizeof single);
        return dtype == SV_BF16 ? bits >> 16 : bits;
    }
    if (dtype == SV_F8_E8M0)
        return search_magnitudes(dtype, fabs(value), 256);
    bits = search_magnitudes(dtype, fabs(value) * 256, sign);
    return bits && value < 0 ? bits | sign : bits;
}

static double next_value(uint64_t *seed, value_kind kind, double scale, size_t row) {
    double normal = random_normal(seed) * (1 + 1e-7 * random_normal(seed));
    if (kind == VALUES_MOMENT1)
        return 1e-4 * scale * normal;
    if (kind == VALUES_MOMENT2)
        return 1e-8 * scale * scale * exp(0.4 * normal);
    if ((kind == VALUES_SPARSE && random_below(seed, 10)) || (kind == VALUES_ROWS && row % 4))
        return 0;
    return 0.02 * normal;
}

void fill_values(uint64_t seed, value_kind kind, sv_dtype dtype, uint8_t *out, size_t size) {
    if (kind == VALUES_NOISE) {
        random_bytes(&seed, out, size);
        return;
    }
    dtype = sv_real_dtype(dtype);
    size_t width = sv_dtype_size(dtype);
    double column_scales[COLUMNS], row_scale = 1;
    for (size_t column = 0; column < COLUMNS; column++)
        column_scales[column] = exp(0.6 * random_normal(&seed));
    for (size_t i = 0; i < size / width; i++) {
        if (i % COLUMNS == 0)
            row_scale = expf(random_normal(&seed));
        double scale = row_scale * column_scales[i % COLUMNS];
        uint64_t bits = to_bits(dtype, next_value(&seed, kind, scale, i / COLUMNS));
        if (kind == VALUES_REPEATED && i >= 24)
            memcpy(&bits, out + (i - 24) * width, width);
        memcpy(out + i * width, &bits, width);
    }
}

sv_health plain_health(sv_dtype dtype, const uint8_t *data, size_t size) {
    sv_health health = {0};
    for (size_t at = 0; at < size; at += sv_dtype_size(sv_real_dtype(dtype))) {
        double value = fabs(sv_to_double(dtype, data + at));
        if (isfinite(value)) {
            health.max_magnitude = fmax(health.max_magnitude, value);
            health.sum_of_squares = fmin(health.sum_of_squares + value * value, DBL_MAX);
        } else {
            health.nonfinite_count++;
        }
    }
    return health;
}

bool health_agrees(const sv_health *got, const sv_health *expected) {
    /* Squares of F64 values can fall below what a double holds. */
    double tolerance = 1e-5 * expected->sum_of_squares + 64 * DBL_MIN;
    return got->nonfinite_count == expected->nonfinite_count &&
           got->max_magnitude == expected->max_magnitude &&
           fabs(got->sum_of_squares - expected->sum_of_squares) <= tolerance;
}
