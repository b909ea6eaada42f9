/* The bit fields of floating-point dtypes, and their values as doubles. */
#ifndef SV_FORMAT_FLOATS_H
#define SV_FORMAT_FLOATS_H

#include <stepvault/core.h>

/* The dtype of each half of a complex number. Any other dtype comes back as it is. */
sv_dtype sv_real_dtype(sv_dtype dtype);
/* True for complex dtypes too. */
bool sv_is_float(sv_dtype dtype);

/* The value at `element`, at any alignment: for a complex dtype, one half of a number.
 * Exact, but for 64-bit integers past 2^53, whatever the thread's flush-to-zero mode. */
double sv_to_double(sv_dtype dtype, const void *element);

#endif
