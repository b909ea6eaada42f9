/* The files through which a job, its supervisor and an operator talk. They lie in the store, which
 * all of them can reach, under a dot name, which does not make a folder a foreign one. */
#ifndef SV_RECOVERY_SUPERVISE_CONTROL_H
#define SV_RECOVERY_SUPERVISE_CONTROL_H

#include <stepvault/supervise.h>

#include "store/handle.h"

#define SV_CONTROL_FOLDER ".control/"
/* Begins the reason of each rewind and reset that a supervisor makes. */
#define SV_SUPERVISOR_MARK "stepvault run: "

/* Readers look for a change in it, and so never compare two machines' clocks. */
typedef struct sv_heartbeat {
    int64_t serial; /* 0 if there is none */
    int64_t step;
    bool stopping;
    sv_divergence divergence;
    int64_t onset;
    double step_s, save_s; /* means; 0 if unknown */
} sv_heartbeat;

sv_status sv_heartbeat_write(sv_store *store, const sv_heartbeat *beat);
sv_status sv_heartbeat_read(sv_store *store, sv_heartbeat *beat);
sv_status sv_heartbeat_remove(sv_store *store);

sv_status sv_switch_get(sv_store *store, sv_switch which, bool *on);

/* How often to look at these files, and how many looks pass between heartbeats. */
int64_t sv_control_poll_ms(const sv_store *store);
#define SV_POLLS_PER_BEAT 5

#endif
