#include "format/health.h"

#include <float.h>
#include <math.h>

#include "format/floats.h"
#include "format/vector/kernels.h"

void sv_health_add(sv_health *health, sv_dtype dtype, const void *data, size_t size) {
    if (!sv_is_float(dtype))
        return;
    dtype = sv_real_dtype(dtype);
    size_t width = sv_dtype_size(dtype);
    size_t at = sv_kernels_in_use()->measure(health, dtype, data, size);
    for (; at + width <= size; at += width) {
        double value = fabs(sv_to_double(dtype, (const uint8_t *)data + at));
        if (isfinite(value))
            sv_health_merge(health, &(sv_health){0, value, value * value});
        else
            health->nonfinite_count++;
    }
}

/* As integers, since a thread in flush-to-zero mode compares subnormals as 0. */
static bool exceeds(double magnitude, double other) {
    uint64_t bits, other_bits;
    memcpy(&bits, &magnitude, sizeof bits);
    memcpy(&other_bits, &other, sizeof other_bits);
    return bits > other_bits;
}

void sv_health_merge(sv_health *health, const sv_health *other) {
    health->nonfinite_count += other->nonfinite_count;
    if (exceeds(other->max_magnitude, health->max_magnitude))
        health->max_magnitude = other->max_magnitude;
    double sum = health->sum_of_squares + other->sum_of_squares;
    health->sum_of_squares = sum > DBL_MAX ? DBL_MAX : sum;
}
