/* The snapshot of a state's device blocks: copies into the store's pinned pool, which the writer
 * follows. Blocks for which the pool has no room are left on the device, and written from there. */
#ifndef SV_STORE_SAVE_STAGING_H
#define SV_STORE_SAVE_STAGING_H

#include "store/handle.h"
#include "store/state.h"

typedef struct sv_staging sv_staging;

/* On the caller's thread. Gets in line behind the work on the blocks' streams, starts copying the
 * blocks that are not deferred, and makes those streams wait for that. Free `*out` in any case; it
 * is NULL without device blocks, which the other functions accept. */
sv_status sv_staging_begin(sv_store *store, sv_state *state, sv_staging **out);
/* Starts the other copies. After this the state can be written. */
sv_status sv_staging_continue(sv_staging *staging, sv_state *state);
/* Whether any block was left on the device; without `or_deferred`, any that is not deferred. */
bool sv_staging_left_some(const sv_staging *staging, bool or_deferred);

/* These make this thread, or a stream, wait for the copies that have been started. */
sv_status sv_staging_wait(sv_staging *staging);
sv_status sv_staging_hold(const sv_staging *staging, int ordinal, sv_cuda_stream stream);

/* Returns once no copy is under way, whatever has failed. */
void sv_staging_drain(const sv_staging *staging);
void sv_staging_free(sv_staging *staging);

#endif
