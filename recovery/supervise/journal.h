/* The supervisor's record: a line of JSON for each event. Every line carries the tally, so the last
 * one is all that the next supervisor needs. */
#ifndef SV_RECOVERY_SUPERVISE_JOURNAL_H
#define SV_RECOVERY_SUPERVISE_JOURNAL_H

#include "recovery/supervise/control.h"

#define SV_JOURNAL_NAME SV_CONTROL_FOLDER "journal"

typedef struct sv_tally {
    int64_t attempts;
    int64_t running;             /* 1 from an attempt's start until its end is recorded */
    int64_t failures, fruitless; /* crashes and hangs: all, and in a row with nothing committed */
    int64_t running_ms;
    int64_t has_heartbeat;
    int64_t rewinds;
    int64_t gave_up; /* 1 if a divergence could not be mended */
    /* The divergence that was last seen: the remedies tried, where the last of them went back to,
     * and the step up to which trouble counts as the same. */
    int64_t level, rewound_to, trouble_until;
} sv_tally;

typedef struct sv_journal {
    sv_store *store;
    const sv_supervisor_options *options;
    sv_buffer lines;
    sv_tally tally;
} sv_journal;

sv_status sv_journal_open(sv_journal *journal, sv_store *store,
                          const sv_supervisor_options *options);
void sv_journal_close(sv_journal *journal);
/* Says it, and records it. A full disk must not end a job, so a failure is only a warning. */
void sv_journal_add(sv_journal *journal, const char *event, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
