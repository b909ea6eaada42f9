/* Saves in the background, cancelling, and forks. */
#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "format/error.h"
#include "support/ranks.h"
#include "support/stores.h"

static sv_status save_while_changing(const sv_group *group, void *folder) {
    sv_store *store;
    sv_state *state;
    model m;
    SV_TRY(sv_store_open(folder, &(sv_options){.group = group}, &store));
    sv_status status = model_state(&m, group, &state);
    for (int64_t step = 0; step < 8 && status == SV_OK; step++) {
        model_fill(&m, (uint64_t)step);
        status = sv_save_async(store, step, state, NULL);
        memset(&m, 0xee, sizeof m);
    }
    sv_state_free(state);
    for (char ref[] = "0"; ref[0] < '8' && status == SV_OK; ref[0]++) {
        int64_t step;
        status = model_load(store, group, ref, &step);
    }
    (void)sv_store_close(store);
    return status;
}

static void a_change_after_the_call_is_not_saved(void **folder) {
    assert_ranks(3, save_while_changing, *folder, SV_OK, NULL);
}

static void a_deferred_view_is_copied_before_the_wait_ends(void **folder) {
    enum { SIDE = 1200 };
    static uint32_t data[SIDE][SIDE];
    for (uint32_t i = 0; i < SIDE * SIDE; i++)
        data[i % SIDE][i / SIDE] = i;
    sv_shard shard = {
        .tensor = {.name = "t", .dtype = SV_U32, .ndim = 2, .shape = (uint64_t[]){SIDE, SIDE}},
        .data = data,
        .strides = (int64_t[]){1, SIDE},
        .deferred = true};
    sv_store *store;
    sv_state *state;
    sv_pending *pending;
    sv_checkpoint *checkpoint;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(sv_state_new(&state));
    assert_ok(sv_state_add(state, &shard, 1));
    assert_ok(sv_save_async(store, 1, state, &pending));
    sv_state_free(state);
    sv_pending_wait_copied(pending);
    memset(data, 0, sizeof data);
    assert_true(sv_pending_poll(pending, 60000));
    assert_ok(sv_pending_wait(pending, &checkpoint));
    sv_slice whole = {.tensor = sv_checkpoint_tensor(checkpoint, 0), .data = data};
    assert_ok(sv_checkpoint_read_slices(checkpoint, &whole, 1));
    for (uint32_t i = 0; i < SIDE * SIDE; i++)
        assert_true(data[i / SIDE][i % SIDE] == i);
    sv_checkpoint_free(checkpoint);
    sv_pending_free(pending);
    assert_ok(sv_store_close(store));
}

static sv_status refuse(void *context) {
    (void)context;
    return sv_set_error(SV_ERR_INVALID, "changed early");
}

static void a_background_failure_is_reported_exactly_once(void **folder) {
    static model m;
    sv_store *store;
    sv_state *state;
    sv_pending *pending;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(model_state(&m, NULL, &state));
    sv_state_set_hooks(state, &(sv_hooks){.after_copy = refuse});

    assert_ok(sv_save_async(store, 1, state, &pending));
    assert_fails(sv_pending_wait(pending, NULL), SV_ERR_INVALID, "step 1 failed: changed early");
    sv_pending_free(pending);
    assert_ok(sv_save_async(store, 2, state, NULL));
    assert_fails(sv_save_async(store, 3, state, NULL), SV_ERR_INVALID, "step 2 failed");
    assert_ok(model_save(store, NULL, 4));
    assert_ok(sv_save_async(store, 5, state, NULL));
    assert_fails(sv_store_close(store), SV_ERR_INVALID, "step 5 failed");
    sv_state_free(state);
}

typedef struct intruder {
    sv_store *store;
    int refusals;
} intruder;

static void *intrude(void *context) {
    intruder *self = context;
    int64_t step;
    sv_status results[] = {model_save(self->store, NULL, 9),
                           sv_save_async(self->store, 9, NULL, NULL),
                           model_load(self->store, NULL, "latest", &step),
                           model_load(self->store, NULL, NULL, &step), sv_store_close(self->store)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        self->refusals += results[i] == SV_ERR_INVALID;
    self->refusals += strstr(sv_error_message(), "one at a time") != NULL;
    return NULL;
}

static sv_status let_intrude(void *context, sv_state *state) {
    (void)state;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, intrude, context), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    return SV_OK;
}

static void a_second_thread_is_refused_while_a_call_runs(void **folder) {
    static model m;
    intruder other = {0};
    sv_state *state;
    int64_t step;
    model_fill(&m, 1);
    assert_ok(sv_store_open(*folder, NULL, &other.store));
    assert_ok(model_state(&m, NULL, &state));
    sv_state_set_hooks(state, &(sv_hooks){.before_save = let_intrude, .context = &other});
    assert_ok(sv_save(other.store, 1, state, NULL));
    assert_ok(sv_save_async(other.store, 1, state, NULL));
    assert_int_equal(other.refusals, 12);
    assert_ok(model_load(other.store, NULL, NULL, &step));
    assert_int_equal(step, 1);
    sv_state_free(state);
    assert_ok(sv_store_close(other.store));
}

static bool stop_at_once(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    (void)context;
    return done_bytes > total_bytes;
}

static void a_cancelled_save_commits_nothing(void **folder) {
    sv_store *store;
    int64_t step;
    assert_ok(sv_store_open(*folder, &(sv_options){.progress = stop_at_once}, &store));
    assert_fails(model_save(store, NULL, 1), SV_ERR_CANCELLED, "cancelled");
    assert_ok(model_load(store, NULL, NULL, &step));
    assert_int_equal(step, -1);
    assert_ok(sv_store_close(store));
}

static void handles_are_inert_in_a_forked_child(void **folder) {
    static model m;
    sv_store *store;
    sv_state *state;
    sv_pending *pending;
    model_fill(&m, 1);
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(model_state(&m, NULL, &state));
    assert_ok(sv_save_async(store, 1, state, &pending));
    pid_t child = fork();
    if (child == 0) {
        sv_pending_wait_copied(pending);
        bool inert = sv_pending_wait(pending, NULL) == SV_ERR_FORKED &&
                     sv_save(store, 2, state, NULL) == SV_ERR_FORKED;
        sv_pending_free(pending);
        _exit(inert && sv_store_close(store) == SV_OK ? 0 : 1);
    }
    int result;
    int64_t step;
    assert_int_equal(waitpid(child, &result, 0), child);
    assert_int_equal(result, 0);
    sv_pending_free(pending);
    assert_ok(model_load(store, NULL, NULL, &step));
    assert_int_equal(step, 1);
    sv_state_free(state);
    assert_ok(sv_store_close(store));
}

static size_t open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static void saves_leak_no_descriptors(void **folder) {
    size_t before = open_descriptors();
    assert_ok(save_while_changing(NULL, *folder));
    assert_int_equal(open_descriptors(), before);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_change_after_the_call_is_not_saved),
        scratch_test(a_deferred_view_is_copied_before_the_wait_ends),
        scratch_test(a_background_failure_is_reported_exactly_once),
        scratch_test(a_second_thread_is_refused_while_a_call_runs),
        scratch_test(a_cancelled_save_commits_nothing),
        scratch_test(handles_are_inert_in_a_forked_child),
        scratch_test(saves_leak_no_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
