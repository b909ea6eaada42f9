#include "store/handle.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "store/io/contract.h"

sv_status sv_store_usable(const sv_store *store) {
    if (!store)
        return sv_fail(SV_ERR_INVALID, "the store is NULL");
    if (store->process != getpid())
        return sv_fail(SV_ERR_FORKED,
                       "%s was opened by the parent of this process. Open it again here.",
                       store->location);
    return SV_OK;
}

sv_status sv_store_enter(sv_store *store) {
    SV_TRY(sv_store_usable(store));
    if (atomic_exchange(&store->in_call, true))
        return sv_fail(
            SV_ERR_INVALID,
            "this handle of %s is in a save or load already, on another thread or "
            "around this callback. Make such calls one at a time, or open another handle.",
            store->location);
    return SV_OK;
}

sv_status sv_store_leave(sv_store *store, sv_status status) {
    store->in_call = false;
    return status;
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
    return sv_random_bytes(nonce->bytes, sizeof nonce->bytes);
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
