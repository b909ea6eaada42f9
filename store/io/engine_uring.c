#include <errno.h>
#include <liburing.h>
#include <stdatomic.h>

#include "store/io/engine.h"

typedef struct uring_engine {
    sv_engine base;
    struct io_uring ring;
    bool jammed;
} uring_engine;

/* The kernel may give a new ring the addresses of a freed one. liburing maps them with raw system
 * calls, which ThreadSanitizer does not see, so this shows it that one came before the other. */
static atomic_uint ring_changes;

static int uring_start(sv_engine *base, sv_request *request) {
    uring_engine *engine = (uring_engine *)base;
    struct io_uring_sqe *entry = engine->jammed ? NULL : io_uring_get_sqe(&engine->ring);
    if (!entry)
        return -EAGAIN;
    io_uring_prep_rw(request->write ? IORING_OP_WRITE : IORING_OP_READ, entry, request->fd,
                     request->buffer, (unsigned)request->size, request->offset);
    io_uring_sqe_set_data(entry, request);
    int result = io_uring_submit(&engine->ring);
    if (result == 1)
        return 0;
    /* The entry cannot be taken back, and a later submission would run it. */
    engine->jammed = true;
    return result < 0 ? result : -EAGAIN;
}

static int uring_finish(sv_engine *base, sv_request **request) {
    uring_engine *engine = (uring_engine *)base;
    struct io_uring_cqe *completion;
    int result = io_uring_wait_cqe(&engine->ring, &completion);
    if (result < 0)
        return result;
    *request = io_uring_cqe_get_data(completion);
    (*request)->result = completion->res;
    io_uring_cqe_seen(&engine->ring, completion);
    return 0;
}

static void uring_free(sv_engine *base) {
    ring_changes++;
    io_uring_queue_exit(&((uring_engine *)base)->ring);
    free(base);
}

/* Linux 5.1 to 5.5 have rings, but neither these operations nor the probe. */
static bool can_read_and_write(struct io_uring *ring) {
    struct io_uring_probe *probe = io_uring_get_probe_ring(ring);
    bool can = probe && io_uring_opcode_supported(probe, IORING_OP_READ) &&
               io_uring_opcode_supported(probe, IORING_OP_WRITE);
    io_uring_free_probe(probe);
    return can;
}

static int uring_create(unsigned depth, sv_engine **out) {
    uring_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return -ENOMEM;
    engine->base = (sv_engine){uring_start, uring_finish, uring_free};
    int result = io_uring_queue_init(depth, &engine->ring, 0);
    ring_changes++;
    if (result < 0) {
        free(engine);
        return result;
    }
    if (!can_read_and_write(&engine->ring)) {
        uring_free(&engine->base);
        return -EOPNOTSUPP;
    }
    *out = &engine->base;
    return 0;
}

const sv_engine_kind sv_engine_uring = {"io_uring", uring_create, false};
