/* Running the command once, and learning how it ended. */
#ifndef SV_RECOVERY_SUPERVISE_ATTEMPT_H
#define SV_RECOVERY_SUPERVISE_ATTEMPT_H

#include "recovery/supervise/journal.h"

#define SV_RANKS_PLACEHOLDER "{ranks}"

typedef struct sv_attempt {
    int wait_status;
    bool hung;
    bool cut_short;    /* on request, before it could save */
    sv_heartbeat beat; /* its last */
} sv_attempt;

/* None of its processes is left after SV_OK. `ranks` is 0 if the command has no placeholder. */
sv_status sv_attempt_run(sv_journal *journal, uint32_t ranks, sv_attempt *attempt);

uint32_t sv_stop_requests(const sv_supervisor_options *options);

#endif
