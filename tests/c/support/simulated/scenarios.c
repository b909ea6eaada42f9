#include "support/simulated/scenarios.h"

#include <fnmatch.h>
#include <string.h>

#include "store/log.h"
#include "support/simulated/disk.h"

static sv_status save_1(sv_store *store) {
    return job_save(store, 1, false);
}

static sv_status save_2(sv_store *store) {
    return job_save(store, 2, false);
}

static sv_status save_2_in_background(sv_store *store) {
    return job_save(store, 2, true);
}

static sv_status save_1_and_2(sv_store *store) {
    SV_TRY(save_1(store));
    return save_2(store);
}

static sv_status tag(sv_store *store) {
    return sv_tag(store, &(sv_tag_options){.name = "best", .replace = true}, NULL);
}

/* The next entry is the last of the log's first folder. */
static sv_status fill_log_folder(sv_store *store) {
    SV_TRY(save_1(store));
    for (uint64_t next = 2; next < SV_LOG_BUCKET_ENTRIES - 1; next++)
        SV_TRY(sv_rewind(
            store, &(sv_rewind_options){.ref = "1", .amendment.lr_scale = (double)next}, NULL));
    return SV_OK;
}

static sv_status rewind_to_1(sv_store *store) {
    sv_rewind_options options = {
        .ref = "1", .amendment = {.skip_steps = &(sv_interval){2, 3}, .skip_count = 1}};
    return sv_rewind(store, &options, NULL);
}

static sv_status save_and_rewind(sv_store *store) {
    SV_TRY(save_1_and_2(store));
    return rewind_to_1(store);
}

static sv_status undo_rewind(sv_store *store) {
    return sv_rewind(store, &(sv_rewind_options){.undo = true}, NULL);
}

static sv_status reset(sv_store *store) {
    return sv_reset(store, &(sv_reset_options){.zero_roles = SV_ROLES_MOMENTS}, NULL);
}

static sv_status save_heavy_and_2(sv_store *store) {
    SV_TRY(job_save(store, JOB_HEAVY_STEP, false));
    return save_2(store);
}

static sv_status keep_last(sv_store *store) {
    return sv_gc(store, &(sv_gc_options){.rules = &(sv_retention){.keep_last = 1}}, NULL);
}

static sv_status save_under_retention(sv_store *store) {
    SV_TRY(sv_retention_set(store, &(sv_retention){.keep_last = 1}));
    return save_1(store);
}

static sv_status save_and_compact(sv_store *store) {
    SV_TRY(save_heavy_and_2(store));
    sv_gc_result result;
    SV_TRY(sv_gc(store, &(sv_gc_options){.rules = &(sv_retention){.keep_last = 1}}, &result));
    return result.compacted_count == 1 ? SV_OK : sv_fail(SV_ERR_MISMATCH, "nothing was compacted");
}

static sv_status save_with_parity(sv_store *store) {
    SV_TRY(sv_parity_set(store, (sv_parity){2, 1}));
    return save_1(store);
}

static sv_status save_heavy_with_parity(sv_store *store) {
    SV_TRY(sv_parity_set(store, (sv_parity){2, 1}));
    return save_heavy_and_2(store);
}

static disk_name *oldest_file(const char *pattern) {
    disk_name *name = disk.names;
    while (!name->cached || fnmatch(pattern, name->text, 0) != 0)
        assert_true(++name < disk.names + disk.name_count);
    return name;
}

static sv_status lose_a_stripe(sv_store *store) {
    SV_TRY(save_with_parity(store));
    oldest_file("*.0.pack")->cached = 0;
    return SV_OK;
}

static sv_status lose_twins(sv_store *store) {
    SV_TRY(save_1(store));
    oldest_file("000000000000")->cached = 0;
    oldest_file("*.root.copy")->cached = 0;
    disk_write(oldest_file("*.part")->cached, "bad", 3, 40);
    return SV_OK;
}

static sv_status repair(sv_store *store) {
    sv_repair_result result;
    return sv_repair(store, NULL, &result);
}

static sv_status with_mirror(sv_store *store, bool repairs) {
    job_text heard = {""};
    sv_store *mirror;
    sv_repair_result result;
    SV_TRY(job_open("/runs/mirror", NULL, &heard, &mirror));
    sv_status status = repairs ? sv_repair(store, &(sv_repair_options){.from = mirror}, &result)
                               : sv_copy(store, mirror, NULL, NULL);
    (void)sv_store_close(mirror);
    return status;
}

