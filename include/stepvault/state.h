/* A state lists what one rank holds. The same state serves for saving and loading. */
#ifndef STEPVAULT_STATE_H
#define STEPVAULT_STATE_H

#include <stepvault/core.h>

typedef struct sv_state sv_state;
typedef struct sv_checkpoint sv_checkpoint;

/* A logical tensor: the whole of it, whichever ranks hold its parts. Strings are UTF-8. */
typedef struct sv_tensor {
    const char *name;
    sv_dtype dtype;
    uint32_t ndim; /* 0 for a scalar */
    const uint64_t *shape;
    sv_role role;
    const char *parameter; /* for optimizer state, the name of its weight; else NULL */
    const char *layout;    /* the rule that splits it over ranks (layout.h), or NULL */
    bool per_rank;         /* each rank has a tensor of its own under this name */
} sv_tensor;

/* The part of a tensor that a shard holds. All zeros means the whole tensor. */
typedef struct sv_region {
    const uint64_t *offset; /* a box: both NULL, or both of `ndim` entries */
    const uint64_t *extent;
    bool flat; /* only `flat_count` elements from `flat_start` of the box, in row-major order */
    uint64_t flat_start;
    uint64_t flat_count;
} sv_region;

/* Writes `size` bytes of a shard's row-major bytes, from `offset` on, to `out`. It is called from
 * several threads at once, and may be asked for a range again. */
typedef sv_status (*sv_source_fn)(void *context, uint64_t offset, void *out, size_t size);

typedef struct sv_shard {
    sv_tensor tensor;
    sv_region region;
    void *data;             /* the region's first element; borrowed */
    const int64_t *strides; /* in elements, `ndim` of them; NULL if dense. Not for flat regions. */
    sv_source_fn source;    /* in place of `data`, for saves of more than fits in memory */
    void *source_context;
    bool deferred;  /* sv_save_async copies it in the background: see sv_pending_wait_copied */
    bool load_only; /* saves pass over it, because other ranks save the same elements */
    /* `data` is CUDA memory. Saves and loads come after the work that is on `stream`, a
     * cudaStream_t, when they are called. */
    bool on_device;
    void *stream;
} sv_shard;

typedef enum sv_value_type {
    SV_VALUE_NULL = 0,
    SV_VALUE_BOOL = 1,
    SV_VALUE_INT = 2,
    SV_VALUE_FLOAT = 3,
    SV_VALUE_TEXT = 4,
    SV_VALUE_BYTES = 5
} sv_value_type;

/* Small state: a counter, a hyperparameter, a position in the data. */
typedef struct sv_value {
    const char *name;
    sv_value_type type;
    sv_role role;
    const char *parameter;
    bool per_rank;
    int64_t integer;  /* BOOL, INT */
    double real;      /* FLOAT */
    const void *data; /* TEXT (UTF-8), BYTES. In a checkpoint a NUL follows the `size` bytes. */
    size_t size;
} sv_value;

SV_API sv_status sv_state_new(sv_state **state);
SV_API void sv_state_free(sv_state *state);
/* Forgets all shards, values and metrics, and keeps the hooks. */
SV_API void sv_state_clear(sv_state *state);

/* Adds shards, copying everything but their data. A tensor may have several shards on one rank.
 * Equal regions on different ranks are replicas; any other overlap fails the save. On an error,
 * the shards before the bad one stay added. */
SV_API sv_status sv_state_add(sv_state *state, const sv_shard *shards, size_t count);

/* These copy the value, replacing any of the same name. Loads do not change a state's values: read
 * them from the checkpoint. */
SV_API sv_status sv_state_set(sv_state *state, const sv_value *value);
SV_API sv_status sv_state_set_int(sv_state *state, const char *name, int64_t value);
SV_API sv_status sv_state_set_float(sv_state *state, const char *name, double value);
SV_API sv_status sv_state_set_text(sv_state *state, const char *name, const char *value);
/* Metrics show in the history. A save records those of rank 0. */
SV_API sv_status sv_state_set_metric(sv_state *state, const char *name, double value);

/* A hook that fails on one rank fails the operation on all. Each may be NULL. */
typedef struct sv_hooks {
    /* Runs in sv_load and sv_resume for each checkpoint that is tried, before any tensor changes.
     * It may refill `state`, say with optimizer state that does not exist yet. */
    sv_status (*before_load)(void *context, const sv_checkpoint *checkpoint, sv_state *state);
    /* Runs first in a save, on the calling thread. It may fill `state`, or refuse the save. */
    sv_status (*before_save)(void *context, sv_state *state);
    /* Runs on the background thread of sv_save_async once the deferred shards are copied, or for
     * those on a device, once their copies have started. */
    sv_status (*after_copy)(void *context);
    void *context;
    /* Runs there once this rank has written its shards, before the commit. */
    sv_status (*after_write)(void *context);
} sv_hooks;

SV_API void sv_state_set_hooks(sv_state *state, const sv_hooks *hooks);

#endif
