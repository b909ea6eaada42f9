#include "store/device/cuda.h"

#include <dlfcn.h>
#include <pthread.h>

sv_cuda_calls sv_cuda;
static sv_failure load_failure;

void *sv_find_call(void *library, const char *name, const char **missing) {
    void *call = dlsym(library, name);
    if (!call)
        *missing = name;
    return call;
}

sv_status sv_cuda_check(const char *name, unsigned result) {
    if (result == 0)
        return SV_OK;
    const char *text = NULL;
    (void)sv_cuda.cuGetErrorString(result, &text);
    return sv_fail(SV_ERR_DEVICE, "%s: %s (CUDA error %u)", name, text ? text : "unknown", result);
}

static sv_status load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return sv_fail(SV_ERR_DEVICE, "device memory needs NVIDIA's driver: %s", dlerror());
    const char *missing = NULL;
#define FIND(name, ...) SV_FIND_CALL(sv_cuda, name)
    SV_CUDA_CALLS(FIND)
    if (missing)
        return sv_fail(SV_ERR_DEVICE, "NVIDIA's driver is too old: it lacks %s", missing);
    return SV_CUDA(cuInit, 0);
}

static void load_and_keep(void) {
    sv_failure_keep(&load_failure, load());
}

sv_status sv_cuda_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_and_keep);
    return sv_failure_raise(&load_failure);
}
