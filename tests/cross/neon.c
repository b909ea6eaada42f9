/* Compares the NEON path with the portable one. scripts/check-neon.sh builds it without the
 * libraries that the other tests need for Arm. */
#include <stdio.h>
#include <string.h>

#include "format/codec.h"
#include "format/cpu.h"
#include "format/floats.h"
#include "format/health.h"
#include "format/tiered/coder.h"
#include "tests/c/support/values.h"

static uint8_t leaf[SV_LEAF_BYTES], decoded[SV_LEAF_BYTES];
static uint8_t portable[2 * SV_LEAF_BYTES], neon[2 * SV_LEAF_BYTES];

static size_t encode(sv_path path, sv_dtype dtype, size_t size, uint8_t *out) {
    sv_plan plan;
    sv_path_set_cap(path);
    return sv_plan_make(&plan, dtype, leaf, size, out) < size
               ? sv_tiered_encode(&plan, leaf, size, out)
               : size;
}

static bool paths_agree(sv_dtype dtype, size_t size, size_t *coded) {
    size_t stored = encode(SV_PATH_PORTABLE, dtype, size, portable);
    if (encode(SV_PATH_NEON, dtype, size, neon) != stored)
        return false;
    *coded += stored < size;
    if (stored < size &&
        (memcmp(portable, neon, stored) != 0 || !sv_tiered_decode(neon, stored, decoded, size) ||
         memcmp(leaf, decoded, size) != 0))
        return false;
    sv_health got = {0}, expected = plain_health(dtype, leaf, size);
    sv_health_add(&got, dtype, leaf, size);
    return !sv_is_float(dtype) || health_agrees(&got, &expected);
}

int main(void) {
    if (!sv_path_set_cap(SV_PATH_NEON)) {
        fputs("this processor has no NEON\n", stderr);
        return 1;
    }
    size_t leaves = 0, coded = 0;
    for (sv_dtype dtype = 0; dtype < SV_DTYPE_COUNT; dtype++) {
        size_t width = sv_dtype_size(dtype);
        for (value_kind kind = 0; kind < VALUES_KIND_COUNT; kind++) {
            fill_values(leaves, kind, dtype, leaf, sizeof leaf);
            for (size_t count = sizeof leaf / width; count > 100; count = count * 2 / 3, leaves++) {
                if (!paths_agree(dtype, count * width, &coded)) {
                    fprintf(stderr, "NEON differs on %zu %s values of kind %d\n", count,
                            sv_dtype_name(dtype), (int)kind);
                    return 1;
                }
            }
        }
    }
    printf("NEON agrees with the portable path on %zu leaves, %zu of them coded\n", leaves, coded);
    return coded == 0;
}
