#include "recovery/supervise/policy.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stepvault/history.h>
#include <stepvault/recover.h>

enum {
    REWIND = 1,
    RESET = 2,
    RESET_AND_SLOW_DOWN = 3,
    LEAD_STEPS = 8,      /* the batches that did it may come a little before the first sign */
    FURTHER_STEPS = 100, /* for each level after the first */
    WARMUP_STEPS = 100,
    SAME_TROUBLE_STEPS = 100
};
#define SLOWER 0.5

typedef struct remedy {
    int64_t level;
    char ref[SV_ID_TEXT_SIZE + 1];
    int64_t step; /* of `ref`; -1 if there is none */
    sv_interval skip;
} remedy;

/* The newest usable checkpoint up to `wanted` or, failing that, the oldest before `onset`. */
static sv_status choose_from(sv_store *store, sv_history *history, int64_t wanted, int64_t onset,
                             remedy *plan) {
    for (plan->step = -1; plan->step < 0 || plan->step > wanted;) {
        const sv_history_item *item;
        SV_TRY(sv_history_next(history, &item));
        if (!item)
            break;
        if (item->summary.step >= onset)
            continue;
        char ref[sizeof plan->ref];
        (void)snprintf(ref, sizeof ref, "@%s", item->summary.id);
        sv_status status = sv_rewind(store, &(sv_rewind_options){ref, .dry_run = true}, NULL);
        if (status == SV_ERR_INVALID || status == SV_ERR_CORRUPT || status == SV_ERR_NOT_FOUND)
            continue;
        SV_TRY(status);
        (void)snprintf(plan->ref, sizeof plan->ref, "%s", ref);
        plan->step = item->summary.step;
    }
    return SV_OK;
}

static sv_status choose(sv_journal *journal, const sv_heartbeat *report, remedy *plan) {
    /* A step's loss is that of the checkpoint before it, which is therefore suspect too. */
    int64_t wanted = report->onset - 2, further = FURTHER_STEPS * (plan->level - 1);
    if (plan->level > REWIND)
        wanted = SV_MIN(wanted - further, journal->tally.rewound_to - 1);
    sv_history *history;
    SV_TRY(sv_history_open(journal->store, false, &history));
    sv_status status = choose_from(journal->store, history, wanted, report->onset, plan);
    sv_history_free(history);
    plan->skip = (sv_interval){plan->step + 1, report->step + further};
    if (plan->level == REWIND)
        plan->skip.first = SV_MAX(plan->skip.first, report->onset - LEAD_STEPS);
    return status;
}

static sv_status carry_out(sv_store *store, const remedy *plan, const char *reason) {
    sv_amendment amendment = {.skip_steps = &plan->skip, .skip_count = 1, .reason = reason};
    if (plan->level >= RESET_AND_SLOW_DOWN) {
        sv_directives *in_force;
        SV_TRY(sv_directives_read(store, &in_force));
        amendment.lr_scale = in_force->lr_scale * SLOWER;
        sv_directives_free(in_force);
    }
    if (plan->level >= RESET) {
        amendment.warmup_steps = WARMUP_STEPS;
        sv_reset_options reset = {plan->ref, .zero_roles = SV_ROLES_MOMENTS,
                                  .amendment = amendment};
        sv_status status = sv_reset(store, &reset, NULL);
        /* Plain SGD has no moments, nor has Adam before its first step. */
        if (status != SV_ERR_NOT_FOUND)
            return status;
    }
    return sv_rewind(store, &(sv_rewind_options){plan->ref, .amendment = amendment}, NULL);
}

static sv_status make_plan(sv_journal *journal, const sv_heartbeat *report, remedy *plan) {
    const sv_tally *tally = &journal->tally;
    plan->level = report->onset <= tally->trouble_until ? tally->level + 1 : REWIND;
    if (tally->rewinds >= journal->options->max_rewinds)
        return sv_fail(SV_ERR_CANCELLED, "--max-rewinds %u is used up",
                       journal->options->max_rewinds);
    if (plan->level > RESET_AND_SLOW_DOWN)
        return sv_fail(
            SV_ERR_CANCELLED,
            "it came back after skipping data, resetting the optimizer and halving the "
            "learning rate. If the loss is meant to rise there, run that part unguarded");
    SV_TRY(choose(journal, report, plan));
    if (plan->step < 0)
        return sv_fail(SV_ERR_CANCELLED, "no healthy checkpoint is older than that. Save earlier, "
                                         "or start again with a lower learning rate");
    return SV_OK;
}

sv_status sv_policy_apply(sv_journal *journal, const sv_heartbeat *report) {
    static const char *const extras[] = {
        [REWIND] = "",
        [RESET] = ", resetting the optimizer and warming up",
        [RESET_AND_SLOW_DOWN] = ", resetting the optimizer and warming up to half the rate"};
    char trouble[128], reason[160];
    (void)snprintf(trouble, sizeof trouble, "diverged in steps %" PRId64 "-%" PRId64 " (%s)",
                   report->onset, report->step, sv_divergence_name(report->divergence));
    (void)snprintf(reason, sizeof reason, SV_SUPERVISOR_MARK "%s", trouble);
    sv_tally *tally = &journal->tally;
    remedy plan = {0};
    sv_status status = make_plan(journal, report, &plan);
    if (status != SV_OK) {
        tally->gave_up = status == SV_ERR_CANCELLED;
        return sv_fail_within(status, "the job %s", trouble);
    }
    /* Counted first, so that a supervisor that dies here each time still comes to an end. */
    tally->rewinds++;
    tally->trouble_until = SV_MAX(tally->trouble_until, report->step + SAME_TROUBLE_STEPS);
    tally->level = plan.level;
    tally->rewound_to = plan.step;
    sv_journal_add(journal, plan.level == REWIND ? "rewind" : "reset",
                   "the job %s: going back to step %" PRId64 ", skipping the data of steps %" PRId64
                   "-%" PRId64 "%s",
                   trouble, plan.step, plan.skip.first, plan.skip.last, extras[plan.level]);
    return carry_out(journal->store, &plan, reason);
}

/* J. T. Daly's higher-order estimate of the optimum checkpoint interval. */
double sv_save_interval_s(double save_cost_s, double failure_interval_s) {
    double ratio = save_cost_s / (2 * failure_interval_s);
    if (!(ratio < 1))
        return failure_interval_s;
    double young = sqrt(2 * save_cost_s * failure_interval_s);
    return young * (1 + sqrt(ratio) / 3 + ratio / 9) - save_cost_s;
}
