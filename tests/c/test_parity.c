/* Packs that are spread over stripes: what they survive, and that they stay so. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/faults.h"
#include "support/mending.h"
#include "support/ranks.h"

static file_list files;
static faults layer = {.skip_fsync = true};
static sv_verify_result verified;
static sv_repair_result repaired;
static char path[256];

static void move_aside(const char *file, bool back) {
    char aside[300];
    (void)snprintf(aside, sizeof aside, "%s-aside", file);
    assert_int_equal(back ? rename(aside, file) : rename(file, aside), 0);
}

static void any_two_of_ten_files_may_be_lost(void **folder) {
    faults_install(&layer);
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){8, 2}, 1, path);
    list_files(path, ".pack", &files);
    assert_int_equal(files.count, 10);
    for (size_t i = 0; i < 10; i++) {
        move_aside(files.paths[i], false);
        for (size_t j = i + 1; j < 10; j++) {
            move_aside(files.paths[j], false);
            assert_loads(store, "latest", 1);
            assert_fails(sv_verify(store, &(sv_verify_options){.metadata_only = true}, &verified),
                         SV_ERR_CORRUPT, "2 places; 0 of 1");
            move_aside(files.paths[j], true);
        }
        move_aside(files.paths[i], true);
    }
    for (size_t i = 0; i < 3; i++)
        move_aside(files.paths[i], false);
    int64_t step;
    assert_fails(model_load(store, NULL, "latest", &step), SV_ERR_CORRUPT, "tensor \"weight\"");
    assert_fails(sv_repair(store, NULL, &repaired), SV_ERR_CORRUPT, "1 of 1 checkpoints");
    /* The repair that failed has thrown nothing away. */
    move_aside(files.paths[0], true);
    assert_ok(sv_repair(store, NULL, &repaired));
    assert_loads(store, "latest", 1);
    assert_ok(sv_store_close(store));
    assert_int_equal(layer.open_count, 0);
    faults_remove();
}

enum { ROWS = 1500, COLUMNS = 1201 };
static float saved[ROWS * COLUMNS], loaded[ROWS * COLUMNS];

static void fill(uint64_t seed, size_t rows) {
    for (size_t i = 0; i < rows * COLUMNS; i++)
        saved[i] = random_normal(&seed);
}

static void save_large(sv_store *store, int64_t step) {
    sv_state *state;
    sv_shard shard = {
        .tensor = {.name = "w", .dtype = SV_F32, .ndim = 2, .shape = (uint64_t[]){ROWS, COLUMNS}},
        .data = saved};
    assert_ok(sv_state_new(&state));
    assert_ok(sv_state_add(state, &shard, 1));
    assert_ok(sv_save(store, step, state, NULL));
    sv_state_free(state);
}

static void assert_reads_columns(sv_store *store, uint64_t first, uint64_t count) {
    sv_checkpoint *checkpoint;
    assert_ok(sv_checkpoint_open(store, NULL, &checkpoint));
    sv_slice slice = {sv_checkpoint_tensor(checkpoint, 0),
                      {.offset = (uint64_t[]){0, first}, .extent = (uint64_t[]){ROWS, count}},
                      loaded};
    assert_ok(sv_checkpoint_read_slices(checkpoint, &slice, 1));
    for (size_t row = 0; row < ROWS; row++)
        assert_int_equal(
            memcmp(loaded + row * count, saved + row * COLUMNS + first, count * sizeof(float)), 0);
    sv_checkpoint_free(checkpoint);
}

static void harm(const char *file, uint64_t *seed) {
    uint64_t kind = random_below(seed, 4), at = random_below(seed, file_size(file));
    if (kind < 2)
        flip_bit(file, at, 3);
    else
        assert_int_equal(kind == 2 ? truncate(file, (off_t)at) : unlink(file), 0);
}

static void random_damage_is_read_through_and_mended(void **folder) {
    static const sv_parity settings[] = {{8, 2}, {1, 1}, {5, 3}, {32, 8}};
    uint64_t seed = 7;
    fill(seed, ROWS);
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        sv_store *store =
            store_with_steps(*folder, (char[]){(char)('a' + i), 0}, settings[i], 0, path);
        save_large(store, 1);
        for (int turn = 0; turn < 3; turn++) {
            list_files(path, ".pack", &files);
            assert_int_equal(files.count, settings[i].data + settings[i].spare);
            uint64_t first = random_below(&seed, files.count);
            for (size_t j = 0; j < settings[i].spare; j++)
                harm(files.paths[(first + j) % files.count], &seed);
            assert_reads_columns(store, 0, COLUMNS);
            assert_reads_columns(store, random_below(&seed, 1000), 100);
            assert_fails(sv_verify(store, NULL, &verified), SV_ERR_CORRUPT, "0 of 1 checkpoints");
            assert_int_equal(verified.damage_count, settings[i].spare);
            assert_ok(sv_repair(store, NULL, &repaired));
            assert_ok(sv_verify(store, NULL, &verified));
        }
        assert_ok(sv_store_close(store));
    }
}

