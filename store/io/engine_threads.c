#include <errno.h>
#include <pthread.h>
#include <signal.h>

#include "store/io/engine.h"

#define MAX_THREADS 8

typedef struct thread_engine {
    sv_engine base;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count;

    pthread_mutex_t lock;
    pthread_cond_t has_work, has_result;
    sv_request_list waiting, finished;
    unsigned unfinished_count;
    bool stopping;
} thread_engine;

static void *serve(void *context) {
    thread_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        sv_request *request = sv_request_pop(&engine->waiting);
        if (!request) {
            pthread_cond_wait(&engine->has_work, &engine->lock);
            continue;
        }
        pthread_mutex_unlock(&engine->lock);
        sv_request_run(request, sv_system_real());
        pthread_mutex_lock(&engine->lock);
        engine->unfinished_count--;
        sv_request_push(&engine->finished, request);
        pthread_cond_signal(&engine->has_result);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

/* The new thread takes none of the host's signals. */
static void add_thread(thread_engine *engine) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&engine->threads[engine->thread_count], NULL, serve, engine) == 0)
        engine->thread_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int threads_start(sv_engine *base, sv_request *request) {
    thread_engine *engine = (thread_engine *)base;
    pthread_mutex_lock(&engine->lock);
    if (engine->unfinished_count >= engine->thread_count && engine->thread_count < MAX_THREADS)
        add_thread(engine);
    if (engine->thread_count > 0) {
        engine->unfinished_count++;
        sv_request_push(&engine->waiting, request);
    }
    pthread_mutex_unlock(&engine->lock);
    pthread_cond_signal(&engine->has_work);
    return engine->thread_count > 0 ? 0 : -EAGAIN;
}

static int threads_finish(sv_engine *base, sv_request **request) {
    thread_engine *engine = (thread_engine *)base;
    pthread_mutex_lock(&engine->lock);
    while (!engine->finished.first)
        pthread_cond_wait(&engine->has_result, &engine->lock);
    *request = sv_request_pop(&engine->finished);
    pthread_mutex_unlock(&engine->lock);
    return 0;
}

static void threads_free(sv_engine *base) {
    thread_engine *engine = (thread_engine *)base;
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    pthread_cond_broadcast(&engine->has_work);
    pthread_mutex_unlock(&engine->lock);
    for (unsigned i = 0; i < engine->thread_count; i++)
        pthread_join(engine->threads[i], NULL);
    free(engine);
}

static int threads_create(unsigned depth, sv_engine **out) {
    (void)depth;
    thread_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return -ENOMEM;
    *engine = (thread_engine){.base = {threads_start, threads_finish, threads_free},
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_work = PTHREAD_COND_INITIALIZER,
                              .has_result = PTHREAD_COND_INITIALIZER};
    *out = &engine->base;
    return 0;
}

const sv_engine_kind sv_engine_threads = {"threads", threads_create, false};
