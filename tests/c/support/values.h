/* Seeded tensors of the kinds that checkpoints hold. */
#ifndef SV_TESTS_VALUES_H
#define SV_TESTS_VALUES_H

#include <stepvault/checkpoint.h>

typedef enum value_kind {
    VALUES_WEIGHTS,  /* normal, of one scale */
    VALUES_MOMENT1,  /* normal, scaled by row and by column */
    VALUES_MOMENT2,  /* positive, near the square of that scale */
    VALUES_SPARSE,   /* weights, nine in ten of them 0 */
    VALUES_ROWS,     /* weights, with three rows in four all 0 */
    VALUES_REPEATED, /* the same 24 weights over and over */
    VALUES_NOISE,    /* any bits */
    VALUES_KIND_COUNT
} value_kind;

/* Integers take the values' low digits. Floats are cut toward 0, within their finite range. */
void fill_values(uint64_t seed, value_kind kind, sv_dtype dtype, uint8_t *out, size_t size);

/* One value at a time, in doubles. */
sv_health plain_health(sv_dtype dtype, const uint8_t *data, size_t size);
bool health_agrees(const sv_health *got, const sv_health *expected);

#endif
