#include "store/device/nccl.h"

#include <dlfcn.h>
#include <pthread.h>

sv_nccl_calls sv_nccl;
static sv_failure load_failure;

/* In a process that has loaded an NCCL already, this finds that one. */
static sv_status load(void) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return sv_fail(SV_ERR_DEVICE, "NCCL is not on the library path: %s", dlerror());
    const char *missing = NULL;
#define FIND(name, ...) SV_FIND_CALL(sv_nccl, name)
    SV_NCCL_CALLS(FIND)
    FIND(ncclGetErrorString)
    if (missing)
        return sv_fail(SV_ERR_DEVICE, "NCCL 2.14 or later is needed: this one lacks %s", missing);
    return SV_OK;
}

static void load_and_keep(void) {
    sv_failure_keep(&load_failure, load());
}

sv_status sv_nccl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_and_keep);
    return sv_failure_raise(&load_failure);
}
