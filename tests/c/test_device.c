/* The order of copies to and from device memory, against a double that delays them. */
#include <string.h>

#include "doubles/cuda.h"
#include "format/strided.h"
#include "support/stores.h"

enum { TENSORS = 4, TENSOR_BYTES = 2 * 1024 * 1024 + 4096, MIB = 1 << 20 };
enum { OLD, SAVED, NEXT, VERSIONS };

static uint8_t versions[VERSIONS][TENSORS][TENSOR_BYTES];
static uint8_t memory[TENSORS][TENSOR_BYTES];
static uint8_t loaded[TENSORS][TENSOR_BYTES];
static sv_cuda_stream streams[DOUBLE_DEVICES];

static int set_up(void **unused) {
    (void)unused;
    random_bytes(&(uint64_t){1}, versions, sizeof versions);
    for (int device = 0; device < DOUBLE_DEVICES; device++)
        streams[device] = double_stream(device);
    return 0;
}

/* Tensors take turns between the devices. The last `deferred` of them are deferred. */
static sv_state *state_of(uint8_t (*data)[TENSOR_BYTES], bool on_device, int deferred) {
    sv_state *state;
    assert_ok(sv_state_new(&state));
    for (int i = 0; i < TENSORS; i++) {
        char name[] = {(char)('a' + i), 0};
        sv_shard shard = {.tensor = {name, SV_U8, 1, (uint64_t[]){TENSOR_BYTES}},
                          .data = on_device ? double_address(i % DOUBLE_DEVICES, data[i]) : data[i],
                          .deferred = i >= TENSORS - deferred,
                          .on_device = on_device,
                          .stream = streams[i % DOUBLE_DEVICES]};
        assert_ok(sv_state_add(state, &shard, 1));
    }
    return state;
}

static void queue_step(int version) {
    for (int i = 0; i < TENSORS; i++)
        double_copy(streams[i % DOUBLE_DEVICES], memory[i], versions[version][i], TENSOR_BYTES);
}

static void run_streams(void) {
    for (int device = 0; device < DOUBLE_DEVICES; device++)
        double_run(streams[device]);
}

/* The memory is old, and the step that is to be saved is still on the streams. */
static sv_state *state_in_training(int deferred) {
    run_streams();
    memcpy(memory, versions[OLD], sizeof memory);
    queue_step(SAVED);
    return state_of(memory, true, deferred);
}

static sv_store *open_with_pool(const char *location, uint64_t pinned_bytes) {
    sv_store *store;
    assert_ok(sv_store_open(location, &(sv_options){.pinned_bytes = pinned_bytes}, &store));
    return store;
}

static void assert_latest_is(sv_store *store, int version) {
    sv_state *state = state_of(loaded, false, 0);
    assert_ok(sv_load(store, NULL, state, 0, NULL));
    assert_true(memcmp(loaded, versions[version], sizeof loaded) == 0);
    sv_state_free(state);
}

static void finish(sv_store *store, sv_state *state) {
    assert_latest_is(store, SAVED);
    sv_state_free(state);
    assert_ok(sv_store_close(store));
}

static void a_save_comes_after_the_streams(void **scratch) {
    sv_store *store = open_with_pool(*scratch, 0);
    sv_state *state = state_in_training(0);
    assert_ok(sv_save(store, 1, state, NULL));
    finish(store, state);
}

static void the_next_step_waits_and_the_host_does_not(void **scratch) {
    for (int deferred = 0; deferred <= TENSORS; deferred += 2) {
        sv_store *store = open_with_pool(*scratch, 0);
        sv_state *state = state_in_training(deferred);
        sv_pending *pending;
        long waits = double_count().waits_here;
        double_stall_others(true);
        assert_ok(sv_save_async(store, 1, state, &pending));
        for (int device = 0; device < DOUBLE_DEVICES && deferred > 0; device++)
            sv_pending_hold_stream(pending, device, streams[device]);
        assert_int_equal(double_count().waits_here, waits);
        queue_step(NEXT);
        run_streams();
        double_stall_others(false);
        sv_pending_free(pending);
        finish(store, state);
    }
}

static void after_waiting_anything_may_change_the_state(void **scratch) {
    sv_store *store = open_with_pool(*scratch, 0);
    sv_state *state = state_in_training(2);
    sv_pending *pending;
    double_stall_others(true);
    assert_ok(sv_save_async(store, 1, state, &pending));
    sv_pending_wait_copied(pending);
    memset(memory, 0, sizeof memory);
    double_stall_others(false);
    sv_pending_free(pending);
    finish(store, state);
}

