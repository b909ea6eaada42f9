/* NCCL, opened at first use. tests/c/test_device_headers.c checks these declarations. */
#ifndef SV_STORE_DEVICE_NCCL_H
#define SV_STORE_DEVICE_NCCL_H

#include <stepvault/device.h>

#include "store/device/cuda.h"

typedef struct ncclComm *sv_nccl_communicator;

/* The first version with calls that do not block. */
enum { SV_NCCL_OLDEST = 21403, SV_NCCL_IN_PROGRESS = 7, SV_NCCL_BYTE = 1 };
#define SV_NCCL_CONFIG_MAGIC 0xcafebeef

/* That version's ncclConfig_t. Later ones take their defaults for the fields that they added. */
typedef struct sv_nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
} sv_nccl_config;

#define SV_NCCL_CALLS(X)                                                                           \
    X(ncclGetVersion, int *)                                                                       \
    X(ncclGetUniqueId, sv_nccl_id *)                                                               \
    X(ncclCommInitRankConfig, sv_nccl_communicator *, int, sv_nccl_id, int, sv_nccl_config *)      \
    X(ncclCommGetAsyncError, sv_nccl_communicator, unsigned *)                                     \
    X(ncclCommFinalize, sv_nccl_communicator)                                                      \
    X(ncclCommDestroy, sv_nccl_communicator)                                                       \
    X(ncclCommAbort, sv_nccl_communicator)                                                         \
    X(ncclSend, const void *, size_t, unsigned, int, sv_nccl_communicator, sv_cuda_stream)         \
    X(ncclRecv, void *, size_t, unsigned, int, sv_nccl_communicator, sv_cuda_stream)

typedef struct sv_nccl_calls {
    SV_NCCL_CALLS(SV_CALL_MEMBER)
    const char *(*ncclGetErrorString)(unsigned);
} sv_nccl_calls;

/* Usable once sv_nccl_load has succeeded. */
extern sv_nccl_calls sv_nccl;

sv_status sv_nccl_load(void);

#endif
