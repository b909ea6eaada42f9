/* One audit, as its checks see it. */
#ifndef SV_RECOVERY_AUDIT_AUDITOR_H
#define SV_RECOVERY_AUDIT_AUDITOR_H

#include <stepvault/audit.h>

#include "store/signature.h"
#include "store/verify/survey.h"

typedef struct sv_auditor {
    sv_survey survey;
    sv_audit_options options;
    sv_audit_result result;

    /* Of the walk through the log: */
    sv_signing_key *key;
    char expected_head[SV_ID_TEXT_SIZE];
    bool found_head, is_vouched;
    uint64_t unsigned_first, unsigned_count; /* a run of entries that is not reported yet */

    /* The checkpoint that is being examined, if any. One that history has left gets only notes. */
    sv_checkpoint *checkpoint;
    bool matters;
} sv_auditor;

void sv_audit_report(sv_auditor *auditor, const char *kind, bool is_problem, const char *name,
                     const char *format, ...) __attribute__((format(printf, 5, 6)));

/* chain.c */
sv_status sv_audit_begin_log(sv_auditor *auditor);
sv_status sv_audit_entry(void *auditor, const sv_entry *entry);
void sv_audit_end_log(sv_auditor *auditor);
void sv_audit_summary(sv_auditor *auditor, const sv_entry *commit);

/* numbers.c and masters.c. They pass over what is damaged, since the survey reports that. */
sv_status sv_audit_numbers(sv_auditor *auditor, const sv_entry *commit);
sv_status sv_audit_masters(sv_auditor *auditor);
/* The weight that a master or moment belongs to, or NULL. */
const sv_stored_tensor *sv_weight_of(const sv_checkpoint *checkpoint, const sv_tensor_info *info);

#endif
