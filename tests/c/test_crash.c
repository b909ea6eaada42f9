/* Cuts the power after every call that changes the simulated disk. See docs/proof.md.
 * Usage: test_crash [PATTERN [FIRST_SEED SEEDS_A_SCENARIO]] */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/places.h"
#include "support/simulated/trial.h"

enum { MOST_MOMENTS = 1024, MOST_SYNCS = 256, SUCCESSOR_STEP = 9, DAY_MS = 24 * 3600 * 1000 };

static uint64_t first_seed, seed_count = TRIAL_IS_SLOW ? 0 : 700, schedule_count;

typedef struct moment {
    disk_image image;
    bool acknowledged;
} moment;

typedef struct noted_sync {
    unsigned node;
    bool of_folder, had_work, adds_names;
} noted_sync;

/* The disk before a process, after each of its changes, and after it. */
typedef struct recording {
    process process;
    moment moments[MOST_MOMENTS];
    size_t count;
    noted_sync syncs[MOST_SYNCS];
    size_t sync_count;
    size_t skipped_sync; /* counted from 1 */
} recording;

static void note_moment(void *context) {
    recording *tape = context;
    if (tape->count < MOST_MOMENTS)
        tape->moments[tape->count++] = (moment){disk_snapshot(), tape->process.acknowledged};
}

/* Marks of damage only spare later saves the finding of it. */
static bool concerns_marks(unsigned node) {
    for (const disk_name *name = disk.names; name < disk.names + disk.name_count; name++) {
        if (strcmp(name->text, "damaged") == 0 &&
            (name->cached == node || (name->folder == node && name->cached != name->synced)))
            return true;
    }
    return false;
}

static bool has_new_names(unsigned folder) {
    for (const disk_name *name = disk.names; name < disk.names + disk.name_count; name++) {
        if (name->folder == folder && name->cached && name->cached != name->synced)
            return true;
    }
    return false;
}

static bool note_sync(void *context, unsigned node) {
    recording *tape = context;
    if (tape->sync_count < MOST_SYNCS)
        tape->syncs[tape->sync_count++] =
            (noted_sync){node, disk.nodes[node].is_folder,
                         disk_is_dirty(node) && !concerns_marks(node), has_new_names(node)};
    return tape->sync_count == tape->skipped_sync;
}

static sv_status record(recording *tape, operation act, uint32_t ranks) {
    tape->process = (process){.act = act, .ranks = ranks};
    tape->count = tape->sync_count = 0;
    note_moment(tape);
    calls =
        (simulated_calls){.after_change = note_moment, .skips_fsync = note_sync, .context = tape};
    sv_status status = process_run(&tape->process);
    calls = (simulated_calls){0};
    note_moment(tape);
    assert_true(tape->count < MOST_MOMENTS && tape->sync_count < MOST_SYNCS);
    return status;
}

static void record_scenario(recording *tape, const scenario *plot) {
    trial_prepare(plot);
    assert_ok(record(tape, plot->act, plot->ranks));
}

static sv_status save_again(sv_store *store) {
    return job_save(store, SUCCESSOR_STEP, false);
}

static sv_status collect(sv_store *store) {
    return sv_gc(store, NULL, NULL);
}

/* Until the save has returned, its retention may be undone too, so an earlier state will do. */
static sv_status check_holds_save(const recording *tape, const moment *when,
                                  const job_text *found) {
    for (;; when--) {
        job_text uncut;
        disk_restore(&when->image);
        SV_TRY(trial_describe(&uncut));
        if (strtol(found->text, NULL, 10) == SUCCESSOR_STEP && strcmp(found->text, uncut.text) == 0)
            return SV_OK;
        if (when->acknowledged || when == tape->moments)
            return sv_fail(SV_ERR_MISMATCH, "the store held \"%s\", and after the cut \"%s\"",
                           uncut.text, found->text);
    }
}

/* Only the process dies. Another works on what it left unsynced, and then the power is cut. */
static sv_status cut_successor(const scenario *plot, bool acknowledged, uint64_t *seed) {
    static recording tape;
    const operation choices[] = {save_again, collect, plot->repeatable ? plot->act : save_again};
    operation act = choices[random_below(seed, SV_COUNT_OF(choices))];
    SV_TRY(record(&tape, act, 0));
    /* Most is at stake near the end. */
    size_t back = random_below(seed, random_below(seed, 2) ? tape.count : SV_MIN(tape.count, 8));
    const moment *when = &tape.moments[tape.count - 1 - back];
    disk_restore(&when->image);
    disk_cut_power(seed);
    if (act != save_again)
        return trial_judge(plot, acknowledged || (act == plot->act && when->acknowledged));
    job_text found;
    SV_TRY(trial_examine(plot->mends && !acknowledged, &found));
    if (when->acknowledged || strtol(found.text, NULL, 10) == SUCCESSOR_STEP)
        return check_holds_save(&tape, when, &found);
    return trial_check_state(plot, acknowledged, &found);
}

