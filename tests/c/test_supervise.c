/* The detector on made-up curves, and the watch on several ranks. bench/detector.py has real ones.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/ranks.h"
#include "support/stores.h"

enum { STEPS = 1500, FAULT = 500, SEEDS = 20 };

/* Changes the loss and the norm of a step that is `since` steps after FAULT. */
typedef void (*fault_fn)(int64_t since, double *loss, double *norm);

typedef struct outcome {
    int64_t alarm_step, skips;
    sv_finding finding;
} outcome;

static sv_finding observe(sv_detector *detector, int64_t step, uint64_t *seed, fault_fn fault) {
    double loss = 2.2 + 8 * exp(-(double)step / 40) + 0.03 * random_normal(seed);
    double norm = exp(0.1 * random_normal(seed));
    if (fault && step >= FAULT)
        fault(step - FAULT, &loss, &norm);
    return sv_detector_observe(detector, step, loss, norm);
}

static outcome replay(uint64_t seed, fault_fn fault) {
    sv_detector *detector;
    outcome result = {0};
    assert_ok(sv_detector_new(NULL, &detector));
    for (int64_t step = 1; step <= STEPS && !result.alarm_step; step++) {
        result.finding = observe(detector, step, &seed, fault);
        result.skips += result.finding.skip;
        result.alarm_step = result.finding.divergence ? step : 0;
    }
    sv_detector_free(detector);
    return result;
}

static void expect_healthy(fault_fn fault, int64_t least_skips, int64_t most_skips) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        outcome result = replay(seed, fault);
        assert_int_equal(result.alarm_step, 0);
        assert_in_range(result.skips, least_skips, most_skips);
    }
}

static void expect_alarm(fault_fn fault, sv_divergence kind, int64_t delay, int64_t onset_delay) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        outcome result = replay(seed, fault);
        assert_int_equal(result.finding.divergence, kind);
        assert_in_range(result.alarm_step, FAULT, FAULT + delay);
        assert_in_range(result.finding.onset, FAULT - 32, FAULT + onset_delay);
    }
}

static void healing_spike(int64_t since, double *loss, double *norm) {
    *loss += since < 30 ? 2.9 * (1 - (double)since / 30) : 0;
    *norm *= since < 3 ? 20 : 1;
}

static void lasting_spike(int64_t since, double *loss, double *norm) {
    *loss += 1;
    *norm *= since < 3 ? 20 : 1;
}

static void drift(int64_t since, double *loss, double *norm) {
    *loss += 0.002 * (double)since;
    *norm *= 1 + 0.001 * (double)since;
}

static void one_bad_batch(int64_t since, double *loss, double *norm) {
    if (since == 0)
        *loss = *norm = NAN;
}

static void scaler_overflows(int64_t since, double *loss, double *norm) {
    *norm = since < 16 ? INFINITY : *norm;
    *loss -= 0.01;
}

static void nan_weights(int64_t since, double *loss, double *norm) {
    (void)since;
    *loss = *norm = NAN;
}

static void test_what_heals_raises_no_alarm(void **state) {
    (void)state;
    expect_healthy(NULL, 0, 0);
    expect_healthy(healing_spike, 1, 8);
    expect_healthy(one_bad_batch, 1, 1);
    expect_healthy(scaler_overflows, 16, 16);
}

static void test_what_does_not_heal_is_named_and_dated(void **state) {
    (void)state;
    expect_alarm(lasting_spike, SV_DIVERGENCE_SPIKE, 100, 0);
    expect_alarm(drift, SV_DIVERGENCE_DRIFT, 200, 50);
    expect_alarm(nan_weights, SV_DIVERGENCE_NONFINITE, 8, 0);
}

static void test_a_restored_detector_finds_the_same(void **state) {
    (void)state;
    sv_detector *steady, *moved, *next;
    uint64_t seed = 1, same_seed = 1;
    size_t size;
    assert_ok(sv_detector_new(NULL, &steady));
    assert_ok(sv_detector_new(NULL, &moved));
    for (int64_t step = 1; step <= FAULT + 100; step++, moved = next) {
        sv_finding a = observe(steady, step, &seed, lasting_spike);
        sv_finding b = observe(moved, step, &same_seed, lasting_spike);
        assert_true(a.skip == b.skip && a.divergence == b.divergence && a.onset == b.onset);
        const void *saved = sv_detector_state(moved, &size);
        assert_ok(sv_detector_new(NULL, &next));
        assert_ok(sv_detector_restore(next, saved, size));
        sv_detector_free(moved);
    }
    assert_fails(sv_detector_restore(moved, "short", 5), SV_ERR_INVALID, "not the state");
    sv_detector_free(steady);
    sv_detector_free(moved);
}

typedef struct job {
    const char *location;
    int64_t saved[MOST_TEST_RANKS], stopped[MOST_TEST_RANKS], skipped[MOST_TEST_RANKS];
} job;

