/* Saving in one layout and loading in another, with ranks as threads. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "format/memory.h"
#include "support/naive_layout.h"
#include "support/ranks.h"

/* Sanitizers make each rank's thread and buffers several times dearer. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { ROUNDS = 200 };
#else
enum { ROUNDS = 2000 };
#endif
enum { ROUNDS_A_STORE = 100, UNTOUCHED = 0xa5 };

typedef struct trial {
    char location[4096];
    uint64_t round;
    const naive_model *model;
    const naive_layout *layout;
    naive_memory memories[NAIVE_MAX_RANKS][NAIVE_MEMORIES];
} trial;

/* What a rank's memory should hold. The low bytes of a hash stand for an element. */
static uint8_t *expected_bytes(const trial *t, const naive_memory *memory) {
    size_t size = sv_dtype_size(t->model->dtype);
    uint8_t *bytes = malloc(memory->cell_count * size + 1);
    for (size_t i = 0; bytes && i < memory->cell_count; i++) {
        uint64_t seed = t->round << 32 | (uint64_t)memory->cells[i];
        uint64_t value = random_next(&seed);
        if (memory->cells[i] == NAIVE_PADDING)
            memset(&value, UNTOUCHED, sizeof value);
        memcpy(bytes + i * size, &value, size);
    }
    return bytes;
}

typedef struct holding {
    sv_state *state;
    uint8_t *bytes[NAIVE_MEMORIES];
} holding;

static sv_status hold(const trial *t, uint32_t rank, bool filled, holding *held) {
    sv_grid grid = t->layout->grid;
    SV_TRY(sv_grid_place(&grid, rank));
    SV_TRY(sv_state_new(&held->state));
    for (size_t i = 0; i < NAIVE_MEMORIES; i++) {
        const naive_memory *memory = &t->memories[rank][i];
        sv_storage storage = {.dtype = t->model->dtype, .role = SV_ROLE_WEIGHT};
        storage.data = held->bytes[i] = expected_bytes(t, memory);
        if (!filled && storage.data)
            memset(storage.data, UNTOUCHED, memory->cell_count * sv_dtype_size(storage.dtype));
        SV_TRY(sv_layout_add_flat(held->state, &grid, &memory->flat, &storage));
    }
    return SV_OK;
}

static void release(holding *held) {
    sv_state_free(held->state);
    for (size_t i = 0; i < NAIVE_MEMORIES; i++)
        free(held->bytes[i]);
}

static void note_warning(void *context, const char *message) {
    (void)message;
    *(bool *)context = true;
}

static sv_status save_rank(const sv_group *group, void *context) {
    const trial *t = context;
    bool warned = false;
    sv_options options = {.group = group,
                          .engine = "threads",
                          .threads = 1,
                          .warn = note_warning,
                          .context = &warned};
    holding held = {0};
    sv_store *store;
    SV_TRY(sv_store_open(t->location, &options, &store));
    sv_status status = hold(t, group->rank, true, &held);
    if (status == SV_OK)
        status = sv_save(store, (int64_t)t->round, held.state, NULL);
    release(&held);
    (void)sv_store_close(store);
    return warned ? sv_set_error(SV_ERR_MISMATCH, "the save warned") : status;
}

static void enter_layout(trial *t, const naive_layout *layout) {
    t->layout = layout;
    for (uint32_t rank = 0; rank < NAIVE_MAX_RANKS; rank++) {
        for (size_t i = 0; i < NAIVE_MEMORIES; i++) {
            naive_memory *memory = &t->memories[rank][i];
            free(memory->cells);
            memory->cells = NULL;
            if (!layout || rank >= naive_rank_count(layout))
                continue;
            sv_grid grid = layout->grid;
            assert_ok(sv_grid_place(&grid, rank));
            naive_fill(t->model, layout, &grid, i, memory);
        }
    }
}

/* Returns the bytes of logical tensors that the rank loaded. */
static uint64_t check_rank(const trial *t, sv_checkpoint *checkpoint, uint32_t rank) {
    holding held = {0};
    uint64_t loaded = 0;
    size_t size = sv_dtype_size(t->model->dtype);
    assert_ok(hold(t, rank, false, &held));
    assert_ok(sv_checkpoint_read(checkpoint, held.state));
    for (size_t i = 0; i < NAIVE_MEMORIES; i++) {
        const naive_memory *memory = &t->memories[rank][i];
        uint8_t *expected = expected_bytes(t, memory);
        if (!expected || memcmp(held.bytes[i], expected, memory->cell_count * size) != 0)
            fail_msg("round %ju, rank %u: wrong bytes", (uintmax_t)t->round, rank);
        free(expected);
        for (size_t j = 0; j < memory->cell_count; j++)
            loaded += memory->cells[j] == NAIVE_PADDING ? 0 : size;
    }
    release(&held);
    return loaded;
}

