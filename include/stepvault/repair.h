/* Mending a damaged store. */
#ifndef STEPVAULT_REPAIR_H
#define STEPVAULT_REPAIR_H

#include <stepvault/verify.h>

typedef struct sv_repair_options {
    sv_store *from; /* another store that may have the same chunks and manifests; or NULL */
    /* If the last log entries are lost, writes them off: `latest` becomes what it was before them,
     * and running jobs are fenced. */
    bool accept_lost_entries;
    bool dry_run;
    /* Hears what was done to a file, or would be. */
    void (*on_mended)(void *context, const char *file, const char *how);
    /* Hears of the damage that remains. */
    void (*on_damage)(void *context, const sv_damage *damage);
    void *context;
} sv_repair_options;

typedef struct sv_repair_result {
    uint64_t mended_count;
    uint64_t moved_bytes;
    sv_verify_result verify; /* of the store as it is left */
} sv_repair_result;

/* Reads everything, on this rank alone, and is safe beside running jobs and against a crash.
 * Returns SV_ERR_CORRUPT, with `result` filled, if damage remains. `options` may be NULL. */
SV_API sv_status sv_repair(sv_store *store, const sv_repair_options *options,
                           sv_repair_result *result);

#endif
