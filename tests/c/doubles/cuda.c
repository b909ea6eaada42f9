#include "doubles/cuda.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { DEVICE_SHIFT = 56, MOST_PINNED = 256 };

struct CUctx_st {
    int device;
};

/* The first `count` pieces of work of a stream. */
typedef struct place {
    sv_cuda_stream stream;
    long count;
} place;

typedef struct work {
    place awaited;
    uint8_t *to;
    const uint8_t *from;
    size_t width, height, to_pitch, from_pitch;
    struct work *next;
} work;

struct CUstream_st {
    int device;
    long queued, done;
    work *first, *last;
    struct CUstream_st *older; /* streams are never freed, since events point to them */
};

struct CUevent_st {
    int device;
    place recorded;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[DOUBLE_DEVICES] = {{0}, {1}};
static struct CUstream_st default_streams[DOUBLE_DEVICES] = {{.device = 0}, {.device = 1}};
static sv_cuda_stream newest_stream;
static struct {
    void *data;
    size_t size;
} pinned[MOST_PINNED];
static double_counters counters;
static long calls_until_failure;
static bool stalled, refuses_pinning;
static _Thread_local sv_cuda_context current;
static _Thread_local bool is_staller;
static _Thread_local long waits_here;

#define DECLARE(name, ...) unsigned name(__VA_ARGS__);
SV_CUDA_CALLS(DECLARE)

static unsigned unlock(unsigned result) {
    (void)pthread_mutex_unlock(&lock);
    return result;
}

/* Begins a call that needs a context, and may be made to fail. */
#define BEGIN()                                                                                    \
    (void)pthread_mutex_lock(&lock);                                                               \
    if (!current || (calls_until_failure > 0 && --calls_until_failure == 0))                       \
    return unlock(current ? OUT_OF_MEMORY : INVALID_CONTEXT)

static sv_cuda_stream resolve(sv_cuda_stream stream) {
    return stream ? stream : &default_streams[current->device];
}

static int device_of(sv_cuda_address address) {
    return (int)(address >> DEVICE_SHIFT) - 1;
}

void *double_address(int device, const void *memory) {
    return (char *)memory + ((size_t)(device + 1) << DEVICE_SHIFT);
}

void *double_memory(sv_cuda_address address) {
    return (void *)(uintptr_t)(address << 8 >> 8); // NOLINT(performance-no-int-to-ptr)
}

static unsigned push(sv_cuda_stream stream, work given) {
    work *kept = malloc(sizeof *kept);
    if (!kept)
        return OUT_OF_MEMORY;
    *kept = given;
    *(stream->first ? &stream->last->next : &stream->first) = kept;
    stream->last = kept;
    stream->queued++;
    counters.unfinished_work += given.height > 0;
    return 0;
}

static void run_to(place end) { // NOLINT(misc-no-recursion)
    while (end.stream && end.stream->done < end.count) {
        work *next = end.stream->first;
        run_to(next->awaited);
        for (size_t row = 0; row < next->height; row++)
            memcpy(next->to + row * next->to_pitch, next->from + row * next->from_pitch,
                   next->width);
        counters.unfinished_work -= next->height > 0;
        end.stream->first = next->next;
        end.stream->done++;
        free(next);
    }
}

static unsigned wait_for(place end) {
    waits_here++;
    while (stalled && !is_staller)
        (void)pthread_cond_wait(&resumed, &lock);
    run_to(end);
    return 0;
}

static place end_of(sv_cuda_stream stream) {
    return (place){stream, stream->queued};
}

static sv_cuda_stream new_stream(int device) {
    sv_cuda_stream stream = calloc(1, sizeof *stream);
    if (stream) {
        *stream = (struct CUstream_st){.device = device, .older = newest_stream};
        newest_stream = stream;
    }
    return stream;
}

sv_cuda_stream double_stream(int device) {
    (void)pthread_mutex_lock(&lock);
    sv_cuda_stream stream = new_stream(device);
    (void)unlock(0);
    return stream;
}

void double_copy(sv_cuda_stream stream, void *to, const void *from, size_t size) {
    (void)pthread_mutex_lock(&lock);
    (void)unlock(push(stream, (work){.to = to, .from = from, .width = size, .height = 1}));
}

void double_run(sv_cuda_stream stream) {
    (void)pthread_mutex_lock(&lock);
    run_to(end_of(stream));
    (void)unlock(0);
}

void double_stall_others(bool stall) {
    (void)pthread_mutex_lock(&lock);
    stalled = is_staller = stall;
    (void)pthread_cond_broadcast(&resumed);
    (void)unlock(0);
}

long double_fail_call(long nth) {
    (void)pthread_mutex_lock(&lock);
    long left = calls_until_failure;
    calls_until_failure = nth;
    (void)unlock(0);
    return left;
}

void double_refuse_pinning(bool refuse) {
    refuses_pinning = refuse;
}

double_counters double_count(void) {
    (void)pthread_mutex_lock(&lock);
    double_counters now = counters;
    (void)unlock(0);
    now.waits_here = waits_here;
    return now;
}

unsigned cuInit(unsigned flags) {
    return flags ? INVALID_VALUE : 0;
}

unsigned cuDriverGetVersion(int *version) {
    *version = 12040;
    return 0;
}

unsigned cuGetErrorString(unsigned error, const char **text) {
    *text = error == OUT_OF_MEMORY ? "a planted fault" : "a wrong call";
    return 0;
}

unsigned cuDeviceGetCount(int *count) {
    *count = DOUBLE_DEVICES;
    return 0;
}

unsigned cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal < DOUBLE_DEVICES ? 0 : INVALID_VALUE;
}