/* False if it is refused because nothing uses one of the degrees. */
static bool reshard_to(const trial *t, sv_store *store, uint64_t *rank_bytes) {
    char text[NAIVE_MAX_PARAMETERS * 700] = "";
    for (size_t i = 0; i < t->model->count; i++) {
        const char *rule = t->layout->rules[i].text;
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), "%s %s\n",
                       t->model->parameters[i].name, rule);
    }
    sv_rules *rules;
    assert_ok(sv_rules_parse(text, strlen(text), "rules", &rules));
    sv_reshard_options options = {.grid = t->layout->grid,
                                  .zero = t->layout->zero ? 3 : 0,
                                  .rules = rules,
                                  .rank_bytes = rank_bytes};
    sv_status status = sv_reshard(store, &options, NULL);
    sv_rules_free(rules);
    if (status != SV_OK)
        assert_fails(status, SV_ERR_INVALID, "no tensor");
    return status == SV_OK;
}

static bool run_round(trial *t) {
    uint64_t seed = t->round, rank_bytes[NAIVE_MAX_RANKS];
    naive_model model;
    naive_layout from, to;
    naive_random_model(&seed, &model);
    naive_random_layout(&seed, &model, &from);
    naive_random_layout(&seed, &model, &to);
    t->model = &model;
    enter_layout(t, &from);
    assert_ranks(naive_rank_count(&from), save_rank, t, SV_OK, NULL);

    sv_store *store;
    sv_checkpoint *checkpoint;
    enter_layout(t, &to);
    assert_ok(sv_store_open(t->location, &(sv_options){.threads = 1}, &store));
    bool resharded = t->round % 2 && reshard_to(t, store, rank_bytes);
    assert_ok(sv_checkpoint_open(store, NULL, &checkpoint));
    uint64_t loaded = 0, promised = 0;
    for (uint32_t rank = 0; rank < naive_rank_count(&to); rank++) {
        loaded += check_rank(t, checkpoint, rank);
        promised += resharded ? rank_bytes[rank] : 0;
        /* Alignment moves the cuts of flat buffers, and then only the totals agree. */
        if (resharded && (!to.zero || rank + 1 == naive_rank_count(&to)))
            assert_int_equal(loaded, promised);
    }
    sv_checkpoint_free(checkpoint);
    assert_ok(sv_store_close(store));
    enter_layout(t, NULL);
    t->model = NULL;
    return resharded;
}

static void any_layout_loads_into_any_other(void **state) {
    static trial t;
    size_t resharded = 0;
    for (t.round = 0; t.round < ROUNDS; t.round++) {
        if (t.round % ROUNDS_A_STORE == 0) {
            assert_int_equal(scratch_teardown(state) | scratch_setup(state), 0);
            (void)snprintf(t.location, sizeof t.location, "%s/store", (char *)*state);
        }
        resharded += run_round(&t);
    }
    assert_true(resharded > ROUNDS / 5);
}

