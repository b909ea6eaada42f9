/* What verify's cheaper modes and audit find. Signatures are tested against openssl, in cli/. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "store/log.h"
#include "support/mending.h"
#include "support/ranks.h"

static char path[256], found[4096];
static sv_audit_result audited;

static void note_finding(void *context, const sv_audit_finding *finding) {
    (void)context;
    size_t used = strlen(found);
    (void)snprintf(found + used, sizeof found - used, "%s %s %d %s;",
                   finding->is_problem ? "PROBLEM" : "note", finding->kind, (int)finding->step,
                   finding->name ? finding->name : "-");
}

static sv_status audit(sv_store *store, sv_audit_options options) {
    found[0] = '\0';
    options.on_finding = note_finding;
    return sv_audit(store, &options, &audited);
}

static void cheaper_modes_read_what_they_say(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 4, path);
    static file_list packs;
    sv_verify_result result;
    list_files(path, ".pack", &packs);
    flip_bit(packs.paths[0], 5000, 0);
    uint64_t before = sv_store_counters(store).read_bytes;
    assert_ok(sv_verify(store, &(sv_verify_options){.metadata_only = true}, &result));
    assert_int_equal(sv_store_counters(store).read_bytes, before);
    int caught = 0;
    for (int i = 0; i < 100; i++) {
        caught += sv_verify(store, &(sv_verify_options){.sample = 0.25}, &result) != SV_OK;
        assert_true(result.chunk_count == 12 && result.read_chunk_count == 3);
    }
    assert_in_range(caught, 1, 60);
    assert_int_equal(truncate(packs.paths[1], 5000) | unlink(packs.paths[2]), 0);
    assert_fails(sv_verify(store, &(sv_verify_options){.metadata_only = true}, &result),
                 SV_ERR_CORRUPT, "2 of 4 checkpoints");
    assert_fails(sv_verify(store, &(sv_verify_options){.sample = 5}, &result), SV_ERR_INVALID,
                 "at most 1");
    assert_ok(sv_store_close(store));
}

/* As somebody would who knows the format: with a hash that fits. */
static void edit_entry(sv_store *store, uint64_t sequence, int size_change) {
    sv_entry entry;
    assert_ok(sv_log_read(store, sequence, NULL, &entry));
    entry.checkpoint.logical_bytes += (uint64_t)size_change;
    assert_ok(sv_log_write(store, &entry, SV_PUT_REPLACE));
    sv_entry_free(&entry);
}

static void swap_entries(uint64_t a, uint64_t b) {
    for (int twin = 0; twin < 2; twin++) {
        char first[512];
        (void)snprintf(first, sizeof first, "%s", entry_path(path, a, twin));
        assert_int_equal(
            renameat2(AT_FDCWD, first, AT_FDCWD, entry_path(path, b, twin), RENAME_EXCHANGE), 0);
    }
}

static void tampering_with_the_log_is_found(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 4, path);
    assert_ok(audit(store, (sv_audit_options){0}));
    char head[SV_ID_TEXT_SIZE];
    memcpy(head, audited.verify.head, sizeof head);
    assert_ok(model_save(store, NULL, 5));
    assert_ok(audit(store, (sv_audit_options){.expect_head = head}));
    assert_string_equal(found, "note chain 0 -;");
    assert_fails(audit(store, (sv_audit_options){.expect_head = "abc"}), SV_ERR_INVALID,
                 "16 to 64");

    edit_entry(store, 2, 1);
    assert_fails(audit(store, (sv_audit_options){.verify.ref = "latest"}), SV_ERR_CORRUPT,
                 "1 place");
    edit_entry(store, 2, -1);
    edit_entry(store, 5, 1);
    assert_fails(audit(store, (sv_audit_options){0}), SV_ERR_CORRUPT, "1 problem");
    assert_string_equal(found, "PROBLEM summary 5 -;");
    edit_entry(store, 5, -1);
    swap_entries(2, 3);
    assert_fails(audit(store, (sv_audit_options){0}), SV_ERR_CORRUPT, "4 places");
    swap_entries(2, 3);

    remove_entry(path, 5);
    remove_entry(path, 4);
    assert_ok(audit(store, (sv_audit_options){0}));
    assert_fails(audit(store, (sv_audit_options){.expect_head = head}), SV_ERR_CORRUPT,
                 "1 problem");
    remove_entry(path, 2);
    assert_fails(audit(store, (sv_audit_options){0}), SV_ERR_CORRUPT, "2 places; 0 of 2");
    assert_ok(sv_store_close(store));
}

