/* Threads for tasks that mostly wait, started only when every one so far is busy. */
#ifndef SV_STORE_IO_POOL_H
#define SV_STORE_IO_POOL_H

#include <pthread.h>
#include <stdbool.h>

#define SV_MAX_POOL_THREADS 32

/* The first member of whatever is to be run. It is in one list at a time. */
typedef struct sv_task {
    void (*run)(struct sv_task *task);
    struct sv_task *next;
} sv_task;

typedef struct sv_task_list {
    sv_task *first, *last;
} sv_task_list;

void sv_task_push(sv_task_list *list, sv_task *task);
/* The oldest, or NULL. */
sv_task *sv_task_pop(sv_task_list *list);

/* Where tasks hand themselves back. It needs no clean-up. */
typedef struct sv_mailbox {
    pthread_mutex_t lock;
    pthread_cond_t filled;
    sv_task_list tasks;
} sv_mailbox;

#define SV_MAILBOX_INIT                                                                            \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {                                     \
            0                                                                                      \
        }                                                                                          \
    }

void sv_mailbox_post(sv_mailbox *mailbox, sv_task *task);
/* Waits for a task. */
sv_task *sv_mailbox_take(sv_mailbox *mailbox);

typedef struct sv_pool {
    sv_mailbox waiting; /* its lock guards the rest too */
    unsigned unfinished_count, thread_count, thread_limit;
    bool stopping;
    pthread_t threads[SV_MAX_POOL_THREADS];
} sv_pool;

#define SV_POOL_INIT(limit)                                                                        \
    { .waiting = SV_MAILBOX_INIT, .thread_limit = (limit) }

/* Tasks start in order. If there is no thread and none can be made, it runs on this one. */
void sv_pool_run(sv_pool *pool, sv_task *task);
/* Waits for the tasks, and ends the threads. */
void sv_pool_stop(sv_pool *pool);

#endif
