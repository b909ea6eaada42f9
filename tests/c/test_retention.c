/* Retention rules, what they never remove, and reclaiming space. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/faults.h"
#include "support/layers.h"
#include "support/ranks.h"
#include "support/stores.h"

enum { DAY_S = 86400 };

#define RULES(...) (&(sv_retention){__VA_ARGS__})

static warnings heard;
static file_list files;
static faults layer;

static sv_store *open_quick(const char *location) {
    heard = (warnings){0};
    return open_unsynced(location, &layer, &heard);
}

static sv_store *open_with_steps(const char *location, int64_t first, int64_t last) {
    sv_store *store = open_quick(location);
    for (int64_t step = first; step <= last; step++)
        assert_ok(layers_save(store, step));
    return store;
}

static sv_gc_result collect(sv_store *store, const sv_retention *rules) {
    sv_gc_result result;
    assert_ok(sv_gc(store, &(sv_gc_options){.rules = rules}, &result));
    return result;
}

static void close_verified(sv_store *store) {
    sv_verify_result result;
    assert_ok(sv_verify(store, NULL, &result));
    assert_ok(sv_store_close(store));
}

static size_t count_files(const char *folder, const char *suffix) {
    list_files(folder, suffix, &files);
    return files.count;
}

static uint64_t total_size(const char *folder, const char *suffix) {
    uint64_t size = 0;
    for (size_t i = count_files(folder, suffix); i-- > 0;)
        size += file_size(files.paths[i]);
    return size;
}

/* Saves, and gives the path of the one new file with that suffix. */
static const char *save_and_find(sv_store *store, const char *folder, int64_t step,
                                 const char *suffix) {
    static file_list before;
    static char path[256];
    list_files(folder, suffix, &before);
    assert_ok(layers_save(store, step));
    assert_int_equal(count_files(folder, suffix), before.count + 1);
    size_t i = 0;
    while (i < before.count && strcmp(before.paths[i], files.paths[i]) == 0)
        i++;
    return strcpy(path, files.paths[i]);
}

static void nothing_is_removed_unless_asked_for(void **state) {
    sv_store *store = open_with_steps(*state, 1, 4);
    age_files(*state, DAY_S);
    sv_gc_result result = collect(store, NULL);
    assert_int_equal(result.freed_bytes, 0);
    assert_string_equal(steps_of(store, true), "4 3 2 1");
    close_verified(store);
}

static void rules_add_up(void **state) {
    sv_store *store = open_with_steps(*state, 1, 11);
    assert_ok(sv_tag(store, &(sv_tag_options){.name = "good", .ref = "3"}, NULL));
    assert_int_equal(collect(store, RULES(.keep_within_ms = 1000 * DAY_S)).removed_count, 0);
    collect(store, RULES(.keep_last = 2, .keep_every = 4));
    assert_string_equal(steps_of(store, false), "11 10 8 4 3");
    assert_string_equal(steps_of(store, true), "11 10 8 4 3");
    int64_t step;
    assert_ok(layers_load(store, "latest~2", &step));
    assert_int_equal(step, 8);
    assert_fails(layers_load(store, "9", NULL), SV_ERR_NOT_FOUND, "no checkpoint");
    usleep(3000);
    collect(store, RULES(.keep_within_ms = 1));
    assert_string_equal(steps_of(store, true), "11 3");
    assert_int_equal(count_files(*state, ".root"), 2);
    close_verified(store);
}

static void the_best_are_finite(void **state) {
    const double losses[] = {3, NAN, 1, -INFINITY, 9, INFINITY, 1, 2, NAN};
    sv_store *store = open_quick(*state);
    for (int64_t i = 0; i < 9; i++)
        assert_ok(layers_save_with(store, i, &losses[i], false));
    assert_ok(layers_save(store, 9));
    assert_fails(
        sv_gc(store, &(sv_gc_options){.rules = RULES(.keep_best = 1, .best_metric = "los")}, NULL),
        SV_ERR_INVALID, "no checkpoint has a metric \"los\"");
    collect(store, RULES(.keep_best = 4, .best_metric = "loss", .best_is_highest = true));
    assert_string_equal(steps_of(store, true), "9 7 6 4 0");
    collect(store, RULES(.keep_best = 2, .best_metric = "loss"));
    assert_string_equal(steps_of(store, true), "9 7 6");
    close_verified(store);
}

