/* A GPU, through its primary context. Once opened, it stays open for the life of the process. */
#ifndef SV_STORE_DEVICE_DEVICE_H
#define SV_STORE_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "store/device/cuda.h"
#include "store/pages.h"

#define SV_MOST_DEVICES 64

typedef struct sv_device {
    int ordinal;
    sv_cuda_context context;
    sv_cuda_stream snapshot_stream;
    sv_cuda_stream transfer_stream; /* never waits for another */
} sv_device;

sv_status sv_device_open(int ordinal, const sv_device **device);
/* The device that has this memory. */
sv_status sv_device_of(const void *data, const sv_device **device);

/* Makes a driver call on the device, and leaves the thread's context as it was. */
#define SV_ON_DEVICE(device, name, ...)                                                            \
    sv_device_leave(sv_device_enter(device) == SV_OK ? SV_CUDA(name, __VA_ARGS__) : SV_ERR_DEVICE)
/* The same for tidying up: it keeps the thread's message, and its failure does not matter. */
#define SV_TIDY_DEVICE(device, name, ...)                                                          \
    (void)sv_device_leave(                                                                         \
        sv_device_enter(device) == SV_OK && !sv_cuda.name(__VA_ARGS__) ? SV_OK : SV_ERR_DEVICE)
/* Leave after entering, even if that failed. They do not nest. Leaving returns `status`. */
sv_status sv_device_enter(const sv_device *device);
sv_status sv_device_leave(sv_status status);

/* A place in a stream. All zeros is one that has been passed. */
typedef struct sv_marker {
    const sv_device *device;
    sv_cuda_event event;
    atomic_bool passed;
} sv_marker;

/* Puts the mark, or moves it, behind the work that is on the stream now. */
sv_status sv_marker_set(sv_marker *mark, const sv_device *device, sv_cuda_stream stream);
/* Sleeps until the stream has got there. For any number of threads. */
sv_status sv_marker_wait(sv_marker *mark);
/* Makes later work on `stream`, which is one of `device`, wait instead. */
sv_status sv_marker_hold(const sv_marker *mark, const sv_device *device, sv_cuda_stream stream);
void sv_marker_free(sv_marker *mark);

/* Host memory that every device can reach on its own. */
typedef struct sv_pinned {
    sv_pages pages;
    const sv_device *pinned_by;
} sv_pinned;

/* Growing loses the contents. After SV_ERR_DEVICE the pages are there, but not pinned: copies then
 * still work, more slowly, and block the thread that starts them. */
sv_status sv_pinned_reserve(sv_pinned *pinned, const sv_device *device, size_t size);
void sv_pinned_free(sv_pinned *pinned);

#endif