static bool has_equal_twin(const disk_name *name) {
    char text[128];
    int length = snprintf(text, sizeof text, "%s.copy", name->text);
    const disk_name *twin = disk_find(name->folder, text, (size_t)length);
    sv_view ours = disk.nodes[name->cached].cached;
    return twin && disk.nodes[twin->cached].cached.size == ours.size &&
           memcmp(disk.nodes[twin->cached].cached.data, ours.data, ours.size) == 0;
}

/* Verify excuses a twin that a crash may have kept from being written. Success does not. */
static sv_status check_twins(void) {
    for (const disk_name *name = disk.names; name < disk.names + disk.name_count; name++) {
        bool is_entry = name->length == 12 && strspn(name->text, "0123456789") == 12;
        if ((is_entry || fnmatch("*" SV_MAP_SUFFIX, name->text, 0) == 0) && !has_equal_twin(name))
            return sv_fail(SV_ERR_CORRUPT, "after success, %s has no intact twin", name->text);
    }
    return SV_OK;
}

static sv_status cut(const scenario *plot, bool acknowledged, uint64_t *seed) {
    disk_cut_power(seed);
    if (acknowledged)
        SV_TRY(check_twins());
    return trial_judge(plot, acknowledged);
}

/* Seeds take the moments in turn, and every third round has a successor. */
static sv_status run_schedule(const scenario *plot, const recording *tape, uint64_t seed) {
    const moment *when = &tape->moments[seed % tape->count];
    bool has_successor = seed / tape->count % 3 == 1;
    size_t mark = disk_mark();
    disk_restore(&when->image);
    /* Restarts come at once, or after the dead process's pins have run out. Until then, a repair
     * leaves the files that another may need, and reports their damage. */
    disk.clock_ms += random_below(&seed, 4) || plot->mends ? DAY_MS : 0;
    sv_status status = (has_successor ? cut_successor : cut)(plot, when->acknowledged, &seed);
    disk_release(mark);
    return status;
}

static void survives_crashes(void **state) {
    static recording tape;
    const scenario *plot = *state;
    record_scenario(&tape, plot);
    uint64_t count = SV_MAX(plot->costly ? seed_count / 16 : seed_count, 2 * tape.count);
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        if (run_schedule(plot, &tape, seed) != SV_OK)
            fail_msg("seed %" PRIu64 ", change %" PRIu64 " of %zu: %s", seed, seed % tape.count,
                     tape.count, sv_error_message());
    }
    schedule_count += count;
    print_message("%zu crash points, %" PRIu64 " schedules\n", tape.count, count);
}

/* Looks first at the end, where a missing sync shows soonest. */
static bool finds_a_fault(const scenario *plot, const recording *tape, uint64_t rounds) {
    for (uint64_t i = 0; i < rounds * tape->count; i++) {
        uint64_t back = i % 2 ? i / 2 % tape->count : 0;
        if (run_schedule(plot, tape, (3 * i + 1) * tape->count - 1 - back) != SV_OK)
            return true;
    }
    return false;
}

static bool is_synced_again(const recording *tape, size_t index) {
    for (size_t i = index + 1; i < tape->sync_count; i++) {
        if (tape->syncs[i].node == tape->syncs[index].node)
            return true;
    }
    return false;
}

/* A sync may go unmissed only if it had nothing vital to write, or is of a folder that gains no
 * name or is synced again. */
static void misses_each_sync(void **state) {
    static recording tape;
    const scenario *plot = *state;
    size_t idle_count = 0, spare_count = 0, missed_count = 0;
    for (tape.skipped_sync = 1;; tape.skipped_sync++) {
        record_scenario(&tape, plot);
        if (tape.skipped_sync > tape.sync_count)
            break;
        const noted_sync *sync = &tape.syncs[tape.skipped_sync - 1];
        bool may_be_spare =
            sync->of_folder && (!sync->adds_names || is_synced_again(&tape, tape.skipped_sync - 1));
        if (!sync->had_work)
            idle_count++;
        else if (finds_a_fault(plot, &tape, !may_be_spare ? 100 : seed_count / 350))
            missed_count++;
        else if (may_be_spare)
            spare_count++;
        else
            fail_msg("nothing went wrong without sync %zu of %zu", tape.skipped_sync,
                     tape.sync_count);
    }
    assert_true(missed_count > 0);
    print_message(
        "%zu syncs: %zu missed when removed, %zu had nothing vital to write, %zu not missed\n",
        tape.sync_count, missed_count, idle_count, spare_count);
}

int main(int argc, char **argv) {
    const char *pattern = argc > 1 ? argv[1] : NULL;
    if (argc > 3) {
        first_seed = strtoull(argv[2], NULL, 10);
        seed_count = strtoull(argv[3], NULL, 10);
    }
    int failed = trial_run_group("crash", survives_crashes, WRITERS, pattern);
    printf("%" PRIu64 " schedules in all\n", schedule_count);
    return failed + trial_run_group("unsynced", misses_each_sync, CHEAP_WRITERS, pattern) > 0;
}
