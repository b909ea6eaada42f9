/* The save that runs in the background. */
#ifndef SV_STORE_SAVE_PENDING_H
#define SV_STORE_SAVE_PENDING_H

#include "store/handle.h"

/* Waits for it, if there is one, and returns its failure unless the caller has been told already.
 */
sv_status sv_pending_settle(sv_store *store);
/* A save calls this once it will read its blocks no more. A failure must stop its commit. */
sv_status sv_pending_written(sv_store *store);

#endif
