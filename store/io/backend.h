/* Where a store's files live. Names are relative paths such as "packs/7f3a.pack"; folders come into
 * being as needed. Every call is thread-safe. SV_ERR_NOT_FOUND means that the file is really not
 * there, and messages name the file and the cause. */
#ifndef SV_STORE_IO_BACKEND_H
#define SV_STORE_IO_BACKEND_H

#include "format/memory.h"

/* Queued transfers have their buffer, offset and size aligned to this. */
#define SV_IO_ALIGNMENT 4096

typedef struct sv_backend sv_backend;
typedef struct sv_file sv_file;
typedef struct sv_queue sv_queue;

typedef struct sv_object {
    const char *name;
    sv_view bytes;
} sv_object;

typedef enum sv_put_mode {
    SV_PUT_FRESH,  /* the names were never used, and a crash may leave them torn */
    SV_PUT_CLAIM,  /* each appears whole or not at all, in order; SV_ERR_EXISTS if the first is
                      taken. Later ones, its copies, replace what is there. */
    SV_PUT_REPLACE /* each is wholly old or wholly new */
} sv_put_mode;

typedef struct sv_listing {
    SV_ARRAY(const char *) names; /* files and folders directly inside, sorted by strcmp */
    sv_arena arena;
} sv_listing;

void sv_listing_free(sv_listing *listing);

typedef struct sv_file_info {
    uint64_t size;
    int64_t modified_ms;
    uint32_t spare_count; /* from the parity layer: how many more of its stripes may be lost */
} sv_file_info;

typedef struct sv_transfer {
    sv_file *file;
    bool write;
    uint8_t *buffer;
    uint64_t offset;
    size_t size;
    size_t done; /* set on completion; below `size` without an error only at the end of a file */
    void *owner; /* the submitter's */
    bool bad_medium; /* set with an error that is the storage's own, such as a bad sector */
    /* For reads through the parity layer: */
    bool examining; /* a bad medium is no error, and leaves `done` at 0 */
    bool doubted;   /* these bytes have failed a check */
    bool rebuilt;   /* set if a stripe was found bad, and parity made up for it */
} sv_transfer;

/* For one thread at a time, and empty whenever it changes threads or is freed. */
struct sv_queue {
    /* Starts a transfer. With `depth` already unreaped it is an error. After a failure the transfer
     * is not in the queue. */
    sv_status (*submit)(sv_queue *queue, sv_transfer *transfer);
    /* Waits for any one transfer. It sets `*transfer` also when it returns that one's error. */
    sv_status (*reap)(sv_queue *queue, sv_transfer **transfer);
    void (*free)(sv_queue *queue);
};

struct sv_backend {
    const char *engine;

    /* Small files. They and their names are durable on return. */
    sv_status (*put)(sv_backend *backend, const sv_object *objects, size_t count, sv_put_mode mode);
    /* Replaces the contents of `out`. A file of more than `limit` bytes is SV_ERR_CORRUPT. */
    sv_status (*get)(sv_backend *backend, const char *name, size_t limit, sv_buffer *out);
    sv_status (*stat)(sv_backend *backend, const char *name, sv_file_info *info);
    /* Fresh, not from a cache. "" is the top folder. A missing folder is empty. Names that start
     * with a dot, which temporary files do, are listed too. */
    sv_status (*list)(sv_backend *backend, const char *folder, sv_listing *listing);
    /* Makes durable a name that another process made, and those beside it: it may have died before
     * it could. A missing folder is no error. NULL where a name that can be seen is durable. */
    sv_status (*settle)(sv_backend *backend, const char *name);
    /* Removing what is not there succeeds. */
    sv_status (*remove)(sv_backend *backend, const char *name);

    /* Large files. A new one is written in any order with no gaps, up to `size_bound` bytes. */
    sv_status (*create)(sv_backend *backend, const char *name, uint64_t size_bound, sv_file **file);
    /* Cuts a created file to `size`, and makes it and its name durable. Never retried. */
    sv_status (*seal)(sv_backend *backend, sv_file *file, uint64_t size);
    sv_status (*open)(sv_backend *backend, const char *name, sv_file **file);
    /* Also removes a created file that was not sealed. */
    void (*close)(sv_backend *backend, sv_file *file);
    sv_status (*new_queue)(sv_backend *backend, unsigned depth, sv_queue **queue);

    void (*free)(sv_backend *backend);
};

sv_status sv_backend_settle(sv_backend *backend, const char *name);

/* Picks the back end for `location`, and writes nothing. `engine` is as in sv_options. */
sv_status sv_backend_open(const char *location, const char *engine, sv_backend **backend);

#endif
