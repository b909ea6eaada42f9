#include "recovery/compare.h"

#include <math.h>

#include "format/floats.h"
#include "recovery/scan.h"

/* Loops of a fixed length, with a sum for each lane, are vectorised at -O2. */
enum { LANES = 8 };

/* False, with nothing added, if a number is not finite. */
static bool add_whole_block(sv_tensor_difference *sum, const double *x, const double *y) {
    double squares[LANES] = {0}, largest[LANES] = {0}, total = 0;
    for (size_t i = 0; i < SV_SCAN_BLOCK; i += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            double change = fabs(y[i + lane] - x[i + lane]);
            squares[lane] += change * change;
            largest[lane] = SV_MAX(change, largest[lane]);
        }
    }
    for (size_t lane = 0; lane < LANES; lane++)
        total += squares[lane];
    if (!isfinite(total))
        return false;
    sum->relative_change += total;
    for (size_t lane = 0; lane < LANES; lane++)
        sum->max_change = SV_MAX(sum->max_change, largest[lane]);
    return true;
}

static void add_each(sv_tensor_difference *sum, const double *x, const double *y, size_t count) {
    for (size_t i = 0; i < count; i++) {
        double change = fabs(y[i] - x[i]);
        if (isfinite(change)) {
            sum->relative_change += change * change;
            sum->max_change = SV_MAX(sum->max_change, change);
        } else if (isfinite(x[i])) {
            sum->relative_change = INFINITY;
        }
    }
}

static uint32_t count_changed(const void *a, const void *b, size_t count, size_t size) {
    uint32_t changed = 0;
    if (count == SV_SCAN_BLOCK && size == sizeof(uint32_t)) {
        for (size_t i = 0; i < SV_SCAN_BLOCK; i++)
            changed += ((const uint32_t *)a)[i] != ((const uint32_t *)b)[i];
    } else if (count == SV_SCAN_BLOCK && size == sizeof(uint16_t)) {
        for (size_t i = 0; i < SV_SCAN_BLOCK; i++)
            changed += ((const uint16_t *)a)[i] != ((const uint16_t *)b)[i];
    } else {
        for (size_t at = 0; at < count * size; at += size)
            changed += memcmp((const uint8_t *)a + at, (const uint8_t *)b + at, size) != 0;
    }
    return changed;
}

void sv_compare_elements(sv_tensor_difference *sum, const uint8_t *before, const uint8_t *after,
                         size_t size) {
    sv_dtype dtype = sum->after->tensor.dtype;
    size_t element_bytes = sv_dtype_size(dtype), number_bytes = sv_dtype_size(sv_real_dtype(dtype));
    for (size_t at = 0; at < size; at += SV_SCAN_BLOCK * number_bytes) {
        size_t bytes = SV_MIN(SV_SCAN_BLOCK * number_bytes, size - at),
               count = bytes / number_bytes;
        uint32_t changed =
            count_changed(before + at, after + at, bytes / element_bytes, element_bytes);
        if (changed == 0)
            continue;
        sum->changed_count += changed;
        double x[SV_SCAN_BLOCK], y[SV_SCAN_BLOCK];
        sv_widen(dtype, before + at, x, count);
        sv_widen(dtype, after + at, y, count);
        if (count < SV_SCAN_BLOCK || !add_whole_block(sum, x, y))
            add_each(sum, x, y, count);
    }
}
