/* One attempt's processes. A warden process stands between us and the command, and adopts its
 * orphans. So whatever session a worker moves to, it can be found and ended, and nothing else can
 * be mistaken for it. The warden also ends them all if we die. */
#ifndef SV_RECOVERY_SUPERVISE_WARDEN_H
#define SV_RECOVERY_SUPERVISE_WARDEN_H

#include <stepvault/core.h>

typedef struct sv_warden {
    int process, channel;
} sv_warden;

/* Fails if the command cannot be executed. */
sv_status sv_warden_start(sv_warden *warden, char *const *command, int64_t grace_ms);
/* Waits up to `timeout_ms`, or for a signal, and says whether all the processes have ended. */
bool sv_warden_poll(const sv_warden *warden, int64_t timeout_ms);
/* If they have not: SIGTERM to the command, and after the grace SIGKILL to all that is left. */
void sv_warden_end(const sv_warden *warden);
/* Once they have ended: gives the command's status, as wait does, and releases the warden. */
sv_status sv_warden_finish(sv_warden *warden, int *wait_status);

#endif