static void a_lower_step_saved_later_survives(void **state) {
    sv_store *store = open_with_steps(*state, 500, 502);
    assert_ok(sv_retention_set(store, RULES(.keep_last = 2)));
    assert_ok(layers_save(store, 100));
    assert_string_equal(steps_of(store, true), "100 502");
    assert_ok(layers_save(store, 101));
    assert_string_equal(steps_of(store, true), "101 100");
    assert_ok(sv_retention_set(store, NULL));
    assert_ok(layers_save(store, 102));
    assert_string_equal(steps_of(store, true), "102 101 100");
    close_verified(store);
}

static void abandoned_checkpoints_take_no_place_from_the_line(void **state) {
    sv_store *store = open_with_steps(*state, 1, 8);
    assert_ok(sv_rewind(store, &(sv_rewind_options){.ref = "3"}, NULL));
    collect(store, RULES(.keep_last = 2, .keep_every = 5));
    assert_string_equal(steps_of(store, true), "8 7 5 3 2");
    assert_string_equal(steps_of(store, false), "3 2");
    assert_ok(sv_rewind(store, &(sv_rewind_options){.undo = true}, NULL));
    assert_string_equal(steps_of(store, false), "8 7 5 3 2");
    assert_ok(sv_rewind(store, &(sv_rewind_options){.ref = "5"}, NULL));
    collect(store, RULES(.drop_abandoned = true));
    assert_string_equal(steps_of(store, true), "5 3 2");
    assert_fails(sv_rewind(store, &(sv_rewind_options){.undo = true}, NULL), SV_ERR_NOT_FOUND,
                 "removed");
    close_verified(store);
}

static void the_newest_healthy_checkpoint_stays(void **state) {
    sv_store *store = open_with_steps(*state, 1, 2);
    assert_ok(sv_retention_set(store, RULES(.keep_last = 1)));
    for (int64_t step = 3; step <= 9; step++)
        assert_ok(layers_save_with(store, step, NULL, true));
    assert_string_equal(steps_of(store, true), "9 2");
    assert_ok(layers_save(store, 10));
    assert_string_equal(steps_of(store, true), "10");
    close_verified(store);
}

static void the_newest_checkpoint_not_known_to_be_damaged_stays(void **state) {
    sv_store *store = open_with_steps(*state, 1, 2);
    flip_bit(save_and_find(store, *state, 3, ".pack"), 5000, 0);
    assert_fails(layers_load(store, "3", NULL), SV_ERR_CORRUPT, "hash mismatch");
    assert_int_equal(unlink(save_and_find(store, *state, 4, ".pack")), 0);
    assert_ok(sv_store_close(store));
    store = open_quick(*state);
    collect(store, RULES(.keep_last = 1));
    assert_string_equal(steps_of(store, true), "4 2");
    assert_ok(layers_load(store, NULL, NULL));
    assert_ok(layers_save(store, 5));
    age_files(*state, DAY_S);
    collect(store, RULES(.keep_last = 1, .drop_abandoned = true));
    assert_string_equal(steps_of(store, true), "5");
    close_verified(store);
}

static void an_open_checkpoint_stays(void **state) {
    sv_store *store = open_with_steps(*state, 1, 3);
    sv_checkpoint *checkpoint;
    assert_ok(sv_checkpoint_open(store, "1", &checkpoint));
    collect(store, RULES(.keep_last = 1));
    assert_string_equal(steps_of(store, true), "3 1");
    assert_ok(layers_read(checkpoint));
    sv_checkpoint_free(checkpoint);
    collect(store, RULES(.keep_last = 1));
    assert_string_equal(steps_of(store, true), "3");
    close_verified(store);
}

