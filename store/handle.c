#include "store/handle.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

sv_status sv_store_usable(const sv_store *store) {
    if (!store)
        return sv_fail(SV_ERR_INVALID, "the store is NULL");
    if (store->process != getpid())
        return sv_fail(SV_ERR_FORKED,
                       "%s was opened by the parent of this process. Open it again here.",
                       store->location);
    return SV_OK;
}

void sv_warn_of_error(const sv_store *store) {
    /* The callback may call us, and so change the thread's message. */
    sv_failure warning;
    warning.status = SV_OK;
    sv_failure_keep(&warning, SV_ERR_INVALID);
    if (store->options.warn)
        store->options.warn(store->options.context, warning.message);
    else
        (void)fprintf(stderr, "stepvault: WARNING: %s\n", warning.message);
}

sv_counters sv_store_counters(const sv_store *store) {
    return (sv_counters){store->backend->engine, store->read_bytes, store->written_bytes};
}

sv_status sv_nonce_new(sv_nonce *nonce) {
    if (getentropy(nonce->bytes, sizeof nonce->bytes) == 0)
        return SV_OK;
    int number = errno;
    return sv_fail_errno(number, "cannot get random bytes for a file name");
}

static int64_t clock_ms(clockid_t clock) {
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t sv_wall_clock_ms(void) {
    return clock_ms(CLOCK_REALTIME);
}

int64_t sv_monotonic_ms(void) {
    return clock_ms(CLOCK_MONOTONIC);
}
