#include "store/save/pending.h"

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

#include "store/crew.h"
#include "store/save/save.h"
#include "store/save/snapshot.h"
#include "store/save/staging.h"

typedef enum stage { STARTING, COPYING, SAVING, WRITTEN, ENDED } stage;

struct sv_pending {
    sv_store *store;
    int process;
    int64_t step;
    sv_state *state;
    sv_staging *staging;
    pthread_t thread;
    atomic_int owners; /* the store and the caller */
    atomic_bool reported;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    stage stage;
    /* Fixed once it has ended: */
    sv_failure failure;
    sv_saved saved;
};

static void enter_stage(sv_pending *pending, stage next) {
    (void)pthread_mutex_lock(&pending->lock);
    pending->stage = next;
    (void)pthread_cond_broadcast(&pending->changed);
    (void)pthread_mutex_unlock(&pending->lock);
}

/* With no deadline, waits for as long as it takes. Returns the stage that it has reached. */
static stage await_stage(sv_pending *pending, stage wanted, const struct timespec *deadline) {
    if (pending->process != getpid())
        return ENDED;
    (void)pthread_mutex_lock(&pending->lock);
    for (int late = 0; pending->stage < wanted && !late;)
        late = deadline ? pthread_cond_timedwait(&pending->changed, &pending->lock, deadline)
                        : pthread_cond_wait(&pending->changed, &pending->lock);
    stage reached = pending->stage;
    (void)pthread_mutex_unlock(&pending->lock);
    return reached;
}

static void *run_in_background(void *argument) {
    sv_pending *pending = argument;
    sv_thread_is_ours();
    if (await_stage(pending, COPYING, NULL) == ENDED)
        return NULL;
    const sv_hooks *hooks = &pending->state->hooks;
    sv_status status = sv_staging_continue(pending->staging, pending->state);
    if (status == SV_OK)
        status = sv_snapshot_copy(pending->store, pending->state, true);
    if (status == SV_OK && hooks->after_copy)
        status = hooks->after_copy(hooks->context);
    if (status != SV_OK)
        sv_staging_drain(pending->staging);
    enter_stage(pending, SAVING);
    status = sv_save_run(pending->store, status, pending->step, pending->state, &pending->saved);
    if (status != SV_OK)
        sv_error_prefix("the background save of step %" PRId64 " failed", pending->step);
    sv_failure_keep(&pending->failure, status);
    if (status != SV_OK)
        sv_staging_drain(pending->staging);
    sv_state_free(pending->state);
    pending->state = NULL;
    enter_stage(pending, ENDED);
    return NULL;
}

sv_status sv_pending_written(sv_store *store) {
    sv_pending *pending = store->pending;
    if (!pending)
        return SV_OK;
    const sv_hooks *hooks = &pending->state->hooks;
    sv_status status = sv_staging_wait(pending->staging);
    if (status == SV_OK && hooks->after_write)
        status = hooks->after_write(hooks->context);
    enter_stage(pending, WRITTEN);
    return status;
}

void sv_pending_free(sv_pending *pending) {
    if (!pending || pending->process != getpid() || atomic_fetch_sub(&pending->owners, 1) > 1)
        return;
    (void)pthread_cond_destroy(&pending->changed);
    (void)pthread_mutex_destroy(&pending->lock);
    sv_state_free(pending->state);
    sv_staging_free(pending->staging);
    sv_buffer_free(&pending->saved.bytes);
    free(pending);
}

/* Does all that can fail, and leaves the thread waiting. */
static sv_status start(sv_store *store, int64_t step, sv_state *state) {
    SV_TRY(sv_save_prepare(store, step, state));
    SV_TRY(sv_snapshot_reserve(store, state));
    sv_pending *pending = calloc(1, sizeof *pending);
    if (!pending)
        return sv_fail_memory();
    pending->store = store;
    pending->process = store->process;
    pending->step = step;
    pending->owners = 1;
    pending->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pthread_condattr_t attributes;
    (void)pthread_condattr_init(&attributes);
    (void)pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    (void)pthread_cond_init(&pending->changed, &attributes);
    (void)pthread_condattr_destroy(&attributes);
    sv_status status = sv_state_clone(state, &pending->state);
    if (status == SV_OK)
        status = sv_staging_begin(store, pending->state, &pending->staging);
    if (status == SV_OK)
        status = sv_thread_start(&pending->thread, run_in_background, pending);
    if (status == SV_OK) {
        store->pending = pending;
    } else {
        sv_staging_drain(pending->staging);
        sv_pending_free(pending);
    }
    return status;
}

sv_status sv_save_async(sv_store *store, int64_t step, sv_state *state, sv_pending **out) {
    if (out)
        *out = NULL;
    SV_TRY(sv_store_enter(store));
    /* Agreeing here keeps the ranks in step: either all have a pending save, or none has. */
    sv_status status = sv_round_agree(&store->ranks, "save_async", start(store, step, state));
    sv_pending *pending = store->pending;
    if (!pending)
        return sv_store_leave(store, status);
    if (status != SV_OK) {
        sv_staging_drain(pending->staging);
        enter_stage(pending, ENDED);
        (void)sv_pending_settle(store);
        return sv_store_leave(store, status);
    }
    (void)sv_snapshot_copy(store, pending->state, false);
    if (out) {
        pending->owners++;
        *out = pending;
    }
    enter_stage(pending, COPYING);
    if (sv_staging_left_some(pending->staging, false))
        (void)await_stage(pending, WRITTEN, NULL);
    return sv_store_leave(store, SV_OK);
}

sv_status sv_pending_settle(sv_store *store) {
    sv_pending *pending = store->pending;
    if (!pending)
        return SV_OK;
    (void)pthread_join(pending->thread, NULL);
    store->pending = NULL;
    sv_status status = pending->reported ? SV_OK : sv_failure_raise(&pending->failure);
    sv_pending_free(pending);
    return status;
}

/* Waits for all but the copies from devices, and says whether those may still be under way. */
static bool await_host(sv_pending *pending) {
    stage wanted = sv_staging_left_some(pending->staging, true) ? WRITTEN : SAVING;
    return await_stage(pending, wanted, NULL) < WRITTEN;
}

/* Where the device fails, these two fall back on the end of the writing. */
void sv_pending_wait_copied(sv_pending *pending) {
    if (await_host(pending) && sv_staging_wait(pending->staging) != SV_OK)
        (void)await_stage(pending, WRITTEN, NULL);
}

void sv_pending_hold_stream(sv_pending *pending, int device, void *stream) {
    if (await_host(pending) && sv_staging_hold(pending->staging, device, stream) != SV_OK)
        (void)await_stage(pending, WRITTEN, NULL);
}

bool sv_pending_poll(sv_pending *pending, uint32_t timeout_ms) {
    int64_t end_ms = sv_monotonic_ms() + timeout_ms;
    struct timespec deadline = {end_ms / 1000, end_ms % 1000 * 1000000};
    return await_stage(pending, ENDED, &deadline) == ENDED;
}

sv_status sv_pending_wait(sv_pending *pending, sv_checkpoint **checkpoint) {
    if (checkpoint)
        *checkpoint = NULL;
    SV_TRY(sv_store_usable(pending->store));
    (void)await_stage(pending, ENDED, NULL);
    pending->reported = true;
    SV_TRY(sv_failure_raise(&pending->failure));
    return checkpoint ? sv_saved_open(pending->store, &pending->saved, checkpoint) : SV_OK;
}
