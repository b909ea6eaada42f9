/* Several ranks: agreement, replicas, per-rank state, and failures that reach everyone. */
#include <stdio.h>
#include <string.h>

#include "format/error.h"
#include "support/ranks.h"
#include "support/stores.h"

typedef struct job {
    const char *folder;
    sv_status (*body)(sv_store *store, const sv_group *group, struct job *self);
    int64_t number;
    warnings heard[MOST_TEST_RANKS];
    uint64_t written[MOST_TEST_RANKS];
} job;

static sv_status run_body(const sv_group *group, void *context) {
    job *j = context;
    sv_store *store;
    SV_TRY(open_store(j->folder, group, &j->heard[group->rank], &store));
    sv_failure failure = {0};
    sv_failure_keep(&failure, j->body(store, group, j));
    j->written[group->rank] = sv_store_counters(store).written_bytes;
    sv_failure_keep(&failure, sv_store_close(store));
    return sv_failure_raise(&failure);
}

static job last;

static void run_job(const char *folder, uint32_t ranks,
                    sv_status (*body)(sv_store *, const sv_group *, job *), int64_t number,
                    sv_status status, const char *words) {
    last = (job){.folder = folder, .body = body, .number = number};
    assert_ranks(ranks, run_body, &last, status, words);
}

static sv_status expect(bool holds) {
    return holds ? SV_OK : sv_fail(SV_ERR_INVALID, "a rank got something else than it should");
}

static sv_status save_step(sv_store *store, const sv_group *group, job *j) {
    return model_save(store, group, j->number);
}

static sv_status resume_step(sv_store *store, const sv_group *group, job *j) {
    int64_t step;
    SV_TRY(model_load(store, group, NULL, &step));
    return expect(step == j->number);
}

static void any_number_of_ranks_resumes_any_other(void **folder) {
    static const uint32_t counts[] = {1, 2, 7, 3, 16, 5, 1};
    run_job(*folder, 3, resume_step, -1, SV_OK, NULL);
    for (int64_t i = 0; i < 6; i++) {
        run_job(*folder, counts[i], save_step, i, SV_OK, NULL);
        run_job(*folder, counts[i + 1], resume_step, i, SV_OK, NULL);
    }
}

static void all_ranks_pass_over_what_one_finds_damaged(void **folder) {
    static file_list before;
    static file_list after;
    run_job(*folder, 1, save_step, 1, SV_OK, NULL);
    list_files(*folder, ".pack", &before);
    run_job(*folder, 4, save_step, 2, SV_OK, NULL);
    list_files(*folder, ".pack", &after);
    flip_bit(after.paths[strcmp(after.paths[0], before.paths[0]) == 0], 3000, 1);
    run_job(*folder, 4, resume_step, 1, SV_OK, NULL);
    for (size_t rank = 0; rank < 4; rank++)
        assert_non_null(strstr(last.heard[rank].text, "DAMAGED"));
}

enum { WRONG_STEP, HOLE, OVERLAP, WRONG_DTYPE, WRONG_CALL, DEATH };

static sv_status save_wrongly(sv_store *store, const sv_group *group, job *j) {
    int64_t fault = group->rank == 3 ? j->number : -1;
    if (fault == DEATH)
        return sv_fail(SV_ERR_GROUP, "lost rank");
    float data[3] = {0};
    sv_shard shard = {.tensor = {.name = "t",
                                 .dtype = fault == WRONG_DTYPE ? SV_I32 : SV_F32,
                                 .ndim = 1,
                                 .shape = (uint64_t[]){2 * (uint64_t)group->size}},
                      .region = {.offset = (uint64_t[]){2 * (uint64_t)group->rank},
                                 .extent = (uint64_t[]){2U - (fault == HOLE) + (fault == OVERLAP)}},
                      .data = data};
    sv_state *state;
    SV_TRY(sv_state_new(&state));
    sv_status status = sv_state_add(state, &shard, 1);
    if (status == SV_OK)
        status = fault == WRONG_CALL ? sv_resume(store, state, 0, NULL)
                                     : sv_save(store, fault == WRONG_STEP ? 8 : 9, state, NULL);
    sv_state_free(state);
    return status;
}

static void one_ranks_mistake_is_an_error_on_all(void **folder) {
    run_job(*folder, 2, save_step, 1, SV_OK, NULL);
    run_job(*folder, 6, save_wrongly, WRONG_STEP, SV_ERR_MISMATCH, "step 9, and rank 3 step 8");
    run_job(*folder, 6, save_wrongly, HOLE, SV_ERR_INVALID, "no rank holds [7:8]");
    run_job(*folder, 6, save_wrongly, OVERLAP, SV_ERR_INVALID, "overlap at [8:9]");
    run_job(*folder, 6, save_wrongly, WRONG_DTYPE, SV_ERR_MISMATCH, "but I32 [12] on rank 3");
    run_job(*folder, 6, save_wrongly, WRONG_CALL, SV_ERR_MISMATCH, "rank 3 is in resume");
    run_job(*folder, 6, save_wrongly, DEATH, SV_ERR_GROUP, "lost rank");
    run_job(*folder, 2, resume_step, 1, SV_OK, NULL);
}

/* As when each machine has a disk of its own under the same path. */
static sv_status save_apart(const sv_group *group, void *folder) {
    char own[256];
    (void)snprintf(own, sizeof own, "%s/machine%u", (char *)folder, group->rank / 2);
    return run_body(group, &(job){.folder = own, .body = save_step, .number = 1});
}

static void ranks_that_see_different_folders_cannot_save(void **folder) {
    static file_list logged;
    assert_ranks(4, save_apart, *folder, SV_ERR_MISMATCH, "one shared file system");
    list_files(*folder, "000000000001", &logged);
    assert_int_equal(logged.count, 0);
}

