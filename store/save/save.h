/* The collective steps of a save, whether it blocks or runs in the background. */
#ifndef SV_STORE_SAVE_SAVE_H
#define SV_STORE_SAVE_SAVE_H

#include "store/handle.h"

/* What a finished save leaves on every rank. */
typedef struct sv_saved {
    sv_buffer bytes; /* its log entry and its root, as two blobs */
} sv_saved;

/* Waits for the save before, checks the arguments and runs the state's hook, on this rank alone. */
sv_status sv_save_prepare(sv_store *store, int64_t step, sv_state *state);
/* If `prepared` is a failure, it only passes that on to the other ranks. */
sv_status sv_save_run(sv_store *store, sv_status prepared, int64_t step, const sv_state *state,
                      sv_saved *saved);
sv_status sv_saved_open(sv_store *store, const sv_saved *saved, sv_checkpoint **checkpoint);

#endif
