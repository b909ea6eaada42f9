/* The CUDA driver, opened at first use, so that one build serves machines with and without it.
 * tests/c/test_device_headers.c compares these declarations with NVIDIA's. */
#ifndef SV_STORE_DEVICE_CUDA_H
#define SV_STORE_DEVICE_CUDA_H

#include "format/error.h"

typedef struct CUctx_st *sv_cuda_context;
typedef struct CUstream_st *sv_cuda_stream;
typedef struct CUevent_st *sv_cuda_event;
typedef unsigned long long sv_cuda_address;
struct CUDA_MEMCPY2D_st;

enum {
    SV_CUDA_NOT_READY = 600,
    SV_CUDA_MEMORY_HOST = 1,
    SV_CUDA_MEMORY_DEVICE = 2,
    SV_CUDA_POINTER_MEMORY_TYPE = 2,
    SV_CUDA_POINTER_DEVICE_ORDINAL = 9,
    SV_CUDA_STREAM_NON_BLOCKING = 1,
    SV_CUDA_EVENT_BLOCKING_SYNC = 1,
    SV_CUDA_EVENT_DISABLE_TIMING = 2,
    SV_CUDA_REGISTER_PORTABLE = 1,
    SV_CUDA_CAPTURE_RELAXED = 2
};

typedef struct sv_cuda_side {
    size_t x, y;
    unsigned memory_type;
    void *host;
    sv_cuda_address device;
    void *array;
    size_t pitch;
} sv_cuda_side;

/* Laid out as CUDA_MEMCPY2D. */
typedef struct sv_cuda_rows {
    sv_cuda_side from, to;
    size_t width, height;
} sv_cuda_rows;

#define SV_CUDA_CALLS(X)                                                                           \
    X(cuInit, unsigned)                                                                            \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuGetErrorString, unsigned, const char **)                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDevicePrimaryCtxRetain, sv_cuda_context *, int)                                            \
    X(cuCtxPushCurrent_v2, sv_cuda_context)                                                        \
    X(cuCtxPopCurrent_v2, sv_cuda_context *)                                                       \
    X(cuThreadExchangeStreamCaptureMode, unsigned *)                                               \
    X(cuPointerGetAttribute, void *, unsigned, sv_cuda_address)                                    \
    X(cuMemAlloc_v2, sv_cuda_address *, size_t)                                                    \
    X(cuMemFree_v2, sv_cuda_address)                                                               \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
    X(cuMemHostUnregister, void *)                                                                 \
    X(cuStreamCreate, sv_cuda_stream *, unsigned)                                                  \
    X(cuStreamDestroy_v2, sv_cuda_stream)                                                          \
    X(cuStreamWaitEvent, sv_cuda_stream, sv_cuda_event, unsigned)                                  \
    X(cuStreamSynchronize, sv_cuda_stream)                                                         \
    X(cuStreamQuery, sv_cuda_stream)                                                               \
    X(cuEventCreate, sv_cuda_event *, unsigned)                                                    \
    X(cuEventDestroy_v2, sv_cuda_event)                                                            \
    X(cuEventRecord, sv_cuda_event, sv_cuda_stream)                                                \
    X(cuEventSynchronize, sv_cuda_event)                                                           \
    X(cuMemcpyDtoHAsync_v2, void *, sv_cuda_address, size_t, sv_cuda_stream)                       \
    X(cuMemcpyHtoDAsync_v2, sv_cuda_address, const void *, size_t, sv_cuda_stream)                 \
    X(cuMemcpy2DAsync_v2, const struct CUDA_MEMCPY2D_st *, sv_cuda_stream)

/* Each call of CUDA and NCCL returns 0, or the number of an error. */
#define SV_CALL_MEMBER(name, ...) unsigned (*(name))(__VA_ARGS__);
/* For a function with `library` and `missing`, which becomes the name of a call that it lacks. */
#define SV_FIND_CALL(table, name)                                                                  \
    (table).name = (__typeof__((table).name))sv_find_call(library, #name, &missing);
void *sv_find_call(void *library, const char *name, const char **missing);

typedef struct sv_cuda_calls {
    SV_CUDA_CALLS(SV_CALL_MEMBER)
} sv_cuda_calls;

/* Usable once sv_cuda_load has succeeded. */
extern sv_cuda_calls sv_cuda;

sv_status sv_cuda_load(void);
/* Turns what the call `name` returned into a status. */
sv_status sv_cuda_check(const char *name, unsigned result);
#define SV_CUDA(name, ...) sv_cuda_check(#name, sv_cuda.name(__VA_ARGS__))

#endif
