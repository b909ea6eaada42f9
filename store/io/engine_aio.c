#include <errno.h>
#include <libaio.h>

#include "store/io/engine.h"

typedef struct aio_engine {
    sv_engine base;
    io_context_t context;
} aio_engine;

static int aio_start(sv_engine *base, sv_request *request) {
    /* The kernel copies the block while it is submitted. */
    struct iocb block, *blocks = &block;
    (request->write ? io_prep_pwrite : io_prep_pread)(&block, request->fd, request->buffer,
                                                      request->size, (long long)request->offset);
    block.data = request;
    int result = io_submit(((aio_engine *)base)->context, 1, &blocks);
    if (result == 1)
        return 0;
    return result < 0 ? result : -EAGAIN;
}

static int aio_finish(sv_engine *base, sv_request **request) {
    struct io_event event;
    int result = io_getevents(((aio_engine *)base)->context, 1, 1, &event, NULL);
    if (result != 1)
        return result < 0 ? result : -EINTR;
    *request = event.data;
    (*request)->result = (ssize_t)event.res;
    return 0;
}

static void aio_free(sv_engine *base) {
    io_destroy(((aio_engine *)base)->context);
    free(base);
}

static int aio_create(unsigned depth, sv_engine **out) {
    aio_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return -ENOMEM;
    engine->base = (sv_engine){aio_start, aio_finish, aio_free};
    int result = io_setup((int)depth, &engine->context);
    if (result < 0) {
        free(engine);
        return result;
    }
    *out = &engine->base;
    return 0;
}

const sv_engine_kind sv_engine_aio = {"libaio", aio_create, true};
