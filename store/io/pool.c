#include "store/io/pool.h"

#include "store/io/thread.h"

void sv_task_push(sv_task_list *list, sv_task *task) {
    task->next = NULL;
    if (list->first)
        list->last->next = task;
    else
        list->first = task;
    list->last = task;
}

sv_task *sv_task_pop(sv_task_list *list) {
    sv_task *task = list->first;
    if (task)
        list->first = task->next;
    return task;
}

void sv_mailbox_post(sv_mailbox *mailbox, sv_task *task) {
    pthread_mutex_lock(&mailbox->lock);
    sv_task_push(&mailbox->tasks, task);
    /* Under the lock, since the taker may free the mailbox. */
    pthread_cond_signal(&mailbox->filled);
    pthread_mutex_unlock(&mailbox->lock);
}

sv_task *sv_mailbox_take(sv_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    while (!mailbox->tasks.first)
        pthread_cond_wait(&mailbox->filled, &mailbox->lock);
    sv_task *task = sv_task_pop(&mailbox->tasks);
    pthread_mutex_unlock(&mailbox->lock);
    return task;
}

static void *serve(void *context) {
    sv_pool *pool = context;
    sv_mailbox *waiting = &pool->waiting;
    pthread_mutex_lock(&waiting->lock);
    while (waiting->tasks.first || !pool->stopping) {
        sv_task *task = sv_task_pop(&waiting->tasks);
        if (!task) {
            pthread_cond_wait(&waiting->filled, &waiting->lock);
            continue;
        }
        pthread_mutex_unlock(&waiting->lock);
        task->run(task);
        pthread_mutex_lock(&waiting->lock);
        pool->unfinished_count--;
    }
    pthread_mutex_unlock(&waiting->lock);
    return NULL;
}

void sv_pool_run(sv_pool *pool, sv_task *task) {
    pthread_mutex_lock(&pool->waiting.lock);
    if (pool->unfinished_count >= pool->thread_count && pool->thread_count < pool->thread_limit &&
        sv_thread_start(&pool->threads[pool->thread_count], serve, pool) == SV_OK)
        pool->thread_count++;
    bool staffed = pool->thread_count > 0;
    pool->unfinished_count += staffed;
    pthread_mutex_unlock(&pool->waiting.lock);
    if (staffed)
        sv_mailbox_post(&pool->waiting, task);
    else
        task->run(task);
}

void sv_pool_stop(sv_pool *pool) {
    pthread_mutex_lock(&pool->waiting.lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->waiting.filled);
    pthread_mutex_unlock(&pool->waiting.lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
}
