#include "store/io/engine.h"

#include <string.h>
#include <strings.h>

/* Best first. The last needs nothing of the kernel. */
static const sv_engine_kind *const kinds[] = {&sv_engine_uring, &sv_engine_aio, &sv_engine_threads};

void sv_request_run(sv_request *request, sv_system *system) {
    int fd = request->fd;
    request->result =
        request->write ? system->pwrite(system, fd, request->buffer, request->size, request->offset)
                       : system->pread(system, fd, request->buffer, request->size, request->offset);
}

sv_status sv_engine_create(const sv_engine_kind **kind, unsigned depth, sv_engine **engine) {
    bool reached = false;
    for (size_t i = 0; i < SV_COUNT_OF(kinds); i++) {
        reached |= kinds[i] == *kind;
        if (reached && kinds[i]->create(depth, engine) == 0) {
            *kind = kinds[i];
            return SV_OK;
        }
    }
    return sv_fail_memory();
}

static sv_status choose_named(const char *name, const sv_engine_kind **kind) {
    for (size_t i = 0; i < SV_COUNT_OF(kinds); i++) {
        if (strcasecmp(name, kinds[i]->name) != 0)
            continue;
        sv_engine *probe;
        int result = kinds[i]->create(1, &probe);
        if (result < 0)
            return sv_fail(SV_ERR_INVALID,
                           "the I/O engine %s is not available here: %s. Name no engine, in the "
                           "options or in STEPVAULT_ENGINE, to take one that is",
                           kinds[i]->name, strerror(-result));
        probe->free(probe);
        *kind = kinds[i];
        return SV_OK;
    }
    return sv_fail(SV_ERR_INVALID, "unknown I/O engine \"%s\": choose io_uring, libaio or threads",
                   name);
}

sv_status sv_engine_choose(const char *name, const sv_engine_kind **kind) {
    if (!name || !*name)
        name = getenv("STEPVAULT_ENGINE");
    if (name && *name)
        return choose_named(name, kind);
    sv_engine *probe;
    *kind = kinds[0];
    SV_TRY(sv_engine_create(kind, 1, &probe));
    probe->free(probe);
    return SV_OK;
}
