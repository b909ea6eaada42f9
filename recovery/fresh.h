/* Telling a store that never had a checkpoint from one whose log lost its end. */
#ifndef SV_RECOVERY_FRESH_H
#define SV_RECOVERY_FRESH_H

#include "store/handle.h"

/* For a log without a commit. SV_ERR_CORRUPT if a manifest shows that there was one. */
sv_status sv_check_fresh_start(sv_store *store);

#endif