static void a_repair_keeps_the_twin_that_was_not_edited(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 2, path);
    char aside[300];
    (void)snprintf(aside, sizeof aside, "%s/aside", (char *)*folder);
    assert_int_equal(rename(entry_path(path, 1, true), aside), 0);
    edit_entry(store, 1, 1);
    assert_int_equal(rename(aside, entry_path(path, 1, true)), 0);
    assert_fails(audit(store, (sv_audit_options){0}), SV_ERR_CORRUPT, "damaged");
    assert_ok(sv_repair(store, NULL, &(sv_repair_result){0}));
    assert_ok(audit(store, (sv_audit_options){0}));
    assert_ok(sv_store_close(store));
}

enum { COUNT = 3000 };

typedef struct adam {
    uint16_t weight[COUNT];
    float master[COUNT], moment[COUNT], mask[COUNT];
} adam;

/* Its weights are rounded towards zero, which is not to nearest and yet right. */
static adam adam_at(uint64_t seed) {
    adam a = {0};
    for (size_t i = 0; i < COUNT; i++) {
        a.master[i] = random_normal(&seed);
        a.moment[i] = random_normal(&seed);
        memcpy(&a.weight[i], (const char *)&a.master[i] + 2, 2);
    }
    return a;
}

static sv_status save_adam(sv_store *store, int64_t step, adam *a) {
    const uint64_t shape[] = {COUNT};
    const sv_shard shards[] = {
        {.tensor = {"w", SV_BF16, 1, shape, .role = SV_ROLE_WEIGHT}, .data = a->weight},
        {.tensor = {"master", SV_F32, 1, shape, SV_ROLE_MASTER, .parameter = "w"},
         .data = a->master},
        {.tensor = {"m", SV_F32, 1, shape, SV_ROLE_MOMENT1, .parameter = "w"}, .data = a->moment},
        {.tensor = {"mask", SV_F32, 1, shape, .role = SV_ROLE_BUFFER}, .data = a->mask}};
    sv_state *state;
    sv_status status = sv_state_new(&state);
    if (status == SV_OK)
        status = sv_state_add(state, shards, 4);
    if (status == SV_OK)
        status = sv_save(store, step, state, NULL);
    sv_state_free(state);
    return status;
}

static void assert_finds(sv_store *store, int64_t step, adam *a, const char *expected) {
    assert_ok(save_adam(store, step, a));
    assert_fails(audit(store, (sv_audit_options){.verify.ref = "latest"}),
                 strstr(expected, "PROBLEM") ? SV_ERR_CORRUPT : SV_OK, NULL);
    assert_string_equal(found, expected);
    assert_int_equal(audited.compared_count, 1);
}

static void sick_numbers_are_found_and_sound_ones_are_not(void **folder) {
    sv_store *store = store_with_steps(*folder, "s", (sv_parity){0}, 0, path);
    adam first = adam_at(1), a = first;
    assert_finds(store, 1, &a, "");
    assert_finds(store, 2, &a, "");
    a = adam_at(3);
    memcpy(a.moment, first.moment, sizeof a.moment);
    assert_finds(store, 3, &a, "PROBLEM moment 3 m;");
    a = adam_at(4);
    a.weight[COUNT - 1] += 3;
    assert_finds(store, 4, &a, "PROBLEM master 4 w;");
    a = adam_at(5);
    a.mask[0] = -INFINITY;
    assert_finds(store, 5, &a, "note nonfinite 5 mask;");
    a = adam_at(6);
    a.moment[7] = NAN;
    assert_finds(store, 6, &a, "PROBLEM nonfinite 6 m;");
    assert_fails(audit(store, (sv_audit_options){0}), SV_ERR_CORRUPT, "3 problems");
    assert_ok(sv_rewind(store, &(sv_rewind_options){.ref = "2"}, NULL));
    assert_ok(audit(store, (sv_audit_options){0}));
    assert_int_equal(audited.note_count, 4);
    assert_ok(sv_store_close(store));
}

static sv_status save_drifted(const sv_group *group, void *location) {
    adam a = adam_at(1);
    a.moment[5] += (float)group->rank;
    sv_store *store;
    sv_status status = open_store(location, group, NULL, &store);
    if (status == SV_OK)
        status = save_adam(store, 1, &a);
    (void)sv_store_close(store);
    return status;
}

static void replicas_that_drifted_are_found(void **folder) {
    assert_ranks(2, save_drifted, *folder, SV_OK, NULL);
    sv_store *store;
    assert_ok(open_store(*folder, NULL, NULL, &store));
    assert_fails(audit(store, (sv_audit_options){.verify.metadata_only = true}), SV_ERR_CORRUPT,
                 NULL);
    assert_string_equal(found, "PROBLEM drift 1 m;");
    assert_ok(sv_store_close(store));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(cheaper_modes_read_what_they_say),
        scratch_test(tampering_with_the_log_is_found),
        scratch_test(a_repair_keeps_the_twin_that_was_not_edited),
        scratch_test(sick_numbers_are_found_and_sound_ones_are_not),
        scratch_test(replicas_that_drifted_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
