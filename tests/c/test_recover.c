/* Rewinds and resets: on several ranks, in any layout, and when storage fails. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "format/error.h"
#include "support/faults.h"
#include "support/ranks.h"
#include "support/stores.h"

enum { ROWS = 6, COLUMNS = 400, COUNT = ROWS * COLUMNS };
static const uint64_t shape[] = {ROWS, COLUMNS};
static const char *const only_w[] = {"w"};

/* A replicated weight, whose master and moment are split by columns, and one shared count. */
typedef struct layer {
    uint16_t weight[COUNT];
    float master[COUNT], moment[COUNT], norm[COLUMNS], other_moment[COLUMNS];
    uint64_t own;
} layer;

static uint16_t rounded(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static void layer_fill(layer *l, uint64_t seed, uint32_t rank) {
    for (size_t i = 0; i < COUNT; i++) {
        l->master[i] = random_normal(&seed);
        l->weight[i] = rounded(l->master[i]);
        l->moment[i] = l->norm[i % COLUMNS] = l->other_moment[i % COLUMNS] = random_normal(&seed);
    }
    l->own = 100 + rank;
}

static sv_status layer_state(layer *l, const sv_group *group, sv_state **state) {
    uint64_t width = COLUMNS / group->size, first = group->rank * width;
    const sv_region columns = {.offset = (uint64_t[]){0, first},
                               .extent = (uint64_t[]){ROWS, width}};
    const int64_t strides[] = {COLUMNS, 1};
    const sv_shard shards[] = {
        {.tensor = {"w", SV_BF16, 2, shape, SV_ROLE_WEIGHT, NULL, NULL, false}, .data = l->weight},
        {.tensor = {"w.master", SV_F32, 2, shape, SV_ROLE_MASTER, "w", "dp(1)", false},
         .region = columns,
         .data = l->master + first,
         .strides = strides},
        {.tensor = {"w.v", SV_F32, 2, shape, SV_ROLE_MOMENT2, "w", "dp(1)", false},
         .region = columns,
         .data = l->moment + first,
         .strides = strides},
        {.tensor = {"n", SV_F32, 1, shape + 1, SV_ROLE_WEIGHT, NULL, NULL, false}, .data = l->norm},
        {.tensor = {"n.v", SV_F32, 1, shape + 1, SV_ROLE_MOMENT2, "n", NULL, false},
         .data = l->other_moment},
        {.tensor = {"own", SV_U64, 0, NULL, SV_ROLE_RNG, NULL, NULL, true}, .data = &l->own}};
    SV_TRY(sv_state_new(state));
    SV_TRY(sv_state_add(*state, shards, sizeof shards / sizeof *shards));
    return sv_state_set(
        *state,
        &(sv_value){.name = "t", .type = SV_VALUE_INT, .role = SV_ROLE_STEP_COUNT, .integer = 9});
}

enum { MOST_RANKS = 4, RESUME = -1 };

static struct {
    const char *folder;
    int64_t step;
    layer layers[MOST_RANKS];
    int64_t next_batch[MOST_RANKS], count[MOST_RANKS];
} job;

static sv_status resume_layer(sv_store *store, sv_state *state, uint32_t rank) {
    sv_checkpoint *checkpoint;
    sv_directives *directives;
    SV_TRY(sv_resume_directed(store, state, 0, &checkpoint, &directives));
    job.next_batch[rank] = sv_directives_batch(directives, directives->step + 1);
    sv_status status = sv_checkpoint_get_int(checkpoint, "t", &job.count[rank]);
    sv_directives_free(directives);
    sv_checkpoint_free(checkpoint);
    return status;
}

static sv_status run_rank(const sv_group *group, void *context) {
    (void)context;
    sv_store *store;
    sv_state *state = NULL;
    SV_TRY(open_store(job.folder, group, NULL, &store));
    sv_status status = layer_state(&job.layers[group->rank], group, &state);
    if (status == SV_OK)
        status = job.step == RESUME ? resume_layer(store, state, group->rank)
                                    : sv_save(store, job.step, state, NULL);
    sv_state_free(state);
    (void)sv_store_close(store);
    return status;
}

static void fill_all(uint64_t seed) {
    for (uint32_t rank = 0; rank < MOST_RANKS; rank++)
        layer_fill(&job.layers[rank], seed, rank);
}

static void run_job(const char *folder, uint32_t ranks, int64_t step) {
    job.folder = folder;
    job.step = step;
    if (step == RESUME)
        memset(job.layers, 0xee, sizeof job.layers);
    assert_ranks(ranks, run_rank, NULL, SV_OK, NULL);
}

static sv_status reset(const char *folder, sv_reset_options options) {
    sv_store *store;
    SV_TRY(open_store(folder, NULL, NULL, &store));
    sv_failure failure = {0};
    sv_failure_keep(&failure, sv_reset(store, &options, NULL));
    (void)sv_store_close(store);
    return sv_failure_raise(&failure);
}

static void every_rank_gets_the_directives_and_its_own_state(void **folder) {
    fill_all(1);
    run_job(*folder, 4, 10);
    sv_reset_options options = {
        .zero_roles = SV_ROLES_MOMENTS,
        .amendment = {.skip_steps = &(sv_interval){11, 30}, .skip_count = 1}};
    assert_ok(reset(*folder, options));
    run_job(*folder, 4, RESUME);
    for (uint32_t rank = 0; rank < 4; rank++) {
        assert_int_equal(job.next_batch[rank], 31);
        assert_int_equal(job.count[rank], 0);
        assert_int_equal(job.layers[rank].own, 100 + rank);
        assert_true(job.layers[rank].moment[rank * COLUMNS / 4] == 0);
    }
    sv_store *store;
    sv_checkpoint *latest;
    assert_ok(open_store(*folder, NULL, NULL, &store));
    assert_ok(sv_checkpoint_open(store, NULL, &latest));
    assert_string_equal(sv_checkpoint_find(latest, "w.v")->tensor.layout, "dp(1)");
    assert_int_equal(sv_checkpoint_find(latest, "w.v")->piece_count, 4);
    sv_checkpoint_free(latest);
    assert_ok(sv_store_close(store));

    options = (sv_reset_options){.zero_roles = SV_ROLES_MOMENTS, .only = only_w, .only_count = 1};
    assert_fails(reset(*folder, options), SV_ERR_INVALID, "one bias-correction count");
}

static void drifted_replicas_become_equal_and_agree_with_masters(void **folder) {
    static layer clean;
    layer_fill(&clean, 1, 0);
    fill_all(1);
    job.layers[0].weight[COUNT - 1] ^= 0x10;
    job.layers[1].weight[COUNT - 1] ^= 0x10;
    job.layers[2].weight[COUNT - 1] ^= 0x10;
    job.layers[0].norm[3] += 1;
    for (uint32_t rank = 0; rank < 3; rank++)
        job.layers[rank].other_moment[0] = NAN;
    run_job(*folder, 4, 1);
    assert_ok(reset(*folder, (sv_reset_options){.equalize = true}));
    run_job(*folder, 4, RESUME);
    for (uint32_t rank = 0; rank < 4; rank++) {
        assert_memory_equal(job.layers[rank].weight, clean.weight, sizeof clean.weight);
        assert_memory_equal(job.layers[rank].norm, clean.norm, sizeof clean.norm);
        assert_memory_equal(job.layers[rank].other_moment, clean.other_moment, sizeof clean.norm);
    }
}

static void reinitializing_and_grafting_ignore_the_layout(void **folder) {
    static layer whole;
    const sv_reset_options reinit = {
        .reinit = "normal:1", .only = (const char *[]){"*"}, .only_count = 1, .reinit_seed = 3};
    fill_all(1);
    run_job(*folder, 1, 1);
    assert_ok(reset(*folder, reinit));
    run_job(*folder, 1, RESUME);
    whole = job.layers[0];
    for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(whole.weight[i], rounded(whole.master[i]));

    for (int grafts = 0; grafts <= 1; grafts++) {
        fill_all(2);
        run_job(*folder, 4, 2);
        assert_ok(reset(*folder, grafts ? (sv_reset_options){.from = "1"} : reinit));
        run_job(*folder, 4, RESUME);
        for (size_t i = 0; i < COUNT; i++) {
            const layer *holder = &job.layers[i % COLUMNS / (COLUMNS / 4)];
            assert_true(holder->master[i] == whole.master[i] && holder->moment[i] == 0);
            assert_int_equal(holder->weight[i], whole.weight[i]);
        }
        assert_int_equal(job.count[0], 0);
    }
    assert_fails(reset(*folder, (sv_reset_options){.from = "1", .from_roles = 1 << SV_ROLE_RNG}),
                 SV_ERR_MISMATCH, "saved by 1 ranks, not 4");
}

static void skips_match_a_list_of_batches(void **folder) {
    enum { BATCHES = 4000, SAVED = 5 };
    static bool skipped[BATCHES];
    static int64_t kept[BATCHES];
    sv_store *store;
    uint64_t seed = 1;
    assert_ok(open_store(*folder, NULL, NULL, &store));
    assert_ok(model_save(store, NULL, SAVED));
    for (int64_t i = 0; i < BATCHES; i++)
        kept[i] = i;
    for (int round = 0; round < 25; round++) {
        int64_t first = SAVED + 1 + (int64_t)random_below(&seed, 300);
        sv_interval steps = {first, first + (int64_t)random_below(&seed, 40)};
        sv_move *move;
        sv_rewind_options options = {.ref = "latest",
                                     .amendment = {.skip_steps = &steps, .skip_count = 1}};
        assert_ok(sv_rewind(store, &options, &move));
        for (int64_t step = steps.first; step <= steps.last; step++)
            skipped[kept[step]] = true;
        for (int64_t batch = 0, step = 0; batch < BATCHES; batch++) {
            if (skipped[batch])
                continue;
            assert_int_equal(sv_directives_batch(move->directives, step), batch);
            kept[step++] = batch;
        }
        assert_int_equal(sv_directives_batch(move->directives, INT64_MAX), INT64_MAX);
        sv_move_free(move);
    }
    assert_ok(sv_store_close(store));
}

static void a_job_that_cannot_hear_directives_is_warned(void **folder) {
    static warnings heard;
    sv_store *store;
    int64_t step;
    assert_ok(open_store(*folder, NULL, &heard, &store));
    assert_ok(model_save(store, NULL, 1));
    assert_ok(sv_rewind(store, &(sv_rewind_options){.ref = "1", .amendment.reason = "x"}, NULL));
    assert_ok(model_load(store, NULL, NULL, &step));
    assert_int_equal(heard.count, 0);
    assert_ok(sv_rewind(store, &(sv_rewind_options){.ref = "1", .amendment.lr_scale = 2}, NULL));
    assert_ok(model_load(store, NULL, NULL, &step));
    assert_non_null(strstr(heard.text, "does NOT obey"));
    assert_ok(sv_store_close(store));
}

/* From the Nth call on, storage fails for good, which leaves what a crash there would. */
static void a_move_happens_whole_or_not_at_all(void **folder) {
    static faults layer_of_faults = {.skip_fsync = true};
    const sv_reset_options options = {.rebuild_masters = true, .zero_roles = SV_ROLES_MOMENTS};
    faults_install(&layer_of_faults);
    for (uint64_t nth = 1;; nth++) {
        fill_all(nth);
        run_job(*folder, 1, (int64_t)nth);
        unsigned writes = CALL_CREATE | CALL_PWRITE | CALL_FSYNC | CALL_LINK | CALL_RENAME;
        faults_arm(&layer_of_faults,
                   (fault){.calls = writes, .nth = nth, .repeats = FOREVER, .number = EIO});
        sv_status status = reset(*folder, options);
        bool struck = layer_of_faults.failed_count > 0;
        faults_arm(&layer_of_faults, (fault){0});
        run_job(*folder, 1, RESUME);
        bool happened = job.count[0] == 0;
        assert_true(happened || status != SV_OK);
        assert_int_equal(job.layers[0].moment[0] == 0, happened);
        if (!struck) {
            assert_true(status == SV_OK && nth > 5);
            break;
        }
    }
    faults_remove();
}

static void diff_reads_only_what_differs(void **folder) {
    enum { ELEMENTS = 5 << 19, CHUNK_BYTES = 2 << 20 };
    static float values[ELEMENTS];
    uint64_t seed = 1;
    for (size_t i = 0; i < ELEMENTS; i++)
        values[i] = (float)random_below(&seed, 1 << 20);
    sv_store *store;
    sv_state *state;
    sv_checkpoint *before, *after;
    sv_differences *found;
    assert_ok(open_store(*folder, NULL, NULL, &store));
    assert_ok(sv_state_new(&state));
    sv_tensor tensor = {.name = "x", .dtype = SV_F32, .ndim = 1, .shape = (uint64_t[]){ELEMENTS}};
    assert_ok(sv_state_add(state, &(sv_shard){.tensor = tensor, .data = values}, 1));
    assert_ok(sv_save(store, 1, state, &before));
    values[ELEMENTS / 2] += 8;
    assert_ok(sv_save(store, 2, state, &after));
    uint64_t read_before = sv_store_counters(store).read_bytes;
    assert_ok(sv_diff(before, after, NULL, &found));
    assert_in_range(sv_store_counters(store).read_bytes - read_before, 1, 2.1 * CHUNK_BYTES);
    assert_int_equal(found->tensor_count, 1);
    assert_true(found->tensors[0].changed_count == 1 && found->tensors[0].max_change == 8);
    sv_differences_free(found);
    sv_checkpoint_free(before);
    sv_checkpoint_free(after);
    sv_state_free(state);
    assert_ok(sv_store_close(store));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_rank_gets_the_directives_and_its_own_state),
        scratch_test(drifted_replicas_become_equal_and_agree_with_masters),
        scratch_test(reinitializing_and_grafting_ignore_the_layout),
        scratch_test(skips_match_a_list_of_batches),
        scratch_test(a_job_that_cannot_hear_directives_is_warned),
        scratch_test(a_move_happens_whole_or_not_at_all),
        scratch_test(diff_reads_only_what_differs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
