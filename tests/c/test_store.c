/* Saving and loading on one rank, through the public API. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/stores.h"
#include "support/values.h"

static sv_state *state_of(const sv_shard *shards, size_t count) {
    sv_state *state;
    assert_ok(sv_state_new(&state));
    assert_ok(sv_state_add(state, shards, count));
    return state;
}

static sv_shard matrix(const char *name, sv_dtype dtype, const uint64_t *shape, void *data) {
    return (sv_shard){.tensor = {.name = name, .dtype = dtype, .ndim = 2, .shape = shape},
                      .data = data};
}

/* Returns the bytes that it stored. */
static uint64_t save(sv_store *store, int64_t step, const sv_shard *shards, size_t count) {
    sv_state *state = state_of(shards, count);
    sv_checkpoint *checkpoint;
    assert_ok(sv_save(store, step, state, &checkpoint));
    uint64_t stored = sv_checkpoint_summary(checkpoint)->stored_bytes;
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    return stored;
}

static sv_status load(sv_store *store, const sv_shard *shards, size_t count, uint32_t flags) {
    sv_state *state = state_of(shards, count);
    sv_status status = sv_load(store, NULL, state, flags, NULL);
    sv_state_free(state);
    return status;
}

static void every_dtype_comes_back_on_every_engine(void **folder) {
    static const char *const engines[] = {"io_uring", "libaio", "threads"};
    static const uint64_t shapes[][2] = {{0, 7}, {1, 1}, {3, 1000}, {700, 333}};
    const size_t most = (size_t)700 * 333 * 16;
    uint8_t *saved = malloc(most);
    uint8_t *loaded = malloc(most);
    for (unsigned i = 0; i < SV_DTYPE_COUNT * 4; i++) {
        sv_store *store;
        sv_status status = sv_store_open(*folder, &(sv_options){.engine = engines[i % 3]}, &store);
        /* A sandbox may refuse the first two; the engines' own tests count that as skipped. */
        assert_ok(status == SV_OK ? SV_OK : sv_store_open(*folder, NULL, &store));
        sv_dtype dtype = (sv_dtype)(i / 4);
        const uint64_t *shape = shapes[i % 4];
        size_t size = shape[0] * shape[1] * sv_dtype_size(dtype);
        fill_values(i, (value_kind)(i % VALUES_KIND_COUNT), dtype, saved, size);
        sv_shard shard = matrix("t", dtype, shape, saved);
        shard.tensor.ndim = i % 4 == 1 ? 0 : 2;
        save(store, i, &shard, 1);
        shard.data = memset(loaded, 0xa5, size);
        assert_ok(load(store, &shard, 1, 0));
        assert_true(memcmp(saved, loaded, size) == 0);

        sv_checkpoint *checkpoint;
        assert_ok(sv_checkpoint_open(store, NULL, &checkpoint));
        sv_health expected = dtype >= SV_F16 ? plain_health(dtype, saved, size) : (sv_health){0};
        assert_true(health_agrees(&sv_checkpoint_find(checkpoint, "t")->health, &expected));
        assert_int_equal(sv_checkpoint_summary(checkpoint)->logical_bytes, size);
        sv_checkpoint_free(checkpoint);
        assert_ok(sv_store_close(store));
    }
    free(saved);
    free(loaded);
}

