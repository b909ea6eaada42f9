/* Replicas are read once and passed between ranks, over sockets and over the double of NCCL. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "doubles/cuda.h"
#include "doubles/nccl.h"
#include "store/load/window.h"
#include "support/ranks.h"
#include "support/stores.h"

enum { ROWS = 3600, COLUMNS = 4096, TENSORS = 3, TENSOR_BYTES = ROWS * COLUMNS };
static const uint64_t shape[] = {ROWS, COLUMNS};
static uint8_t saved[TENSORS][TENSOR_BYTES];

typedef enum mishap { NONE, GARBLES, DIES, CANCELS, READS_ALONE, IS_CUT_OFF } mishap;

typedef struct job {
    const char *location;
    bool split;    /* tensor 1 by columns over pairs of ranks, and tensor 2 by rows over all */
    mishap mishap; /* on rank 1 */
    bool over_nccl;
    sv_nccl_options nccl;
    atomic_uint_least64_t read_bytes;
    atomic_int warnings, large_messages;
} job;

typedef struct member {
    job *job;
    const sv_group *real;
    mishap mishap;
    bool is_in_ring;
} member;

static sv_status send_badly(void *context, uint32_t peer, const void *data, size_t size) {
    member *self = context;
    self->is_in_ring |= size == sizeof(sv_window_address);
    self->job->large_messages += size > 1 << 20;
    if (size == 1 && self->is_in_ring && self->mishap == DIES)
        return sv_set_error(SV_ERR_GROUP, "killed");
    if (size > 1 << 20 && self->mishap == IS_CUT_OFF)
        double_cut_off(1);
    if (size <= 1 << 20 || self->mishap != GARBLES)
        return self->real->send(self->real->context, peer, data, size);
    uint8_t *copy = memcpy(malloc(size), data, size);
    copy[size / 2] ^= 1;
    sv_status status = self->real->send(self->real->context, peer, copy, size);
    free(copy);
    return status;
}

static sv_status receive_plainly(void *context, uint32_t peer, void *data, size_t size) {
    const member *self = context;
    return self->real->receive(self->real->context, peer, data, size);
}

static bool goes_on(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    return ((const member *)context)->mishap != CANCELS && done_bytes <= total_bytes;
}

static void count_warning(void *context, const char *message) {
    ((const member *)context)->job->warnings += strstr(message, "damaged bytes") != NULL;
}

static sv_status add_tensor(sv_state *state, int index, sv_region region, void *data,
                            bool on_device) {
    char name[] = {(char)('a' + index), 0};
    sv_shard shard = {.tensor = {name, SV_U8, 2, shape},
                      .region = region,
                      .data = on_device ? double_address(0, data) : data,
                      .strides = (int64_t[]){COLUMNS, 1},
                      .on_device = on_device};
    return sv_state_add(state, &shard, 1);
}

static sv_status load_and_compare(sv_store *store, const job *j, const sv_group *group,
                                  sv_state *state, uint8_t (*memory)[TENSOR_BYTES]) {
    uint64_t offsets[TENSORS][2] = {{0}};
    uint64_t extents[TENSORS][2] = {{ROWS, COLUMNS}, {ROWS, COLUMNS}, {ROWS, COLUMNS}};
    if (j->split) {
        offsets[1][1] = group->rank % 2 * (extents[1][1] /= 2);
        offsets[2][0] = group->rank * (extents[2][0] /= group->size);
    }
    for (int i = 0; i < TENSORS; i++)
        SV_TRY(add_tensor(state, i, (sv_region){.offset = offsets[i], .extent = extents[i]},
                          memory[i], j->over_nccl));
    SV_TRY(sv_load(store, NULL, state, 0, NULL));
    for (int i = 0; i < TENSORS; i++) {
        for (uint64_t row = 0; row < extents[i][0]; row++) {
            const uint8_t *expected = saved[i] + (offsets[i][0] + row) * COLUMNS + offsets[i][1];
            if (memcmp(memory[i] + row * COLUMNS, expected, extents[i][1]) != 0)
                return sv_set_error(SV_ERR_INVALID, "wrong bytes");
        }
    }
    return SV_OK;
}

static sv_status load_in(const sv_group *real, job *j) {
    member self = {j, real, real->rank == 1 ? j->mishap : NONE, false};
    sv_group group = {real->rank, real->size, send_badly, receive_plainly, &self};
    sv_options options = {.group = &group,
                          .threads = 2,
                          .warn = count_warning,
                          .progress = goes_on,
                          .context = &self,
                          .read_alone = self.mishap == READS_ALONE};
    sv_store *store;
    sv_state *state;
    SV_TRY(sv_store_open(j->location, &options, &store));
    SV_TRY(sv_state_new(&state));
    void *memory = calloc(1, sizeof saved);
    sv_status status = load_and_compare(store, j, real, state, memory);
    j->read_bytes += sv_store_counters(store).read_bytes;
    free(memory);
    sv_state_free(state);
    (void)sv_store_close(store);
    return status;
}

static sv_status load_rank(const sv_group *sockets, void *context) {
    job *j = context;
    if (!j->over_nccl)
        return load_in(sockets, j);
    sv_nccl_options options = j->nccl;
    options.rank = sockets->rank;
    sv_group *group;
    SV_TRY(sv_nccl_group_new(&options, &group));
    sv_status status = load_in(group, j);
    sv_nccl_group_free(group);
    return status;
}