/* The last rank alone has a loss, sees an overflow, and sets the switches. */
static sv_status obey(const sv_group *group, void *context) {
    job *j = context;
    uint32_t rank = group->rank;
    bool last = rank + 1 == group->size;
    sv_store *store;
    sv_watch *watch = NULL;
    sv_verdict verdict = {0};
    sv_status status = sv_store_open(j->location, NULL, &store);
    if (status == SV_OK)
        status = sv_watch_open(j->location, &(sv_watch_options){.group = group}, &watch);
    for (int64_t step = 1; step < 20000 && status == SV_OK && !verdict.stop; step++) {
        sv_reading reading = {step, last ? 2 : NAN, last && step == 3 ? INFINITY : 1, !last};
        status = sv_watch_step(watch, &reading, &verdict);
        j->skipped[rank] += verdict.update ? 0 : step;
        *(verdict.stop ? &j->stopped[rank] : &j->saved[rank]) += verdict.save ? step : 0;
        if (status == SV_OK && last && (step == 5 || (verdict.save && !verdict.stop)))
            status = sv_switch_set(store, step == 5 ? SV_SWITCH_SAVE : SV_SWITCH_KILL, true);
        usleep(1000);
    }
    sv_watch_close(watch);
    (void)sv_store_close(store);
    return status;
}

static void test_ranks_obey_switches_at_the_same_step(void **state) {
    job j = {.location = *state};
    assert_ranks(5, obey, &j, SV_OK, NULL);
    assert_true(5 < j.saved[0] && j.saved[0] < j.stopped[0]);
    for (int rank = 0; rank < 5; rank++) {
        assert_int_equal(j.saved[rank], j.saved[0]);
        assert_int_equal(j.stopped[rank], j.stopped[0]);
        assert_int_equal(j.skipped[rank], 3);
    }
    sv_store *store;
    assert_ok(sv_store_open(*state, NULL, &store));
    assert_ok(model_save(store, NULL, 1));
    assert_ok(sv_store_close(store));
}

static sv_status step_apart(const sv_group *group, void *location) {
    sv_watch *watch;
    sv_status status = sv_watch_open(location, &(sv_watch_options){.group = group}, &watch);
    if (status == SV_OK)
        status = sv_watch_step(watch, &(sv_reading){.step = group->rank}, &(sv_verdict){0});
    sv_watch_close(watch);
    return status;
}

static void test_ranks_at_different_steps_all_fail(void **state) {
    assert_ranks(3, step_apart, *state, SV_ERR_MISMATCH, "rank 1 is at step 1");
}

static sv_verdict step_alone(sv_watch *watch, int64_t step, double loss) {
    sv_verdict verdict;
    assert_ok(sv_watch_step(watch, &(sv_reading){step, loss, .gradient_norm = -1}, &verdict));
    return verdict;
}

static void test_a_forked_worker_still_dies_of_sigterm(void **state) {
#ifdef __SANITIZE_THREAD__
    print_message("ThreadSanitizer does not support the child of a process with threads\n");
    skip();
#endif
    sv_watch *watch;
    int status;
    assert_ok(sv_watch_open(*state, NULL, &watch));
    pid_t worker = fork();
    if (worker == 0)
        _exit(raise(SIGTERM));
    assert_int_equal(waitpid(worker, &status, 0), worker);
    assert_true(WIFSIGNALED(status));
    assert_false(step_alone(watch, 1, 2).stop);
    sv_watch_close(watch);
}

static void test_a_signal_stops_the_job(void **state) {
    sv_watch *watch;
    struct sigaction after;
    assert_ok(sv_watch_open(*state, NULL, &watch));
    assert_false(step_alone(watch, 1, 2).stop);
    assert_int_equal(raise(SIGUSR1), 0);
    sv_verdict verdict = step_alone(watch, 2, 2);
    assert_true(verdict.update && verdict.save && verdict.stop);
    sv_watch_close(watch);
    assert_int_equal(sigaction(SIGTERM, NULL, &after), 0);
    assert_true(after.sa_handler == SIG_DFL);
}

static void test_saves_wait_for_a_finite_loss(void **state) {
    sv_watch *watch;
    assert_ok(sv_watch_open(*state, &(sv_watch_options){.save_every = 2, .last_step = 5}, &watch));
    assert_false(step_alone(watch, 1, 2).save);
    assert_false(step_alone(watch, 2, NAN).save);
    assert_true(step_alone(watch, 3, 2).save);
    assert_true(step_alone(watch, 4, 2).save);
    assert_true(step_alone(watch, 5, NAN).diverged);
    sv_watch_close(watch);
}

/* The expected time for a unit of work, when failures come at random. */
static double slowdown(double interval, double cost, double between) {
    return between * expm1((interval + cost) / between) / interval;
}

static void test_the_suggested_interval_loses_the_least_time(void **state) {
    (void)state;
    const double costs[] = {0.1, 40, 600};
    for (size_t i = 0; i < 3; i++) {
        double best = sv_save_interval_s(costs[i], 7200), least = slowdown(best, costs[i], 7200);
        assert_true(least < slowdown(best * 1.02, costs[i], 7200));
        assert_true(least < slowdown(best / 1.02, costs[i], 7200));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_heals_raises_no_alarm),
        cmocka_unit_test(test_what_does_not_heal_is_named_and_dated),
        cmocka_unit_test(test_a_restored_detector_finds_the_same),
        cmocka_unit_test(test_the_suggested_interval_loses_the_least_time),
        scratch_test(test_ranks_obey_switches_at_the_same_step),
        scratch_test(test_ranks_at_different_steps_all_fail),
        scratch_test(test_a_forked_worker_still_dies_of_sigterm),
        scratch_test(test_a_signal_stops_the_job),
        scratch_test(test_saves_wait_for_a_finite_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