static sv_status mirror_and_spoil_1(sv_store *store) {
    SV_TRY(save_1_and_2(store));
    SV_TRY(with_mirror(store, false));
    disk_write(oldest_file("*.pack")->cached, "bad", 3, 40);
    return SV_OK;
}

static sv_status repair_from_mirror(sv_store *store) {
    return with_mirror(store, true);
}

static sv_status load_expecting(sv_store *store, const char *ref, const char *step) {
    job_text found;
    SV_TRY(job_load(store, ref, &found));
    if (strcmp(found.text, step) != 0)
        return sv_fail(SV_ERR_MISMATCH, "loaded step \"%s\", not %s", found.text, step);
    return SV_OK;
}

static sv_status load(sv_store *store) {
    return load_expecting(store, "latest~1", "1");
}

static sv_status resume(sv_store *store) {
    return load_expecting(store, NULL, "2");
}

static sv_status resume_rewound(sv_store *store) {
    return load_expecting(store, NULL, "1");
}

static bool count_move(void *count, const sv_move_record *record) {
    *(int *)count += record->to_step == 1;
    return true;
}

static sv_status list_moves(sv_store *store) {
    int count = 0;
    SV_TRY(sv_moves_visit(store, count_move, &count));
    return count == 1 ? SV_OK : sv_fail(SV_ERR_MISMATCH, "the rewind is not listed");
}

static sv_status verify(sv_store *store) {
    sv_verify_result result;
    SV_TRY(sv_verify(store, NULL, &result));
    return result.checkpoint_count == 2 ? SV_OK : sv_fail(SV_ERR_MISMATCH, "verify skipped one");
}

const scenario scenarios[] = {
    {"first_save", NULL, save_1, .states = {"", "1"}},
    {"deduplicating_save", save_1, save_2, .states = {"1", "2 1"}},
    {"background_save", save_1, save_2_in_background, .states = {"1", "2 1"}},
    {"first_save_of_3_ranks", NULL, save_1, {"", "1"}, .ranks = 3},
    {"save_of_2_ranks", save_1, save_2, {"1", "2 1"}, .ranks = 2},
    {"save_that_fills_a_log_folder", fill_log_folder, save_2, {"1", "2 1"}, .costly = true},
    {"rewind", save_1_and_2, rewind_to_1, .states = {"2 1", "(2) 1"}},
    {"undo", save_and_rewind, undo_rewind, .states = {"(2) 1", "2 1"}},
    {"tag", save_1, tag, {"1", "1 best=1"}, .repeatable = true},
    {"reset", save_1, reset, .states = {"1", "1r 1"}},
    {"gc_with_compaction", save_heavy_and_2, keep_last, {"2 100", "2"}, .repeatable = true},
    {"save_that_keeps_the_last", save_under_retention, save_2, .states = {"1", "2 1", "2"}},
    {"save_with_parity", save_with_parity, save_2, .states = {"1", "2 1"}},
    {"gc_with_parity", save_heavy_with_parity, keep_last, {"2 100", "2"}, .repeatable = true},
    {"repair_of_twins", lose_twins, repair, {"1"}, .repeatable = true, .mends = true},
    {"repair_from_parity", lose_a_stripe, repair, {"1"}, .repeatable = true, .mends = true},
    {"repair_from_a_mirror",
     mirror_and_spoil_1,
     repair_from_mirror,
     {"2 ?", "2 1"},
     .repeatable = true,
     .mends = true},
    {"resume_from_a_compacted_pack", save_and_compact, resume, {"2"}, .only_reads = true},
    {"load", save_1_and_2, load, {"2 1"}, .only_reads = true},
    {"resume", save_1_and_2, resume, {"2 1"}, .only_reads = true},
    {"resume_after_a_rewind", save_and_rewind, resume_rewound, {"(2) 1"}, .only_reads = true},
    {"listing_moves", save_and_rewind, list_moves, {"(2) 1"}, .only_reads = true},
    {"verify", save_1_and_2, verify, {"2 1"}, .only_reads = true},
};
const size_t scenario_count = SV_COUNT_OF(scenarios);
_Static_assert(SV_COUNT_OF(scenarios) <= MOST_SCENARIOS, "raise MOST_SCENARIOS");