unsigned cuDevicePrimaryCtxRetain(sv_cuda_context *context, int device) {
    *context = &contexts[device];
    return 0;
}

/* The stack is one deep, so that a missing pop shows. */
unsigned cuCtxPushCurrent_v2(sv_cuda_context context) {
    if (current)
        return INVALID_CONTEXT;
    current = context;
    return 0;
}

unsigned cuCtxPopCurrent_v2(sv_cuda_context *context) {
    *context = current;
    current = NULL;
    return 0;
}

unsigned cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    *mode = 0;
    return 0;
}

unsigned cuPointerGetAttribute(void *value, unsigned attribute, sv_cuda_address address) {
    if (device_of(address) < 0)
        return INVALID_VALUE;
    *(int *)value =
        attribute == SV_CUDA_POINTER_MEMORY_TYPE ? SV_CUDA_MEMORY_DEVICE : device_of(address);
    return 0;
}

unsigned cuMemAlloc_v2(sv_cuda_address *address, size_t size) {
    BEGIN();
    void *memory = malloc(size);
    *address = (uintptr_t)double_address(current->device, memory);
    return unlock(memory ? 0 : OUT_OF_MEMORY); // NOLINT(clang-analyzer-unix.Malloc)
}

unsigned cuMemFree_v2(sv_cuda_address address) {
    free(double_memory(address));
    return 0;
}

static unsigned repin(const void *old, void *data, size_t size) {
    for (size_t i = 0; i < MOST_PINNED; i++) {
        if (pinned[i].data == old) {
            counters.pinned_bytes += (long)size - (long)pinned[i].size;
            pinned[i].data = data;
            pinned[i].size = size;
            return 0;
        }
    }
    return INVALID_VALUE;
}

unsigned cuMemHostRegister_v2(void *data, size_t size, unsigned flags) {
    BEGIN();
    counters.pinnings++;
    bool refused = refuses_pinning || flags != SV_CUDA_REGISTER_PORTABLE;
    return unlock(refused ? OUT_OF_MEMORY : repin(NULL, data, size));
}

unsigned cuMemHostUnregister(void *data) {
    (void)pthread_mutex_lock(&lock);
    return unlock(repin(data, NULL, 0));
}