enum { REPLICA_COUNT = 8, REPLICA_WORDS = 16384 };

typedef struct replicas {
    uint64_t words[REPLICA_COUNT][REPLICA_WORDS];
    uint64_t own;
} replicas;

/* With `drift`, the odd ranks have another first tensor. */
static void fill_replicas(replicas *r, uint32_t rank, bool drift) {
    uint64_t seed = 5;
    random_bytes(&seed, r->words, sizeof r->words);
    r->words[0][77] += drift && rank % 2;
    r->own = 100 + rank;
}

static sv_status replica_state(replicas *r, bool with_own, sv_state **state) {
    SV_TRY(sv_state_new(state));
    for (size_t i = 0; i < REPLICA_COUNT; i++) {
        sv_shard shard = {.tensor = {.name = (char[]){(char)('a' + i), '\0'},
                                     .dtype = SV_U64,
                                     .ndim = 1,
                                     .shape = (uint64_t[]){REPLICA_WORDS}},
                          .data = r->words[i]};
        SV_TRY(sv_state_add(*state, &shard, 1));
    }
    sv_shard own = {.tensor = {.name = "rng", .dtype = SV_U64, .per_rank = true}, .data = &r->own};
    return sv_state_add(*state, &own, with_own);
}

static sv_status save_replicas(sv_store *store, const sv_group *group, job *j) {
    replicas r;
    fill_replicas(&r, group->rank, j->number);
    sv_state *state;
    sv_value seed = {
        .name = "seed", .type = SV_VALUE_INT, .per_rank = true, .integer = group->rank};
    sv_status status = replica_state(&r, true, &state);
    if (status == SV_OK)
        status = sv_state_set(state, &seed);
    if (status == SV_OK)
        status = sv_state_set_int(state, "phase", j->number ? group->rank % 2 : 0);
    if (status == SV_OK)
        status = sv_save(store, 1, state, NULL);
    sv_state_free(state);
    return status;
}

static sv_status check_values(const sv_checkpoint *checkpoint, uint32_t rank, bool own) {
    int64_t value;
    SV_TRY(sv_checkpoint_get_int(checkpoint, "phase", &value));
    SV_TRY(expect(value == (own ? rank % 2 : 0)));
    sv_status status = sv_checkpoint_get_int(checkpoint, "seed", &value);
    return expect(own ? status == SV_OK && value == rank : status == SV_ERR_MISMATCH);
}

/* The number says whether to ask for the per-rank tensor. */
static sv_status load_replicas(sv_store *store, const sv_group *group, job *j) {
    replicas r = {.own = 100};
    replicas expected;
    fill_replicas(&expected, j->number ? group->rank : 0, true);
    sv_state *state;
    sv_checkpoint *checkpoint = NULL;
    sv_status status = replica_state(&r, j->number, &state);
    if (status == SV_OK)
        status = sv_load(store, NULL, state, j->number ? 0 : SV_LOAD_PARTIAL, &checkpoint);
    if (status == SV_OK)
        status = expect(memcmp(&r, &expected, sizeof r) == 0);
    if (status == SV_OK)
        status = check_values(checkpoint, group->rank, j->number);
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    return status;
}

static void replicas_are_written_once_and_evenly(void **folder) {
    run_job(*folder, 4, save_replicas, false, SV_OK, NULL);
    const uint64_t share = sizeof(replicas) / 4;
    for (size_t rank = 0; rank < 4; rank++) {
        assert_in_range(last.written[rank], share, share + 8192);
        assert_int_equal(last.heard[rank].count, 0);
    }
}

static void replicas_that_differ_are_all_kept(void **folder) {
    run_job(*folder, 4, save_replicas, true, SV_OK, NULL);
    assert_non_null(strstr(last.heard[0].text, "in 2 tensors or values, such as \"a\""));
    run_job(*folder, 4, load_replicas, true, SV_OK, NULL);
    assert_int_equal(last.heard[1].count, 0);
    run_job(*folder, 3, load_replicas, true, SV_ERR_MISMATCH, "per-rank state of 4 ranks");
    run_job(*folder, 3, load_replicas, false, SV_OK, NULL);
    assert_non_null(strstr(last.heard[1].text, "Taking rank 0's copy"));
}

/* Each "rank" is a job of its own. */
static sv_status race(const sv_group *group, void *folder) {
    sv_store *store;
    SV_TRY(sv_store_open(folder, NULL, &store));
    sv_status status = SV_OK;
    for (int64_t i = 0; i < 5 && status == SV_OK; i++)
        status = model_save(store, NULL, (int64_t)group->rank * 5 + i);
    (void)sv_store_close(store);
    return status;
}

static void racing_jobs_lose_no_checkpoint(void **folder) {
    assert_ranks(4, race, *folder, SV_OK, NULL);
    sv_store *store;
    sv_history *history;
    const sv_history_item *item;
    uint32_t seen = 0;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(sv_history_open(store, false, &history));
    while (sv_history_next(history, &item) == SV_OK && item)
        seen |= 1U << item->summary.step;
    assert_int_equal(seen, (1U << 20) - 1);
    sv_verify_result result;
    assert_ok(sv_verify(store, NULL, &result));
    sv_history_free(history);
    assert_ok(sv_store_close(store));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_number_of_ranks_resumes_any_other),
        scratch_test(all_ranks_pass_over_what_one_finds_damaged),
        scratch_test(one_ranks_mistake_is_an_error_on_all),
        scratch_test(ranks_that_see_different_folders_cannot_save),
        scratch_test(replicas_are_written_once_and_evenly),
        scratch_test(replicas_that_differ_are_all_kept),
        scratch_test(racing_jobs_lose_no_checkpoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
