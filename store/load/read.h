/* Filling blocks from a checkpoint, by intersecting them with its pieces. Every load, in any
 * layout, comes through here. */
#ifndef SV_STORE_LOAD_READ_H
#define SV_STORE_LOAD_READ_H

#include "store/checkpoint.h"
#include "store/state.h"

/* `sources[block.tensor]` has the block's dtype and shape. With `own_copies`, a replica that
 * differed comes back to the rank that held it, if the layout is the same. */
sv_status sv_read_blocks(sv_checkpoint *checkpoint, const sv_blocks *blocks,
                         const sv_stored_tensor *const *sources, bool own_copies);
/* Collective. The same with own copies, but what several ranks want is read once. */
sv_status sv_read_together(sv_checkpoint *checkpoint, const sv_state *state,
                           const sv_stored_tensor *const *sources);

/* Finds the stored tensor for each of the state's. SV_ERR_MISMATCH lists all that do not fit, one
 * on each line, after a newline. The caller frees `*sources`, also after a failure. */
sv_status sv_match_state(const sv_checkpoint *checkpoint, const sv_state *state,
                         const sv_stored_tensor ***sources);

/* How many items of a list an error message spells out. */
#define SV_MOST_LISTED 24

#endif