unsigned cuStreamCreate(sv_cuda_stream *stream, unsigned flags) {
    BEGIN();
    *stream = flags == SV_CUDA_STREAM_NON_BLOCKING ? new_stream(current->device) : NULL;
    return unlock(*stream ? 0 : INVALID_VALUE);
}

unsigned cuStreamDestroy_v2(sv_cuda_stream stream) {
    return stream ? 0 : INVALID_HANDLE;
}

unsigned cuStreamWaitEvent(sv_cuda_stream stream, sv_cuda_event event, unsigned flags) {
    BEGIN();
    return unlock(flags ? INVALID_VALUE
                        : push(resolve(stream), (work){.awaited = event->recorded}));
}

/* Never made to fail, since it is how the library tidies up after a failure. */
unsigned cuStreamSynchronize(sv_cuda_stream stream) {
    (void)pthread_mutex_lock(&lock);
    return unlock(current ? wait_for(end_of(resolve(stream))) : INVALID_CONTEXT);
}

unsigned cuStreamQuery(sv_cuda_stream stream) {
    return cuStreamSynchronize(stream);
}

unsigned cuEventCreate(sv_cuda_event *event, unsigned flags) {
    BEGIN();
    *event = flags & SV_CUDA_EVENT_DISABLE_TIMING ? calloc(1, sizeof **event) : NULL;
    if (!*event)
        return unlock(INVALID_VALUE);
    (*event)->device = current->device;
    counters.events++;
    return unlock(0);
}

unsigned cuEventDestroy_v2(sv_cuda_event event) {
    (void)pthread_mutex_lock(&lock);
    counters.events--;
    free(event);
    return unlock(0);
}

unsigned cuEventRecord(sv_cuda_event event, sv_cuda_stream stream) {
    BEGIN();
    if (resolve(stream)->device != event->device)
        return unlock(INVALID_HANDLE);
    event->recorded = end_of(resolve(stream));
    return unlock(0);
}

unsigned cuEventSynchronize(sv_cuda_event event) {
    BEGIN();
    return unlock(wait_for(event->recorded));
}

static uint8_t *memory_of(const sv_cuda_side *side) {
    if (side->memory_type == SV_CUDA_MEMORY_HOST)
        return side->host;
    return device_of(side->device) == current->device ? double_memory(side->device) : NULL;
}

static unsigned copy(const sv_cuda_rows *rows, sv_cuda_stream stream) {
    BEGIN();
    work given = {.to = memory_of(&rows->to),
                  .from = memory_of(&rows->from),
                  .width = rows->width,
                  .height = rows->height,
                  .to_pitch = rows->to.pitch,
                  .from_pitch = rows->from.pitch};
    bool valid = given.to && given.from && given.to_pitch >= given.width &&
                 given.from_pitch >= given.width && resolve(stream)->device == current->device;
    return unlock(valid ? push(resolve(stream), given) : INVALID_VALUE);
}

unsigned cuMemcpy2DAsync_v2(const struct CUDA_MEMCPY2D_st *rows, sv_cuda_stream stream) {
    return copy((const sv_cuda_rows *)rows, stream);
}

static sv_cuda_side on_host(const void *data, size_t size) {
    return (sv_cuda_side){.memory_type = SV_CUDA_MEMORY_HOST, .host = (void *)data, .pitch = size};
}

static sv_cuda_side on_device(sv_cuda_address address, size_t size) {
    return (sv_cuda_side){.memory_type = SV_CUDA_MEMORY_DEVICE, .device = address, .pitch = size};
}

unsigned cuMemcpyDtoHAsync_v2(void *to, sv_cuda_address from, size_t size, sv_cuda_stream stream) {
    return copy(&(sv_cuda_rows){on_device(from, size), on_host(to, size), size, 1}, stream);
}

unsigned cuMemcpyHtoDAsync_v2(sv_cuda_address to, const void *from, size_t size,
                              sv_cuda_stream stream) {
    return copy(&(sv_cuda_rows){on_host(from, size), on_device(to, size), size, 1}, stream);
}
