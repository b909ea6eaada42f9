/* Recovery: rewinds, resets, tags, differences, and the directives that a resumed job obeys.
 *
 * Step N is the update that leads to the checkpoint of step N, and without skips it trains on
 * batch N. All calls but sv_resume_directed run on this rank alone. A rewind or reset fences every
 * open handle, the caller's too, until it resumes. docs/recovery.md has the rest. */
#ifndef STEPVAULT_RECOVER_H
#define STEPVAULT_RECOVER_H

#include <stepvault/checkpoint.h>

#define SV_MAX_SKIPS 4096
#define SV_MAX_OVERRIDES 256
#define SV_MAX_TAGS 1024
#define SV_MAX_TAG_BYTES 128
#define SV_MAX_REASON_BYTES 4096

/* Both ends are included. */
typedef struct sv_interval {
    int64_t first, last;
} sv_interval;

typedef struct sv_override {
    const char *name;
    const char *value;
} sv_override;

/* What rewinds and resets have asked of the job. They stay in force over saves and restarts, so a
 * job applies them on top of its state, and does not save a scaled learning rate. */
typedef struct sv_directives {
    int64_t step;             /* of the checkpoint that they were read for */
    int64_t batch;            /* the last batch that this checkpoint was trained on */
    const sv_interval *skips; /* of batches; ascending and disjoint */
    size_t skip_count;
    bool has_seed;
    bool reseed; /* the checkpoint's generators are older than `seed`, so seed them now */
    int64_t seed;
    double lr_scale; /* 1 unless set */
    /* After step `warmup_start`: `hold_steps` at a rate of 0, then a linear ramp. */
    int64_t warmup_start, hold_steps, warmup_steps;
    const sv_override *overrides;
    size_t override_count;
    const char *reason; /* of the last rewind or reset; "" if none was given */
} sv_directives;

/* A flag for resuming, beside sv_load_flags: takes a checkpoint that has turned non-finite. */
#define SV_RESUME_NONFINITE 256

/* Collective. As sv_resume, which warns if it has directives that it cannot hand over. After SV_OK
 * every rank has the same `*directives`, also if nothing was ever committed. Both pass over
 * checkpoints that have turned non-finite, and give SV_ERR_CORRUPT if no other is left. */
SV_API sv_status sv_resume_directed(sv_store *store, sv_state *state, uint32_t flags,
                                    sv_checkpoint **checkpoint, sv_directives **directives);
/* Those in force for `latest`. */
SV_API sv_status sv_directives_read(sv_store *store, sv_directives **directives);
SV_API void sv_directives_free(sv_directives *directives);

/* The batch that `step` trains on, for steps from `directives->step` on. A loader that keeps its
 * own position discards batch(step) - batch(step - 1) - 1 batches before each step. */
SV_API int64_t sv_directives_batch(const sv_directives *directives, int64_t step);
/* What to multiply the schedule's learning rate by at `step`: the scale, and any warm-up. */
SV_API double sv_directives_lr_factor(const sv_directives *directives, int64_t step);

/* How a rewind or reset changes the directives. All zeros changes none. */
typedef struct sv_amendment {
    bool clear; /* first forgets all that are in force */
    const sv_interval
        *skip_steps; /* the batches of these steps, as the current line numbers them */
    size_t skip_count;
    bool has_seed;
    int64_t seed;                     /* at least 0 */
    double lr_scale;                  /* above 0, it replaces the scale in force */
    int64_t hold_steps, warmup_steps; /* counted from the new `latest` */
    const sv_override *overrides;     /* a NULL value removes one */
    size_t override_count;
    const char *reason;
} sv_amendment;

/* One thing that a reset did. */
typedef struct sv_change {
    const char *name;   /* of a tensor or value */
    const char *action; /* zeroed, grafted, reinitialized, rebuilt, equalized, set or dropped */
} sv_change;

/* What a rewind or reset did or, in a dry run, would do. */
typedef struct sv_move {
    sv_summary from; /* `latest` before; these two have no metrics */
    sv_summary to;   /* `latest` after; in the dry run of a reset its id is empty */
    const sv_directives *directives;
    const sv_change *changes;
    size_t change_count;
} sv_move;

SV_API void sv_move_free(sv_move *move);

typedef struct sv_rewind_options {
    const char *ref;
    /* In place of `ref`: restores `latest` and the directives from before the last rewind or reset
     * that is not yet undone. */
    bool undo;
    bool allow_nonfinite; /* and resuming will take that checkpoint too */
    bool dry_run;
    sv_amendment amendment;
} sv_rewind_options;

