/* Damaged files and failing storage: what verify, load, resume and the next save make of them. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/faults.h"
#include "support/stores.h"

static file_list files;

/* Makes steps 1 to `count`, and gives the pack of the last. */
static void make_store(const char *folder, int64_t count, char *last_pack) {
    sv_store *store;
    static file_list before;
    assert_ok(sv_store_open(folder, NULL, &store));
    for (int64_t step = 1; step <= count; step++) {
        list_files(folder, ".pack", &before);
        assert_ok(model_save(store, NULL, step));
    }
    assert_ok(sv_store_close(store));
    list_files(folder, ".pack", &files);
    size_t i = 0;
    while (i < before.count && strcmp(before.paths[i], files.paths[i]) == 0)
        i++;
    if (last_pack)
        memcpy(last_pack, files.paths[i], sizeof files.paths[i]);
}

static void assert_resumes(sv_store *store, int64_t expected) {
    int64_t step;
    assert_ok(model_load(store, NULL, NULL, &step));
    assert_int_equal(step, expected);
}

/* Damage to metadata costs nothing, since it has a twin. */
static void assert_caught(sv_store *store, const char *path) {
    sv_verify_result result;
    int64_t step;
    bool is_pack = strstr(path, ".pack");
    assert_fails(sv_verify(store, NULL, &result), SV_ERR_CORRUPT, "damaged");
    assert_int_equal(result.damaged_checkpoint_count, is_pack);
    assert_fails(model_load(store, NULL, "latest", &step), is_pack ? SV_ERR_CORRUPT : SV_OK,
                 is_pack ? strstr(path, "packs/") : NULL);
}

static void any_flipped_or_missing_byte_is_caught(void **folder) {
    make_store(*folder, 1, NULL);
    list_files(*folder, "", &files);
    assert_int_equal(files.count, 9);
    sv_store *store;
    sv_verify_result result;
    uint64_t seed = 1;
    assert_ok(open_store(*folder, NULL, NULL, &store));
    for (size_t i = 0; i < files.count; i++) {
        const char *path = files.paths[i];
        uint64_t size = file_size(path);
        for (uint64_t at = 0; at < size; at += at < 400 || size - at < 400 ? 1 : 199) {
            unsigned bit = (unsigned)random_below(&seed, 8);
            flip_bit(path, at, bit);
            assert_caught(store, path);
            flip_bit(path, at, bit);
        }
        assert_ok(sv_verify(store, NULL, &result));

        char aside[300];
        (void)snprintf(aside, sizeof aside, "%s/.aside", (char *)*folder);
        assert_int_equal(rename(path, aside), 0);
        /* A crash can leave the last entry without its twin, so that is no damage. */
        if (!strstr(path, "000000000001.copy"))
            assert_caught(store, path);
        FILE *from = fopen(aside, "rbe");
        FILE *to = fopen(path, "wbe");
        for (uint64_t at = 0; at + 1 < size; at++)
            (void)fputc(fgetc(from), to);
        assert_int_equal(fclose(from) | fclose(to), 0);
        assert_caught(store, path);
        assert_int_equal(rename(aside, path), 0);
    }
    assert_ok(sv_store_close(store));
}

static void describe_damage(void *text, const sv_damage *damage) {
    (void)snprintf(text, 512, "step %d %s %s %s", (int)damage->step, damage->tensor, damage->region,
                   damage->cause);
}

static void resume_passes_over_damage_loudly(void **folder) {
    char pack[256];
    make_store(*folder, 3, pack);
    flip_bit(pack, 5000, 0);
    static warnings heard;
    sv_store *store;
    assert_ok(open_store(*folder, NULL, &heard, &store));
    char text[512];
    sv_verify_result result;
    assert_fails(sv_verify(store,
                           &(sv_verify_options){.on_damage = describe_damage, .context = text},
                           &result),
                 SV_ERR_CORRUPT, "1 of 3 checkpoints");
    assert_non_null(strstr(text, "step 3 weight [0:96, 0:256] "));
    assert_int_equal(result.newest_intact_step, 2);
    assert_ok(sv_verify(store, &(sv_verify_options){.ref = "2"}, &result));

    assert_resumes(store, 2);
    assert_non_null(strstr(heard.text, "step 3: tensor \"weight\""));
    assert_non_null(strstr(heard.text, "resumed from step 2"));
    /* The next save follows the checkpoint that training really went on from. */
    int64_t step;
    assert_ok(model_save(store, NULL, 3));
    assert_resumes(store, 3);
    assert_ok(model_load(store, NULL, "latest~1", &step));
    assert_int_equal(step, 2);
    assert_ok(sv_store_close(store));
}

