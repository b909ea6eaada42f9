#include <errno.h>

#include "store/io/engine.h"

#define THREAD_LIMIT 8

typedef struct thread_engine {
    sv_engine base;
    sv_pool pool;
    sv_mailbox finished;
} thread_engine;

static void run_request(sv_task *task) {
    sv_request *request = (sv_request *)task;
    sv_request_run(request, sv_system_real());
    sv_mailbox_post(request->finished, task);
}

static int threads_start(sv_engine *base, sv_request *request) {
    thread_engine *engine = (thread_engine *)base;
    request->task.run = run_request;
    request->finished = &engine->finished;
    sv_pool_run(&engine->pool, &request->task);
    return 0;
}

static int threads_finish(sv_engine *base, sv_request **request) {
    *request = (sv_request *)sv_mailbox_take(&((thread_engine *)base)->finished);
    return 0;
}

static void threads_free(sv_engine *base) {
    sv_pool_stop(&((thread_engine *)base)->pool);
    free(base);
}

static int threads_create(unsigned depth, sv_engine **out) {
    thread_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return -ENOMEM;
    *engine = (thread_engine){.base = {threads_start, threads_finish, threads_free},
                              .pool = SV_POOL_INIT(SV_MIN(depth, THREAD_LIMIT)),
                              .finished = SV_MAILBOX_INIT};
    *out = &engine->base;
    return 0;
}

const sv_engine_kind sv_engine_threads = {"threads", threads_create, false};