static void the_writer_waits_for_each_copy_and_the_pool_is_kept(void **scratch) {
    sv_store *store = open_with_pool(*scratch, 0);
    sv_state *state = state_in_training(TENSORS);
    double_counters before = double_count();
    for (int version = NEXT; version >= SAVED; version--) {
        queue_step(version);
        assert_ok(sv_save_async(store, 1, state, NULL));
        assert_latest_is(store, version);
    }
    assert_int_equal(double_count().pinnings, before.pinnings + 1);
    finish(store, state);
    assert_int_equal(double_count().pinned_bytes, before.pinned_bytes);
    assert_int_equal(double_count().events, before.events);
}

static void a_small_pool_gives_one_step(void **scratch) {
    for (int trial = 0; trial < 6; trial++) {
        uint64_t limit = trial % 2 ? 6 * MIB : 1;
        int deferred = trial / 2 * 2;
        sv_store *store = open_with_pool(*scratch, limit);
        sv_state *state = state_in_training(deferred);
        sv_pending *pending;
        assert_ok(sv_save_async(store, 1, state, &pending));
        for (int device = 0; device < DOUBLE_DEVICES && deferred > 0; device++)
            sv_pending_hold_stream(pending, device, streams[device]);
        queue_step(NEXT);
        run_streams();
        assert_ok(sv_pending_wait(pending, NULL));
        sv_pending_free(pending);
        long pinned_bytes = double_count().pinned_bytes;
        finish(store, state);
        assert_in_range(pinned_bytes - double_count().pinned_bytes, limit - 1, limit);
    }
}

static void without_pinning_it_warns_and_works(void **scratch) {
    warnings heard = {0};
    sv_store *store;
    assert_ok(open_store(*scratch, NULL, &heard, &store));
    sv_state *state = state_in_training(0);
    double_refuse_pinning(true);
    assert_ok(sv_save_async(store, 1, state, NULL));
    finish(store, state);
    double_refuse_pinning(false);
    assert_non_null(strstr(heard.text, "cannot pin 8 MiB"));
}

static void a_load_comes_after_the_streams_and_is_whole_on_return(void **scratch) {
    sv_store *store = open_with_pool(*scratch, 0);
    sv_state *state = state_in_training(0);
    assert_ok(sv_save(store, 1, state, NULL));
    queue_step(NEXT);
    assert_ok(sv_load(store, NULL, state, 0, NULL));
    assert_int_equal(double_count().unfinished_work, 0);
    assert_true(memcmp(memory, versions[SAVED], sizeof memory) == 0);

    file_list packs;
    list_files(*scratch, ".pack", &packs);
    flip_bit(packs.paths[0], MIB, 0);
    memset(memory, 0, sizeof memory);
    assert_fails(sv_load(store, NULL, state, 0, NULL), SV_ERR_CORRUPT, "hash mismatch");
    assert_int_equal(double_count().unfinished_work, 0);
    const uint8_t *saved = (uint8_t *)versions[SAVED];
    for (size_t i = 0; i < sizeof memory; i++) {
        if (((uint8_t *)memory)[i] != 0 && ((uint8_t *)memory)[i] != saved[i])
            fail_msg("an unverified byte is at %zu", i);
    }
    sv_state_free(state);
    assert_ok(sv_store_close(store));
}

/* Axes in any order, with gaps, reversed and, for saves, repeated or overlapping. */
static sv_strided random_view(uint64_t *seed, const sv_box *box, bool may_overlap) {
    sv_strided view = {.data = memory[2]};
    int64_t span = 2;
    uint32_t first = (uint32_t)random_below(seed, box->ndim);
    bool backwards = random_below(seed, 2);
    for (uint32_t i = 0; i < box->ndim; i++) {
        uint32_t axis = (first + (backwards ? box->ndim - i : i)) % box->ndim;
        uint64_t kind = random_below(seed, may_overlap ? 8 : 6);
        bool has_gap = kind == 0 && (i > 0 || box->extent[axis] < 100);
        int64_t stride = has_gap ? span + 2 : kind == 6 ? 0 : kind == 7 ? 2 : span;
        view.strides[axis] = kind == 1 ? -stride : stride;
        span += stride * (int64_t)(box->extent[axis] - 1);
    }
    return view;
}

