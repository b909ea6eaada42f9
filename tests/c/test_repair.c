/* Mending a store, also when the repair itself is cut short. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/faults.h"
#include "support/mending.h"

static file_list files;
static faults layer = {.skip_fsync = true};
static sv_verify_result verified;
static sv_repair_result repaired;
static char path[256], other_path[256];

static int setup(void **folder) {
    faults_arm(&layer, (fault){0});
    faults_install(&layer);
    return scratch_setup(folder);
}

static int teardown(void **folder) {
    faults_remove();
    return scratch_teardown(folder);
}

static size_t count_marks(void) {
    list_files(path, "", &files);
    size_t count = 0;
    for (size_t i = 0; i < files.count; i++)
        count += strstr(files.paths[i], "/damaged/") != NULL;
    return count;
}

static void assert_mends(sv_store *store, sv_store *from) {
    assert_fails(sv_verify(store, NULL, &verified), SV_ERR_CORRUPT, "damaged");
    assert_ok(sv_repair(store, &(sv_repair_options){.from = from, .dry_run = true}, &repaired));
    assert_fails(sv_verify(store, NULL, &verified), SV_ERR_CORRUPT, "damaged");
    assert_ok(sv_repair(store, &(sv_repair_options){.from = from}, &repaired));
    assert_true(repaired.mended_count > 0);
    assert_ok(sv_verify(store, NULL, &verified));
    assert_int_equal(count_marks(), 0);
    assert_ok(sv_repair(store, NULL, &repaired));
    assert_int_equal(repaired.mended_count, 0);
}

static void any_one_metadata_file_costs_nothing_and_is_mended(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){2, 1}, 2, path);
    list_files(path, ".pack", &files);
    assert_int_equal(unlink(files.paths[0]), 0);
    assert_mends(store, NULL);
    static file_list all;
    list_files(path, "", &all);
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        for (int gone = 0; gone < 2 && !strstr(all.paths[i], ".pack"); gone++, count++) {
            /* A crash can leave the last entry or a map without its twin, so that is no damage. */
            if (gone && !strstr(all.paths[i], ".moved.copy") &&
                strcmp(all.paths[i], entry_path(path, 3, true)) != 0)
                assert_int_equal(unlink(all.paths[i]), 0);
            else
                flip_bit(all.paths[i], file_size(all.paths[i]) / 2, 2);
            assert_loads(store, NULL, 2);
            assert_loads(store, "latest~1", 1);
            assert_mends(store, NULL);
        }
    }
    /* Four entries, two roots, two parts, two lists of stripes and a map. */
    assert_int_equal(count, 11 * 2 * 2);
    assert_ok(sv_store_close(store));
}

static void chunks_come_from_any_store_that_has_them(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 3, path);
    sv_store *other = store_with_steps(*folder, "other", (sv_parity){0}, 2, other_path);
    list_files(path, ".pack", &files);
    flip_bit(files.paths[0], 5000, 0);
    assert_int_equal(truncate(files.paths[1], 5000) | unlink(files.paths[2]), 0);
    assert_fails(sv_repair(store, NULL, &repaired), SV_ERR_CORRUPT, "3 of 3 checkpoints");
    assert_int_equal(repaired.mended_count, 0);
    assert_fails(sv_repair(store, &(sv_repair_options){.from = other}, &repaired), SV_ERR_CORRUPT,
                 "1 of 3 checkpoints");
    assert_int_equal(repaired.verify.newest_intact_step, 2);
    assert_int_equal(count_marks(), 1);
    assert_loads(store, "1", 1);
    /* This save writes the lost chunks anew, and so mends the earlier checkpoint. */
    assert_ok(model_save(store, NULL, 3));
    assert_mends(store, NULL);
    assert_loads(store, "latest~1", 3);
    assert_ok(sv_store_close(other));
    assert_ok(sv_store_close(store));
}

static void lost_manifests_come_from_a_copy(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 2, path);
    sv_store *other = store_with_steps(*folder, "other", (sv_parity){3, 1}, 0, other_path);
    assert_ok(sv_copy(store, other, NULL, NULL));
    list_files(path, "", &files);
    for (size_t i = 0; i < files.count; i++)
        assert_true(strstr(files.paths[i], "/log/") || unlink(files.paths[i]) == 0);
    list_files(other_path, ".1.pack", &files);
    assert_int_equal(unlink(files.paths[0]), 0);
    assert_mends(store, other);
    assert_loads(store, "1", 1);
    assert_ok(sv_store_close(other));
    assert_ok(sv_store_close(store));
}