static void a_read_only_store_is_read_without_a_pin(void **state) {
    sv_store *store = open_with_steps(*state, 1, 3);
    collect(store, RULES(.keep_last = 2));
    faults_arm(&layer, (fault){CALL_CREATE, .nth = 1, .repeats = FOREVER, .number = EROFS});
    assert_ok(layers_load(store, "2", NULL));
    assert_true(layer.failed_count > 0);
    sv_gc_result result;
    assert_ok(
        sv_gc(store, &(sv_gc_options){.rules = RULES(.keep_last = 1), .dry_run = true}, &result));
    assert_int_equal(result.removed_count, 1);
    assert_int_equal(heard.count, 0);
    close_verified(store);
}

static void a_load_makes_no_sync(void **state) {
    sv_store *store = open_with_steps(*state, 1, 1);
    faults_arm(&layer, (fault){.calls = CALL_FSYNC});
    assert_ok(layers_load(store, NULL, NULL));
    assert_int_equal(layer.call_count, 0);
    close_verified(store);
}

static void unreadable_metadata_stops_collection(void **state) {
    sv_store *store = open_with_steps(*state, 1, 1);
    char twin[300];
    const char *part = save_and_find(store, *state, 2, ".part");
    (void)snprintf(twin, sizeof twin, "%s.copy", part);
    assert_int_equal(unlink(part) | unlink(twin), 0);
    assert_ok(layers_save(store, 3));
    age_files(*state, DAY_S);
    size_t before = count_files(*state, "");
    assert_fails(sv_gc(store, &(sv_gc_options){.rules = RULES(.keep_last = 2)}, NULL),
                 SV_ERR_CORRUPT, "Nothing was removed");
    assert_int_equal(count_files(*state, ""), before);

    heard = (warnings){0};
    assert_ok(sv_retention_set(store, RULES(.keep_every = 2)));
    assert_ok(layers_save(store, 5));
    assert_ok(layers_save(store, 7));
    assert_int_equal(heard.count, 1);
    assert_non_null(strstr(heard.text, "was saved, but retention failed"));
    /* Nothing needs to be known of a checkpoint that goes. */
    collect(store, RULES(.keep_last = 1));
    close_verified(store);
}

static void make_file(const char *folder, const char *name) {
    FILE *file = fopen(path_in(folder, name), "w");
    assert_non_null(file);
    assert_int_equal(fclose(file), 0);
}

static void leftovers_go_after_the_grace_period_and_strangers_never(void **state) {
    sv_store *store = open_with_steps(*state, 1, 1);
    make_file(*state, "packs/notes.txt");
    make_file(*state, "packs/00112233445566778899aabbccddeeff.pack.bak");
    make_file(*state, "manifests/.nfs0001");
    size_t before = count_files(*state, "");
    make_file(*state, "packs/.tmp-1");
    faults_arm(&layer,
               (fault){CALL_LINK | CALL_UNLINK, .nth = 1, .repeats = FOREVER, .number = EIO});
    assert_fails(layers_save(store, 2), SV_ERR_IO, NULL);
    faults_arm(&layer, (fault){0});
    size_t littered = count_files(*state, "");
    assert_int_equal(collect(store, NULL).leftover_count, 0);
    assert_int_equal(count_files(*state, ""), littered);
    age_files(*state, DAY_S);
    sv_gc_result result = collect(store, NULL);
    assert_int_equal(result.dead_count, 1);
    /* The temporary files are hidden: the one above, and two of the log entry. */
    assert_int_equal(result.leftover_count, littered - before + 3);
    assert_int_equal(access(path_in(*state, "manifests/.nfs0001"), F_OK), 0);
    assert_int_equal(access(path_in(*state, "packs/.tmp-1"), F_OK), -1);
    assert_int_equal(count_files(*state, ""), before + 2);
    close_verified(store);
}

