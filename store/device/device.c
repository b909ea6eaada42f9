#include "store/device/device.h"

#include <pthread.h>

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static sv_device devices[SV_MOST_DEVICES];

static _Thread_local bool entered;
static _Thread_local unsigned capture_mode;

sv_status sv_device_enter(const sv_device *device) {
    SV_TRY(SV_CUDA(cuCtxPushCurrent_v2, device->context));
    entered = true;
    /* Otherwise a wait here would spoil a CUDA graph that another thread is capturing. */
    capture_mode = SV_CUDA_CAPTURE_RELAXED;
    (void)sv_cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
    return SV_OK;
}

sv_status sv_device_leave(sv_status status) {
    sv_cuda_context left;
    if (entered) {
        (void)sv_cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
        (void)sv_cuda.cuCtxPopCurrent_v2(&left);
    }
    entered = false;
    return status;
}

static sv_status complete(sv_device *device) {
    int handle;
    if (!device->context) {
        SV_TRY(SV_CUDA(cuDeviceGet, &handle, device->ordinal));
        SV_TRY(SV_CUDA(cuDevicePrimaryCtxRetain, &device->context, handle));
    }
    sv_cuda_stream *streams[] = {&device->snapshot_stream, &device->transfer_stream};
    for (size_t i = 0; i < SV_COUNT_OF(streams); i++) {
        if (!*streams[i])
            SV_TRY(SV_ON_DEVICE(device, cuStreamCreate, streams[i], SV_CUDA_STREAM_NON_BLOCKING));
    }
    return SV_OK;
}

sv_status sv_device_open(int ordinal, const sv_device **device) {
    if (ordinal < 0 || ordinal >= SV_MOST_DEVICES)
        return sv_fail(SV_ERR_INVALID, "device %d is not one of 0 to %d", ordinal,
                       SV_MOST_DEVICES - 1);
    SV_TRY(sv_cuda_load());
    (void)pthread_mutex_lock(&devices_lock);
    if (!devices[ordinal].context)
        devices[ordinal].ordinal = ordinal;
    sv_status status = complete(&devices[ordinal]);
    (void)pthread_mutex_unlock(&devices_lock);
    *device = &devices[ordinal];
    return status == SV_OK ? SV_OK : sv_fail_within(status, "cannot open device %d", ordinal);
}

sv_status sv_device_of(const void *data, const sv_device **device) {
    SV_TRY(sv_cuda_load());
    unsigned type = 0;
    int ordinal;
    (void)sv_cuda.cuPointerGetAttribute(&type, SV_CUDA_POINTER_MEMORY_TYPE, (uintptr_t)data);
    if (type != SV_CUDA_MEMORY_DEVICE)
        return sv_fail(SV_ERR_INVALID, "it is marked on_device, but its data is not CUDA memory");
    SV_TRY(
        SV_CUDA(cuPointerGetAttribute, &ordinal, SV_CUDA_POINTER_DEVICE_ORDINAL, (uintptr_t)data));
    return sv_device_open(ordinal, device);
}

sv_status sv_marker_set(sv_marker *mark, const sv_device *device, sv_cuda_stream stream) {
    mark->device = device;
    mark->passed = false;
    if (!mark->event)
        SV_TRY(SV_ON_DEVICE(device, cuEventCreate, &mark->event,
                            SV_CUDA_EVENT_BLOCKING_SYNC | SV_CUDA_EVENT_DISABLE_TIMING));
    return SV_ON_DEVICE(device, cuEventRecord, mark->event, stream);
}

sv_status sv_marker_wait(sv_marker *mark) {
    if (mark->event && !mark->passed) {
        SV_TRY(SV_ON_DEVICE(mark->device, cuEventSynchronize, mark->event));
        mark->passed = true;
    }
    return SV_OK;
}

sv_status sv_marker_hold(const sv_marker *mark, const sv_device *device, sv_cuda_stream stream) {
    return mark->event ? SV_ON_DEVICE(device, cuStreamWaitEvent, stream, mark->event, 0) : SV_OK;
}

void sv_marker_free(sv_marker *mark) {
    if (mark->event)
        SV_TIDY_DEVICE(mark->device, cuEventDestroy_v2, mark->event);
    mark->event = NULL;
}

sv_status sv_pinned_reserve(sv_pinned *pinned, const sv_device *device, size_t size) {
    if (size <= pinned->pages.size)
        return SV_OK;
    sv_pinned_free(pinned);
    SV_TRY(sv_pages_reserve(&pinned->pages, size));
    SV_TRY(SV_ON_DEVICE(device, cuMemHostRegister_v2, pinned->pages.data, pinned->pages.size,
                        SV_CUDA_REGISTER_PORTABLE));
    pinned->pinned_by = device;
    return SV_OK;
}

void sv_pinned_free(sv_pinned *pinned) {
    if (pinned->pinned_by)
        SV_TIDY_DEVICE(pinned->pinned_by, cuMemHostUnregister, pinned->pages.data);
    pinned->pinned_by = NULL;
    sv_pages_unmap(&pinned->pages);
}