static void assert_cannot_resume(const char *folder, sv_status status, const char *words) {
    sv_store *store;
    int64_t step;
    sv_status got = open_store(folder, NULL, NULL, &store);
    assert_fails(got == SV_OK ? model_load(store, NULL, NULL, &step) : got, status, words);
    assert_ok(sv_store_close(store));
}

static void remove_files(const char *folder, const char *suffix) {
    list_files(folder, suffix, &files);
    assert_true(files.count > 0);
    for (size_t i = 0; i < files.count; i++)
        assert_int_equal(unlink(files.paths[i]), 0);
}

static void a_ruined_store_is_never_a_fresh_start(void **folder) {
    make_store(*folder, 2, NULL);
    remove_files(*folder, ".pack");
    assert_cannot_resume(*folder, SV_ERR_CORRUPT, "every checkpoint of");
    remove_files(*folder, ".root*");
    assert_cannot_resume(*folder, SV_ERR_CORRUPT, ".root is missing");
    list_files(*folder, "000000000002*", &files);
    for (size_t i = 0; i < files.count; i++)
        assert_int_equal(truncate(files.paths[i], 0), 0);
    assert_cannot_resume(*folder, SV_ERR_CORRUPT, "`latest` is unknown");
    remove_files(*folder, "00000000000*");
    assert_cannot_resume(*folder, SV_ERR_CORRUPT, "its log is missing");
}

static void a_log_that_lost_its_commits_is_no_fresh_start(void **folder) {
    static warnings heard;
    sv_store *store;
    make_store(*folder, 1, NULL);
    remove_files(*folder, "000000000001*");
    /* A crash just before the first commit leaves the same files. */
    assert_ok(open_store(*folder, NULL, &heard, &store));
    assert_resumes(store, -1);
    assert_non_null(strstr(heard.text, "never committed"));
    assert_ok(sv_store_close(store));

    make_store(*folder, 2, NULL);
    remove_files(*folder, "000000000001*");
    remove_files(*folder, "000000000002*");
    assert_cannot_resume(*folder, SV_ERR_CORRUPT, "has lost entries");
    sv_verify_result result;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_fails(sv_verify(store, NULL, &result), SV_ERR_CORRUPT, "damaged");
    assert_fails(sv_gc(store, &(sv_gc_options){.grace_ms = -1}, NULL), SV_ERR_CORRUPT,
                 "has lost entries");
    assert_ok(sv_store_close(store));
}

static void a_link_to_nowhere_is_no_fresh_start(void **folder) {
    char link[256], below[256];
    (void)snprintf(link, sizeof link, "%s/runs", (char *)*folder);
    (void)snprintf(below, sizeof below, "%s/runs/gpt", (char *)*folder);
    assert_int_equal(symlink("unmounted/runs", link), 0);
    assert_cannot_resume(link, SV_ERR_NOT_FOUND, "runs is a link to something that is missing");
    assert_cannot_resume(below, SV_ERR_NOT_FOUND, "runs is a link to something that is missing");
}

static void a_newer_format_is_refused(void **folder) {
    make_store(*folder, 1, NULL);
    list_files(*folder, "000000000001*", &files);
    for (size_t i = 0; i < files.count; i++)
        flip_bit(files.paths[i], strlen("{\"format\":"), 1);
    assert_cannot_resume(*folder, SV_ERR_VERSION, "format version 3");
}

