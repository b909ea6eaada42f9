/* Our declarations of NVIDIA's calls, against NVIDIA's own where those are installed. */
#include "store/device/nccl.h"
#include "support/testing.h"

#define CHECK_CALL(name, ...)                                                                      \
    assert_true(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)));
#define CHECK_FIELD(ours, field, theirs, their_field)                                              \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, their_field))

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif
#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include <nccl.h>
#endif

static void the_driver_is_as_declared(void **unused) {
    (void)unused;
#ifdef CUDA_VERSION
    SV_CUDA_CALLS(CHECK_CALL)
    assert_int_equal(SV_CUDA_NOT_READY, CUDA_ERROR_NOT_READY);
    assert_int_equal(SV_CUDA_MEMORY_HOST, CU_MEMORYTYPE_HOST);
    assert_int_equal(SV_CUDA_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE);
    assert_int_equal(SV_CUDA_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    assert_int_equal(SV_CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    assert_int_equal(SV_CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    assert_int_equal(SV_CUDA_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC);
    assert_int_equal(SV_CUDA_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
    assert_int_equal(SV_CUDA_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE);
    assert_int_equal(SV_CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
    assert_int_equal(sizeof(sv_cuda_rows), sizeof(CUDA_MEMCPY2D));
    CHECK_FIELD(sv_cuda_rows, from.memory_type, CUDA_MEMCPY2D, srcMemoryType);
    CHECK_FIELD(sv_cuda_rows, from.host, CUDA_MEMCPY2D, srcHost);
    CHECK_FIELD(sv_cuda_rows, from.device, CUDA_MEMCPY2D, srcDevice);
    CHECK_FIELD(sv_cuda_rows, from.pitch, CUDA_MEMCPY2D, srcPitch);
    CHECK_FIELD(sv_cuda_rows, to.memory_type, CUDA_MEMCPY2D, dstMemoryType);
    CHECK_FIELD(sv_cuda_rows, to.host, CUDA_MEMCPY2D, dstHost);
    CHECK_FIELD(sv_cuda_rows, to.device, CUDA_MEMCPY2D, dstDevice);
    CHECK_FIELD(sv_cuda_rows, to.pitch, CUDA_MEMCPY2D, dstPitch);
    CHECK_FIELD(sv_cuda_rows, width, CUDA_MEMCPY2D, WidthInBytes);
    CHECK_FIELD(sv_cuda_rows, height, CUDA_MEMCPY2D, Height);
#else
    print_message("cuda.h is not installed\n");
    skip();
#endif
}

static void nccl_is_as_declared(void **unused) {
    (void)unused;
#ifdef NCCL_VERSION_CODE
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    assert_int_equal(config.magic, SV_NCCL_CONFIG_MAGIC);
    CHECK_FIELD(sv_nccl_config, magic, ncclConfig_t, magic);
    CHECK_FIELD(sv_nccl_config, version, ncclConfig_t, version);
    CHECK_FIELD(sv_nccl_config, blocking, ncclConfig_t, blocking);
    assert_int_equal(sizeof(sv_nccl_id), sizeof(ncclUniqueId));
    assert_int_equal(SV_NCCL_IN_PROGRESS, ncclInProgress);
    assert_int_equal(SV_NCCL_BYTE, ncclUint8);
#define sv_nccl_id ncclUniqueId
#define sv_nccl_config ncclConfig_t
    SV_NCCL_CALLS(CHECK_CALL)
#else
    print_message("nccl.h is not installed\n");
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_driver_is_as_declared),
                                       cmocka_unit_test(nccl_is_as_declared)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
