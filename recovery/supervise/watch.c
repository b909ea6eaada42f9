/* The job's side of supervision: one round between the ranks at each step. */
#include <inttypes.h>
#include <math.h>
#include <stepvault/recover.h>
#include <string.h>
#include <time.h>

#include "recovery/supervise/courier.h"
#include "recovery/supervise/signals.h"

#define DETECTOR_VALUE "stepvault.detector"

enum { HAS_LOSS = 1, WANTS_SAVE = 2, WANTS_STOP = 4, WANTS_FORGETTING = 8 };

/* What a rank sends, and what comes back for all of them together. */
typedef struct ballot {
    int64_t step;
    double loss, norm;
    uint64_t flags;
} ballot;

typedef struct mean {
    double value, count;
} mean;

struct sv_watch {
    sv_watch_options options;
    sv_store *store; /* a handle of its own, for its group; the job's may close first */
    sv_detector *detector;
    sv_courier *courier; /* on rank 0 */
    int64_t reset_step;  /* likewise: of the last move, if that was an operator's reset; or -1 */
    bool catches_signals, owes_save;
    unsigned signals_before;
    sv_verdict last;
    double last_time_s; /* 0 before the first step */
    mean plain_step, saving_step;
};

static bool note_reset(void *context, const sv_move_record *record) {
    sv_watch *watch = context;
    if (strcmp(record->kind, "reset") == 0 &&
        strncmp(record->reason, SV_SUPERVISOR_MARK, strlen(SV_SUPERVISOR_MARK)) != 0)
        watch->reset_step = record->to_step;
    return false;
}

static sv_status start(sv_watch *watch, const char *location) {
    const sv_watch_options *o = &watch->options;
    if (o->save_every < 0 || o->last_step < 0)
        return sv_fail(SV_ERR_INVALID, "save_every and last_step cannot be negative");
    SV_TRY(sv_detector_new(&o->detector, &watch->detector));
    sv_options options = {.group = o->group, .warn = o->warn, .context = o->context};
    SV_TRY(sv_store_open(location, &options, &watch->store));
    if (watch->store->ranks.group.rank == 0) {
        /* Damage in the log is for resuming to report. */
        sv_status status = sv_moves_visit(watch->store, note_reset, watch);
        if (status != SV_OK && status != SV_ERR_CORRUPT)
            return status;
        SV_TRY(sv_courier_start(watch->store, &watch->courier));
    }
    watch->signals_before = sv_signals_count();
    watch->catches_signals = !o->keep_signals;
    if (watch->catches_signals)
        sv_signals_catch();
    return SV_OK;
}

static void destroy(sv_watch *watch) {
    sv_courier_stop(watch->courier);
    if (watch->catches_signals)
        sv_signals_release();
    (void)sv_store_close(watch->store);
    sv_detector_free(watch->detector);
    free(watch);
}

sv_status sv_watch_open(const char *location, const sv_watch_options *options, sv_watch **out) {
    *out = NULL;
    sv_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return sv_fail_memory();
    watch->options = options ? *options : (sv_watch_options){0};
    watch->reset_step = -1;
    sv_status status = start(watch, location);
    if (status == SV_OK)
        *out = watch;
    else
        destroy(watch);
    return status;
}

void sv_watch_close(sv_watch *watch) {
    if (!watch || sv_store_usable(watch->store) != SV_OK)
        return;
    const sv_finding *finding = &watch->last.finding;
    if (watch->courier && finding->raised && !watch->last.diverged)
        sv_warn(watch->store,
                "the job ends with its loss raised since step %" PRId64 ", from %.4g to %.4g. Its "
                "checkpoints since then may be spoilt.",
                finding->onset, finding->best, finding->level);
    destroy(watch);
}

static ballot own_ballot(sv_watch *watch, const sv_reading *reading) {
    unsigned switches = watch->courier ? sv_courier_take(watch->courier) : 0;
    bool signalled = watch->catches_signals && sv_signals_count() != watch->signals_before;
    bool stop =
        signalled || watch->last.stop || (switches & (1U << SV_SWITCH_STOP | 1U << SV_SWITCH_KILL));
    /* An operator's reset may raise the loss on purpose. */
    bool forget = watch->reset_step >= 0 && watch->reset_step == reading->step - 1;
    return (ballot){reading->step, reading->loss, reading->gradient_norm,
                    (reading->no_loss ? 0 : HAS_LOSS) | (stop ? WANTS_STOP : 0) |
                        (switches & 1U << SV_SWITCH_SAVE ? WANTS_SAVE : 0) |
                        (forget ? WANTS_FORGETTING : 0)};
}

static sv_status count_ballots(void *context, const sv_view *requests, sv_answer *answer) {
    const sv_watch *watch = context;
    ballot all = {.norm = -1}, one;
    double losses = 0;
    for (uint32_t rank = 0; rank < watch->store->ranks.group.size; rank++) {
        if (requests[rank].size != sizeof one)
            return sv_fail(SV_ERR_MISMATCH, "rank %u runs another version of Stepvault", rank);
        memcpy(&one, requests[rank].data, sizeof one);
        if (rank > 0 && one.step != all.step)
            return sv_fail(SV_ERR_MISMATCH,
                           "rank 0 is at step %" PRId64 ", but rank %u is at step %" PRId64,
                           all.step, rank, one.step);
        all.step = one.step;
        all.flags |= one.flags;
        all.loss += one.flags & HAS_LOSS ? one.loss : 0;
        losses += one.flags & HAS_LOSS ? 1 : 0;
        if (isnan(one.norm) || one.norm > all.norm)
            all.norm = one.norm;
    }
    if (all.step < 0 || losses == 0)
        return sv_fail(SV_ERR_INVALID, "a watch needs a step from 0 on, and a loss from some rank");
    all.loss /= losses;
    sv_buffer_append(&answer->common, &all, sizeof all);
    return SV_OK;
}