static void a_load_through_parity_warns_and_the_next_save_writes_anew(void **folder) {
    assert_ok(sv_store_close(store_with_steps(*folder, "s", (sv_parity){4, 1}, 1, path)));
    list_files(path, ".0.pack", &files);
    flip_bit(files.paths[0], 9000, 0);
    static warnings heard;
    sv_store *store;
    assert_ok(open_store(path, NULL, &heard, &store));
    assert_loads(store, NULL, 1);
    assert_int_equal(heard.count, 1);
    assert_non_null(strstr(heard.text, "stepvault repair"));
    assert_ok(model_save(store, NULL, 1));
    assert_ok(sv_verify(store, &(sv_verify_options){.ref = "latest"}, &verified));
    assert_ok(sv_store_close(store));
}

static void parity_that_is_turned_on_covers_the_next_save_and_after_repair_all(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 1, path);
    list_files(path, ".pack", &files);
    assert_ok(sv_parity_set(store, (sv_parity){2, 1}));
    assert_ok(model_save(store, NULL, 1));
    move_aside(files.paths[0], false);
    assert_loads(store, "latest", 1);
    move_aside(files.paths[0], true);
    assert_ok(sv_repair(store, NULL, &repaired));
    list_files(path, ".pack", &files);
    assert_int_equal(files.count, 6);
    assert_int_equal(unlink(files.paths[0]) | unlink(files.paths[3]), 0);
    assert_loads(store, "latest~1", 1);
    assert_ok(sv_store_close(store));
}

static sv_status save_on_ranks(const sv_group *group, void *location) {
    sv_store *store;
    sv_status status = open_store(location, group, NULL, &store);
    /* The others have opened the store by now, or soon will: either way they must learn of it. */
    if (status == SV_OK)
        status = model_save(store, group, 1);
    if (status == SV_OK && group->rank == 0)
        status = sv_parity_set(store, (sv_parity){3, 1});
    if (status == SV_OK)
        status = model_save(store, group, 2);
    (void)sv_store_close(store);
    return status;
}

static void every_rank_obeys_the_setting(void **folder) {
    assert_ranks(3, save_on_ranks, *folder, SV_OK, NULL);
    list_files(*folder, ".0.pack", &files);
    assert_int_equal(files.count, 3);
}

static void collection_and_compaction_keep_parity_whole(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){4, 2}, 2, path);
    fill(3, ROWS);
    save_large(store, 3);
    fill(4, ROWS * 2 / 3);
    save_large(store, 4);
    char stray[400];
    (void)snprintf(stray, sizeof stray, "%s/packs/%032d.5.pack", path, 0);
    assert_int_equal(fclose(fopen(stray, "we")), 0);
    sv_gc_result collected;
    assert_ok(sv_gc(store,
                    &(sv_gc_options){.rules = &(sv_retention){.keep_last = 1}, .grace_ms = -1},
                    &collected));
    assert_int_equal(collected.compacted_count, 1);
    assert_ok(sv_gc(store, &(sv_gc_options){.grace_ms = -1}, &collected));
    assert_ok(sv_verify(store, NULL, &verified));
    list_files(path, ".stripes*", &files);
    assert_int_equal(files.count, 4);
    list_files(path, ".pack", &files);
    assert_int_equal(files.count, 12);
    for (size_t i = 0; i < files.count; i += 3)
        assert_int_equal(unlink(files.paths[i]), 0);
    assert_reads_columns(store, 0, COLUMNS);
    assert_ok(sv_store_close(store));
}

static void settings_are_read_as_typed(void **unused) {
    (void)unused;
    sv_parity parity;
    assert_ok(sv_parity_parse(" 8 + 2\n", &parity));
    assert_true(parity.data == 8 && parity.spare == 2);
    assert_ok(sv_parity_parse("Off", &parity));
    assert_int_equal(parity.spare, 0);
    static const char *const bad[] = {"",     "8",   "8+",   "8+0",  "0+2",
                                      "33+1", "8+9", "8+2x", "-1+2", "offf"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_fails(sv_parity_parse(bad[i], &parity), SV_ERR_INVALID, "such as 8+2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_two_of_ten_files_may_be_lost),
        scratch_test(random_damage_is_read_through_and_mended),
        scratch_test(a_load_through_parity_warns_and_the_next_save_writes_anew),
        scratch_test(parity_that_is_turned_on_covers_the_next_save_and_after_repair_all),
        scratch_test(every_rank_obeys_the_setting),
        scratch_test(collection_and_compaction_keep_parity_whole),
        cmocka_unit_test(settings_are_read_as_typed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
