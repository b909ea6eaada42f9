/* Ways to have many reads and writes under way. An engine makes one attempt at each request, and
 * leaves short transfers and retries to its caller. It is for one thread at a time. */
#ifndef SV_STORE_IO_ENGINE_H
#define SV_STORE_IO_ENGINE_H

#include "format/memory.h"
#include "store/io/pool.h"
#include "store/io/system.h"

typedef struct sv_request {
    sv_task task;
    int fd;
    bool write;
    uint8_t *buffer;
    uint64_t offset;
    size_t size;
    ssize_t result;       /* bytes moved, or a negative errno */
    sv_mailbox *finished; /* the engine's to use, like `task` */
} sv_request;

/* Makes the attempt on this thread. */
void sv_request_run(sv_request *request, sv_system *system);

/* Calls return 0 or a negative errno. */
typedef struct sv_engine sv_engine;
struct sv_engine {
    /* After a failure the request is untouched and will not run. */
    int (*start)(sv_engine *engine, sv_request *request);
    /* Waits for a started request. */
    int (*finish)(sv_engine *engine, sv_request **request);
    void (*free)(sv_engine *engine);
};

typedef struct sv_engine_kind {
    const char *name;
    int (*create)(unsigned depth, sv_engine **engine);
    bool needs_direct; /* without O_DIRECT its `start` would block */
} sv_engine_kind;

extern const sv_engine_kind sv_engine_uring, sv_engine_aio, sv_engine_threads;

/* Takes the engine called `name`, or $STEPVAULT_ENGINE, or the first that works here. */
sv_status sv_engine_choose(const char *name, const sv_engine_kind **kind);
/* Makes an engine of `kind` or, where a kernel limit has run out, of the next kind that works. */
sv_status sv_engine_create(const sv_engine_kind **kind, unsigned depth, sv_engine **engine);

#endif
