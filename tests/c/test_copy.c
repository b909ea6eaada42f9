/* Copying between stores. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "support/faults.h"
#include "support/layers.h"
#include "support/stores.h"

static faults layer;
static file_list files;

static sv_store *open_in(const char *folder, const char *name, int64_t first, int64_t last) {
    sv_store *store = open_unsynced(path_in(folder, name), &layer, NULL);
    for (int64_t step = first; step <= last; step++)
        assert_ok(layers_save(store, step));
    return store;
}

static sv_copy_result copy(sv_store *from, sv_store *to, const char *ref) {
    sv_copy_result result;
    assert_ok(sv_copy(from, to, &(sv_copy_options){.ref = ref}, &result));
    return result;
}

static void keep_last(sv_store *store, uint64_t count) {
    assert_ok(sv_gc(store, &(sv_gc_options){.rules = &(sv_retention){.keep_last = count}}, NULL));
}

static void close_verified(sv_store *from, sv_store *to) {
    sv_verify_result result;
    assert_ok(sv_verify(to, NULL, &result));
    assert_ok(layers_load(to, NULL, NULL));
    assert_ok(sv_store_close(from));
    assert_ok(sv_store_close(to));
}

static void assert_same_checkpoint(sv_store *a, sv_store *b, const char *ref) {
    sv_checkpoint *one, *other;
    assert_ok(sv_checkpoint_open(a, ref, &one));
    assert_ok(sv_checkpoint_open(b, ref, &other));
    const sv_summary *x = sv_checkpoint_summary(one), *y = sv_checkpoint_summary(other);
    assert_string_equal(x->id, y->id);
    assert_string_equal(x->parent, y->parent);
    assert_int_equal(x->time_ms, y->time_ms);
    sv_checkpoint_free(one);
    sv_checkpoint_free(other);
}

static void ids_branches_tags_and_directives_travel(void **state) {
    sv_store *from = open_in(*state, "from", 1, 4), *to = open_in(*state, "to", 1, 0);
    assert_ok(sv_tag(from, &(sv_tag_options){.name = "spike"}, NULL));
    sv_amendment amendment = {
        .skip_steps = &(sv_interval){3, 4}, .skip_count = 1, .has_seed = true, .seed = 7};
    assert_ok(sv_rewind(from, &(sv_rewind_options){.ref = "2", .amendment = amendment}, NULL));
    for (int round = 0; round < 2; round++) {
        assert_true(copy(from, to, NULL).is_latest);
        sv_directives *here, *there;
        assert_ok(sv_directives_read(from, &here));
        assert_ok(sv_directives_read(to, &there));
        assert_int_equal(sv_directives_batch(there, 6), 8);
        assert_int_equal(there->reseed, here->reseed);
        assert_int_equal(there->reseed, round == 0);
        sv_directives_free(here);
        sv_directives_free(there);
        assert_same_checkpoint(from, to, "latest");
        assert_ok(layers_load(from, "latest", NULL));
        assert_ok(layers_save(from, 5));
    }
    assert_string_equal(steps_of(to, false), "5 2 1");
    assert_string_equal(steps_of(to, true), "5 4 3 2 1");
    assert_same_checkpoint(from, to, "spike");
    close_verified(from, to);
}

static void only_missing_chunks_move(void **state) {
    sv_store *from = open_in(*state, "from", 0, 3), *to = open_in(*state, "to", 1, 0);
    sv_copy_result planned;
    assert_ok(sv_copy(from, to, &(sv_copy_options){.dry_run = true}, &planned));
    list_files(*state, ".moved", &files);
    assert_int_equal(files.count, 0);
    assert_int_equal(copy(from, to, "2").chunk_count, LAYER_COUNT + 1);
    assert_int_equal(copy(from, to, "3").chunk_count, 7);
    sv_copy_result older = copy(from, to, "0");
    assert_int_equal(older.chunk_count, 7);
    assert_false(older.is_latest);
    assert_int_equal(copy(from, to, NULL).chunk_count, 7);
    assert_int_equal(planned.chunk_count, LAYER_COUNT + 1 + 3 * 7);
    list_files(path_in(*state, "to"), "", &files);
    size_t before = files.count;
    assert_int_equal(copy(from, to, NULL).present_count, 4);
    list_files(path_in(*state, "to"), "", &files);
    assert_int_equal(files.count, before);
    assert_same_checkpoint(from, to, "latest");
    close_verified(from, to);
}

static void an_archive_outlives_retention_and_gives_back(void **state) {
    sv_store *run = open_in(*state, "run", 0, 0), *archive = open_in(*state, "archive", 1, 0);
    assert_ok(sv_retention_set(run, &(sv_retention){.keep_last = 1}));
    for (int64_t step = 1; step <= 8; step++) {
        if (step % 2)
            assert_true(copy(run, archive, NULL).is_latest);
        assert_ok(layers_save(run, step));
    }
    assert_string_equal(steps_of(archive, false), "6 4 2 0");
    assert_false(copy(archive, run, "0").is_latest);
    assert_string_equal(steps_of(run, true), "0 8");
    sv_verify_result result;
    assert_ok(sv_verify(run, NULL, &result));
    keep_last(archive, 1);
    close_verified(run, archive);
}

static void damage_is_not_copied(void **state) {
    sv_store *from = open_in(*state, "from", 0, 0), *to = open_in(*state, "to", 1, 0);
    list_files(*state, ".pack", &files);
    flip_bit(files.paths[0], 100000, 3);
    assert_fails(sv_copy(from, to, &(sv_copy_options){.ref = "0"}, NULL), SV_ERR_CORRUPT,
                 "step 0: hash mismatch");
    assert_ok(layers_save(from, 1));
    assert_fails(sv_copy(from, to, NULL, NULL), SV_ERR_CORRUPT, "1 damaged");
    assert_string_equal(steps_of(to, true), "1");
    close_verified(from, to);
}

static void a_copy_killed_at_any_point_goes_on(void **state) {
    sv_store *from;
    assert_ok(open_store(path_in(*state, "from"), NULL, NULL, &from));
    assert_ok(layers_save(from, 0));
    assert_ok(layers_save(from, 1));
    uint64_t fewest_chunks = UINT64_MAX;
    bool killed = true;
    for (unsigned nth = 1; killed; nth++) {
        char name[32];
        (void)snprintf(name, sizeof name, "to%u", nth);
        sv_store *to = open_in(*state, name, 1, 0);
        faults_arm(&layer,
                   (fault){CALL_CREATE | CALL_PWRITE | CALL_LINK | CALL_RENAME | CALL_UNLINK,
                           .nth = nth, .repeats = FOREVER, .number = EIO});
        (void)sv_copy(from, to, NULL, NULL);
        killed = layer.failed_count > 0;
        assert_ok(sv_store_close(to));
        to = open_in(*state, name, 1, 0);
        uint64_t chunks = copy(from, to, NULL).chunk_count;
        assert_true(chunks <= fewest_chunks);
        fewest_chunks = chunks;
        assert_string_equal(steps_of(to, true), "1 0");
        age_files(path_in(*state, name), 86400);
        keep_last(to, 2);
        list_files(path_in(*state, name), ".pack", &files);
        assert_int_equal(files.count, 2);
        close_verified(NULL, to);
    }
    assert_int_equal(fewest_chunks, 0);
    assert_ok(sv_store_close(from));
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(ids_branches_tags_and_directives_travel),
                                       scratch_test(only_missing_chunks_move),
                                       scratch_test(an_archive_outlives_retention_and_gives_back),
                                       scratch_test(damage_is_not_copied),
                                       scratch_test(a_copy_killed_at_any_point_goes_on)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