/* Two ranks: a split weight, its moment, a drifted replica, and per-rank state. */
static sv_status mixed_rank(const sv_group *group, const char *location, bool loading) {
    float rank = (float)group->rank;
    const float right[4][2] = {{rank, rank + 2}, {10 + rank, 12 + rank}, {20 + rank}, {30 + rank}};
    float data[4][2] = {0};
    if (!loading)
        memcpy(data, right, sizeof data);
    sv_grid grid = {.tp = 2, .tp_rank = group->rank};
    sv_tensor weight = {"w", SV_F32, 2, (uint64_t[]){2, 2}, SV_ROLE_WEIGHT, .layout = "tp(1)"};
    sv_storage moment = {.suffix = ".m", .dtype = SV_F32, .role = SV_ROLE_MOMENT1, .data = data[1]};
    sv_store *store;
    sv_state *state;
    sv_checkpoint *checkpoint = NULL;
    sv_value position = {"position", SV_VALUE_INT, .per_rank = true, .integer = 7 + group->rank};
    bool warned = false;
    SV_TRY(sv_store_open(
        location, &(sv_options){.group = group, .warn = note_warning, .context = &warned}, &store));
    SV_TRY(sv_state_new(&state));
    SV_TRY(sv_layout_add(state, &grid, &weight, data[0]));
    SV_TRY(sv_layout_add_like(state, &grid, &weight, &moment));
    SV_TRY(sv_layout_add(state, &grid, &(sv_tensor){.name = "norm", .dtype = SV_F32}, data[2]));
    SV_TRY(sv_layout_add(state, &grid, &(sv_tensor){"rng", SV_F32, .per_rank = true}, data[3]));
    SV_TRY(sv_state_set(state, &position));
    SV_TRY(sv_state_set_metric(state, "loss", 2.5));
    SV_TRY(loading ? sv_load(store, NULL, state, 0, &checkpoint)
                   : sv_save(store, 9, state, &checkpoint));
    SV_TRY(sv_checkpoint_get_int(checkpoint, "position", &position.integer));
    bool same = position.integer == 7 + group->rank && !(loading && warned);
    for (size_t i = 0; i < 8; i++)
        same &= data[i / 2][i % 2] == right[i / 2][i % 2];
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    SV_TRY(sv_store_close(store));
    return same ? SV_OK : sv_set_error(SV_ERR_MISMATCH, "a rank got another's state");
}

static sv_status save_mixed(const sv_group *group, void *location) {
    return mixed_rank(group, location, false);
}

static sv_status load_mixed(const sv_group *group, void *location) {
    return mixed_rank(group, location, true);
}

static void a_reshard_keeps_what_belongs_to_each_rank(void **state) {
    sv_store *store;
    sv_checkpoint *made;
    uint64_t rank_bytes[2];
    assert_ranks(2, save_mixed, *state, SV_OK, NULL);
    assert_ok(sv_store_open(*state, NULL, &store));
    sv_reshard_options options = {.grid.dp = 2, .zero = 1, .rank_bytes = rank_bytes};
    assert_ok(sv_reshard(store, &options, &made));
    assert_int_equal(rank_bytes[1], 16 + 8 + 4 + 4);
    assert_int_equal(sv_checkpoint_summary(made)->step, 9);
    assert_true(sv_checkpoint_summary(made)->metrics[0].value == 2.5);
    assert_int_equal(sv_checkpoint_find(made, "w")->piece_count, 1);
    const sv_tensor_info *moment = sv_checkpoint_find(made, "w.m");
    assert_string_equal(moment->tensor.parameter, "w");
    assert_int_equal(moment->piece_count, 2);
    assert_memory_equal(sv_checkpoint_piece(moment, 1).offset, ((uint64_t[]){1, 0}), 16);
    assert_true(sv_checkpoint_find(made, "norm")->replicas_differ);
    sv_checkpoint_free(made);
    assert_ok(sv_store_close(store));
    assert_ranks(2, load_mixed, *state, SV_OK, NULL);
}

/* The warning of an unused line comes after the reshard has chosen its parent. */
static void save_meanwhile(void *location, const char *message) {
    (void)message;
    assert_ranks(2, save_mixed, location, SV_OK, NULL);
}

static void a_reshard_does_not_hide_a_newer_checkpoint(void **state) {
    sv_store *store;
    sv_rules *rules;
    sv_checkpoint *latest;
    assert_ranks(2, save_mixed, *state, SV_OK, NULL);
    assert_ok(sv_rules_parse("typo tp(0)", 10, "rules", &rules));
    assert_ok(
        sv_store_open(*state, &(sv_options){.warn = save_meanwhile, .context = *state}, &store));
    assert_fails(sv_reshard(store, &(sv_reshard_options){.rules = rules}, NULL), SV_ERR_FENCED,
                 "saved to");
    assert_ok(sv_checkpoint_open(store, NULL, &latest));
    assert_int_equal(sv_checkpoint_find(latest, "w")->piece_count, 2);
    sv_checkpoint_free(latest);
    sv_rules_free(rules);
    assert_ok(sv_store_close(store));
}

int main(void) {
    /* Thousands of saves: in memory, syncing costs nothing. */
    if (access("/dev/shm", W_OK) == 0 && setenv("TMPDIR", "/dev/shm", 1) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        scratch_test(a_reshard_keeps_what_belongs_to_each_rank),
        scratch_test(a_reshard_does_not_hide_a_newer_checkpoint),
        scratch_test(any_layout_loads_into_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