#define PIN ".pins/00112233445566778899aabbccddeeff.write.1"

static void a_slow_writer_that_shows_signs_of_life_loses_nothing(void **state) {
    sv_store *store = open_with_steps(*state, 1, 2);
    make_file(*state, PIN);
    make_file(*state, "packs/00112233445566778899aabbccddeeff.pack");
    age_files(*state, DAY_S);
    make_file(*state, PIN ".alive");
    sv_gc_result result = collect(store, RULES(.keep_last = 1));
    assert_int_equal(result.removed_count + result.leftover_count + result.dead_count, 0);
    age_files(*state, DAY_S);
    result = collect(store, RULES(.keep_last = 1));
    assert_true(result.removed_count == 1 && result.leftover_count == 1 && result.dead_count == 1);
    assert_int_equal(access(path_in(*state, PIN ".alive"), F_OK), -1);
    close_verified(store);
}

static void mostly_dead_packs_are_compacted_again_and_again(void **state) {
    sv_store *store = open_with_steps(*state, 0, 1);
    sv_gc_result planned;
    assert_ok(
        sv_gc(store, &(sv_gc_options){.rules = RULES(.keep_last = 1), .dry_run = true}, &planned));
    sv_gc_result result = collect(store, RULES(.keep_last = 1));
    assert_int_equal(result.compacted_count, 1);
    assert_int_equal(result.freed_bytes, planned.freed_bytes);
    assert_in_range(total_size(*state, ".pack"), 10 * LAYER_BYTES, 11 * LAYER_BYTES);
    uint64_t written = sv_store_counters(store).written_bytes;
    assert_ok(layers_save(store, 6));
    assert_in_range(sv_store_counters(store).written_bytes - written, 9 * LAYER_BYTES,
                    10 * LAYER_BYTES - 1);
    assert_int_equal(collect(store, RULES(.keep_last = 1)).compacted_count, 1);
    assert_in_range(total_size(*state, ".pack"), 10 * LAYER_BYTES, 11 * LAYER_BYTES);
    assert_int_equal(count_files(*state, ".moved"), 2);
    flip_bit(files.paths[1], 30, 1);
    age_files(*state, DAY_S);
    collect(store, NULL);
    assert_ok(layers_load(store, NULL, NULL));
    assert_ok(layers_save(store, 2000000));
    collect(store, RULES(.keep_last = 1));
    assert_int_equal(count_files(*state, ".pack") + count_files(*state, ".moved"), 1);
    close_verified(store);
}

static void a_damaged_pack_is_not_compacted(void **state) {
    sv_store *store = open_quick(*state);
    const char *pack = save_and_find(store, *state, 0, ".pack");
    assert_ok(layers_save(store, 1));
    flip_bit(pack, 8 * LAYER_BYTES, 0);
    assert_int_equal(collect(store, RULES(.keep_last = 1)).compacted_count, 0);
    assert_non_null(strstr(heard.text, "DAMAGED, and was not compacted"));
    assert_int_equal(count_files(*state, ".pack"), 2);
    assert_int_equal(access(pack, F_OK), 0);
    assert_ok(sv_store_close(store));
}

