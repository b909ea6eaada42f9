/* The collective steps of a load. */
#ifndef SV_STORE_LOAD_LOAD_H
#define SV_STORE_LOAD_LOAD_H

#include "store/log.h"

typedef struct sv_choice {
    const char *name;    /* of the call */
    const char *request; /* what was asked for, which all ranks must agree on */
    /* Runs on rank 0. It may leave the entry empty, for "none". */
    sv_status (*choose)(void *context, sv_entry *commit);
    void *context;
} sv_choice;

/* Waits for a pending save, then gives every rank the commit that rank 0 chooses. The caller frees
 * the entry, also after a failure. */
sv_status sv_agree_on_commit(sv_store *store, const sv_choice *choice, sv_entry *commit);

/* SV_ERR_CORRUPT here means that this checkpoint is damaged, and that nothing else went wrong. */
sv_status sv_load_commit(sv_store *store, const sv_entry *commit, sv_state *state, uint32_t flags,
                         sv_checkpoint **checkpoint);

#endif
