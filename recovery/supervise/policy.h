/* What to do about a divergence. Each time that the same one comes back, the remedy is stronger. */
#ifndef SV_RECOVERY_SUPERVISE_POLICY_H
#define SV_RECOVERY_SUPERVISE_POLICY_H

#include "recovery/supervise/journal.h"

/* Rewinds or resets the store, on which no job may be running, or says why it is time to stop. */
sv_status sv_policy_apply(sv_journal *journal, const sv_heartbeat *report);

#endif