/* Moves `latest`, durably, and deletes nothing. Here and below `move` may be NULL. */
SV_API sv_status sv_rewind(sv_store *store, const sv_rewind_options *options, sv_move **move);

/* Sets of roles are made of 1 << sv_role. */
#define SV_ROLES_MOMENTS 24

typedef struct sv_reset_options {
    const char *ref;
    /* Globs for the names of tensors and values, or of the weights that they belong to. Each must
     * match something that is then changed. With none, everything is chosen. */
    const char *const *only;
    size_t only_count;

    /* These act on what is chosen, in this order. */
    const char *from;    /* takes it from this checkpoint */
    uint32_t from_roles; /* only these roles; 0 for weights, buffers and their optimizer state */
    bool equalize;       /* keeps one copy of replicas that differ */
    const char *reinit;  /* auto, normal:STD, uniform:BOUND, constant:VALUE, zeros or ones */
    int64_t reinit_seed;
    bool rebuild_masters; /* from the weights */
    bool rebuild_weights; /* from the masters */
    uint32_t zero_roles;  /* SV_ROLES_MOMENTS resets the optimizer */

    /* These take no notice of `only`. */
    double loss_scale; /* above 0, the new scale */
    bool schedule;     /* back to its start */
    bool rng;          /* to the amendment's seed, or else a random one */

    bool untied; /* weights with equal values are not one tensor, so they may part ways */
    bool dry_run;
    sv_amendment amendment;
} sv_reset_options;

/* Commits a changed copy of a checkpoint as its child, which becomes `latest`. */
SV_API sv_status sv_reset(sv_store *store, const sv_reset_options *options, sv_move **move);

/* What the log says of a rewind or reset. Valid during the callback. */
typedef struct sv_move_record {
    const char *kind; /* rewind, undo or reset */
    int64_t time_ms;
    const char *from, *to; /* ids */
    int64_t from_step, to_step;
    const char *what; /* in words */
    const char *reason;
} sv_move_record;

/* Visits them newest first, until `visit` returns false. */
SV_API sv_status sv_moves_visit(sv_store *store,
                                bool (*visit)(void *context, const sv_move_record *record),
                                void *context);

typedef struct sv_tag_options {
    const char *name; /* a letter, then letters, digits and . _ - / */
    const char *ref;
    bool replace; /* the name may be taken */
    bool remove;
    bool dry_run;
} sv_tag_options;

typedef struct sv_tag_info {
    char name[SV_MAX_TAG_BYTES + 1];
    char id[SV_ID_TEXT_SIZE];
    int64_t step;
} sv_tag_info;

/* Names a checkpoint, and so protects it from retention. `tag` may be NULL. */
SV_API sv_status sv_tag(sv_store *store, const sv_tag_options *options, sv_tag_info *tag);
/* Sorted by name. */
SV_API sv_status sv_tags_list(sv_store *store, sv_tag_info **tags, size_t *count);
SV_API void sv_tags_free(sv_tag_info *tags);

typedef enum sv_difference_kind {
    SV_DIFF_CHANGED = 0,
    SV_DIFF_ADDED = 1,
    SV_DIFF_REMOVED = 2,
    SV_DIFF_RESHAPED = 3 /* another shape or dtype */
} sv_difference_kind;

/* Pointers are into the two checkpoints, and NULL on the side that lacks the item. */
typedef struct sv_tensor_difference {
    sv_difference_kind kind;
    const sv_tensor_info *before, *after;
    /* The norm of the difference over the norm before. Infinite if values turned non-finite. From
     * a norm of 0 it is 1, as it is to a norm of 0. */
    double relative_change;
    double max_change;      /* among elements that are finite on both sides */
    uint64_t changed_count; /* of elements */
} sv_tensor_difference;

typedef struct sv_value_difference {
    const sv_value *before, *after;
} sv_value_difference;

typedef struct sv_differences {
    const sv_tensor_difference *tensors; /* the largest relative change first */
    size_t tensor_count;
    size_t same_tensor_count;
    const sv_value_difference *values;
    size_t value_count;
} sv_differences;

typedef struct sv_diff_options {
    const char *const *only; /* as for a reset */
    size_t only_count;
    /* Reads no tensor, and compares the recorded norms, which gives a lower bound of each change.
     * `max_change` and `changed_count` are then 0. */
    bool quick;
} sv_diff_options;

/* Reads only chunks that differ, in bounded memory. `options` may be NULL. */
SV_API sv_status sv_diff(sv_checkpoint *before, sv_checkpoint *after,
                         const sv_diff_options *options, sv_differences **differences);
SV_API void sv_differences_free(sv_differences *differences);

#endif
