#include "support/simulated/trial.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "support/ranks.h"

enum { FURTHER_STEP = 50 };

static sv_status run_rank(const sv_group *group, void *context) {
    process *self = context;
    sv_store *store;
    SV_TRY(job_open(JOB_STORE, group, &self->heard, &store));
    sv_failure failure;
    failure.status = SV_OK;
    sv_failure_keep(&failure, self->act(store));
    if (failure.status == SV_OK)
        self->acknowledged = true;
    sv_failure_keep(&failure, sv_store_close(store));
    return sv_failure_raise(&failure);
}

sv_status process_run(process *self) {
    if (self->ranks == 0)
        return run_rank(NULL, self);
    rank_outcome outcomes[MOST_TEST_RANKS];
    run_ranks(self->ranks, run_rank, self, outcomes);
    return sv_set_error(outcomes[0].status, outcomes[0].message);
}

void trial_prepare(const scenario *plot) {
    calls_install();
    disk_format();
    if (plot->prepare)
        assert_ok(process_run(&(process){.act = plot->prepare, .ranks = plot->ranks}));
    disk_sync_all();
}

sv_status trial_describe(job_text *found) {
    job_text heard = {""};
    sv_store *store;
    SV_TRY(job_open(JOB_STORE, NULL, &heard, &store));
    sv_status status = job_describe(store, found);
    (void)sv_store_close(store);
    return status;
}

static void note_damage(void *context, const sv_damage *damage) {
    job_text *first = context;
    if (!first->text[0])
        (void)snprintf(first->text, sizeof first->text, "%s", damage->cause);
}

static sv_status check_verifies(sv_store *store, bool may_need_mending) {
    job_text damage = {""};
    sv_verify_result result;
    sv_status status = sv_verify(
        store, &(sv_verify_options){.on_damage = note_damage, .context = &damage}, &result);
    if (status != SV_ERR_CORRUPT)
        return status;
    return may_need_mending ? SV_OK : sv_fail(status, "verify found damage: %s", damage.text);
}

static sv_status examine(sv_store *store, bool may_need_mending, job_text *found) {
    SV_TRY(job_describe(store, found));
    SV_TRY(check_verifies(store, may_need_mending));
    SV_TRY(job_save(store, FURTHER_STEP, false));
    job_text resumed;
    SV_TRY(job_load(store, NULL, &resumed));
    if (strtol(resumed.text, NULL, 10) != FURTHER_STEP)
        return sv_fail(SV_ERR_MISMATCH, "after a further save, step \"%s\" resumed", resumed.text);
    /* What was excused at the end of the log is now in its middle. */
    return check_verifies(store, may_need_mending);
}

sv_status trial_examine(bool may_need_mending, job_text *found) {
    job_text heard = {""};
    sv_store *store;
    SV_TRY(job_open(JOB_STORE, NULL, &heard, &store));
    sv_status status = examine(store, may_need_mending, found);
    (void)sv_store_close(store);
    bool is_due = status == SV_OK && !found->text[0] && strstr(heard.text, "was never committed");
    if (status == SV_OK && heard.text[0] && !may_need_mending && !is_due)
        return sv_fail(SV_ERR_CORRUPT, "there was a warning: %s", heard.text);
    return status;
}

sv_status trial_check_state(const scenario *plot, bool acknowledged, const job_text *found) {
    for (size_t i = acknowledged && plot->states[1]; i < MOST_SCENARIO_STATES; i++) {
        if (plot->states[i] && strcmp(plot->states[i], found->text) == 0)
            return SV_OK;
    }
    return sv_fail(SV_ERR_MISMATCH, "the store holds \"%s\", and the operation %s", found->text,
                   acknowledged ? "had SUCCEEDED" : "had not succeeded");
}

sv_status trial_judge(const scenario *plot, bool acknowledged) {
    job_text found;
    SV_TRY(trial_examine(plot->mends && !acknowledged, &found));
    return trial_check_state(plot, acknowledged, &found);
}

int trial_run_group(const char *group, CMUnitTestFunction test, scenario_choice choice,
                    const char *name_pattern) {
    struct CMUnitTest tests[MOST_SCENARIOS];
    char names[MOST_SCENARIOS][128];
    size_t count = 0;
    for (const scenario *plot = scenarios; plot < scenarios + scenario_count; plot++) {
        (void)snprintf(names[count], sizeof names[count], "%s_%s", group, plot->name);
        if ((plot->only_reads && choice != CHEAP_ONES) || (plot->costly && choice != WRITERS) ||
            (name_pattern && fnmatch(name_pattern, names[count], 0) != 0))
            continue;
        tests[count] = (struct CMUnitTest){names[count], test, .initial_state = (void *)plot};
        count++;
    }
    return count ? _cmocka_run_group_tests(group, tests, count, NULL, NULL) : 0;
}
