#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "recovery/audit/auditor.h"
#include "store/history.h"

void sv_audit_report(sv_auditor *auditor, const char *kind, bool is_problem, const char *name,
                     const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const sv_checkpoint *checkpoint = auditor->checkpoint;
    sv_audit_finding finding = {.kind = kind,
                                .is_problem = is_problem,
                                .checkpoint = checkpoint ? checkpoint->summary.id : NULL,
                                .step = checkpoint ? checkpoint->summary.step : 0,
                                .name = name,
                                .message = message};
    ++*(is_problem ? &auditor->result.problem_count : &auditor->result.note_count);
    if (auditor->options.on_finding)
        auditor->options.on_finding(auditor->options.context, &finding);
}

static sv_status examine(void *context, const sv_entry *commit, sv_checkpoint *checkpoint,
                         bool on_line) {
    sv_auditor *auditor = context;
    auditor->checkpoint = checkpoint;
    auditor->matters = on_line || auditor->options.verify.ref;
    sv_audit_summary(auditor, commit);
    sv_status status = sv_audit_numbers(auditor, commit);
    if (status == SV_OK)
        status = sv_audit_masters(auditor);
    auditor->checkpoint = NULL;
    return status;
}

static sv_status run(sv_auditor *auditor) {
    sv_survey *survey = &auditor->survey;
    SV_TRY(sv_store_usable(survey->store));
    SV_TRY(sv_audit_begin_log(auditor));
    if (survey->options.ref) {
        sv_entry commit;
        sv_status status = sv_resolve(survey->store, survey->options.ref, &commit, NULL);
        survey->only_commit = commit.sequence;
        survey->options.ref = NULL;
        sv_entry_free(&commit);
        SV_TRY(status);
    }
    SV_TRY(sv_survey_run(survey));
    sv_audit_end_log(auditor);
    SV_TRY(sv_survey_verdict(survey));
    uint64_t count = auditor->result.problem_count;
    return count == 0 ? SV_OK
                      : sv_fail(SV_ERR_CORRUPT, "the audit of %s found %" PRIu64 " problem%s",
                                survey->store->location, count, count == 1 ? "" : "s");
}

sv_status sv_audit(sv_store *store, const sv_audit_options *options, sv_audit_result *result) {
    sv_auditor auditor = {.options = options ? *options : (sv_audit_options){.context = NULL}};
    auditor.survey = (sv_survey){.store = store,
                                 .options = auditor.options.verify,
                                 .on_entry = sv_audit_entry,
                                 .on_checkpoint = examine,
                                 .context = &auditor};
    sv_status status = run(&auditor);
    *result = auditor.result;
    result->verify = auditor.survey.result;
    sv_survey_free(&auditor.survey);
    sv_signing_key_free(auditor.key);
    return status;
}
