/* An open file of the directory back end, and the queue that moves its bytes. */
#ifndef SV_STORE_IO_FILE_H
#define SV_STORE_IO_FILE_H

#include <limits.h>
#include <stdatomic.h>

#include "store/io/backend.h"
#include "store/io/engine.h"

struct sv_file {
    sv_system *system;
    int fd;
    atomic_bool direct;
    uint64_t end;  /* an opened file's size; for a created one, RLIMIT_FSIZE */
    bool unsealed; /* created, and to be removed when closed */
    bool sealing_tried;
    char path[PATH_MAX];
};

/* Makes a whole transfer on this thread. Unless the file is direct, it need not be aligned. */
sv_status sv_file_transfer(sv_transfer *transfer);

/* With no `kind`, transfers happen inside submit. */
sv_status sv_file_queue_new(const sv_engine_kind *kind, unsigned depth, sv_queue **queue);

#endif