static void any_region_loads_and_reads_little_else(void **folder) {
    enum { ROWS = 2000, COLUMNS = 1100 };
    const uint64_t shape[] = {ROWS, COLUMNS};
    uint64_t seed = 1;
    uint32_t *whole = malloc(sizeof(uint32_t[ROWS][COLUMNS]));
    uint32_t *part = malloc(sizeof(uint32_t[ROWS][COLUMNS]));
    random_bytes(&seed, whole, sizeof(uint32_t[ROWS][COLUMNS]));
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    sv_shard shard = matrix("t", SV_U32, shape, whole);
    save(store, 0, &shard, 1);
    shard.data = part;
    for (unsigned round = 0; round < 60; round++) {
        uint64_t offset[] = {random_below(&seed, ROWS), random_below(&seed, COLUMNS)};
        uint64_t extent[] = {1 + random_below(&seed, ROWS - offset[0]),
                             1 + random_below(&seed, COLUMNS - offset[1])};
        uint64_t count = extent[0] * extent[1];
        uint64_t start = round % 3 == 1 ? random_below(&seed, count) : 0;
        count = round % 3 == 1 ? random_below(&seed, count - start) : count;
        bool transposed = round % 3 == 2;
        const int64_t strides[] = {1, (int64_t)extent[0]};
        shard.region = (sv_region){offset, extent, round % 3 == 1, start, count};
        shard.strides = transposed ? strides : NULL;
        assert_ok(load(store, &shard, 1, 0));
        for (uint64_t i = 0; i < count; i++) {
            uint64_t row = (start + i) / extent[1];
            uint64_t column = (start + i) % extent[1];
            assert_true(part[transposed ? column * extent[0] + row : i] ==
                        whole[(offset[0] + row) * COLUMNS + offset[1] + column]);
        }
    }
    shard.strides = NULL;
    const uint64_t extents[][2] = {{ROWS / 4, COLUMNS}, {ROWS, COLUMNS / 8}};
    for (size_t i = 0; i < 2; i++) {
        uint64_t before = sv_store_counters(store).read_bytes;
        shard.region = (sv_region){.offset = (uint64_t[]){0, 0}, .extent = extents[i]};
        assert_ok(load(store, &shard, 1, 0));
        uint64_t needed = extents[i][0] * extents[i][1] * 4;
        assert_in_range(sv_store_counters(store).read_bytes - before, needed, needed * 5 / 4);
    }
    assert_ok(sv_store_close(store));
    free(whole);
    free(part);
}

static sv_status count_up(void *context, uint64_t offset, void *out, size_t size) {
    (void)context;
    for (size_t i = 0; i < size / 8; i++)
        ((uint64_t *)out)[i] = offset / 8 + i;
    return SV_OK;
}

static void a_source_feeds_a_tensor_of_several_pieces(void **folder) {
    const uint64_t shape[] = {3, 6000000};
    sv_shard shard = matrix("t", SV_U64, shape, NULL);
    shard.source = count_up;
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    save(store, 0, &shard, 1);
    assert_fails(load(store, &shard, 1, 0), SV_ERR_INVALID, "no memory to load into");

    sv_checkpoint *checkpoint;
    assert_ok(sv_checkpoint_open(store, NULL, &checkpoint));
    uint64_t across[10];
    sv_slice slice = {sv_checkpoint_tensor(checkpoint, 0),
                      {.flat = true, .flat_start = 11999995, .flat_count = 10},
                      across};
    assert_int_equal(slice.tensor->piece_count, 2);
    assert_ok(sv_checkpoint_read_slices(checkpoint, &slice, 1));
    for (uint64_t i = 0; i < 10; i++)
        assert_int_equal(across[i], 11999995 + i);
    sv_checkpoint_free(checkpoint);
    assert_ok(sv_store_close(store));
}

static void equal_chunks_are_stored_once(void **folder) {
    const uint64_t shape[] = {1500, 1000};
    const size_t size = (size_t)1500 * 1000 * 4;
    uint64_t seed = 2;
    uint8_t *data = malloc(size);
    uint8_t *loaded = malloc(size);
    random_bytes(&seed, data, size);
    sv_shard tied[] = {matrix("a", SV_I32, shape, data), matrix("b", SV_I32, shape, data)};
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_in_range(save(store, 1, tied, 2), size, size * 101 / 100);
    assert_in_range(save(store, 2, tied, 2), 1, size / 1000);
    data[5] ^= 1;
    assert_in_range(save(store, 3, tied, 2), 2000000, 2200000);
    tied[1].data = loaded;
    assert_ok(load(store, &tied[1], 1, SV_LOAD_PARTIAL));
    assert_true(memcmp(data, loaded, size) == 0);
    assert_ok(sv_store_close(store));
    free(data);
    free(loaded);
}

