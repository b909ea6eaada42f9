/* Counting non-finite values and measuring the rest. */
#ifndef SV_FORMAT_HEALTH_H
#define SV_FORMAT_HEALTH_H

#include <stepvault/checkpoint.h>

/* Adds `size` bytes of elements, at any alignment. Does nothing for integers and bool.
 * The sum's relative error is under 1e-5. It stops at DBL_MAX, which only F64 can reach. */
void sv_health_add(sv_health *health, sv_dtype dtype, const void *data, size_t size);
void sv_health_merge(sv_health *health, const sv_health *other);

#endif
