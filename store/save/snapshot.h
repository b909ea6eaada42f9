/* Copying a state's host blocks into the store's one snapshot buffer. */
#ifndef SV_STORE_SAVE_SNAPSHOT_H
#define SV_STORE_SAVE_SNAPSHOT_H

#include "store/handle.h"
#include "store/state.h"

/* Makes room, so that the copy of blocks in memory cannot fail. */
sv_status sv_snapshot_reserve(sv_store *store, const sv_state *state);
/* Copies either the blocks that may wait (deferred ones, and those with a source) or the others,
 * and points them at the copy. */
sv_status sv_snapshot_copy(sv_store *store, sv_state *state, bool those_that_may_wait);

#endif
