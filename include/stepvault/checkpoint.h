/* Looking into one checkpoint. What these calls point to lives as long as the checkpoint. */
#ifndef STEPVAULT_CHECKPOINT_H
#define STEPVAULT_CHECKPOINT_H

#include <stepvault/store.h>

typedef struct sv_metric {
    const char *name;
    double value;
} sv_metric;

typedef struct sv_summary {
    char id[SV_ID_TEXT_SIZE];
    char parent[SV_ID_TEXT_SIZE]; /* empty for the first */
    int64_t step;
    int64_t time_ms; /* since 1970, by the clock of the rank that committed */
    uint32_t ranks;
    uint64_t logical_bytes; /* of its tensors, each counted once */
    uint64_t stored_bytes;  /* of the packs and manifests that its save added */
    const sv_metric *metrics;
    size_t metric_count;
} sv_summary;

/* Of a floating-point or complex tensor, as saved. Complex numbers count as two values. */
typedef struct sv_health {
    uint64_t nonfinite_count;
    double max_magnitude; /* of the finite values, like the sum */
    double sum_of_squares;
} sv_health;

typedef struct sv_tensor_info {
    sv_tensor tensor;
    uint32_t rank; /* whose it is, if tensor.per_rank */
    uint64_t logical_bytes;
    size_t piece_count;
    bool replicas_differ;
    sv_health health;
} sv_tensor_info;

/* A stored box of a tensor. */
typedef struct sv_piece_info {
    const uint64_t *offset;
    const uint64_t *extent;
    /* Where replicas differed: the ranks that held this copy. Otherwise none are listed. */
    const uint32_t *holders;
    size_t holder_count;
    bool alternate; /* a further copy of the box before it */
} sv_piece_info;

/* Opens a checkpoint on this rank alone. `ref` is as for sv_load. */
SV_API sv_status sv_checkpoint_open(sv_store *store, const char *ref, sv_checkpoint **checkpoint);
SV_API void sv_checkpoint_free(sv_checkpoint *checkpoint);
SV_API const sv_summary *sv_checkpoint_summary(const sv_checkpoint *checkpoint);

/* Tensors are in the order in which they were added. A per-rank one is listed for each rank. */
SV_API size_t sv_checkpoint_tensor_count(const sv_checkpoint *checkpoint);
SV_API const sv_tensor_info *sv_checkpoint_tensor(const sv_checkpoint *checkpoint, size_t index);
/* The tensor that a load would give this rank, or NULL. */
SV_API const sv_tensor_info *sv_checkpoint_find(const sv_checkpoint *checkpoint, const char *name);
SV_API sv_piece_info sv_checkpoint_piece(const sv_tensor_info *tensor, size_t index);

/* A value that was per-rank, or that differed between ranks, is listed once for each copy, with the
 * ranks that held it. Otherwise `holder_count` is 0. */
typedef struct sv_value_info {
    sv_value value;
    const uint32_t *holders;
    size_t holder_count;
} sv_value_info;

SV_API size_t sv_checkpoint_value_count(const sv_checkpoint *checkpoint);
SV_API const sv_value_info *sv_checkpoint_value(const sv_checkpoint *checkpoint, size_t index);

/* This rank's copy of a value. On another number of ranks, a per-rank value is SV_ERR_MISMATCH, and
 * one that merely differed is the lowest rank's, with a warning. */
SV_API sv_status sv_checkpoint_get(const sv_checkpoint *checkpoint, const char *name,
                                   sv_value *value);
/* These also check the type. */
SV_API sv_status sv_checkpoint_get_int(const sv_checkpoint *checkpoint, const char *name,
                                       int64_t *value);
SV_API sv_status sv_checkpoint_get_float(const sv_checkpoint *checkpoint, const char *name,
                                         double *value);
SV_API sv_status sv_checkpoint_get_text(const sv_checkpoint *checkpoint, const char *name,
                                        const char **value);

/* Like a partial sv_load, on this rank alone, and without hooks. */
SV_API sv_status sv_checkpoint_read(sv_checkpoint *checkpoint, const sv_state *state);

/* A dense region of one listed tensor, which may be any rank's. */
typedef struct sv_slice {
    const sv_tensor_info *tensor;
    sv_region region;
    void *data;
} sv_slice;

/* Reads on this rank alone. Where replicas differed, it takes the lowest rank's copy. */
SV_API sv_status sv_checkpoint_read_slices(sv_checkpoint *checkpoint, const sv_slice *slices,
                                           size_t count);

#endif
