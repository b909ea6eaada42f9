#include "format/health.h"

#include <math.h>

#include "format/floats.h"

void sv_health_add(sv_health *health, sv_dtype dtype, const void *data, size_t size) {
    if (!sv_is_float(dtype))
        return;
    size_t width = sv_dtype_size(sv_real_dtype(dtype));
    for (size_t at = 0; at < size; at += width) {
        double value = fabs(sv_to_double(dtype, (const uint8_t *)data + at));
        sv_health one = {0, value, value * value};
        sv_health_merge(health, isfinite(value) ? &one : &(sv_health){.nonfinite_count = 1});
    }
}

void sv_health_merge(sv_health *health, const sv_health *other) {
    health->nonfinite_count += other->nonfinite_count;
    if (other->max_magnitude > health->max_magnitude)
        health->max_magnitude = other->max_magnitude;
    health->sum_of_squares += other->sum_of_squares;
}