/* From the Nth call on nothing reaches the disk, as if the process had been killed there. */
static void keep_last_1_killed_at_any_point_leaves_a_checkpoint(void **state) {
    bool killed = true;
    for (uint64_t nth = 1; killed; nth++) {
        char location[256];
        (void)snprintf(location, sizeof location, "%s/%llu", (char *)*state,
                       (unsigned long long)nth);
        sv_store *store = open_with_steps(location, 0, 0);
        assert_ok(sv_retention_set(store, RULES(.keep_last = 1)));
        faults_arm(&layer, (fault){CALL_ANY & ~(CALL_CLOSE | CALL_STAT | CALL_SET_DIRECT),
                                   .nth = nth, .repeats = FOREVER, .number = EIO});
        bool acknowledged = layers_save(store, 1) == SV_OK;
        killed = layer.failed_count > 0;
        assert_ok(sv_store_close(store));

        store = open_quick(location);
        int64_t step;
        assert_ok(layers_load(store, NULL, &step));
        assert_in_range(step, acknowledged, 1);
        assert_int_equal(heard.count, 0);
        age_files(location, DAY_S);
        collect(store, NULL);
        assert_int_equal(count_files(location, ".root") + count_files(location, ".part"), 2);
        assert_in_range(total_size(location, ".pack"), 10 * LAYER_BYTES, 11 * LAYER_BYTES);
        assert_ok(layers_load(store, NULL, NULL));
        assert_ok(sv_store_close(store));
    }
}

static uint64_t calls_of_saves(sv_store *store, int64_t first, int64_t last) {
    faults_arm(&layer, (fault){.calls = CALL_ANY});
    for (int64_t step = first; step <= last; step++)
        assert_ok(model_save(store, NULL, step));
    return layer.call_count;
}

static void a_save_costs_the_same_after_a_long_history(void **state) {
    sv_store *store = open_quick(*state);
    assert_ok(sv_retention_set(store, RULES(.keep_last = 2, .keep_every = 10)));
    calls_of_saves(store, 1, 10);
    uint64_t early = calls_of_saves(store, 11, 20);
    calls_of_saves(store, 21, 290);
    assert_in_range(calls_of_saves(store, 291, 300), 0, early + early / 20);
    collect(store, RULES(.keep_last = 2));
    assert_ok(sv_store_close(store));
    /* A new process reads what is kept, not the log. */
    store = open_quick(*state);
    faults_arm(&layer, (fault){.calls = CALL_OPEN, .path = "/log/"});
    assert_ok(model_save(store, NULL, 301));
    assert_in_range(layer.call_count, 1, 50);
    close_verified(store);
}

static sv_status save_on_ranks(const sv_group *group, void *location) {
    sv_store *store;
    sv_status status = open_store(location, group, NULL, &store);
    if (status == SV_OK)
        status = sv_retention_set(store, RULES(.keep_last = 1));
    for (int64_t step = 1, loaded; step <= 4 && status == SV_OK; step++) {
        status = model_save(store, group, step);
        if (status == SV_OK)
            status = model_load(store, group, NULL, &loaded);
    }
    (void)sv_store_close(store);
    return status;
}

static void several_ranks_save_under_retention(void **state) {
    assert_ranks(3, save_on_ranks, *state, SV_OK, NULL);
    sv_store *store = open_quick(*state);
    assert_string_equal(steps_of(store, true), "4");
    assert_int_equal(count_files(*state, ".pack"), 3);
    close_verified(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(nothing_is_removed_unless_asked_for),
        scratch_test(rules_add_up),
        scratch_test(the_best_are_finite),
        scratch_test(a_lower_step_saved_later_survives),
        scratch_test(abandoned_checkpoints_take_no_place_from_the_line),
        scratch_test(the_newest_healthy_checkpoint_stays),
        scratch_test(the_newest_checkpoint_not_known_to_be_damaged_stays),
        scratch_test(an_open_checkpoint_stays),
        scratch_test(a_read_only_store_is_read_without_a_pin),
        scratch_test(a_load_makes_no_sync),
        scratch_test(unreadable_metadata_stops_collection),
        scratch_test(leftovers_go_after_the_grace_period_and_strangers_never),
        scratch_test(a_slow_writer_that_shows_signs_of_life_loses_nothing),
        scratch_test(mostly_dead_packs_are_compacted_again_and_again),
        scratch_test(a_damaged_pack_is_not_compacted),
        scratch_test(keep_last_1_killed_at_any_point_leaves_a_checkpoint),
        scratch_test(a_save_costs_the_same_after_a_long_history),
        scratch_test(several_ranks_save_under_retention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
