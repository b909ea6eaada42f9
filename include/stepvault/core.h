/* Statuses, element types, roles and limits. */
#ifndef STEPVAULT_CORE_H
#define STEPVAULT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SV_API extern "C" __attribute__((visibility("default")))
#else
#define SV_API __attribute__((visibility("default")))
#endif

#define SV_FORMAT_VERSION 1
#define SV_MAX_DIMS 16
#define SV_MAX_NAME_BYTES 4096
#define SV_MAX_VALUE_BYTES 268435456
#define SV_MAX_METRICS 4096
#define SV_MAX_RANKS 1048576
/* 64 hex digits and a NUL. */
#define SV_ID_TEXT_SIZE 65

typedef enum sv_status {
    SV_OK = 0,
    SV_ERR_INVALID,   /* a bad argument or input file, or a limit exceeded */
    SV_ERR_NOT_FOUND, /* no such store, checkpoint, tensor, value or file */
    SV_ERR_NOT_STORE, /* the location holds something else */
    SV_ERR_VERSION,   /* written in a newer format */
    SV_ERR_MISMATCH,  /* the state does not fit the checkpoint, or ranks disagree */
    SV_ERR_CORRUPT,   /* stored bytes are damaged or missing */
    SV_ERR_IO,        /* the storage failed; trying again may work */
    SV_ERR_NO_SPACE,
    SV_ERR_NO_MEMORY,
    SV_ERR_EXISTS,
    SV_ERR_FENCED,    /* history was moved after this job started */
    SV_ERR_GROUP,     /* a rank died or did not answer in time */
    SV_ERR_CANCELLED, /* a callback asked to stop */
    SV_ERR_DEVICE,    /* CUDA is missing, or failed */
    SV_ERR_FORKED     /* the handle belongs to the parent process */
} sv_status;

/* Why this thread's last failed call failed. Valid until the thread's next call. It is UTF-8 and
 * has no control character but newline, so it is safe to print. */
SV_API const char *sv_error_message(void);

/* For callbacks: records `message` as this thread's error and returns `status`. */
SV_API sv_status sv_set_error(sv_status status, const char *message);

/* Copies `text` to `out` with control characters and invalid UTF-8 written as \xNN, cut to fit
 * `size`, which is at least 1. Returns `out`. */
SV_API const char *sv_printable(const char *text, char *out, size_t size);

SV_API const char *sv_version(void);

/* The numbers are stored in manifests. Elements are little-endian. */
typedef enum sv_dtype {
    SV_BOOL = 0,
    SV_U8 = 1,
    SV_I8 = 2,
    SV_U16 = 3,
    SV_I16 = 4,
    SV_U32 = 5,
    SV_I32 = 6,
    SV_U64 = 7,
    SV_I64 = 8,
    SV_F16 = 9,
    SV_BF16 = 10,
    SV_F32 = 11,
    SV_F64 = 12,
    SV_F8_E4M3 = 13,
    SV_F8_E5M2 = 14,
    SV_F8_E4M3FNUZ = 15,
    SV_F8_E5M2FNUZ = 16,
    SV_F8_E8M0 = 17,
    SV_C32 = 18,  /* two F16 */
    SV_C64 = 19,  /* two F32 */
    SV_C128 = 20, /* two F64 */
    SV_DTYPE_COUNT = 21
} sv_dtype;

/* Bytes an element; 0 if `dtype` is unknown. */
SV_API size_t sv_dtype_size(sv_dtype dtype);
/* The name after SV_, such as "BF16"; NULL if `dtype` is unknown. */
SV_API const char *sv_dtype_name(sv_dtype dtype);
SV_API sv_status sv_dtype_parse(const char *name, sv_dtype *dtype);

/* What a tensor or value is for, so that recovery can act on it. Stored in manifests. */
typedef enum sv_role {
    SV_ROLE_OTHER = 0,
    SV_ROLE_WEIGHT = 1,
    SV_ROLE_MASTER = 2,
    SV_ROLE_MOMENT1 = 3,
    SV_ROLE_MOMENT2 = 4,
    SV_ROLE_BUFFER = 5,
    SV_ROLE_STEP_COUNT = 6, /* an optimizer's bias-correction count */
    SV_ROLE_OPTIMIZER = 7,  /* any other optimizer state */
    SV_ROLE_RNG = 8,
    SV_ROLE_SCHEDULE = 9,
    SV_ROLE_LOSS_SCALE = 10,
    SV_ROLE_DATA_POSITION = 11,
    SV_ROLE_COUNT = 12
} sv_role;

/* The name after SV_ROLE_ in lower case, such as "moment1"; NULL if `role` is unknown. */
SV_API const char *sv_role_name(sv_role role);

#endif