static void a_read_error_is_no_reason_to_go_back(void **folder) {
    char pack[256];
    make_store(*folder, 2, pack);
    static faults layer;
    faults_install(&layer);
    faults_arm(
        &layer,
        (fault){.calls = CALL_PREAD, .path = strstr(pack, "packs/"), .nth = 1, .number = EIO});
    sv_store *store;
    int64_t step;
    assert_ok(sv_store_open(*folder, NULL, &store));
    assert_fails(model_load(store, NULL, NULL, &step), SV_ERR_IO, "Input/output error");
    assert_resumes(store, 2);
    assert_ok(sv_store_close(store));
    faults_remove();
}

static void a_save_never_builds_on_a_damaged_chunk(void **folder) {
    for (int kind = 0; kind < 3; kind++) {
        char pack[256];
        char path[128];
        (void)snprintf(path, sizeof path, "%s/%d", (char *)*folder, kind);
        make_store(path, 1, pack);
        if (kind == 0)
            flip_bit(pack, 5000, 0);
        else
            assert_int_equal(kind == 1 ? truncate(pack, 5000) : unlink(pack), 0);
        sv_store *store;
        sv_verify_result result;
        assert_ok(open_store(path, NULL, NULL, &store));
        assert_ok(model_save(store, NULL, 1));
        assert_ok(sv_verify(store, &(sv_verify_options){.ref = "latest"}, &result));
        assert_ok(sv_store_close(store));
    }
}

/* A failed save would leave the same parent, and so fail every later one too. */
static void a_parent_that_cannot_be_read_does_not_stop_saves(void **folder) {
    static const fault troubles[] = {{CALL_PREAD, ".pack", 1, FOREVER, EIO, false},
                                     {CALL_PREAD, ".part", 1, FOREVER, EIO, false},
                                     {CALL_OPEN, "/damaged", 1, FOREVER, EACCES, false}};
    static faults layer = {.skip_fsync = true};
    static warnings heard;
    make_store(*folder, 1, NULL);
    faults_install(&layer);
    sv_store *store;
    assert_ok(open_store(*folder, NULL, &heard, &store));
    for (size_t i = 0; i < 3; i++) {
        faults_arm(&layer, troubles[i]);
        uint64_t before = sv_store_counters(store).written_bytes;
        assert_ok(model_save(store, NULL, 1));
        assert_true(sv_store_counters(store).written_bytes > before + sizeof(model) / 2);
        assert_in_range(layer.failed_count, 1, 2);
        faults_arm(&layer, (fault){0});
        assert_resumes(store, 1);
    }
    assert_non_null(strstr(heard.text, "Input/output error"));
    assert_ok(sv_store_close(store));
    faults_remove();
}

static void a_full_disk_fails_the_save_and_leaves_nothing(void **folder) {
    make_store(*folder, 1, NULL);
    static faults layer = {.skip_fsync = true};
    faults_install(&layer);
    sv_store *store;
    assert_ok(sv_store_open(*folder, NULL, &store));
    static const char *const places[] = {".pack", ".part", ".root", ".root.copy"};
    for (size_t i = 0; i < 8; i++) {
        faults_arm(&layer, (fault){.calls = i % 2 ? CALL_FSYNC : CALL_PWRITE,
                                   .path = places[i / 2],
                                   .nth = 1,
                                   .number = ENOSPC});
        assert_fails(model_save(store, NULL, 2), SV_ERR_NO_SPACE, "No space left");
        list_files(*folder, "", &files);
        assert_int_equal(files.count, 9);
        assert_resumes(store, 1);
    }
    assert_ok(model_save(store, NULL, 2));
    assert_resumes(store, 2);
    assert_ok(sv_store_close(store));
    assert_int_equal(layer.open_count, 0);
    faults_remove();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_flipped_or_missing_byte_is_caught),
        scratch_test(resume_passes_over_damage_loudly),
        scratch_test(a_ruined_store_is_never_a_fresh_start),
        scratch_test(a_log_that_lost_its_commits_is_no_fresh_start),
        scratch_test(a_link_to_nowhere_is_no_fresh_start),
        scratch_test(a_newer_format_is_refused),
        scratch_test(a_read_error_is_no_reason_to_go_back),
        scratch_test(a_save_never_builds_on_a_damaged_chunk),
        scratch_test(a_parent_that_cannot_be_read_does_not_stop_saves),
        scratch_test(a_full_disk_fails_the_save_and_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
