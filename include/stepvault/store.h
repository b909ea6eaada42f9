/* Opening a store, saving and loading.
 *
 * Calls marked collective are made by every rank of the store's group, in the same order, from one
 * thread at a time: a second one, or a close, gets SV_ERR_INVALID and changes nothing. They fail on
 * all ranks or on none, with the same message. The other calls may be made by any rank and thread.
 * In a forked child a handle only returns SV_ERR_FORKED. */
#ifndef STEPVAULT_STORE_H
#define STEPVAULT_STORE_H

#include <stepvault/state.h>

typedef struct sv_store sv_store;
typedef struct sv_pending sv_pending;

/* How ranks reach each other. Messages between two ranks arrive in order, and the receiver knows
 * each one's size, which is never 0. Both calls block, may be made from a background thread, and
 * must fail (sv_set_error, SV_ERR_GROUP) within a time limit if the peer is gone. Give them a
 * channel that nothing else uses. <stepvault/mpi.h> makes one from a communicator. */
typedef struct sv_group {
    uint32_t rank;
    uint32_t size;
    sv_status (*send)(void *context, uint32_t peer, const void *data, size_t size);
    sv_status (*receive)(void *context, uint32_t peer, void *data, size_t size);
    void *context;
} sv_group;

/* All zeros gives the defaults. */
typedef struct sv_options {
    const sv_group *group; /* copied; NULL for a single process */
    /* "io_uring", "libaio" or "threads". NULL takes $STEPVAULT_ENGINE, or the first that works. */
    const char *engine;
    uint32_t threads; /* 0 takes one for each usable CPU, up to 16 */
    bool must_exist;  /* fail if no store is there, instead of creating it at the first save */
    /* A PEM file whose Ed25519 key signs log entries. NULL takes $STEPVAULT_SIGNING_KEY, if set. */
    const char *signing_key;
    /* Hears what an operator must know, from any thread. NULL prints to standard error. */
    void (*warn)(void *context, const char *message);
    /* Called about ten times a second while a blocking call moves bytes, on the thread that made
     * the call. Returning false cancels it. */
    bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
    /* The most host memory that sv_save_async pins for device shards. 0 takes as much as they are.
     * Those that do not fit count as copied only once this rank has written its shards. */
    uint64_t pinned_bytes;
    /* In a load, this rank reads all that it wants, instead of sharing the reading of replicas with
     * other ranks. For storage that is much faster than the group's messages. */
    bool read_alone;
} sv_options;

/* Writes nothing. `options` may be NULL. */
SV_API sv_status sv_store_open(const char *location, const sv_options *options, sv_store **store);
/* Waits for a pending save, and returns its failure if no call has yet. Frees `store` either way.
 * Free its checkpoints and pending saves first. */
SV_API sv_status sv_store_close(sv_store *store);

typedef struct sv_counters {
    const char *engine;
    uint64_t read_bytes; /* from packs, by this handle */
    uint64_t written_bytes;
} sv_counters;

SV_API sv_counters sv_store_counters(const sv_store *store);

/* Collective. The checkpoint is durable and is `latest` on return. `step` is at least 0 and need
 * not grow. Here and below `checkpoint` may be NULL, and the caller frees what it receives. */
SV_API sv_status sv_save(sv_store *store, int64_t step, sv_state *state,
                         sv_checkpoint **checkpoint);

/* Collective. Copies the state and saves the copy in the background; the state may then change or
 * be freed. One save runs at a time: every collective call first waits for it, and fails with its
 * error unless sv_pending_wait has returned that error already. `pending` may be NULL.
 * A device shard is copied in the order of its stream: later work there may change it. */
SV_API sv_status sv_save_async(sv_store *store, int64_t step, sv_state *state,
                               sv_pending **pending);

/* Returns once deferred shards and those with a source are copied, and so may change. */
SV_API void sv_pending_wait_copied(sv_pending *pending);
/* The same, but for device shards it is later work on `stream`, a cudaStream_t of the GPU `device`,
 * that waits, and not the caller. */
SV_API void sv_pending_hold_stream(sv_pending *pending, int device, void *stream);
/* Waits up to `timeout_ms`, and says whether the save has ended. */
SV_API bool sv_pending_poll(sv_pending *pending, uint32_t timeout_ms);
/* Waits for the save to end, and returns its result. May be called again. */
SV_API sv_status sv_pending_wait(sv_pending *pending, sv_checkpoint **checkpoint);
/* The save goes on. */
SV_API void sv_pending_free(sv_pending *pending);

typedef enum sv_load_flags {
    SV_LOAD_PARTIAL = 1 /* the checkpoint may have tensors that no rank asks for */
} sv_load_flags;

/* Collective. Fills the state's shards from the checkpoint that `ref` names: "latest" (or NULL),
 * "latest~N", a step number, a tag, or "@" and an id prefix. Names, dtypes and shapes are checked
 * on all ranks before any shard changes. Only verified bytes are written, but after SV_ERR_CORRUPT
 * or SV_ERR_IO some shards may be filled and others not. */
SV_API sv_status sv_load(sv_store *store, const char *ref, sv_state *state, uint32_t flags,
                         sv_checkpoint **checkpoint);

/* Collective. Loads the newest intact checkpoint, and warns of each damaged one that it passes
 * over. `*checkpoint` is NULL, with SV_OK, only if nothing was ever committed. */
SV_API sv_status sv_resume(sv_store *store, sv_state *state, uint32_t flags,
                           sv_checkpoint **checkpoint);

#endif