static void a_bad_sector_is_reported_and_mended(void **folder) {
    sv_store *other = store_with_steps(*folder, "other", (sv_parity){0}, 2, other_path);
    for (uint32_t spare = 0; spare < 2; spare++) {
        sv_store *store =
            store_with_steps(*folder, spare ? "a" : "b", (sv_parity){4 * spare, spare}, 2, path);
        static char name[256];
        list_files(path, ".pack", &files);
        (void)snprintf(name, sizeof name, "%s", strstr(files.paths[0], "packs/"));
        fault bad = {.calls = CALL_PREAD, .path = name, .nth = 1, .number = EIO};
        faults_arm(&layer, bad);
        assert_ok(sv_verify(store, NULL, &verified));
        bad.repeats = FOREVER;
        faults_arm(&layer, bad);
        assert_fails(sv_verify(store, NULL, &verified), SV_ERR_CORRUPT,
                     spare ? "0 of 2" : "1 of 2");
        assert_mends(store, spare ? NULL : other);
        assert_loads(store, "1", 1);
        assert_loads(store, "2", 2);
        /* A storage that refuses every read has not damaged anything. */
        faults_arm(&layer, (fault){CALL_PREAD, ".pack", 1, FOREVER, EACCES, false});
        assert_fails(sv_verify(store, NULL, &verified), SV_ERR_IO, "Permission denied");
        faults_arm(&layer, (fault){0});
        assert_ok(sv_store_close(store));
    }
    assert_ok(sv_store_close(other));
}

static void a_lost_last_entry_is_written_off_only_when_asked(void **folder) {
    sv_store *job = store_with_steps(*folder, "s", (sv_parity){0}, 3, path), *store;
    assert_int_equal(truncate(entry_path(path, 3, false), 9), 0);
    assert_int_equal(truncate(entry_path(path, 3, true), 0), 0);
    assert_ok(open_store(path, NULL, NULL, &store));
    assert_fails(sv_repair(store, NULL, &repaired), SV_ERR_CORRUPT, "2 places");
    assert_int_equal(repaired.verify.newest_intact_step, 2);
    sv_repair_options options = {.accept_lost_entries = true, .dry_run = true};
    assert_ok(sv_repair(store, &options, &repaired));
    int64_t step;
    assert_fails(model_load(store, NULL, NULL, &step), SV_ERR_CORRUPT, "`latest` is unknown");
    options.dry_run = false;
    assert_ok(sv_repair(store, &options, &repaired));
    assert_fails(model_save(job, NULL, 4), SV_ERR_FENCED, NULL);
    assert_loads(store, NULL, 2);
    assert_ok(model_save(store, NULL, 3));
    sv_audit_result audited;
    assert_ok(sv_audit(store, NULL, &audited));
    assert_int_equal(audited.note_count, 1);
    assert_ok(sv_store_close(job));
    assert_ok(sv_store_close(store));
}

static void a_repair_may_stop_at_any_change(void **folder) {
    const unsigned changes = CALL_CREATE | CALL_PWRITE | CALL_LINK | CALL_RENAME | CALL_UNLINK;
    uint64_t nth = 1;
    for (bool stopped = true; stopped; nth++) {
        char name[32];
        (void)snprintf(name, sizeof name, "%d", (int)nth);
        sv_store *store = store_with_steps(*folder, name, (sv_parity){2, 1}, 1, path);
        list_files(path, ".0.pack", &files);
        flip_bit(files.paths[0], 100, 0);
        list_files(path, ".root", &files);
        flip_bit(files.paths[0], 30, 0);
        faults_arm(&layer,
                   (fault){.calls = changes, .nth = nth, .repeats = FOREVER, .number = EIO});
        (void)sv_repair(store, NULL, &repaired);
        assert_ok(sv_store_close(store));
        stopped = layer.failed_count > 0;
        faults_arm(&layer, (fault){0});
        assert_ok(open_store(path, NULL, NULL, &store));
        assert_loads(store, NULL, 1);
        /* A collection that takes the first repair for dead spares the second the wait. */
        assert_ok(sv_gc(store, &(sv_gc_options){.grace_ms = -1}, NULL));
        assert_ok(sv_repair(store, NULL, &repaired));
        assert_ok(sv_verify(store, NULL, &verified));
        assert_loads(store, NULL, 1);
        assert_ok(sv_store_close(store));
    }
    assert_true(nth > 20);
}

#define test(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        test(any_one_metadata_file_costs_nothing_and_is_mended),
        test(chunks_come_from_any_store_that_has_them),
        test(lost_manifests_come_from_a_copy),
        test(a_bad_sector_is_reported_and_mended),
        test(a_lost_last_entry_is_written_off_only_when_asked),
        test(a_repair_may_stop_at_any_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
