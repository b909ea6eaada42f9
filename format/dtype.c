/* The names and sizes behind <stepvault/core.h>. */
#include <strings.h>

#include "format/error.h"

static const struct {
    const char *name;
    uint8_t size;
} dtypes[SV_DTYPE_COUNT] = {
    [SV_BOOL] = {"BOOL", 1},
    [SV_U8] = {"U8", 1},
    [SV_I8] = {"I8", 1},
    [SV_U16] = {"U16", 2},
    [SV_I16] = {"I16", 2},
    [SV_U32] = {"U32", 4},
    [SV_I32] = {"I32", 4},
    [SV_U64] = {"U64", 8},
    [SV_I64] = {"I64", 8},
    [SV_F16] = {"F16", 2},
    [SV_BF16] = {"BF16", 2},
    [SV_F32] = {"F32", 4},
    [SV_F64] = {"F64", 8},
    [SV_F8_E4M3] = {"F8_E4M3", 1},
    [SV_F8_E5M2] = {"F8_E5M2", 1},
    [SV_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", 1},
    [SV_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", 1},
    [SV_F8_E8M0] = {"F8_E8M0", 1},
    [SV_C32] = {"C32", 4},
    [SV_C64] = {"C64", 8},
    [SV_C128] = {"C128", 16},
};

static const char *const roles[SV_ROLE_COUNT] = {
    "other",      "weight",    "master", "moment1",  "moment2",    "buffer",
    "step_count", "optimizer", "rng",    "schedule", "loss_scale", "data_position",
};

size_t sv_dtype_size(sv_dtype dtype) {
    return (unsigned)dtype < SV_DTYPE_COUNT ? dtypes[dtype].size : 0;
}

const char *sv_dtype_name(sv_dtype dtype) {
    return (unsigned)dtype < SV_DTYPE_COUNT ? dtypes[dtype].name : NULL;
}

sv_status sv_dtype_parse(const char *name, sv_dtype *dtype) {
    for (unsigned i = 0; i < SV_DTYPE_COUNT; i++) {
        if (strcasecmp(name, dtypes[i].name) == 0) {
            *dtype = (sv_dtype)i;
            return SV_OK;
        }
    }
    return sv_fail(SV_ERR_INVALID, "unknown dtype \"%s\"", name);
}

const char *sv_role_name(sv_role role) {
    return (unsigned)role < SV_ROLE_COUNT ? roles[role] : NULL;
}

const char *sv_version(void) {
    return STEPVAULT_VERSION;
}