static int set_up(void **scratch) {
    if (scratch_setup(scratch) != 0)
        return -1;
    random_bytes(&(uint64_t){3}, saved, sizeof saved);
    sv_store *store;
    sv_state *state;
    assert_ok(sv_store_open(*scratch, NULL, &store));
    assert_ok(sv_state_new(&state));
    for (int i = 0; i < TENSORS; i++)
        assert_ok(add_tensor(state, i, (sv_region){0}, saved[i], false));
    assert_ok(sv_save(store, 1, state, NULL));
    sv_state_free(state);
    return (int)sv_store_close(store);
}

static int on_one_machine(void **unused) {
    (void)unused;
    sv_windows_are_off = false;
    return 0;
}

static int on_many_machines(void **unused) {
    (void)unused;
    sv_windows_are_off = true;
    return 0;
}

static void replicas_are_read_once(void **scratch) {
    for (uint32_t ranks = 2; ranks <= 9; ranks += ranks < 5 ? 1 : 4) {
        job j = {.location = *scratch, .split = ranks >= 4 && ranks <= 5};
        assert_ranks(ranks, load_rank, &j, SV_OK, NULL);
        assert_in_range(j.read_bytes, sizeof saved, 1.1 * sizeof saved);
        assert_int_equal(j.large_messages > 0, sv_windows_are_off);
    }
}

static void a_rank_may_read_alone(void **scratch) {
    job j = {.location = *scratch, .mishap = READS_ALONE};
    assert_ranks(3, load_rank, &j, SV_OK, NULL);
    assert_in_range(j.read_bytes, 2 * sizeof saved, 2.1 * sizeof saved);
}

static void bytes_damaged_on_the_way_are_read_again(void **scratch) {
    job j = {.location = *scratch, .mishap = GARBLES};
    assert_ranks(4, load_rank, &j, SV_OK, NULL);
    assert_in_range(j.warnings, 1, 3);
}

static void a_rank_that_stops_stops_all(void **scratch) {
    job j = {.location = *scratch, .split = true, .mishap = DIES};
    assert_ranks(4, load_rank, &j, SV_ERR_GROUP, "lost rank");
    j.mishap = CANCELS;
    assert_ranks(4, load_rank, &j, SV_ERR_CANCELLED, "rank 1: cancelled");
}

static void damage_in_any_share_reaches_all(void **scratch) {
    file_list packs;
    list_files(*scratch, ".pack", &packs);
    job j = {.location = *scratch, .split = true};
    for (uint64_t at = 1 << 20; at < sizeof saved; at += 10 << 20) {
        flip_bit(packs.paths[0], at, 0);
        assert_ranks(4, load_rank, &j, SV_ERR_CORRUPT, "hash mismatch");
        flip_bit(packs.paths[0], at, 0);
    }
}

static void nccl_carries_a_load_into_device_memory(void **scratch) {
    job j = {.location = *scratch, .split = true, .over_nccl = true, .nccl.size = 4};
    assert_ok(sv_nccl_id_new(&j.nccl.id));
    assert_ranks(4, load_rank, &j, SV_OK, NULL);
    assert_in_range(j.read_bytes, sizeof saved, 1.1 * sizeof saved);
    assert_int_equal(double_aborted_count(), 0);
}

static void nccl_errors_and_silence_abort_the_communicator(void **scratch) {
    job j = {.location = *scratch,
             .mishap = IS_CUT_OFF,
             .over_nccl = true,
             .nccl = {.size = 3, .timeout_ms = 2000}};
    assert_ok(sv_nccl_id_new(&j.nccl.id));
    assert_ranks(3, load_rank, &j, SV_ERR_GROUP, "lost touch");
    assert_int_equal(double_aborted_count(), 3);

    j.nccl.timeout_ms = 50;
    assert_ok(sv_nccl_id_new(&j.nccl.id));
    assert_ranks(2, load_rank, &j, SV_ERR_GROUP, "could not reach the other ranks: no answer");
    assert_int_equal(double_aborted_count(), 2);
}

static void the_machine_lists_what_was_found(void **unused) {
    (void)unused;
    sv_machine machine;
    assert_ok(sv_machine_probe(&machine));
    assert_int_equal(machine.cuda_devices, DOUBLE_DEVICES);
    assert_int_equal(machine.nccl_version, SV_NCCL_OLDEST);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(replicas_are_read_once, on_one_machine),
        cmocka_unit_test_setup(replicas_are_read_once, on_many_machines),
        cmocka_unit_test(a_rank_may_read_alone),
        cmocka_unit_test_setup(bytes_damaged_on_the_way_are_read_again, on_many_machines),
        cmocka_unit_test_setup(a_rank_that_stops_stops_all, on_one_machine),
        cmocka_unit_test_setup(a_rank_that_stops_stops_all, on_many_machines),
        cmocka_unit_test_setup(damage_in_any_share_reaches_all, on_one_machine),
        cmocka_unit_test_setup(damage_in_any_share_reaches_all, on_many_machines),
        cmocka_unit_test_setup(nccl_carries_a_load_into_device_memory, on_many_machines),
        cmocka_unit_test_setup(nccl_errors_and_silence_abort_the_communicator, on_many_machines),
        cmocka_unit_test(the_machine_lists_what_was_found),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_teardown);
}