static void many_tiny_tensors_share_a_pack(void **folder) {
    enum { COUNT = 5000 };
    static char names[COUNT][8];
    static uint32_t data[COUNT];
    static sv_shard shards[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        (void)snprintf(names[i], sizeof names[i], "t%u", i);
        data[i] = i * 7;
        shards[i] = (sv_shard){.tensor = {.name = names[i], .dtype = SV_U32}, .data = &data[i]};
    }
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    save(store, 0, shards, COUNT);
    memset(data, 0xff, sizeof data);
    assert_ok(load(store, shards, COUNT, 0));
    for (uint32_t i = 0; i < COUNT; i++)
        assert_int_equal(data[i], i * 7);
    static file_list packs;
    list_files(*folder, ".pack", &packs);
    assert_int_equal(packs.count, 1);
    assert_ok(sv_store_close(store));
}

static void values_and_metrics_keep_their_types(void **folder) {
    sv_state *state = state_of(NULL, 0);
    assert_ok(sv_state_set_text(state, "name", "first"));
    assert_ok(sv_state_set_text(state, "name", "caf\xc3\xa9"));
    assert_ok(sv_state_set_int(state, "low", INT64_MIN));
    assert_ok(sv_state_set_float(state, "lr", 3e-4));
    assert_ok(sv_state_set(
        state, &(sv_value){.name = "raw", .type = SV_VALUE_BYTES, .data = "\0\xff", .size = 2}));
    assert_ok(sv_state_set_metric(state, "loss", NAN));
    assert_ok(sv_state_set_metric(state, "norm", 0.1));
    assert_fails(sv_state_set_text(state, "bad", "\xff"), SV_ERR_INVALID, "not UTF-8");
    sv_store *store;
    sv_checkpoint *checkpoint;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(sv_save(store, 5, state, NULL));
    assert_ok(sv_load(store, "5", state, 0, &checkpoint));

    const char *text;
    int64_t integer;
    double real;
    sv_value raw;
    assert_ok(sv_checkpoint_get_text(checkpoint, "name", &text));
    assert_string_equal(text, "caf\xc3\xa9");
    assert_ok(sv_checkpoint_get_int(checkpoint, "low", &integer));
    assert_true(integer == INT64_MIN);
    assert_ok(sv_checkpoint_get_float(checkpoint, "lr", &real));
    assert_true(real == 3e-4);
    assert_ok(sv_checkpoint_get(checkpoint, "raw", &raw));
    assert_memory_equal(raw.data, "\0\xff", 2);
    assert_fails(sv_checkpoint_get_int(checkpoint, "lr", &integer), SV_ERR_MISMATCH, "a float");
    assert_fails(sv_checkpoint_get(checkpoint, "nope", &raw), SV_ERR_NOT_FOUND, "nope");

    sv_history *history;
    const sv_history_item *item;
    assert_ok(sv_history_open(store, false, &history));
    assert_ok(sv_history_next(history, &item));
    assert_int_equal(item->summary.metric_count, 2);
    assert_true(isnan(item->summary.metrics[0].value) && item->summary.metrics[1].value == 0.1);
    sv_history_free(history);
    sv_checkpoint_free(checkpoint);
    sv_state_free(state);
    assert_ok(sv_store_close(store));
}

static void assert_ref(sv_store *store, const char *ref, int64_t expected) {
    int64_t step;
    assert_ok(model_load(store, NULL, ref, &step));
    assert_int_equal(step, expected);
}

static void latest_is_the_last_saved_whatever_its_step(void **folder) {
    sv_store *store;
    int64_t step;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ref(store, NULL, -1);
    assert_fails(model_load(store, NULL, "latest", &step), SV_ERR_NOT_FOUND, "has no checkpoint");
    /* Enough to fill more than one bucket of the log. */
    for (int64_t i = 500; i < 630; i++)
        assert_ok(model_save(store, NULL, i));
    assert_ok(model_save(store, NULL, 100));
    assert_ref(store, NULL, 100);
    assert_ref(store, " Latest~1\r\n", 629);
    assert_ref(store, "500", 500);

    sv_checkpoint *checkpoint;
    char ref[16];
    assert_ok(sv_checkpoint_open(store, "latest", &checkpoint));
    (void)snprintf(ref, sizeof ref, "@%.10s", sv_checkpoint_summary(checkpoint)->parent);
    sv_checkpoint_free(checkpoint);
    assert_ref(store, ref, 629);
    assert_fails(model_load(store, NULL, "7", &step), SV_ERR_NOT_FOUND, "of step 7");
    assert_fails(model_load(store, NULL, "latest~131", &step), SV_ERR_NOT_FOUND, "among the 131");
    assert_fails(model_load(store, NULL, "latest~-1", &step), SV_ERR_INVALID, "does not name");
    assert_ok(sv_store_close(store));
}

