#include "store/crew.h"

enum { BYTES_WORTH_A_THREAD = 2 << 20, PROGRESS_INTERVAL_MS = 100 };

static _Thread_local bool thread_is_ours;
static _Thread_local bool thread_is_working;

void sv_thread_is_ours(void) {
    thread_is_ours = true;
}

static void stop_on_failure(sv_crew *crew, sv_status status) {
    if (status == SV_OK)
        return;
    (void)pthread_mutex_lock(&crew->lock);
    sv_failure_keep(&crew->failure, status);
    (void)pthread_mutex_unlock(&crew->lock);
    crew->stopped = true;
}

bool sv_crew_advance(sv_crew *crew, uint64_t bytes) {
    uint64_t done = atomic_fetch_add(&crew->done_bytes, bytes) + bytes;
    const sv_options *options = &crew->store->options;
    if (options->progress && !thread_is_ours && !crew->uninterruptible) {
        int64_t now_ms = sv_monotonic_ms();
        if (now_ms - crew->reported_ms >= PROGRESS_INTERVAL_MS) {
            crew->reported_ms = now_ms;
            if (!options->progress(options->context, done, crew->total_bytes))
                stop_on_failure(crew, sv_fail(SV_ERR_CANCELLED, "cancelled"));
        }
    }
    return !crew->stopped;
}

static void work_here(sv_crew *crew) {
    bool before = thread_is_working;
    thread_is_working = true;
    stop_on_failure(crew, crew->work(crew));
    thread_is_working = before;
}

static void *run_worker(void *argument) {
    sv_crew *crew = argument;
    sv_thread_is_ours();
    work_here(crew);
    return NULL;
}

sv_status sv_crew_run(sv_crew *crew) {
    /* Where a source reads a checkpoint, the outer crew has the threads and reports progress. */
    crew->uninterruptible |= thread_is_working;
    uint64_t worthwhile = thread_is_working ? 1 : 1 + crew->total_bytes / BYTES_WORTH_A_THREAD;
    crew->size = (unsigned)SV_MIN(crew->store->options.threads, worthwhile);

    /* Fewer threads than hoped for still do the work. */
    pthread_t threads[SV_MOST_THREADS];
    unsigned started = 0;
    while (started + 1 < crew->size &&
           sv_thread_start(&threads[started], run_worker, crew) == SV_OK)
        started++;
    work_here(crew);
    while (started > 0)
        (void)pthread_join(threads[--started], NULL);
    return sv_failure_raise(&crew->failure);
}
