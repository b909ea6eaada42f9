/* Telling a store that never had a checkpoint from one whose log lost its end. */
#ifndef SV_STORE_FRESH_H
#define SV_STORE_FRESH_H

#include "store/handle.h"

/* For a log without a commit. SV_ERR_CORRUPT if a manifest shows that there was one. Otherwise
 * `*has_leftover`, unless NULL, says whether a first save got as far as its root. */
sv_status sv_check_fresh_start(sv_store *store, bool *has_leftover);

#endif
