/* Rounding between F64, F32, F16 and BF16: once, to nearest, ties to even. */
#ifndef SV_RECOVERY_CONVERT_CAST_H
#define SV_RECOVERY_CONVERT_CAST_H

#include <stepvault/core.h>

bool sv_can_cast(sv_dtype dtype);
/* The dtypes differ. Both arrays are aligned to their elements, and do not overlap. */
void sv_cast(sv_dtype from, const void *in, sv_dtype to, void *out, size_t count);
/* Whether a finite value becomes infinite. */
bool sv_cast_overflows(double value, sv_dtype to);

#endif
