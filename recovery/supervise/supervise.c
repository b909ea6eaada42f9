/* Attempt after attempt, until the job has finished, is told to stop, or reaches a bound. */
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "recovery/supervise/attempt.h"
#include "recovery/supervise/policy.h"
#include "store/log.h"

#define LONGEST_BACKOFF_S 300.0
#define LONGEST_TIME_S 1e9
enum { NAP_MS = 50 };

typedef struct supervisor {
    sv_store *store;
    const sv_supervisor_options *options;
    sv_journal journal;
    size_t size_index;          /* into the options' ranks */
    uint32_t fruitless_at_size; /* attempts in a row */
    double step_s, save_s;      /* as last measured by the job */
    bool done;
} supervisor;

sv_supervisor_options sv_supervisor_defaults(void) {
    return (sv_supervisor_options){.shrink_after = 2,
                                   .max_restarts = 100,
                                   .max_fruitless = 10,
                                   .max_rewinds = 10,
                                   .hang_timeout_s = 600,
                                   .grace_s = 10,
                                   .backoff_s = 1};
}

static sv_status check_options(const sv_supervisor_options *o) {
    if (!o || !o->command || !o->command[0])
        return sv_fail(SV_ERR_INVALID, "there is no command to supervise");
    bool has_placeholder = false;
    for (const char *const *word = o->command; *word; word++)
        has_placeholder = has_placeholder || strstr(*word, SV_RANKS_PLACEHOLDER);
    if (has_placeholder != (o->rank_count > 0))
        return sv_fail(SV_ERR_INVALID,
                       "--ranks and " SV_RANKS_PLACEHOLDER " in the command need each other");
    const double times[] = {o->hang_timeout_s, o->start_timeout_s, o->grace_s, o->backoff_s};
    for (size_t i = 0; i < SV_COUNT_OF(times); i++) {
        if (!(times[i] >= 0 && times[i] <= LONGEST_TIME_S))
            return sv_fail(SV_ERR_INVALID, "%g s is not a time from 0 to 10^9 s", times[i]);
    }
    return SV_OK;
}

static double beat_interval_s(const supervisor *s) {
    return (double)(sv_control_poll_ms(s->store) * SV_POLLS_PER_BEAT) / 1000;
}

static void pause_for(const supervisor *s, double seconds) {
    int64_t until_ms = sv_monotonic_ms() + (int64_t)(seconds * 1000);
    while (sv_monotonic_ms() < until_ms && sv_stop_requests(s->options) == 0)
        (void)poll(NULL, 0, NAP_MS);
}

/* Two jobs would interleave their checkpoints. This catches one whose steps are short. */
static sv_status check_alone(const supervisor *s) {
    sv_heartbeat first, second;
    if (sv_heartbeat_read(s->store, &first) != SV_OK || first.serial == 0)
        return SV_OK;
    pause_for(s, 2 * beat_interval_s(s));
    if (sv_heartbeat_read(s->store, &second) != SV_OK || second.serial == first.serial)
        return SV_OK;
    return sv_fail(SV_ERR_EXISTS, "a job is already running on %s. Try: stepvault switch %s stop",
                   s->store->location, s->store->location);
}

/* The log entry of `latest`, or 0 if there is none or it cannot be read. */
static uint64_t latest_commit(sv_store *store) {
    sv_entry head;
    bool exists;
    uint64_t latest = sv_log_read_head(store, NULL, &head, &exists) == SV_OK ? head.latest : 0;
    sv_entry_free(&head);
    return latest;
}

static sv_status check_bounds(const supervisor *s) {
    const sv_tally *tally = &s->journal.tally;
    if (tally->gave_up)
        return sv_fail(SV_ERR_CANCELLED, "an earlier divergence could not be mended");
    if (tally->failures > s->options->max_restarts)
        return sv_fail(SV_ERR_CANCELLED,
                       "the job has failed %" PRId64 " time%s (--max-restarts %u)", tally->failures,
                       tally->failures == 1 ? "" : "s", s->options->max_restarts);
    if (tally->fruitless > s->options->max_fruitless)
        return sv_fail(SV_ERR_CANCELLED,
                       "%" PRId64 " attempts in a row saved nothing (--max-fruitless %u)",
                       tally->fruitless, s->options->max_fruitless);
    return SV_OK;
}

static void suggest_interval(supervisor *s) {
    const sv_tally *tally = &s->journal.tally;
    if (tally->failures == 0 || !(s->save_s > 0 && s->step_s > 0))
        return;
    double between_s = (double)tally->running_ms / 1000 / (double)tally->failures;
    double interval_s = sv_save_interval_s(s->save_s, between_s);
    sv_journal_add(&s->journal, "advice",
                   "a save holds the job up for %.3g s, and it fails every %.4g s: saving every "
                   "%.0f steps (%.3g s) would lose the least time",
                   s->save_s, between_s, ceil(interval_s / s->step_s), interval_s);
}

static void describe_end(const sv_attempt *attempt, char *out, size_t size) {
    int status = attempt->wait_status, used;
    if (attempt->hung)
        used = snprintf(out, size, "hung");
    else if (WIFSIGNALED(status))
        used = snprintf(out, size, "died of signal %d", WTERMSIG(status));
    else
        used = snprintf(out, size, "exited with status %d", WEXITSTATUS(status));
    if (attempt->beat.serial != 0)
        (void)snprintf(out + used, size - (size_t)used, ", last heard of at step %" PRId64,
                       attempt->beat.step);
}

