/* What one worker needs to move chunks: buffers, a hasher and an I/O queue. The store keeps idle
 * workspaces, so that their pages are faulted in once. */
#ifndef SV_STORE_WORKSPACE_H
#define SV_STORE_WORKSPACE_H

#include "format/tree.h"
#include "store/handle.h"

/* A task is the chunks that a worker handles together. This bounds their decoded size. */
#define SV_TASK_BYTES (SV_CHUNK_BYTES + (512 << 10))
/* Room for a task's records and their alignment. The codecs' slack comes on top. */
#define SV_SLOT_BYTES (SV_TASK_BYTES + (192 << 10))
#define SV_SLOT_TRANSFERS 48
#define SV_MOST_SLOTS 8

/* A buffer that is being written or read. */
typedef struct sv_slot {
    uint8_t *buffer;
    unsigned transfer_count, unfinished;
    sv_transfer transfers[SV_SLOT_TRANSFERS];
} sv_slot;

typedef struct sv_workspace {
    sv_store *store;
    sv_hasher *hasher;
    sv_tree_batch batch;
    uint8_t *chunks; /* a task's decoded chunks, each at a multiple of SV_CHUNK_ALIGNMENT */
    uint8_t *spare;  /* for one chunk */
    unsigned slot_count;
    sv_slot slots[SV_MOST_SLOTS];
    sv_queue *queue;
    unsigned queued;
    sv_pages pages;
    struct sv_workspace *next;
} sv_workspace;

#define SV_CHUNK_ALIGNMENT 64

sv_status sv_workspace_take(sv_store *store, sv_workspace **out);
/* Waits for its transfers. Returns `status` if that is a failure, and otherwise theirs. */
sv_status sv_workspace_return(sv_workspace *space, sv_status status);
void sv_workspaces_free(sv_store *store);

/* Starts the slot's transfers. These two may return the failure of another slot's. */
sv_status sv_slot_submit(sv_workspace *space, sv_slot *slot);
sv_status sv_slot_wait(sv_workspace *space, const sv_slot *slot);

#endif
