/* Floating-point dtypes, and elements as doubles. */
#ifndef SV_FORMAT_FLOATS_H
#define SV_FORMAT_FLOATS_H

#include <string.h>

#include <stepvault/core.h>

/* The dtype of each half of a complex number. Any other dtype comes back as it is. */
sv_dtype sv_real_dtype(sv_dtype dtype);
/* True for complex dtypes too. */
bool sv_is_float(sv_dtype dtype);

/* The value at `element`, at any alignment: for a complex dtype, one half of a number.
 * Exact, but for 64-bit integers past 2^53, whatever the thread's flush-to-zero mode. */
double sv_to_double(sv_dtype dtype, const void *element);

static inline double sv_double_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* `exponent` is -1022 to 1023. */
static inline double sv_power_of_two(int exponent) {
    return sv_double_from_bits((uint64_t)(exponent + 1023) << 52);
}

#endif
