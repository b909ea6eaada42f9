/* The tiered codec's settings, and choosing them. docs/codecs.md explains the words. */
#ifndef SV_FORMAT_TIERED_PLAN_H
#define SV_FORMAT_TIERED_PLAN_H

#include "format/vector/kernels.h"

#define SV_MAX_TIERS 8

typedef struct sv_plan {
    uint8_t width, rotation, plain_bits, has_offsets, tier_count;
    sv_tier tiers[SV_MAX_TIERS];
} sv_plan;

/* Plans for a leaf of `dtype`: for floats by their exponents, otherwise byte by byte.
 * Returns the size that the plan is expected to store, or SIZE_MAX if there is none.
 * Writes up to `size` + SV_GROUP_SYMBOLS bytes of `scratch`. */
size_t sv_plan_make(sv_plan *plan, sv_dtype dtype, const uint8_t *leaf, size_t size,
                    uint8_t *scratch);

#endif
