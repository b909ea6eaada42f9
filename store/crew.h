/* Running one function on several threads, the calling one among them. */
#ifndef SV_STORE_CREW_H
#define SV_STORE_CREW_H

#include "store/handle.h"
#include "store/io/thread.h"

typedef struct sv_crew {
    sv_store *store;
    sv_status (*work)(struct sv_crew *crew);
    void *context;
    uint64_t total_bytes; /* decides how many threads are worth starting */
    bool uninterruptible; /* the progress callback is not asked */

    /* The crew's own. Workers may hold `lock` briefly, for what they share. */
    pthread_mutex_t lock;
    unsigned size;
    int64_t reported_ms;
    atomic_uint_least64_t done_bytes;
    atomic_bool stopped;
    sv_failure failure;
} sv_crew;

/* Goes first in a crew's initialiser. */
#define SV_CREW_INIT .lock = PTHREAD_MUTEX_INITIALIZER

/* Returns the first failure of any worker. A crew that succeeded can run again, and counts on. */
sv_status sv_crew_run(sv_crew *crew);
/* A worker calls this after each task, and with 0 before its first. False means stop: another
 * worker failed, or the caller cancelled. */
bool sv_crew_advance(sv_crew *crew, uint64_t bytes);

/* A thread of ours calls this first, to leave the progress callback to the host's threads. */
void sv_thread_is_ours(void);

#endif