static sv_state *state_of_view(const sv_box *box, const sv_strided *view) {
    int64_t strides[SV_MAX_DIMS];
    for (uint32_t axis = 0; axis < box->ndim; axis++)
        strides[axis] = view->strides[axis] / 2;
    sv_shard shard = {.tensor = {"view", SV_U16, box->ndim, box->extent},
                      .data = double_address(1, view->data),
                      .strides = strides,
                      .on_device = true};
    sv_state *state;
    assert_ok(sv_state_new(&state));
    assert_ok(sv_state_add(state, &shard, 1));
    return state;
}

static void strided_memory_is_saved_and_loaded_as_on_the_host(void **scratch) {
    sv_store *store = open_with_pool(*scratch, 0);
    uint64_t seed = 7;
    for (int trial = 0; trial < 40; trial++) {
        sv_box box = {.ndim = 2, .extent = {1100, 970}};
        if (trial > 1)
            box.ndim = 1 + (uint32_t)random_below(&seed, 4);
        for (uint32_t axis = 0; axis < box.ndim && trial > 1; axis++)
            box.extent[axis] = 1 + random_below(&seed, 12);
        sv_strided from = random_view(&seed, &box, true);
        sv_strided to = random_view(&seed, &box, false);
        sv_state *source = state_of_view(&box, &from);
        sv_state *target = state_of_view(&box, &to);
        memcpy(memory, versions[SAVED], sizeof memory);
        assert_ok(trial % 2 ? sv_save(store, trial, source, NULL)
                            : sv_save_async(store, trial, source, NULL));
        assert_ok(sv_load(store, NULL, target, 0, NULL));

        memcpy(loaded, versions[SAVED], sizeof loaded);
        from.data = versions[SAVED][2];
        to.data = loaded[2];
        sv_strided_copy(&to, &from, &box, 2);
        assert_true(memcmp(memory, loaded, sizeof memory) == 0);
        sv_state_free(source);
        sv_state_free(target);
    }
    assert_ok(sv_store_close(store));
}

static sv_status save_in_background(sv_store *store, sv_state *state) {
    sv_pending *pending;
    SV_TRY(sv_save_async(store, 1, state, &pending));
    for (int device = 0; device < DOUBLE_DEVICES; device++)
        sv_pending_hold_stream(pending, device, streams[device]);
    queue_step(NEXT);
    run_streams();
    sv_status status = sv_pending_wait(pending, NULL);
    sv_pending_free(pending);
    return status;
}

static void any_failed_call_is_an_error_or_harmless(void **scratch) {
    for (int way = 0; way < 3; way++) {
        int failures = 0;
        for (long nth = 1, left = 0; left == 0; nth++) {
            sv_store *store;
            assert_ok(open_store(*scratch, NULL, NULL, &store));
            sv_state *state = state_in_training(2);
            if (way == 2)
                queue_step(NEXT);
            double_fail_call(nth);
            sv_status status = way == 0   ? sv_save(store, 1, state, NULL)
                               : way == 1 ? save_in_background(store, state)
                                          : sv_load(store, NULL, state, 0, NULL);
            left = double_fail_call(0);
            run_streams();
            assert_int_equal(double_count().unfinished_work, 0);
            failures += status != SV_OK;
            if (status != SV_OK)
                assert_fails(status, SV_ERR_DEVICE, "a planted fault");
            else if (way == 2)
                assert_true(memcmp(memory, versions[SAVED], sizeof memory) == 0);
            else
                assert_latest_is(store, SAVED);
            sv_state_free(state);
            assert_ok(sv_store_close(store));
        }
        assert_true(failures > 8);
    }
}

static void host_memory_is_not_taken_for_a_device(void **unused) {
    (void)unused;
    sv_state *state;
    assert_ok(sv_state_new(&state));
    sv_shard shard = {.tensor = {"w", SV_U8}, .data = memory, .on_device = true};
    assert_fails(sv_state_add(state, &shard, 1), SV_ERR_INVALID, "\"w\": it is marked on_device");
    sv_state_free(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_save_comes_after_the_streams),
        scratch_test(the_next_step_waits_and_the_host_does_not),
        scratch_test(after_waiting_anything_may_change_the_state),
        scratch_test(the_writer_waits_for_each_copy_and_the_pool_is_kept),
        scratch_test(a_small_pool_gives_one_step),
        scratch_test(without_pinning_it_warns_and_works),
        scratch_test(a_load_comes_after_the_streams_and_is_whole_on_return),
        scratch_test(strided_memory_is_saved_and_loaded_as_on_the_host),
        scratch_test(any_failed_call_is_an_error_or_harmless),
        cmocka_unit_test(host_memory_is_not_taken_for_a_device),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