static void handle_failure(supervisor *s, const sv_attempt *attempt, bool fruitful) {
    const sv_supervisor_options *o = s->options;
    sv_tally *tally = &s->journal.tally;
    char end[128];
    describe_end(attempt, end, sizeof end);
    tally->failures++;
    tally->fruitless += !fruitful;
    s->fruitless_at_size += !fruitful;
    sv_journal_add(&s->journal, attempt->hung ? "hang" : "crash", "the job %s", end);
    if (!fruitful && s->fruitless_at_size >= o->shrink_after && s->size_index + 1 < o->rank_count) {
        s->size_index++;
        s->fruitless_at_size = 0;
    }
    if (check_bounds(s) == SV_OK)
        pause_for(s, fmin(ldexp(o->backoff_s, (int)SV_MIN(SV_MAX(tally->fruitless - 1, 0), 32)),
                          fmax(o->backoff_s, LONGEST_BACKOFF_S)));
}

static sv_status handle_stop(supervisor *s, const sv_attempt *attempt, bool succeeded) {
    char end[128];
    describe_end(attempt, end, sizeof end);
    s->done = true;
    if (succeeded && attempt->beat.stopping)
        sv_journal_add(&s->journal, "stopped", "the job saved step %" PRId64 " and stopped",
                       attempt->beat.step);
    else if (succeeded || attempt->beat.serial == 0)
        sv_journal_add(&s->journal, "stopped", "told to stop, the job %s", end);
    else
        return sv_fail(SV_ERR_IO, "told to stop, the job %s, and may not have saved", end);
    return SV_OK;
}

static sv_status attempt_once(supervisor *s) {
    const sv_supervisor_options *o = s->options;
    sv_attempt attempt;
    uint64_t before = latest_commit(s->store);
    SV_TRY(sv_attempt_run(&s->journal, o->rank_count ? o->ranks[s->size_index] : 0, &attempt));
    bool fruitful = latest_commit(s->store) > before;
    bool succeeded = attempt.wait_status == 0 && !attempt.hung;
    if (fruitful)
        s->journal.tally.fruitless = s->fruitless_at_size = 0;
    if (attempt.beat.save_s > 0) {
        s->step_s = attempt.beat.step_s;
        s->save_s = attempt.beat.save_s;
    }
    if (attempt.beat.divergence != SV_DIVERGENCE_NONE)
        return sv_policy_apply(&s->journal, &attempt.beat);
    if (attempt.cut_short || (succeeded ? attempt.beat.stopping : sv_stop_requests(o) > 0))
        return handle_stop(s, &attempt, succeeded);
    if (!succeeded) {
        handle_failure(s, &attempt, fruitful);
        return SV_OK;
    }
    suggest_interval(s);
    sv_tally spent = s->journal.tally;
    s->journal.tally = (sv_tally){0};
    s->save_s = 0;
    s->done = true;
    sv_journal_add(&s->journal, "finished",
                   "the job has finished. Restarts: %" PRId64 ", rewinds: %" PRId64, spent.failures,
                   spent.rewinds);
    return SV_OK;
}

static sv_status take_turn(supervisor *s) {
    bool killed;
    SV_TRY(sv_switch_get(s->store, SV_SWITCH_KILL, &killed));
    s->done = killed || sv_stop_requests(s->options) > 0;
    if (killed)
        sv_journal_add(&s->journal, "stopped",
                       "the kill file is there, so the job is not started. To remove it: stepvault "
                       "switch %s clear",
                       s->store->location);
    else if (s->done)
        sv_journal_add(&s->journal, "stopped", "told to stop between attempts");
    if (s->done)
        return SV_OK;
    SV_TRY(check_bounds(s));
    return attempt_once(s);
}

static sv_status run(supervisor *s) {
    sv_tally *tally = &s->journal.tally;
    if (tally->running) {
        tally->running = 0;
        tally->failures++;
        sv_journal_add(&s->journal, "crash", "attempt %" PRId64 " was lost with its supervisor",
                       tally->attempts);
    }
    sv_failure failure = {0};
    while (!s->done && failure.status == SV_OK)
        sv_failure_keep(&failure, take_turn(s));
    suggest_interval(s);
    if (failure.status == SV_OK)
        return SV_OK;
    /* The caller tells of the failure. */
    sv_supervisor_options silent = {0};
    s->journal.options = &silent;
    sv_journal_add(&s->journal, "gave_up", "%s", failure.message);
    s->journal.options = s->options;
    sv_status status = sv_failure_raise(&failure);
    if (status == SV_ERR_CANCELLED)
        sv_error_append(".\nThe attempts are in %s/" SV_JOURNAL_NAME
                        ". Once the cause is mended, start again with --fresh.",
                        s->store->location);
    return status;
}

sv_status sv_supervise(sv_store *store, const sv_supervisor_options *options) {
    SV_TRY(sv_store_usable(store));
    SV_TRY(check_options(options));
    supervisor s = {.store = store, .options = options};
    if (options->hang_timeout_s < 2 * beat_interval_s(&s))
        return sv_fail(SV_ERR_INVALID, "--hang-timeout must be at least %g s: two heartbeats",
                       2 * beat_interval_s(&s));
    SV_TRY(check_alone(&s));
    sv_status status = sv_journal_open(&s.journal, store, options);
    if (status == SV_OK)
        status = run(&s);
    sv_journal_close(&s.journal);
    return status;
}
