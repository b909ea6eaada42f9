/* What the parts of the parity layer share. */
#ifndef SV_STORE_PARITY_FILE_H
#define SV_STORE_PARITY_FILE_H

#include "format/stripes.h"
#include "store/parity/layer.h"

typedef struct sv_parity_layer {
    sv_backend base;
    sv_backend *inner;
    sv_store *store;
    _Atomic(sv_parity) parity;
} sv_parity_layer;

/* What the layer's callers hold as an sv_file. */
typedef struct sv_layer_file {
    sv_file *plain; /* NULL if it has stripes */
    sv_stripes stripes;
    sv_file *files[SV_MOST_STRIPES]; /* NULL for one that cannot be opened */
    sv_failure unreachable;          /* why one of those may be there all the same */
    bool is_unfinished;              /* created, and not yet sealed */
    uint64_t list_bytes;
    pthread_mutex_t lock; /* of the rows, while they are written */
} sv_layer_file;

sv_file_name sv_stripe_name(const sv_nonce *pack, uint32_t index);
/* SV_ERR_NOT_FOUND if the pack has no stripes. The watcher is as for sv_twins_read. */
sv_status sv_stripes_read(sv_store *store, const sv_nonce *pack, const sv_watcher *watcher,
                          sv_stripes *stripes);

sv_status sv_layer_new_queue(sv_backend *backend, unsigned depth, sv_queue **queue);

#endif