static void misfits_are_all_listed_before_anything_changes(void **folder) {
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_ok(model_save(store, NULL, 1));
    static model m;
    const sv_shard shards[] = {
        matrix("weight", SV_F32, (uint64_t[]){MODEL_ROWS, MODEL_COLUMNS}, m.weight),
        matrix("bias", SV_F16, (uint64_t[]){2, 20}, m.bias),
        matrix("new\n\x1b[2J", SV_U8, (uint64_t[]){1, 1}, m.bias)};
    assert_fails(load(store, shards, 3, 0), SV_ERR_MISMATCH,
                 "\"bias\" is F16 [2, 20] here, but BF16 [40] in the checkpoint\n"
                 "  \"new\\x0a\\x1b[2J\" is missing from the checkpoint\n"
                 "  \"counter\" is in the checkpoint, but not in the state");
    assert_true(m.weight[0] == 0);
    assert_fails(load(store, shards, 1, 0), SV_ERR_MISMATCH, "partial load");
    assert_ok(load(store, shards, 1, SV_LOAD_PARTIAL));
    assert_true(m.weight[0] != 0);
    assert_ok(sv_store_close(store));
}

static void assert_refused(sv_shard shard, const char *words) {
    sv_state *state = state_of(NULL, 0);
    assert_fails(sv_state_add(state, &shard, 1), SV_ERR_INVALID, words);
    sv_state_free(state);
}

static void bad_shards_are_refused(void **unused) {
    (void)unused;
    float data[4];
    const uint64_t shape[] = {2, 2};
    assert_refused(matrix("", SV_F32, shape, data), "name is empty");
    assert_refused(matrix("\xc0\x80", SV_F32, shape, data), "not UTF-8");
    assert_refused(matrix("t", SV_DTYPE_COUNT, shape, data), "unknown dtype");
    assert_refused(matrix("t", SV_F32, shape, NULL), "needs data");
    assert_refused(matrix("t", SV_F32, (uint64_t[]){UINT64_MAX, 2}, data), "limit of 64 TiB");
    sv_shard shard = matrix("t", SV_F32, shape, data);
    shard.region = (sv_region){.offset = (uint64_t[]){1, 0}, .extent = shape};
    assert_refused(shard, "[1:3, 0:2] is outside the shape [2, 2]");
    shard.region = (sv_region){.flat = true, .flat_start = 2, .flat_count = UINT64_MAX};
    assert_refused(shard, "flat range");
    shard.tensor.ndim = SV_MAX_DIMS + 1;
    assert_refused(shard, "the limit is 16");
}

static void only_an_empty_folder_becomes_a_store(void **folder) {
    char path[256];
    sv_store *store;
    (void)snprintf(path, sizeof path, "%s/runs/gpt", (char *)*folder);
    assert_fails(sv_store_open(path, &(sv_options){.must_exist = true}, &store), SV_ERR_NOT_FOUND,
                 "no store at");
    assert_ok(sv_store_open(path, NULL, &store));
    assert_fails(model_save(store, NULL, -1), SV_ERR_INVALID, "at least 0");
    struct stat info;
    assert_int_equal(stat(path, &info), -1);
    assert_ok(model_save(store, NULL, 1));
    assert_ok(sv_store_close(store));
    assert_fails(sv_store_open(*folder, NULL, &store), SV_ERR_NOT_STORE, "holds \"runs\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_dtype_comes_back_on_every_engine),
        scratch_test(any_region_loads_and_reads_little_else),
        scratch_test(a_source_feeds_a_tensor_of_several_pieces),
        scratch_test(equal_chunks_are_stored_once),
        scratch_test(many_tiny_tensors_share_a_pack),
        scratch_test(values_and_metrics_keep_their_types),
        scratch_test(latest_is_the_last_saved_whatever_its_step),
        scratch_test(misfits_are_all_listed_before_anything_changes),
        cmocka_unit_test(bad_shards_are_refused),
        scratch_test(only_an_empty_folder_becomes_a_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