static sv_status vote(sv_watch *watch, ballot *votes) {
    sv_round round = {.name = "watch",
                      .request = {(const uint8_t *)votes, sizeof *votes},
                      .decide = count_ballots,
                      .context = watch};
    sv_answer answer = {0};
    sv_status status = sv_round_run(&watch->store->ranks, &round, &answer);
    if (status == SV_OK)
        memcpy(votes, answer.common.data, SV_MIN(sizeof *votes, answer.common.size));
    sv_answer_free(&answer);
    return status;
}

static sv_verdict judge(sv_watch *watch, const ballot *all) {
    const sv_watch_options *o = &watch->options;
    bool is_last = o->last_step > 0 && all->step == o->last_step;
    sv_finding finding = {0};
    if (o->unguarded || (all->flags & WANTS_FORGETTING))
        sv_detector_forget(watch->detector);
    if (!o->unguarded)
        finding = sv_detector_observe(watch->detector, all->step, all->loss, all->norm);
    if (!o->unguarded && is_last && !isfinite(all->loss))
        finding.divergence = SV_DIVERGENCE_NONFINITE;
    if (finding.divergence != SV_DIVERGENCE_NONE)
        return (sv_verdict){.diverged = true, .finding = finding};
    /* While the loss is not finite, saves could only push good ones out of the store. */
    watch->owes_save |= is_last || (o->save_every > 0 && all->step % o->save_every == 0);
    bool is_due = watch->owes_save && isfinite(all->loss);
    watch->owes_save &= !is_due;
    return (sv_verdict){.update = !finding.skip,
                        .save = is_due || (all->flags & (WANTS_SAVE | WANTS_STOP)),
                        .stop = all->flags & WANTS_STOP,
                        .finding = finding};
}

/* A save costs the job what the step with it takes more than others. */
static void measure(sv_watch *watch, sv_heartbeat *beat) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    double now_s = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    mean *time = watch->last.save ? &watch->saving_step : &watch->plain_step;
    if (watch->last_time_s > 0) {
        time->count += 1;
        time->value += (now_s - watch->last_time_s - time->value) / time->count;
    }
    watch->last_time_s = now_s;
    beat->step_s = watch->plain_step.value;
    beat->save_s = fmax(watch->saving_step.value - watch->plain_step.value, 0);
}

/* No rank may exit before the report is written: its launcher would end rank 0 too. */
static sv_status report_divergence(sv_watch *watch, int64_t step, const sv_finding *finding) {
    if (watch->courier)
        sv_courier_flush(watch->courier);
    SV_TRY(sv_round_agree(&watch->store->ranks, "diverged", SV_OK));
    sv_error_format("step %" PRId64 " diverged (%s): since step %" PRId64
                    ", the loss has gone from "
                    "%.4g to %.4g. The step was not saved. Rewind to before that, or let "
                    "stepvault run do it",
                    step, sv_divergence_name(finding->divergence), finding->onset, finding->best,
                    finding->level);
    return SV_OK;
}

sv_status sv_watch_step(sv_watch *watch, const sv_reading *reading, sv_verdict *verdict) {
    *verdict = (sv_verdict){0};
    SV_TRY(sv_store_usable(watch->store));
    ballot votes = own_ballot(watch, reading);
    SV_TRY(vote(watch, &votes));
    *verdict = judge(watch, &votes);
    sv_heartbeat beat = {.step = votes.step,
                         .stopping = verdict->stop && votes.step != watch->options.last_step,
                         .divergence = verdict->finding.divergence,
                         .onset = SV_MIN(verdict->finding.onset, votes.step)};
    measure(watch, &beat);
    watch->last = *verdict;
    if (watch->courier)
        sv_courier_post(watch->courier, &beat);
    return verdict->diverged ? report_divergence(watch, votes.step, &verdict->finding) : SV_OK;
}

void sv_watch_beat(sv_watch *watch) {
    if (watch->courier && sv_store_usable(watch->store) == SV_OK)
        sv_courier_post(watch->courier, NULL);
}

sv_detector *sv_watch_detector(sv_watch *watch) {
    return watch->detector;
}

sv_status sv_watch_save(const sv_watch *watch, sv_state *state) {
    sv_value value = {.name = DETECTOR_VALUE, .type = SV_VALUE_BYTES};
    value.data = sv_detector_state(watch->detector, &value.size);
    return sv_state_set(state, &value);
}

sv_status sv_watch_resume(sv_watch *watch, const sv_checkpoint *checkpoint) {
    sv_value value;
    sv_status status = sv_checkpoint_get(checkpoint, DETECTOR_VALUE, &value);
    if (status == SV_OK)
        return sv_detector_restore(watch->detector, value.data, value.size);
    return status == SV_ERR_NOT_FOUND ? SV_OK : status;
}
