/* Removing checkpoints, reclaiming space, and copying between stores. These calls are made on one
 * rank, and are safe beside jobs that save and load. */
#ifndef STEPVAULT_RETENTION_H
#define STEPVAULT_RETENTION_H

#include <stepvault/checkpoint.h>

#define SV_RETENTION_METRIC_SIZE 256
#define SV_DEFAULT_GRACE_MS 3600000

/* A checkpoint stays if any rule keeps it. With no keep_ rule, all stay. These always stay:
 * `latest`, tagged ones, those in use, the newest one not known to be damaged, and the newest
 * healthy one. "Last" and "newest" go by the order of saving, never by step number. */
typedef struct sv_retention {
    uint64_t keep_last;
    uint64_t keep_every; /* steps that are multiples of this */
    uint64_t keep_best;  /* by `best_metric`; a missing or non-finite value is never among them */
    char best_metric[SV_RETENTION_METRIC_SIZE];
    bool best_is_highest;
    uint64_t keep_within_ms; /* those saved at most this long ago */
    /* Checkpoints off the current line of history fall under the same rules, and take no place from
     * those on it. With this, no rule keeps them. */
    bool drop_abandoned;
} sv_retention;

/* Records the rules in the store, which it creates if need be. From then on every save applies them
 * once it has committed; a failure to do so is a warning. NULL or no rules turns that off. */
SV_API sv_status sv_retention_set(sv_store *store, const sv_retention *rules);
/* All zeros if there are none. */
SV_API sv_status sv_retention_get(sv_store *store, sv_retention *rules);

typedef struct sv_gc_options {
    const sv_retention *rules; /* NULL takes the store's */
    /* How old a leftover must be, and how long a process silent, to count as dead. 0 takes
     * SV_DEFAULT_GRACE_MS, and a negative value means none: running saves then fail. */
    int64_t grace_ms;
    bool no_compaction;
    bool dry_run;
    /* Hears of each checkpoint, newest first. `kept_because` is NULL for one that is removed. */
    void (*on_checkpoint)(void *context, const sv_summary *summary, const char *kept_because);
    void *context;
} sv_gc_options;

typedef struct sv_gc_result {
    uint64_t kept_count, removed_count;
    uint64_t leftover_count;  /* files that no checkpoint led to */
    uint64_t dead_count;      /* processes taken for dead */
    uint64_t compacted_count; /* packs */
    uint64_t moved_bytes;     /* by compaction */
    uint64_t freed_bytes;
    bool postponed; /* a copy into the store is under way, so nothing was done */
} sv_gc_result;

/* `options` and `result` may be NULL. If a checkpoint that stays has metadata that cannot be read,
 * it fails and removes nothing. */
SV_API sv_status sv_gc(sv_store *store, const sv_gc_options *options, sv_gc_result *result);

typedef struct sv_copy_options {
    const char *ref; /* NULL copies every checkpoint */
    bool dry_run;
} sv_copy_options;

typedef struct sv_copy_result {
    uint64_t copied_count;
    uint64_t present_count; /* checkpoints that the destination had already */
    uint64_t chunk_count, moved_bytes;
    bool is_latest; /* `ref`, or the source's `latest`, is now the destination's */
} sv_copy_result;

/* Adds checkpoints to `destination` with their ids, ancestry and tags. It moves only the chunks
 * that are missing there, and verifies them. Called again after a failure or a kill, it goes on
 * where it stopped. Without `ref` it passes over damaged checkpoints, and ends with SV_ERR_CORRUPT.
 * The destination's `latest` follows, unless it is a checkpoint that the source never had or is
 * newer than `ref`. Progress goes to the source's callback. `options` and `result` may be NULL. */
SV_API sv_status sv_copy(sv_store *source, sv_store *destination, const sv_copy_options *options,
                         sv_copy_result *result);

#endif
